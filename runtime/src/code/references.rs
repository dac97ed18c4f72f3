//! What follows for a function from the ways in which addresses in it are used.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gfxpatch_isa::Flow;

use super::unreached::{
    ends_as_code, ends_with_data, follows_terminator, is_prefix, is_small, may_hold_data,
    only_ends_program, starts_as_function, unreached_runs,
};
use super::{Function, Kind, Program, Unreached, within};
use crate::machine::{Scalars, WORD};

const POINTED_INTO: &str = "something points into its middle";
const LOADED_FROM: &str = "data may be read from it";
const NEAR_JUMP: &str = "a computed jump may lead into it";
const OPAQUE: &str = "a jump that cannot be followed may land anywhere in it";

/// What is done with an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    /// A jump or call inside its unit goes there.
    Branch,
    /// One from outside does.
    Call,
    /// So many bytes are loaded from there.
    Load(u16),
    /// Anything from there to the end of its function may be.
    LoadOnwards,
    /// Anything from there to the next label may be, even if execution seems to fall into it.
    LoadBlock,
    /// Memory is accessed at a distance that is not known.
    LoadNear,
    /// A jump or call goes to such a distance.
    JumpNear,
    /// Something depends on it as a number.
    Number,
    /// It goes where it cannot be followed.
    Escape,
    /// An address at a distance that is not known does.
    EscapeNear,
    /// It has served a jump or a call, and a register still holds it when other code takes over.
    LeftOver { is_called: bool },
    /// The data from `first` on reads as distances to the code, and is not only loaded in known ways.
    Table { first: u64 },
}

#[derive(Default)]
pub struct References {
    /// The addresses inside functions that have escaped or that a relocation stores, and whether one
    /// does. They may be those of code or of data.
    pub taken: BTreeMap<u64, bool>,
    /// Those of them that a table of distances may lead to.
    pub guessed: BTreeSet<u64>,
    /// Those of them that are taken to be code, and whether any code may go there.
    accepted: BTreeMap<u64, bool>,
    run: BTreeSet<u64>,
    new_entries: Vec<u64>,
    /// The functions that a pointer may lead into the middle of.
    entered: BTreeSet<usize>,
    /// The functions that data may be loaded from.
    pub loaded: BTreeSet<usize>,
    /// Each [`Reference::LoadBlock`] with its function. They count once all labels are known.
    loaded_blocks: Vec<(usize, u64)>,
    /// The functions that hold words of which it is not known whether they run.
    doubtful: BTreeSet<usize>,
    /// The functions that read the PC in code to which no path is known.
    pub unread: BTreeSet<usize>,
    /// The references that count only if the rest of the object shows that they may.
    pending: BTreeSet<(u64, Reference)>,
    /// The SGPRs in which callers leave the address of their callee.
    pub call_pairs: Scalars,
    /// The functions whose own code lets their address escape.
    pub own_starts: BTreeSet<u64>,
    /// Whether an address of data is used other than to load from known places.
    pub may_index_data: bool,
    /// Whether something loads through a pointer that it took from a table at an unknown index.
    pub loads_through_table: bool,
    has_near_load: bool,
    has_near_jump: bool,
    /// Whether something jumps to a pointer after arithmetic that is not followed.
    pub has_offset_pointer: bool,
    /// Whether something goes to a pointer without leaving a return address.
    pub has_pointer_goto: bool,
    /// The units that go to a pointer, and whether each does so other than to call or to return.
    pub pointer_jumps: BTreeMap<usize, bool>,
}

impl References {
    pub fn of_relocations(program: &mut Program) -> Self {
        let mut references = Self::default();
        for relocation in &program.object.relocations {
            if let Some(target) = relocation.target() {
                references.take(program, target, true);
                // The analysis does not follow an address that an instruction has as its operand.
                if relocation.words().any(|word| is_operand(program, word)) {
                    references.add(program, target, Reference::EscapeNear);
                }
                let is_data = program.function_at(target).is_none();
                references.may_index_data |= is_data;
                let is_table = is_data && program.table_targets(target, target).next().is_some();
                references
                    .pending
                    .extend(is_table.then_some((target, Reference::Table { first: target })));
            }
            // A relocated operand moves with its instruction. Any other such word is data, even if
            // it reads as padding in the file.
            for address in relocation.words() {
                if program.function_at(address).is_some() && !is_operand(program, address) {
                    references.load(program, address, address + WORD);
                }
            }
        }
        references
    }

