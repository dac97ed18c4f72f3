//! The list of deliberate differences from LLVM, and the tally of those that are not on it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use gfxpatch_isa::WaveSize;
use regex_lite::Regex;
use serde::Deserialize;
use xtask_support::workspace;

use super::hex;

pub const FILE: &str = "isa-spec/llvm-differences.ron";

/// The ways in which the two sides can differ. The list's header explains them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Check {
    RoundTrip,
    Rejected,
    Accepted,
    Words,
    Undecoded,
    Text,
    Unconfirmed,
    Missing,
    Unnamed,
    Ignored,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    reason: String,
    checks: Vec<Check>,
    #[serde(default)]
    on: Vec<String>,
    #[serde(default)]
    not_on: Vec<String>,
    #[serde(default)]
    ours: String,
    #[serde(default)]
    other: String,
    /// The default samples need not meet it.
    #[serde(default)]
    is_rare: bool,
}

struct Difference {
    entry: Entry,
    /// For our text and the other side's answer.
    patterns: [Regex; 2],
    seen: bool,
}

pub struct Differences(Vec<Difference>);

/// The findings for one processor and wave size.
pub struct Report<'a> {
    differences: &'a mut Differences,
    processor: &'a str,
    /// The processor's spec folder, and those that it extends.
    folders: &'a [&'a str],
    instances: usize,
    /// How many of them both assemblers reject.
    illegal: usize,
    listed: usize,
    /// By check and mnemonic.
    unlisted: BTreeMap<(Check, String), Vec<String>>,
}

impl Differences {
    pub fn load(folders: &[&str]) -> Result<Self> {
        let text = std::fs::read_to_string(workspace().join(FILE)).context(FILE)?;
        let entries: Vec<Entry> = ron::from_str(&text).context(FILE)?;
        let differences = entries.into_iter().map(|entry| {
            let compile =
                |pattern: &str| Regex::new(pattern).with_context(|| format!("{FILE}: {pattern}"));
            let mut named = entry.on.iter().chain(&entry.not_on);
            if let Some(name) = named.find(|name| !folders.contains(&name.as_str())) {
                bail!("{FILE}: there is no spec folder `{name}`");
            }
            Ok(Difference {
                patterns: [compile(&entry.ours)?, compile(&entry.other)?],
                entry,
                seen: false,
            })
        });
        differences.collect::<Result<_>>().map(Self)
    }

    pub fn report<'a>(&'a mut self, processor: &'a str, folders: &'a [&'a str]) -> Report<'a> {
        Report {
            differences: self,
            processor,
            folders,
            instances: 0,
            illegal: 0,
            listed: 0,
            unlisted: BTreeMap::new(),
        }
    }

    /// Fails if an entry excused nothing, so that the list cannot outlive its reasons.
    pub fn require_all_seen(&self) -> Result<()> {
        let stale: Vec<_> = self
            .0
            .iter()
            .filter(|difference| !difference.seen && !difference.entry.is_rare)
            .map(|difference| &*difference.entry.reason)
            .collect();
        ensure!(
            stale.is_empty(),
            "{FILE} lists differences that did not occur:\n{}",
            stale.join("\n")
        );
        Ok(())
    }
}

impl Report<'_> {
    pub fn count_instance(&mut self, is_illegal: bool) {
        self.instances += 1;
        self.illegal += usize::from(is_illegal);
    }

    pub fn add(&mut self, check: Check, ours: &str, words: &[u32], other: &str) {
        let is_inherited = |name: &String| self.folders.contains(&name.as_str());
        let applies = |difference: &&mut Difference| {
            let Difference { entry: Entry { checks, on, not_on, .. }, patterns, .. } = difference;
            let fits = |(pattern, text): (&Regex, &str)| {
                pattern.as_str().is_empty() || pattern.is_match(text)
            };
            checks.contains(&check)
                && (on.is_empty() || on.iter().any(is_inherited))
                && !not_on.iter().any(is_inherited)
                && patterns.iter().zip([ours, other]).rev().all(fits)
        };
        if let Some(difference) = self.differences.0.iter_mut().find(applies) {
            difference.seen = true;
            self.listed += 1;
            return;
        }
        let mnemonic =
            ours.split_whitespace().chain(other.split_whitespace()).next().unwrap_or_default();
        self.unlisted
            .entry((check, mnemonic.to_owned()))
            .or_default()
            .push(format!("{check:?}: [{}] {ours} <> {other}", hex(words)));
    }

    /// Prints the unlisted differences and a summary, and gives their number.
    pub fn print(self, wave: WaveSize, confirmed: usize, all: bool) -> usize {
        let shown = self
            .unlisted
            .values()
            .flat_map(|lines| lines.iter().take(if all { usize::MAX } else { 1 }));
        shown.for_each(|line| println!("{} {line}", self.processor));
        let unlisted = self.unlisted.values().map(Vec::len).sum();
        eprintln!(
            "{} {wave:?}: {confirmed} forms confirmed by {} instances, of which both reject {}; {} listed differences, {unlisted} unlisted",
            self.processor, self.instances, self.illegal, self.listed
        );
        unlisted
    }
}
