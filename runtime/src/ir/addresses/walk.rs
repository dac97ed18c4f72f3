//! The dataflow over one group. It finds the control flow as it goes.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use gfxpatch_isa::{Flow, OpcodeId};
use gfxpatch_targets::machine::{Banks, Role, SgprSet, VgprSet, WORD, size_of};

use super::content::{AddressId, Content};
use super::state::{Entry, Location, State};
use super::values::{Address, Class, Interner, Origin, Use, Values};
use super::{Inputs, Outcome};
use crate::ir::{Control, Ending, Function, FunctionGroup, Kind, Program, Used};

/// The walk may pass each word this often. Real code settles in two or three passes.
const MOST_PASSES: u64 = 256;
/// Small code whose subroutines nest may take this much besides.
const LEAST_WORK: u64 = 1 << 22;

/// How much the walk follows. Each level has all of those before it. A walk that meets something
/// for which its level is too low starts again, so plain code pays for little.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Only the paths from each read of the PC, for as long as an SGPR holds an address.
    FromReads,
    /// All paths, so that it also knows what else a register may hold.
    AllPaths,
    /// Addresses of code in VGPRs and their lanes.
    Lanes,
    /// Constants, all addresses in VGPRs, and which SGPRs hold the result of any arithmetic.
    Everything,
    /// The code of known callees, for what they do with this group's addresses.
    Callees,
}

/// The calls inside the group that have not returned yet. 0 stands for none.
pub type Context = u32;

/// A call that has not returned yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Where it returns to. A tail call has no such address.
    pub resumes_at: Option<u64>,
    pub outer: Context,
    /// Whether it runs on behalf of another group, whose own walk records its control flow.
    pub is_foreign: bool,
}

pub struct Walk<'p> {
    pub program: &'p Program<'p>,
    pub group: &'p FunctionGroup,
    pub inputs: &'p Inputs,
    pub precision: Precision,
    /// The level that it has turned out to need.
    pub needed: Precision,
    pub values: Values,
    /// The innermost call of each context but the first.
    pub contexts: Interner<Frame>,
    pub outcome: Outcome,
    /// Additions that are looked at even if their registers hold nothing that is followed.
    pub watched: Vec<u64>,
    /// The role of each opcode that a VOPD instruction had as its second half.
    pub second_roles: HashMap<OpcodeId, Option<Role>>,
    /// The jumps and calls of callees that it has followed, each with an address that it goes to.
    pub foreign_jumps: BTreeSet<(u64, AddressId)>,
    pub written_vgprs: OnceCell<VgprSet>,
    /// Whether the group calls, or jumps through registers.
    pub has_transfers: bool,
    /// Whether it has met a jump through a pointer, other than a call.
    pub has_pointer_goto: bool,
    states: BTreeMap<(u64, Context), State>,
    /// The innermost calls come first, so that a caller goes on only once, with all that they leave.
    waiting: BTreeSet<(Reverse<usize>, u64, Context)>,
    /// What holds at the jumps that cannot be followed, and whether that is news to the blocks.
    anywhere: Option<(State, bool)>,
    /// The blocks that only those jumps reach.
    unvisited: BTreeSet<u64>,
    /// The blocks that run, once it has gone on to those that do not.
    closed: BTreeSet<u64>,
    /// By the start of a function: the VGPRs that were searched for, and the instructions that name
    /// them. The walk passes the same code many times, and few instructions do.
    pub suspects: BTreeMap<u64, (VgprSet, Vec<u64>)>,
    work_left: u64,
}

