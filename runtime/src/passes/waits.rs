//! Adds the waits that a patch needs where the hardware's interlocks may be off, so that no template
//! has to.

use gfxpatch_targets::machine::Planned;

use super::rules::{Refused, Settler};
use crate::analysis::hazards::with_waits;

impl Settler<'_> {
    /// For a site that is settled.
    #[inline(always)]
    pub fn add_waits(&mut self) -> Result<(), Refused> {
        let (origin, Some((rule, timing))) =
            (self.origin, self.outcome.first.zip(self.book.timing))
        else {
            return Ok(());
        };
        let has_scratch = origin.held.borrow().as_ref().is_some_and(|held| held.vgprs.end() > 0);
        let is_other_kind = |item: &Planned| {
            let mut names_vgpr = false;
            if item.instruction.form() != origin.instruction.form() {
                item.instruction.for_each_vector(|_, _, _| names_vgpr = true);
            }
            names_vgpr
        };
        // The program has waited for such instructions on its own registers.
        if !origin.analysis.may_be_in_expert_mode()
            || !(has_scratch || self.stream.done.iter().any(is_other_kind))
        {
            return Ok(());
        }
        let site = (origin.address, origin.instruction, origin.banks());
        let patch = with_waits(timing, origin.analysis, site, &self.stream.done, has_scratch);
        let Some(patch) = patch.map_err(|reason| (rule, reason))? else { return Ok(()) };
        // A new wait may lie between a guard and its site.
        self.stream.done.clear();
        self.stream.pending = patch;
        self.settle()
    }
}
