//! `gfxpatch extract`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gfxpatch::{Error, Target};
use gfxpatch_cli::output;
use gfxpatch_cli::terminal::{self, printable};
use gfxpatch_cli::walk::{Inputs, Object};

use crate::Status;

#[derive(clap::Args)]
#[command(after_help = "\
Each object is written as DIR/FILE_NUMBER.GPU.co, numbered from 001 for each FILE and GPU.

Examples:
  gfxpatch extract libfoo.so -o objects
  gfxpatch extract foo.whl -o objects --target GPU")]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// The folder that receives the objects
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<Status> {
    let folder = output::resolve(&options.output)?;
    for input in &options.inputs.paths {
        // The walk would meet what it has written, and could replace an input.
        let input_holds_it = output::resolve(input).is_ok_and(|input| folder.starts_with(input));
        ensure!(!input_holds_it, "the output lies inside the input {}", input.display());
    }
    let inputs: Vec<_> =
        options.inputs.paths.iter().flat_map(|path| output::resolve(path)).collect();
    let (mut status, mut counts) = (Status::Done, HashMap::new());
    for object in options.inputs.objects() {
        let object = match object {
            Ok(object) => object,
            Err(failure) => {
                terminal::message(format_args!("error: {failure}"));
                status = Status::Trouble;
                continue;
            }
        };
        let name = next_name(&object, &mut counts);
        let (path, shown) = (folder.join(&name), options.output.join(&name));
        let is_input = path.ancestors().any(|path| inputs.iter().any(|input| input == path));
        ensure!(!is_input, "{} would replace an input", shown.display());
        fs::create_dir_all(&folder)
            .and_then(|()| output::create(&path, object.bytes()))
            .with_context(|| format!("cannot write {}", shown.display()))?;
        let line = [printable(shown.display()), printable(&object.path)].join("\t");
        terminal::result(&(line + "\n"))?;
        if let Err(error @ Error::Truncated { .. }) = Target::of(object.bytes()) {
            terminal::message(format_args!("error: {}: {error}", object.path));
            status = Status::Trouble;
        }
    }
    if status == Status::Done {
        options.inputs.filter.account()?;
    }
    Ok(status)
}

/// Names come from the input, so only harmless characters of them are kept.
fn next_name(object: &Object, counts: &mut HashMap<(String, String), usize>) -> String {
    let harmless = |text: &str| -> String {
        let kept = |it: char| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' };
        text.chars().map(kept).take(100).collect()
    };
    let file = Path::file_name(&object.file).unwrap_or_default().to_string_lossy();
    let stem = harmless(file.split('.').find(|part| !part.is_empty()).unwrap_or_default());
    let processor = harmless(&object.processor).to_lowercase();
    let count = counts.entry((stem.to_lowercase(), processor.clone())).or_default();
    *count += 1;
    format!("{stem}_{count:03}.{processor}.co")
}
