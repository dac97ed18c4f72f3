//! Chooses registers that a patch may overwrite, from the cheapest source that has some.

use std::ops::Range;

use gfxpatch_isa::Register;
use gfxpatch_targets::machine::{Banks, SgprSet, VgprSet};

use super::Analysis;
use crate::ir::Demand;

const UNKNOWN_CALLERS: &str = "code outside the object may call the function, so it can have only \
    the registers that the calling convention leaves it";
const DYNAMIC_STACK: &str = "a kernel's dynamic stack leaves no place to save any, and its workgroup \
    size limits how many it can have; a lower launch bound may make room";

#[derive(Debug, Clone, Copy)]
pub struct Scratch {
    pub register: Register,
    /// Whether an earlier instruction may still be using it, so that a wait must come first.
    pub needs_drain: bool,
    pub demand: Demand,
}

/// Which lanes of a VGPR a patch writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lanes {
    Active,
    Any,
}

pub fn span(register: Register) -> Range<u16> {
    register.index..register.index + u16::from(register.count)
}

impl Analysis<'_> {
    /// An aligned tuple of SGPRs that is outside `taken`, and either outside `live` or
    /// never used.
    pub fn borrow_sgprs(
        &self,
        count: u8,
        live: impl Fn() -> SgprSet,
        taken: SgprSet,
    ) -> Option<Scratch> {
        let unused = || self.unused_sgprs(count, taken).map(|found| self.after_callers(found));
        let dead = || {
            let used = self.sgpr_liveness().whole;
            let dead = self.program.machine.sgprs.scratch - taken - live();
            match self.stands_alone() {
                true => self
                    .take_sgprs(dead - used.in_flight, count, false)
                    .or_else(|| self.take_sgprs(dead, count, true)),
                // The loads of a caller or a callee may still be pending.
                false if !self.is_entered_as_kernel() && self.allocation().is_some() => {
                    self.take_sgprs(dead & used.named(), count, true)
                }
                false => self.take_sgprs(dead, count, true),
            }
        };
        if self.stands_alone() { unused().or_else(dead) } else { dead().or_else(unused) }
    }

    /// The convention lets a caller leave loads pending on any register, and a function need not have
    /// waited for them.
    fn after_callers(&self, scratch: Scratch) -> Scratch {
        Scratch { needs_drain: scratch.needs_drain || !self.is_entered_as_kernel(), ..scratch }
    }

    /// A tuple outside `taken` that no wave uses while it also runs this group.
    pub fn unused_sgprs(&self, count: u8, taken: SgprSet) -> Option<Scratch> {
        let roles = &self.program.machine.sgprs;
        let mut free = roles.scratch - taken - SgprSet::range(0, self.group.user_scalars);
        if self.group.keeps_convention {
            free = free & (roles.call_clobbered | roles.temporaries);
        }
        // A callee outside the object may take arguments that nothing here names.
        if self.program.has_pointer_jump && !self.stands_alone() {
            free = free - roles.call_clobbered;
        }
        let is_known = self.group.is_run_by_kernel || !self.group.has_outside_callers;
        let in_use = is_known.then(|| self.sgprs_in_use())?;
        self.take_sgprs(free - in_use, count, false)
    }

    fn take_sgprs(&self, free: SgprSet, count: u8, needs_drain: bool) -> Option<Scratch> {
        let register = free.first_tuple(count)?;
        let demand = self.sgpr_demand(SgprSet::of_register(register));
        Some(Scratch { register, needs_drain, demand })
    }

    /// What it takes for the metadata to count `written`.
    pub fn sgpr_demand(&self, written: SgprSet) -> Demand {
        let roles = &self.program.machine.sgprs;
        let Some(highest) = (written & roles.scratch).0.checked_ilog2() else {
            return Demand::default();
        };
        let apart =
            roles.counted_apart.len() * u16::from(self.sgprs_in_use().meets(roles.counted_apart));
        Demand { sgprs: highest as u16 + 1 + apart, ..Demand::default() }
    }

    /// A tuple of VGPRs outside `taken`, for the patch of the instruction at `site`.
    pub fn borrow_vgprs(
        &self,
        count: u8,
        site: Range<u64>,
        lanes: Lanes,
        taken: &VgprSet,
    ) -> Option<Scratch> {
        let (allocation, roles) = (self.allocation(), &self.program.machine.vgprs);
        let take = |free: VgprSet, needs_drain| {
            let register = self.vector_tuple(&free.without(taken), count)?;
            let demand = Demand { vgprs: span(register).end, ..Demand::default() };
            Some(Scratch { register, needs_drain, demand })
        };
        let unused_among = |among: VgprSet| {
            let in_use = self.vgprs_in_use();
            let first = if in_use.is_partial { allocation?.most_allocated } else { 0 };
            take(among.without(&VgprSet::range(0..first)).without(&in_use.registers), false)
        };
        let unused_below = |end: u16| unused_among(VgprSet::range(0..end));
        let dead_below = |end: u16| {
            let live = self.vgprs_live_after(site.clone());
            let live = if lanes == Lanes::Active { live.active } else { live.any_lane };
            take(VgprSet::range(0..end).without(&live), true)
        };
        let limit = allocation.map_or(Banks::REGISTERS, |allocation| allocation.limit);
        let allocated = self.allocation_of_all_callers().map(|allocation| allocation.allocated);
        // A kernel that calls a function has all that the function names, or is made to.
        let present = || match allocated {
            Some(allocated) if self.is_entered_as_kernel() => allocated,
            _ => self.vgprs_end(site.start).max(allocated.unwrap_or(0)).min(limit),
        };
        // The convention gives up only the lanes that are on.
        let given_up = || {
            let all = match allocated {
                None => roles.call_clobbered,
                Some(_) if self.group.keeps_convention => roles.call_clobbered.or(&roles.results),
                Some(_) => return None,
            };
            let beyond = VgprSet::range(limit..Banks::REGISTERS);
            unused_among(all.without(&beyond)).filter(|_| lanes == Lanes::Active)
        };
        let never_named = || (!self.group.keeps_convention).then_some(limit).and_then(unused_below);
        (allocated.filter(|_| self.stands_alone()).and_then(unused_below))
            .or_else(|| dead_below(present()))
            .or_else(|| given_up().or_else(never_named).map(|found| self.after_callers(found)))
            .or_else(|| allocated.and_then(|_| dead_below(limit)))
    }

    /// Live VGPRs that a patch could save and restore, and where it can save them.
    pub fn spillable(&self, count: u8, taken: &VgprSet) -> Option<(Register, u32)> {
        let allocation = self.allocation_of_all_callers()?;
        let present = VgprSet::range(0..allocation.allocated);
        // The others are second best, since some calling kernel must first be given them.
        let victims = [present, VgprSet::range(0..allocation.limit)]
            .iter()
            .find_map(|among| self.vector_tuple(&among.without(taken), count))?;
        Some((victims, allocation.private_end?))
    }

    /// Why neither new registers nor a place for old ones can be had, if the rule cannot know.
    pub fn shortage(&self) -> Option<&'static str> {
        match self.allocation_of_all_callers() {
            None => Some(UNKNOWN_CALLERS),
            Some(allocation) => allocation.private_end.is_none().then_some(DYNAMIC_STACK),
        }
    }

    fn vector_tuple(&self, free: &VgprSet, count: u8) -> Option<Register> {
        free.first_tuple(count, self.program.machine.isa.registers.vector_alignment)
    }
}
