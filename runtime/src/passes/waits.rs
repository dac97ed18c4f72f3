//! Adds the waits that a patch needs where the hardware's interlocks may be off, so that no template
//! has to.

use super::origin::Origin;
use super::rules::{Refused, Settler};
use crate::analysis::hazards::with_waits;

impl Settler {
    /// For a site that is settled.
    #[inline(always)]
    pub fn add_waits(&mut self, origin: &Origin) -> Result<(), Refused> {
        let changed = self.outcome.first.zip(self.selection.book.timing);
        let Some((rule, timing)) = changed.filter(|_| origin.analysis.may_be_in_expert_mode())
        else {
            return Ok(());
        };
        let site = (origin.address, origin.instruction);
        let has_scratch = origin.held.borrow().vgprs.end() > 0;
        let patch = with_waits(timing, origin.analysis, site, &self.stream.done, has_scratch);
        let Some(patch) = patch.map_err(|reason| (rule, reason))? else { return Ok(()) };
        // A new wait may lie between a guard and its site.
        self.stream.done.clear();
        self.stream.pending = patch;
        self.settle(origin)
    }
}
