//! Reads operands and modifiers out of an instruction.

use crate::table::{Code, Kind, Modifier, NONE, Number, OperandSpec};
use crate::{
    Access, Bit, Bits, File, Half, Instruction, Operand, Register, Slot, SourceModifiers, Value,
    Words,
};

/// The source code of the first vector register.
pub(crate) const FIRST_VECTOR: u32 = 256;

impl OperandSpec {
    /// Whether the bit that selects a half is the top bit of the register number.
    #[inline]
    pub(crate) fn half_is_inside(&self) -> bool {
        self.half.0 == self.bits.offset().wrapping_add(7)
    }

    pub(crate) fn is_mandatory_literal(&self) -> bool {
        matches!(self.kind, Kind::Literal | Kind::Constant)
    }

    /// Whether the hardware reads only the lower half of a literal.
    pub(crate) fn reads_half_literal(&self) -> bool {
        self.kind == Kind::Source && matches!(self.number, Number::B16 | Number::F16 | Number::Bf16)
    }
}

impl Instruction {
    /// Its operands, in print order.
    #[inline]
    pub fn operands(&self) -> impl Iterator<Item = Operand> + use<> {
        let instruction = *self;
        self.operand_specs().map(move |spec| instruction.describe(spec))
    }

    /// One of its operands.
    #[inline]
    pub fn operand(&self, index: u8) -> Option<Operand> {
        self.operand_spec(index).map(|spec| self.describe(spec))
    }

    /// What `slot` holds. A slot that the instruction lacks is [`Value::Off`].
    #[inline]
    pub fn get(&self, slot: Slot) -> Value {
        if let Slot::Operand(index) = slot {
            let Some(spec) = self.operand_spec(index) else { return Value::Off };
            return self.value(spec);
        }
        let Some(Modifier { field, signed, .. }) = self.immediate_spec(slot) else {
            return Value::Off;
        };
        Value::Immediate(field.extend(field.get(&self.words), *signed))
    }

    /// The bits that `slot` occupies, with those that negate it, select a half and so on.
    /// A literal counts for the operands that use it now.
    pub fn slot_bits(&self, slot: Slot) -> Words {
        if let Some(immediate) = self.immediate_spec(slot) {
            return immediate.field.mask();
        }
        let mut mask = Words::default();
        let Slot::Operand(index) = slot else { return mask };
        let Some(spec) = self.operand_spec(index) else { return mask };
        spec.bits.put(&mut mask, u32::MAX);
        let switch = if spec.kind == Kind::Opposite { Bit::NONE } else { spec.switch };
        for bit in [spec.neg, spec.abs, spec.sext, spec.half, spec.accumulator, switch] {
            bit.put(&mut mask, true);
        }
        let [low, high] = self.literal_words();
        match self.value(spec) {
            Value::Literal(_) => low.put(&mut mask, u32::MAX),
            Value::Literal64(_) => {
                [low, high].iter().for_each(|word| word.put(&mut mask, u32::MAX))
            }
            _ => {}
        }
        mask
    }

    /// The part of [`Self::slot_bits`] that has an effect, given what the slot holds.
    pub(crate) fn used_bits(&self, slot: Slot) -> Words {
        let mut mask = self.slot_bits(slot);
        let Slot::Operand(index) = slot else { return mask };
        let Some(spec) = self.operand_spec(index) else { return mask };
        let value = self.value(spec);
        if !matches!(value, Value::Register(register) if register.file != File::Scalar) {
            spec.accumulator.put(&mut mask, false);
            if !spec.half_is_inside() {
                spec.half.put(&mut mask, false);
            }
        }
        match value {
            Value::Off if spec.kind == Kind::Vector => spec.bits.put(&mut mask, 0),
            Value::Literal(_) if spec.reads_half_literal() => {
                self.literal_words()[0].put(&mut mask, 0xffff)
            }
            _ => {}
        }
        mask
    }

