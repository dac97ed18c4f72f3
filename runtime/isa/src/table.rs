//! The tables that describe an instruction set.
//!
//! The spec's loader builds them and the generator writes them out; nothing else needs this
//! module. Rows of the large tables refer to each other by index, so that they need no relocation
//! at start-up. The loader guarantees that every index is in range.

mod limit;
pub mod row;

pub use self::limit::{Limit, Rule, Subject, Test};
pub use crate::sources::Sources;
use crate::{Access, Bit, Bits, Field, Flow, Register, WaveSize, Words};

/// Marks the absence of a row.
pub const NONE: u16 = u16::MAX;

/// Marks the absence of a [shortcut](Isa::shortcuts).
pub const SEARCH: u8 = 64;

/// How many leading bits of an instruction index [`Isa::roots`].
pub const ROOT_BITS: u32 = 9;

/// The most operands that an instruction can have.
pub const MAX_OPERANDS: usize = 16;

/// One instruction set.
pub struct Isa {
    /// The wave sizes that it can run; the first is the default.
    pub waves: &'static [WaveSize],
    /// Registers and constants.
    pub registers: Registers,
    /// By the leading bits of an instruction, where to look in `cells`.
    pub roots: &'static [Root; 1 << ROOT_BITS],
    /// The first form to try, or [`NONE`].
    pub cells: &'static [u16],
    /// For each cell, [`SEARCH`] unless the bits that lead there select its first form, and its root
    /// tells the length. Then it is the bit below which a source may hold a literal.
    pub shortcuts: &'static [u8],
    /// Every form, those of one opcode together and in the order in which the parser tries them.
    pub forms: &'static [Form],
    /// Every mnemonic.
    pub opcodes: &'static [Opcode],
    /// Other spellings of mnemonics.
    pub aliases: &'static [(Mnemonic, u16)],
    /// An open hash table over `opcodes` and then `aliases`. Its length is a power of two.
    pub by_name: &'static [u16],
    /// What the forms of an encoding share.
    pub encodings: &'static [Encoding],
    /// What the forms with one signature share.
    pub layouts: &'static [Layout],
    /// Indexes into `operands`, `modifiers` and `limits`, in runs that layouts refer to.
    pub slots: &'static [u16],
    /// Instructions with every field at its default, less their fixed bits.
    pub blanks: &'static [Words],
    /// The distinct operands.
    pub operands: &'static [OperandSpec],
    /// The distinct modifiers, immediates and parts of immediates.
    pub modifiers: &'static [Modifier],
    /// The distinct limits.
    pub limits: &'static [Limit],
    /// Widths that depend on other fields.
    pub widths: &'static [Widths],
    /// How numbers are written: for each syntax, its cases in order.
    pub syntaxes: &'static [&'static [Case]],
    /// The pieces of the cases, in runs.
    pub pieces: &'static [Piece],
    /// Their fixed texts.
    pub texts: &'static str,
}

impl std::fmt::Debug for Isa {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Isa({} opcodes)", self.opcodes.len())
    }
}

/// The registers and constants that operand codes stand for.
#[derive(Debug, Clone, Copy)]
pub struct Registers {
    /// The meaning of each code below the vector registers.
    pub codes: &'static [Code; 256],
    /// The numbered scalar files.
    pub numbered: &'static [Numbered],
    /// Named registers and specials. The first name for a code and count is the one printed.
    pub named: &'static [Named],
    /// The floating-point inline constants.
    pub floats: &'static [Float],
    /// The registers that opcodes use without naming them. A count of 0 means a lane mask.
    pub implicit: &'static [Register],
    /// The codes of the 32-bit and the 64-bit literal.
    pub literals: [Option<u8>; 2],
    /// How many vector registers a wave can have, over all banks.
    pub vector_count: u16,
    /// What the first register of a vector tuple must be a multiple of.
    pub vector_alignment: u8,
}

/// The meaning of an operand code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// A scalar register.
    Scalar,
    /// The register that reads as zero and drops writes.
    Null,
    /// A read-only hardware value.
    Special,
    /// An inline constant.
    Inline,
    /// Nothing.
    Reserved,
    /// One more dword holds the value.
    Literal,
    /// Two more dwords hold the value.
    Literal64,
    /// It selects a longer encoding, so it is no operand.
    Extension,
}

/// A scalar file whose registers are written as a prefix and a number.
#[derive(Debug, Clone, Copy)]
pub struct Numbered {
    /// The prefix.
    pub prefix: &'static str,
    /// The code of register 0.
    pub first: u8,
    /// How many there are.
    pub count: u8,
}

/// A register or special that has a name.
#[derive(Debug, Clone, Copy)]
pub struct Named {
    /// The name.
    pub name: &'static str,
    /// Its code.
    pub code: u8,
    /// Its width in registers, or 0 if it fits any operand.
    pub count: u8,
    /// The implicit registers that it reflects, as a mask over [`Registers::implicit`].
    pub reads: u8,
}

