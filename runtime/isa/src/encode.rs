//! Writes operands and modifiers into an instruction.

use crate::operand::FIRST_VECTOR;
use crate::table::{Code, Form, Kind, Modifier, OperandSpec, Registers};
use crate::{File, Half, Instruction, Register, Slot, SourceModifiers, Value};

/// Why a value cannot go into a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EncodeError {
    /// The instruction has no such operand or modifier.
    NoSuchSlot,
    /// The operand cannot hold this kind of value.
    WrongKind,
    /// The operand takes this many registers.
    WrongWidth(u8),
    /// The operand names half a register and the value a whole one, or the reverse.
    WrongHalf,
    /// The first register must be a multiple of this number.
    Misaligned(u8),
    /// The number or the register is too large for its field.
    OutOfRange,
    /// Another operand needs a different literal.
    SecondLiteral,
    /// The two destinations of a dual instruction must be one even and one odd.
    SameParity,
    /// The operand has no bit for this source modifier.
    NoSourceModifier,
    /// The words would decode as another form.
    ChangesForm,
}

impl std::fmt::Display for EncodeError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::NoSuchSlot => "the instruction has no such operand or modifier",
            Self::WrongKind => "this operand cannot hold that kind of value",
            Self::WrongWidth(0) => "this operand must be `off` here",
            Self::WrongWidth(1) => "this operand takes a single register",
            Self::WrongWidth(count) => {
                return write!(formatter, "this operand takes {count} registers");
            }
            Self::WrongHalf => {
                "only a 16-bit operand names a half, and it must agree with the modifiers"
            }
            Self::Misaligned(step) => {
                return write!(formatter, "the first register must be a multiple of {step}");
            }
            Self::OutOfRange => "the value does not fit",
            Self::SecondLiteral => "an instruction can hold only one literal",
            Self::SameParity => "one destination must be even and the other odd",
            Self::NoSourceModifier => "this operand does not take that source modifier",
            Self::ChangesForm => "this value selects a form with other operands",
        })
    }
}

impl std::error::Error for EncodeError {}

/// How much is asked of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// It must be valid, with a width that the other fields call for.
    Exact,
    /// It must be valid, but a field that decides its width may still change.
    Valid,
    /// It must only fit, as everything that decodes does.
    Fits,
}

fn require(condition: bool, error: EncodeError) -> Result<(), EncodeError> {
    if condition { Ok(()) } else { Err(error) }
}

impl Instruction {
    /// Puts `value` into `slot`, adding or dropping the literal as needed. On an error the
    /// instruction is unchanged.
    ///
    /// [`Value::Immediate`] gives a source those bits in the shortest encoding, while
    /// [`Value::Literal`] and [`Value::Literal64`] force theirs. A whole register in a 16-bit
    /// operand means its low half. An operand whose width depends on other fields takes any width
    /// that they could call for, so that slots can be set in any order. Only the destinations of
    /// a dual instruction have an order: the first decides the parity of the second.
    #[inline]
    pub fn set(&mut self, slot: Slot, value: Value) -> Result<(), EncodeError> {
        let mut changed = *self;
        match slot {
            Slot::Operand(index) => {
                let spec = self.operand_spec(index).ok_or(EncodeError::NoSuchSlot)?;
                changed.put(spec, value, Check::Valid)?;
            }
            Slot::Modifier(_) => {
                let modifier = self.immediate_spec(slot).ok_or(EncodeError::NoSuchSlot)?;
                changed.put_immediate(modifier, value)?;
            }
        }
        changed.check_form()?;
        *self = changed;
        Ok(())
    }

    /// Sets the negation, absolute value and sign extension of an operand.
    pub fn set_source_modifiers(
        &mut self,
        index: u8,
        modifiers: SourceModifiers,
    ) -> Result<(), EncodeError> {
        let spec = self.operand_spec(index).ok_or(EncodeError::NoSuchSlot)?;
        self.put_source_modifiers(spec, modifiers)
    }

