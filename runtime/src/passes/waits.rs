//! Adds the waits that a patch needs where the hardware's interlocks may be off, so that no template
//! has to.

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Banks, Planned};
use gfxpatch_targets::timing::Timing;

use super::rules::{Refused, Settler};
use super::stream::Stream;
use crate::analysis::hazards::{opened_in_modes, with_waits};

impl Settler<'_> {
    /// For a site that is settled.
    #[inline(always)]
    pub fn add_waits(&mut self) -> Result<(), Refused> {
        let (origin, Some((rule, timing))) =
            (self.origin, self.outcome.first.zip(self.book.timing))
        else {
            return Ok(());
        };
        let has_scratch = || origin.held.borrow().as_ref().is_some_and(|held| held.vgprs.end() > 0);
        if !origin.analysis.may_be_in_expert_mode()
            || !has_scratch() && keeps_kind(self.stream, timing, origin.instruction)
        {
            return Ok(());
        }
        let site = (origin.address, origin.instruction);
        let patch = with_waits(timing, origin.analysis, site, &self.stream.done);
        let Some(patch) = patch.map_err(|reason| (rule, reason))? else { return Ok(()) };
        // A new wait may lie between a guard and its site.
        self.stream.done.clear();
        self.stream.pending = patch;
        self.settle()
    }
}

/// Whether each instruction of the patch that names a VGPR is of the same kind as the `original`. The
/// program has already waited for that kind on its own registers.
fn keeps_kind(stream: &mut Stream, timing: &Timing, original: &Instruction) -> bool {
    let Stream { done, alike_forms, .. } = stream;
    done.iter().all(|Planned { instruction, banks }| {
        let forms = (original.form(), instruction.form());
        let names_vgpr = || {
            let mut found = false;
            instruction.for_each_vector(|_, _, _| found = true);
            found
        };
        if forms.0 == forms.1
            || *banks == Some(Banks::OPEN) && !names_vgpr()
            || alike_forms.contains(&forms)
        {
            return true;
        }
        let is_alike =
            [0, opened_in_modes(timing, original)].contains(&opened_in_modes(timing, instruction));
        alike_forms.extend(is_alike.then_some(forms));
        is_alike
    })
}
