//! `sets/*.ron`: rules that are chosen together.

use serde::Deserialize;

use super::rule::Written;
use crate::Diagnostics;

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
        let agents = self.agents.iter().map(|agents| &agents.names);
        for name in
            self.processors.iter().chain(agents).flatten().filter(|name| !processors.contains(name))
        {
            diagnostics.unknown("processor", name, processors.iter().copied());
        }
    }
}