    /// Encodes the instruction afresh from its form, the values of its slots and its ignored
    /// bits. The result equals the original unless the tables lose information.
    pub fn rebuild(&self) -> Result<Instruction, EncodeError> {
        let mut rebuilt = self.isa.blank(self.form, self.second, self.wave);
        let (literals, others): (Vec<_>, Vec<_>) =
            self.operand_specs().partition(|spec| spec.is_mandatory_literal());
        for spec in literals.into_iter().chain(others) {
            rebuilt.put(spec, self.value(spec), Check::Fits)?;
            rebuilt.put_source_modifiers(spec, self.source_modifiers(spec))?;
        }
        for (index, modifier) in (0..).zip(self.modifier_specs()) {
            rebuilt.put_immediate(modifier, self.get(Slot::Modifier(index)))?;
        }
        for (index, ignored) in self.ignored_bits().into_iter().enumerate() {
            rebuilt.words[index] = rebuilt.words[index] & !ignored | self.words[index] & ignored;
        }
        rebuilt.check_form()?;
        Ok(rebuilt)
    }

    #[inline]
    pub(crate) fn check_form(&self) -> Result<(), EncodeError> {
        let form = self.first();
        let decodes_back = || {
            self.isa
                .decode_words(self.words, self.wave)
                .is_some_and(|decoded| decoded.form == self.form)
        };
        let is_kept = self.isa.selects(form, &self.words)
            && (form.flags & Form::SHADOWED == 0 || decodes_back());
        require(is_kept, EncodeError::ChangesForm)
    }

    #[inline]
    fn put_immediate(&mut self, spec: &Modifier, value: Value) -> Result<(), EncodeError> {
        let number = value.integer().ok_or(EncodeError::WrongKind)?;
        let raw = spec.field.narrow(number, spec.signed).ok_or(EncodeError::OutOfRange)?;
        spec.field.put(&mut self.words, raw);
        Ok(())
    }

    pub(crate) fn put_source_modifiers(
        &mut self,
        spec: &OperandSpec,
        modifiers: SourceModifiers,
    ) -> Result<(), EncodeError> {
        let bits =
            [(spec.neg, modifiers.neg), (spec.abs, modifiers.abs), (spec.sext, modifiers.sext)];
        require(
            bits.iter().all(|&(bit, wanted)| bit.exists() || !wanted),
            EncodeError::NoSourceModifier,
        )?;
        for (bit, wanted) in bits {
            bit.put(&mut self.words, wanted);
        }
        Ok(())
    }

    /// Writes an operand. On an error the instruction may be half written.
    #[inline]
    pub(crate) fn put(
        &mut self,
        spec: &OperandSpec,
        value: Value,
        check: Check,
    ) -> Result<(), EncodeError> {
        match (spec.kind, value) {
            (Kind::Immediate(row), _) => return self.put_immediate(self.isa.modifier(row), value),
            (Kind::Literal | Kind::Constant, _) => return self.put_mandatory_literal(spec, value),
            (Kind::ScalarOrOff(off), Value::Off) => spec.bits.put(&mut self.words, off.into()),
            (Kind::Vector, Value::Off) if spec.switch.exists() => {
                spec.switch.put(&mut self.words, false)
            }
            (_, Value::Off) if spec.widths.is_some() => self.check_width(spec, 0, check)?,
            (_, Value::Register(register)) if register.file != File::Scalar => {
                self.put_vector(spec, register, check)?;
                // A register can only take the place of a literal, if there is one.
                if spec.bits.max() > FIRST_VECTOR
                    && self.length == self.isa.encoding(self.first()).dwords
                {
                    return Ok(());
                }
            }
            _ => self.put_scalar(spec, value, check)?,
        }
        if spec.kind == Kind::Source {
            let length = self.isa.length(self.first(), self.second, &self.words);
            self.length = length.ok_or(EncodeError::WrongKind)?;
        }
        Ok(())
    }

