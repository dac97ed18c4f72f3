//! The JSON document of `--report`. `docs/report.md` describes it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gfxpatch::container::{Failure, Failures};
use gfxpatch::{Error, Growth, Refusal};
use gfxpatch_cli::input::path_of;
use gfxpatch_cli::output;
use serde_json::{Map, Value, json};

use super::outward::Unfixed;
use super::plan::Job;
use super::work::{Object, Outcome};
use crate::Status;

const FORMAT_VERSION: u32 = 1;

pub struct Record {
    file: PathBuf,
    objects: Vec<Value>,
    /// Whether `file` has turned out to be a code object or container of this run.
    is_taken: bool,
}

impl Record {
    /// `named` are the paths of the command line, none of which the report may replace.
    pub fn new<'a>(file: &Path, named: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        let mut record =
            Self { file: output::resolve(file)?, objects: Vec::new(), is_taken: false };
        record.is_taken = named.into_iter().any(|path| record.is_at(path));
        record.check_is_free()?;
        Ok(record)
    }

    fn is_at(&self, path: &Path) -> bool {
        output::resolve(path).is_ok_and(|path| path == self.file)
    }

    fn check_is_free(&self) -> Result<()> {
        ensure!(!self.is_taken, "the report would replace {}", self.file.display());
        Ok(())
    }

    pub fn add(&mut self, job: &Job, outcome: &Result<Outcome>) {
        match outcome {
            Ok(Outcome::Nothing | Outcome::Copied) => return,
            Ok(Outcome::Objects { objects, .. }) => self.objects.extend(objects.iter().map(done)),
            Err(error) => match error.downcast_ref() {
                Some(Failures(parts)) => {
                    self.objects.extend(parts.iter().map(|Failure { place, error, .. }| {
                        failed(path_of(&job.source, place), &error.clone().into())
                    }))
                }
                None => self.objects.push(failed(path_of(&job.source, ""), error)),
            },
        }
        self.is_taken |= job.destination.iter().chain([&job.source]).any(|path| self.is_at(path));
    }

    pub fn write(self, result: &Result<Status>) -> Result<()> {
        self.check_is_free()?;
        let document = json!({
            "format_version": FORMAT_VERSION,
            "exit_status": *result.as_ref().unwrap_or(&Status::Trouble) as u8,
            "error": result.as_ref().err().map(|error| format!("{error:#}")),
            "objects": self.objects,
        });
        let text = crate::inspect::json::in_ascii(format!("{document:#}\n"));
        // Renaming would put a file in the place of a device or pipe.
        let written = if self.file.metadata().is_ok_and(|existing| !existing.is_file()) {
            std::fs::File::options().write(true).open(&self.file)?.write_all(text.as_bytes())
        } else {
            output::create(&self.file, text.as_bytes())
        };
        written.with_context(|| format!("cannot write {}", self.file.display()))
    }
}

fn done(Object { path, processor, report, .. }: &Object) -> Value {
    let Some(report) = report.as_ref().filter(|report| report.rules_apply) else {
        return json!({ "path": path, "status": "passed", "target": processor });
    };
    let sites = report.sites.iter().map(|&(rule, count)| (rule.to_owned(), count.into()));
    json!({
        "path": path,
        "status": if report.changed { "rewritten" } else { "unchanged" },
        "target": processor,
        "sites": Map::from_iter(sites),
        "bytes_added": report.added.map(|added| added.bytes),
        "instructions_added": report.added.map(|added| added.instructions),
        "trampolines": report.trampolines,
        "relaxed_branches": report.relaxed_branches,
        "moved_functions": report.moved_functions,
        "growth": Value::from_iter(report.growth.iter().map(growth)),
        "dropped_sections": report.dropped_sections,
        "allowed": refusals(&report.allowed),
    })
}

fn failed(path: String, error: &anyhow::Error) -> Value {
    match error.downcast_ref() {
        Some(Error::Refused(sites)) => {
            json!({ "path": path, "status": "refused", "refusals": refusals(sites) })
        }
        _ => {
            let mut entry =
                json!({ "path": path, "status": "failed", "error": format!("{error:#}") });
            if let Some(Unfixed { file, .. }) = error.downcast_ref() {
                entry["leads_to"] = file.display().to_string().into();
            }
            entry
        }
    }
}

fn refusals(sites: &[Refusal]) -> Value {
    let refusal = |site: &Refusal| {
        json!({
            "function": &*site.function,
            "address": site.address,
            "instruction": site.instruction,
            "rule": site.rule,
            "reason": site.reason,
        })
    };
    sites.iter().map(refusal).collect()
}

fn growth(growth: &Growth) -> Value {
    fn change<T: Into<Value>>((before, after): (T, T)) -> Value {
        json!({ "before": before.into(), "after": after.into() })
    }
    json!({
        "kernel": &*growth.kernel,
        "vector_registers": change(growth.vector_registers),
        "waves_per_simd": change(growth.waves_per_simd),
        "private_bytes": change(growth.private_bytes),
    })
}
