//! Finds what happens when execution passes a function's last instruction.

use std::collections::HashMap;

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{Role, WORD};

use super::{Control, Ending, Exit, Function, Kind, Program};
use crate::budget::Budget;

impl Program<'_> {
    /// Needs the labels: a branch into the trailing no-ops makes them reachable. True if some
    /// function is newly found to run on.
    pub(super) fn find_endings(&mut self, budget: &Budget) -> bool {
        let indexes = Vec::from_iter(0..self.functions.len());
        let endings = budget.map_many(&indexes, |&index| self.ending_of(index));
        let mut has_grown = false;
        for (function, ending) in self.functions.iter_mut().zip(endings) {
            has_grown |= ending.0 == Ending::RunsOn && function.ending != Ending::RunsOn;
            (function.ending, function.spare_start, function.declared_end) = ending;
        }
        has_grown
    }

    /// With the start of the no-ops that nothing can reach, and the declared end.
    fn ending_of(&self, index: usize) -> (Ending, u64, u64) {
        let function = &self.functions[index];
        let Function { start, end, limit, .. } = *function;
        let text = &self.texts[function.text];
        let only_no_ops = |range| self.has_only_no_ops(function.text, range);
        let next = self.functions.get(index + 1).filter(|next| next.start == limit);
        let next = next.filter(|next| next.text == function.text);
        // A label at the very end belongs to the next function, if one starts there.
        let past_own_labels = if next.is_some() { limit.min(end + WORD) } else { end + WORD };
        let spare = self.controls_in(start..end).last().filter(|last| {
            !last.continues()
                && only_no_ops(last.end()..end)
                && text.labels(last.end()..past_own_labels).next().is_none()
        });
        let ending = match next {
            _ if spare.is_some() || function.kind == Kind::Data => Ending::Terminated,
            Some(next) if next.kind != Kind::Data && only_no_ops(end..limit) => {
                if self.ends_by_aborting(function) { Ending::Terminated } else { Ending::RunsOn }
            }
            _ => Ending::Traps,
        };
        // A size may take in later functions, but not their padding, which does not move along.
        let last = (function.declared_end > limit).then(|| function.declared_end - 1);
        let last_end = last.and_then(|at| Some(self.function_at(at)?.end));
        let declared_end = function.declared_end.min(last_end.unwrap_or(u64::MAX));
        // Data may read as no-ops.
        let spare = spare.filter(|_| !function.is_padding_used);
        (ending, spare.map_or(end, |last| last.end()), declared_end)
    }

    /// The instruction with which a function's declared size ends, unless a branch goes past it.
    fn only_way_out(&self, function: &Function) -> Option<u64> {
        let (text, end) = (&self.texts[function.text], function.end);
        let is_passed = end < function.limit && text.is_label(end);
        let last = text.instruction_before(end).filter(|&last| last >= function.start)?;
        (function.declared_end == end && !is_passed).then_some(last)
    }

    fn ends_by_aborting(&self, function: &Function) -> bool {
        let last = self.only_way_out(function).and_then(|last| self.decode(function, last));
        last.is_some_and(|last| self.role(&last) == Some(Role::Aborts))
    }

    /// Compilers put nothing after a call that never returns, as of a failed assertion.
    pub(super) fn end_at_last_calls(&mut self) {
        let (mut answers, mut ended) = (HashMap::new(), Vec::new());
        for (index, function) in self.functions.iter().enumerate() {
            let mut stays = |&callee: &u64| {
                *answers.entry(callee).or_insert_with(|| self.never_returns_from(callee))
            };
            if function.ending == Ending::RunsOn
                && let Some(last) = self.only_way_out(function)
                && let [call] = self.controls_in(last..function.end)
                && let Some(transfer) = self.transfer(call).filter(|_| call.is_call())
                && self.exit_of(call) == Exit::Nowhere
                && transfer.targets.iter().all(&mut stays)
            {
                ended.push(index);
            }
        }
        ended.into_iter().for_each(|index| self.functions[index].ending = Ending::Terminated);
        let mut runs_on = false;
        for function in &mut self.functions {
            function.is_entered_by_code |=
                std::mem::replace(&mut runs_on, function.ending == Ending::RunsOn);
        }
    }

    /// The one place that a jump goes to, if it has just one.
    pub(super) fn only_target(&self, jump: &Control) -> Option<u64> {
        let Some(transfer) = self.transfer(jump) else { return jump.target() };
        let is_only = self.exit_of(jump) == Exit::Nowhere && transfer.targets.len() == 1;
        transfer.targets.first().copied().filter(|_| is_only)
    }

    /// The function that another goes on in, if its first control is a jump to that one's start.
    pub(super) fn goes_on_in(&self, function: &Function) -> Option<&Function<'_>> {
        let jump = self.controls_of(function).first().filter(|first| !first.continues())?;
        self.function_starting_at(self.only_target(jump)?)
    }

    /// The function that a device function goes on in, if all that it does is branch there.
    pub(super) fn forwards(&self, function: &Function) -> Option<u64> {
        let jump = self.control_at(function.start)?;
        let is_forwarding = (function.kind, jump.flow) == (Kind::Device, Flow::Jump);
        jump.target().filter(|&body| is_forwarding && self.function_starting_at(body).is_some())
    }

    /// Whether a function starts here that has no way back, or one that jumps on to such a function,
    /// as one that has moved does.
    pub(super) fn never_returns_from(&self, address: u64) -> bool {
        let Some(callee) = self.function_starting_at(address) else { return false };
        let function = self.goes_on_in(callee).unwrap_or(callee);
        let stays = |control: &Control| match self.only_target(control) {
            Some(target) => (function.start..function.end).contains(&target),
            None => matches!(control.flow, Flow::End | Flow::Trap),
        };
        function.kind != Kind::Data
            && (function.ending == Ending::Terminated || self.ends_by_aborting(function))
            && self.controls_of(function).iter().all(|it| it.is_call() || stays(it))
    }
}
