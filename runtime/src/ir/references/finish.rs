//! Decides, once all references are known, which functions are pinned or opaque, and what their
//! unreached words are.

use std::cell::OnceCell;
use std::ops::Range;

use gfxpatch_targets::machine::WORD;

use super::unseen::{keep_kernels_near_pointees, open_table_targets};
use super::{POINTED_INTO, Reference, References, is_operand};
use crate::ir::ranges::overlaps;
use crate::ir::{Function, Kind, Program, Unreached};

const NEAR_JUMP: &str = "a computed jump may lead into it";

impl References {
    pub fn finish(mut self, program: &mut Program) {
        self.add_operands(program);
        let mut blocks = self.blocks_fallen_into(program);
        blocks.extend(self.doubtful_cases(program));
        program.merge_loaded();
        self.settle_taken(program);
        blocks.into_iter().for_each(|block| self.load(program, block.start, block.end));
        program.merge_loaded();
        let (mut may_index_data, distances) = (!self.indexed_data.is_empty(), OnceCell::new());
        self.keep_constants(program);
        self.keep_pointees(program);
        if may_index_data && self.has_hand_written_flow(program) && self.runs_pointer_jump(program)
        {
            open_table_targets(program, distances.get_or_init(|| program.targets_of_any_table()));
        }
        let mut is_hidden = self.find_opaque(program, may_index_data);
        // Code that no walk has come to may run in such a function, and then build any address.
        if self.unread.iter().any(|&index| program.functions[index].is_opaque) {
            (self.has_near_jump, self.has_near_load, may_index_data) = (true, true, true);
            self.runs_pointer_jump = true.into();
            is_hidden = self.find_opaque(program, true);
        }
        if self.has_near_jump {
            keep_kernels_near_pointees(program);
        }
        let has_loose_address = may_index_data
            || !self.taken.is_empty()
            || program.functions.iter().any(|function| function.is_address_taken);
        let has_loose_constant = self.taken.keys().any(|it| !self.accepted.contains_key(it));
        let are_few = OnceCell::new();
        for (index, is_hidden) in is_hidden.into_iter().enumerate() {
            let function = &program.functions[index];
            let is_nameless = function.is_nameless();
            let is_base = || {
                function.is_callee() && function.is_called && self.may_be_base(program, function)
                    || self.with_stored_links.contains(&index)
            };
            // Dead code in many large functions would cause refusals, so there it takes more.
            let may_be_read = |run: &Range<u64>| {
                let with_runs =
                    program.functions.iter().filter(|it| program.has_unreached_words(it));
                (has_loose_constant || function.is_address_taken)
                    && *are_few.get_or_init(|| program.is_within_reach(with_runs))
                    || overlaps(distances.get_or_init(|| program.targets_of_any_table()), run)
            };
            if program.has_suffix(index) && (function.is_address_taken || is_base()) {
                (index..=index + 1).for_each(|index| self.mark_loaded(program, index));
            } else if self.has_near_load && (is_nameless || program.has_inner_padding(index))
                || program.has_unreached_words(function) && (self.has_near_load || is_base())
                || has_loose_address && program.may_hold_data(function, is_hidden, may_be_read)
                || has_loose_address
                    && (program.ends_with_data(function) || program.is_pool(function))
                || function.has_cut_instruction
            {
                self.mark_loaded(program, index);
            }
            program.functions[index].is_padding_used |= self.has_near_load;
            if self.may_be_table(program, index) {
                let Function { start, end, .. } = program.functions[index];
                self.load(program, start, end);
            }
            if self.has_near_jump && program.is_small(&program.functions[index]) {
                program.pin(index, NEAR_JUMP);
            }
            let (function, is_loaded) = (&program.functions[index], self.loaded.contains(&index));
            let may_be_data =
                is_loaded || is_nameless && !program.ends_as_code(function, function.start);
            // Any instruction of an opaque function may lead on to the others of its group.
            let may_run =
                self.code_or_data.contains(&index) || program.groups[function.group].is_opaque;
            program.functions[index].unreached = match (may_be_data, may_run) {
                (true, true) => Unreached::CodeOrData,
                (true, false) => Unreached::Data,
                (false, _) => Unreached::Code,
            };
        }
        program.merge_loaded();
        program.pointers.sort_unstable();
    }

