//! Applies the chosen rules to one site, and to what they emit, until nothing changes.

mod context;
mod guards;
mod probe;

use gfxpatch_targets::machine::{Planned, Reason, Sequence};
use gfxpatch_targets::rules::Verdict;

use self::context::Site;
pub use self::probe::probe;
use super::expansion::{Selection, rules_in};
use super::origin::Origin;
use super::scratch::explain;
use super::stream::Stream;
use crate::ir::{EditMode, Function};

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

    /// Notes that a rule has replaced something.
    pub fn change(&mut self, rule: usize) {
        self.changed_by |= 1 << rule;
        self.first.get_or_insert(rule);
    }
}

/// Applies the rules to the sites of one function.
pub(super) struct Settler {
    pub selection: Selection,
    pub stream: Stream,
    pub sequence: Sequence,
    /// That of the site at hand.
    pub outcome: Outcome,
}

impl Settler {
    pub fn new(selection: Selection, function: &Function, mode: EditMode) -> Self {
        let stream = Stream { mode, ..Stream::default() };
        let sequence = Sequence::new(selection.book.machine.isa, function.wave);
        Self { selection, stream, sequence, outcome: Outcome::default() }
    }

    /// An error, unless the rule's refusals are allowed.
    #[cold]
    pub fn refuse(&mut self, rule: usize, reason: Reason) -> Result<(), Refused> {
        if !self.selection.allows(rule) {
            return Err((rule, reason));
        }
        self.outcome.allowed.push((rule, reason));
        Ok(())
    }

    /// Asks the rules for a prologue, which then is pending.
    pub fn offer_entry(&mut self, origin: &Origin) -> Result<(), Refused> {
        let stand_in = Planned { instruction: *origin.instruction, banks: None };
        for rule in rules_in(self.selection.book.at_entry & self.selection.enabled) {
            self.stream.pending.push(stand_in);
            if self.offer(origin, true, 1 << rule)?.is_none() {
                self.stream.pending.pop();
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn settle(&mut self, origin: &Origin) -> Result<(), Refused> {
        let mut steps = 0;
        while let Some(planned) = self.stream.pending.last() {
            let rules =
                self.selection.book.triggers.of(&planned.instruction) & self.selection.enabled;
            match if rules == 0 { None } else { self.offer(origin, false, rules)? } {
                None => self.stream.done.extend(self.stream.pending.pop()),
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
    fn offer(
        &mut self,
        origin: &Origin,
        is_entry: bool,
        rules: u128,
    ) -> Result<Option<usize>, Refused> {
        for rule in rules_in(rules) {
            let site = Site::new(origin, &self.stream, &self.selection, rule, is_entry);
            match site.map_or(Ok(Verdict::Leave), |site| site.apply(&mut self.sequence)) {
                Ok(Verdict::Leave) => {}
                Ok(Verdict::Rejump) => self.outcome.rejump = Some(rule),
                Ok(Verdict::FitPrefetch) => self.outcome.fit_prefetch = Some(rule),
                Ok(Verdict::Replace) => {
                    self.outcome.change(rule);
                    self.stream.pending.pop();
                    self.sequence.move_to(&mut self.stream.pending);
                    return Ok(Some(rule));
                }
                Err(reason) => {
                    self.sequence.clear();
                    let reason = explain(origin, reason);
                    if self.outcome.allowed.iter().all(|known| known.0 != rule) {
                        self.refuse(rule, reason)?;
                    }
                }
            }
        }
        Ok(None)
    }
}
