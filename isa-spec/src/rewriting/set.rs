//! `sets/*.ron`: rules that are chosen together.

use serde::Deserialize;

use super::rule::Written;
use crate::Diagnostics;
use crate::source::Pairs;

/// A named list of rules.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSet {
    /// The name that options use.
    pub name: &'static str,
    /// What it is for, in one line.
    pub summary: &'static str,
    /// Whether it runs when no rule is named.
    #[serde(default, rename = "default")]
    pub is_default: bool,
    /// Whether `check` reports the sites of its rules.
    #[serde(default, rename = "checked")]
    pub is_checked: bool,
    /// Where it applies. Without a list, that is the folder and all that extend it.
    processors: Option<Vec<&'static str>>,
    /// Its rules, in the order in which they are tried.
    pub rules: Vec<&'static str>,
    /// Those of them that only some processors have.
    #[serde(default, borrow)]
    only: Pairs<&'static str, Vec<&'static str>>,
    /// A metadata key, and the text that it gets.
    pub tag: Option<(&'static str, &'static str)>,
    /// When AMD's interface asks for it.
    pub hotswap: Option<Hotswap>,
    /// Where it runs at load time.
    pub agents: Option<Agents>,
}

/// The HSA agents that need a set.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agents {
    /// The processor in the name of the agent's first ISA.
    #[serde(borrow)]
    pub names: Vec<&'static str>,
    /// Its ASIC revision. Without a list, any.
    pub revisions: Option<Vec<u32>>,
}

/// The conditions under which a hotswap request selects a set.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename = "Request")]
pub struct Hotswap {
    /// The feature of an ISA name that marks the stepping.
    #[serde(borrow)]
    pub feature: Option<&'static str>,
    /// Its state in the source's name.
    pub source: Option<bool>,
    /// Its state in the target's name.
    pub target: Option<bool>,
    /// An option of the request.
    pub option: Option<&'static str>,
}

impl RuleSet {
    /// Whether it applies to a processor of its folder.
    pub fn applies_to(&self, processor: &str) -> bool {
        self.processors.as_ref().is_none_or(|names| names.contains(&processor))
    }

    /// The only processors that have one of its rules, if not all do.
    pub fn only_for(&self, rule: &str) -> Option<&[&'static str]> {
        self.only.iter().find(|entry| entry.0 == rule).map(|entry| &entry.1[..])
    }

    /// The rules that a processor has.
    pub fn rules_for(&self, processor: &str) -> Vec<&'static str> {
        let has = |rule: &&str| self.only_for(rule).is_none_or(|names| names.contains(&processor));
        self.rules.iter().copied().filter(has).collect()
    }

    pub(super) fn check(
        &self,
        rules: &[Written],
        processors: &[&str],
        diagnostics: &mut Diagnostics,
    ) {
        diagnostics.require_unique("rule", self.rules.iter().copied());
        for name in self.rules.iter().filter(|&&name| !rules.iter().any(|rule| rule.name == name)) {
            diagnostics.unknown("rule", name, rules.iter().map(|rule| rule.name));
        }
        for (name, _) in self.only.iter().filter(|entry| !self.rules.contains(&entry.0)) {
            diagnostics.unknown("rule of this set", name, self.rules.iter().copied());
        }
        let agents = self.agents.iter().map(|agents| &agents.names);
        let lists = self.processors.iter().chain(agents).chain(self.only.iter().map(|it| &it.1));
        for name in lists.flatten().filter(|name| !processors.contains(name)) {
            diagnostics.unknown("processor", name, processors.iter().copied());
        }
    }
}
