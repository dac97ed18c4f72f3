//! The analysis of code addresses. It follows each value that comes from the PC through SGPRs, VGPRs,
//! lanes and constant arithmetic, to the jumps, calls and loads that use it.
//!
//! Each group is walked on its own, and again if another turns out to enter it in a new way.
//! `docs/code-addresses.md` lists what is taken on trust.

mod arithmetic;
mod calls;
mod conclude;
mod content;
mod copies;
mod execute;
mod memory;
mod pointer;
mod search;
mod state;
mod transfer;
mod values;
mod walk;

use std::collections::{BTreeMap, BTreeSet};

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{Role, SgprSet};
pub use walk::Context;
use walk::Walk;

use super::references::{Reference, References};
use super::transfers::{Exit, RETURN, Transfer};
use super::{Control, Function, FunctionGroup, Kind, PcRelativeAddress, Program, slice_in};
use crate::budget::Budget;

/// A group that is still found to be entered in new ways after so many rounds is opaque.
const MOST_ROUNDS: usize = 32;

/// A transfer inside a group, with the calls that are open on either side of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub from: (u64, Context),
    pub to: (u64, Context),
}

/// What a function does with its return address, besides returning there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OffsetUse {
    /// It leaves a copy for its caller.
    Copy,
    Jump,
    Load,
    /// Hand-written code stores it, and may then load through it. The flag tells whether that code
    /// also has a jump that cannot be followed, with which it may return past what it loads.
    Stored(bool),
}

/// How other code enters a group, besides at its functions and with the usual return address.
#[derive(Clone, Default, PartialEq)]
struct Inputs {
    entries: BTreeSet<u64>,
    /// The pairs in which its callers leave their address, for each entry where that is not usual.
    return_pairs: BTreeMap<u64, BTreeSet<u16>>,
    /// Whether a callee does more with its return address than return.
    follows_callees: bool,
}

/// Only for the groups that have any.
type InputsByGroup = BTreeMap<usize, Inputs>;

/// A call that leaves its group, or a jump that hands a return address on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    address: u64,
    callee: Option<u64>,
    /// The first SGPR of the return address.
    pair: u16,
    /// For such a jump, the pair in which the group got that address.
    passed_from: Option<u16>,
}

/// What the walk over one group has found.
#[derive(Default)]
struct Outcome {
    /// The reads of the PC that it has come to.
    reads: BTreeSet<u64>,
    pc_relatives: Vec<PcRelativeAddress>,
    references: Vec<(u64, Reference)>,
    transfers: BTreeMap<u64, Transfer>,
    edges: BTreeSet<Edge>,
    calls: BTreeSet<Call>,
    /// The calls that it has not come to.
    dead_calls: Vec<Control>,
    /// The jumps and calls whose address comes from arithmetic that is not followed.
    offset_jumps: BTreeSet<u64>,
    /// Those of them that may land anywhere, and not just near a pointer that was passed in or loaded.
    computed_jumps: BTreeSet<u64>,
    /// Jumps that land where no instruction was seen to start, each with its target.
    misses: BTreeSet<(u64, u64)>,
    /// The pairs whose return address it does more with than return.
    offset_returns: BTreeSet<(u16, OffsetUse)>,
    /// See [`References`].
    call_pairs: SgprSet,
    own_starts: Vec<u64>,
    indexed_data: Vec<u64>,
    loads_through_table: bool,
    /// Whether a jump that is no call goes to an address that was passed in or loaded.
    has_pointer_tail_call: bool,
    is_unsettled: bool,
}

/// By the index of the group.
type Outcomes = BTreeMap<usize, Box<Outcome>>;

