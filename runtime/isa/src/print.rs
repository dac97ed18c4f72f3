//! Writes instructions in LLVM's syntax.

use crate::constant::inline_integer;
use crate::table::{Form, Kind, Mnemonic, Number, Numbered, OperandSpec, Presence, Registers};
use crate::{File, Half, Instruction, Register, SourceModifiers, Value};

impl Registers {
    /// The numbered file that holds all `count` registers from `code`.
    #[inline]
    pub(crate) fn numbered(&self, code: u8, count: u8) -> Option<&'static Numbered> {
        self.numbered.iter().find(|file| {
            code.checked_sub(file.first)
                .is_some_and(|index| index.saturating_add(count) <= file.count)
        })
    }

    pub(crate) fn name(&self, code: u8, count: u8) -> Option<&'static str> {
        let named = self
            .named
            .iter()
            .find(|named| named.code == code && (named.count == count || named.count == 0))?;
        Some(named.name)
    }

    /// Appends the name of `register` to `out`.
    #[inline(never)]
    pub fn print(&self, register: Register, out: &mut Vec<u8>) {
        let (code, count) = (register.index as u8, register.count);
        let mut first = u32::from(register.index);
        match register.file {
            File::Vector => out.push(b'v'),
            File::Accumulator => out.push(b'a'),
            File::Condition => return out.extend_from_slice(b"scc"),
            File::Scalar => {
                if let Some(file) = self.numbered(code, count) {
                    first -= u32::from(file.first);
                    file.prefix.bytes().for_each(|byte| out.push(byte));
                } else if let Some(name) = self.name(code, count) {
                    return out.extend_from_slice(name.as_bytes());
                } else {
                    // No such tuple exists, so show its codes.
                    out.push(b's');
                }
            }
        }
        if count > 1 {
            out.push(b'[');
            decimal(first, out);
            out.push(b':');
            decimal(first + u32::from(count) - 1, out);
            out.push(b']');
        } else {
            decimal(first, out);
        }
        if let Some(half) = register.half {
            out.extend_from_slice(if half == Half::Low { b".l" } else { b".h" });
        }
    }
}

/// Appends the first `length` of `bytes`. Copying them all and cutting back avoids a call.
#[inline]
fn append<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// The digits of each number below 1000, and in the last byte how many there are.
static NUMERALS: [[u8; 4]; 1000] = {
    let (mut numerals, mut value) = ([[0; 4]; 1000], 0);
    while value < 1000 {
        let digits = 0x30_3030 | (value / 100) | (value / 10 % 10) << 8 | (value % 10) << 16;
        let skipped = (value < 100) as usize + (value < 10) as usize;
        numerals[value] = ((digits >> (8 * skipped) | (3 - skipped) << 24) as u32).to_le_bytes();
        value += 1;
    }
    numerals
};

#[inline(always)]
pub(crate) fn decimal(value: u32, out: &mut Vec<u8>) {
    match NUMERALS.get(value as usize) {
        Some(numeral) => append(numeral, numeral[3].into(), out),
        None => long_decimal(value, out),
    }
}

#[inline(never)]
fn long_decimal(value: u32, out: &mut Vec<u8>) {
    decimal(value / 1000, out);
    out.extend_from_slice(&[100, 10, 1].map(|unit| b'0' + (value / unit % 10) as u8));
}

pub(crate) fn hexadecimal(value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(b"0x");
    let digits = (value | 1).ilog2() / 4 + 1;
    out.extend(
        (0..digits).rev().map(|digit| b"0123456789abcdef"[(value >> (digit * 4) & 15) as usize]),
    );
}

impl Instruction {
    /// Appends the instruction to `out` as ASCII text in LLVM's syntax, with no line break.
    /// Nothing is allocated once `out` has grown large enough.
    pub fn print(&self, out: &mut Vec<u8>) {
        self.print_with_banks(0, out);
    }

    /// The same, with a comment such as `/*v256*/` after each vector register outside the first
    /// bank. `banks` has two bits for each bank slot.
    pub fn print_with_banks(&self, banks: u8, out: &mut Vec<u8>) {
        self.print_half(self.first(), banks, out);
        if let Some(second) = self.halves().nth(1) {
            out.extend_from_slice(b" :: ");
            self.print_half(second, banks, out);
        }
    }

    fn print_half(&self, form: &Form, banks: u8, out: &mut Vec<u8>) {
        let isa = self.isa;
        let name: &Mnemonic = &isa.opcode_of(form).name;
        append(&name.bytes, name.length.into(), out);
        if isa.layout(form).suffixed {
            out.extend_from_slice(isa.encoding(form).suffix.as_bytes());
        }
        let mut comma = false;
        // A list of one has no brackets, so the list is counted when it is first met.
        let (mut listed, mut unlisted) = (0, 0);
        for spec in isa.operands_of(form) {
            let value = self.value(spec);
            let in_list = spec.has(OperandSpec::LISTED);
            if in_list && value == Value::Off || self.is_omitted(spec) {
                continue;
            }
            append(if comma { b", " } else { b"  " }, 1 + usize::from(comma), out);
            if in_list && listed == 0 {
                listed = isa
                    .operands_of(form)
                    .filter(|spec| spec.has(OperandSpec::LISTED) && self.dwords(spec) != 0)
                    .count();
                unlisted = listed;
                out.extend((listed > 1).then_some(b'['));
            }
            self.print_operand(spec, value, banks, out);
            if in_list {
                unlisted = unlisted.saturating_sub(1);
                out.extend((listed > 1 && unlisted == 0).then_some(b']'));
            }
            comma = !spec.has(OperandSpec::NO_COMMA);
        }
        for modifier in isa.modifiers_of(form) {
            if modifier.presence != Presence::Optional
                || modifier.field.get(&self.words) != modifier.default
            {
                out.push(b' ');
                if !isa.print_number(modifier, &self.words, out) {
                    out.extend_from_slice(modifier.name.as_bytes());
                    out.push(b':');
                    decimal(modifier.field.get(&self.words), out);
                }
            }
        }
    }

