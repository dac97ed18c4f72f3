//! Which scalar registers hold a value that may still be read.

use std::ops::Range;

use gfxpatch_isa::Flow;

use super::graph::Block;
use super::uses::Used;
use super::{Analysis, Whole};
use crate::code::Kind;
use crate::machine::Scalars;

/// How many bytes of code a question may have to look at again. Fewer would take more memory.
const STRETCH: usize = 256;

pub struct Liveness {
    /// In address order.
    stretches: Vec<Stretch>,
    /// For each block, its part of `stretches` and what is live at its end.
    blocks: Vec<(Range<usize>, Scalars)>,
    /// Every register that the unit names.
    pub named: Scalars,
    /// Those that a memory instruction names, and so may read or write at any later time.
    pub in_flight: Scalars,
}

/// The instructions that start in a part of a block.
struct Stretch {
    start: u64,
    effect: Effect,
    live_before: Scalars,
}

/// What some instructions read before they write it, and what they write without reading it.
#[derive(Clone, Copy, Default)]
struct Effect {
    reads: Scalars,
    overwrites: Scalars,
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

    fn live_before(self, live_after: Scalars) -> Scalars {
        self.reads | (live_after - self.overwrites)
    }
}

impl<'p> Whole<'p> {
    /// What some caller in the object may read after a call. It takes every return to keep all
    /// registers, and so does not depend on its own answer.
    fn live_after_calls(&'p self) -> Scalars {
        *self.live_after_calls.get_or_init(|| {
            let mut live = Scalars::NONE;
            for analysis in self.units() {
                let controls = self.program.controls_in(analysis.unit.range());
                let mut calls = controls.iter().filter(|control| control.is_call()).peekable();
                if calls.peek().is_some() {
                    let liveness = analysis.solve_liveness(|_| Scalars::ALL);
                    calls.for_each(|call| live |= analysis.live_in(&liveness, call.end()));
                }
            }
            live
        })
    }
}

impl Analysis<'_> {
    /// What is live just before the instruction at `address`.
    pub fn live_before(&self, address: u64) -> Scalars {
        self.live_in(self.liveness(), address)
    }

    /// Any other register always counts as live.
    fn tracked(&self) -> Scalars {
        self.program.machine.scalars.scratch | Scalars::CONDITION
    }

    pub(super) fn named_scalars(&self) -> Scalars {
        *self.named_scalars.get_or_init(|| {
            if let Some(liveness) = self.liveness.get() {
                return liveness.named;
            }
            let mut named = Scalars::NONE;
            self.for_each_use(|_, used| named |= used.reads | used.writes);
            named
        })
    }

    pub(super) fn liveness(&self) -> &Liveness {
        self.liveness.get_or_init(|| self.solve_liveness(|written| self.live_at_return(written)))
    }

    fn live_in(&self, liveness: &Liveness, address: u64) -> Scalars {
        let index = self.graph().block_at(address);
        let (stretches, at_end) = &liveness.blocks[index];
        let stretches = &liveness.stretches[stretches.clone()];
        let next = stretches.get(stretches.partition_point(|stretch| stretch.start < address));
        let block_end = self.graph().blocks[index].end;
        let (end, live) = next.map_or((block_end, *at_end), |next| (next.start, next.live_before));
        let mut effect = Effect::default();
        self.uses().visit(self.function_at(address), address..end, |_, used| {
            effect = effect.then(Effect::of(used));
        });
        effect.live_before(live) | (Scalars::ALL - self.tracked())
    }

    /// Callers keep values in any register that the callee leaves alone, whatever the convention
    /// says. One that it does overwrite may hold a result, or a value that it restored.
    fn live_at_return(&self, overwritten: Scalars) -> Scalars {
        if !matches!(self.members(), [only] if only.kind == Kind::Device) {
            return Scalars::ALL;
        }
        let given_up = overwritten & self.program.machine.scalars.call_clobbered
            | Scalars::CONDITION & overwritten;
        Scalars::ALL - (given_up - self.whole.live_after_calls())
    }

    fn is_return(&self, block: &Block) -> bool {
        let link = self.program.machine.scalars.return_address;
        block.control.is_some_and(|control| {
            let jump = self.program.decode(self.function_at(control.address), control.address);
            control.flow == Flow::IndirectJump
                && control.target().is_none()
                && jump.is_some_and(|jump| Scalars::used_by(&jump).0 == link)
        })
    }

    fn solve_liveness(&self, at_return: impl Fn(Scalars) -> Scalars) -> Liveness {
        let graph = self.graph();
        let mut liveness = self.collect_uses();
        let Liveness { stretches, blocks, .. } = &mut liveness;
        let overwritten =
            stretches.iter().fold(Scalars::NONE, |all, it| all | it.effect.overwrites);
        let is_computed = self.has_computed_jump();
        let mut at_start = vec![Scalars::NONE; blocks.len()];
        let mut effects = Vec::with_capacity(blocks.len());
        for (block, (range, at_end)) in graph.blocks.iter().zip(blocks.iter_mut()) {
            if block.leaves() {
                let returns = !is_computed && self.is_return(block);
                *at_end = if returns { at_return(overwritten) } else { Scalars::ALL };
            }
            let parts = stretches[range.clone()].iter().map(|stretch| stretch.effect);
            effects.push(parts.fold(Effect::default(), Effect::then));
        }
        graph.backward(|index| {
            for successor in graph.blocks[index].successors.into_iter().flatten() {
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
        let graph = &self.graph().blocks;
        let (mut stretches, mut blocks) =
            (Vec::with_capacity(graph.len()), Vec::with_capacity(graph.len()));
        let (mut named, mut in_flight, mut uses) = (Scalars::NONE, Scalars::NONE, self.uses());
        for block in graph {
            let (first, function) = (stretches.len(), self.function_at(block.start));
            for start in (block.start..block.end).step_by(STRETCH) {
                let (range, mut effect) =
                    (start..block.end.min(start + STRETCH as u64), Effect::default());
                uses.visit(
                    function,
                    range,
                    #[inline(always)]
                    |_, used| {
                        effect = effect.then(Effect::of(used));
                        if used.is_late {
                            in_flight |= used.reads | used.writes;
                        }
                    },
                );
                named |= effect.reads | effect.overwrites;
                stretches.push(Stretch { start, effect, live_before: Scalars::NONE });
            }
            blocks.push((first..stretches.len(), Scalars::NONE));
        }
        Liveness { stretches, blocks, named, in_flight }
    }
}