    #[inline]
    fn check_width(&self, spec: &OperandSpec, count: u8, check: Check) -> Result<(), EncodeError> {
        let wanted = self.dwords(spec);
        let could_be = |row: u8| {
            let widths = &self.isa.widths[usize::from(row)];
            (check != Check::Exact || widths.key.width() == 0) && widths.dwords.contains(&count)
        };
        let fits = count == wanted || spec.widths.is_some_and(could_be);
        require(fits, EncodeError::WrongWidth(wanted))
    }

    #[inline]
    fn put_vector(
        &mut self,
        spec: &OperandSpec,
        register: Register,
        check: Check,
    ) -> Result<(), EncodeError> {
        let is_accumulator = register.file == File::Accumulator;
        let has_file =
            spec.accumulator.exists() || is_accumulator == spec.has(OperandSpec::ACCUMULATOR);
        let is_taken = spec.has(OperandSpec::VECTOR) || check == Check::Fits;
        require(has_file && is_taken && register.file != File::Condition, EncodeError::WrongKind)?;
        self.check_width(spec, register.count, check)?;
        require(register.half.is_none() || spec.half.exists(), EncodeError::WrongHalf)?;
        let index = u32::from(register.index);
        require(index < if spec.half_is_inside() { 128 } else { 256 }, EncodeError::OutOfRange)?;
        if register.count > 1 && check != Check::Fits {
            let Registers { vector_count, vector_alignment, .. } = self.isa.registers;
            let is_aligned = index & u32::from(vector_alignment).wrapping_sub(1) == 0;
            require(
                is_aligned || spec.has(OperandSpec::UNALIGNED),
                EncodeError::Misaligned(vector_alignment),
            )?;
            require(
                register.index + u16::from(register.count) <= vector_count,
                EncodeError::OutOfRange,
            )?;
        }
        let words = &mut self.words;
        match spec.kind {
            Kind::Vector | Kind::Source => {
                // A field of eight bits drops the ninth.
                spec.bits.put(words, FIRST_VECTOR + index);
                spec.switch.put(words, spec.kind == Kind::Vector);
            }
            Kind::Opposite => {
                require((index & 1 == 0) == spec.switch.get(words), EncodeError::SameParity)?;
                spec.bits.put(words, index >> 1);
            }
            _ => return Err(EncodeError::WrongKind),
        }
        spec.half.put(words, register.half == Some(Half::High));
        spec.accumulator.put(words, is_accumulator);
        Ok(())
    }

    /// Writes anything that has a code below those of the vector registers.
    fn put_scalar(
        &mut self,
        spec: &OperandSpec,
        value: Value,
        check: Check,
    ) -> Result<(), EncodeError> {
        let registers = &self.isa.registers;
        let class = |code: u8| registers.codes[usize::from(code)];
        let (code, flag) = match value {
            Value::Register(register) if spec.has(OperandSpec::SCALAR) || check == Check::Fits => {
                (self.scalar_code(spec, register, check)?, OperandSpec::SCALAR)
            }
            Value::Special(code)
                if class(code) == Code::Special
                    && (spec.kind == Kind::Source || check == Check::Fits) =>
            {
                (code, OperandSpec::SCALAR)
            }
            Value::Inline(code) if class(code) == Code::Inline => (code, OperandSpec::INLINE),
            Value::Reserved(code) if check == Check::Fits => (code as u8, 0),
            Value::Immediate(number) if spec.kind == Kind::Source => {
                let bits = spec.number.narrow(number).ok_or(EncodeError::OutOfRange)?;
                return self.put_scalar(spec, registers.shortest(spec.number, bits)?, check);
            }
            Value::Literal(_) | Value::Literal64(_) if spec.kind == Kind::Source => {
                let is_wide = matches!(value, Value::Literal64(_));
                let is_taken =
                    spec.has(OperandSpec::LITERAL) && (!is_wide || spec.number.is_wide());
                require(is_taken || check == Check::Fits, EncodeError::WrongKind)?;
                let room = self.isa.encoding(self.first()).literal_dwords;
                let code =
                    registers.literals[usize::from(is_wide)].filter(|_| room > u8::from(is_wide));
                let code = code.ok_or(EncodeError::OutOfRange)?;
                self.put_literal(spec, value)?;
                (code, OperandSpec::LITERAL)
            }
            _ => return Err(EncodeError::WrongKind),
        };
        require(spec.has(flag) || check == Check::Fits, EncodeError::WrongKind)?;
        let raw = match spec.kind {
            Kind::Implied(implied) => return require(code == implied, EncodeError::WrongKind),
            Kind::Scalar(step) if code.checked_rem(step) == Some(0) => code / step,
            Kind::Scalar(step) => return Err(EncodeError::Misaligned(step)),
            Kind::ScalarOrOff(off) if code != off => code,
            Kind::Source => code,
            _ => return Err(EncodeError::WrongKind),
        };
        require(u32::from(raw) <= spec.bits.max(), EncodeError::WrongKind)?;
        spec.bits.put(&mut self.words, raw.into());
        spec.switch.put(&mut self.words, true);
        Ok(())
    }

