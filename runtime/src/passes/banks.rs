//! Adds the bank switches that a patch needs. Rules name physical VGPRs, and know of no banks.

use gfxpatch_targets::machine::{Banks, Planned, Reason, Sequence};
use gfxpatch_targets::rules::UNKNOWN_BANKS;

use super::origin::Origin;
use super::stream::Stream;

/// Each switch comes as early as it can, so that it parts no guard from its site. The last one goes
/// back to the banks of the site.
#[inline(always)]
pub fn switch_banks(
    stream: &mut Stream,
    origin: &Origin,
    spare: &mut Sequence,
) -> Result<(), Reason> {
    let is_wrong = |item: &Planned| {
        item.banks.is_some_and(|it| it != Banks::OPEN && !origin.banks().satisfies(it))
    };
    if !stream.done.iter().any(is_wrong) {
        return Ok(());
    }
    let Stream { pending, done, .. } = stream;
    pending.append(done);
    let (at_site, mut free_from) = (origin.banks(), 0);
    let mut current = at_site;
    loop {
        let required = pending.last().and_then(|next| next.banks);
        if !current.satisfies(required.unwrap_or(at_site)) {
            let wanted = at_site.overlaid(required_next(pending, at_site));
            let (old, new) = current.mode().zip(wanted.mode()).ok_or(UNKNOWN_BANKS)?;
            (origin.analysis.program.machine.switch_banks)(old.into(), new.into(), spare)?;
            done.splice(free_from..free_from, spare.items.drain(..));
            current = wanted;
        }
        let Some(next) = pending.pop() else {
            done.reverse();
            return Ok(());
        };
        done.push(next);
        if required != Some(Banks::OPEN) {
            free_from = done.len();
        }
    }
}

/// Banks that suit as many of the next instructions as can be. They are listed last first.
fn required_next(pending: &[Planned], at_site: Banks) -> Banks {
    let mut all = Banks::OPEN;
    for required in pending.iter().rev().map(|item| item.banks.unwrap_or(at_site)) {
        if !all.overlaid(required).satisfies(all) {
            break;
        }
        all = all.overlaid(required);
    }
    all
}