    /// Visits every register that it reads or writes, named or not, with the bank slot of those
    /// that have one. The null register is skipped.
    #[inline]
    pub fn for_each_register(&self, visit: impl FnMut(Register, Access, Option<u8>)) {
        self.visit_registers::<true, true>(visit);
    }

    /// The same for the scalar registers and the condition code alone, which is quicker.
    #[inline]
    pub fn for_each_scalar(&self, mut visit: impl FnMut(Register, Access)) {
        self.visit_registers::<true, false>(|register, access, _| visit(register, access));
    }

    /// The same for the others.
    #[inline]
    pub fn for_each_vector(&self, visit: impl FnMut(Register, Access, Option<u8>)) {
        self.visit_registers::<false, true>(visit);
    }

    /// Visits the meaning of each source code that is no vector register.
    #[inline]
    pub fn for_each_source(&self, mut visit: impl FnMut(Code)) {
        for form in
            [Some(self.first()), self.isa.forms.get(usize::from(self.second))].into_iter().flatten()
        {
            for source in self.isa.encoding(form).sources {
                self.isa
                    .registers
                    .codes
                    .get(source.get(&self.words) as usize)
                    .copied()
                    .map(&mut visit);
            }
        }
    }

    /// How many registers an operand takes.
    #[inline]
    pub fn operand_dwords(&self, index: u8) -> u8 {
        self.operand_spec(index).map_or(0, |spec| self.dwords(spec))
    }

    /// The slot that selects the vector bank of an operand.
    #[inline]
    pub fn bank_slot(&self, index: u8) -> Option<u8> {
        self.operand_spec(index)?.bank
    }

    #[inline(always)]
    fn visit_registers<const SCALARS: bool, const VECTORS: bool>(
        &self,

        mut visit: impl FnMut(Register, Access, Option<u8>),
    ) {
        let registers = &self.isa.registers;
        let (mut reads, mut writes) = (0, 0);
        let mut next = self.form;
        let mut after = self.second;
        while let Some(form) = self.isa.forms.get(usize::from(next)) {
            (next, after) = (after, NONE);
            for spec in self.isa.operands_of(form) {
                let is_vector = spec.kind == Kind::Vector
                    || spec.kind == Kind::Source && spec.bits.get(&self.words) >= FIRST_VECTOR;
                let is_scalar = !is_vector && spec.kind != Kind::Opposite && !spec.switch.exists();
                if is_vector && !VECTORS
                    || is_scalar && !SCALARS
                    || matches!(spec.kind, Kind::Immediate(_))
                {
                    continue;
                }
                match self.value(spec) {
                    Value::Register(register) if register.file != File::Scalar && VECTORS => {
                        visit(register, spec.access, spec.bank);
                    }
                    _ if !SCALARS => {}
                    Value::Register(register)
                        if registers.codes[usize::from(register.index as u8)] != Code::Null =>
                    {
                        visit(register, spec.access, None);
                    }
                    Value::Special(code) => {
                        let names = registers.named.iter().filter(|named| named.code == code);
                        reads = names.fold(reads, |reads, named| reads | named.reads);
                    }
                    _ => {}
                }
            }
            let opcode = self.isa.opcode_of(form);
            reads |= opcode.reads;
            writes |= opcode.writes;
        }
        let mut left = if SCALARS { reads | writes } else { 0 };
        while let Some(mut register) =
            registers.implicit.get(left.trailing_zeros() as usize).copied()
        {
            let bit = left & left.wrapping_neg();
            left ^= bit;
            if register.count == 0 {
                register.count = self.wave as u8 + 1;
            }
            let access = match (reads & bit != 0, writes & bit != 0) {
                (true, true) => Access::Modify,
                (true, false) => Access::Read,
                (false, true) => Access::Write,
                (false, false) => break,
            };
            visit(register, access, None);
        }
    }

    #[inline]
    fn describe(&self, spec: &OperandSpec) -> Operand {
        Operand {
            value: self.value(spec),
            access: spec.access,
            bank: spec.bank,
            dwords: self.dwords(spec),
            field: (spec.bits.width != 0).then_some(spec.bits),
            is_source_code: spec.kind == Kind::Source && !spec.switch.exists(),
            modifiers: self.source_modifiers(spec),
        }
    }

