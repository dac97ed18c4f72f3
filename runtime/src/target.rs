//! The processors that this build knows.

use gfxpatch_isa::Isa;

/// A processor, or a generic target that stands for several.
pub struct Target {
    pub(crate) name: &'static str,
    pub(crate) family: &'static str,
    pub(crate) machine: u8,
    pub(crate) isa: &'static Isa,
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
}
