//! Address builders: a read of the PC, and the additions that turn it into another address.

use std::ops::RangeInclusive;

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
    /// The distances that its kind of arithmetic can cover.
    pub reach: RangeInclusive<i64>,
    /// Whether a jump takes the result at once.
    pub is_branch: bool,
    /// That jump, or else the last step.
    pub used_at: u64,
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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Whole,
    /// The whole of it, negated.
    Negated,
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
        let (mut steps, mut distance, mut offset) = (Vec::new(), 0u64, None);
        let mut subtracts = false;
        for (at, instruction) in code {
            let (reads, writes) = Scalars::used_by(&instruction);
            let role = self.role(&instruction);
            if instruction.flow() != Flow::Next {
                return None;
            }
            let carry_is_lost = !steps.is_empty() && writes.meets(Scalars::CONDITION);
            if !registers.meets(reads | writes) && !carry_is_lost {
                offset = Offset::after(offset, at, instruction, role);
                continue;
            }
            let (part, onto) = match (role?, steps.is_empty(), subtracts) {
                (Role::ExtendsAddress, true, _) if reads | writes == high => continue,
                (Role::Adds, true, _) => (Part::Whole, registers),
                (Role::Subtracts, true, _) => (Part::Negated, registers),
                (Role::AddsLow | Role::SubtractsLow, true, _) => (Part::Low, low),
                (Role::AddsHigh, false, false) | (Role::SubtractsHigh, false, true) => {
                    (Part::High, high)
                }
                _ => return None,
            };
            subtracts |= matches!(role, Some(Role::SubtractsLow | Role::Subtracts));
            let slot = other_source(&instruction, onto, !subtracts)?;
            let (value, mut step) =
                (instruction.get(slot), Step { address: at, instruction, slot, part, bias: 0 });
            let constant = match offset
                .filter(|held| part == Part::Low && held.register == Scalars::of(value))
            {
                Some(held) if held.is_magnitude == subtracts && (!subtracts || held.value < 0) => {
                    step = held.step;
                    held.value.into()
                }
                _ if part == Part::Negated => {
                    -value.integer().filter(|&back| back > 0 && back <= i32::MAX.into())?
                }
                _ if subtracts => {
                    value.integer().filter(|&zero| zero == 0 && part == Part::High).map(|_| -1)?
                }
                _ => value.integer()?,
            };
            if !(subtracts && part == Part::High) {
                steps.push(step);
            }
            distance |= match part {
                Part::Whole | Part::Negated => constant as u64,
                Part::Low => u64::from(constant as u32),
                Part::High => (constant as u64) << 32,
            };
            if part != Part::Low {
                let (target, end) = (base.wrapping_add(distance), at + size_of(&instruction));
                let reach = if subtracts { -i64::from(i32::MAX)..=-1 } else { i64::MIN..=i64::MAX };
                return Some(Builder {
                    address,
                    base,
                    target,
                    steps,
                    end,
                    registers,
                    reach,
                    is_branch: false,
                    used_at: at,
                });
            }
        }
        None
    }

    /// The next instruction in straight-line code that touches a builder's result, if it reads it.
    pub fn first_reader(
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

/// A distance that is made in a register of its own, as kernel generators do for long branches.
#[derive(Clone, Copy)]
struct Offset {
    register: Scalars,
    step: Step,
    value: i32,
    /// Whether the register now holds the magnitude of `value`.
    is_magnitude: bool,
}

impl Offset {
    fn after(
        before: Option<Self>,
        address: u64,
        instruction: Instruction,
        role: Option<Role>,
    ) -> Option<Self> {
        let (reads, writes) = Scalars::used_by(&instruction);
        let register = writes - Scalars::CONDITION;
        let constants = [1, 2].map(|index| instruction.get(Slot::Operand(index)).integer());
        match (role, constants, before) {
            (Some(Role::AddsOffsets), [Some(constant), Some(bias)], _) => {
                let step =
                    Step { address, instruction, slot: Slot::Operand(1), part: Part::Low, bias };
                Some(Self {
                    register,
                    step,
                    value: constant.wrapping_add(bias) as i32,
                    is_magnitude: false,
                })
            }
            (Some(Role::TakesMagnitude), _, Some(held))
                if held.register == reads && held.register == register =>
            {
                Some(Self { is_magnitude: true, ..held })
            }
            _ => before.filter(|held| !held.register.meets(reads | writes)),
        }
    }
}

/// The other source of `registers = registers + other`. If it `commutes`, that may come first.
fn other_source(instruction: &Instruction, registers: Scalars, commutes: bool) -> Option<Slot> {
    let holds = |index| Scalars::of(instruction.get(Slot::Operand(index))) == registers;
    let other = if holds(1) { Some(2) } else { (commutes && holds(2)).then_some(1) };
    other.filter(|_| holds(0)).map(Slot::Operand)
}
