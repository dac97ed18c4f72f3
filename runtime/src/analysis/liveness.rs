//! Which scalar registers hold a value that may still be read.

use std::ops::Range;

use gfxpatch_isa::Flow;

use super::graph::Block;
use super::uses::Used;
use super::{Analysis, Whole};
use crate::code::{Kind, within};
use crate::machine::Scalars;

pub struct Liveness {
    /// The instructions that touch a tracked register, in address order.
    uses: Vec<Use>,
    /// For each block, its part of `uses` and what is live at its end.
    blocks: Vec<(Range<usize>, Scalars)>,
    /// Every register that the unit names.
    pub named: Scalars,
    /// Those that a memory instruction names, and so may read or write at any later time.
    pub in_flight: Scalars,
}

struct Use {
    address: u64,
    reads: Scalars,
    overwrites: Scalars,
    live_before: Scalars,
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
        self.liveness.get().map(|liveness| liveness.named).unwrap_or_else(|| {
            let mut named = Scalars::NONE;
            self.for_each_use(|_, used| named |= used.reads | used.writes);
            named
        })
    }

    pub(super) fn liveness(&self) -> &Liveness {
        self.liveness.get_or_init(|| self.solve_liveness(|written| self.live_at_return(written)))
    }

    fn live_in(&self, liveness: &Liveness, address: u64) -> Scalars {
        let (uses, at_end) = &liveness.blocks[self.graph().block_at(address)];
        let uses = &liveness.uses[uses.clone()];
        let next = uses.get(uses.partition_point(|found| found.address < address));
        next.map_or(*at_end, |found| found.live_before) | (Scalars::ALL - self.tracked())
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
        let Liveness { uses, blocks, .. } = &mut liveness;
        let overwritten = uses.iter().fold(Scalars::NONE, |all, found| all | found.overwrites);
        let is_computed = self.has_computed_jump();
        let mut at_start = vec![Scalars::NONE; blocks.len()];
        let mut summaries = Vec::new();
        for (block, (range, at_end)) in graph.blocks.iter().zip(blocks.iter_mut()) {
            if block.leaves() {
                let returns = !is_computed && self.is_return(block);
                *at_end = if returns { at_return(overwritten) } else { Scalars::ALL };
            }
            let uses = &mut uses[range.clone()];
            let overwrites = uses.iter().fold(Scalars::NONE, |all, found| all | found.overwrites);
            summaries.push((walk_back(uses, Scalars::NONE), overwrites));
        }
        graph.backward(|index| {
            for successor in graph.blocks[index].successors.into_iter().flatten() {
                blocks[index].1 |= at_start[successor];
            }
            let (reads, overwrites) = summaries[index];
            let live = reads | (blocks[index].1 - overwrites);
            std::mem::replace(&mut at_start[index], live) != live
        });
        for (range, at_end) in blocks {
            walk_back(&mut uses[range.clone()], *at_end);
        }
        liveness
    }

    fn collect_uses(&self) -> Liveness {
        let (tracked, text) = (self.tracked(), &self.program.texts[self.unit.text]);
        let mut uses = Vec::with_capacity(text.scalar_instructions(self.unit.range()).count());
        let (mut named, mut in_flight) = (Scalars::NONE, Scalars::NONE);
        self.for_each_use(|address, &Used { reads, writes, is_late }| {
            named |= reads | writes;
            if (reads | writes).meets(tracked) {
                uses.push(Use {
                    address,
                    reads,
                    overwrites: writes - reads,
                    live_before: Scalars::NONE,
                });
                in_flight |= if is_late { reads | writes } else { Scalars::NONE };
            }
        });
        let block_uses = |block: &Block| {
            (within(&uses, block.start..block.end, |found| found.address), Scalars::NONE)
        };
        let blocks = self.graph().blocks.iter().map(block_uses).collect();
        Liveness { uses, blocks, named, in_flight }
    }
}

/// Notes what is live before each of a block's instructions, and gives what is live at its start.
fn walk_back(uses: &mut [Use], mut live: Scalars) -> Scalars {
    for found in uses.iter_mut().rev() {
        live = found.reads | (live - found.overwrites);
        found.live_before = live;
    }
    live
}
