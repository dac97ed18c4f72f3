//! The functions of the rule language that look at operands alone.

use gfxpatch_isa::{Instruction, Register, Slot, Value};

use crate::machine::Reason;

pub use std::cmp::max;

/// An instruction apart from any site, so that its vector registers come without their banks.
pub struct Fields<'i>(pub &'i Instruction);

impl Fields<'_> {
    pub fn value(&self, slot: Slot) -> Result<Value, Reason> {
        Ok(self.0.get(slot))
    }
}

/// Whether the bits of `instruction` under `mask` are `value`.
pub fn has_bits(instruction: &Instruction, mask: &[u32], value: &[u32]) -> bool {
    let words = instruction.words();
    words.len() >= mask.len()
        && words.iter().zip(mask).zip(value).all(|((word, mask), value)| word & mask == *value)
}

/// The slots of the source operands that are `dwords` wide and hold one of these special `codes`.
pub fn sources(instruction: &Instruction, dwords: u8, codes: &[u8]) -> impl Iterator<Item = Slot> {
    (0..).zip(instruction.operands()).filter_map(move |(index, operand)| {
        let is_listed = matches!(operand.value, Value::Special(code) if codes.contains(&code));
        (is_listed && operand.dwords == dwords).then_some(Slot::Operand(index))
    })
}

pub fn integer(value: Value) -> Result<i64, Reason> {
    value.integer().ok_or("an operand that must be a constant is none".into())
}

/// The source code of a special operand or an inline constant, and -1 for any other.
pub fn code(value: Value) -> i64 {
    match value {
        Value::Special(code) | Value::Inline(code) => code.into(),
        _ => -1,
    }
}

pub fn immediate(number: i64) -> Value {
    Value::Immediate(number)
}

pub fn overlaps(a: Value, b: Value) -> bool {
    let (Value::Register(a), Value::Register(b)) = (a, b) else { return false };
    let end = |register: Register| register.index + u16::from(register.count);
    a.file == b.file && a.index < end(b) && b.index < end(a)
}

/// The registers `from..to` of a tuple.
pub fn part(value: Value, from: i64, to: i64) -> Result<Value, Reason> {
    match value {
        Value::Register(tuple) if 0 <= from && from < to && to <= tuple.count.into() => {
            let (index, count) = (tuple.index + from as u16, (to - from) as u8);
            Ok(Value::Register(Register { index, count, ..tuple }))
        }
        _ => Err("an operand that must be a register tuple is none, or too short".into()),
    }
}

pub fn literal64(value: i64) -> Value {
    Value::Literal64(value as u64)
}
