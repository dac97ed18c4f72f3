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
        /// The size of the tuple, or 0 if other fields decide that.
        count: u8,
        /// What its first register must be a multiple of.
        alignment: u16,
    },
    /// A tuple of numbered scalar registers.
    Scalar {
        /// The field, which holds the number of the first.
        bits: Bits,
        /// How many such registers there are. More means another kind of value.
        limit: u8,
        /// The size of the tuple.
        count: u8,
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
        if !spec.has(OperandSpec::VECTOR) {
            return self.plain_scalar(spec);
        }
        let first = match spec.kind {
            Kind::Vector => 0,
            Kind::Source => FIRST_VECTOR,
            _ => return None,
        };
        let widths = spec
            .widths
            .map(|row| &self.isa.widths[usize::from(row)])
            .filter(|it| it.key.get(&varying) != 0);
        let count = if widths.is_some() { 0 } else { self.dwords(spec) };
        let is_simple = !spec.has(OperandSpec::ACCUMULATOR)
            && ![spec.switch, spec.half, spec.accumulator].iter().any(|bit| bit.exists())
            && spec.bits.max() == first + u32::from(u8::MAX)
            && spec.dwords[0] == spec.dwords[1]
            && widths.map_or(count > 0, |widths| !widths.dwords.contains(&0));
        let is_aligned = count > 1 && !spec.has(OperandSpec::UNALIGNED);
        let alignment = if is_aligned { self.isa.registers.vector_alignment.into() } else { 1 };
        is_simple.then_some(Plain::Vector { bits: spec.bits, first, count, alignment })
    }

    fn plain_scalar(&self, spec: &OperandSpec) -> Option<Plain> {
        let limit = self.isa.registers.numbered(0, 1)?.count;
        let is_simple = matches!(spec.kind, Kind::Scalar(1) | Kind::Source)
            && spec.has(OperandSpec::SCALAR)
            && self.first().flags & Form::SHADOWED == 0
            && !spec.switch.exists()
            && spec.widths.is_none()
            && spec.dwords[0] == spec.dwords[1]
            && spec.bits.max() >= limit.into();
        is_simple.then_some(Plain::Scalar { bits: spec.bits, limit, count: spec.dwords[0] })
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