/// A floating-point inline constant.
#[derive(Debug, Clone, Copy)]
pub struct Float {
    /// Its code.
    pub code: u8,
    /// How it is written in narrower operands, and in 64-bit ones.
    pub text: [&'static str; 2],
    /// Its bits as a half, a bfloat, a single and a double.
    pub bits: [u64; 4],
}

/// The second level of the decode table: `cells[start + (word >> shift & mask)]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Root {
    /// The first cell.
    pub start: u16,
    /// The lowest bit that chooses a cell.
    pub shift: u8,
    /// The bits from there that do.
    pub mask: u8,
    /// The length of its usual instructions, without a literal.
    pub dwords: u8,
    /// Whether they have two halves.
    pub is_dual: bool,
    /// Their sources. With these, the length is known sooner than the form.
    pub sources: Sources,
}

/// One opcode in one encoding, or one half of a dual instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Form {
    /// The fixed bits of the first dword, opcode number included.
    pub head: u32,
    /// Its row in [`Isa::opcodes`].
    pub opcode: u16,
    /// Its row in [`Isa::layouts`].
    pub layout: u16,
    /// The form to try if this one does not match, or [`NONE`].
    pub next: u16,
    /// Its row in [`Isa::encodings`].
    pub encoding: u8,
    /// The constants below.
    pub flags: u8,
}

impl Form {
    /// Some operand values would turn this form into another.
    pub const SHADOWED: u8 = 1;
}

/// A mnemonic, stored in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mnemonic {
    pub(crate) bytes: [u8; Self::CAPACITY],
    pub(crate) length: u8,
}

impl Mnemonic {
    /// The length of the longest mnemonic.
    pub const CAPACITY: usize = 39;

    /// Stores as much of `text` as fits.
    pub const fn new(text: &str) -> Self {
        let (mut bytes, mut length) = ([0; Self::CAPACITY], 0);
        while length < text.len() && length < Self::CAPACITY {
            bytes[length] = text.as_bytes()[length];
            length += 1;
        }
        Self { bytes, length: length as u8 }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length.into()).unwrap_or_default()
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    /// Where the search for `text` starts in [`Isa::by_name`]. Letter case does not matter.
    pub fn hash(text: &[u8]) -> usize {
        let mix = |hash: u32, byte: &u8| hash.wrapping_mul(33) ^ u32::from(byte | 0x20);
        (text.iter().fold(0, mix).wrapping_mul(0x9e37_79b9) >> 16) as usize
    }
}

/// What the forms of a mnemonic share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opcode {
    /// The mnemonic, without a suffix.
    pub name: Mnemonic,
    /// Its first row in [`Isa::forms`].
    pub first_form: u16,
    /// How many forms it has.
    pub form_count: u8,
    /// Where execution goes next.
    pub flow: Flow,
    /// The constants below.
    pub flags: u8,
    /// The implicit registers that it reads, as a mask over [`Registers::implicit`].
    pub reads: u8,
    /// Those that it writes.
    pub writes: u8,
}

impl Opcode {
    /// It accesses memory, or its result arrives late.
    pub const MEMORY: u8 = 1;
    /// An index is added to a register number at run time.
    pub const INDEXED: u8 = 2;
}

/// The part that an encoding plays in an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// All of it.
    Whole,
    /// The first half of a dual instruction. The second half's form is `cells[start + opcode]`.
    First {
        /// The second half's opcode.
        opcode: Bits,
        /// The first cell.
        start: u16,
    },
    /// The second half of a dual instruction.
    Second,
}

/// What the forms of an encoding share, if they use the same sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Encoding {
    /// The bits that select a form.
    pub mask: [u32; 4],
    /// Their values after the first dword, which [`Form::head`] gives.
    pub tail: [u32; 3],
    /// The fields that hold a source code.
    pub sources: &'static [Bits],

    /// Its length in dwords, without a literal.
    pub dwords: u8,
    /// The length of the longest literal that a source can ask for.
    pub literal_dwords: u8,
    /// The length of the literal that always follows.
    pub fixed_literal_dwords: u8,
    /// Whether it is half of a dual instruction.
    pub role: Role,
    /// Its name in the spec.
    pub name: &'static str,
    /// What may follow the mnemonic to ask for this encoding.
    pub suffix: &'static str,
}

/// The operands, modifiers and limits of a form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    /// Where its operands start in [`Isa::slots`]; its modifiers follow, and then its limits.
    pub start: u16,
    /// How many operands it has.
    pub operands: u8,
    /// How many modifiers.
    pub modifiers: u8,
    /// How many limits.
    pub limits: u8,
    /// Its row in [`Isa::blanks`].
    pub blank: u16,
    /// Whether the encoding's suffix is printed.
    pub suffixed: bool,
}

