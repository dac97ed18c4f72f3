//! `gfxpatch check`.

mod report;

use std::num::NonZeroUsize;

use anyhow::{Context, Result, anyhow};
use gfxpatch::Budget;
use gfxpatch::check::{self, Checked};
use gfxpatch_cli::names::KernelFilter;
use gfxpatch_cli::terminal;
use gfxpatch_cli::walk::{Failure, Inputs, Object};

use crate::Status;
use report::Report;
pub use report::describe;

/// How many objects are open at a time.
const BATCH: usize = 64;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gfxpatch check kernel.co
  gfxpatch check libmodel.so --target TARGET --allow KIND --json

`gfxpatch rewrite --rules hazards` inserts the cures. Code that cannot be checked counts as a
finding of the kind `unchecked`.")]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    kernels: KernelFilter,
    /// Only count the findings of this kind
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    allow: Vec<String>,
    /// Show every finding, and not just the first few of each kind
    #[arg(long)]
    all: bool,
    /// Print every finding as JSON
    #[arg(long)]
    json: bool,
    /// Work on N objects at a time [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub fn run(options: &Options) -> Result<Status> {
    let kinds = check::kinds();
    let allowed = options.allow.iter().map(|name| {
        let known = kinds.iter().copied().find(|kind| kind.eq_ignore_ascii_case(name.trim()));
        known.with_context(|| {
            format!("unknown kind `{name}`; the known kinds are {}", kinds.join(", "))
        })
    });
    let allowed: Vec<_> = allowed.collect::<Result<_>>()?;
    let shown = if options.all || options.json { usize::MAX } else { report::FIRST_FEW };

    let part = |object: &Result<Object, Failure>| {
        let object = object.as_ref().map_err(|failure| anyhow!("{failure}"))?;
        let checked = check_one(object, &options.kernels).with_context(|| object.path.clone())?;
        anyhow::Ok(Report::of(object, checked, &allowed, shown))
    };
    let budget = Budget::new(options.jobs, Budget::DEFAULT_MEMORY);
    let (mut objects, mut report) = (options.inputs.objects(), Report::default());
    let batches = std::iter::from_fn(|| {
        let batch: Vec<_> = objects.by_ref().take(BATCH).collect();
        (!batch.is_empty()).then(|| budget.map(&batch, part))
    });
    for part in batches.flatten() {
        match part {
            Ok(part) => report.append(part, shown),
            Err(error) => {
                terminal::message(format_args!("error: {error:#}"));
                report.errors.push(format!("{error:#}"));
            }
        }
    }
    if report.errors.is_empty() {
        options.inputs.filter.account()?;
    }
    options.kernels.account(report.instructions > 0 || report.targets.is_empty())?;
    let text = if options.json { report.json()? } else { report.text() };
    terminal::result(&text)?;
    report.summary().iter().for_each(terminal::message);
    Ok(match () {
        () if !report.errors.is_empty() => Status::Trouble,
        () if report.fails(&allowed) => Status::Findings,
        () => Status::Done,
    })
}

/// `None` if the spec has no checks for the object's GPU.
fn check_one(object: &Object, kernels: &KernelFilter) -> Result<Option<Checked>> {
    let checked = match (object.target, &kernels.kernel) {
        (Err(_), _) => return Ok(None),
        (Ok(_), None) => check::check(object.bytes())?,
        (Ok(_), Some(_)) => check::check_functions(object.bytes(), |name| kernels.takes(name))?,
    };
    Ok(checked.is_covered.then_some(checked))
}
