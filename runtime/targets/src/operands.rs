//! The functions of the rule language that look at operands alone.

use std::cell::OnceCell;
pub use std::cmp::max;
use std::ops::Deref;

use gfxpatch_isa::table::Code;
use gfxpatch_isa::{Access, File, Half, Instruction, Register, Slot, Value};

use crate::machine::{Banks, OperandAccessor, Reason};

/// An instruction apart from any site, so that its VGPRs come without their banks.
pub struct Fields<'i> {
    instruction: &'i Instruction,
    /// What [`Self::port`] adds.
    banks: Banks,
    /// A guard that asks for one asks for many.
    ports: OnceCell<[[Option<Register>; 4]; 2]>,
}

impl<'i> Fields<'i> {
    #[inline(always)]
    pub fn of(instruction: &'i Instruction) -> Self {
        Self::in_banks(instruction, Banks::OPEN)
    }

    #[inline(always)]
    pub fn in_banks(instruction: &'i Instruction, banks: Banks) -> Self {
        Self { instruction, banks, ports: OnceCell::new() }
    }

    #[inline(always)]
    pub fn value(&self, port: OperandAccessor) -> Result<Value, Reason> {
        Ok(port.get(self.instruction))
    }

    /// `width` bits from `offset`, counted from the start of the instruction.
    #[inline(always)]
    pub fn bits(&self, offset: i64, width: i64) -> i64 {
        self.instruction.raw(gfxpatch_isa::Bits::at(offset as u8, width as u8)).into()
    }

    /// The VGPRs that one half of a VOPD instruction has at a port: its sources are at
    /// 0 to 2, where an accumulator is the third, and its destination at 3.
    #[inline]
    pub fn port(&self, half: i64, port: i64) -> Value {
        let ports = self.ports.get_or_init(|| ports_of(self.instruction, self.banks));
        let found = ports.get(half as usize).and_then(|ports| *ports.get(port as usize)?);
        found.map_or(Value::Off, Value::Register)
    }

    /// How many different SGPRs, special values and literals its operands read.
    pub fn scalar_inputs(&self) -> i64 {
        let is_scalar = |value: &Value| match *value {
            Value::Register(Register { file: File::Scalar, index, .. }) => {
                self.instruction.isa().registers.codes.get(usize::from(index)) != Some(&Code::Null)
            }
            other => matches!(other, Value::Special(_) | Value::Literal(_) | Value::Literal64(_)),
        };
        let sources = self.instruction.operands().filter(|operand| operand.access != Access::Write);
        let inputs: Vec<_> = sources.map(|operand| operand.value).filter(is_scalar).collect();
        (0..inputs.len()).filter(|&at| !inputs[..at].contains(&inputs[at])).count() as i64
    }
}

/// What the `if` of a window can learn of its second instruction. Its VGPRs have their physical
/// numbers, where the banks are known.
pub struct Placed<'p> {
    pub fields: Fields<'p>,
    pub may_be_last: &'p dyn Fn(Value) -> bool,
}

impl Placed<'_> {
    /// Whether an operand holds the last VGPR of some wave that may run it.
    pub fn may_be_last(&self, operand: Value) -> bool {
        (self.may_be_last)(operand)
    }
}

impl<'p> Deref for Placed<'p> {
    type Target = Fields<'p>;

    fn deref(&self) -> &Fields<'p> {
        &self.fields
    }
}

fn ports_of(instruction: &Instruction, banks: Banks) -> [[Option<Register>; 4]; 2] {
    let (mut ports, mut results) = ([[None; 4]; 2], 0);
    let visit = |mut register: Register, access, slot: Option<u8>| {
        register.index += banks.first_vgpr(slot).unwrap_or(0);
        results += usize::from(access != Access::Read);
        let own = &mut ports[usize::from(results > 1)];
        let accumulator = (access == Access::Modify).then_some(2);
        slot.into_iter()
            .chain(accumulator)
            .for_each(|at| own[usize::from(at & 3)] = Some(register));
    };
    instruction.for_each_vector(visit);
    ports
}

