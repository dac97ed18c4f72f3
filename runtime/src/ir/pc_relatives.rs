//! PC-relative addresses whose distance layout can change.

use std::ops::RangeInclusive;

use gfxpatch_isa::{Instruction, Slot, Value};
use gfxpatch_targets::machine::size_of;

/// A read of the PC, and the constants that are first added to it.
#[derive(Debug, Clone)]
pub struct PcRelativeAddress {
    /// The instruction that reads the PC.
    pub address: u64,
    /// The value that it reads.
    pub base: u64,
    pub target: u64,
    /// The constants, which hold `target - base` between them. They lie in the same function.
    pub steps: Vec<Step>,
    /// The distances that its kind of arithmetic can cover.
    pub reach: RangeInclusive<i64>,
    pub aim: Aim,
}

/// What the result must be once the code has moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// The same number.
    Number,
    /// A pointer to the same function or data.
    Pointer,
    /// As far as before from this instruction of its group, to which it leads after any further sums.
    Label(u64),
}

impl PcRelativeAddress {
    /// Its new result, given where a label now lies and what a pointer has become.
    pub fn new_target(&self, label: impl Fn(u64) -> u64, pointer: impl Fn(u64) -> u64) -> u64 {
        match self.aim {
            Aim::Number => self.target,
            Aim::Pointer => pointer(self.target),
            Aim::Label(old) => label(old).wrapping_add(self.target.wrapping_sub(old)),
        }
    }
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

/// One addition of a PC-relative address, with its part of `distance`. It keeps its size unless
/// `wide`, and is `None` if the constant does not fit then.
pub fn rebuild_step(step: &Step, distance: i64, wide: bool) -> Option<Instruction> {
    let shard = match step.part {
        Part::Whole => distance,
        Part::Negated => distance.wrapping_neg(),
        Part::Low => (distance.wrapping_sub(step.bias) as i32).into(),
        Part::High => distance >> 32,
    };
    let value = match (step.instruction.get(step.slot), step.part) {
        (Value::Literal64(_), _) => Value::Literal64(shard as u64),
        (_, Part::Whole) if wide => Value::Literal64(shard as u64),
        // How a 32-bit literal is extended depends on the opcode, so bit 31 stays clear.
        (Value::Literal(_), Part::Whole | Part::Negated) => {
            Value::Literal(i32::try_from(shard).ok()?.try_into().ok()?)
        }
        (Value::Literal(_), _) => Value::Literal(shard as u32),
        _ if wide => Value::Literal(shard as u32),
        _ => Value::Immediate(shard),
    };
    let mut instruction = step.instruction;
    instruction.set(step.slot, value).ok()?;
    (wide || size_of(&instruction) == size_of(&step.instruction)).then_some(instruction)
}
