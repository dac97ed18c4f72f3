//! The structure of an object's code: functions, branches, pointers, and what must move together.
//!
//! It is found with one pass over the words. Only the instructions that the scan table flags are
//! decoded.

mod addresses;
mod branches;
mod calls;
mod cfg;
mod control;
mod directory;
mod edits;
mod endings;
mod functions;
mod groups;
mod pc_relatives;
mod ranges;
mod references;
mod scan;
mod starts;
mod tables;
mod text;
mod transfers;
mod unreached;
mod uses;
mod waves;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use addresses::{Context, Edge};
pub use cfg::{BasicBlock, Cfg};
pub use control::Control;
use directory::Directory;
pub use edits::{Demand, Edit, EditMode, Edits};
pub use functions::{Ending, Function, Starts, Unreached};
use gfxpatch_isa::{Flow, Instruction, Slot, Value};
use gfxpatch_memo::Memo;
use gfxpatch_object::{CodeObject, Relocation};
use gfxpatch_targets::machine::{Banks, Machine, Role, WORD, names_vgpr, size_of};
pub use groups::FunctionGroup;
pub use pc_relatives::{Aim, Part, PcRelativeAddress, Step, rebuild_step};
pub use ranges::{merge_ranges, slice_in, values_of, within};
pub use scan::UNDECODABLE;
pub use starts::{Kind, Start};
pub use text::TextSection;
pub use transfers::Exit;
use transfers::Transfer;
pub use uses::Used;

use crate::budget::Budget;
use crate::{Error, Refusal};

