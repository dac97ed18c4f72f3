//! Which scalar registers hold a value that may still be read.

use std::ops::Range;

use gfxpatch_isa::Flow;

use super::graph::Block;
use super::{Analysis, Whole};
use crate::code::{Kind, Memo};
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

    /// Whether a wave that runs the unit may use any of these registers.
    pub(super) fn names_scalars(&self, registers: Scalars) -> bool {
        match self.liveness.get() {
            None if self.stands_alone() => {
                self.scalars_of_each().any(|named| named.meets(registers))
            }
            _ => self.scalars_in_use().meets(registers),
        }
    }

    pub(super) fn named_scalars(&self) -> Scalars {
        self.scalars_of_each().fold(Scalars::NONE, |all, named| all | named)
    }

    fn scalars_of_each(&self) -> impl Iterator<Item = Scalars> {
        let code = self.graph().blocks.iter().flat_map(|block| self.scalar_instructions_of(block));
        code.map(|(_, instruction)| Scalars::used_by(&instruction))
            .map(|(reads, writes)| reads | writes)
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
                && control.target.is_none()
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
        let tracked = self.tracked();
        let text = &self.program.texts[self.unit.text];
        let count = text.scalar_instructions(self.unit.range()).count();
        let (mut uses, mut blocks, mut memo) =
            (Vec::with_capacity(count), Vec::new(), Memo::new(count as u64));
        let (mut named, mut in_flight, mut wave) =
            (Scalars::NONE, Scalars::NONE, self.members()[0].wave);
        for block in &self.graph().blocks {
            let first = uses.len();
            let function = self.function_at(block.start);
            if std::mem::replace(&mut wave, function.wave) != function.wave {
                memo = Memo::new(0);
            }
            for address in text.scalar_instructions(block.start..block.end) {
                let (reads, writes, is_late) = memo.get(text.instruction_bytes(address), || {
                    let Some(found) = self.program.decode(function, address) else {
                        return Default::default();
                    };
                    let (reads, writes) = Scalars::used_by(&found);
                    (reads, writes, found.accesses_memory())
                });
                named |= reads | writes;
                if (reads | writes).meets(tracked) {
                    let live_before = Scalars::NONE;
                    uses.push(Use { address, reads, overwrites: writes - reads, live_before });
                    if is_late {
                        in_flight |= reads | writes;
                    }
                }
            }
            blocks.push((first..uses.len(), Scalars::NONE));
        }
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
