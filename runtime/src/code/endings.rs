//! Finds what happens when execution passes a function's last instruction.

use std::collections::HashMap;

use gfxpatch_isa::Flow;

use super::{Control, Ending, Function, Kind, Program, within};
use crate::budget::Budget;
use crate::machine::{Role, WORD};

impl Program<'_> {
    /// Needs the labels: a branch into the trailing no-ops makes them reachable.
    pub(super) fn find_endings(&mut self, budget: &Budget) {
        let indexes = Vec::from_iter(0..self.functions.len());
        let endings = budget.map_many(&indexes, |&index| self.ending_of(index));
        for (function, ending) in self.functions.iter_mut().zip(endings) {
            (function.ending, function.spare_start, function.declared_end) = ending;
        }
        self.end_at_last_calls();
        let mut runs_on = false;
        for function in &mut self.functions {
            function.is_entered_by_code |=
                std::mem::replace(&mut runs_on, function.ending == Ending::RunsOn);
        }
    }

    /// With the start of the no-ops that nothing can reach, and the declared end.
    fn ending_of(&self, index: usize) -> (Ending, u64, u64) {
        let function = &self.functions[index];
        let Function { start, end, limit, .. } = *function;
        let text = &self.texts[function.text];
        let only_no_ops = |range| text.words(range).all(|word| word == self.machine.no_op);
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
        let last_end = last.and_then(|at| Some(self.functions[self.function_at(at)?].end));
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
    fn end_at_last_calls(&mut self) {
        let (mut answers, mut ended) = (HashMap::new(), Vec::new());
        for (index, function) in self.functions.iter().enumerate() {
            if function.ending == Ending::RunsOn
                && let Some(callee) = self.last_callee(function)
                && *answers.entry(callee).or_insert_with(|| self.never_returns(callee))
            {
                ended.push(index);
            }
        }
        ended.into_iter().for_each(|index| self.functions[index].ending = Ending::Terminated);
    }

    /// The function that the last instruction calls, or to which that one jumps on, as one that has
    /// moved does.
    fn last_callee(&self, function: &Function) -> Option<usize> {
        let last = self.only_way_out(function)?;
        let call = self.controls_in(last..function.end).first().filter(|call| call.is_call())?;
        let built = || {
            let own = within(&self.builders, function.start..last, |builder| builder.address);
            let builder = self.builders[own].last()?;
            let mut labels = self.texts[function.text].labels(builder.base..function.end);
            let is_used = self.first_reader(function, builder)?.0 == last;
            (is_used && labels.next().is_none()).then_some(builder.target)
        };
        let callee = self.function_starting_at(call.target().or_else(built)?)?;
        let Function { start, end, .. } = self.functions[callee];
        let jump = self.controls_in(start..end).first().filter(|first| !first.continues());
        let body = jump.and_then(|jump| self.function_starting_at(jump.target()?));
        Some(body.unwrap_or(callee))
    }

    fn never_returns(&self, index: usize) -> bool {
        let function @ &Function { kind, start, end, ending, .. } = &self.functions[index];
        let stays = |control: &Control| match control.target() {
            Some(target) => (start..end).contains(&target),
            None => matches!(control.flow, Flow::End | Flow::Trap),
        };
        kind != Kind::Data
            && (ending == Ending::Terminated || self.ends_by_aborting(function))
            && self.controls_in(start..end).iter().all(|it| it.is_call() || stays(it))
    }
}
