//! `cargo xtask prove`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gfxpatch_prove::{Case, SUBJECTS, Subject, prove, vectors};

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
}

fn subject(name: &str) -> Result<&'static Subject> {
    let known: Vec<_> = SUBJECTS.iter().map(|subject| subject.name).collect();
    Subject::named(name).with_context(|| format!("the rules are {}", known.join(", ")))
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
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner();
    ensure!(failures == 0, "{failures} rules failed; --rule NAME --show CASE prints a program");
    Ok(())
}

fn main() -> ExitCode {
    let Options { rule, cases, seed, show: number, vectors } = Options::parse();
    let subjects = if rule.is_empty() { SUBJECTS.iter().collect() } else { rule };
    let result = match (vectors, number) {
        (Some(folder), _) => replay(&folder),
        (None, Some(number)) => subjects.iter().try_for_each(|subject| show(subject, seed, number)),
        (None, None) => prove_all(&subjects, seed, cases),
    };
    result
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