    /// Whether a relocation points at anything in the code but a function, with or without a symbol.
    pub fn has_stored_labels(&self, program: &Program) -> bool {
        self.taken.keys().any(|&address| {
            let function = program.function_at(address).map(|index| &program.functions[index]);
            function.is_some_and(|it| !it.is_nameless() || !ends_as_code(program, it, address))
        })
    }

    pub fn add(&mut self, program: &mut Program, target: u64, reference: Reference) {
        match reference {
            Reference::Load(size) => {
                return self.load(program, target, target.saturating_add(size.into()));
            }
            Reference::LeftOver { .. } | Reference::Table { .. } => {
                self.pending.insert((target, reference));
                return;
            }
            _ => {}
        }
        let at_end = || program.function_at(target.checked_sub(WORD)?);
        let at_end = || at_end().filter(|&index| program.functions[index].end == target);
        let Some(index) = program.function_at(target).or_else(at_end) else { return };
        let Function { kind, start, end, .. } = program.functions[index];
        match reference {
            Reference::Branch => {
                self.run.insert(target);
                program.land(index, target);
            }
            Reference::Call => {
                self.run.insert(target);
                program.land(index, target);
                self.enter(program, index, target);
            }
            Reference::Number if (kind, start) == (Kind::Device, target) => {}
            Reference::Number => {
                program.functions[index].is_padding_used |= target >= end;
                program.pin(index, POINTED_INTO);
            }
            Reference::Escape => self.take(program, target, false),
            Reference::LoadOnwards => self.load(program, target, end),
            Reference::LoadBlock => self.loaded_blocks.push((index, target)),
            _ => {
                if reference != Reference::JumpNear {
                    self.has_near_load = true;
                    self.mark_loaded(program, index);
                }
                if reference != Reference::LoadNear {
                    self.has_near_jump = true;
                    make_opaque(program, index);
                }
            }
        }
    }

    fn load(&mut self, program: &mut Program, start: u64, end: u64) {
        let first = program.function_at(start).map_or(start, |at| program.functions[at].start);
        for index in within(&program.functions, first..end, |function| function.start) {
            program.loaded.push(start..end);
            self.mark_loaded(program, index);
        }
    }

    fn mark_loaded(&mut self, program: &mut Program, index: usize) {
        self.loaded.insert(index);
        program.functions[index].is_padding_used = true;
        program.pin(index, LOADED_FROM);
    }

    fn doubt(&mut self, program: &mut Program, index: usize, address: u64) {
        // A table that starts with zeros seems to start in the padding before it.
        let in_padding = address >= program.functions[index].end;
        let next = program.functions.get(index + 1);
        let is_next = in_padding && next.is_some_and(|next| next.kind == Kind::Unnamed);
        for index in index..=index + usize::from(is_next) {
            self.doubtful.insert(index);
            self.mark_loaded(program, index);
        }
    }

    /// Notes that an address is held where it cannot be followed.
    fn take(&mut self, program: &mut Program, target: u64, is_stored: bool) {
        let Some(index) = program.function_at(target) else { return };
        let Function { kind, start, .. } = program.functions[index];
        if target != start || kind > Kind::Device {
            *self.taken.entry(target).or_default() |= is_stored;
            return;
        }
        self.enter(program, index, target);
        program.functions[index].is_address_taken = true;
        // It may be a table's address less an offset. Only what is known to mean a kernel can follow
        // it to a new place.
        if kind == Kind::Kernel && !is_stored {
            program.pin(index, POINTED_INTO);
        }
    }

    /// Notes that code outside the unit may start execution at `target`.
    fn enter(&mut self, program: &mut Program, index: usize, target: u64) {
        let function = &mut program.functions[index];
        function.is_called = true;
        program.pointers.push(target);
        if (function.kind, function.start) == (Kind::Device, target) {
            return;
        } else if (function.kind, function.start) == (Kind::Unnamed, target) {
            function.kind = Kind::Device;
        }
        self.new_entries.push(target);
        program.texts[function.text].add_label(target);
        if target != function.start {
            self.entered.insert(index);
            program.pin(index, POINTED_INTO);
        }
    }

