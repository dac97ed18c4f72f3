//! `gfxpatch rewrite`.

mod mirror;
mod outward;
mod plan;
mod progress;
mod report;
mod summary;
mod work;

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use gfxpatch::{Budget, Rewriter, Target};
use gfxpatch_cli::terminal;

use crate::Status;
use crate::show::Listing;
use outward::Judge;
use plan::Plan;
use report::Record;
use summary::Summary;
use work::{Outcome, Worker};

#[derive(clap::Args)]
#[command(after_help = after_help())]
pub struct Options {
    /// Code objects, containers such as libraries, or folders to search for them
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    destination: Destination,
    /// Apply these rule sets or single rules, instead of each target's default sets
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    rules: Option<Vec<String>>,
    /// Copy the sites that RULE would refuse, and list them. The output may compute wrong results
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    allow: Vec<String>,
    /// Refuse a site rather than spill registers to private memory
    #[arg(long)]
    no_spills: bool,
    /// Replace a link that leads out of the inputs, to code that needs fixing, with a fixed copy
    #[arg(long)]
    follow_links: bool,
    /// Work on N files or bundles at a time [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Start no work that would take the memory in use above this
    #[arg(long, value_name = "MIB", default_value_t = Budget::DEFAULT_MEMORY >> 20)]
    memory: usize,
    /// Print each patch, before and after, with its rule
    #[arg(long)]
    show: bool,
    /// Write what was done to each object as JSON, also if the run fails
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// Write to this file or folder. A folder is mirrored whole
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace each file that changes
    #[arg(long)]
    in_place: bool,
    /// Write nothing
    #[arg(long)]
    dry_run: bool,
}

fn after_help() -> String {
    let mut text = "\
Examples:
  gfxpatch rewrite kernel.co -o fixed.co        one code object
  gfxpatch rewrite kernel.co --dry-run --show   see what would change
  gfxpatch rewrite libfoo.so -o out/            the GPU code in a library
  gfxpatch rewrite kernels -o fixed             a folder, with all else in it copied
  gfxpatch rewrite kernels --in-place -j 4      the same where it lies, on four cores

Rule sets:"
        .to_owned();
    let mut sets: Vec<_> = Target::all().flat_map(Target::rule_sets).collect();
    sets.sort_by_key(|set| set.name);
    sets.dedup_by_key(|set| set.name);
    for set in sets {
        let default = if set.is_default { " [default]" } else { "" };
        let _ = write!(text, "\n  {:<12}{}{default}", set.name, set.summary);
    }
    text
}

pub fn run(options: &Options) -> Result<Status> {
    let Some(file) = &options.report else { return rewrite(options, None) };
    let mut record = Record::new(file, options.inputs.iter().chain(&options.destination.output))?;
    let result = rewrite(options, Some(&mut record));
    let written = record.write(&result);
    result.and_then(|status| written.map(|()| status))
}

fn rewrite(options: &Options, mut record: Option<&mut Record>) -> Result<Status> {
    let start = Instant::now();
    let mut rewriter = Rewriter::new().allow(&options.allow)?.record_patches(options.show);
    rewriter = rewriter.forbid_spills(options.no_spills).record_addresses(record.is_some());
    if let Some(names) = &options.rules {
        rewriter = rewriter.rules(names)?;
    }
    let budget = &Budget::new(options.jobs, options.memory.saturating_mul(1 << 20));
    let judge = Judge { rewriter: &rewriter, budget, follows: options.follow_links };
    let mut plan = Plan::new(&options.inputs, &options.destination, &judge)?;
    if !options.destination.dry_run {
        plan.remove_leftovers();
    }
    plan.create_folders()?;

    let worker = Worker { rewriter, budget, in_place: options.destination.in_place };
    let outcomes = progress::run_all(&plan.jobs, budget, |job| worker.run(job));
    let replaced = plan.replace_links(|index| outcomes[index].is_err());
    let elapsed = start.elapsed();

    let mut summary = Summary::default();
    let mut shown = Ok(());
    for (job, outcome) in plan.jobs.iter().zip(&outcomes) {
        if let Ok(Outcome::Objects { objects, .. }) = outcome {
            for object in objects {
                let Some(report) = &object.report else { continue };
                let listing = Listing::new(clap::ColorChoice::Auto);
                shown = shown.and_then(|()| {
                    terminal::result(&listing.of_patches(&object.path, &report.patches))
                });
            }
        }
        summary.add(&job.source, outcome);
        record.iter_mut().for_each(|record| record.add(job, outcome));
    }
    summary.print(elapsed, options.destination.dry_run);
    replaced?;
    plan.copy_folder_modes()?;
    shown?;
    Ok(summary.status)
}
