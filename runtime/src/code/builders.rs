//! PC-relative addresses whose distance layout can change.

use std::ops::RangeInclusive;

use gfxpatch_isa::{Instruction, Slot};

/// A read of the PC, and the constants that are first added to it.
#[derive(Debug, Clone)]
pub struct Builder {
    /// The instruction that reads the PC.
    pub address: u64,
    /// The value that it reads.
    pub base: u64,
    pub target: u64,
    /// The constants, which hold `target - base` between them. They lie in the same function.
    pub steps: Vec<Step>,
    /// The distances that its kind of arithmetic can cover.
    pub reach: RangeInclusive<i64>,
    /// Whether only jumps and calls inside its unit take the result, so that it moves with its target.
    pub is_branch: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub address: u64,
    pub instruction: Instruction,
    /// The operand that holds the constant.
    pub slot: Slot,
    pub part: Part,
    /// What the instruction adds to the constant.
    pub bias: i64,
}

/// Which bits of the distance a constant holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Whole,
    /// The whole of it, negated.
    Negated,
    Low,
    High,
}
