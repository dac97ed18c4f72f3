//! Address builders: a read of the PC, and the additions that turn it into another address.

use gfxpatch_isa::{Flow, Instruction, Slot, Value};

use super::{Function, Program};
use crate::machine::{Role, Scalars, size_of};

/// How many instructions after the read of the PC are searched. Compilers keep the parts adjacent.
const WINDOW: usize = 64;

#[derive(Debug, Clone)]
pub struct Builder {
    /// The instruction that reads the PC.
    pub address: u64,
    /// The value that it reads.
    pub base: u64,
    pub target: u64,
    /// The additions, which hold `target - base` between them.
    pub steps: Vec<Step>,
    /// The end of the last one.
    pub end: u64,
    pub registers: Scalars,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub address: u64,
    pub instruction: Instruction,
    /// The operand that holds the constant.
    pub slot: Slot,
    pub part: Part,
}

/// Which bits of the distance a constant holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Whole,
    Low,
    High,
}

impl Program<'_> {
    /// Follows the read of the PC at `address` through straight-line code. Labels are not looked at.
    pub(super) fn follow_builder(&self, function: &Function, address: u64) -> Option<Builder> {
        let mut code = self.instructions(function, address).take(WINDOW);
        let (_, read) = code.next()?;
        let Value::Register(pair) = read.operand(0)?.value else { return None };
        let (registers, base) = (Scalars::of_register(pair), address + size_of(&read));
        let (low, high) = (Scalars::range(pair.index, 1), Scalars::range(pair.index + 1, 1));
        let (mut steps, mut distance) = (Vec::new(), 0u64);
        for (at, instruction) in code {
            let (reads, writes) = Scalars::used_by(&instruction);
            let carry_is_lost = !steps.is_empty() && writes_condition(&instruction);
            if instruction.flow() != Flow::Next {
                return None;
            }
            if !registers.meets(reads | writes) && !carry_is_lost {
                continue;
            }
            let (part, onto) = match (self.role(&instruction)?, steps.is_empty()) {
                (Role::ExtendsAddress, true) if reads | writes == high => continue,
                (Role::Adds, true) => (Part::Whole, registers),
                (Role::AddsLow, true) => (Part::Low, low),
                (Role::AddsHigh, false) => (Part::High, high),
                _ => return None,
            };
            let (slot, constant) = added_constant(&instruction, onto)?;
            steps.push(Step { address: at, instruction, slot, part });
            distance |= match part {
                Part::Whole => constant as u64,
                Part::Low => u64::from(constant as u32),
                Part::High => (constant as u64) << 32,
            };
            if part != Part::Low {
                let (target, end) = (base.wrapping_add(distance), at + size_of(&instruction));
                return Some(Builder { address, base, target, steps, end, registers });
            }
        }
        None
    }

    /// The next instruction in straight-line code that touches a builder's result, if it reads it.
    pub(super) fn first_reader(
        &self,
        function: &Function,
        builder: &Builder,
    ) -> Option<(u64, Instruction)> {
        for (address, instruction) in self.instructions(function, builder.end).take(WINDOW) {
            let (reads, writes) = Scalars::used_by(&instruction);
            if reads.meets(builder.registers) {
                return Some((address, instruction));
            }
            if writes.meets(builder.registers) || instruction.flow() != Flow::Next {
                break;
            }
        }
        None
    }
}

fn writes_condition(instruction: &Instruction) -> bool {
    let mut writes = false;
    instruction.for_each_register(|register, access, _| {
        writes |=
            register.file == gfxpatch_isa::File::Condition && access != gfxpatch_isa::Access::Read;
    });
    writes
}

/// The constant of `registers = registers + constant`, with the sources in either order.
fn added_constant(addition: &Instruction, registers: Scalars) -> Option<(Slot, i64)> {
    let value = |index| addition.operand(index).map(|operand| operand.value);
    let holds = |index| value(index).map(Scalars::of) == Some(registers);
    let constant = [(1, 2), (2, 1)].into_iter().find(|&(kept, _)| holds(0) && holds(kept))?.1;
    Some((Slot::Operand(constant), value(constant)?.integer()?))
}
