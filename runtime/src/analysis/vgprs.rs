//! Which VGPRs hold a value that may still be read.
//!
//! A write reaches only the active lanes. So it ends a value's life only for code that runs under
//! the same lane mask, and above an instruction that changes the mask no later write counts.

use std::cell::RefCell;

use gfxpatch_isa::{Access, Instruction};
use gfxpatch_targets::machine::{Banks, SgprSet, VgprSet, for_each_vector};

use super::Analysis;
use crate::ir::{BasicBlock, within};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Live {
    /// Their value in the active lanes may be read.
    pub active: VgprSet,
    /// Their value in some lane may be read.
    pub any_lane: VgprSet,
}

impl Live {
    const ALL: Self = Self { active: VgprSet::ALL, any_lane: VgprSet::ALL };

    fn or(&self, other: &Self) -> Self {
        Self { active: self.active.or(&other.active), any_lane: self.any_lane.or(&other.any_lane) }
    }
}

/// What some straight-line code does to liveness.
#[derive(Clone, Copy, Default)]
struct Effect {
    reads: Live,
    /// Overwritten before the lane mask changes.
    overwrites: VgprSet,
    writes_exec: bool,
}

impl Effect {
    fn of(instruction: &Instruction, banks: Banks) -> Self {
        let (mut reads, mut overwrites) = (VgprSet::NONE, VgprSet::NONE);
        let is_complete = for_each_vector(instruction, banks, |range, access| match access {
            Access::Write => overwrites.insert(range),
            Access::Read | Access::Modify => reads.insert(range),
        });
        let reads = if is_complete { Live { active: reads, any_lane: reads } } else { Live::ALL };
        Self {
            reads,
            overwrites,
            writes_exec: SgprSet::used_by(instruction).1.meets(SgprSet::EXEC),
        }
    }

    fn before(&self, after: &Live) -> Live {
        let kept = if self.writes_exec { after.any_lane } else { after.active };
        self.reads.or(&Live { active: kept.without(&self.overwrites), any_lane: after.any_lane })
    }

    fn then(&self, next: &Self) -> Self {
        let overwrites =
            if self.writes_exec { self.overwrites } else { self.overwrites.or(&next.overwrites) };
        Self {
            reads: self.before(&next.reads),
            overwrites,
            writes_exec: self.writes_exec || next.writes_exec,
        }
    }
}

pub struct VgprLiveness {
    at_block_end: Vec<Live>,
    /// What is live after each possible site of the block that was asked about last.
    sites: RefCell<Vec<(u64, Live)>>,
}

/// The VGPRs that some code names.
#[derive(Clone, Copy, Default)]
pub struct Named {
    pub registers: VgprSet,
    /// Whether it may also use any other that is allocated.
    pub is_partial: bool,
}

impl Analysis<'_> {
    /// The instructions of a block, each with the banks that hold before it.
    pub fn with_banks(
        &self,
        block: &BasicBlock,
    ) -> impl Iterator<Item = (u64, Instruction, Banks)> {
        let mut banks = self.banks_at(block.start);
        let mut changes = self.program.roles_in(block.start..block.end).iter().peekable();
        self.instructions_of(block).map(move |(address, instruction)| {
            while let Some(&(_, role)) = changes.next_if(|change| change.0 < address) {
                banks = self.banks_after(role).unwrap_or(banks);
            }
            (address, instruction, banks)
        })
    }

    pub(super) fn named_vgprs(&self) -> &Named {
        self.named_vgprs.get_or_init(|| {
            let mut named = Named::default();
            for (_, instruction, banks) in
                self.cfg().blocks.iter().flat_map(|block| self.with_banks(block))
            {
                named.is_partial |=
                    !for_each_vector(&instruction, banks, |range, _| named.registers.insert(range));
            }
            named.into()
        })
    }

    /// One more than the highest that the function at `address` names in code that can be reached.
    pub(super) fn vgprs_end(&self, address: u64) -> u16 {
        let ends = self.vgpr_ends.get_or_init(|| {
            let mut named = vec![VgprSet::NONE; self.members().len()];
            let blocks = self.cfg().blocks.iter().filter(|it| self.is_reachable(it.start));
            for (at, instruction, banks) in blocks.flat_map(|block| self.with_banks(block)) {
                let own = &mut named[self.member_at(at)];
                for_each_vector(&instruction, banks, |range, _| own.insert(range));
            }
            named.iter().map(VgprSet::end).collect()
        });
        ends[self.member_at(address)]
    }

    /// What is live after the instruction at `site`, which some rule may match.
    pub(super) fn vgprs_live_after(&self, site: u64) -> Live {
        #[cfg(test)]
        if crate::sabotage::Sabotage::VgprLiveness.is_on() {
            return Live::default();
        }
        if self.keeps_all_registers() {
            return Live::ALL;
        }
        let liveness = self.vgpr_liveness.get_or_init(|| self.solve_vgprs());
        let mut sites = liveness.sites.borrow_mut();
        let find = |sites: &[(u64, Live)]| {
            sites.binary_search_by(|known| site.cmp(&known.0)).ok().map(|index| sites[index].1)
        };
        find(&sites).unwrap_or_else(|| {
            let index = self.cfg().block_at(site);
            let (block, mut live) = (&self.cfg().blocks[index], liveness.at_block_end[index]);
            let candidates = &self.program.candidates;
            let candidates = &candidates[within(candidates, block.start..block.end, |&at| at)];
            sites.clear();
            for (address, instruction, banks) in
                self.with_banks(block).collect::<Vec<_>>().into_iter().rev()
            {
                let effect = Effect::of(&instruction, banks);
                if candidates.binary_search(&address).is_ok() {
                    // Its patch runs with the lanes that are on before it.
                    let active = if effect.writes_exec { live.any_lane } else { live.active };
                    sites.push((address, Live { active, ..live }));
                }
                live = effect.before(&live);
            }
            find(&sites).unwrap_or(Live::ALL)
        })
    }

    fn solve_vgprs(&self) -> VgprLiveness {
        let cfg = self.cfg();
        let effect = |block| {
            let effects = self
                .with_banks(block)
                .map(|(_, instruction, banks)| Effect::of(&instruction, banks));
            effects.fold(Effect::default(), |first, next| first.then(&next))
        };
        let effects: Vec<_> = cfg.blocks.iter().map(effect).collect();
        let at_exit = |block: &BasicBlock| if block.leaves { Live::ALL } else { Live::default() };
        let mut at_block_end: Vec<_> = cfg.blocks.iter().map(at_exit).collect();
        let mut is_first_visit = vec![true; effects.len()];
        cfg.backward(|index| {
            let successors = cfg.successors(index);
            let live = successors.fold(at_block_end[index], |live, next| {
                live.or(&effects[next].before(&at_block_end[next]))
            });
            (std::mem::replace(&mut at_block_end[index], live) != live)
                | std::mem::take(&mut is_first_visit[index])
        });
        VgprLiveness { at_block_end, sites: RefCell::default() }
    }
}
