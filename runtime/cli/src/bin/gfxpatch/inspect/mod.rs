//! `gfxpatch inspect`.

mod facts;
mod files;
pub mod json;
mod text;

use anyhow::Result;
use gfxpatch::{Rewriter, Target};
use gfxpatch_cli::names::KernelFilter;
use gfxpatch_cli::terminal;
use gfxpatch_cli::walk::{Inputs, Object};

use crate::Status;
use facts::ObjectFacts;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    kernels: KernelFilter,
    /// Count the sites of these rule sets or rules, instead of the default sets
    #[arg(long, value_name = "SET,...", value_delimiter = ',')]
    rules: Option<Vec<String>>,
    /// Also show each kernel's arguments and descriptor
    #[arg(long, short)]
    verbose: bool,
    /// Only list each file's GPUs and sizes, as for a folder with no option but --target
    #[arg(long, conflicts_with_all = ["kernel", "rules", "verbose"])]
    files: bool,
    /// Print everything as one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<Status> {
    let Options { inputs, kernels, rules, verbose, json, .. } = options;
    let wants_objects = kernels.kernel.is_some() || rules.is_some() || *verbose || *json;
    if options.files || !wants_objects && inputs.paths.iter().any(|path| path.is_dir()) {
        return files::run(inputs, *json);
    }
    // A refused site is counted, and must not hide the others.
    let every_rule = Target::all().flat_map(Target::rules).map(|rule| rule.name);
    let mut rewriter = Rewriter::new().record_patches(true).allow(every_rule)?;
    if let Some(names) = &options.rules {
        rewriter = rewriter.rules(names)?;
    }
    let (mut shown, mut errors) = (0, Vec::new());
    for object in options.inputs.objects() {
        let described =
            object.map_err(|failure| (failure.path, failure.error)).and_then(|object| {
                options.describe(&object, &rewriter).map_err(|error| (object.path, error))
            });
        match described {
            Ok(None) => {}
            Ok(Some(text)) => {
                let before = match (options.json, shown) {
                    (true, 0) => json::OPENING,
                    (true, _) => ",\n",
                    (false, 0) => "",
                    (false, _) => "\n",
                };
                terminal::result(&format!("{before}{text}"))?;
                shown += 1;
            }
            Err((path, error)) => {
                terminal::message(format_args!("error: {path}: {error:#}"));
                errors.push(json::Failure { path, error: format!("{error:#}") });
            }
        }
    }
    if options.json {
        let opening = if shown == 0 { json::OPENING } else { "" };
        terminal::result(&format!("{opening}{}", json::closing(&errors)?))?;
    }
    if !errors.is_empty() {
        return Ok(Status::Trouble);
    }
    options.inputs.filter.account()?;
    options.kernels.account(shown > 0)?;
    Ok(Status::Done)
}

impl Options {
    /// Nothing, if `--kernel` takes nothing of the object.
    fn describe(&self, object: &Object, rewriter: &Rewriter) -> Result<Option<String>> {
        let facts = ObjectFacts::gather(object, &self.kernels, rewriter)?;
        if self.kernels.kernel.is_some() && facts.kernels.is_empty() && facts.functions.is_empty() {
            return Ok(None);
        }
        Ok(Some(if self.json { json::text(&facts)? } else { text::render(&facts, self.verbose) }))
    }
}