impl<'p> Walk<'p> {
    pub fn analyse(
        program: &'p Program<'p>,
        group: &'p FunctionGroup,
        inputs: &'p Inputs,
    ) -> Outcome {
        let is_called = program.members(group).iter().any(|member| member.kind == Kind::Device);
        let has_transfers = program.controls_in(group.range()).iter().any(Control::needs_analysis);
        let mut precision = match () {
            _ if inputs.follows_callees => Precision::Callees,
            // Any load may then give the address of a label.
            _ if program.has_stored_labels => Precision::Everything,
            _ if is_called => Precision::AllPaths,
            _ => Precision::FromReads,
        };
        loop {
            let mut walk = Self {
                program,
                group,
                inputs,
                precision,
                needed: precision,
                values: Values::default(),
                contexts: Interner::default(),
                outcome: Outcome::default(),
                watched: Vec::new(),
                second_roles: HashMap::default(),
                foreign_jumps: BTreeSet::new(),
                written_vgprs: OnceCell::new(),
                has_transfers,
                has_pointer_goto: false,
                states: BTreeMap::new(),
                waiting: BTreeSet::new(),
                anywhere: None,
                unvisited: BTreeSet::new(),
                closed: BTreeSet::new(),
                suspects: BTreeMap::new(),
                work_left: LEAST_WORK + MOST_PASSES * (group.end - group.start) / WORD,
            };
            walk.run();
            if walk.needed == precision {
                return walk.conclude();
            }
            precision = walk.needed;
        }
    }

    /// Whether the walk has this level. If not, it is about to start again.
    pub fn require(&mut self, precision: Precision) -> bool {
        self.needed = self.needed.max(precision);
        self.precision >= precision
    }

    pub fn follows_everything(&self) -> bool {
        self.precision >= Precision::Everything
    }

    fn run(&mut self) {
        let (program, group) = (self.program, self.group);
        if self.precision > Precision::FromReads {
            for function in program.members(group).iter().filter(|it| it.kind <= Kind::Device) {
                let state = match function.is_launched() {
                    true => State::EMPTY,
                    false => self.at_entry(function.start),
                };
                self.join(function.start, 0, &state);
            }
            for &entry in &self.inputs.entries {
                let state = self.at_entry(entry);
                self.join(entry, 0, &state);
            }
            self.settle();
        }
        self.follow_other_reads(self.precision == Precision::FromReads);
        self.check_sums();
        // A call that nothing returns from is a way to get the address of the data after it.
        for id in std::mem::take(&mut self.values.passed_links) {
            self.values.uses.extend((!self.is_returned_to(id)).then_some((id, Use::LeftOver)));
        }
        if self.has_right_precision() && program.has_stored_labels {
            self.read_dead_code();
        }
    }

    /// Starts from the reads of the PC that no path has come to: from `all`, or else from those in code
    /// without a symbol, which may be a function that has lost it.
    fn follow_other_reads(&mut self, all: bool) {
        for &(address, role) in self.program.roles_in(self.group.range()) {
            let is_start = role == Role::ReadsPc
                && !self.outcome.reads.contains(&address)
                && (all || self.function_at(address).is_some_and(Function::is_nameless));
            if is_start && self.needed == self.precision {
                self.follow(address, 0, State::EMPTY);
                self.settle();
            }
        }
    }

    /// Code that never runs still shows whether the labels in a table that it uses are code.
    fn read_dead_code(&mut self) {
        let live = std::mem::take(&mut self.outcome);
        self.closed = self.states.keys().map(|key| key.0).collect();
        self.outcome.reads.clone_from(&live.reads);
        self.follow_other_reads(true);
        self.has_right_precision();
        self.outcome = live;
    }

    /// A constant can change only if its addition meets the same address on every path. Paths that
    /// part at a label are joined, which shows the others. The rest takes one more look.
    fn check_sums(&mut self) {
        let distances = self.values.addresses.all().iter().filter_map(|address| address.distance);
        let mut sums = Vec::from_iter(distances.flat_map(|distance| distance.sums));
        sums.sort_unstable();
        let targets = self.outcome.edges.iter().map(|edge| edge.to.0);
        if self.precision == Precision::FromReads {
            let controls = self.program.controls_in(self.group.range()).iter();
            let mut indirect = controls.filter(|control| control.needs_analysis());
            let reads = &self.outcome.reads;
            let is_inside = |target: u64| {
                let next = sums.get(sums.partition_point(|&sum| sum < target));
                next.is_some_and(|&sum| reads.range(target..sum).next().is_none())
            };
            if !indirect.all(|control| self.outcome.transfers.contains_key(&control.address))
                || targets.into_iter().any(is_inside)
            {
                self.require(Precision::AllPaths);
            }
        } else if !sums.is_empty() && targets.len() > 0 {
            self.watched = sums;
            for (address, context) in Vec::from_iter(self.states.keys().copied()) {
                self.enqueue(address, context);
            }
            self.settle();
        }
    }

