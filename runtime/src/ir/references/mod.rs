//! What follows for a function from the ways in which addresses in it are used.

mod entries;
mod evidence;
mod finish;
mod unseen;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gfxpatch_targets::machine::{SgprSet, WORD};

use super::{Function, Kind, Program, ranges, within};

const POINTED_INTO: &str = "something points into its middle";
const LOADED_FROM: &str = "data may be read from it";
const OPAQUE: &str = "a jump that cannot be followed may land anywhere in it";

/// What is done with an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    /// A jump or call inside its group goes there.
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
    /// A function's address does, after other arithmetic than a sum. That may be a tag or an index.
    EscapeAltered,
    /// A call leaves it, and its callee stores it. That may then return past the words there.
    StoredLink { may_skip: bool },
    /// It has served a jump or a call, and a register still holds it when other code takes over.
    LeftOver { is_called: bool },
    /// The same, but it has only served loads.
    LeftAfterLoad,
    /// The data from `first` on reads as distances to the code, and is not only loaded in known ways.
    Table { first: u64 },
}

#[derive(Default)]
pub struct References {
    /// The addresses inside functions that have escaped or that a relocation stores, and whether one
    /// does. They may be those of code or of data.
    pub taken: BTreeMap<u64, bool>,
    /// Those of them that some code singles out and passes on.
    pub escaped: BTreeSet<u64>,
    /// Those of them that a table of distances may lead to.
    pub guessed: BTreeSet<u64>,
    /// Those of them that are taken to be code, and whether any code may go there.
    pub accepted: BTreeMap<u64, bool>,
    /// The addresses that a jump or call is seen to go to.
    pub run: BTreeSet<u64>,
    /// Those to which one goes after arithmetic, as when an entry is added to its table's address.
    pub run_near: BTreeSet<u64>,
    /// The entries that no walk has been told of.
    pub new_entries: Vec<u64>,
    /// The functions that a pointer may lead into the middle of.
    entered: BTreeSet<usize>,
    /// Those whose address has been through other arithmetic than a sum.
    altered: BTreeSet<usize>,
    /// Those that hold a [`Reference::StoredLink`].
    with_stored_links: BTreeSet<usize>,
    /// The functions that data may be loaded from.
    pub loaded: BTreeSet<usize>,
    /// The starts of each [`Reference::LoadBlock`]. They count once all labels are known.
    loaded_blocks: BTreeSet<u64>,
    /// The functions that hold words of which it is not known whether they run.
    code_or_data: BTreeSet<usize>,
    /// The functions that read the PC, or call, in code to which no path is known.
    pub unread: BTreeSet<usize>,
    /// The references that count only if the rest of the object shows that they may.
    pending: BTreeSet<(u64, Reference)>,
    /// The SGPRs in which callers leave the address of their callee.
    pub call_pairs: SgprSet,
    /// The functions whose own code lets their address escape.
    pub own_starts: BTreeSet<u64>,
    /// The addresses of data that are used other than to load from known places.
    pub indexed_data: BTreeSet<u64>,
    /// Whether something loads through a pointer that it took from a table at an unknown index.
    pub loads_through_table: bool,
    has_near_load: bool,
    has_near_jump: bool,
    runs_pointer_jump: OnceCell<bool>,
    /// Whether something jumps to a pointer after arithmetic that is not followed.
    pub has_offset_pointer: bool,
    /// Whether something goes to a pointer without leaving a return address.
    pub has_pointer_goto: bool,
    /// The groups that call others.
    pub callers: BTreeSet<usize>,
    /// The groups that go to a pointer, and whether each does so other than to call or to return.
    pub pointer_jumps: BTreeMap<usize, bool>,
}

impl References {
    pub fn of_relocations(program: &mut Program) -> Self {
        let mut references = Self::default();
        for relocation in &program.object.relocations {
            if let Some(target) = relocation.target() {
                references.take(program, target, true);
                if program.function_index(target).is_none() {
                    references.indexed_data.insert(target);
                    references.pending.insert((target, Reference::Table { first: target }));
                }
            }
            // A relocated operand moves with its instruction. Any other such word is data, even if
            // it reads as padding in the file.
            for address in relocation.words() {
                if program.function_index(address).is_some() && !is_operand(program, address) {
                    references.load(program, address, address + WORD);
                }
            }
        }
        references
    }

