//! The messages about single files, and the table at the end.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gfxpatch::{Error, Report, Target};
use gfxpatch_cli::terminal::message;

use super::work::Outcome;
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
    refusals: usize,
    allowed: usize,
    trampolines: usize,
    sites: BTreeMap<&'static str, usize>,
    /// How many objects lost each section.
    dropped: BTreeMap<String, usize>,
    /// How many objects of each target no chosen rule applies to.
    passed: BTreeMap<&'static str, (&'static Target, usize)>,
}

impl Summary {
    /// Counts a file, and prints what the user must know about it.
    pub fn add(&mut self, file: &Path, outcome: &Result<Outcome>) {
        let file = file.display();
        match outcome {
            Ok(Outcome::Nothing) => {}
            Ok(Outcome::Copied) => self.copied += 1,
            Ok(Outcome::Object { report, size }) => {
                for site in &report.allowed {
                    message(format_args!("warning: {file}: left unfixed {site}"));
                }
                for growth in &report.growth {
                    let (waves, fewer) = growth.waves_per_simd;
                    if fewer < waves {
                        let (kernel, (old, new)) = (&growth.kernel, growth.vector_registers);
                        message(format_args!(
                            "note: {file}: {kernel} grows from {old} to {new} vector registers, so a SIMD holds {fewer} waves, not {waves}"
                        ));
                    }
                }
                self.bytes += size;
                self.count(report);
            }
            Err(error) => {
                if let Some(Error::Refused(refusals)) = error.downcast_ref() {
                    for refusal in refusals {
                        message(format_args!("error: {file}: refused {refusal}"));
                    }
                    self.refused += 1;
                    self.refusals += refusals.len();
                    self.status = self.status.max(Status::Findings);
                } else {
                    message(format_args!("error: {file}: {error:#}"));
                    self.failed += 1;
                    self.status = Status::Trouble;
                }
            }
        }
    }

    fn count(&mut self, report: &Report) {
        if !report.rules_apply {
            self.passed.entry(report.target.name()).or_insert((report.target, 0)).1 += 1;
        } else if report.changed {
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
            ("passed through", self.passed.values().map(|(_, count)| count).sum()),
            ("refused", self.refused),
        ]);
        let others = tally([("copied", self.copied), ("failed", self.failed)]);
        // The error lines say it all.
        if objects.is_none() && self.copied == 0 && self.failed > 0 {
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
        for (name, (target, count)) in &self.passed {
            let sets: Vec<_> = target.rule_sets().iter().map(|set| set.name).collect();
            let advice = match sets.as_slice() {
                [] => "which has no rules".to_owned(),
                sets => {
                    format!("to which no chosen rule applies; these sets do: {}", sets.join(", "))
                }
            };
            row("passed", format_args!("{count} for {name}, {advice}"));
        }
        let (megabytes, seconds) = (self.bytes as f64 / 1e6, elapsed.as_secs_f64());
        let rate = megabytes / seconds;
        row("speed", format_args!("{megabytes:.3} MB in {seconds:.3} s, {rate:.0} MB/s"));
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
