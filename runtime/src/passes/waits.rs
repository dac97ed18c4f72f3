//! Adds the waits that a patch needs where the hardware's interlocks may be off, so that no template
//! has to.

use gfxpatch_targets::machine::{Banks, Planned};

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
        let is_new_use = |item: &Planned| {
            let names_vgpr = || {
                let mut found = false;
                item.instruction.for_each_vector(|_, _, _| found = true);
                found
            };
            item.instruction.form() != origin.instruction.form()
                && (item.banks != Some(Banks::OPEN) || names_vgpr())
        };
        if !origin.analysis.may_be_in_expert_mode()
            || !(has_scratch || self.stream.done.iter().any(is_new_use))
        {
            return Ok(());
        }
        let site = (origin.address, origin.instruction);
        let patch = with_waits(timing, origin.analysis, site, &self.stream.done, has_scratch);
        let Some(patch) = patch.map_err(|reason| (rule, reason))? else { return Ok(()) };
        // A new wait may lie between a guard and its site.
        self.stream.done.clear();
        self.stream.pending = patch;
        self.settle()
    }
}