impl Program<'_> {
    pub(super) fn follow_addresses(&mut self, budget: &Budget) {
        let mut references = References::of_relocations(self);
        self.has_stored_labels = references.has_stored_labels(self);
        let is_reached = |it: &Function| !it.is_nameless() && !self.has_unreached_words(it);
        self.reaches_all_words =
            self.unresolved.iter().any(|&index| self.controls[index].flow == Flow::IndirectCall)
                && self.functions.iter().all(is_reached);
        let (mut inputs, mut outcomes) = (InputsByGroup::new(), Outcomes::new());
        let usual = Inputs::default();
        let mut waiting = self.groups_with_addresses();
        for round in 0..=MOST_ROUNDS {
            let walk = |index: &usize| {
                let (group, inputs) = (&self.groups[*index], inputs.get(index).unwrap_or(&usual));
                (*inputs != usual || !self.only_returns(group))
                    .then(|| Box::new(Walk::analyse(self, group, inputs)))
            };
            for (&index, outcome) in waiting.iter().zip(budget.map_many(&waiting, walk)) {
                match outcome {
                    Some(outcome) => outcomes.insert(index, outcome),
                    None => outcomes.remove(&index),
                };
            }
            // What a walk finds counts only once it has had the right return addresses.
            let may_forget = round < MOST_ROUNDS / 4;
            waiting = match round < MOST_ROUNDS / 2 {
                true => self.pass_calls_on(&outcomes, &mut inputs, may_forget),
                false => Vec::new(),
            };
            if waiting.is_empty() {
                for (target, reference) in
                    outcomes.values_mut().flat_map(|it| it.references.drain(..))
                {
                    references.add(self, target, reference);
                }
                waiting = self.add_entries(&mut references, &mut inputs);
                // A walk that lacked an entry has taken the return from there for a jump to a pointer.
                if waiting.is_empty() {
                    self.add_pointer_uses(&outcomes, &mut references);
                    references.take_entries(self);
                    waiting = self.add_entries(&mut references, &mut inputs);
                }
                waiting.extend(self.pass_calls_on(&outcomes, &mut inputs, may_forget));
                waiting.sort_unstable();
                waiting.dedup();
            }
            if waiting.is_empty() {
                break;
            }
        }
        if !waiting.is_empty() {
            self.add_pointer_uses(&outcomes, &mut references);
        }
        waiting.iter().for_each(|&index| self.give_up_on(index, &mut references));
        self.has_unusual_calls |= !inputs.is_empty();
        self.distrust_callers(&outcomes, &mut references);
        self.take_in(outcomes, &mut references);
        self.find_kernel_bodies();
        references.finish(self);
    }

    /// Brings `inputs` up to date with the entries that have been found, and gives their groups.
    fn add_entries(&self, references: &mut References, inputs: &mut InputsByGroup) -> Vec<usize> {
        Vec::from_iter(references.new_entries.drain(..).filter_map(|entry| {
            let index = self.group_at(entry);
            inputs.entry(index).or_default().entries.insert(entry).then_some(index)
        }))
    }

    /// Notes what the object does with values that are not followed.
    fn add_pointer_uses(&mut self, outcomes: &Outcomes, references: &mut References) {
        for (&index, outcome) in outcomes {
            for (&at, _) in outcome.transfers.iter().filter(|it| it.1.exit == Exit::Unknown) {
                self.has_pointer_jump = true;
                references.pointer_jumps.insert(index, outcome.has_pointer_tail_call);
                references.has_pointer_goto |= !self.is_call_at(at);
            }
            let calls = outcome.calls.iter().any(|it| it.passed_from.is_none());
            references.callers.extend(calls.then_some(index));
            references.indexed_data.extend(&outcome.indexed_data);
            references.loads_through_table |= outcome.loads_through_table;
            references.call_pairs |= outcome.call_pairs;
            references.own_starts.extend(&outcome.own_starts);
            references.has_offset_pointer |= !outcome.offset_jumps.is_empty();
        }
    }

    /// Gives every function of a group the worst case.
    fn give_up_on(&mut self, group: usize, references: &mut References) {
        for index in self.groups[group].functions.clone() {
            references.add(self, self.functions[index].start, Reference::EscapeNear);
        }
    }

    fn groups_with_addresses(&self) -> Vec<usize> {
        let reads = self.roles.iter().filter(|role| role.1 == Role::ReadsPc).map(|role| role.0);
        let controls = self.unresolved.iter().map(|&index| self.controls[index]);
        let transfers = controls.filter(Control::needs_analysis).map(|control| control.address);
        let users = reads.chain(transfers).map(|address| self.group_at(address));
        // One that never returns may still use its return address.
        let devices = self.functions.iter().filter(|it| it.kind == Kind::Device);
        let mut groups = Vec::from_iter(users.chain(devices.map(|it| it.group)));
        groups.sort();
        groups.dedup();
        groups
    }

    /// Whether it is one function that uses no address but its return address, and that only to
    /// return. Most are, and need no walk.
    fn only_returns(&self, group: &FunctionGroup) -> bool {
        let [function @ Function { kind: Kind::Device, .. }] = self.members(group) else {
            return false;
        };
        let (link, mut returns, mut is_plain) = (self.machine.sgprs.return_address, 0, true);
        let mut controls = self.controls_in(group.range()).iter().filter(|it| it.needs_analysis());
        self.visit_uses(function, function.start..function.end, |address, used| {
            if (used.reads | used.writes).meets(link) {
                let is_jump = |it: &Control| (it.address, it.flow) == (address, Flow::IndirectJump);
                is_plain &= controls.next().is_some_and(is_jump) && used.reads == link;
                returns += 1;
            }
            is_plain &= used.role != Some(Role::ReadsPc);
        });
        is_plain && controls.next().is_none() && returns > 0
    }

    fn take_in(&mut self, outcomes: Outcomes, references: &mut References) {
        self.pc_relatives.clear();
        self.transfers.clear();
        self.edges.clear();
        for (index, outcome) in outcomes {
            let Outcome { reads, dead_calls, mut pc_relatives, misses, .. } = *outcome;
            let roles = self.roles_in(self.groups[index].range()).iter();
            let unread = roles.filter(|role| role.1 == Role::ReadsPc && !reads.contains(&role.0));
            let unread = unread.map(|role| role.0).chain(dead_calls.iter().map(|it| it.address));
            references.unread.extend(unread.filter_map(|address| self.function_index(address)));
            pc_relatives.sort_by_key(|pc_relative| pc_relative.address);
            self.pc_relatives.append(&mut pc_relatives);
            self.transfers.extend(outcome.transfers.into_iter().filter(|it| it.1 != RETURN));
            self.edges.extend(outcome.edges);
            misses.into_iter().for_each(|(jump, target)| self.record_miss(jump, target));
            if outcome.is_unsettled {
                self.give_up_on(index, references);
            }
            for address in outcome.computed_jumps {
                self.computed_jumps.push(address);
                references.add(self, address, Reference::JumpNear);
            }
        }
        let steps = self.pc_relatives.iter().flat_map(|pc_relative| &pc_relative.steps);
        self.steps = steps.map(|step| step.address).collect();
        self.steps.sort_unstable();
    }

    /// Whether layout has to refit the instruction at `address` as part of a PC-relative address.
    pub fn is_step(&self, address: u64) -> bool {
        self.steps.binary_search(&address).is_ok()
    }

    /// The transfers inside a group, in order.
    pub fn edges_in(&self, group: &FunctionGroup) -> &[Edge] {
        slice_in(&self.edges, group.range(), |edge| edge.from.0)
    }
}
