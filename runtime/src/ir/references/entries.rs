//! Decides which of the addresses that were taken are those of code.

use gfxpatch_targets::machine::WORD;

use super::{POINTED_INTO, Reference, References};
use crate::ir::{Function, Kind, Program};

impl References {
    /// Finds the places other than its device functions at which some group may be entered.
    ///
    /// An address that was taken is one if something is seen to run it. So it is if nothing loads
    /// from it, it reads as code, and it may be a function without a symbol or an entry of a table
    /// that some jump uses.
    pub fn take_entries(&mut self, program: &mut Program) {
        program.merge_loaded();
        self.take_pending(program);
        // A computed jump may lead to any compiled function, whether or not it has kept its symbol.
        if self.has_near_jump || self.has_offset_pointer {
            for function in program.functions.iter().filter(|it| it.is_nameless()) {
                let later = program.unreached_runs(function).map(|run| run.start);
                for start in later.chain([function.start]) {
                    if program.starts_as_function(function, start) {
                        self.taken.entry(start).or_default();
                    }
                }
            }
        }
        for (target, is_stored) in self.taken.clone() {
            let Some(index) = program.function_index(target) else { continue };
            let function = &program.functions[index];
            let is_compiled = || program.is_nameless_function(function, target);
            let is_likely = !program.is_loaded(target..target + WORD)
                && program.texts[function.text].starts_instruction(target)
                && program.ends_as_code(function, target)
                && (is_compiled()
                    || (is_stored || function.is_nameless())
                        && self.may_be_jumped_to(program, function, target)
                        && (self.ends_by_itself(program, function, target)
                            || is_stored && self.is_open_case(program, function, target)));
            if !is_likely && !self.run.contains(&target) {
                continue;
            }
            // Without a jump through a pointer, nothing comes to a label but on the paths that are known.
            let may_be_function =
                function.is_nameless() && (is_compiled() || !self.has_table_into(function));
            let is_entry = may_be_function || program.has_pointer_jump || !is_stored;
            let may_be_data =
                function.is_nameless() && !self.run.contains(&target) && !is_compiled();
            if !is_entry || may_be_data {
                program.pin(index, POINTED_INTO);
            }
            if self.accepted.insert(target, is_entry) != Some(true) && is_entry {
                self.enter(program, index, target);
                program.functions[index].is_address_taken = true;
            }
        }
    }

    /// Takes the addresses that other code turns out to be able to use.
    fn take_pending(&mut self, program: &mut Program) {
        let may_run = |it: &Function| it.kind == Kind::Kernel || it.is_called || it.is_exported;
        let all = self.pointer_jumps.iter();
        let mut all = all.filter(|it| program.members(&program.groups[*it.0]).iter().any(may_run));
        let (has_call, has_jump) = (all.clone().next().is_some(), all.any(|it| *it.1));
        for (address, reference) in std::mem::take(&mut self.pending) {
            let (targets, is_usable) = match reference {
                Reference::Table { first } => {
                    let targets = Vec::from_iter(program.table_targets(address, first));
                    let is_likely = targets.iter().any(|&it| program.is_likely_target(it));
                    (targets, is_likely || self.has_offset_pointer)
                }
                Reference::LeftOver { is_called: true } => (vec![address], has_call),
                Reference::LeftAfterLoad => {
                    let function = program.function_at(address);
                    let is_code = function.is_some_and(|it| program.ends_as_code(it, address));
                    (vec![address], has_call && is_code)
                }
                // Each long branch leaves one behind.
                _ => (vec![address], has_jump),
            };
            let is_stored = matches!(reference, Reference::Table { .. });
            self.guessed.extend(targets.iter().filter(|_| is_stored && is_usable));
            match is_usable {
                true => targets.into_iter().for_each(|it| self.take(program, it, is_stored)),
                false => _ = self.pending.insert((address, reference)),
            }
        }
    }

    /// Whether the object has a jump that fits an address, and no load that fits it as well.
    fn may_be_jumped_to(&self, program: &Program, function: &Function, target: u64) -> bool {
        let is_called = || program.has_indirect_jump(target..function.end);
        let may_be_data = self.loads_through_table
            || self.loaded_blocks.contains(&target)
            || function.is_nameless() && program.only_ends_program(function, target);
        !may_be_data
            && (self.has_table_into(function)
                || program.has_pointer_jump && (is_called() || self.has_pointer_goto))
    }

    /// Whether something is seen to run an address that was taken, other than the function's start.
    pub(super) fn has_table_into(&self, function: &Function) -> bool {
        let mut inner = self.run.range(function.start..function.limit);
        inner.any(|&run| run != function.start && self.taken.contains_key(&run))
    }
}
