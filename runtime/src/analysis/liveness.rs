//! Which SGPRs hold a value that may still be read.

use std::ops::Range;

use gfxpatch_targets::machine::SgprSet;

use super::{Analysis, ModuleAnalyses};
use crate::ir::{BasicBlock, Exit, Kind, Used, Uses};

/// How many instructions a question may have to look at again. Fewer would take more memory.
const STRETCH: usize = 16;

pub struct Liveness {
    /// In address order.
    stretches: Vec<Stretch>,
    /// For each block, its part of `stretches` and what is live at its end.
    blocks: Vec<(Range<usize>, SgprSet)>,
    /// Every register that the group names.
    pub named: SgprSet,
    /// Those that a memory instruction names, and so may read or write at any later time.
    pub in_flight: SgprSet,
}

/// The instructions that start in a part of a block.
struct Stretch {
    start: u64,
    effect: Effect,
    live_before: SgprSet,
}

/// What some instructions read before they write it, and what they write without reading it.
#[derive(Clone, Copy, Default)]
struct Effect {
    reads: SgprSet,
    overwrites: SgprSet,
}

impl Effect {
    fn of(used: &Used) -> Self {
        Self { reads: used.reads, overwrites: used.writes - used.reads }
    }

    fn then(self, later: Self) -> Self {
        Self {
            reads: self.live_before(later.reads),
            overwrites: self.overwrites | later.overwrites,
        }
    }

    fn live_before(self, live_after: SgprSet) -> SgprSet {
        self.reads | (live_after - self.overwrites)
    }
}

impl<'p> ModuleAnalyses<'p> {
    /// What some function of the object may read before it writes it. Since that covers them all, it
    /// need not follow their calls.
    fn read_by_callees(&'p self) -> SgprSet {
        *self.read_by_callees.get_or_init(|| {
            let mut live = SgprSet::NONE;
            for analysis in self.sharing() {
                let mut entries = analysis.entries().filter(|entry| !entry.1).peekable();
                if entries.peek().is_some() {
                    let liveness = analysis.solve_liveness(|| SgprSet::NONE, |_| SgprSet::NONE);
                    entries.for_each(|(entry, _)| live |= analysis.live_in(&liveness, entry));
                }
            }
            live
        })
    }

    /// What some caller in the object may read after a call. What a return then passes on is read
    /// after another call, so this does not depend on its own answer.
    fn live_after_calls(&'p self) -> SgprSet {
        *self.live_after_calls.get_or_init(|| {
            let (program, mut live) = (self.program, SgprSet::NONE);
            for analysis in self.sharing() {
                let calls = program.controls_in(analysis.group.range()).iter();
                let calls = calls.filter(|it| program.transfer(it).is_some_and(|it| it.resumes));
                // A return can also go to an address that its caller has built.
                let labels = analysis.entries().map(|entry| entry.0);
                let labels = labels.filter(|&at| {
                    let function = analysis.function_at(at);
                    function.start != at || function.is_address_taken
                });
                let mut points = calls.map(|call| call.end()).chain(labels).peekable();
                if points.peek().is_some() {
                    let at_return = |written| SgprSet::ALL - analysis.given_up(written);
                    let liveness = analysis.solve_liveness(|| self.read_by_callees(), at_return);
                    points.for_each(|point| live |= analysis.live_in(&liveness, point));
                }
            }
            live
        })
    }
}

