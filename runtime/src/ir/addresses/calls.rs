//! What the calls of each group tell the walks of the others.

use std::collections::{BTreeMap, BTreeSet};

use gfxpatch_isa::Flow;

use super::{Call, Inputs, InputsByGroup, OffsetUse, Outcomes};
use crate::ir::references::{Reference, References};
use crate::ir::{Control, Function, Kind, Program, values_of};

/// So many controls of a group are searched for the return of a function that has none of its own.
const NEAREST_CONTROLS: usize = 256;

impl Program<'_> {
    /// Brings `inputs` up to date with these calls, and gives the groups for which that changes any.
    /// Unless it `may_forget` pairs that no longer seem to be used, they only grow, and so settle.
    pub(super) fn pass_calls_on(
        &self,
        outcomes: &Outcomes,
        inputs: &mut InputsByGroup,
        may_forget: bool,
    ) -> Vec<usize> {
        let mut new = inputs.clone();
        new.values_mut().filter(|_| may_forget).for_each(|inputs| inputs.return_pairs.clear());
        for (entry, pairs) in self.unusual_pairs(outcomes) {
            let own = new.entry(self.group_at(entry)).or_default();
            own.return_pairs.entry(entry).or_default().extend(pairs);
        }
        let calls = self.calls_with_offset_returns(outcomes).into_iter();
        for (call, _) in calls.filter(|it| !matches!(it.1, OffsetUse::Stored(_))) {
            new.entry(self.group_at(call.address)).or_default().follows_callees = true;
        }
        let usual = &Inputs::default();
        let changed = new.iter().filter(|(group, new)| inputs.get(group).unwrap_or(usual) != *new);
        let changed = changed.map(|(&group, _)| group).collect();
        *inputs = new;
        changed
    }

    /// The entries at which some call leaves its address in another pair than the convention's.
    fn unusual_pairs(&self, outcomes: &Outcomes) -> BTreeMap<u64, BTreeSet<u16>> {
        let calls = outcomes.values().flat_map(|outcome| &outcome.calls);
        let (usual, mut all) = (self.machine.sgprs.usual_pair(), BTreeMap::<_, BTreeSet<_>>::new());
        let dead_calls = outcomes.values().flat_map(|outcome| &outcome.dead_calls);
        let dead_links = BTreeSet::from_iter(dead_calls.filter_map(|call| self.pair_of(call)));
        let mut links = calls.clone().map(|call| &call.pair).chain(&dead_links);
        if links.all(|&pair| Some(pair) == usual) {
            return all;
        }
        // A function that has moved is called at either address, and the other then is not.
        let named = BTreeSet::from_iter(calls.clone().filter_map(|call| call.callee));
        let is_idle = |it: &Function| {
            !it.is_address_taken && !named.contains(&it.start) && self.forwards(it).is_some()
        };
        let is_made = |call: &&Call| !self.function_at(call.address).is_some_and(is_idle);
        let (mut waiting, mut handed_on) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for call in calls.clone().filter(is_made) {
            let list = match call.passed_from {
                Some(own) => handed_on.entry((self.group_at(call.address), own)).or_default(),
                None => &mut waiting,
            };
            list.push((call.callee, call.pair));
        }
        let called = BTreeSet::from_iter(calls.filter(is_made).filter_map(|call| call.callee));
        let devices = self.functions.iter().filter(|it| it.kind == Kind::Device && !is_idle(it));
        let is_open =
            |it: &Function| it.is_address_taken || it.is_exported && !called.contains(&it.start);
        let (open, has_pointer_call) =
            (devices.clone().filter(|it| is_open(it)), waiting.iter().any(|it| it.0.is_none()));
        let uncalled =
            devices.filter(|it| !(called.contains(&it.start) || has_pointer_call && is_open(it)));
        let (unused, open_to_others): (Vec<_>, Vec<_>) =
            uncalled.partition(|it| !has_pointer_call && !is_open(it));
        waiting.extend(open_to_others.iter().filter_map(|it| Some((Some(it.start), usual?))));
        // A walk that has assumed a wrong pair hands that on too, so only those from calls count.
        let mut by_pointer = BTreeSet::new();
        while let Some((callee, pair)) = waiting.pop() {
            match callee {
                Some(entry) if all.entry(entry).or_default().insert(pair) => waiting
                    .extend(handed_on.remove(&(self.group_at(entry), pair)).unwrap_or_default()),
                None if by_pointer.insert(pair) => {
                    waiting.extend(open.clone().map(|function| (Some(function.start), pair)))
                }
                _ => {}
            }
        }
        // What only dead code leads to gets the pair that makes its own jump a return.
        waiting.extend(unused.iter().filter_map(|it| Some((Some(it.start), usual?))));
        while let Some((callee, pair)) = waiting.pop() {
            let Some(entry) = callee.filter(|entry| !all.contains_key(entry)) else { continue };
            let end = self.function_at(entry).map_or(entry, |it| it.end);
            // It may branch to the function that returns.
            let near = self.controls_in(self.groups[self.group_at(entry)].range()).iter();
            let jumps =
                self.controls_in(entry..end).iter().rev().chain(near.take(NEAREST_CONTROLS));
            let jumps = jumps.filter(|control| control.flow == Flow::IndirectJump);
            let mut own = jumps.filter_map(|jump| self.pair_of(jump));
            let pair = own.find(|own| dead_links.contains(own)).unwrap_or(pair);
            all.insert(entry, BTreeSet::from([pair]));
            waiting.extend(handed_on.remove(&(self.group_at(entry), pair)).unwrap_or_default());
        }
        all.retain(|_, pairs| pairs.iter().any(|&pair| Some(pair) != usual));
        all
    }

    /// The calls whose callee does more with its return address than return, and what.
    fn calls_with_offset_returns(&self, outcomes: &Outcomes) -> Vec<(Call, OffsetUse)> {
        let own = outcomes.iter().flat_map(|(&group, outcome)| {
            outcome.offset_returns.iter().map(move |&(pair, usage)| (Some(group), pair, usage))
        });
        let (mut waiting, mut seen, mut found) = (Vec::from_iter(own), BTreeSet::new(), Vec::new());
        if waiting.is_empty() {
            return found;
        }
        let calls = outcomes.values().flat_map(|outcome| &outcome.calls);
        let mut calls =
            Vec::from_iter(calls.map(|it| (it.callee.map(|at| self.group_at(at)), *it)));
        calls.sort_unstable();
        while let Some(next @ (callee, pair, usage)) = waiting.pop() {
            if !seen.insert(next) {
                continue;
            }
            let mut members = callee.iter().flat_map(|&group| self.members(&self.groups[group]));
            waiting.extend(members.any(|it| it.is_address_taken).then_some((None, pair, usage)));
            for call in values_of(&calls, callee).filter(|call| call.pair == pair) {
                match call.passed_from {
                    Some(pair) => waiting.push((Some(self.group_at(call.address)), pair, usage)),
                    None => found.push((call, usage)),
                }
            }
        }
        found
    }

    /// A call through a pointer cannot be followed into such a callee, which may then return anywhere.
    pub(super) fn distrust_callers(&mut self, outcomes: &Outcomes, references: &mut References) {
        for (call, usage) in self.calls_with_offset_returns(outcomes) {
            if let OffsetUse::Stored(may_skip) = usage {
                let link = self.control_at(call.address).map_or(call.address, Control::end);
                references.add(self, link, Reference::StoredLink { may_skip });
            } else if call.callee.is_none() && usage != OffsetUse::Copy {
                references.add(self, call.address, Reference::JumpNear);
                if usage == OffsetUse::Load {
                    references.add(self, call.address, Reference::LoadOnwards);
                }
            }
        }
    }
}