    pub fn function_at(&self, address: u64) -> Option<&'p Function<'p>> {
        let at_end = || self.program.members(self.group).last().filter(|last| last.end == address);
        self.program.function_at(address).or_else(at_end)
    }

    /// Whether a jump there comes to an instruction.
    pub fn is_landing(&self, target: u64) -> bool {
        self.function_at(target).is_some_and(|it| self.program.is_landing(it, target))
    }

    /// Joins `state` into what holds at the start of a basic block.
    pub fn flow_to(&mut self, address: u64, context: Context, state: &State) {
        let members = self.program.members(self.group);
        let member = members.binary_search_by_key(&address, |member| member.start);
        if member.is_ok_and(|at| members[at].kind == Kind::Device) && !self.is_foreign(context) {
            self.hand_on_return(address, Some(address), context, state);
        }
        self.join(address, context, state);
    }

    fn join(&mut self, address: u64, context: Context, state: &State) {
        self.spend(state.entries().len() as u64);
        let is_partial = self.precision == Precision::FromReads;
        if is_partial && state.tells_no_place() || self.closed.contains(&address) {
            return;
        }
        let mut is_new = false;
        let known = self.states.entry((address, context)).or_insert_with(|| {
            is_new = true;
            // It stands for the paths that are not followed.
            if is_partial { State::EMPTY } else { state.clone() }
        });
        if known.join(state) || is_new {
            self.enqueue(address, context);
        }
    }

    fn enqueue(&mut self, address: u64, context: Context) {
        self.waiting.insert((Reverse(self.depth(context)), address, context));
    }

    /// Notes the state at a jump that may land anywhere. There, only which registers hold some address
    /// of a label still matters.
    pub fn flow_anywhere(&mut self, state: &State) {
        let mut state = state.clone();
        state.update(|_, contents| {
            let addresses = contents.iter().filter_map(|&content| self.values.address_in(content));
            let labels = addresses.filter(|&id| self.values.is_built_label(id));
            *contents = labels.map(Content::Offset).collect();
        });
        let (known, is_new) = self.anywhere.get_or_insert_with(|| (state.clone(), true));
        *is_new |= known.join(&state);
    }

    /// A jump through a table takes along what else it has from there, which may lead to constants.
    pub fn flow_to_cases(&mut self, state: &State) {
        let is_from_table = |content: Content| {
            let address = self.values.address_in(content).map(|id| self.values.addresses[id]);
            matches!(content, Content::TableEntry | Content::Derived)
                || address.is_some_and(|it| {
                    it.class == Class::Data || matches!(it.origin, Origin::Table(_))
                })
        };
        let kept = Vec::from_iter(state.entries().iter().filter(|it| is_from_table(it.1)).copied());
        for &entry in self.inputs.entries.iter().take_while(|_| !kept.is_empty()) {
            let mut state = self.at_entry(entry);
            let taken = state.sgprs;
            let free = kept.iter().filter(|it| !taken.meets(it.0.sgpr()));
            free.for_each(|&(location, content)| state.add(location, &[content]));
            self.join(entry, 0, &state);
        }
    }

