//! The final instructions of a site, as they take shape.

use gfxpatch_isa::Instruction;

use super::site::{Origin, UNKNOWN_BANKS};
use crate::machine::{Banks, Planned, Reason, Sequence};

/// No guard counts further than this, which bounds the work at each site.
const NEIGHBOURS: usize = 32;

#[derive(Default)]
pub(super) struct Stream {
    /// What the rules have yet to see, with the next instruction last.
    pub pending: Vec<Planned>,
    /// What no rule changes any more.
    pub settled: Vec<Instruction>,
    /// Whether guards may rely on the code before the site. They may not in a trampoline.
    pub sees_outside: bool,
    /// The banks after `settled`, where they differ from those at the site.
    switched: Option<Banks>,
    /// The end of the last site that was changed, and the instructions that guards may see of it.
    previous: (u64, Vec<Instruction>),
}

impl Stream {
    pub fn begin(&mut self, instruction: Instruction, sees_outside: bool) {
        self.pending.clear();
        self.pending.push(Planned { instruction, banks: None });
        self.settled.clear();
        (self.sees_outside, self.switched) = (sees_outside, None);
    }

    /// Makes the settled instructions the neighbours of a site that starts at `end`.
    pub fn commit(&mut self, end: u64, is_inline: bool) {
        self.previous.0 = end;
        std::mem::swap(&mut self.previous.1, &mut self.settled);
        if !is_inline {
            self.previous.1.clear();
        }
    }

    pub fn forget(&mut self) {
        self.previous.0 = u64::MAX;
    }

    /// Switches banks if `required` asks for others. `None` asks for those of the site.
    pub fn select_banks(
        &mut self,
        required: Option<Banks>,
        origin: &Origin,
        spare: &mut Sequence,
    ) -> Result<(), Reason> {
        if required == Some(Banks::OPEN) || required.is_none() && self.switched.is_none() {
            return Ok(());
        }
        let at_site = origin.banks();
        let (current, required) = (self.switched.unwrap_or(at_site), required.unwrap_or(at_site));
        if current.satisfies(required) {
            return Ok(());
        }
        let wanted = at_site.overlaid(required);
        let (old, new) = current.mode().zip(wanted.mode()).ok_or(UNKNOWN_BANKS)?;
        (origin.analysis.program.machine.switch_banks)(old.into(), new.into(), spare)?;
        self.settled.extend(spare.items.drain(..).map(|item| item.instruction));
        self.switched = (wanted != at_site).then_some(wanted);
        Ok(())
    }

    /// The instructions that run just before the next one on every path, nearest first.
    pub fn earlier<'s>(&'s self, origin: &'s Origin) -> impl Iterator<Item = Instruction> + 's {
        let program = origin.analysis.program;
        let text = &program.texts[origin.function.text];
        let (mut at, mut in_previous) = (origin.address, self.previous.1.iter().rev());
        let outside = std::iter::from_fn(move || {
            if text.is_label(at) || !self.sees_outside {
                return None;
            }
            if at == self.previous.0 {
                return in_previous.next().copied();
            }
            at = text.instruction_before(at)?;
            program.decode(origin.function, at)
        });
        self.settled.iter().rev().copied().chain(outside).take(NEIGHBOURS)
    }
}
