//! Tests many programs, and counts what became of them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gfxpatch_testkit::object_of;

use super::Program;
use crate::whole::{Demand, Failure, Original};
use crate::{Nans, target};

const SEEDS_SHOWN: usize = 8;

/// What became of some programs.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    /// All of them.
    pub programs: usize,
    /// Those that have only known targets.
    pub known: usize,
    /// Those that the default set patches through trampolines.
    pub with_trampolines: usize,
    /// Those that it refuses, as it may.
    pub refused: usize,
    /// Those whose output passes all but `verify`.
    pub unverified: usize,
    /// Those that fail their test.
    pub failed: usize,
}

/// The results of a range of seeds. It displays as a table, and a small program for each failure.
#[derive(Debug, Default)]
pub struct Campaign {
    /// Of all programs.
    pub total: Counts,
    /// Of those that hold each shape.
    pub shapes: BTreeMap<&'static str, Counts>,
    /// How many kinds of failure are shown with a program, which takes a while to shrink.
    pub most_shown: usize,
    refusals: BTreeMap<String, usize>,
    /// The seeds of each kind of failure.
    failures: BTreeMap<(Demand, String), Vec<u64>>,
}

/// What became of a program that passes.
#[derive(Default)]
struct Passed {
    has_trampolines: bool,
    is_refused: bool,
    is_unverified: bool,
    /// The first, by any rule set.
    refusal: Option<String>,
}

/// The default rule set, one other that the seed picks, and all of them together.
fn choices(seed: u64) -> [Vec<&'static str>; 3] {
    let mut sets = Vec::from(target().rule_sets());
    sets.sort_by_key(|set| !set.is_default);
    let all = Vec::from_iter(sets.iter().map(|set| set.name));
    [vec![all[0]], vec![all[1 + (seed / 2) as usize % (all.len() - 1)]], all]
}

/// The first choice gets the full test, and so does one other, which the seed picks.
fn test(seed: u64, program: &Program) -> Result<Passed, Failure> {
    let object = object_of(&program.source);
    let (original, mut passed) = (Original::new(&object, Nans::Exact)?, Passed::default());
    let choices = choices(seed);
    for (index, sets) in (0..).zip(&choices) {
        let is_full = [0, 1 + seed % (choices.len() as u64 - 1)].contains(&index);
        match if is_full { original.test(sets) } else { original.test_findings(sets) } {
            Ok(report) => passed.has_trampolines |= index == 0 && report.trampolines > 0,
            // The verifier's own analysis is the plainer one, and gives up sooner.
            Err(failure) if failure.demand == Demand::Verified => {
                eprintln!("seed {seed} is unverified: {failure}");
                passed.is_unverified = true;
            }
            Err(failure) => {
                // Not every cure or prologue can be placed in a function that cannot move.
                let may_refuse = !program.has_known_targets || index > 0;
                let Some(reason) = failure.refusal().filter(|_| may_refuse) else {
                    return Err(failure);
                };
                passed.is_refused |= index == 0;
                passed.refusal.get_or_insert_with(|| {
                    let targets = if program.has_known_targets { "known" } else { "unknown" };
                    format!("with {targets} targets are refused by {}: {reason}", failure.sets)
                });
            }
        }
    }
    Ok(passed)
}

/// The demand, and the message without its numbers, names and instructions.
fn kind(failure: &Failure) -> (Demand, String) {
    let cause = failure.detail.root_cause().to_string();
    let words =
        failure.refusal().unwrap_or(&cause).split('`').step_by(2).flat_map(str::split_whitespace);
    let words = words.filter(|word| !word.contains(|one: char| one.is_ascii_digit()));
    (failure.demand, Vec::from_iter(words).join(" "))
}

impl Campaign {
    /// Tests the program of each seed, on every core.
    pub fn run(seeds: Range<u64>) -> Self {
        let (next, campaign) =
            (AtomicU64::new(seeds.start), Mutex::new(Self { most_shown: 3, ..Self::default() }));
        let work = || {
            let own = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for seed in own.take_while(|seed| seeds.contains(seed)) {
                let program = Program::new(seed);
                let outcome = test(seed, &program);
                if let Err(failure) = &outcome {
                    eprintln!("seed {seed}: {failure}");
                }
                campaign.lock().expect("no thread panics in `add`").add(seed, &program, outcome);
            }
        };
        crate::on_every_core(work);
        campaign.into_inner().expect("no thread panics in `add`")
    }

    fn add(&mut self, seed: u64, program: &Program, outcome: Result<Passed, Failure>) {
        let count = |counts: &mut Counts| {
            counts.programs += 1;
            counts.known += usize::from(program.has_known_targets);
            counts.failed += usize::from(outcome.is_err());
            if let Ok(passed) = &outcome {
                counts.with_trampolines += usize::from(passed.has_trampolines);
                counts.refused += usize::from(passed.is_refused);
                counts.unverified += usize::from(passed.is_unverified);
            }
        };
        count(&mut self.total);
        program.shapes.iter().for_each(|shape| count(self.shapes.entry(shape).or_default()));
        match outcome {
            Ok(Passed { refusal: None, .. }) => {}
            Ok(Passed { refusal: Some(why), .. }) => *self.refusals.entry(why).or_default() += 1,
            Err(failure) => self.failures.entry(kind(&failure)).or_default().push(seed),
        }
    }
}

impl fmt::Display for Campaign {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, " programs  known targets  trampolines  refused  unverified  FAILED")?;
        for (name, counts) in self.shapes.iter().chain([(&"ALL", &self.total)]) {
            let Counts { programs, known, with_trampolines, refused, unverified, failed } = counts;
            let cells = format!("{programs:>9}{known:>15}{with_trampolines:>13}{refused:>9}");
            writeln!(formatter, "{cells}{unverified:>12}{failed:>8}  {name}")?;
        }
        for (reason, count) in &self.refusals {
            writeln!(formatter, "{count:>9} {reason}")?;
        }
        let mut failures = Vec::from_iter(&self.failures);
        failures.sort_by_key(|(_, seeds)| std::cmp::Reverse(seeds.len()));
        let first = |seeds: &[u64]| seeds.iter().copied().min().unwrap_or_default();
        for ((demand, cause), seeds) in &failures {
            let (count, some) = (seeds.len(), &seeds[..seeds.len().min(SEEDS_SHOWN)]);
            writeln!(formatter, "{count:>9} FAILED, such as seeds {some:?}: {demand}: {cause}")?;
        }
        for &(wanted, seeds) in failures.iter().take(self.most_shown) {
            let seed = first(seeds);
            let fails =
                |program: &Program| test(seed, program).is_err_and(|it| kind(&it) == *wanted);
            let program = Program::shrunk(seed, fails);
            let message = test(seed, &program).err().map(|it| it.to_string()).unwrap_or_default();
            write!(formatter, "\nseed {seed}, shrunk: {message}\n{}", program.source)?;
        }
        Ok(())
    }
}
