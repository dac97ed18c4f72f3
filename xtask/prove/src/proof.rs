//! Runs the cases of one rule.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};

use crate::{Case, Subject, Verdict};

/// What became of the cases of one rule.
#[derive(Debug, Default)]
pub struct Tally {
    /// Rewritten, and equal to the original.
    pub proved: usize,
    /// Those of them whose patches lie in reserved room.
    pub in_room: usize,
    /// Refused where that is in order, by reason.
    pub refused: BTreeMap<String, usize>,
    /// Cases that go wrong when they are not rewritten.
    pub wrong_unpatched: usize,
}

/// Runs the subject's sweep and `cases` random cases. The first that fails is the error.
pub fn prove(subject: &'static Subject, seed: u64, cases: usize) -> Result<Tally> {
    let mut tally = Tally::default();
    for number in 0..subject.sweep.map_or(0, |sweep| sweep.cases) + cases {
        let context = || format!("{}, seed {seed}, case {number}", subject.name);
        let case = Case::new(subject, seed, number).with_context(context)?;
        tally.wrong_unpatched += usize::from(case.catches(case.original()));
        match case.prove().with_context(context)? {
            Verdict::Proved { has_trampolines, .. } => {
                tally.proved += 1;
                tally.in_room += usize::from(has_trampolines);
            }
            Verdict::Refused(reason) => *tally.refused.entry(reason).or_default() += 1,
        }
    }
    ensure!(tally.proved > 0, "{}: no case was rewritten", subject.name);
    ensure!(tally.wrong_unpatched > 0, "{}: no case needed its patch", subject.name);
    Ok(tally)
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { proved, in_room, refused, wrong_unpatched } = self;
        let total: usize = refused.values().sum();
        write!(formatter, "{proved} proved ({in_room} in reserved room), {total} refused, ")?;
        write!(formatter, "{wrong_unpatched} wrong if unpatched")?;
        refused.iter().try_for_each(|(reason, count)| write!(formatter, "\n{count:>16}  {reason}"))
    }
}
