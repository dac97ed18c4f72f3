//! The dataflow over one group. It finds the control flow as it goes.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gfxpatch_isa::{Flow, OpcodeId};
use gfxpatch_targets::machine::{Banks, Role, SgprSet, VgprSet, WORD, size_of};

use super::content::{AddressId, Content};
use super::search::VgprSearch;
use super::state::{Entry, Location, State};
use super::values::{Address, Class, Interner, Origin, Use, Values};
use super::{Computed, Inputs, Outcome};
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
    /// Whether each opcode that a VOPD instruction had as its second half copies.
    pub second_halves: Vec<(OpcodeId, bool)>,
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
    vgpr_search: VgprSearch,
    work_left: u64,
}

impl<'p> Walk<'p> {
    pub fn analyse(
        program: &'p Program<'p>,
        group: &'p FunctionGroup,
        inputs: &'p Inputs,
    ) -> Outcome {
        let is_called = program.members(group).iter().any(|member| member.kind == Kind::Device);
        let mut precision = match () {
            _ if inputs.follows_callees => Precision::Callees,
            // Any load may then give the address of a label.
            _ if inputs.has_stored_labels => Precision::Everything,
            _ if is_called => Precision::AllPaths,
            _ => Precision::FromReads,
        };
        loop {
            let mut walk = Self::new(program, group, inputs, precision);
            walk.run();
            if walk.needed == precision {
                return walk.conclude();
            }
            precision = walk.needed;
        }
    }

