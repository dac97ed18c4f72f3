//! What a rewrite did.

use std::sync::Arc;

use gfxpatch_isa::Instruction;

use crate::{AddressMap, Refusal, Target};

/// The outcome of rewriting one code object.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The processor that the object is for.
    pub target: &'static Target,
    /// False if no chosen rule applies to that processor, so the object was passed through.
    pub rules_apply: bool,
    /// Whether the output differs from the input.
    pub changed: bool,
    /// How many sites each rule fixed. Rules that fixed none are left out.
    pub sites: Vec<(&'static str, usize)>,
    /// Sites that were copied unfixed, because [`Rewriter::allow`] named their rule.
    ///
    /// [`Rewriter::allow`]: crate::Rewriter::allow
    pub allowed: Vec<Refusal>,
    /// How many patches lie out of line, behind a branch.
    pub trampolines: usize,
    /// How many short branches no longer reached, and became long ones.
    pub relaxed_branches: usize,
    /// How many functions have their body at a new address.
    pub moved_functions: usize,
    /// How many descriptors got another prefetch size because a rule asked for the exact one.
    pub prefetch_sizes_set: usize,
    /// The kernels that were given more vector registers or private memory.
    pub growth: Vec<Growth>,
    /// Sections that were emptied, because they described old addresses and could not be updated.
    pub dropped_sections: Vec<String>,
    /// Every patch in address order, if [`Rewriter::record_patches`] asked for them.
    ///
    /// [`Rewriter::record_patches`]: crate::Rewriter::record_patches
    pub patches: Vec<Patch>,
    /// Where the code went, if [`Rewriter::record_addresses`] asked and the rules apply.
    ///
    /// [`Rewriter::record_addresses`]: crate::Rewriter::record_addresses
    pub addresses: Option<AddressMap>,
    /// How much code was added. It is counted only along with [`Self::addresses`].
    pub added: Option<Added>,
}

impl Report {
    pub(crate) fn new(target: &'static Target) -> Self {
        Self {
            target,
            rules_apply: false,
            changed: false,
            sites: Vec::new(),
            allowed: Vec::new(),
            trampolines: 0,
            relaxed_branches: 0,
            moved_functions: 0,
            prefetch_sizes_set: 0,
            growth: Vec::new(),
            dropped_sections: Vec::new(),
            patches: Vec::new(),
            addresses: None,
            added: None,
        }
    }
}

/// One line, such as "rewritten, 2 RULE".
impl std::fmt::Display for Report {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match (self.rules_apply, self.changed) {
            (false, _) => "passed through",
            (true, false) => "unchanged",
            (true, true) => "rewritten",
        })?;
        self.sites.iter().try_for_each(|(rule, count)| write!(formatter, ", {count} {rule}"))
    }
}

/// What the patches and their jumps add to the code, less what they replace. Padding does not count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Added {
    /// The bytes of instructions.
    pub bytes: i64,
    /// The number of instructions.
    pub instructions: i64,
}

/// One instruction and its replacement.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Patch {
    /// The symbol of the function that holds the site, or else the section's name. It is text from
    /// the input, so escape it before it reaches a terminal.
    pub function: Arc<str>,
    /// The site's address in the input.
    pub address: u64,
    /// The first rule that changed the site.
    pub rule: &'static str,
    /// The instruction that stood there. A prologue replaces none.
    pub before: Option<Instruction>,
    /// The instructions that run in its place.
    pub after: Vec<Instruction>,
}

/// What a kernel was given for the scratch registers of its patches. Each pair is before and after.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Growth {
    /// The kernel's symbol.
    pub kernel: Arc<str>,
    /// The vector registers that each wave is allocated.
    pub vector_registers: (u16, u16),
    /// How many waves those registers leave room for. If it drops, the patch costs occupancy.
    pub waves_per_simd: (u16, u16),
    /// The private memory of each lane.
    pub private_bytes: (u32, u32),
}
