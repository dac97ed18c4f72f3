//! How generated code reads and writes one operand or modifier.
//!
//! Most hold a register or a number in one run of bits. The generator notes that, so the
//! access compiles to a shift and a mask. Anything else goes through the instruction tables.

use std::ops::Range;

use gfxpatch_isa::table::Code;
use gfxpatch_isa::{Bits, File, Instruction, Plain, Register, Slot, Value};

use super::{Banks, Reason};

#[derive(Clone, Copy)]
pub struct OperandAccessor {
    pub slot: Slot,
    /// The slot that selects its vector bank.
    pub bank: Option<u8>,
    pub plain: Option<Plain>,
    /// The bits that choose the size of a plain tuple, and the size for each of their values.
    sizes: Option<(Bits, &'static [u8])>,
}

impl OperandAccessor {
    pub const fn number(slot: Slot, offset: u8, width: u8) -> Self {
        Self { plain: Some(Plain::Number(Bits::at(offset, width))), ..Self::other(slot, None) }
    }

    pub const fn vector(
        slot: Slot,
        bank: Option<u8>,
        offset: u8,
        first: u32,
        count: u8,
        alignment: u16,
    ) -> Self {
        let bits = Bits::at(offset, (first + u8::MAX as u32).count_ones() as u8);
        Self {
            plain: Some(Plain::Vector { bits, first, count, alignment }),
            ..Self::other(slot, bank)
        }
    }

    pub const fn sized_by(self, offset: u8, width: u8, sizes: &'static [u8]) -> Self {
        Self { sizes: Some((Bits::at(offset, width), sizes)), ..self }
    }

    pub const fn scalar(slot: Slot, offset: u8, width: u8, limit: u8, count: u8) -> Self {
        let bits = Bits::at(offset, width);
        Self { plain: Some(Plain::Scalar { bits, limit, count }), ..Self::other(slot, None) }
    }

    pub const fn other(slot: Slot, bank: Option<u8>) -> Self {
        Self { slot, bank, plain: None, sizes: None }
    }

    /// A port that knows nothing in advance.
    pub fn of(instruction: &Instruction, slot: Slot) -> Self {
        let bank =
            if let Slot::Operand(index) = slot { instruction.bank_slot(index) } else { None };
        Self::other(slot, bank)
    }

    /// A VGPR comes without its bank.
    #[inline(always)]
    pub fn get(self, instruction: &Instruction) -> Value {
        match self.plain {
            Some(Plain::Number(bits)) => Value::Immediate(instruction.raw(bits).into()),
            Some(Plain::Vector { bits, first, count, .. }) if instruction.raw(bits) >= first => {
                let count = match (self.slot, self.sizes) {
                    (_, Some((key, sizes))) => sizes[instruction.raw(key) as usize],
                    (Slot::Operand(index), _) if count == 0 => dwords_by_table(instruction, index),
                    _ => count,
                };
                Value::Register(Register::new(
                    File::Vector,
                    (instruction.raw(bits) - first) as u16,
                    count,
                ))
            }
            Some(Plain::Scalar { bits, limit, count }) if instruction.raw(bits) < limit.into() => {
                Value::Register(Register::new(File::Scalar, instruction.raw(bits) as u16, count))
            }
            Some(Plain::Vector { bits, .. }) if is_inline(instruction, instruction.raw(bits)) => {
                Value::Inline(instruction.raw(bits) as u8)
            }
            _ => apart(get_by_table(instruction, self.slot)),
        }
    }

    /// A VGPR comes with its physical number, unless `banks` does not tell that.
    #[inline(always)]
    pub fn get_physical(
        self,
        instruction: &Instruction,
        banks: impl FnOnce() -> Banks,
    ) -> Option<Value> {
        let mut value = self.get(instruction);
        if let (Some(slot), Value::Register(register)) = (self.bank, &mut value)
            && register.file == File::Vector
        {
            register.index += Banks::SIZE * banks().get(slot)?;
        }
        Some(value)
    }

    /// The physical VGPRs that it names, if any, unless `banks` does not tell them.
    #[inline(always)]
    pub fn tuple(self, instruction: &Instruction, banks: Banks) -> Option<Range<u16>> {
        if matches!(self.plain, Some(Plain::Vector { bits, first, .. }) if instruction.raw(bits) < first)
        {
            return Some(0..0);
        }
        Some(match self.get_physical(instruction, || banks)? {
            Value::Register(Register { file: File::Vector, index, count, .. }) => {
                index..index + u16::from(count)
            }
            _ => 0..0,
        })
    }

    /// A VGPR goes in by its physical number, and its bank is added to `banks`.
    #[inline(always)]
    pub fn set(
        self,
        instruction: &mut Instruction,
        mut value: Value,
        banks: &mut Banks,
    ) -> Result<(), Reason> {
        if let Value::Register(register) = &mut value
            && register.file == File::Vector
        {
            *banks = split_bank(register, self.bank, *banks).map_err(Reason::Borrowed)?;
        }
        match (self.plain, value) {
            (Some(Plain::Number(bits)), Value::Immediate(number))
                if (0..=bits.max().into()).contains(&number) =>
            {
                instruction.put_raw(bits, number as u32);
            }
            (Some(Plain::Vector { bits, first, count, alignment }), Value::Register(register))
                if count > 0
                    && register == Register::new(File::Vector, register.index, count)
                    && register.index.is_multiple_of(alignment) =>
            {
                instruction.put_raw(bits, first + u32::from(register.index));
            }
            (Some(Plain::Scalar { bits, limit, count: 1 }), Value::Register(register))
                if register == Register::new(File::Scalar, register.index, 1)
                    && register.index < limit.into() =>
            {
                instruction.put_raw(bits, register.index.into());
            }
            _ => return set_by_table(instruction, self.slot, apart(value)),
        }
        Ok(())
    }
}

#[inline(always)]
fn is_inline(instruction: &Instruction, code: u32) -> bool {
    instruction.isa().registers.codes.get(code as usize) == Some(&Code::Inline)
}

/// A copy that the optimiser cannot merge with its original. Without it the quick paths share their
/// value's memory with the calls below, and wait to load in one piece what they stored in several.
#[inline(always)]
fn apart(value: Value) -> Value {
    let copy = value;
    *std::hint::black_box(&copy)
}

#[inline(never)]
fn dwords_by_table(instruction: &Instruction, index: u8) -> u8 {
    instruction.operand_dwords(index)
}

#[inline(never)]
fn get_by_table(instruction: &Instruction, slot: Slot) -> Value {
    instruction.get(slot)
}

#[inline(never)]
fn set_by_table(instruction: &mut Instruction, slot: Slot, value: Value) -> Result<(), Reason> {
    let filled = instruction.set(slot, value);
    filled.map_err(|error| format!("cannot encode {}: {error}", instruction.mnemonic()).into())
}

/// Reduces `register` to its field, and adds its bank to `banks`.
#[inline(always)]
fn split_bank(
    register: &mut Register,
    slot: Option<u8>,
    banks: Banks,
) -> Result<Banks, &'static str> {
    let (bank, end) = (register.index / Banks::SIZE, register.index + u16::from(register.count));
    register.index %= Banks::SIZE;
    match slot {
        _ if end > Banks::REGISTERS => Err("an operand runs past the last vector register"),
        Some(slot) if banks.get(slot).is_none_or(|other| other == bank) => {
            Ok(banks.with(slot, bank))
        }
        Some(_) => Err("two operands that share a bank lie in different ones"),
        None if end <= Banks::SIZE => Ok(banks),
        None => Err("an operand that takes no bank lies outside the first"),
    }
}