    /// Whether a relocation points at anything in the code but a function, with or without a symbol.
    pub fn has_stored_labels(&self, program: &Program) -> bool {
        self.taken.keys().any(|&address| {
            let function = program.function_at(address);
            function.is_some_and(|it| !it.is_nameless() || !program.ends_as_code(it, address))
        })
    }

    /// Whether a function that may run goes to a pointer of which nothing is known. That takes the call
    /// graph, so it is worked out once, and only if it matters.
    fn runs_pointer_jump(&self, program: &Program) -> bool {
        program.has_pointer_jump
            && *self.runs_pointer_jump.get_or_init(|| program.runs_pointer_jump())
    }

    pub fn add(&mut self, program: &mut Program, target: u64, reference: Reference) {
        match reference {
            Reference::Load(size) => self.load(program, target, target.saturating_add(size.into())),
            Reference::LeftOver { .. } | Reference::LeftAfterLoad | Reference::Table { .. } => {
                self.pending.insert((target, reference));
            }
            _ => self.add_to_function(program, target, reference),
        }
    }

    /// These kinds mean nothing outside the code.
    fn add_to_function(&mut self, program: &mut Program, target: u64, reference: Reference) {
        let at_end = || program.function_index(target.checked_sub(WORD)?);
        let at_end = || at_end().filter(|&index| program.functions[index].end == target);
        let Some(index) = program.function_index(target).or_else(at_end) else { return };
        let Function { kind, start, end, .. } = program.functions[index];
        match reference {
            Reference::Branch | Reference::Call => {
                self.run.insert(target);
                program.land(index, target);
                if reference == Reference::Call {
                    self.enter(program, index, target);
                }
            }
            Reference::Number if (kind, start) == (Kind::Device, target) => {}
            Reference::Number => {
                program.functions[index].is_padding_used |= target >= end;
                program.pin(index, POINTED_INTO);
            }
            Reference::Escape => {
                self.escaped.insert(target);
                self.take(program, target, false);
            }
            Reference::EscapeAltered => {
                self.take(program, target, false);
                self.altered.insert(index);
                if program.is_small(&program.functions[index]) {
                    program.make_opaque(index);
                }
            }
            Reference::StoredLink { may_skip } => {
                if may_skip {
                    self.load(program, target, end);
                }
                self.with_stored_links.insert(index);
            }
            Reference::LoadOnwards => self.load(program, target, end),
            Reference::LoadBlock => _ = self.loaded_blocks.insert(target),
            _ => {
                if reference != Reference::JumpNear {
                    self.has_near_load = true;
                    self.mark_loaded(program, index);
                }
                self.run_near.extend((reference == Reference::JumpNear).then_some(target));
                if reference != Reference::LoadNear {
                    self.has_near_jump = true;
                    program.make_opaque(index);
                }
            }
        }
    }

    fn load(&mut self, program: &mut Program, start: u64, end: u64) {
        let first = program.function_at(start).map_or(start, |function| function.start);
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

    fn mark_code_or_data(&mut self, program: &mut Program, index: usize, address: u64) {
        // A table that starts with zeros seems to start in the padding before it.
        let in_padding = address >= program.functions[index].end;
        let next = program.functions.get(index + 1);
        let is_next = in_padding && next.is_some_and(|next| next.kind == Kind::Unnamed);
        for index in index..=index + usize::from(is_next) {
            self.code_or_data.insert(index);
            self.mark_loaded(program, index);
        }
    }

    /// Notes that an address is held where it cannot be followed.
    fn take(&mut self, program: &mut Program, target: u64, is_stored: bool) {
        let Some(index) = program.function_index(target) else { return };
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

    /// Notes that code outside the group may start execution at `target`.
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
}

/// Whether a word lies in an instruction, after its first.
fn is_operand(program: &Program, address: u64) -> bool {
    let function = program.function_at(address);
    function
        .is_some_and(|it| address < it.end && !program.texts[it.text].starts_instruction(address))
}

impl Program<'_> {
    fn make_opaque(&mut self, index: usize) {
        let function = &mut self.functions[index];
        (function.is_opaque, function.is_padding_used, function.is_called) = (true, true, true);
        function.pinned = Some(OPAQUE);
        self.groups[function.group].is_opaque = true;
        self.has_pointer_jump = true;
    }

    fn merge_loaded(&mut self) {
        ranges::merge_ranges(&mut self.loaded);
    }

    /// Whether some load is seen to read one of these bytes.
    pub fn is_loaded(&self, range: Range<u64>) -> bool {
        ranges::overlaps(&self.loaded, &range)
    }
}
