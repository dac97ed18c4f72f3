//! The view of many files: which GPUs each has code for, and how much.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gfxpatch_cli::terminal::{self, printable};
use gfxpatch_cli::walk::{Filter, Inputs};
use serde::Serialize;

use super::json::Failure;
use crate::Status;
use crate::table::Table;

#[derive(Serialize, Default)]
struct Listing {
    files: Vec<File>,
    errors: Vec<Failure>,
}

#[derive(Serialize)]
struct File {
    path: String,
    targets: BTreeMap<String, Amount>,
    /// The GPUs of `--target` for which it has no code.
    missing: Vec<String>,
}

#[derive(Serialize, Default)]
struct Amount {
    objects: usize,
    /// Unpacked.
    bytes: usize,
}

pub fn run(inputs: &Inputs, as_json: bool) -> Result<Status> {
    let listing = gather(inputs);
    let text = if as_json { super::json::text(&listing)? + "\n" } else { render(&listing.files) };
    terminal::result(&text)?;
    ensure!(!listing.files.is_empty() || !listing.errors.is_empty(), "no GPU code was found");
    Ok(if listing.errors.is_empty() { Status::Done } else { Status::Trouble })
}

fn gather(inputs: &Inputs) -> Listing {
    let (mut listing, mut last) = (Listing::default(), None);
    let wanted: Vec<_> = inputs.filter.names().map(str::to_lowercase).collect();
    for object in inputs.paths.iter().flat_map(|path| Filter::default().objects(path)) {
        let object = match object {
            Ok(object) => object,
            Err(failure) => {
                terminal::message(format_args!("error: {failure}"));
                let error = format!("{:#}", failure.error);
                listing.errors.push(Failure { path: failure.path, error });
                continue;
            }
        };
        if last.replace(object.file.clone()).as_ref() != Some(&object.file) {
            let path = object.file.display().to_string();
            listing.files.push(File { path, targets: BTreeMap::new(), missing: wanted.clone() });
        }
        if let Some(file) = listing.files.last_mut().filter(|_| inputs.filter.takes(&object)) {
            file.missing.retain(|name| !name.eq_ignore_ascii_case(&object.processor));
            let amount = file.targets.entry(object.processor.clone()).or_default();
            amount.objects += 1;
            amount.bytes += object.bytes().len();
        }
    }
    listing
}

fn render(files: &[File]) -> String {
    let mut table = Table::new(["target", ">objects", ">bytes", "file"]);
    for file in files {
        for (name, Amount { objects, bytes }) in &file.targets {
            table.row([name.clone(), objects.to_string(), bytes.to_string(), file.path.clone()]);
        }
    }
    let missing = files.iter().flat_map(|file| {
        file.missing
            .iter()
            .map(|name| printable(format_args!("no code for {name}: {}", file.path)) + "\n")
    });
    table.render("") + &missing.collect::<String>()
}
