//! Chooses registers that a patch may overwrite.

use gfxpatch_isa::Register;

use super::Analysis;
use crate::machine::Scalars;

#[derive(Debug, Clone, Copy)]
pub struct Scratch {
    pub register: Register,
    /// Whether a memory instruction may still be using it, so that a wait must come first.
    pub needs_drain: bool,
}

impl Analysis<'_> {
    /// An aligned tuple of scalar registers outside `live`.
    pub fn borrow_scalars(&self, count: u8, live: Scalars) -> Option<Scratch> {
        let liveness = self.liveness();
        let mut dead = self.program.machine.scalars.scratch - live;
        let (mut unnamed, mut quiet) = (Scalars::NONE, Scalars::NONE);
        if self.is_entered_as_kernel() {
            quiet = dead - liveness.in_flight;
        } else {
            // The callers' metadata counts what the function names, and their loads may be pending.
            dead = dead & liveness.named;
        }
        if self.stands_alone() {
            let arguments = self.members().iter().map(|member| member.user_scalars).max();
            unnamed = dead - liveness.named - Scalars::range(0, arguments.unwrap_or(0));
        }
        let choices = [(unnamed, false), (quiet, false), (dead, true)];
        let scratch = choices.into_iter().find_map(|(free, needs_drain)| {
            Some(Scratch { register: free.first_tuple(count)?, needs_drain })
        })?;
        self.borrowed.set(self.borrowed.get() | Scalars::of_register(scratch.register));
        Some(scratch)
    }

    /// How many scalar registers the metadata of the unit's kernels must count, if any was borrowed.
    pub fn scalars_needed(&self) -> Option<u16> {
        let highest = self.borrowed.get().0.checked_ilog2()? as u16;
        let apart = self.program.machine.scalars.counted_apart;
        Some(highest + 1 + if self.liveness().named.meets(apart) { apart.len() } else { 0 })
    }
}
