//! The final instructions of a function, as they take shape from its end to its start.
//!
//! Going backwards lets a guard see what follows its site as it will finally be. What comes before
//! it sees as input, and it relies only on instructions that no rule changes.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::neighbours::Run;
use super::site::{Origin, UNKNOWN_BANKS};
use crate::machine::{Banks, Planned, Reason, Sequence, size_of};

/// A site that has been replaced.
pub(super) struct Replaced {
    pub address: u64,
    pub end: u64,
    /// Its part of [`Stream::finished`].
    pub items: Range<usize>,
    /// False if it goes to a trampoline, where no neighbour can rely on it.
    pub is_inline: bool,
    /// Whether it is a cure that goes before an instruction which placement refits.
    pub is_lead: bool,
}

/// An instruction near a site.
pub(super) struct Neighbour {
    pub planned: Planned,
    /// The instruction of the input that it is, or that it helps to replace.
    pub address: u64,
}

type Question = (u64, usize);

#[derive(Default)]
pub(super) struct Stream {
    /// The instructions of the site at hand that the rules have yet to see.
    pub pending: Vec<Planned>,
    /// Those that follow them and that no rule changes any more, last first.
    pub settled: Vec<Planned>,
    /// Whether guards may rely on the code around the site. They may not in a trampoline.
    pub sees_outside: bool,
    /// The later sites of the function, last first.
    pub replaced: Vec<Replaced>,
    pub finished: Vec<Planned>,
    pub run: RefCell<Run>,
    /// The last answer to a search from a kernel's entry, with that entry and the rule that asked.
    pub opening: Cell<Option<(Question, Option<u64>)>>,
}

impl Stream {
    /// The instructions that run just before the one at hand on every path, nearest first.
    pub fn earlier<'s>(&'s self, origin: &'s Origin) -> impl Iterator<Item = Neighbour> + 's {
        let program = origin.analysis.program;
        let (text, mut address) = (&program.texts[origin.function.text], origin.address);
        let outside = std::iter::from_fn(move || {
            address = (self.sees_outside && !text.is_label(address))
                .then(|| text.instruction_before(address))??;
            let planned =
                Planned { instruction: program.decode(origin.function, address)?, banks: None };
            Some(Neighbour { planned, address })
        });
        self.pending
            .iter()
            .rev()
            .map(|&planned| Neighbour { planned, address: origin.address })
            .chain(outside)
    }

    /// The instructions that follow it in the same block, nearest first.
    pub fn later<'s>(&'s self, origin: &'s Origin) -> impl Iterator<Item = Neighbour> + 's {
        let (program, function) = (origin.analysis.program, origin.function);
        let (mut address, mut end) = (origin.address, origin.end);
        let (mut replaced, mut items) = (self.replaced.iter().rev().peekable(), [].iter());
        let outside = std::iter::from_fn(move || {
            loop {
                if let Some(&planned) = items.next() {
                    return Some(Neighbour { planned, address });
                }
                if !self.sees_outside
                    || end >= function.end
                    || program.texts[function.text].is_label(end)
                {
                    return None;
                }
                address = end;
                let Some(site) = replaced.next_if(|site| site.address == address) else {
                    let instruction = program.decode(function, address)?;
                    end += size_of(&instruction);
                    return Some(Neighbour {
                        planned: Planned { instruction, banks: None },
                        address,
                    });
                };
                (items, end) =
                    (site.is_inline.then(|| self.finished[site.items.clone()].iter())?, site.end);
            }
        });
        self.settled
            .iter()
            .rev()
            .map(|&planned| Neighbour { planned, address: origin.address })
            .chain(outside)
    }

    /// Appends the settled instructions to `finished`, in order and with the bank switches that
    /// they need. Each switch comes as early as it can, so that it parts no guard from its site.
    pub fn finish(
        &mut self,
        origin: &Origin,
        spare: &mut Sequence,
    ) -> Result<Range<usize>, Reason> {
        let first = self.finished.len();
        let (mut switched, mut free_from) = (None, first);
        loop {
            let next = self.settled.last().copied();
            let required = next.and_then(|next| next.banks);
            if required != Some(Banks::OPEN) && (required.is_some() || switched.is_some()) {
                let at_site = origin.banks();
                let current = switched.unwrap_or(at_site);
                if !current.satisfies(required.unwrap_or(at_site)) {
                    let wanted = at_site.overlaid(self.required_next(at_site));
                    let (old, new) = current.mode().zip(wanted.mode()).ok_or(UNKNOWN_BANKS)?;
                    (origin.analysis.program.machine.switch_banks)(old.into(), new.into(), spare)?;
                    self.finished.splice(free_from..free_from, spare.items.drain(..));
                    switched = (wanted != at_site).then_some(wanted);
                }
            }
            let Some(next) = self.settled.pop() else { return Ok(first..self.finished.len()) };
            self.finished.push(next);
            if required != Some(Banks::OPEN) {
                free_from = self.finished.len();
            }
        }
    }

    /// Banks that suit as many of the next instructions as can be.
    fn required_next(&self, at_site: Banks) -> Banks {
        let mut all = Banks::OPEN;
        for required in self.settled.iter().rev().map(|item| item.banks.unwrap_or(at_site)) {
            if !all.overlaid(required).satisfies(all) {
                break;
            }
            all = all.overlaid(required);
        }
        all
    }
}
