//! Rules and rule sets, as the generator compiles them.

mod site;
mod trial;

use std::fmt;

use gfxpatch_isa::Instruction;
pub use site::{Context, Expected, Meets, NO_USES, Need, Reads, Site, UNKNOWN_BANKS, Uses};
pub use trial::Trial;

use crate::machine::{Machine, Reason, Sequence};
use crate::operands::has_special_source;
use crate::timing::Timing;

/// The rules of one instruction set. A mask over them has one bit for each.
pub struct RuleBook {
    pub machine: &'static Machine,
    pub rules: &'static [Rule],
    /// The windows of those rules.
    pub timing: Option<&'static Timing>,
    pub triggers: Triggers,
    /// The rules that match a kernel's entry.
    pub at_entry: u128,
    /// The rules that change or refuse code, and not just descriptors.
    pub changes_code: u128,
    /// Whether an instruction at a kernel's start stays ahead of a prologue.
    pub precedes_prologue: fn(&Instruction) -> Result<bool, Reason>,
}

impl RuleBook {
    /// Those of the `enabled` rules that may match an instruction.
    #[inline]
    pub fn rules_for(&self, instruction: &Instruction, enabled: u128) -> u128 {
        let rules = self.triggers.of(instruction) & enabled;
        match rules & self.triggers.on_sources == 0 || has_special_source(instruction) {
            true => rules,
            false => rules & !self.triggers.on_sources,
        }
    }
}

/// The rules that may match each form.
pub struct Triggers {
    pub masks: &'static [u128],
    /// Indexes into `masks`. No rule matches a later form.
    pub by_form: &'static [u16],
    /// The rules that match nothing but special source operands.
    pub on_sources: u128,
}

impl Triggers {
    #[inline(always)]
    pub fn of(&self, instruction: &Instruction) -> u128 {
        let row = self.by_form.get(usize::from(instruction.form().0));
        row.map_or(0, |&row| self.masks[usize::from(row)])
    }
}

/// One kind of patch.
#[non_exhaustive]
pub struct Rule {
    /// The name that reports and options use.
    pub name: &'static str,
    /// Why the patch is needed, in one line.
    pub reason: &'static str,
    /// Code that shows what it does. Each example is also a test.
    pub examples: &'static [Example],
    #[doc(hidden)]
    pub apply: fn(&Site, &mut Sequence) -> Result<Verdict, Reason>,
}

impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

/// What a rule makes of a site. A refusal is an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    Replace,
    /// Layout is to make this jump anew, with its own instructions.
    Rejump,
    /// The kernel is to get the exact prefetch size.
    FitPrefetch,
}

/// The body of a kernel, and what a rule makes of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Example {
    /// Assembly, one instruction a line.
    pub before: &'static str,
    /// The code afterwards, or a part of the reason for refusing it.
    pub after: Result<&'static str, &'static str>,
}

/// Rules that are chosen together, under one name.
#[derive(Debug)]
#[non_exhaustive]
pub struct RuleSet {
    /// The name that options use.
    pub name: &'static str,
    /// What it is for, in one line.
    pub summary: &'static str,
    /// Whether it runs when no rule is named.
    pub is_default: bool,
    /// Whether `check` reports the sites of its rules.
    pub is_checked: bool,
    /// The names of its rules.
    pub rules: &'static [&'static str],
    /// The same, as a mask over the rules of the instruction set.
    #[doc(hidden)]
    pub mask: u128,
    /// A key of the kernels' metadata, and the text that it gets once the whole set has run. A
    /// kernel without the key does not gain it.
    pub tag: Option<(&'static str, &'static str)>,
    /// When AMD's `hotswap-rewrite` interface asks for it.
    pub hotswap: Option<HotswapRequest>,
    /// The GPUs that need it when code is loaded.
    pub agents: Option<Agents>,
}

/// The HSA agents that need a set.
#[derive(Debug)]
#[non_exhaustive]
pub struct Agents {
    /// The processor in the name of the agent's first ISA.
    pub names: &'static [&'static str],
    /// Its ASIC revision, if that matters.
    pub revisions: Option<&'static [u32]>,
}

/// The conditions under which a hotswap request selects a set. All that are given must hold.
#[derive(Debug)]
#[non_exhaustive]
pub struct HotswapRequest {
    /// The feature of an ISA name that marks the stepping. Where a name lacks it, it counts as on
    /// in the source and off in the target.
    pub feature: Option<&'static str>,
    /// The state of that feature in the source's name.
    pub source: Option<bool>,
    /// Its state in the target's name.
    pub target: Option<bool>,
    /// An option of the request, such as `--strict-mode`.
    pub option: Option<&'static str>,
}