    /// The next block to follow. Code after a terminator may be reached by such a jump alone.
    fn next_block(&mut self) -> Option<(u64, Context)> {
        if self.waiting.is_empty()
            && self.anywhere.is_some()
            && self.has_right_precision()
            && let Some((state, is_new @ true)) = &mut self.anywhere
        {
            *is_new = false;
            let (state, program) = (state.clone(), self.program);
            let may_be_entered = |function: &&Function| {
                let mut own = self.outcome.offset_jumps.range(function.start..function.end);
                !function.is_launched() || own.next().is_some()
            };
            let functions = program.members(self.group).iter().filter(may_be_entered);
            let controls = functions
                .flat_map(|it| program.controls_in(it.start..it.end.max(it.start + WORD) - WORD));
            let ends = controls.filter(|it| !it.continues() && program.trampoline_of(it).is_none());
            let starts =
                Vec::from_iter(ends.map(Control::end).filter(|&start| !self.is_visited(start)));
            self.unvisited.extend(starts);
            for start in self.unvisited.clone() {
                self.join(start, 0, &state);
            }
        }
        self.waiting.pop_first().map(|(_, address, context)| (address, context))
    }

    /// Whether execution is seen to go on at the address that a call left.
    pub fn is_returned_to(&self, link: AddressId) -> bool {
        let Address { value, origin: Origin::Call(call), .. } = self.values.addresses[link] else {
            return false;
        };
        self.is_visited(value) && !self.is_plain_pc(link)
            || self.outcome.transfers.get(&call).is_some_and(|it| it.resumes)
    }

    /// Whether an address is just that of the instruction which runs next. A call of that instruction
    /// only reads the PC.
    pub fn is_plain_pc(&self, id: AddressId) -> bool {
        let Address { value, origin, .. } = self.values.addresses[id];
        let Origin::Call(call) = origin else { return matches!(origin, Origin::Pc(_)) };
        self.outcome.transfers.get(&call).is_some_and(|it| it.targets.contains(&value))
    }

    fn is_visited(&self, address: u64) -> bool {
        self.states.range((address, 0)..(address + 1, 0)).next().is_some()
    }

    /// What callees do may make a jump known, or show what becomes of a label that they get.
    fn has_right_precision(&mut self) -> bool {
        let has_callee = self.outcome.transfers.values().any(|it| !it.callees.is_empty());
        let is_left_over = |operand| self.values.left_over.contains(&operand);
        let hands_on =
            || self.values.hands_label_on() || self.values.distance_operands().any(is_left_over);
        let depends = has_callee && (!self.outcome.computed_jumps.is_empty() || hands_on());
        !depends || self.require(Precision::Callees)
    }

    fn spend(&mut self, work: u64) {
        self.work_left = self.work_left.saturating_sub(work + 1);
    }

    fn settle(&mut self) {
        while let Some((address, context)) = self.next_block() {
            if self.needed > self.precision {
                return;
            } else if self.work_left == 0 {
                self.outcome.is_unsettled = true;
                return;
            }
            self.follow(address, context, self.states[&(address, context)].clone());
        }
    }

    /// Follows execution up to the next label.
    fn follow(&mut self, mut address: u64, context: Context, mut state: State) {
        let Some(function) = self.function_at(address).filter(|it| it.kind != Kind::Data) else {
            return;
        };
        let program = self.program;
        let stop = program.next_label(function, address + WORD).max(address);
        for control in program.controls_in(address..stop) {
            self.run_straight(function, address..control.address, &mut state);
            address = control.end();
            let goes_on = match control.target() {
                _ if control.needs_analysis() => {
                    self.transfer(function, control, context, &mut state)
                }
                Some(target) => {
                    let [is_taken, is_passed] = self.ways(function, control, &state);
                    if is_taken {
                        self.branch(control, target, context, &state);
                    }
                    is_passed
                }
                None => control.continues(),
            };
            if !goes_on || self.precision == Precision::FromReads && state.tells_no_place() {
                return;
            }
        }
        self.run_straight(function, address..stop, &mut state);
        if stop < function.end {
            self.flow_to(stop, context, &state);
        } else if function.ending == Ending::RunsOn {
            self.flow_to(function.limit, context, &state);
        }
    }

