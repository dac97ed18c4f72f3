//! The messages about single files, and the table at the end.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gfxpatch::container::{Failure, Failures};
use gfxpatch::{Error, Report};
use gfxpatch_cli::input::path_of;
use gfxpatch_cli::terminal::message;

use super::outward::Unfixed;
use super::work::{Object, Outcome};
use crate::Status;

#[derive(Default)]
pub struct Summary {
    pub status: Status,
    bytes: usize,
    changed: usize,
    unchanged: usize,
    refused: usize,
    failed: usize,
    copied: usize,
    unfixed_links: usize,
    refusals: usize,
    allowed: usize,
    trampolines: usize,
    sites: BTreeMap<&'static str, usize>,
    /// How many objects lost each section.
    dropped: BTreeMap<String, usize>,
    /// For each reason why no chosen rule applies, how many objects there are for each GPU.
    passed: BTreeMap<String, BTreeMap<String, usize>>,
}

impl Summary {
    /// Counts a file, and prints what the user must know about it.
    pub fn add(&mut self, file: &Path, outcome: &Result<Outcome>) {
        match outcome {
            Ok(Outcome::Nothing) => {}
            Ok(Outcome::Copied) => self.copied += 1,
            Ok(Outcome::Objects { objects, file_size }) => {
                self.bytes += file_size;
                objects.iter().for_each(|object| self.add_object(object));
            }
            Err(error) => match error.downcast_ref() {
                Some(Failures(failures)) => {
                    let failed = self.failed;
                    for Failure { place, error, .. } in failures {
                        self.add_failure(&path_of(file, place), &error.clone().into());
                    }
                    self.failed = self.failed.min(failed + 1);
                }
                None => self.add_failure(&path_of(file, ""), error),
            },
        }
    }

    fn add_object(&mut self, Object { path, processor, report }: &Object) {
        let Some(report) = report.as_ref().filter(|report| report.rules_apply) else {
            let passed = self.passed.entry(why_passed(report.as_ref())).or_default();
            *passed.entry(processor.clone()).or_default() += 1;
            return;
        };
        for site in &report.allowed {
            message(format_args!("warning: {path}: left unfixed {site}"));
        }
        for growth in &report.growth {
            let (waves, fewer) = growth.waves_per_simd;
            if fewer < waves {
                let (kernel, (old, new)) = (&growth.kernel, growth.vector_registers);
                message(format_args!(
                    "note: {path}: {kernel} grows from {old} to {new} vector registers, so the waves on a SIMD fall from {waves} to {fewer}"
                ));
            }
        }
        self.count(report);
    }

    fn add_failure(&mut self, path: &str, error: &anyhow::Error) {
        if let Some(Error::Refused(refusals)) = error.downcast_ref() {
            for refusal in refusals {
                message(format_args!("error: {path}: refused {refusal}"));
            }
            self.refused += 1;
            self.refusals += refusals.len();
            self.status = self.status.max(Status::Findings);
        } else if let Some(fault @ Unfixed { doubt: None, .. }) = error.downcast_ref() {
            message(format_args!("error: {path}: {fault}"));
            self.unfixed_links += 1;
            self.status = self.status.max(Status::Findings);
        } else {
            message(format_args!("error: {path}: {error:#}"));
            self.failed += 1;
            self.status = Status::Trouble;
        }
    }

    fn count(&mut self, report: &Report) {
        if report.changed {
            self.changed += 1;
        } else {
            self.unchanged += 1;
        }
        self.allowed += report.allowed.len();
        self.trampolines += report.trampolines;
        for (rule, count) in &report.sites {
            *self.sites.entry(rule).or_default() += count;
        }
        for section in &report.dropped_sections {
            *self.dropped.entry(section.clone()).or_default() += 1;
        }
    }

    pub fn print(&self, elapsed: Duration, is_dry_run: bool) {
        let objects = tally([
            (if is_dry_run { "would change" } else { "rewritten" }, self.changed),
            ("unchanged", self.unchanged),
            ("passed through", self.passed.values().flat_map(BTreeMap::values).sum()),
            ("refused", self.refused),
        ]);
        let others = tally([
            ("copied", self.copied),
            ("failed", self.failed),
            ("linked to unfixed code", self.unfixed_links),
        ]);
        // The error lines say it all.
        if objects.is_none() && self.copied == 0 && others.is_some() {
            return;
        }
        row("objects", objects.as_deref().unwrap_or("none found"));
        if let Some(others) = others {
            row("other files", others);
        }
        if objects.is_none() {
            return;
        }
        let sites = tally(self.sites.iter().map(|(rule, count)| (*rule, *count)));
        row("sites", sites.as_deref().unwrap_or("none"));
        row("refusals", self.refusals);
        if self.allowed > 0 {
            row("allowed", format_args!("{} left unfixed", self.allowed));
        }
        row("trampolines", self.trampolines);
        for (section, count) in &self.dropped {
            row("dropped", format_args!("{section} from {count} of the objects"));
        }
        for (reason, counts) in &self.passed {
            let counts = counts.iter().map(|(name, count)| format!("{count} for {name}, "));
            row("passed", counts.collect::<String>() + reason);
        }
        let (megabytes, seconds) = (self.bytes as f64 / 1e6, elapsed.as_secs_f64());
        let rate = megabytes / seconds;
        row("speed", format_args!("{megabytes:.3} MB in {seconds:.3} s, {rate:.0} MB/s"));
    }
}

fn why_passed(report: Option<&Report>) -> String {
    let sets = report.map_or(&[][..], |report| report.target.rule_sets());
    match sets.iter().map(|set| set.name).collect::<Vec<_>>().as_slice() {
        [] => "for which there are no rules".to_owned(),
        sets => format!("to which no chosen rule applies; these sets do: {}", sets.join(", ")),
    }
}

fn row(label: &str, text: impl Display) {
    message(format_args!("{label:<13}{text}"));
}

/// "2 rewritten, 1 refused", without the counts that are zero.
fn tally<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> Option<String> {
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    let parts: Vec<_> = counts.map(|(what, count)| format!("{count} {what}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
