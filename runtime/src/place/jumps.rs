//! Encodes the branches and addresses that placement adds or refits.

use gfxpatch_isa::{File, Instruction, Register, Value, WaveSize};

use crate::analysis::Scratch;
use crate::code::{Part, Step, offset_operand};
use crate::machine::{Machine, Reason, Sequence, WORD, size_of};

/// `branch`, aimed `distance` bytes from its own start. `None` if that is out of reach.
pub fn refit(mut branch: Instruction, distance: i64) -> Option<Instruction> {
    let words = (distance - size_of(&branch) as i64) / WORD as i64;
    branch.set(offset_operand(&branch)?.0, Value::Immediate(words)).ok()?;
    // The assembler also takes an offset as an unsigned field, which would read back negative.
    (offset_operand(&branch)?.1 == words).then_some(branch)
}

impl Machine {
    fn jump_instruction(&self) -> Option<Instruction> {
        self.isa.decode(&self.jump.to_le_bytes(), WaveSize::Wave64)
    }

    /// An unconditional short branch.
    pub(super) fn short_jump(&self, from: u64, to: u64) -> Option<u32> {
        Some(refit(self.jump_instruction()?, to.wrapping_sub(from) as i64)?.words()[0])
    }

    /// A short branch reaches `-reach..reach` bytes from its end.
    pub(super) fn reach(&self) -> i64 {
        let field = self.jump_instruction().and_then(|jump| jump.operand(0)?.field);
        field.map_or(0, |field| (WORD as i64) << (field.width - 1))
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
        Part::Low => (distance.wrapping_sub(step.bias) as i32).into(),
        Part::High => distance >> 32,
    };
    let value = match (step.instruction.get(step.slot), step.part) {
        (Value::Literal64(_), _) => Value::Literal64(share as u64),
        (_, Part::Whole) if wide => Value::Literal64(share as u64),
        // How a 32-bit literal is extended depends on the opcode, so bit 31 stays clear.
        (Value::Literal(_), Part::Whole) => {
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