    fn new(
        program: &'p Program<'p>,
        group: &'p FunctionGroup,
        inputs: &'p Inputs,
        level: Precision,
    ) -> Self {
        Self {
            program,
            group,
            inputs,
            precision: level,
            needed: level,
            values: Values::default(),
            contexts: Interner::default(),
            outcome: Outcome::default(),
            watched: Vec::new(),
            second_halves: Vec::new(),
            foreign_jumps: BTreeSet::new(),
            written_vgprs: OnceCell::new(),
            has_transfers: program.controls_in(group.range()).iter().any(Control::needs_analysis),
            has_pointer_goto: false,
            states: BTreeMap::new(),
            waiting: BTreeSet::new(),
            anywhere: None,
            vgpr_search: VgprSearch::default(),
            closed: BTreeSet::new(),
            unvisited: BTreeSet::new(),
            work_left: LEAST_WORK + MOST_PASSES * (group.end - group.start) / WORD,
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
        // Code without a symbol may be a function that has lost it.
        for &(address, role) in program.roles_in(group.range()) {
            let is_start = role == Role::ReadsPc
                && !self.outcome.reads.contains(&address)
                && (self.precision == Precision::FromReads
                    || self.function_at(address).is_some_and(Function::is_nameless));
            if is_start && self.needed == self.precision {
                self.follow(address, 0, State::EMPTY);
                self.settle();
            }
        }
        self.check_sums();
        // A call that nothing returns from is a way to get the address of the data after it.
        for id in std::mem::take(&mut self.values.passed_links) {
            self.values.uses.extend((!self.is_returned_to(id)).then_some((id, Use::LeftOver)));
        }
        if self.has_right_precision() && self.inputs.has_stored_labels {
            self.read_dead_code();
        }
    }

    /// Code that never runs still shows whether the labels in a table that it uses are code.
    fn read_dead_code(&mut self) {
        let (live, program) = (std::mem::take(&mut self.outcome), self.program);
        self.closed = self.states.keys().map(|key| key.0).collect();
        self.outcome.reads.clone_from(&live.reads);
        for &(address, role) in program.roles_in(self.group.range()) {
            if role == Role::ReadsPc && !self.outcome.reads.contains(&address) {
                self.follow(address, 0, State::EMPTY);
                self.settle();
            }
        }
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

    /// Joins `state` into what holds at the start of a basic block.
    pub fn flow_to(&mut self, address: u64, context: Context, state: &State) {
        let members = self.program.members(self.group);
        let is_function = |index: usize| members[index].kind == Kind::Device;
        if members.binary_search_by_key(&address, |member| member.start).is_ok_and(is_function)
            && !self.is_foreign(context)
        {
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
        self.waiting.insert((Reverse(self.frames(context).count()), address, context));
    }

    /// Notes the state at a jump that may land anywhere. There, only which registers hold some address
    /// of a label still matters.
    pub fn flow_anywhere(&mut self, state: &State) {
        let mut state = state.clone();
        state.update(|_, contents| {
            contents.retain(|&content| self.values.is_label(content));
            for content in contents.iter_mut() {
                *content = self.values.address_in(*content).map_or(*content, Content::Offset);
            }
            contents.retain(
                |it| !matches!(it, Content::Offset(id) if self.values.is_return_address(*id)),
            );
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
            let is_free =
                |at: Location| at.scalar().is_none_or(|it| !taken.meets(SgprSet::range(it, 1)));
            kept.iter().filter(|it| is_free(it.0)).for_each(|it| state.add(it.0, &[it.1]));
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
                let own =
                    (function.start, Computed::NearPointer)..(function.end, Computed::NearPointer);
                !function.is_launched() || self.outcome.computed.range(own).next().is_some()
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
        let transfer = self.outcome.transfers.get(&call);
        // A call of the next instruction only reads the PC.
        self.is_visited(value) && !transfer.is_some_and(|it| it.targets.contains(&value))
            || transfer.is_some_and(|it| it.resumes)
    }

    fn is_visited(&self, address: u64) -> bool {
        self.states.range((address, 0)..(address + 1, 0)).next().is_some()
    }

    /// What callees do may make a jump known, or show what becomes of a label that they get.
    fn has_right_precision(&mut self) -> bool {
        let has_callee = self.outcome.transfers.values().any(|it| !it.callees.is_empty());
        let hands_on = || self.values.hands_label_on() || self.values.hands_distance_on();
        let depends = has_callee && (self.outcome.has_computed_jump() || hands_on());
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
        let (program, end) = (self.program, function.end.max(address));
        let stop = program.texts[function.text].labels(address + WORD..end).next().unwrap_or(end);
        for control in program.controls_in(address..stop) {
            self.run_straight(function, address..control.address, &mut state);
            address = control.end();
            let goes_on = match (control.flow, control.target()) {
                (Flow::Branch, Some(target)) => {
                    let [is_taken, is_passed] = self.ways(function, control, &mut state);
                    if is_taken {
                        self.branch(control, target, context, &state);
                    }
                    is_passed
                }
                (Flow::Jump | Flow::OffsetJump, Some(target)) => {
                    self.branch(control, target, context, &state);
                    false
                }
                _ if control.needs_analysis() => {
                    self.transfer(function, control, context, &mut state)
                }
                _ => control.continues(),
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
        let mut switch_banks = |before: u64, banks: &mut Banks| {
            while let Some((_, role)) = roles.first().filter(|role| role.0 < before) {
                *banks = Banks::set_by(*role).unwrap_or(*banks);
                roles = &roles[1..];
            }
        };
        let (mut next_scalar, mut vgprs) = (None, state.followed_vgprs());
        while address < range.end {
            // A vector instruction changes no SGPR that the search has looked for.
            let next = *next_scalar
                .get_or_insert_with(|| self.next_scalar(function, address..range.end, state));
            let at = match vgprs == VgprSet::NONE {
                true => next,
                false => {
                    self.vgpr_search.first(program, function, address..next, &vgprs, state.banks)
                }
            };
            let found = (at < range.end).then(|| program.decode(function, at)).flatten();
            let Some(instruction) = found else { break };
            switch_banks(at, &mut state.banks);
            let before = (state.sgprs, state.in_vgprs().is_empty());
            self.execute(at, &instruction, state);
            address = at + size_of(&instruction);
            switch_banks(address, &mut state.banks);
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
        switch_banks(range.end, &mut state.banks);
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

    /// Whether a conditional branch may be taken, and whether it may not.
    fn ways(&mut self, function: &Function, control: &Control, state: &mut State) -> [bool; 2] {
        if !self.follows_everything() {
            return [true; 2];
        }
        let branch = self.program.decode(function, control.address);
        let taken_if = match branch.and_then(|branch| self.program.role(&branch)) {
            Some(Role::BranchesIfSet) => true,
            Some(Role::BranchesIfClear) => false,
            _ => return [true; 2],
        };
        match state.get(Location::SCC)[..] {
            [Content::Condition(value)] => [value == taken_if, value != taken_if],
            _ => [true; 2],
        }
    }
}