    /// Runs instructions of which none changes the flow.
    pub fn run_straight(&mut self, function: &Function, range: Range<u64>, state: &mut State) {
        let (program, mut address) = (self.program, range.start);
        let tracks_banks = self.precision >= Precision::Lanes;
        let mut roles = if tracks_banks { program.roles_in(range.clone()) } else { &[] };
        let (mut next_scalar, mut vgprs) = (None, state.followed_vgprs());
        while address < range.end {
            // A vector instruction changes no SGPR that the search has looked for.
            let next = *next_scalar
                .get_or_insert_with(|| self.next_scalar(function, address..range.end, state));
            let at = match vgprs == VgprSet::NONE {
                true => next,
                false => self.next_vector(function, address..next, &vgprs, state.banks),
            };
            let found = (at < range.end).then(|| program.decode(function, at)).flatten();
            let Some(instruction) = found else { break };
            switch_banks(&mut roles, at, &mut state.banks);
            let before = (state.sgprs, state.in_vgprs().is_empty());
            self.execute(at, &instruction, state);
            address = at + size_of(&instruction);
            switch_banks(&mut roles, address, &mut state.banks);
            if !(before.1 && state.in_vgprs().is_empty()) {
                vgprs = state.followed_vgprs();
            }
            next_scalar
                .take_if(|_| at >= next || before != (state.sgprs, state.in_vgprs().is_empty()));
            if self.precision == Precision::FromReads && state.tells_no_place() {
                return;
            }
        }
        self.spend(range.end.saturating_sub(range.start) / WORD);
        switch_banks(&mut roles, range.end, &mut state.banks);
    }

    /// The first instruction in `range` that matters for the SGPRs that it uses, or else the end.
    fn next_scalar(&self, function: &Function, range: Range<u64>, state: &State) -> u64 {
        let has_vgprs = !state.in_vgprs().is_empty();
        let written = match (self.follows_everything(), has_vgprs) {
            (true, _) => SgprSet::ALL,
            (false, true) => SgprSet::EXEC,
            (false, false) => SgprSet::NONE,
        };
        let matters = |_, used: &Used| {
            (used.reads | used.writes).meets(state.sgprs) && used.role != Some(Role::PrefetchesCode)
                || used.writes.meets(written)
                || used.role == Some(Role::ReadsPc)
                || used.role == Some(Role::Adds) && written == SgprSet::ALL
                || has_vgprs && used.reads_vgpr
        };
        let watched = self.watched.get(self.watched.partition_point(|&at| at < range.start));
        let end = watched.map_or(range.end, |&at| at.min(range.end));
        // What is parked in single lanes depends on no SGPR, not even on EXEC.
        let is_parked = |&(at, content): &Entry| {
            at.is_lane() && !at.is_overwritten()
                || matches!(content, Content::Unknown | Content::Missed)
        };
        if !self.follows_everything() && state.entries().iter().all(is_parked) {
            let mut roles = self.program.roles_in(range.start..end).iter();
            return roles.find(|role| role.1 == Role::ReadsPc).map_or(end, |role| role.0);
        }
        self.program.find_use(function, range.start..end, matters).unwrap_or(end)
    }

    /// Whether a branch or a jump may be taken, and whether it may not.
    fn ways(&self, function: &Function, control: &Control, state: &State) -> [bool; 2] {
        let scc = state.in_register(Location::SCC);
        let (Flow::Branch, &[(_, Content::Condition(is_set))]) = (control.flow, scc) else {
            return [true, control.continues()];
        };
        match self.program.decode(function, control.address).and_then(|it| self.program.role(&it)) {
            Some(Role::BranchesIfSet) => [is_set, !is_set],
            Some(Role::BranchesIfClear) => [!is_set, is_set],
            _ => [true; 2],
        }
    }
}

/// Follows the switches among those of `roles` that lie before `end`, and takes these off the list.
pub fn switch_banks(roles: &mut &[(u64, Role)], end: u64, banks: &mut Banks) {
    while let Some((_, role)) = roles.first().filter(|role| role.0 < end) {
        *banks = Banks::set_by(*role).unwrap_or(*banks);
        *roles = &roles[1..];
    }
}