    #[inline]
    pub(crate) fn source_modifiers(&self, spec: &OperandSpec) -> SourceModifiers {
        let words = &self.words;
        SourceModifiers {
            neg: spec.neg.get(words),
            abs: spec.abs.get(words),
            sext: spec.sext.get(words),
        }
    }

    #[inline]
    pub(crate) fn dwords(&self, spec: &OperandSpec) -> u8 {
        let Some(widths) = spec.widths.and_then(|row| self.isa.widths.get(usize::from(row))) else {
            return spec.dwords[self.wave as usize];
        };
        let key = widths.key.get(&self.words);
        let index = widths.equals.map_or(key, |value| u32::from(key == value));
        widths.dwords.get(index as usize).or(widths.dwords.last()).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) fn value(&self, spec: &OperandSpec) -> Value {
        let words = &self.words;
        let code = spec.bits.get(words);
        match spec.kind {
            Kind::Vector if spec.switch.exists() && !spec.switch.get(words) => Value::Off,
            Kind::Vector => self.vector(spec, code),
            Kind::Source if code >= FIRST_VECTOR => self.vector(spec, code - FIRST_VECTOR),
            Kind::Source if spec.switch.exists() && !spec.switch.get(words) => {
                self.vector(spec, code)
            }
            Kind::Source => self.scalar(spec, code as u8),
            Kind::Opposite => self.vector(spec, code << 1 | u32::from(!spec.switch.get(words))),
            Kind::ScalarOrOff(off) if code == u32::from(off) => Value::Off,
            Kind::ScalarOrOff(_) => self.scalar(spec, code as u8),
            Kind::Scalar(step) => self.scalar(spec, (code as u8).wrapping_mul(step)),
            Kind::Implied(code) => self.scalar(spec, code),
            Kind::Literal | Kind::Constant => self.literal(spec.dwords[0] > 1),
            Kind::Immediate(row) => {
                let immediate = self.isa.modifier(row);
                Value::Immediate(
                    immediate.field.extend(immediate.field.get(words), immediate.signed),
                )
            }
        }
    }

    #[inline(always)]
    fn vector(&self, spec: &OperandSpec, mut index: u32) -> Value {
        let count = self.dwords(spec);
        if count == 0 {
            return Value::Off;
        }
        let mut half = None;
        if spec.half.exists() {
            half = Some(if spec.half.get(&self.words) { Half::High } else { Half::Low });
            if spec.half_is_inside() {
                index &= 0x7f;
            }
        }
        let is_accumulator =
            spec.has(OperandSpec::ACCUMULATOR) || spec.accumulator.get(&self.words);
        let file = if is_accumulator { File::Accumulator } else { File::Vector };
        Value::Register(Register { file, index: index as u16, count, half })
    }

    #[inline(always)]
    fn scalar(&self, spec: &OperandSpec, code: u8) -> Value {
        let has_literal =
            || self.length > self.isa.encoding(self.first()).dwords && spec.kind == Kind::Source;
        match self.isa.registers.codes[usize::from(code)] {
            Code::Scalar | Code::Null => {
                Value::Register(Register::new(File::Scalar, code.into(), self.dwords(spec)))
            }
            Code::Special => Value::Special(code),
            Code::Inline => Value::Inline(code),
            Code::Literal if has_literal() => self.literal(false),
            Code::Literal64 if has_literal() => self.literal(true),
            _ => Value::Reserved(code.into()),
        }
    }

    fn literal(&self, wide: bool) -> Value {
        let [low, high] = self.literal_words().map(|word| word.get(&self.words));
        if wide {
            Value::Literal64(u64::from(high) << 32 | u64::from(low))
        } else {
            Value::Literal(low)
        }
    }

    #[inline]
    pub(crate) fn literal_words(&self) -> [Bits; 2] {
        let first = self.isa.encoding(self.first()).dwords;
        [first, first + 1].map(|word| Bits { word, shift: 0, width: 32 })
    }
}
