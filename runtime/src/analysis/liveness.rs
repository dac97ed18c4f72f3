//! Which registers hold a value that may still be read, for any kind of register.

use std::ops::Range;

use super::Analysis;
use crate::ir::BasicBlock;

/// How many instructions a question may have to look at again. Fewer would take more memory.
const STRETCH: usize = 16;

/// What some straight-line code does to the registers that are live after it.
pub trait Effect: Copy + Default {
    type Live: Copy + Default + PartialEq;

    /// Visits the effect of each instruction in a part of a block, in order.
    fn visit(analysis: &Analysis, code: Range<u64>, visit: impl FnMut(u64, Self));

    /// That of this code and the code that follows it.
    fn then(self, later: Self) -> Self;

    fn live_before(&self, after: Self::Live) -> Self::Live;

    /// What is live where two paths part.
    fn either(one: Self::Live, other: Self::Live) -> Self::Live;
}

pub struct Liveness<E: Effect> {
    /// The parts of the blocks in address order, each with its start and what is live there.
    stretches: Vec<(u64, E, E::Live)>,
    /// For each block, its part of `stretches` and what is live at its end.
    blocks: Vec<(Range<usize>, E::Live)>,
    /// The effect of all the group's instructions in a row.
    pub whole: E,
}

impl<E: Effect> Liveness<E> {
    /// `outside` tells what is read if a block leaves the group, given [`Self::whole`].
    pub fn solve(analysis: &Analysis, outside: impl Fn(&BasicBlock, &E) -> E::Live) -> Self {
        let (cfg, none, count) = (analysis.cfg(), E::Live::default(), analysis.cfg().blocks.len());
        let (mut stretches, mut blocks, mut effects) =
            (Vec::with_capacity(count), Vec::with_capacity(count), Vec::with_capacity(count));
        for block in &cfg.blocks {
            let (first, mut start, mut effect, mut count) =
                (stretches.len(), block.start, E::default(), 0);
            E::visit(
                analysis,
                block.start..block.end,
                #[inline(always)]
                |address, own| {
                    if count == STRETCH {
                        stretches.push((start, effect, none));
                        (start, effect, count) = (address, E::default(), 0);
                    }
                    (effect, count) = (effect.then(own), count + 1);
                },
            );
            stretches.push((start, effect, none));
            effects.push(stretches[first..].iter().map(|it| it.1).fold(E::default(), E::then));
            blocks.push((first..stretches.len(), none));
        }
        let whole = effects.iter().copied().fold(E::default(), E::then);
        for (block, own) in cfg.blocks.iter().zip(&mut blocks).filter(|it| it.0.leaves) {
            own.1 = outside(block, &whole);
        }
        let mut at_start = vec![none; blocks.len()];
        cfg.backward(|index| {
            let at_end = &mut blocks[index].1;
            *at_end = cfg.successors(index).map(|next| at_start[next]).fold(*at_end, E::either);
            let live = effects[index].live_before(*at_end);
            std::mem::replace(&mut at_start[index], live) != live
        });
        for (range, at_end) in &blocks {
            stretches[range.clone()].iter_mut().rev().fold(*at_end, |live, (_, effect, before)| {
                *before = effect.live_before(live);
                *before
            });
        }
        Self { stretches, blocks, whole }
    }

    /// What is live after some `code`, which lies in one block and may be empty.
    pub fn after(&self, analysis: &Analysis, code: Range<u64>) -> E::Live {
        let index = analysis.cfg().block_at(code.start);
        let (stretches, at_end) = &self.blocks[index];
        let stretches = &self.stretches[stretches.clone()];
        let next = stretches.get(stretches.partition_point(|stretch| stretch.0 < code.end));
        let block_end = analysis.cfg().blocks[index].end;
        let (end, live) = next.map_or((block_end, *at_end), |next| (next.0, next.2));
        let mut effect = E::default();
        E::visit(analysis, code.end..end, |_, own| effect = effect.then(own));
        effect.live_before(live)
    }
}
