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

type Question = (u64, usize);

#[derive(Default)]
pub(super) struct Stream {
    /// The instructions of the site at hand that the rules have yet to see. They see the last one now.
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
    /// Visits the instructions that run just before the one at hand on every path, nearest first,
    /// until `goes_on` says no. Each comes with the address of the input that it stands for.
    pub fn visit_earlier(
        &self,
        origin: &Origin,
        mut goes_on: impl FnMut(&Planned, u64) -> bool,
    ) -> Option<()> {
        let program = origin.analysis.program;
        let (text, mut address) = (&program.texts[origin.function.text], origin.address);
        self.pending.iter().rev().skip(1).all(|planned| goes_on(planned, address)).then_some(())?;
        while self.sees_outside && !text.is_label(address) {
            address = text.instruction_before(address)?;
            let instruction = program.decode(origin.function, address)?;
            goes_on(&Planned { instruction, banks: None }, address).then_some(())?;
        }
        None
    }

    /// The same for those that follow it in the same block.
    #[inline(always)]
    pub fn visit_later(
        &self,
        origin: &Origin,
        mut goes_on: impl FnMut(&Planned, u64) -> bool,
    ) -> Option<()> {
        let (program, function) = (origin.analysis.program, origin.function);
        self.settled.iter().rev().all(|planned| goes_on(planned, origin.address)).then_some(())?;
        let (text, mut address, mut replaced) =
            (&program.texts[function.text], origin.end, &self.replaced[..]);
        while self.sees_outside && address < function.end && !text.is_label(address) {
            let (own, items, end);
            match replaced.split_last().filter(|(site, _)| site.address == address) {
                Some((site, rest)) => {
                    items = site.is_inline.then(|| &self.finished[site.items.clone()])?;
                    (replaced, end) = (rest, site.end);
                }
                None => {
                    own =
                        [Planned { instruction: program.decode(function, address)?, banks: None }];
                    (items, end) = (&own, address + size_of(&own[0].instruction));
                }
            }
            items.iter().all(|planned| goes_on(planned, address)).then_some(())?;
            address = end;
        }
        None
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
            let required = self.settled.last().and_then(|next| next.banks);
            if required != Some(Banks::OPEN) && (required.is_some() || switched.is_some()) {
                let at_site = origin.banks();
                let current = switched.unwrap_or(at_site);
                if !current.satisfies(required.unwrap_or(at_site)) {
                    let wanted = at_site.overlaid(self.required_next(at_site));
                    let (old, new) = current.mode().zip(wanted.mode()).ok_or(UNKNOWN_BANKS)?;
                    (origin.analysis.program.machine.switch_banks)(old.into(), new.into(), spare)?;
                    for (at, &item) in (free_from..).zip(&spare.items) {
                        self.finished.insert(at, item);
                    }
                    spare.clear();
                    switched = (wanted != at_site).then_some(wanted);
                }
            }
            if self.settled.is_empty() {
                return Ok(first..self.finished.len());
            }
            move_last(&mut self.settled, &mut self.finished);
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

/// A `pop` would take the item apart to wrap it in an `Option`, which costs more than this copy.
#[inline(always)]
pub(super) fn move_last(from: &mut Vec<Planned>, to: &mut Vec<Planned>) {
    if let [rest @ .., last] = &from[..] {
        to.push(*last);
        from.truncate(rest.len());
    }
}