/// Every list here is in address order.
pub struct Program<'a> {
    pub object: &'a CodeObject<'a>,
    pub machine: &'static Machine,
    pub texts: Arc<[TextSection<'a>]>,
    pub functions: Vec<Function<'a>>,
    pub groups: Vec<FunctionGroup>,
    pub controls: Vec<Control>,
    /// The instructions that some rule may match.
    pub candidates: Vec<u64>,
    /// The instructions that read the PC, open a clause, index registers, or change the banks or the interlocks.
    pub roles: Vec<(u64, Role)>,
    pub pc_relatives: Vec<PcRelativeAddress>,
    /// The instructions that hold their constants.
    steps: Vec<u64>,
    /// The calls and the jumps through registers, but for plain returns.
    pub transfers: Vec<(u64, Transfer)>,
    edges: Vec<Edge>,
    /// Code addresses that are taken as values, so execution may start there.
    pub pointers: Vec<u64>,
    /// Addresses that are taken and that read as code, whether or not anything here can run them.
    pub possible_entries: Vec<u64>,
    /// Whether some jump or call goes through a pointer whose value is not known.
    pub has_pointer_jump: bool,
    /// Whether a relocation points at anything in the code but a function.
    has_stored_labels: bool,
    /// Whether the object has calls through registers, and every word of its code has a symbol and a
    /// path. Then it does not matter which function a loaded pointer leads to.
    reaches_all_words: bool,
    /// Whether some code is entered in a way that no compiler uses.
    pub has_unusual_calls: bool,
    /// The bytes among the code that are seen to be loaded.
    loaded: Vec<Range<u64>>,
    /// Addresses that are used though no instruction was seen to start there, with the jump that
    /// goes there, if one does.
    pub misses: Vec<(Option<u64>, u64)>,
    /// The code of each trampoline, and the jump to it.
    trampolines: OnceLock<Vec<(Range<u64>, u64)>>,
    /// Words that must not be reachable, with the reason.
    pub faults: Vec<(u64, &'static str)>,
    /// Where functions that start with a jump go on, in what has been taken for padding. A moved
    /// body without a symbol looks like that if it starts with a no-op.
    pub bodies_in_padding: Vec<u64>,
    /// Where the jumps to and from trampolines land, and any others from the middle of another
    /// section's code, each with its jump.
    pub detours: Vec<(u64, u64)>,
    /// The jumps and calls that cannot be followed.
    pub computed_jumps: Vec<u64>,
    /// Whether some jump takes its distance from an operand.
    pub has_offset_jumps: bool,
    /// The indexes of the controls that cannot be resolved from their own function alone.
    unresolved: Vec<usize>,
    /// See [`Starts::banks`].
    unusual_banks: Vec<(u64, Banks)>,
    /// The index of the relocation that writes to each dword.
    relocated: OnceLock<HashMap<u64, usize>>,
    updated_lanes: OnceLock<BTreeSet<(u16, u8)>>,
    directory: Directory,
    /// The flows of the scan's recent short branches, and the roles of its other instructions.
    flows_by_word: Memo<Option<Flow>, u64>,
    roles_by_word: Memo<Option<Role>, u64>,
}

/// Whether execution may reach the next instruction.
pub fn continues(flow: Flow) -> bool {
    matches!(flow, Flow::Next | Flow::Branch | Flow::Call | Flow::IndirectCall)
}

/// Where a relative jump at `address` goes.
#[inline]
pub fn relative_target(instruction: &Instruction, address: u64) -> Option<u64> {
    let distance = match instruction.flow() {
        Flow::Branch | Flow::Jump | Flow::Call => {
            let mut operands = (0..2).map(|index| instruction.get(Slot::Operand(index)));
            operands.find_map(|value| {
                matches!(value, Value::Immediate(_)).then(|| value.integer())?
            })? * WORD as i64
        }
        Flow::OffsetJump => match instruction.operand(0)?.value {
            Value::Literal(bytes) => i64::from(bytes as i32),
            other => other.integer()?,
        },
        _ => return None,
    };
    Some((address + size_of(instruction)).wrapping_add_signed(distance))
}

impl<'a> Program<'a> {
    pub fn read(
        object: &'a CodeObject<'a>,
        machine: &'static Machine,
        known: &Starts,
        budget: &Budget,
    ) -> Result<Self, Error> {
        let unread = Self::unread(object, machine, TextSection::find_all(object)?);
        let mut program = unread.find_functions(known, budget)?;
        program.unusual_banks.clone_from(&known.banks);
        program.directory = Directory::new(program.functions.iter().map(|it| it.start).collect());
        program.find_lost_switches();
        let joined = program.resolve_branches();
        program.find_endings(budget);
        // A jump may turn out to land past a function's end, so that its group is larger.
        loop {
            program.form_groups(&joined);
            program.follow_addresses(budget);
            let is_plain = program.edges.is_empty()
                && program.pointers.is_empty()
                && program.loaded.is_empty();
            if is_plain && program.functions.iter().all(|it| it.pinned.is_none())
                || !program.find_endings(budget)
            {
                break;
            }
        }
        program.end_at_last_calls();
        program.form_groups(&joined);
        program.find_callers();
        program.faults.sort_unstable();
        program.faults.dedup();
        program.possible_entries.sort_unstable();
        program.computed_jumps.sort_unstable();
        program.computed_jumps.dedup();
        Ok(program)
    }

    /// A kernel whose prologue lies in another section goes on there with a long jump.
    fn find_kernel_bodies(&mut self) {
        for (jump, transfer) in &self.transfers {
            let kernel = self.function_at(*jump).filter(|it| it.kind == Kind::Kernel);
            let Some(&Function { text, .. }) = kernel.filter(|_| !self.is_call_at(*jump)) else {
                continue;
            };
            for &target in &transfer.callees {
                let Some(index) = self.function_index(target) else { continue };
                let body = &mut self.functions[index];
                body.is_kernel_body |= body.start == target && body.text != text;
            }
        }
    }

    /// Whether execution can come to an instruction other than from the one before it. In an opaque
    /// function it can come to any, but for those inside a trampoline, which no address was made for.
    #[inline]
    pub fn may_be_entered(&self, function: &Function, address: u64) -> bool {
        #[cfg(test)]
        if crate::sabotage::Sabotage::Entries.is_on() {
            return false;
        }
        let is_in_trampoline = || self.trampoline_at(address).is_some_and(|it| it.1 < address);
        self.texts[function.text].is_label(address) || function.is_opaque && !is_in_trampoline()
    }

    /// Takes in what was scanned of a later part of the code.
    fn append(&mut self, mut later: Self) {
        for function in &mut later.functions {
            function.first_control += self.controls.len();
            function.first_role += self.roles.len();
            function.first_candidate += self.candidates.len();
        }
        self.functions.append(&mut later.functions);
        self.unresolved.extend(later.unresolved.iter().map(|index| self.controls.len() + index));
        self.controls.append(&mut later.controls);
        self.candidates.append(&mut later.candidates);
        self.roles.append(&mut later.roles);
        self.faults.append(&mut later.faults);
    }

    fn unread(
        object: &'a CodeObject<'a>,
        machine: &'static Machine,
        texts: Arc<[TextSection<'a>]>,
    ) -> Self {
        Self {
            object,
            machine,
            texts,
            functions: Vec::new(),
            groups: Vec::new(),
            controls: Vec::new(),
            candidates: Vec::new(),
            roles: Vec::new(),
            pc_relatives: Vec::new(),
            pointers: Vec::new(),
            steps: Vec::new(),
            transfers: Vec::new(),
            edges: Vec::new(),
            possible_entries: Vec::new(),
            has_pointer_jump: false,
            has_stored_labels: false,
            reaches_all_words: false,
            has_unusual_calls: false,
            loaded: Vec::new(),
            misses: Vec::new(),
            trampolines: OnceLock::new(),
            faults: Vec::new(),
            roles_by_word: Memo::new(2048),
            bodies_in_padding: Vec::new(),
            detours: Vec::new(),
            computed_jumps: Vec::new(),
            has_offset_jumps: false,
            unresolved: Vec::new(),
            unusual_banks: Vec::new(),
            relocated: OnceLock::new(),
            updated_lanes: OnceLock::new(),
            directory: Directory::default(),
            flows_by_word: Memo::new(512),
        }
    }

    /// Does `work` for runs of groups that are worth a thread each, and joins the results in order.
    pub fn in_shards<R: Send + Default>(
        &self,
        budget: &Budget,
        work: impl Fn(Range<usize>) -> R + Sync,
        append: impl Fn(&mut R, R) + Sync,
    ) -> R {
        let shards = budget.shards(self.groups.len(), |index| self.groups[index].start);
        budget.joined(&shards, |shard| work(shard.clone()), append).unwrap_or_default()
    }

    /// The index of the function whose code or trailing padding holds `address`.
    pub fn function_index(&self, address: u64) -> Option<usize> {
        self.directory.last_up_to(address).filter(|&index| address < self.functions[index].limit)
    }

    pub fn function_at(&self, address: u64) -> Option<&Function<'a>> {
        self.function_index(address).map(|index| &self.functions[index])
    }

    pub fn function_starting_at(&self, address: u64) -> Option<&Function<'a>> {
        self.function_at(address).filter(|function| function.start == address)
    }

    /// Whether a function starts here that must wait for its callers. A trampoline only looks like
    /// one, and so does a kernel whose prologue lies apart. One that opens with a long jump, as a
    /// function that has moved does, leaves the waiting to the function at its target.
    pub fn is_called_at(&self, function: &Function, address: u64) -> bool {
        if function.start != address || function.is_launched() {
            return false;
        }
        let is_detour = self.detours_to(address) > 0 && function.name().is_none();
        let is_built =
            !within(&self.pc_relatives, address..address + 1, |it| it.address).is_empty();
        let only_jumps = |jump: &Control| {
            let mut before =
                self.instructions(function, address).take_while(|it| it.0 < jump.address);
            before.all(|it| !it.1.accesses_memory() && !names_vgpr(&it.1))
        };
        let jumps_on = is_built
            && self.goes_on_in(function).is_some_and(|body| body.start != address)
            && self.controls_of(function).first().is_some_and(only_jumps);
        !is_detour && !jumps_on
    }

    pub fn detours_to(&self, address: u64) -> usize {
        within(&self.detours, address..address + 1, |detour| detour.0).len()
    }

    /// The index of the group that holds an address of some function.
    pub fn group_at(&self, address: u64) -> usize {
        self.directory.last_up_to(address).map_or(0, |index| self.functions[index].group)
    }

    /// The start of the clause that covers the instruction at `address`, unless that one `is_gone`.
    pub fn clause_over(
        &self,
        function: &Function,
        address: u64,
        is_gone: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        /// A clause covers at most this many instructions.
        const LONGEST: usize = 64;
        let mut earlier = self.roles_in(function.start..address).iter().rev().take(LONGEST);
        let (start, count) = earlier.find_map(|&(at, role)| match role {
            Role::OpensClause(count) => Some((at, usize::from(count))),
            _ => None,
        })?;
        (!is_gone(start)
            && self.instructions(function, start).take(1 + count).any(|(at, _)| at == address))
        .then_some(start)
    }

    /// The relocation that writes to the dword at `address`.
    fn relocation_over(&self, address: u64) -> Option<&'a Relocation<'a>> {
        let all = &self.object.relocations;
        let words = self.relocated.get_or_init(|| {
            let each = all.iter().enumerate();
            each.flat_map(|(index, it)| it.words().map(move |word| (word, index))).collect()
        });
        words.get(&address).map(|&index| &all[index])
    }

    pub fn members(&self, group: &FunctionGroup) -> &[Function<'a>] {
        &self.functions[group.functions.clone()]
    }

    pub fn controls_in(&self, range: Range<u64>) -> &[Control] {
        let near = self.near(&self.controls, &range, |function| function.first_control);
        slice_in(near, range, |control| control.address)
    }

    fn controls_of(&self, function: &Function) -> &[Control] {
        self.controls_in(function.start..function.end)
    }

    /// The first label from `address` on, or else the function's end.
    fn next_label(&self, function: &Function, address: u64) -> u64 {
        self.texts[function.text].labels(address..function.end).next().unwrap_or(function.end)
    }

    pub fn control_at(&self, address: u64) -> Option<&Control> {
        self.controls_in(address..address + 1).first()
    }

    fn is_call_at(&self, address: u64) -> bool {
        self.control_at(address).is_some_and(Control::is_call)
    }

    pub fn candidates_in(&self, range: Range<u64>) -> &[u64] {
        let near = self.near(&self.candidates, &range, |function| function.first_candidate);
        slice_in(near, range, |&address| address)
    }

    pub fn roles_in(&self, range: Range<u64>) -> &[(u64, Role)] {
        let near = self.near(&self.roles, &range, |function| function.first_role);
        slice_in(near, range, |role| role.0)
    }

    /// A part of `list` that has all its items in `range`. `first` tells where a function's start.
    fn near<'l, T>(
        &self,
        list: &'l [T],
        range: &Range<u64>,
        first: impl Fn(&Function) -> usize,
    ) -> &'l [T] {
        match &self.functions[self.directory.last_up_to(range.start).unwrap_or(0)..] {
            [own, next, ..] if range.end <= next.start => &list[first(own)..first(next)],
            [own, ..] => &list[first(own)..],
            [] => list,
        }
    }

    /// Decodes the instruction at an address of `function`.
    #[inline(always)]
    pub fn decode(&self, function: &Function, address: u64) -> Option<Instruction> {
        let bytes = self.texts[function.text].bytes(address..function.limit);
        self.machine.isa.decode(bytes, function.wave)
    }

    /// The same for any address.
    pub fn decode_at(&self, address: u64) -> Option<Instruction> {
        self.decode(self.function_at(address)?, address)
    }

    /// Whether an instruction starts at `address` that the function's limit cuts short.
    pub fn is_cut_short(&self, function: &Function, address: u64) -> bool {
        let mut words = self.texts[function.text].words(address..function.limit);
        let padded = std::array::from_fn(|_| words.next().unwrap_or(0));
        let whole = self.machine.isa.decode_words(padded, function.wave);
        whole.is_some_and(|whole| address + size_of(&whole) > function.limit)
    }

    /// The instructions of `function` from `address` on. A word that does not decode ends them.
    pub fn instructions(
        &self,
        function: &Function,
        mut address: u64,
    ) -> impl Iterator<Item = (u64, Instruction)> {
        std::iter::from_fn(move || {
            let start = address;
            let instruction = (start < function.end).then(|| self.decode(function, start))??;
            address += size_of(&instruction);
            Some((start, instruction))
        })
    }

    /// Whether all words decode from a control up to the next, or to the end of its function.
    fn is_followed_by_instructions(&self, control: &Control) -> bool {
        let Some(function) = self.function_at(control.address) else { return false };
        let is_last = |(address, found): (u64, Instruction)| {
            found.flow() != Flow::Next || address + size_of(&found) >= function.end
        };
        control.end() >= function.end || self.instructions(function, control.end()).any(is_last)
    }

    /// All the instructions that the scan has found in a function, whether or not they can run.
    pub fn scanned_instructions(&self, function: &Function) -> impl Iterator<Item = Instruction> {
        let addresses = self.texts[function.text].instructions(function.start..function.end);
        addresses.filter_map(|address| self.decode(function, address))
    }

    pub fn role(&self, instruction: &Instruction) -> Option<Role> {
        (self.machine.role)(instruction).ok().flatten()
    }

    /// The name to show for a function.
    pub fn name(&self, function: &Function) -> Arc<str> {
        let name = function.shown_name.get_or_init(|| match function.name() {
            Some(name) => String::from_utf8_lossy(name).into(),
            None => self.object.section_name(self.texts[function.text].header).into(),
        });
        name.clone()
    }

    pub fn refusal(&self, address: u64, rule: &'static str, reason: impl Into<String>) -> Refusal {
        let function = &self.functions[self.directory.last_up_to(address).unwrap_or(0)];
        let instruction = match self.decode(function, address) {
            Some(instruction) => instruction.to_string(),
            None => format!(".long {:#010x}", self.texts[function.text].word(address).unwrap_or(0)),
        };
        Refusal::new(self.name(function), address, instruction, rule, reason.into())
    }
}