    #[inline]
    fn is_omitted(&self, spec: &OperandSpec) -> bool {
        let Kind::Immediate(row) = spec.kind else { return false };
        let immediate = self.isa.modifier(row);
        immediate.presence == Presence::Optional
            && immediate.field.get(&self.words) == immediate.default
    }

    #[inline(always)]
    fn print_operand(&self, spec: &OperandSpec, value: Value, banks: u8, out: &mut Vec<u8>) {
        match self.source_modifiers(spec) {
            SourceModifiers { neg: false, abs: false, sext: false } => match value {
                Value::Register(register) if banks == 0 => self.isa.registers.print(register, out),
                _ => self.print_value(spec, value, banks, out),
            },
            modifiers => self.print_modified(spec, value, modifiers, banks, out),
        }
    }

    #[inline(never)]
    fn print_modified(
        &self,
        spec: &OperandSpec,
        value: Value,
        modifiers: SourceModifiers,
        banks: u8,
        out: &mut Vec<u8>,
    ) {
        let is_constant =
            matches!(value, Value::Inline(_) | Value::Literal(_) | Value::Literal64(_));
        let (open, close) = match (modifiers.neg, modifiers.abs) {
            (false, false) => ("", ""),
            (false, true) => ("|", "|"),
            (true, true) => ("-|", "|"),
            // A bare minus would change the constant instead of setting the bit.
            (true, false) if is_constant => ("neg(", ")"),
            (true, false) => ("-", ""),
        };
        out.extend_from_slice(if modifiers.sext { b"sext(" } else { b"" });
        out.extend_from_slice(open.as_bytes());
        self.print_value(spec, value, banks, out);
        out.extend_from_slice(close.as_bytes());
        out.extend(modifiers.sext.then_some(b')'));
    }

    #[inline(never)]
    fn print_value(&self, spec: &OperandSpec, value: Value, banks: u8, out: &mut Vec<u8>) {
        let registers = &self.isa.registers;
        match value {
            Value::Register(register) => {
                registers.print(register, out);
                let bank = spec.bank.map_or(0, |slot| banks.unbounded_shr(2 * u32::from(slot)) & 3);
                if bank != 0 && register.file == File::Vector {
                    out.extend_from_slice(b" /*");
                    registers.print(
                        Register { index: register.index + 256 * u16::from(bank), ..register },
                        out,
                    );
                    out.extend_from_slice(b"*/");
                }
            }
            Value::Special(code) => {
                out.extend_from_slice(registers.name(code, 0).unwrap_or_default().as_bytes())
            }
            Value::Inline(code) => self.print_inline(spec, code, out),
            Value::Literal(bits) => self.print_literal(spec, bits, out),
            Value::Literal64(bits) => self.print_wide_literal(spec, bits, out),
            Value::Immediate(number) => {
                if !matches!(spec.kind, Kind::Immediate(row) if self.isa.print_number(self.isa.modifier(row), &self.words, out))
                {
                    decimal(number as u32, out);
                }
            }
            Value::Off => out.extend_from_slice(b"off"),
            Value::Reserved(code) => wrapped("reserved(", code.into(), out),
        }
    }

    fn print_inline(&self, spec: &OperandSpec, code: u8, out: &mut Vec<u8>) {
        if let Some(integer) = inline_integer(code) {
            out.extend((integer < 0).then_some(b'-'));
            decimal(integer.unsigned_abs() as u32, out);
        } else if let Some(float) = self.isa.registers.float(code) {
            out.extend_from_slice(float.text[usize::from(spec.number.is_wide())].as_bytes());
        }
    }

    /// A literal that the assembler would turn into an inline constant is wrapped in `lit`.
    fn print_literal(&self, spec: &OperandSpec, literal: u32, out: &mut Vec<u8>) {
        let literal = u64::from(literal);
        let shown = if spec.reads_half_literal() { literal & 0xffff } else { literal };
        let inline = |bits| self.isa.registers.inline_code(spec.number, bits);
        let code =
            inline(shown).or_else(|| inline(shown << 32).filter(|_| spec.number == Number::F64));
        match (spec.kind, code) {
            (Kind::Constant, Some(code)) => self.print_inline(spec, code, out),
            (Kind::Source, Some(_)) => wrapped("lit(", shown, out),
            _ => hexadecimal(shown, out),
        }
    }

    /// One that the assembler would shorten or misread is wrapped in `lit64`.
    fn print_wide_literal(&self, spec: &OperandSpec, bits: u64, out: &mut Vec<u8>) {
        let is_upper_half = spec.number == Number::F64 && bits as u32 == 0 && bits != 0;
        let is_shortest =
            self.isa.registers.shortest(spec.number, bits) == Ok(Value::Literal64(bits));
        let is_short =
            bits >> 32 == 0 || (spec.number == Number::F64 && i32::try_from(bits as i64).is_ok());
        match spec.kind {
            Kind::Literal if is_upper_half => hexadecimal(bits >> 32, out),
            _ if !is_short && (is_shortest || spec.kind == Kind::Literal) => hexadecimal(bits, out),
            _ => wrapped("lit64(", bits, out),
        }
    }
}

fn wrapped(open: &str, value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(open.as_bytes());
    hexadecimal(value, out);
    out.push(b')');
}

impl std::fmt::Display for Instruction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Vec::with_capacity(128);
        self.print(&mut text);
        formatter.pad(&String::from_utf8_lossy(&text))
    }
}
