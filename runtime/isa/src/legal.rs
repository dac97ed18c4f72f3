//! Tells whether an instruction that decodes may also run.

use crate::encode::Check;
use crate::operand::FIRST_VECTOR;
use crate::table::{
    Code, Form, Isa, Kind, Limit, MAX_OPERANDS, NONE, OperandSpec, Rule, Subject, Test,
};
use crate::{Access, EncodeError, File, Instruction, Register, Value, Words};

/// Why an instruction must not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Illegal {
    /// The operand with this index holds a value that it cannot take.
    Operand(u8, EncodeError),
    /// It breaks a limit of its instruction set.
    Limit {
        /// The limit's name in the spec.
        name: &'static str,
        /// What the limit demands.
        reason: &'static str,
    },
}

impl std::fmt::Display for Illegal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Operand(index, error) => write!(formatter, "operand {}: {error}", index + 1),
            Self::Limit { reason, .. } => formatter.write_str(reason),
        }
    }
}

impl std::error::Error for Illegal {}

impl OperandSpec {
    /// Whether it is a source that can hold something else than a vector register.
    #[inline]
    pub fn may_use_bus(&self) -> bool {
        self.access == Access::Read
            && !matches!(self.kind, Kind::Vector | Kind::Opposite | Kind::Immediate(_))
    }
}

impl Isa {
    /// The rows of [`Isa::limits`] that hold for `form`.
    #[inline]
    fn limits_of(&self, form: &Form) -> &'static [u16] {
        let layout = self.layout(form);
        let slots = usize::from(layout.operands) + usize::from(layout.modifiers);
        &self.slots[usize::from(layout.start) + slots..][..layout.limits.into()]
    }
}

impl Instruction {
    /// Checks that each operand holds a value that it can take, and that the instruction keeps to
    /// the limits that tie its fields together, such as the constant bus.
    pub fn check_legal(&self) -> Result<(), Illegal> {
        let (mut copy, mut index) = (*self, 0);
        for form in self.halves() {
            for spec in self.isa.operands_of(form) {
                if !self.is_plainly_valid(spec) {
                    let valid = copy.put(spec, self.value(spec), Check::Valid);
                    valid.map_err(|error| Illegal::Operand(index, error))?;
                }
                index += 1;
            }
        }
        self.check_limits(&Words::default())
    }

