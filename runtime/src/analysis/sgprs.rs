//! Which SGPRs hold a value that may still be read.

use std::ops::Range;

use gfxpatch_targets::machine::SgprSet;

use super::liveness::{Effect, Liveness};
use super::{Analysis, ModuleAnalyses};
use crate::ir::{BasicBlock, Exit, Kind};

#[derive(Clone, Copy, Default)]
pub struct SgprEffect {
    /// What is read before it is written, and what is written without being read.
    reads: SgprSet,
    overwrites: SgprSet,
    /// What a memory instruction names, and so may read or write at any later time.
    pub in_flight: SgprSet,
}

impl SgprEffect {
    pub fn named(&self) -> SgprSet {
        self.reads | self.overwrites
    }
}

impl Effect for SgprEffect {
    type Live = SgprSet;

    #[inline(always)]
    fn visit(analysis: &Analysis, code: Range<u64>, mut visit: impl FnMut(u64, Self)) {
        analysis.program.visit_uses(
            analysis.function_at(code.start),
            code,
            #[inline(always)]
            |address, used| {
                let in_flight = if used.is_late { used.reads | used.writes } else { SgprSet::NONE };
                let overwrites = used.writes - used.reads;
                visit(address, Self { reads: used.reads, overwrites, in_flight });
            },
        );
    }

    fn then(self, later: Self) -> Self {
        Self {
            reads: self.live_before(later.reads),
            overwrites: self.overwrites | later.overwrites,
            in_flight: self.in_flight | later.in_flight,
        }
    }

    fn live_before(&self, after: SgprSet) -> SgprSet {
        self.reads | (after - self.overwrites)
    }

    fn either(one: SgprSet, other: SgprSet) -> SgprSet {
        one | other
    }
}

impl<'p> ModuleAnalyses<'p> {
    /// The union of an answer for each group that calls or can be called.
    fn for_any_sharing(&'p self, answer: impl Fn(Analysis) -> SgprSet) -> SgprSet {
        self.sharing().map(answer).fold(SgprSet::NONE, |all, own| all | own)
    }

    /// What some function of the object may read before it writes it. Since that covers them all, it
    /// need not follow their calls.
    fn read_by_callees(&'p self) -> SgprSet {
        let read = |analysis: Analysis| {
            let entries = analysis.entries().filter(|entry| !entry.1).map(|entry| entry.0);
            analysis
                .live_at_any(entries, || analysis.solve_sgprs(|| SgprSet::NONE, |_| SgprSet::NONE))
        };
        *self.known.read_by_callees.get_or_init(|| self.for_any_sharing(read))
    }

    /// What some caller in the object may read after a call. What a return then passes on is read
    /// after another call, so this does not depend on its own answer.
    fn live_after_calls(&'p self) -> SgprSet {
        let read = |analysis: Analysis| {
            let calls = self.program.controls_in(analysis.group.range()).iter();
            let calls = calls.filter(|it| self.program.transfer(it).is_some_and(|it| it.resumes));
            // A return can also go to an address that its caller has built.
            let labels = analysis.entries().map(|entry| entry.0).filter(|&at| {
                let function = analysis.function_at(at);
                function.start != at || function.is_address_taken
            });
            let at_return = |written| SgprSet::ALL - analysis.given_up(written);
            let solve = || analysis.solve_sgprs(|| self.read_by_callees(), at_return);
            analysis.live_at_any(calls.map(|call| call.end()).chain(labels), solve)
        };
        *self.known.live_after_calls.get_or_init(|| self.for_any_sharing(read))
    }
}

impl Analysis<'_> {
    /// What is live just before the instruction at `address`.
    pub fn live_before(&self, address: u64) -> SgprSet {
        #[cfg(test)]
        if crate::sabotage::Sabotage::SgprLiveness.is_on() {
            return self.untracked();
        }
        self.live_in(self.sgpr_liveness(), address)
    }

    /// These always count as live.
    fn untracked(&self) -> SgprSet {
        SgprSet::ALL - self.program.machine.sgprs.scratch - SgprSet::SCC
    }

    pub(super) fn named_sgprs(&self) -> SgprSet {
        *self.known.named_sgprs.get_or_init(|| {
            let mut named = SgprSet::NONE;
            for function in self.members() {
                let code = function.start..function.end;
                self.program
                    .visit_uses(function, code, |_, used| named |= used.reads | used.writes);
            }
            named
        })
    }

    pub(super) fn sgpr_liveness(&self) -> &Liveness<SgprEffect> {
        let at_return = |overwritten| {
            let given_up = self.given_up(overwritten);
            let read = if given_up.is_empty() { given_up } else { self.module.live_after_calls() };
            SgprSet::ALL - (given_up - read)
        };
        self.known.sgpr_liveness.get_or_init(|| {
            let liveness = self.solve_sgprs(|| self.module.read_by_callees(), at_return);
            self.known.named_sgprs.get_or_init(|| liveness.whole.named());
            liveness
        })
    }

    fn live_in(&self, liveness: &Liveness<SgprEffect>, address: u64) -> SgprSet {
        match self.keeps_all_registers() {
            true => SgprSet::ALL,
            false => liveness.after(self, address..address) | self.untracked(),
        }
    }

    fn live_at_any(
        &self,
        points: impl Iterator<Item = u64>,
        solve: impl Fn() -> Liveness<SgprEffect>,
    ) -> SgprSet {
        let liveness = std::cell::LazyCell::new(solve);
        points.fold(SgprSet::NONE, |live, point| live | self.live_in(&liveness, point))
    }

    /// The registers that a function need not keep for a caller outside the object. Callers that are
    /// built with it keep values in any that it leaves alone, whatever the convention says.
    fn given_up(&self, overwritten: SgprSet) -> SgprSet {
        let clobbered = self.program.machine.sgprs.call_clobbered | SgprSet::SCC;
        match self.members() {
            [only] if only.kind != Kind::Device => SgprSet::NONE,
            [_] if self.group.is_run_by_kernel => clobbered & overwritten,
            // Otherwise only dead code calls it, which may keep no convention.
            [_] if self.group.has_outside_callers || !self.program.has_unusual_calls => clobbered,
            _ => SgprSet::NONE,
        }
    }

    /// `at_return` gets the registers that the group overwrites.
    fn solve_sgprs(
        &self,
        by_callees: impl Fn() -> SgprSet,
        at_return: impl Fn(SgprSet) -> SgprSet,
    ) -> Liveness<SgprEffect> {
        Liveness::solve(self, |&BasicBlock { control, .. }, whole: &SgprEffect| {
            let Some(control) = control else { return SgprSet::NONE };
            let has_callee =
                self.program.transfer(&control).is_none_or(|it| !it.callees.is_empty());
            let read = match self.program.exit_of(&control) {
                // The callee may lie in another object, and any SGPR may hold an argument.
                Exit::Unknown => by_callees() | (SgprSet::ALL - SgprSet::SCC),
                _ if has_callee => by_callees(),
                _ => SgprSet::NONE,
            };
            if control.is_call() { read } else { read | at_return(whole.overwrites) }
        })
    }
}
