//! The waits that a patch needs by itself, in a mode that turns interlocks off.
//!
//! Only the patch is read. Its scratch registers are idle where it starts, since each patch leaves no
//! window open but those that its site's own instruction would.

use std::cell::Cell;

use gfxpatch_isa::Instruction;
use gfxpatch_isa::scan::positions;
use gfxpatch_memo::{Kept, Memo, with_kept};
use gfxpatch_targets::machine::{Banks, Planned, Reason, Sequence, names_vgpr};
use gfxpatch_targets::timing::{Calls, Cure, Timing, Window, mask_of};

use super::cure::Site;
use super::dataflow::Dataflow;
use super::state::{OUTSIDE, State, all_open};
use super::survey::Remedy;
use crate::analysis::Analysis;

thread_local!(static OPENED: Kept<*const Timing, Memo<u64, u64>> = const { Cell::new(None) });

/// The windows that open only in some mode, which is a gate that outlasts calls.
fn in_modes(timing: &Timing, is_wanted: impl Fn(&Window) -> bool) -> u64 {
    let is_mode = |gate: usize| timing.windows[gate].calls == Calls::Kept;
    mask_of(timing.windows, |window| window.gate().is_some_and(is_mode) && is_wanted(window))
}

/// Whether a patch opens just the windows that its site would, for which the program has waited.
fn keeps_kind(timing: &Timing, original: &Instruction, patch: &[Planned]) -> bool {
    let check = |known: &mut Memo<u64, u64>| {
        let mut opened_by = |instruction: &Instruction| {
            let opened = known.get(instruction.form().0.into(), || {
                let classes = timing.classes_of(&instruction.without_operands());
                Some(in_modes(timing, |window| window.first.is_some_and(|it| it & classes != 0)))
            });
            opened.copied()
        };
        patch.iter().all(|Planned { instruction, banks }| {
            instruction.form() == original.form()
                || *banks == Some(Banks::OPEN) && !names_vgpr(instruction)
                || [Some(0), opened_by(original)].contains(&opened_by(instruction))
        })
    };
    with_kept(&OPENED, std::ptr::from_ref(timing), || Memo::new(256), check)
}

/// The `patch` for the `original` instruction, which is listed last first, in order and with its
/// waits. `None` if it lacks none.
pub fn with_waits(
    timing: &'static Timing,
    analysis: &Analysis,
    (address, original): (u64, &Instruction),
    patch: &[Planned],
    has_scratch: bool,
) -> Result<Option<Vec<Planned>>, Reason> {
    if !has_scratch && keeps_kind(timing, original, patch) {
        return Ok(None);
    }
    Dataflow::with(timing, |dataflow| {
        let windows = in_modes(timing, |_| true);
        let gates = positions(windows).filter_map(|index| timing.windows[index].gate());
        let modes = gates.fold(0, |all, gate| all | 1 << gate);
        dataflow.tracker.enable(modes | windows);
        let (start, mut code) = (all_open(timing, modes, OUTSIDE), Vec::new());
        let site = [Planned { instruction: *original, banks: None }];
        let expected = dataflow.run_patch(analysis, address, &site, start.clone(), &mut code)?;
        code.clear();
        let left = dataflow.run_patch(analysis, address, patch, start, &mut code)?;

        let mut counters = 0u64;
        for open in left.0.iter() {
            let known = expected.0.iter().find(|it| it.window == open.window);
            let known = known.map_or(&[][..], |it| &it.entries[..]);
            if let Cure::Wait(counter) = timing.windows[usize::from(open.window)].cure
                && !open.entries.iter().all(|new| known.iter().any(|it| it.cell == new.cell))
            {
                counters |= 1 << counter;
            }
        }
        let mut last = Sequence::new(timing.isa, original.wave());
        positions(counters)
            .try_for_each(|counter| (timing.counters[counter].wait)(0, &mut last))?;
        code.append(&mut last.items);
        Ok((code.len() > patch.len()).then_some(code))
    })
}

impl Dataflow {
    /// Adds the patch and its cures to `code`, and gives what is open after it.
    fn run_patch(
        &mut self,
        analysis: &Analysis,
        address: u64,
        patch: &[Planned],
        start: State,
        code: &mut Vec<Planned>,
    ) -> Result<State, Reason> {
        let at_site = analysis.banks_at(address);
        self.assumes_cures = true;
        self.restart();
        self.tracker.load(start);
        for (index, planned) in (0..).zip(patch.iter().rev()) {
            let step = self.pool.add(address, &planned.instruction, planned.banks_where(at_site));
            self.steps.push(step);
            let mut found = Vec::new();
            let mut site = Site { analysis, block: 0, index, found: &mut found, cures: 0 };
            self.advance(&mut site, &step, &|| Some(planned.instruction));
            for found in found {
                let Remedy::Insert(mut cure) = found.remedy else {
                    return Err("its patch has a hazard that no wait cures".into());
                };
                code.append(&mut cure);
            }
            code.push(*planned);
        }
        Ok(self.tracker.save())
    }
}
