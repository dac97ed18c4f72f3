//! `cargo xtask prove`.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use gfxpatch_prove::programs::{Campaign, Program};
use gfxpatch_prove::whole::Original;
use gfxpatch_prove::{Case, Nans, SUBJECTS, Subject, on_every_core, prove, target, vectors};
use gfxpatch_testkit::Builder;

/// Proves the gfx1250 rules by running random sites before and after their rewrite.
#[derive(Parser)]
#[command(bin_name = "cargo xtask prove")]
struct Options {
    /// Prove only this rule (may be repeated)
    #[arg(long, value_name = "NAME", value_parser = subject)]
    rule: Vec<&'static Subject>,
    /// How many random cases to run for each rule
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    cases: usize,
    /// The seed of the random cases
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the program of this case, and run only it
    #[arg(long, value_name = "N", requires = "rule", conflicts_with = "cases")]
    show: Option<usize>,
    /// Instead, check the interpreter against the recorded results in this folder
    #[arg(long, value_name = "DIR", exclusive = true)]
    vectors: Option<PathBuf>,
    /// Instead, test so many random programs, from the one of --seed on
    #[arg(long, value_name = "N", conflicts_with_all = ["rule", "cases", "object"])]
    programs: Option<u64>,
    /// How many kinds of failure among them to shrink and print
    #[arg(long, value_name = "N", default_value_t = 5, requires = "programs")]
    shrink: usize,
    /// Instead, print the random program of this seed
    #[arg(long, value_name = "SEED", exclusive = true)]
    show_program: Option<u64>,
    /// Instead, rewrite this code object or assembly file, and run its kernels before and after
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rule", "cases", "seed"])]
    object: Option<PathBuf>,
    /// The rule sets for that object
    #[arg(long, value_delimiter = ',', default_value = "b0-to-a0", value_parser = sets())]
    sets: Vec<String>,
    /// Which NaNs count as equal in its results
    #[arg(long, default_value = "exact", requires = "object")]
    nans: Nans,
}

fn subject(name: &str) -> Result<&'static Subject> {
    let known: Vec<_> = SUBJECTS.iter().map(|subject| subject.name).collect();
    Subject::named(name).with_context(|| format!("the rules are {}", known.join(", ")))
}

fn sets() -> PossibleValuesParser {
    PossibleValuesParser::new(target().rule_sets().iter().map(|set| set.name))
}

fn test_programs(seeds: Range<u64>, most_shown: usize) -> Result<()> {
    let mut campaign = Campaign::run(seeds);
    campaign.most_shown = most_shown;
    print!("{campaign}");
    ensure!(campaign.total.failed == 0, "{} programs failed", campaign.total.failed);
    Ok(())
}

fn test_object(file: &Path, sets: &[String], nans: Nans) -> Result<()> {
    let mut bytes =
        std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    if file.extension().is_some_and(|extension| extension == "s") {
        bytes = Builder::from_source(target().name(), str::from_utf8(&bytes)?).build().bytes;
    }
    let report = Original::new(&bytes, nans)?.test(&Vec::from_iter(sets.iter().map(|it| &**it)))?;
    println!("the same results after patching {:?}", report.sites);
    Ok(())
}

fn replay(folder: &Path) -> Result<()> {
    let replay = vectors::replay(folder)?;
    replay.mismatches.iter().for_each(|mismatch| println!("{mismatch}"));
    println!("ran {} records of {} opcodes", replay.ran, replay.opcodes.len());
    for (opcode, count) in &replay.lacking {
        println!("left out {count} records: {opcode} is not implemented");
    }
    ensure!(
        replay.mismatches.is_empty(),
        "{} records gave another result",
        replay.mismatches.len()
    );
    Ok(())
}

fn show(subject: &'static Subject, seed: u64, number: usize) -> Result<()> {
    let case = Case::new(subject, seed, number)?;
    println!("{}", case.text());
    case.prove().map(drop)
}

/// Prints the line of each rule as soon as it is done.
fn prove_all(subjects: &[&'static Subject], seed: u64, cases: usize) -> Result<()> {
    let (next, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        while let Some(subject) = subjects.get(next.fetch_add(1, Relaxed)) {
            match prove(subject, seed, cases) {
                Ok(tally) => println!("{:<10} {tally}", subject.name),
                Err(error) => {
                    failures.fetch_add(1, Relaxed);
                    println!("{:<10} FAILED: {error:#}", subject.name);
                }
            }
        }
    };
    on_every_core(work);
    let failures = failures.into_inner();
    ensure!(failures == 0, "{failures} rules failed; --rule NAME --show CASE prints a program");
    Ok(())
}

fn main() -> ExitCode {
    let Options {
        rule,
        cases,
        seed,
        show: number,
        vectors,
        programs,
        show_program,
        object,
        sets,
        nans,
        shrink,
    } = Options::parse();
    let subjects = if rule.is_empty() { SUBJECTS.iter().collect() } else { rule };
    let result = if let Some(folder) = vectors {
        replay(&folder)
    } else if let Some(count) = programs {
        test_programs(seed..seed.saturating_add(count), shrink)
    } else if let Some(seed) = show_program {
        write!(std::io::stdout(), "{}", Program::new(seed).source).map_err(Into::into)
    } else if let Some(file) = object {
        test_object(&file, &sets, nans)
    } else if let Some(number) = number {
        subjects.iter().try_for_each(|subject| show(subject, seed, number))
    } else {
        prove_all(&subjects, seed, cases)
    };
    result
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
