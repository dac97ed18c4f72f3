//! Rules, rule sets, and the roles that bind the engine's vocabulary to instructions.

pub mod case;
pub mod expression;
pub mod function;
pub mod machine;
pub mod neighbours;
pub mod pattern;
pub mod rule;
mod set;
pub(crate) mod table;
pub mod template;

use gfxpatch_isa::Isa;

use crate::{Diagnostics, Folder};
use machine::Machine;
use rule::Rule;
pub use set::{Hotswap, RuleSet};

/// The runtime keeps a bit for each rule in one integer.
const MOST_RULES: usize = 128;

/// Everything that a folder says about rewriting.
pub struct Rewriting {
    /// The roles.
    pub machine: Machine,
    /// The sets that apply to some processor of the folder.
    pub sets: Vec<RuleSet>,
    /// Their rules, in the order in which the sets first name them.
    pub rules: Vec<Rule>,
}

impl Rewriting {
    /// `None` if no set applies to the folder's processors, or after a fault.
    pub(crate) fn lower(
        folder: &Folder,
        all_processors: &[&str],
        isa: &'static Isa,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let faults = diagnostics.count();
        let written = folder.inherited("rules", diagnostics, |rule: &rule::Written| rule.name);
        let mut sets = folder.inherited("sets", diagnostics, |set: &RuleSet| set.name);
        if diagnostics.count() > faults {
            return None;
        }
        for set in &sets {
            set.check(&written, all_processors, diagnostics);
        }
        // A folder drops an inherited rule by leaving it out of its sets.
        let own_files = folder.layers("rules").pop().unwrap_or_default();
        let is_own = |rule: &&rule::Written| {
            own_files
                .iter()
                .any(|file| file.text.as_bytes().as_ptr_range().contains(&rule.name.as_ptr()))
        };
        let own = written.iter().filter(is_own);
        for rule in own.filter(|rule| !sets.iter().any(|set| set.rules.contains(&rule.name))) {
            let message = format!("rule `{}` is in no set, so it never runs", rule.name);
            diagnostics.error(rule.name, message).help("name it in a file under `sets/`");
        }
        sets.retain(|set| folder.processors.iter().any(|processor| set.applies_to(processor.name)));
        let machine = Machine::lower(folder, sets.first()?.name, isa, diagnostics);

        let mut names: Vec<&str> = Vec::new();
        for &name in sets.iter().flat_map(|set| &set.rules) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let chosen = names.iter().filter_map(|&name| written.iter().find(|rule| rule.name == name));
        let rules: Vec<_> = chosen.map(|rule| Rule::lower(rule, isa, diagnostics)).collect();
        if let Some(rule) = rules.get(MOST_RULES) {
            diagnostics.error(rule.name, format!("a target can have at most {MOST_RULES} rules"));
        }
        for set in &sets {
            rule::check_shadowing(
                rules.iter().filter(|rule| set.rules.contains(&rule.name)),
                diagnostics,
            );
        }
        Some(Self { machine: machine?, sets, rules })
    }
}
