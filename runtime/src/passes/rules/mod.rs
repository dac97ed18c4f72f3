//! Applies the chosen rules to one site, and to what they emit, until nothing changes.

mod context;
mod guards;
mod probe;

use gfxpatch_targets::machine::{Planned, Reason, Sequence};
use gfxpatch_targets::rules::{RuleBook, Verdict};

use self::context::Site;
pub use self::probe::Probe;
use super::expansion::Selection;
use super::origin::Origin;
use super::scratch::explain;
use super::stream::{Stream, move_last};

/// Rules that go on matching their own output would never finish.
const MOST_STEPS: usize = 1000;

/// A rule's index, and its reason.
pub(super) type Refused = (usize, Reason);

/// What the rules did at a site.
#[derive(Default)]
pub(super) struct Outcome {
    /// The rules that replaced something.
    pub changed_by: u128,
    /// The first of them.
    pub first: Option<usize>,
    /// The rule that asked layout to make the jump anew.
    pub rejump: Option<usize>,
    /// The rule that asked for the exact prefetch size.
    pub fit_prefetch: Option<usize>,
    pub allowed: Vec<Refused>,
}

impl Outcome {
    /// Whether the rules did no more than replace instructions.
    pub fn is_plain(&self) -> bool {
        self.rejump.is_none() && self.fit_prefetch.is_none() && self.allowed.is_empty()
    }

    /// An error, unless the rule's refusals are allowed.
    #[cold]
    fn refuse(
        &mut self,
        selection: &Selection,
        rule: usize,
        reason: Reason,
    ) -> Result<(), Refused> {
        if selection.allowed >> rule & 1 == 0 {
            return Err((rule, reason));
        }
        if self.allowed.iter().all(|known| known.0 != rule) {
            self.allowed.push((rule, reason));
        }
        Ok(())
    }
}

pub(super) struct Settler<'s> {
    pub book: &'static RuleBook,
    pub selection: &'s Selection,
    pub origin: &'s Origin<'s>,
    pub stream: &'s mut Stream,
    pub sequence: &'s mut Sequence,
    pub outcome: &'s mut Outcome,
}

impl Settler<'_> {
    /// Asks the rules for a prologue, which then is pending.
    pub fn offer_entry(&mut self) -> Result<(), Refused> {
        let stand_in = Planned { instruction: *self.origin.instruction, banks: None };
        let mut rules = self.book.at_entry & self.selection.enabled;
        while rules != 0 {
            self.stream.pending.push(stand_in);
            if self.offer(true, rules & rules.wrapping_neg())?.is_none() {
                self.stream.pending.pop();
            }
            rules &= rules - 1;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn settle(&mut self) -> Result<(), Refused> {
        let mut steps = 0;
        while let Some(planned) = self.stream.pending.last() {
            let rules = self.book.triggers.of(&planned.instruction) & self.selection.enabled;
            match if rules == 0 { None } else { self.offer(false, rules)? } {
                None => move_last(&mut self.stream.pending, &mut self.stream.done),
                Some(rule) if steps == MOST_STEPS => {
                    return Err((rule, "the rule keeps matching its own output".into()));
                }
                Some(_) => steps += 1,
            }
        }
        Ok(())
    }

    /// Gives the first of `rules` that replaces the last pending instruction. Its replacement then
    /// takes its place.
    #[inline(always)]
    fn offer(&mut self, is_entry: bool, mut rules: u128) -> Result<Option<usize>, Refused> {
        let Self { book, origin, outcome, .. } = self;
        while rules != 0 {
            let index = rules.trailing_zeros() as usize;
            rules &= rules - 1;
            let Some(site) = Site::new(origin, self.stream, index, is_entry) else { break };
            let verdict = site.apply(book, self.sequence);
            match verdict {
                Ok(Verdict::Leave) => {}
                Ok(Verdict::Rejump) => outcome.rejump = Some(index),
                Ok(Verdict::FitPrefetch) => outcome.fit_prefetch = Some(index),
                Ok(Verdict::Replace) => {
                    outcome.changed_by |= 1 << index;
                    outcome.first.get_or_insert(index);
                    self.stream.pending.pop();
                    self.sequence.move_to(&mut self.stream.pending);
                    return Ok(Some(index));
                }
                Err(reason) => {
                    self.sequence.clear();
                    outcome.refuse(self.selection, index, explain(site.origin(), reason))?;
                }
            }
        }
        Ok(None)
    }
}