    /// The limits that hold for its form, or for either half.
    #[inline]
    pub fn limits(&self) -> impl Iterator<Item = &'static Limit> + use<> {
        let (isa, first) = (self.isa, self.isa.limits_of(self.first()));
        let second =
            isa.forms.get(usize::from(self.second)).map_or(&[][..], |it| isa.limits_of(it));
        let rows = first.iter().chain(second.iter().filter(|row| !first.contains(row)));
        rows.map(|&row| &isa.limits[usize::from(row)])
    }

    /// Whether it breaks the limit that has this name in the spec.
    pub fn breaks(&self, name: &str) -> bool {
        self.limits().any(|limit| limit.name == name && self.exceeds(limit, &Words::default()))
    }

    /// Finds a limit that is broken whatever the `unknown` bits hold.
    #[inline]
    pub(crate) fn check_limits(&self, unknown: &Words) -> Result<(), Illegal> {
        if self.second == NONE && self.isa.layout(self.first()).limits == 0 {
            return Ok(());
        }
        let broken = self.limits().find(|limit| self.exceeds(limit, unknown));
        broken.map_or(Ok(()), |&Limit { name, reason, .. }| Err(Illegal::Limit { name, reason }))
    }

    /// Spares most operands the encoder's judgement.
    #[inline]
    fn is_plainly_valid(&self, spec: &OperandSpec) -> bool {
        let code = spec.bits.get(&self.words);
        let is_vector = match spec.kind {
            Kind::Immediate(_) => return true,
            Kind::Source => code >= FIRST_VECTOR,
            kind => kind == Kind::Vector,
        };
        let (registers, first) = (&self.isa.registers, code % FIRST_VECTOR);
        let is_single = spec.dwords == [1, 1] && spec.widths.is_none();
        let fits_as_tuple = || {
            first & u32::from(registers.vector_alignment).wrapping_sub(1) == 0
                && first + u32::from(self.dwords(spec)) <= registers.vector_count.into()
        };
        is_vector && spec.has(OperandSpec::VECTOR) && (is_single || fits_as_tuple())
    }

    fn exceeds(&self, limit: &Limit, unknown: &Words) -> bool {
        if !limit.when.iter().all(|test| self.passes(test, unknown)) {
            return false;
        }
        match limit.rule {
            Rule::Never => true,
            Rule::Wave(wave) => self.wave != wave,
            Rule::ConstantBus { most, implicit, free } => {
                self.scalar_values(implicit, free, unknown) > most.into()
            }
            Rule::Banks { banks, may_share } => {
                let [first, second] = self.ports(unknown);
                banks.into_iter().zip(first).zip(second).any(|((banks, a), b)| {
                    let Some((a, b)) = a.zip(b) else { return false };
                    !(may_share && a == b) && banks_of(a, banks) & banks_of(b, banks) != 0
                })
            }
            Rule::DistinctResults => {
                let [[.., first], [.., second]] = self.ports(unknown);
                first.zip(second).is_some_and(|(a, b)| overlap(a, b))
            }
            Rule::SameOrApart(rows) => {
                let [a, b] =
                    rows.map(|row| self.vectors(&self.isa.operands[usize::from(row)], unknown));
                a.zip(b).is_some_and(|(a, b)| a != b && overlap(a, b))
            }
        }
    }

    fn passes(&self, test: &Test, unknown: &Words) -> bool {
        let number = match test.subject {
            Subject::Field(field) if field.get(unknown) != 0 => return false,
            Subject::Field(field) => field.get(&self.words),
            Subject::Operand(row) => {
                match self.known(&self.isa.operands[usize::from(row)], unknown) {
                    Some(value) => self.code(value),
                    None => return false,
                }
            }
        };
        test.among.iter().any(|&(first, last)| (first..=last).contains(&number)) != test.negated
    }

    #[inline(always)]
    fn known(&self, spec: &OperandSpec, unknown: &Words) -> Option<Value> {
        (spec.bits.get(unknown) == 0 && !spec.switch.get(unknown)).then(|| self.value(spec))
    }

    #[inline]
    fn vectors(&self, spec: &OperandSpec, unknown: &Words) -> Option<Register> {
        match self.known(spec, unknown)? {
            Value::Register(register) if register.file != File::Scalar => Some(register),
            _ => None,
        }
    }

    /// A value in the numbering of [`Subject::Operand`].
    fn code(&self, value: Value) -> u32 {
        let [short, long] = self.isa.registers.literals.map(|code| code.map_or(0, u32::from));
        match value {
            Value::Register(Register { file, index, .. }) => match file {
                File::Vector => Subject::VECTORS + u32::from(index),
                File::Accumulator => Subject::ACCUMULATORS + u32::from(index),
                File::Scalar | File::Condition => index.into(),
            },
            Value::Special(code) | Value::Inline(code) => code.into(),
            Value::Reserved(code) => code.into(),
            Value::Literal(_) => short,
            Value::Literal64(_) => long,
            Value::Immediate(_) | Value::Off => Subject::OFF,
        }
    }

    /// How many values it takes from the scalar unit. A register or a literal that is read at
    /// two widths is two values.
    fn scalar_values(&self, implicit: u8, free: &[u8], unknown: &Words) -> usize {
        let registers = &self.isa.registers;
        let (mut seen, mut count, mut reads) = ([(0, 0); MAX_OPERANDS], 0, 0);
        for form in self.halves() {
            reads |= self.isa.opcode_of(form).reads & implicit;
            for spec in self.isa.operands_of(form).filter(|spec| spec.may_use_bus()) {
                let Some(code) = self.known(spec, unknown).map(|it| self.code(it)) else {
                    continue;
                };
                let value = match registers.codes.get(code as usize) {
                    None | Some(Code::Inline | Code::Null) => continue,
                    Some(Code::Special) if free.contains(&(code as u8)) => continue,
                    Some(Code::Special) => (code, 0),
                    Some(Code::Literal) => (code, spec.number.is_wide().into()),
                    Some(_) => (code, self.dwords(spec)),
                };
                if !seen[..count].contains(&value) && count < seen.len() {
                    seen[count] = value;
                    count += 1;
                }
            }
        }
        let is_unnamed = |(bit, register): &(u8, &Register)| {
            let width = if register.count == 0 { self.wave as u8 + 1 } else { register.count };
            let covers =
                |&(code, dwords): &(u32, u8)| code == register.index.into() && dwords >= width;
            reads >> bit & 1 != 0 && !seen[..count].iter().any(covers)
        };
        count
            + if reads == 0 { 0 } else { (0..8).zip(registers.implicit).filter(is_unnamed).count() }
    }

    /// For each half, the vector registers of its three sources and its destination. A
    /// destination that is also read is the third source too.
    fn ports(&self, unknown: &Words) -> [[Option<Register>; 4]; 2] {
        let mut ports = [[None; 4]; 2];
        for (form, own) in self.halves().zip(&mut ports) {
            for spec in self.isa.operands_of(form) {
                let Some(port) = spec.bank else { continue };
                own[usize::from(port & 3)] = self.vectors(spec, unknown);
                if spec.access == Access::Modify {
                    own[2] = own[3];
                }
            }
        }
        ports
    }
}

fn overlap(a: Register, b: Register) -> bool {
    let end = |register: Register| register.index + u16::from(register.count);
    a.file == b.file && a.index < end(b) && b.index < end(a)
}

/// A bit for each of `banks` banks that holds a part of `tuple`.
fn banks_of(tuple: Register, banks: u8) -> u32 {
    let registers = tuple.index..tuple.index + u16::from(tuple.count);
    registers.fold(0, |mask, index| mask | 1 << (index % u16::from(banks.clamp(1, 32))))
}
