//! Reads one operand of a line of assembly.

use crate::cursor::{Cursor, Failure, Numeric, Reason, is_spelled, is_word};
use crate::syntax::parse_plain;
use crate::table::{Code, Form, Isa, Kind, Modifier, Number, OperandSpec};
use crate::{EncodeError, File, Half, Register, SourceModifiers, Value};

/// An operand as it was written.
#[derive(Clone, Copy)]
pub(crate) struct Token<'t> {
    pub content: Content<'t>,
    pub modifiers: SourceModifiers,
    pub span: (usize, usize),
}

#[derive(Clone, Copy)]
pub(crate) enum Content<'t> {
    Value(Value),
    Hole(&'t str),
}

impl Token<'_> {
    pub fn plain(value: Value, span: (usize, usize)) -> Self {
        Self { content: Content::Value(value), modifiers: SourceModifiers::default(), span }
    }
}

impl Isa {
    #[inline]
    pub(crate) fn parse_operand<'t>(
        &self,
        form: &Form,
        spec: &OperandSpec,
        cursor: &mut Cursor<'t>,
    ) -> Result<Token<'t>, Failure> {
        cursor.skip_space();
        let start = cursor.at;
        let mut modifiers = SourceModifiers::default();
        let content = match spec.kind {
            Kind::Immediate(row) if cursor.peek() != b'$' => {
                Content::Value(self.parse_immediate(self.modifier(row), cursor)?)
            }
            // Most operands are bare registers, whose second character no wrapper has.
            _ if matches!(cursor.rest(), [b'a'..=b'z', b'0'..=b'9' | b'[', ..]) => {
                Content::Value(self.parse_name(cursor)?)
            }
            _ => self.parse_modified(form, spec, &mut modifiers, cursor)?,
        };
        Ok(Token { content, modifiers, span: (start, cursor.at) })
    }

    fn parse_immediate(&self, immediate: &Modifier, cursor: &mut Cursor) -> Result<Value, Failure> {
        let mut plain = *cursor;
        let raw = self.parse_number(immediate, cursor).or_else(|failure| {
            let raw =
                parse_plain(immediate, &mut plain).map_err(|other| failure.furthest(other))?;
            *cursor = plain;
            Ok(raw)
        })?;
        Ok(Value::Immediate(immediate.field.extend(raw & immediate.field.max(), immediate.signed)))
    }

    /// Reads `sext(-|value|)`, in which each wrapper is optional and two have a second spelling.
    #[inline(never)]
    fn parse_modified<'t>(
        &self,
        form: &Form,
        spec: &OperandSpec,
        modifiers: &mut SourceModifiers,
        cursor: &mut Cursor<'t>,
    ) -> Result<Content<'t>, Failure> {
        let sext = cursor.eat_call("sext");
        let neg = cursor.eat_call("neg");
        let minus = !neg && matches!(cursor.rest(), [b'-', next, ..] if !next.is_ascii_digit());
        cursor.at += usize::from(minus);
        let abs = cursor.eat_call("abs");
        let bars = !abs && cursor.eat(b'|');
        *modifiers = SourceModifiers { neg: neg || minus, abs: abs || bars, sext };
        cursor.skip_space();
        let content = match cursor.peek() {
            b'$' => Content::Hole(cursor.hole()?),
            b'-' | b'+' | b'0'..=b'9' => Content::Value(self.parse_constant(form, spec, cursor)?),
            _ if cursor.eat_call("lit") => {
                Content::Value(self.parse_literal(form, spec, false, cursor)?)
            }
            _ if cursor.eat_call("lit64") => {
                Content::Value(self.parse_literal(form, spec, true, cursor)?)
            }
            _ => Content::Value(self.parse_name(cursor)?),
        };
        if bars {
            cursor.expect(b'|', "`|`")?;
        }
        for _ in 0..u8::from(abs) + u8::from(neg) + u8::from(sext) {
            cursor.expect(b')', "`)`")?;
        }
        Ok(content)
    }

    fn parse_constant(
        &self,
        form: &Form,
        spec: &OperandSpec,
        cursor: &mut Cursor,
    ) -> Result<Value, Failure> {
        let start = cursor.at;
        let numeric = cursor.number()?;
        self.constant(form, spec, numeric).map_err(|error| cursor.since(start, error))
    }

    fn constant(
        &self,
        form: &Form,
        spec: &OperandSpec,
        numeric: Numeric,
    ) -> Result<Value, EncodeError> {
        let (registers, number) = (&self.registers, spec.number);
        let bits = match numeric {
            Numeric::Integer(integer) => {
                let is_short = (i32::MIN.into()..=u32::MAX.into()).contains(&integer);
                let is_inline = spec.kind == Kind::Source
                    && registers.inline_code(number, integer as u64).is_some();
                match number {
                    // By convention a short integer is the upper half of a double.
                    Number::F64 if is_short && !is_inline => Some((integer as u64) << 32),
                    Number::F64 if !is_inline && registers.literals[1].is_none() => None,
                    Number::B64
                        if is_short && !is_inline && self.encoding(form).literal_dwords < 2 =>
                    {
                        return Ok(Value::Literal(integer as u32));
                    }
                    // Compilers extend the sign of a 16-bit constant through its dword.
                    _ if spec.is_mandatory_literal()
                        && (0xffff_8000..=0xffff_ffff).contains(&integer) =>
                    {
                        Some(integer as u64)
                    }
                    _ => number.narrow(integer),
                }
            }
            Numeric::Float(value) => {
                let is_spelled = |text: &str| text.parse() == Ok(value);
                let float = registers
                    .floats
                    .iter()
                    .find(|float| is_spelled(float.text[usize::from(number.is_wide())]));
                match float {
                    Some(float) => return Ok(Value::Inline(float.code)),
                    None if number == Number::B64 && value.to_bits() != 0 => {
                        return Err(EncodeError::WrongKind);
                    }
                    None => number.round(value),
                }
            }
        };
        let bits = bits.ok_or(EncodeError::OutOfRange)?;
        match spec.kind {
            Kind::Literal | Kind::Constant if number.is_wide() => Ok(Value::Literal64(bits)),
            Kind::Literal | Kind::Constant => Ok(Value::Literal(bits as u32)),
            _ => registers.shortest(number, bits),
        }
    }

    /// Reads the rest of `lit(...)` or `lit64(...)`.
    fn parse_literal(
        &self,
        form: &Form,
        spec: &OperandSpec,
        is_wide: bool,
        cursor: &mut Cursor,
    ) -> Result<Value, Failure> {
        let start = cursor.at;
        let bits = match cursor.number()? {
            Numeric::Integer(integer) if is_wide => Some(integer as u64),
            Numeric::Integer(integer) if spec.number.is_wide() => Number::B32.narrow(integer),
            Numeric::Integer(integer) => spec.number.narrow(integer),
            Numeric::Float(_) if spec.number == Number::B64 => None,
            Numeric::Float(value) if spec.number == Number::F64 && !is_wide => {
                Some(value.to_bits() >> 32).filter(|_| value.to_bits() as u32 == 0)
            }
            Numeric::Float(value) => {
                spec.number.round(value).filter(|_| is_wide == spec.number.is_wide())
            }
        };
        let bits = bits.ok_or_else(|| cursor.since(start, EncodeError::OutOfRange))?;
        cursor.expect(b')', "`)`")?;
        // Opcodes differ in how they extend a 32-bit literal whose top bit is set.
        let is_wide = is_wide
            || spec.number == Number::B64
                && bits >> 31 != 0
                && self.encoding(form).literal_dwords > 1;
        Ok(if is_wide { Value::Literal64(bits) } else { Value::Literal(bits as u32) })
    }

    #[inline(always)]
    fn parse_name(&self, cursor: &mut Cursor) -> Result<Value, Failure> {
        let mut ahead = *cursor;
        let Some(register) = self.parse_numbered(&mut ahead)? else {
            return self.parse_word(cursor);
        };
        cursor.at = ahead.at;
        Ok(Value::Register(register))
    }

    #[inline(never)]
    fn parse_word(&self, cursor: &mut Cursor) -> Result<Value, Failure> {
        let start = *cursor;
        let word = cursor.take(is_word);
        let is = |name: &str| is_spelled(word, name);
        if let Some(named) = self.registers.named.iter().find(|named| is(named.name)) {
            return Ok(match self.registers.codes[usize::from(named.code)] {
                Code::Special => Value::Special(named.code),
                _ => Value::Register(Register::new(File::Scalar, named.code.into(), named.count)),
            });
        }
        if is("off") {
            Ok(Value::Off)
        } else {
            Err(start.here(Reason::Expected("a register or a constant")))
        }
    }

    /// Reads `v3`, `v3.h`, `s[4:7]` and the like, if one comes next.
    #[inline(always)]
    fn parse_numbered(&self, cursor: &mut Cursor) -> Result<Option<Register>, Failure> {
        let start = cursor.at;
        let (file, base, limit) = match cursor.take(|byte| byte.is_ascii_alphabetic()) {
            b"v" | b"V" => (File::Vector, 0, self.registers.vector_count),
            b"a" | b"A" | b"acc" => (File::Accumulator, 0, self.registers.vector_count),
            prefix => {
                match self.registers.numbered.iter().find(|file| is_spelled(prefix, file.prefix)) {
                    Some(file) => (File::Scalar, file.first.into(), file.count.into()),
                    None => return Ok(None),
                }
            }
        };
        let (first, last) = match cursor.peek() {
            b'0'..=b'9' => index(cursor).map(|index| (index, index))?,
            b'[' => {
                cursor.at += 1;
                let first = index(cursor)?;
                let last = if cursor.eat(b':') { index(cursor)? } else { first };
                cursor.expect(b']', "`]`")?;
                (first, last)
            }
            _ => return Ok(None),
        };
        let half = match cursor.rest() {
            [b'.', b'l' | b'L', ..] => Some(Half::Low),
            [b'.', b'h' | b'H', ..] => Some(Half::High),
            _ => None,
        };
        cursor.at += if half.is_some() { 2 } else { 0 };
        if is_word(cursor.peek()) {
            return Ok(None);
        }
        let count =
            last.checked_sub(first).and_then(|span| u8::try_from(span).ok()?.checked_add(1));
        match count {
            Some(count) if last < limit => {
                Ok(Some(Register { file, index: base + first, count, half }))
            }
            _ => Err(cursor.since(start, EncodeError::OutOfRange)),
        }
    }
}

#[inline(always)]
fn index(cursor: &mut Cursor) -> Result<u16, Failure> {
    if !cursor.peek().is_ascii_digit() {
        cursor.skip_space();
    }
    let (start, mut number) = (cursor.at, 0);
    while let digit @ b'0'..=b'9' = cursor.peek() {
        number = (10 * number + u32::from(digit - b'0')).min(u16::MAX.into());
        cursor.at += 1;
    }
    match cursor.at == start {
        true => Err(cursor.here(Reason::Expected("a register number"))),
        false => Ok(number as u16),
    }
}