    /// The places other than its device functions at which some unit has turned out to be entered.
    ///
    /// An address that was taken is one if something is seen to run it. So it is if nothing loads
    /// from it, it reads as code, and it may be a function without a symbol or an entry of a table
    /// that some jump uses.
    pub fn take_entries(&mut self, program: &mut Program) -> Vec<u64> {
        program.merge_loaded();
        self.take_pending(program);
        // A computed jump may lead to any compiled function, whether or not it has kept its symbol.
        if self.has_near_jump || self.has_offset_pointer {
            for function in program.functions.iter().filter(|it| it.is_nameless()) {
                let later = unreached_runs(program, function).map(|run| run.start);
                for start in later.chain([function.start]) {
                    if starts_as_function(program, function, start) {
                        self.taken.entry(start).or_default();
                    }
                }
            }
        }
        for (target, is_stored) in self.taken.clone() {
            let Some(index) = program.function_at(target) else { continue };
            let function = &program.functions[index];
            let is_compiled =
                || function.is_nameless() && starts_as_function(program, function, target);
            let is_likely = !program.is_loaded(target..target + WORD)
                && program.texts[function.text].starts_instruction(target)
                && ends_as_code(program, function, target)
                && (is_compiled()
                    || (is_stored || function.is_nameless())
                        && self.may_be_jumped_to(program, function, target)
                        && self.ends_by_itself(program, function, target));
            if !is_likely && !self.run.contains(&target) {
                continue;
            }
            // Without a jump through a pointer, nothing comes to a label but on the paths that are known.
            let is_entry = function.is_nameless() || program.has_pointer_jump || !is_stored;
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
        std::mem::take(&mut self.new_entries)
    }

    /// Takes the addresses that other code turns out to be able to use.
    fn take_pending(&mut self, program: &mut Program) {
        let may_run = |it: &Function| it.kind == Kind::Kernel || it.is_called || it.is_exported;
        let all = self.pointer_jumps.iter();
        let mut all = all.filter(|it| program.members(&program.units[*it.0]).iter().any(may_run));
        let (has_call, has_jump) = (all.clone().next().is_some(), all.any(|it| *it.1));
        for (address, reference) in std::mem::take(&mut self.pending) {
            let (targets, is_usable) = match reference {
                Reference::Table { first } => {
                    let targets = Vec::from_iter(program.table_targets(address, first));
                    let is_likely = targets.iter().any(|&it| program.is_likely_target(it));
                    (targets, is_likely || self.has_offset_pointer)
                }
                Reference::LeftOver { is_called: true } => (vec![address], has_call),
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
        let is_called = || {
            let mut controls = program.controls_in(target..function.end).iter();
            controls.any(|control| control.flow == Flow::IndirectJump)
        };
        !self.loads_through_table
            && !(function.is_nameless() && only_ends_program(program, function, target))
            && (self.has_table_into(function)
                || program.has_pointer_jump && (is_called() || self.has_pointer_goto))
    }

    /// Whether something is seen to run an address in the function that was taken.
    fn has_table_into(&self, function: &Function) -> bool {
        self.run.range(function.start..function.limit).any(|run| self.taken.contains_key(run))
    }

    pub fn finish(mut self, program: &mut Program) {
        for (index, start) in std::mem::take(&mut self.loaded_blocks) {
            let function = &program.functions[index];
            let next = program.texts[function.text].labels(start..function.end).next();
            let end = next.unwrap_or(function.end);
            if (function.start + 1..end).contains(&start)
                && !follows_terminator(program, function, start)
            {
                self.load(program, start, end);
            }
        }
        program.merge_loaded();
        let answer = OnceCell::new();
        let runs_pointer_jump = |program: &Program| {
            program.has_pointer_jump && *answer.get_or_init(|| program.runs_pointer_jump())
        };
        for (target, is_stored) in self.taken.clone() {
            let Some(index) = program.function_at(target) else { continue };
            let text = &mut program.texts[program.functions[index].text];
            if self.accepted.contains_key(&target) {
                if text.starts_instruction(target) {
                    text.add_label(target);
                    program.possible_entries.push(target);
                }
                self.entered.extend((target != program.functions[index].start).then_some(index));
                continue;
            } else if text.starts_instruction(target) {
                text.add_label(target);
            } else {
                program.misses.push((None, target));
            }
            program.pin(index, POINTED_INTO);
            let function = &program.functions[index];
            if !program.has_pointer_jump && target < function.end && self.has_table_into(function) {
                // Every jump through the table is known, and none takes this entry.
                self.mark_loaded(program, index);
            } else if !program.is_loaded(target..target + 1)
                || !is_stored && runs_pointer_jump(program)
            {
                // Code outside the object may follow a pointer into a device function.
                if function.kind == Kind::Device && self.ends_by_itself(program, function, target) {
                    program.possible_entries.push(target);
                }
                self.doubt(program, index, target);
                if program.has_pointer_jump && program.functions[index].kind != Kind::Data {
                    make_opaque(program, index);
                }
            }
        }
        let has_loose_address = self.may_index_data
            || !self.taken.is_empty()
            || program.functions.iter().any(|function| function.is_address_taken);
        for index in 0..program.functions.len() {
            let is_hidden = program.has_pointer_jump
                && self.may_index_data
                && self.has_unexplained_code(program, index)
                && runs_pointer_jump(program);
            let function = &program.functions[index];
            let is_nameless = function.is_nameless();
            let is_callee = function.kind != Kind::Data && !function.is_launched();
            let is_base = || is_callee && function.is_called && self.may_be_base(program, function);
            if self.has_near_load && is_nameless
                || unreached_runs(program, function).next().is_some()
                    && (self.has_near_load || is_base())
                || has_loose_address && may_hold_data(program, function, is_hidden)
                || self.may_index_data && ends_with_data(program, function)
                || is_prefix(program, index)
                || function.has_cut_instruction
            {
                self.mark_loaded(program, index);
            }
            if self.may_be_table(program, index) {
                let Function { start, end, .. } = program.functions[index];
                self.load(program, start, end);
            }
            if is_hidden
                || self.has_near_jump && is_callee
                || self.has_offset_pointer && self.entered.contains(&index)
            {
                make_opaque(program, index);
            }
            if self.has_near_jump && is_small(program, &program.functions[index]) {
                program.pin(index, NEAR_JUMP);
            }
            if self.unread.contains(&index) && program.functions[index].is_opaque {
                self.mark_loaded(program, index);
            }
            let (function, is_loaded) = (&program.functions[index], self.loaded.contains(&index));
            let may_be_data =
                is_loaded || is_nameless && !ends_as_code(program, function, function.start);
            let may_run = self.doubtful.contains(&index) || function.is_opaque;
            program.functions[index].unreached = match (may_be_data, may_run) {
                (true, true) => Unreached::CodeOrData,
                (true, false) => Unreached::Data,
                (false, _) => Unreached::Code,
            };
        }
        program.merge_loaded();
        program.pointers.sort_unstable();
    }
}

/// Whether a word lies in an instruction, after its first.
fn is_operand(program: &Program, address: u64) -> bool {
    let function = program.function_at(address).map(|index| &program.functions[index]);
    function
        .is_some_and(|it| address < it.end && !program.texts[it.text].starts_instruction(address))
}

fn make_opaque(program: &mut Program, index: usize) {
    let function = &mut program.functions[index];
    (function.is_opaque, function.is_padding_used, function.is_called) = (true, true, true);
    function.pinned = Some(OPAQUE);
    program.units[function.unit].is_opaque = true;
    program.has_pointer_jump = true;
}

impl Program<'_> {
    fn merge_loaded(&mut self) {
        self.loaded.sort_unstable_by_key(|range| range.start);
        self.loaded.dedup_by(|next, range| {
            let touches = next.start <= range.end;
            range.end = if touches { range.end.max(next.end) } else { range.end };
            touches
        });
    }

    /// Whether some load is seen to read one of these bytes.
    pub fn is_loaded(&self, range: Range<u64>) -> bool {
        let next = self.loaded.get(self.loaded.partition_point(|it| it.end <= range.start));
        next.is_some_and(|loaded| loaded.start < range.end)
    }
}
