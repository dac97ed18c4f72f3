//! The processors that this build knows.

use std::fmt;

use gfxpatch_isa::scan::Walker;
use gfxpatch_isa::{Instruction, Isa, WaveSize};

use crate::machine::{Banks, ComputeUnit, DescriptorLayout};
use crate::rules::{Rule, RuleBook, RuleSet};
use crate::timing::Timing;

/// A processor, or a generic target that stands for several.
pub struct Target {
    pub(crate) name: &'static str,
    pub(crate) family: &'static str,
    pub(crate) machine: u8,
    pub(crate) isa: &'static Isa,
    #[doc(hidden)]
    pub descriptor: &'static DescriptorLayout,
    /// Absent if the spec does not give the processor's resources.
    #[doc(hidden)]
    pub compute_unit: Option<ComputeUnit>,
    /// Absent if the spec has no rule for this instruction set.
    #[doc(hidden)]
    pub book: Option<&'static RuleBook>,
    /// Absent if the spec has neither hazards nor async marks for it.
    #[doc(hidden)]
    pub timing: Option<&'static Timing>,
    pub(crate) sets: &'static [&'static RuleSet],
}

impl Target {
    /// Every target of the enabled cargo features.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        crate::generated::TARGETS.iter().copied().flatten()
    }

    /// Finds a target by its name, in either letter case.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|target| target.name.eq_ignore_ascii_case(name))
    }

    /// Finds the target of a code object.
    pub fn of(code_object: &[u8]) -> Result<&'static Self, gfxpatch_object::Error> {
        let machine = gfxpatch_object::machine_number(code_object)?;
        let found = Self::all().find(|target| target.machine == machine);
        found.ok_or(gfxpatch_object::Error::UnknownTarget { machine })
    }

    /// The name that compilers use.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The cargo feature that brings this target in.
    pub fn family(&self) -> &'static str {
        self.family
    }

    /// The machine number in the low byte of a code object's ELF flags.
    pub fn machine(&self) -> u8 {
        self.machine
    }

    /// The instruction set.
    pub fn isa(&self) -> &'static Isa {
        self.isa
    }

    /// The wave size that compilers use unless they are told otherwise.
    pub fn default_wave(&self) -> WaveSize {
        self.isa.waves.first().copied().unwrap_or(WaveSize::Wave32)
    }

    /// The VGPR banks that an instruction selects, two bits for each bank slot. They are
    /// zero if it takes them from a register.
    pub fn banks_set_by(&self, instruction: &Instruction) -> Option<u8> {
        let role = (self.book?.machine.role)(instruction).ok()??;
        Some(Banks::set_by(role)?.mode().unwrap_or(0))
    }

    /// Finds where instructions start without decoding them. Only a target with rules has one.
    #[doc(hidden)]
    pub fn walker(&self) -> Option<Walker> {
        Some(Walker::new(self.book?.machine.scan))
    }

    /// The rule sets that apply to this processor.
    pub fn rule_sets(&self) -> &'static [&'static RuleSet] {
        self.sets
    }

    /// The rules of those sets, in the order in which they are tried.
    pub fn rules(&self) -> impl Iterator<Item = &'static Rule> + use<> {
        let (rules, mask) = (self.book.map_or(&[][..], |book| book.rules), self.rules_of(|_| true));
        (0..).zip(rules).filter(move |(index, _)| mask >> index & 1 == 1).map(|(_, rule)| rule)
    }

    /// The rules of some sets, as a mask.
    #[doc(hidden)]
    pub fn rules_of(&self, is_chosen: impl Fn(&RuleSet) -> bool) -> u128 {
        self.sets.iter().filter(|set| is_chosen(set)).fold(0, |mask, set| mask | set.mask)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
