//! `gfxpatch verify`, and `gfxpatch diff`, which also shows each change.

mod pairs;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ColorChoice;
use gfxpatch::{Budget, Error, Proof, Verifier};
use gfxpatch_cli::terminal;
use gfxpatch_cli::walk::{Filter, Object};

use crate::Status;
use crate::show::Listing;
use pairs::{Pair, pairs};

/// How many pairs are held at once. Those of a container may have been unpacked into memory.
const BATCH: usize = 64;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gfxpatch verify kernel.co fixed.co
  gfxpatch verify kernels fixed --rules prefetch
  gfxpatch diff kernel.co fixed.co")]
pub struct Options {
    /// The input of a rewrite: a code object, a container or a folder
    old: PathBuf,
    /// Its output
    new: PathBuf,
    /// Demand exactly these rule sets or single rules [default: the default sets, and any others
    /// that are found to have run]
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    rules: Option<Vec<String>>,
    /// Accept a copy of each site that RULE refuses, and list them
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    allow: Vec<String>,
    /// Also fail if NEW has a finding of `check` that OLD does not have
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    filter: Filter,
    /// Work on N objects at a time [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
pub struct DiffOptions {
    #[command(flatten)]
    proof: Options,
    /// When to use colour. `auto` means on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t)]
    color: ColorChoice,
}

/// What became of one pair of objects.
#[derive(Default)]
struct Verdict {
    status: Status,
    messages: Vec<String>,
    listing: String,
    proof: Option<Proof>,
}

impl Verdict {
    fn failed(status: Status, message: String) -> Self {
        Self { status, messages: vec![format!("error: {message}")], ..Self::default() }
    }
}

pub fn run(options: &Options) -> Result<Status> {
    verify_all(options, None)
}

pub fn diff(options: &DiffOptions) -> Result<Status> {
    verify_all(&options.proof, Some(options.color))
}

/// With `listing`, each change is shown too.
fn verify_all(options: &Options, listing: Option<ColorChoice>) -> Result<Status> {
    let Options { old, new, .. } = options;
    let mut verifier = Verifier::new().allow(&options.allow)?.record_changes(listing.is_some());
    if let Some(names) = &options.rules {
        verifier = verifier.rules(names)?;
    }
    let [is_old_folder, is_new_folder] = [old, new].map(|path| {
        let found = path.metadata().with_context(|| format!("cannot read {}", path.display()));
        found.map(|found| found.is_dir())
    });
    ensure!(is_old_folder? == is_new_folder?, "OLD and NEW must be two files or two folders");

    let budget = Budget::new(options.jobs, Budget::DEFAULT_MEMORY);
    let (mut pairs, mut verdicts) = (pairs(&options.filter, old, new).peekable(), Vec::new());
    while pairs.peek().is_some() {
        let batch: Vec<_> = pairs.by_ref().take(BATCH).collect();
        verdicts.extend(budget.map(&batch, |pair| judge(&verifier, pair, listing, options.check)));
    }
    let status = verdicts.iter().map(|verdict| verdict.status).max().unwrap_or_default();
    if status != Status::Trouble {
        options.filter.account()?;
    }
    for verdict in &verdicts {
        terminal::result(&verdict.listing)?;
        verdict.messages.iter().for_each(terminal::message);
    }
    terminal::message(summary(&verdicts));
    Ok(status)
}

fn judge(verifier: &Verifier, pair: &Pair, listing: Option<ColorChoice>, checks: bool) -> Verdict {
    let lone = |object: &Object, other: &str| {
        Verdict::failed(Status::Findings, format!("{}: {other} has no such object", object.path))
    };
    let (old, new) = match pair {
        Pair::Both(old, new) => (old, new),
        Pair::OnlyOld(old) => return lone(old, "NEW"),
        Pair::OnlyNew(new) => return lone(new, "OLD"),
        Pair::Unreadable(failure) => return Verdict::failed(Status::Trouble, failure.to_string()),
    };
    match verifier.verify(old.bytes(), new.bytes()) {
        Ok(mut proof) => {
            if let Some(failure) = checks.then(|| new_findings(old, new)).flatten() {
                return failure;
            }
            let changes = std::mem::take(&mut proof.changes);
            let allowed = proof.allowed.iter();
            Verdict {
                status: Status::Done,
                messages: allowed
                    .map(|site| format!("warning: {}: left {site}", old.path))
                    .collect(),
                listing: listing.map_or(String::new(), |colour| {
                    Listing::new(colour).of_changes(&old.path, &changes)
                }),
                proof: Some(proof),
            }
        }
        // A container keeps the code of other GPUs as it is.
        Err(Error::UnknownTarget { .. }) if old.bytes() == new.bytes() => Verdict::default(),
        Err(error @ Error::Unfaithful(_)) => {
            Verdict::failed(Status::Findings, format!("{}: {error}", new.path))
        }
        Err(error @ Error::Refused(_)) => {
            Verdict::failed(Status::Findings, format!("{}: it has no rewrite: {error}", old.path))
        }
        Err(error) => Verdict::failed(Status::Trouble, format!("{}: {error}", old.path)),
    }
}

/// `None` if the rewrite has added none.
fn new_findings(old: &Object, new: &Object) -> Option<Verdict> {
    let findings = match gfxpatch::check::added(old.bytes(), new.bytes()) {
        Ok(checked) => checked.findings,
        Err(error) => {
            return Some(Verdict::failed(Status::Trouble, format!("{}: {error}", new.path)));
        }
    };
    let message =
        |finding| format!("error: {}: new finding: {}", new.path, crate::check::describe(finding));
    let messages: Vec<_> = findings.iter().map(message).collect();
    (!messages.is_empty()).then(|| Verdict {
        status: Status::Findings,
        messages,
        ..Verdict::default()
    })
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn summary(verdicts: &[Verdict]) -> String {
    let proofs = || verdicts.iter().filter_map(|verdict| verdict.proof.as_ref());
    let failed = verdicts.iter().filter(|verdict| verdict.status != Status::Done).count();
    let sets: BTreeSet<_> = proofs().flat_map(|proof| &proof.rule_sets).copied().collect();
    let mut text = format!(
        "verified {} of {}: {}, {}",
        proofs().count(),
        count(verdicts.len(), "object"),
        count(proofs().map(|proof| proof.functions).sum(), "function"),
        count(proofs().map(|proof| proof.sites).sum(), "site"),
    );
    if !sets.is_empty() {
        text += &format!(" ({})", Vec::from_iter(sets).join(", "));
    }
    let copied = verdicts.len() - failed - proofs().count();
    if copied > 0 {
        text += &format!("; {copied} unchanged, for unknown GPUs");
    }
    text
}
