//! Which VGPRs hold a value that may still be read.
//!
//! A write reaches only the active lanes. So it ends a value's life only for code that runs under
//! the same lane mask, and above an instruction that changes the mask no later write counts.

use std::ops::Range;

use gfxpatch_isa::{Access, Instruction};
use gfxpatch_targets::machine::{Banks, SgprSet, VgprSet, for_each_vector};

use super::Analysis;
use super::liveness::{Effect, Liveness};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Live {
    /// Their value in the active lanes may be read.
    pub active: VgprSet,
    /// Their value in some lane may be read.
    pub any_lane: VgprSet,
}

impl Live {
    const ALL: Self = Self { active: VgprSet::ALL, any_lane: VgprSet::ALL };
}

#[derive(Clone, Copy, Default)]
pub struct VgprEffect {
    reads: Live,
    /// Overwritten before the lane mask changes.
    overwrites: VgprSet,
    writes_exec: bool,
}

fn writes_exec(instruction: &Instruction) -> bool {
    SgprSet::used_by(instruction).1.meets(SgprSet::EXEC)
}

impl Effect for VgprEffect {
    type Live = Live;

    fn visit(analysis: &Analysis, code: Range<u64>, mut visit: impl FnMut(u64, Self)) {
        for (address, instruction, banks) in analysis.with_banks(code) {
            let (mut reads, mut overwrites) = (VgprSet::NONE, VgprSet::NONE);
            let is_complete = for_each_vector(&instruction, banks, |range, access| match access {
                Access::Write => overwrites.insert(range),
                Access::Read | Access::Modify => reads.insert(range),
            });
            let reads =
                if is_complete { Live { active: reads, any_lane: reads } } else { Live::ALL };
            visit(address, Self { reads, overwrites, writes_exec: writes_exec(&instruction) });
        }
    }

    fn then(self, later: Self) -> Self {
        let overwrites =
            if self.writes_exec { self.overwrites } else { self.overwrites.or(&later.overwrites) };
        let writes_exec = self.writes_exec || later.writes_exec;
        Self { reads: self.live_before(later.reads), overwrites, writes_exec }
    }

    fn live_before(&self, after: Live) -> Live {
        let kept = if self.writes_exec { after.any_lane } else { after.active };
        Self::either(self.reads, Live { active: kept.without(&self.overwrites), ..after })
    }

    fn either(one: Live, other: Live) -> Live {
        Live { active: one.active.or(&other.active), any_lane: one.any_lane.or(&other.any_lane) }
    }
}

/// The VGPRs that some code names.
#[derive(Default)]
pub struct Named {
    pub registers: VgprSet,
    /// Whether it may also use any other that is allocated.
    pub is_partial: bool,
    /// For each function of a group, one more than the highest in its code that can be reached.
    ends: Vec<u16>,
}

impl Analysis<'_> {
    /// The instructions in a part of a block, each with the banks that hold before it.
    fn with_banks(&self, code: Range<u64>) -> impl Iterator<Item = (u64, Instruction, Banks)> {
        let all = self.program.instructions(self.function_at(code.start), code.start);
        let own = all.take_while(move |(address, _)| *address < code.end);
        own.map(|(address, instruction)| (address, instruction, self.banks_at(address)))
    }

    pub(super) fn named_vgprs(&self) -> &Named {
        self.known.named_vgprs.get_or_init(|| {
            let mut named = Named { ends: vec![0; self.members().len()], ..Named::default() };
            for block in &self.cfg().blocks {
                let mut own = VgprSet::NONE;
                for (_, found, banks) in self.with_banks(block.start..block.end) {
                    named.is_partial |=
                        !for_each_vector(&found, banks, |range, _| own.insert(range));
                }
                named.registers = named.registers.or(&own);
                let end = &mut named.ends[self.member_at(block.start)];
                if own.end() > *end && self.is_reachable(block.start) {
                    *end = own.end();
                }
            }
            named.into()
        })
    }

    /// One more than the highest that the function at `address` names in code that can be reached.
    pub(super) fn vgprs_end(&self, address: u64) -> u16 {
        self.named_vgprs().ends[self.member_at(address)]
    }

    /// What is live after a `site`, for a patch that runs with the lanes that are on before it.
    pub(super) fn vgprs_live_after(&self, site: Range<u64>) -> Live {
        #[cfg(test)]
        if crate::sabotage::Sabotage::VgprLiveness.is_on() {
            return Live::default();
        }
        if self.keeps_all_registers() {
            return Live::ALL;
        }
        let liveness =
            self.known.vgpr_liveness.get_or_init(|| Liveness::solve(self, |_, _| Live::ALL).into());
        let live = liveness.after(self, site.clone());
        let switches_lanes = self.with_banks(site).any(|it| writes_exec(&it.1));
        if switches_lanes { Live { active: live.any_lane, ..live } } else { live }
    }
}