    fn scalar_code(
        &self,
        spec: &OperandSpec,
        register: Register,
        check: Check,
    ) -> Result<u8, EncodeError> {
        let registers = &self.isa.registers;
        let code = u8::try_from(register.index).map_err(|_| EncodeError::OutOfRange)?;
        require(register.half.is_none(), EncodeError::WrongHalf)?;
        match registers.codes[usize::from(code)] {
            Code::Null => return Ok(code),
            Code::Scalar => self.check_width(spec, register.count, check)?,
            _ => return Err(EncodeError::OutOfRange),
        }
        if register.count > 1 && check != Check::Fits {
            let alignment = if register.count == 2 { 2 } else { 4 };
            require(code % alignment == 0, EncodeError::Misaligned(alignment))?;
            let exists = registers.numbered(code, register.count).is_some()
                || registers.name(code, register.count).is_some();
            require(exists, EncodeError::OutOfRange)?;
        }
        Ok(code)
    }

    fn put_mandatory_literal(
        &mut self,
        spec: &OperandSpec,
        value: Value,
    ) -> Result<(), EncodeError> {
        let bits = match value {
            Value::Literal(bits) if spec.dwords[0] == 1 => Some(bits.into()),
            Value::Literal64(bits) if spec.dwords[0] > 1 => Some(bits),
            Value::Immediate(number) => spec.number.narrow(number),
            Value::Inline(code) => self.isa.registers.inline_bits(spec.number, code),
            _ => return Err(EncodeError::WrongKind),
        };
        let bits = bits.ok_or(EncodeError::OutOfRange)?;
        self.put_literal(
            spec,
            if spec.dwords[0] > 1 { Value::Literal64(bits) } else { Value::Literal(bits as u32) },
        )
    }

    fn put_literal(&mut self, spec: &OperandSpec, literal: Value) -> Result<(), EncodeError> {
        // The halves of a dual instruction share one mandatory literal, so those never conflict.
        let is_same = |other: &OperandSpec| {
            std::ptr::eq(spec, other)
                || (spec.is_mandatory_literal() && other.is_mandatory_literal())
        };
        if self.length > self.isa.encoding(self.first()).dwords {
            for other in self.operand_specs().filter(|other| !is_same(other)) {
                let held = self.value(other);
                require(
                    held == literal || !matches!(held, Value::Literal(_) | Value::Literal64(_)),
                    EncodeError::SecondLiteral,
                )?;
            }
        }
        let [low, high] = self.literal_words();
        let bits = literal.integer().unwrap_or(0);
        low.put(&mut self.words, bits as u32);
        if matches!(literal, Value::Literal64(_)) {
            high.put(&mut self.words, (bits >> 32) as u32);
        }
        Ok(())
    }
}