/// How an operand's field is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A vector register. It is off while the operand's `switch` bit exists and is clear.
    Vector,
    /// A vector register less its lowest bit, which is the inverse of the `switch` bit.
    Opposite,
    /// A scalar register, divided by this number.
    Scalar(u8),
    /// A scalar register, or off if the field holds this code.
    ScalarOrOff(u8),
    /// A source code. With a `switch` bit, the field holds a vector register while that is clear.
    Source,
    /// The scalar register with this code, which is printed but not encoded.
    Implied(u8),
    /// A literal that always follows, printed in hexadecimal.
    Literal,
    /// A literal that always follows, printed as an inline constant where it equals one.
    Constant,
    /// The immediate in this row of [`Isa::modifiers`].
    Immediate(u16),
}

/// How an operand reads constants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Number {
    /// 32 bits of any type.
    B32,
    /// A 16-bit integer.
    B16,
    /// A 64-bit integer.
    B64,
    /// A half.
    F16,
    /// A bfloat.
    Bf16,
    /// Packed halves.
    F16x2,
    /// Packed bfloats.
    Bf16x2,
    /// A double. A 32-bit literal is its upper half.
    F64,
}

/// One operand of a form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OperandSpec {
    /// How its field is read.
    pub kind: Kind,
    /// The field.
    pub bits: Bits,
    /// What the instruction does to it.
    pub access: Access,
    /// How it reads constants.
    pub number: Number,
    /// Its width in registers, in wave32 and in wave64.
    pub dwords: [u8; 2],
    /// The row of [`Isa::widths`] that overrides `dwords`.
    pub widths: Option<u8>,
    /// Its bank slot.
    pub bank: Option<u8>,
    /// The constants below.
    pub flags: u8,
    /// The bit that negates it.
    pub neg: Bit,
    /// The bit that takes its absolute value.
    pub abs: Bit,
    /// The bit that extends its sign.
    pub sext: Bit,
    /// The bit that selects the high half of a vector register. It may lie inside the field.
    pub half: Bit,
    /// The bit that turns a vector register into an accumulator.
    pub accumulator: Bit,
    /// A bit whose meaning depends on `kind`.
    pub switch: Bit,
}

impl OperandSpec {
    /// It takes vector registers.
    pub const VECTOR: u8 = 1;
    /// It takes scalar registers and specials.
    pub const SCALAR: u8 = 2;
    /// It takes inline constants.
    pub const INLINE: u8 = 4;
    /// It takes a literal.
    pub const LITERAL: u8 = 8;
    /// Its vector tuple may start anywhere.
    pub const UNALIGNED: u8 = 16;
    /// It belongs to a bracketed list, from which it vanishes when its width is 0.
    pub const LISTED: u8 = 32;
    /// No comma follows it.
    pub const NO_COMMA: u8 = 64;
    /// Its vector field always names an accumulator.
    pub const ACCUMULATOR: u8 = 128;

    #[inline]
    pub(crate) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// The width of an operand, by the value of other fields. A width of 0 switches it off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Widths {
    /// The deciding bits. Without any, the operand takes every listed width and shows the first.
    pub key: Field,
    /// If present, the index is 1 when the key has this value and 0 otherwise.
    pub equals: Option<u32>,
    /// The widths. Indexes past the end take the last.
    pub dwords: &'static [u8],
}

/// When a modifier is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Presence {
    /// When it differs from its default.
    #[default]
    Optional,
    /// It is always printed, but may be left out.
    Shown,
    /// Always.
    Required,
}

/// A number held in an instruction, with its syntax.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Modifier {
    /// Its name.
    pub name: &'static str,
    /// Its bits.
    pub field: Field,
    /// Whether it is signed.
    pub signed: bool,
    /// Its raw value when it is left out.
    pub default: u32,
    /// When it is written.
    pub presence: Presence,
    /// Its row in [`Isa::syntaxes`].
    pub syntax: u16,
    /// Other bits that its name can depend on. The syntax sees them above the value.
    pub context: Bits,
}

/// How the numbers with `number & mask == value` are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Case {
    /// The bits that the pieces do not show.
    pub mask: u32,
    /// Their values.
    pub value: u32,
    /// The text, as rows of [`Isa::pieces`].
    pub pieces: Span,
}

/// The start and the end of a part of a table. Unlike a slice it needs no relocation, so the loader
/// need not write to its page whenever a program starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span(pub u32, pub u32);

impl Span {
    /// The same, as an index.
    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

/// A stretch of a case's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Piece {
    /// Fixed text, from [`Isa::texts`].
    Text(Span),
    /// Some bits of the number, as a numeral.
    Numeral(Field, Numeral),
    /// Some bits of the number, in this row of [`Isa::syntaxes`].
    Nested(Field, u16),
    /// A separator, and rows of [`Isa::modifiers`] over the number, which may come in any order.
    Parts(&'static str, &'static [u16]),
}

/// How a numeral is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Numeral {
    /// Magnitudes from this one up are printed in hexadecimal.
    pub hex_from: u32,
    /// Whether the bits are signed.
    pub signed: bool,
    /// Whether the parser takes both the signed and the unsigned reading.
    pub wraps: bool,
    /// What is added to the bits to give the numeral.
    pub bias: u8,
    /// The lowest valid value of the bits.
    pub minimum: u8,
}