/// Whether the bits of `instruction` under `mask` are `value`.
pub fn has_bits(instruction: &Instruction, mask: &[u32], value: &[u32]) -> bool {
    let words = instruction.words();
    words.len() >= mask.len()
        && words.iter().zip(mask).zip(value).all(|((word, mask), value)| word & mask == *value)
}

#[inline]
pub fn has_special_source(instruction: &Instruction) -> bool {
    let mut has_special = false;
    instruction.for_each_source(|code| has_special |= code == Code::Special);
    has_special
}

/// The slots of the source operands that are `dwords` wide and hold one of these special `codes`.
pub fn sources(instruction: &Instruction, dwords: u8, codes: &[u8]) -> impl Iterator<Item = Slot> {
    let mut slots = 0u32;
    if has_special_source(instruction) {
        for (index, operand) in instruction.operands().enumerate() {
            let is_listed = matches!(operand.value, Value::Special(code) if codes.contains(&code));
            slots |= u32::from(is_listed && operand.dwords == dwords) << index;
        }
    }
    let end = u32::BITS - slots.leading_zeros();
    (0..end as u8).filter(move |index| slots >> index & 1 == 1).map(Slot::Operand)
}

#[inline(always)]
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

/// Whether two different vector operands have registers that are equal modulo `banks`.
#[inline]
pub fn shares_bank(a: Value, b: Value, banks: i64) -> bool {
    let used = |value| {
        let registers = number(value)..number(value) + count(value);
        registers.fold(0u64, |mask, register| mask | 1 << (register % banks.clamp(1, 64)))
    };
    is_vector(a) && is_vector(b) && a != b && used(a) & used(b) != 0
}

/// The registers `from..to` of a tuple.
#[inline(always)]
pub fn part(value: Value, from: i64, to: i64) -> Result<Value, Reason> {
    match value {
        Value::Register(tuple) if 0 <= from && from < to && to <= tuple.count.into() => {
            let (index, count) = (tuple.index + from as u16, (to - from) as u8);
            Ok(Value::Register(Register { index, count, ..tuple }))
        }
        _ => Err("an operand that must be a register tuple is none, or too short".into()),
    }
}

/// The read-only hardware value with this source code.
pub fn special(code: i64) -> Value {
    Value::Special(code as u8)
}

pub fn literal64(value: i64) -> Value {
    Value::Literal64(value as u64)
}

pub fn is_vector(value: Value) -> bool {
    matches!(value, Value::Register(register) if register.file == File::Vector)
}

pub fn is_constant(value: Value) -> bool {
    matches!(
        value,
        Value::Inline(_) | Value::Literal(_) | Value::Literal64(_) | Value::Immediate(_)
    )
}

/// The number of a tuple's first register, and -1 for any other operand.
pub fn number(value: Value) -> i64 {
    if let Value::Register(register) = value { register.index.into() } else { -1 }
}

/// How many registers an operand names.
pub fn count(value: Value) -> i64 {
    if let Value::Register(register) = value { register.count.into() } else { 0 }
}

/// Like [`part`], but any other operand stands for each of its parts.
pub fn share(value: Value, from: i64, to: i64) -> Result<Value, Reason> {
    if is_vector(value) { part(value, from, to) } else { Ok(value) }
}

/// One 16-bit half of a VGPR.
pub fn half(value: Value, which: i64) -> Value {
    with_half(value, Some(if which == 0 { Half::Low } else { Half::High }))
}

/// The register of which an operand names a half.
pub fn whole(value: Value) -> Value {
    with_half(value, None)
}

/// 1 for an operand that names a high half, else 0.
pub fn which_half(value: Value) -> i64 {
    matches!(value, Value::Register(Register { half: Some(Half::High), .. })).into()
}

fn with_half(value: Value, half: Option<Half>) -> Value {
    match value {
        Value::Register(register) if is_vector(value) => {
            Value::Register(Register { half, ..register })
        }
        other => other,
    }
}