    /// Marks the functions in which a jump may land anywhere. Gives for each whether that is because
    /// it has code that only a table of an unknown layout could lead to.
    fn find_opaque(&self, program: &mut Program, may_index_data: bool) -> Vec<bool> {
        Vec::from_iter((0..program.functions.len()).map(|index| {
            let is_hidden = program.has_pointer_jump
                && may_index_data
                && self.has_unexplained_code(program, index)
                && self.runs_pointer_jump(program);
            if is_hidden
                || self.has_near_jump && program.functions[index].is_callee()
                || self.has_offset_pointer && self.entered.contains(&index)
            {
                program.make_opaque(index);
            }
            is_hidden
        }))
    }

    /// The analysis does not follow an address that an instruction has as its operand.
    fn add_operands(&mut self, program: &mut Program) {
        for relocation in &program.object.relocations {
            let operand = relocation.words().find(|&word| is_operand(program, word));
            let Some((word, target)) = operand.zip(relocation.target()) else { continue };
            let function = program.function_at(word);
            if function.is_some_and(|it| it.is_opaque || !program.follows_terminator(it, word)) {
                self.add(program, target, Reference::EscapeNear);
            }
        }
    }

    /// The words that may be constants, though execution seems to fall into them, as after a branch
    /// that is always taken.
    fn blocks_fallen_into(&self, program: &Program) -> Vec<Range<u64>> {
        // A computed `goto` that was optimised away leaves a table of labels that nothing reads.
        let may_be_read = |it: &u64| self.escaped.contains(it) || !self.indexed_data.is_empty();
        let taken =
            self.taken.keys().filter(|it| !self.accepted.contains_key(it) && may_be_read(it));
        let starts =
            taken.map(|&it| (it, false)).chain(self.loaded_blocks.iter().map(|&it| (it, true)));
        Vec::from_iter(starts.filter_map(|(start, is_loaded)| {
            let function = program.function_at(start)?;
            let end = program.next_label(function, start);
            let is_fallen_into = (function.start + 1..end).contains(&start)
                && !program.follows_terminator(function, start);
            (is_fallen_into && (is_loaded || program.follows_control(function, start)))
                .then_some(start..end)
        }))
    }

    /// The entries that were taken for code before a load through their table was found.
    fn doubtful_cases(&self, program: &Program) -> Vec<Range<u64>> {
        let all = self.accepted.keys().take_while(|_| self.loads_through_table);
        Vec::from_iter(all.filter(|it| !self.run.contains(it)).filter_map(|&start| {
            let function = program.function_at(start)?;
            let end = program.next_label(function, start + WORD);
            (!program.is_nameless_function(function, start)).then_some(start..end)
        }))
    }

    /// An address that was taken and is not shown to be one of code may be one of data.
    fn settle_taken(&mut self, program: &mut Program) {
        for (target, is_stored) in self.taken.clone() {
            let Some(index) = program.function_index(target) else { continue };
            let text = &program.texts[program.functions[index].text];
            let is_instruction = text.starts_instruction(target);
            if is_instruction {
                text.add_label(target);
            }
            if self.accepted.contains_key(&target) {
                program.possible_entries.extend(is_instruction.then_some(target));
                self.entered.extend((target != program.functions[index].start).then_some(index));
                continue;
            }
            program.misses.extend((!is_instruction).then_some((None, target)));
            program.pin(index, POINTED_INTO);
            let function = &program.functions[index];
            if !program.has_pointer_jump && target < function.end && self.has_table_into(function) {
                // Every jump through the table is known, and none takes this entry.
                self.mark_loaded(program, index);
            } else if !program.is_loaded(target..target + 1)
                || !is_stored
                    && program.ends_as_code(function, target)
                    && self.runs_pointer_jump(program)
            {
                // Code outside the object may follow a pointer into a device function, if it can get one.
                if function.kind == Kind::Device
                    && (is_stored || function.is_exported)
                    && is_instruction
                    && self.ends_by_itself(program, function, target)
                {
                    program.possible_entries.push(target);
                }
                self.mark_code_or_data(program, index, target);
                if program.has_pointer_jump && program.functions[index].kind != Kind::Data {
                    program.make_opaque(index);
                }
            }
        }
    }
}