impl Analysis<'_> {
    /// What is live just before the instruction at `address`.
    pub fn live_before(&self, address: u64) -> SgprSet {
        #[cfg(test)]
        if crate::sabotage::Sabotage::SgprLiveness.is_on() {
            return SgprSet::ALL - self.tracked();
        }
        self.live_in(self.liveness(), address)
    }

    /// Whether every register counts as live, since what the code does is not known well enough.
    pub(super) fn keeps_all_registers(&self) -> bool {
        self.group.is_opaque || self.group.has_both_wave_sizes
    }

    /// Any other register always counts as live.
    fn tracked(&self) -> SgprSet {
        self.program.machine.sgprs.scratch | SgprSet::SCC
    }

    pub(super) fn named_sgprs(&self) -> SgprSet {
        *self.named_sgprs.get_or_init(|| {
            if let Some(liveness) = self.liveness.get() {
                return liveness.named;
            }
            let (mut named, mut uses) = (SgprSet::NONE, Uses::new(self.program));
            for function in self.members() {
                let code = function.start..function.end;
                uses.visit(function, code, |_, used| named |= used.reads | used.writes);
            }
            named
        })
    }

    pub(super) fn liveness(&self) -> &Liveness {
        self.liveness.get_or_init(|| {
            self.solve_liveness(
                || self.module.read_by_callees(),
                |written| self.live_at_return(written),
            )
        })
    }

    fn live_in(&self, liveness: &Liveness, address: u64) -> SgprSet {
        if self.keeps_all_registers() {
            return SgprSet::ALL;
        }
        let index = self.cfg().block_at(address);
        let (stretches, at_end) = &liveness.blocks[index];
        let stretches = &liveness.stretches[stretches.clone()];
        let next = stretches.get(stretches.partition_point(|stretch| stretch.start < address));
        let block_end = self.cfg().blocks[index].end;
        let (end, live) = next.map_or((block_end, *at_end), |next| (next.start, next.live_before));
        let mut effect = Effect::default();
        Uses::new(self.program).visit(self.function_at(address), address..end, |_, used| {
            effect = effect.then(Effect::of(used));
        });
        effect.live_before(live) | (SgprSet::ALL - self.tracked())
    }

    /// The registers that a function need not keep for a caller outside the object. Callers that are
    /// built with it keep values in any that it leaves alone, whatever the convention says.
    fn given_up(&self, overwritten: SgprSet) -> SgprSet {
        let clobbered = self.program.machine.sgprs.call_clobbered | SgprSet::SCC;
        match self.members() {
            [only] if only.kind == Kind::Device => match self.group.is_run_by_kernel {
                true => clobbered & overwritten,
                // Only dead code calls it, and that keeps no convention.
                false if self.program.has_unusual_calls && !self.group.has_outside_callers => {
                    SgprSet::NONE
                }
                false => clobbered,
            },
            _ => SgprSet::NONE,
        }
    }

    fn live_at_return(&self, overwritten: SgprSet) -> SgprSet {
        let given_up = self.given_up(overwritten);
        let read = if given_up.is_empty() { given_up } else { self.module.live_after_calls() };
        SgprSet::ALL - (given_up - read)
    }

    /// What the code outside may read when a block leaves the group.
    fn live_outside(
        &self,
        block: &BasicBlock,
        by_callees: impl Fn() -> SgprSet,
        at_return: impl Fn() -> SgprSet,
    ) -> SgprSet {
        let Some(control) = block.control.filter(|_| block.leaves) else { return SgprSet::NONE };
        let transfer = self.program.transfer(&control);
        let (has_callee, mut live) =
            (transfer.is_none_or(|it| !it.callees.is_empty()), SgprSet::NONE);
        let exit = self.program.exit_of(&control);
        if has_callee || exit == Exit::Unknown {
            live |= by_callees();
        }
        if exit == Exit::Unknown {
            // The callee may lie in another object, and any SGPR may hold an argument.
            live |= SgprSet::ALL - SgprSet::SCC;
        }
        if !control.is_call() {
            live |= at_return();
        }
        live
    }

    fn solve_liveness(
        &self,
        by_callees: impl Fn() -> SgprSet,
        at_return: impl Fn(SgprSet) -> SgprSet,
    ) -> Liveness {
        let cfg = self.cfg();
        let mut liveness = self.collect_uses();
        let Liveness { stretches, blocks, .. } = &mut liveness;
        let overwritten =
            stretches.iter().fold(SgprSet::NONE, |all, it| all | it.effect.overwrites);
        let mut at_start = vec![SgprSet::NONE; blocks.len()];
        let mut effects = Vec::with_capacity(blocks.len());
        for (block, (range, at_end)) in cfg.blocks.iter().zip(blocks.iter_mut()) {
            *at_end = self.live_outside(block, &by_callees, || at_return(overwritten));
            let parts = stretches[range.clone()].iter().map(|stretch| stretch.effect);
            effects.push(parts.fold(Effect::default(), Effect::then));
        }
        cfg.backward(|index| {
            for successor in cfg.successors(index) {
                blocks[index].1 |= at_start[successor];
            }
            let live = effects[index].live_before(blocks[index].1);
            std::mem::replace(&mut at_start[index], live) != live
        });
        for (range, at_end) in blocks {
            stretches[range.clone()].iter_mut().rev().fold(*at_end, |live, stretch| {
                stretch.live_before = stretch.effect.live_before(live);
                stretch.live_before
            });
        }
        liveness
    }

    fn collect_uses(&self) -> Liveness {
        let cfg = &self.cfg().blocks;
        let (mut stretches, mut blocks) =
            (Vec::with_capacity(cfg.len()), Vec::with_capacity(cfg.len()));
        let (mut in_flight, mut uses) = (SgprSet::NONE, Uses::new(self.program));
        for block in cfg {
            let (first, function) = (stretches.len(), self.function_at(block.start));
            let (mut start, mut effect, mut count) = (block.start, Effect::default(), 0);
            uses.visit(
                function,
                block.start..block.end,
                #[inline(always)]
                |address, used| {
                    if count == STRETCH {
                        stretches.push(Stretch { start, effect, live_before: SgprSet::NONE });
                        (start, effect, count) = (address, Effect::default(), 0);
                    }
                    (effect, count) = (effect.then(Effect::of(used)), count + 1);
                    if used.is_late {
                        in_flight |= used.reads | used.writes;
                    }
                },
            );
            stretches.push(Stretch { start, effect, live_before: SgprSet::NONE });
            blocks.push((first..stretches.len(), SgprSet::NONE));
        }
        let all = stretches.iter().map(|it| it.effect).fold(Effect::default(), Effect::then);
        Liveness { stretches, blocks, named: all.reads | all.overwrites, in_flight }
    }
}
