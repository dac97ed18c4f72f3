//! The slots that are no more than a run of bits, for code that is generated to use them directly.

use crate::operand::FIRST_VECTOR;
use crate::table::{Form, Kind, OperandSpec};
use crate::{Bits, Instruction, Slot, Words};

/// How a slot holds its usual kind of value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plain {
    /// An unsigned number.
    Number(Bits),
    /// A tuple of vector registers.
    Vector {
        /// The field.
        bits: Bits,
        /// What the field holds for the first vector register. Less means another kind of value.
        first: u32,
        /// The size of the tuple.
        count: u8,
        /// What its first register must be a multiple of.
        alignment: u16,
    },
}

impl Instruction {
    /// How `slot` is laid out in every instruction that differs from this one only in the `varying`
    /// bits, if that is simple.
    pub fn plain(&self, slot: Slot, varying: Words) -> Option<Plain> {
        if let Some(number) = self.immediate_spec(slot) {
            let is_simple = number.field.runs().count() == 1
                && !number.signed
                && self.first().flags & Form::SHADOWED == 0;
            return is_simple.then_some(Plain::Number(number.field.0[0]));
        }
        let Slot::Operand(index) = slot else { return None };
        let spec = self.operand_spec(index)?;
        let first = match spec.kind {
            Kind::Vector => 0,
            Kind::Source => FIRST_VECTOR,
            _ => return None,
        };
        let count = self.dwords(spec);
        let is_simple = spec.has(OperandSpec::VECTOR)
            && !spec.has(OperandSpec::ACCUMULATOR)
            && ![spec.switch, spec.half, spec.accumulator].iter().any(|bit| bit.exists())
            && spec.bits.max() == first + u32::from(u8::MAX)
            && spec
                .widths
                .is_none_or(|row| self.isa.widths[usize::from(row)].key.get(&varying) == 0)
            && spec.dwords[0] == spec.dwords[1]
            && count > 0;
        let is_aligned = count > 1 && !spec.has(OperandSpec::UNALIGNED);
        let alignment = if is_aligned { self.isa.registers.vector_alignment.into() } else { 1 };
        is_simple.then_some(Plain::Vector { bits: spec.bits, first, count, alignment })
    }

    /// Reads a run of bits.
    #[inline(always)]
    pub fn raw(&self, bits: Bits) -> u32 {
        bits.get(&self.words)
    }

    /// Overwrites a run of bits. Nothing checks that the form and the length stay the same.
    #[inline(always)]
    pub fn put_raw(&mut self, bits: Bits, value: u32) {
        bits.put(&mut self.words, value);
    }
}
