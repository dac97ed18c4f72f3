//! What the shape of a function says of whether its words are code or data.

use std::ops::Range;

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{Role, WORD};

use super::{Control, Function, Kind, Program};

impl Program<'_> {
    /// Whether a terminator follows `address` in its function. A float can read as a jump, so one counts
    /// only if it stays in a function that has a symbol, or is that of a function that has moved.
    pub(super) fn ends_as_code(&self, function: &Function, address: u64) -> bool {
        let mut controls = self.controls_in(address..function.end).iter().rev();
        let stays =
            |target| !function.is_nameless() && (function.start..function.end).contains(&target);
        let has_moved =
            |target| self.function_starting_at(target).is_some_and(|it| it.text != function.text);
        controls.any(|control| match control.flow {
            Flow::Jump => control.target().is_some_and(|target| {
                stays(target) || control.address == address && has_moved(target)
            }),
            flow => matches!(flow, Flow::End | Flow::IndirectJump),
        })
    }

    /// Whether words without a symbol start as a compiled function does, or as one that has moved.
    pub(super) fn starts_as_function(&self, function: &Function, address: u64) -> bool {
        let mut roles = self.instructions(function, address).map(|it| self.role(&it.1));
        let first = roles.find(|&role| role != Some(Role::EntersExpertMode));
        let jump = self.control_at(address).filter(|it| it.flow == Flow::Jump);
        let text = jump.and_then(Control::target).and_then(|target| self.text_at(target));
        first == Some(Some(Role::WaitsForCaller)) || text.is_some_and(|it| it != function.text)
    }

    /// Whether a function that has lost its symbol starts here.
    pub(super) fn is_nameless_function(&self, words: &Function, address: u64) -> bool {
        words.is_nameless() && self.starts_as_function(words, address)
    }

    /// A function that is called through a pointer has a way back, or else starts with a jump to one.
    pub(super) fn only_ends_program(&self, function: &Function, address: u64) -> bool {
        self.controls_in(address..function.end).iter().any(|control| control.flow == Flow::End)
            && !self.has_indirect_jump(address..function.end)
    }

    pub(super) fn has_indirect_jump(&self, words: Range<u64>) -> bool {
        self.controls_in(words).iter().any(|control| control.flow == Flow::IndirectJump)
    }

    /// Whether a function is only words without a symbol or a terminator.
    pub(super) fn is_unnamed_data(&self, words: &Function) -> bool {
        words.kind == Kind::Unnamed && !self.ends_as_code(words, words.start)
    }

    /// The same, if no code runs into them either.
    pub(super) fn is_pool(&self, words: &Function) -> bool {
        !words.is_entered_by_code && self.is_unnamed_data(words)
    }

    /// Whether words without a symbol, which are no code, follow a function.
    pub(super) fn has_suffix(&self, index: usize) -> bool {
        self.functions.get(index + 1).is_some_and(|it| self.is_unnamed_data(it))
    }

    /// Whether no label lies between the last terminator and `address`, so that no known path comes there.
    pub(super) fn follows_terminator(&self, function: &Function, address: u64) -> bool {
        let last_label = self.texts[function.text].labels(function.start..address + 1).last();
        self.has_terminator(last_label.unwrap_or(function.start)..address)
            || function.kind == Kind::Unnamed && last_label.is_none()
    }

    /// Whether only no-ops lie between a branch or a call and `address`.
    pub(super) fn follows_control(&self, function: &Function, address: u64) -> bool {
        let Some(last) = self.controls_in(function.start..address).last() else { return false };
        self.has_only_no_ops(function.text, last.end()..address)
    }

    /// Whether an end of the program is all the evidence that some words are code. The float -1.375 reads
    /// as one, and real code would access memory before it.
    pub(super) fn only_seems_to_end(&self, function: &Function, address: u64) -> bool {
        let mut code = self.instructions(function, address).map(|it| it.1);
        let first = code.find(|it| it.flow() != Flow::Next || it.accesses_memory());
        first.is_some_and(|it| it.flow() == Flow::End)
    }

    /// The words that follow a terminator, with no jump to them. Each run starts past its no-ops.
    pub(super) fn unreached_runs(&self, function: &Function) -> impl Iterator<Item = Range<u64>> {
        let text = &self.texts[function.text];
        let ends = self.controls_of(function).iter().filter(|it| !it.continues());
        let mut covered = 0;
        ends.filter_map(move |control| {
            (control.address >= covered).then_some(())?;
            covered = self.next_label(function, control.end());
            let first =
                text.words(control.end()..covered).position(|it| it != self.machine.no_op)?;
            Some(control.end() + first as u64 * WORD..covered)
        })
    }

    pub(super) fn has_unreached_words(&self, function: &Function) -> bool {
        self.unreached_runs(function).next().is_some()
    }

    pub(super) fn has_only_no_ops(&self, text: usize, words: Range<u64>) -> bool {
        self.texts[text].words(words).all(|word| word == self.machine.no_op)
    }

    pub(super) fn has_terminator(&self, words: Range<u64>) -> bool {
        self.controls_in(words).iter().any(|control| !control.continues())
    }

    /// So much code can stay put at little risk of a refusal, as its trampolines are within reach.
    pub(super) fn most_pinned(&self) -> u64 {
        WORD << (self.machine.branch_offset.width - 2)
    }

    /// Whether all of a function's section can.
    pub(super) fn is_small(&self, function: &Function) -> bool {
        let text = &self.texts[function.text];
        text.end() - text.start <= self.most_pinned()
    }

    /// Whether all of these functions can.
    pub(super) fn is_within_reach<'f>(&self, all: impl Iterator<Item = &'f Function<'f>>) -> bool {
        all.map(|function| function.end - function.start).sum::<u64>() <= self.most_pinned()
    }

    /// Whether a function has words that no path reaches and that `may_be_read`. If a jump `may_run`
    /// them, those that end as code do not count.
    pub(super) fn may_hold_data(
        &self,
        function: &Function,
        may_run: bool,
        may_be_read: impl Fn(&Range<u64>) -> bool,
    ) -> bool {
        #[cfg(test)]
        if crate::sabotage::Sabotage::Tables.is_on() {
            return false;
        }
        let mut runs =
            self.unreached_runs(function).filter(|run| self.is_small(function) || may_be_read(run));
        runs.any(|run| {
            !(may_run && self.ends_as_code(function, run.start) && self.has_terminator(run))
        })
    }

    /// Whether a function ends with words that no path reaches, and that are no code.
    pub(super) fn ends_with_data(&self, function: &Function) -> bool {
        let last = self.unreached_runs(function).last().filter(|run| run.end == function.end);
        last.is_some_and(|run| !self.ends_as_code(function, run.start))
    }

    /// Whether a function has words that read as padding and that would move along with it. Zero and the
    /// float -1 read as padding.
    pub(super) fn has_inner_padding(&self, index: usize) -> bool {
        let function = &self.functions[index];
        function.spare_start < function.end
            || function.end < function.limit && !self.ends_group(index)
    }

    pub(super) fn ends_group(&self, index: usize) -> bool {
        self.groups[self.functions[index].group].functions.end == index + 1
    }
}
