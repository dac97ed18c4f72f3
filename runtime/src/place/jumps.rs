//! Encodes the branches and addresses that placement adds or refits.

use gfxpatch_isa::{File, Instruction, MAX_WORDS, Register, Value, WaveSize};

use crate::analysis::Scratch;
use crate::code::{Part, Step};
use crate::machine::{Machine, Reason, Scalars, Sequence, WORD, size_of};

impl Machine {
    /// The short `branch` at `from`, aimed at `to`. `None` if that is out of reach.
    pub(super) fn refit(&self, branch: u32, from: u64, to: u64) -> Option<u32> {
        let (distance, mut words) = (to.wrapping_sub(from + WORD) as i64, [branch; MAX_WORDS]);
        self.branch_offset.put(&mut words, (distance / WORD as i64) as u32);
        (-self.reach()..self.reach()).contains(&distance).then_some(words[0])
    }

    /// An unconditional short branch.
    pub(super) fn short_jump(&self, from: u64, to: u64) -> Option<u32> {
        self.refit(self.jump, from, to)
    }

    /// A short branch reaches `-reach..reach` bytes from its end.
    pub(super) fn reach(&self) -> i64 {
        (WORD as i64) << (self.branch_offset.width - 1)
    }

    /// The most that [`Self::far_jump`] takes.
    pub(super) fn far_jump_size(&self, needs_drain: bool) -> u64 {
        let pair = Scratch {
            register: Register::new(File::Scalar, 0, 2),
            needs_drain,
            demand: Default::default(),
        };
        self.far_jump(pair, i32::MAX as u64 - 64, 0).map_or(1, |words| words.len() as u64) * WORD
    }

    /// Whether a long jump would overwrite the condition code while that is among the `live`.
    pub fn far_jump_harms(&self, live: impl Fn() -> Scalars) -> bool {
        let mut sequence = Sequence::new(self.isa, WaveSize::Wave64);
        _ = (self.long_jump)(Value::Register(Register::new(File::Scalar, 0, 2)), 0, &mut sequence);
        let mut writes = sequence.items.iter().map(|item| Scalars::used_by(&item.instruction).1);
        writes.any(|written| written.meets(Scalars::CONDITION)) && live().meets(Scalars::CONDITION)
    }

    /// A jump of any reach, that starts at `from`.
    pub(super) fn far_jump(&self, pair: Scratch, from: u64, to: u64) -> Result<Vec<u32>, Reason> {
        let mut sequence = Sequence::new(self.isa, WaveSize::Wave64);
        if pair.needs_drain {
            (self.drain)(&mut sequence)?;
        }
        let start = from + sequence.words().count() as u64 * WORD;
        (self.long_jump)(
            Value::Register(pair.register),
            to.wrapping_sub(start) as i64,
            &mut sequence,
        )?;
        Ok(sequence.words().collect())
    }
}

/// A builder's addition with its share of `distance`. It keeps its size unless `wide`, and is `None`
/// if the constant does not fit then.
pub fn rebuild_step(step: &Step, distance: i64, wide: bool) -> Option<Instruction> {
    let share = match step.part {
        Part::Whole => distance,
        Part::Negated => distance.wrapping_neg(),
        Part::Low => (distance.wrapping_sub(step.bias) as i32).into(),
        Part::High => distance >> 32,
    };
    let value = match (step.instruction.get(step.slot), step.part) {
        (Value::Literal64(_), _) => Value::Literal64(share as u64),
        (_, Part::Whole) if wide => Value::Literal64(share as u64),
        // How a 32-bit literal is extended depends on the opcode, so bit 31 stays clear.
        (Value::Literal(_), Part::Whole | Part::Negated) => {
            Value::Literal(i32::try_from(share).ok()?.try_into().ok()?)
        }
        (Value::Literal(_), _) => Value::Literal(share as u32),
        _ if wide => Value::Literal(share as u32),
        _ => Value::Immediate(share),
    };
    let mut instruction = step.instruction;
    instruction.set(step.slot, value).ok()?;
    (wide || size_of(&instruction) == size_of(&step.instruction)).then_some(instruction)
}
