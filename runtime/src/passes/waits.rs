//! Adds the waits that a patch needs where the hardware's interlocks may be off, so that no template
//! has to.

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
        if !origin.analysis.may_be_in_expert_mode() {
            return Ok(());
        }
        let has_scratch = origin.held.borrow().as_ref().is_some_and(|held| held.vgprs.end() > 0);
        let site = (origin.address, origin.instruction);
        let patch = with_waits(timing, origin.analysis, site, &self.stream.done, has_scratch);
        let Some(patch) = patch.map_err(|reason| (rule, reason))? else { return Ok(()) };
        // A new wait may lie between a guard and its site.
        self.stream.done.clear();
        self.stream.pending = patch;
        self.settle()
    }
}
