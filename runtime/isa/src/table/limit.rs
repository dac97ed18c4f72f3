//! The limits that tie the fields of an instruction together.

use crate::{Field, WaveSize};

/// One thing that the instances of some forms must keep to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limit {
    /// Its name in the spec. One entry there may give several rows.
    pub name: &'static str,
    /// What it demands, for messages.
    pub reason: &'static str,
    /// It holds only for instructions that pass all of these.
    pub when: &'static [Test],
    /// What it demands of them.
    pub rule: Rule,
}

/// What a [`Limit`] demands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    /// That there be no such instruction.
    Never,
    /// This wave size.
    Wave(WaveSize),
    /// Few different scalar registers, specials and literals among the sources.
    ConstantBus {
        /// How many.
        most: u8,
        /// The implicit registers that count, as a mask over [`super::Registers::implicit`].
        implicit: u8,
        /// The codes that do not count.
        free: &'static [u8],
    },
    /// That the halves of a dual instruction read each source from a different VGPR bank.
    Banks {
        /// How many banks there are for each source.
        banks: [u8; 3],
        /// Whether both may read the very same registers.
        may_share: bool,
    },
    /// That the destinations of a dual instruction do not overlap.
    DistinctResults,
    /// That these rows of [`super::Isa::operands`] name the same registers, or none in common.
    SameOrApart([u16; 2]),
}

/// A question about one slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Test {
    /// What is asked about.
    pub subject: Subject,
    /// The first and the last number of each range that passes.
    pub among: &'static [(u32, u32)],
    /// Whether all other numbers pass instead.
    pub negated: bool,
}

/// Where a [`Test`] gets its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    /// These bits.
    Field(Field),
    /// The code of what this row of [`super::Isa::operands`] holds, or one of the constants below.
    Operand(u16),
}

impl Subject {
    /// The first vector register.
    pub const VECTORS: u32 = 256;
    /// The first accumulator.
    pub const ACCUMULATORS: u32 = 512;
    /// An operand that is switched off.
    pub const OFF: u32 = 768;
}
