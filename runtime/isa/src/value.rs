//! The small values that describe an instruction and its operands.

use crate::Bits;

/// The number of lanes in a wave, which decides the width of lane masks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub enum WaveSize {
    /// A lane mask takes one scalar register.
    #[default]
    Wave32,
    /// A lane mask takes two.
    Wave64,
}

impl WaveSize {
    /// 32 or 64.
    pub const fn lanes(self) -> u8 {
        32 << self as u8
    }
}

/// One mnemonic of an instruction set. All of its forms share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpcodeId(pub u16);

/// One opcode in one encoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FormId(pub u16);

/// An operand or a modifier of an instruction, by its position in print order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    /// One of the comma-separated operands.
    Operand(u8),
    /// One of the modifiers that follow them.
    Modifier(u8),
}

/// Where execution goes after an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub enum Flow {
    /// To the next instruction.
    #[default]
    Next,
    /// To the next instruction or to a relative target.
    Branch,
    /// To a relative target.
    Jump,
    /// To a relative target, leaving a return address.
    Call,
    /// To an address held in registers.
    IndirectJump,
    /// To an address held in registers, leaving a return address.
    IndirectCall,
    /// To the next instruction plus a source operand, in bytes.
    OffsetJump,
    /// Nowhere: the wave ends.
    End,
    /// Nowhere: the instruction is not meant to run.
    Trap,
}

/// What an instruction does to a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    /// It uses the value.
    Read,
    /// The old value is wholly gone in the active lanes.
    Write,
    /// It writes the register, but uses or may keep some of the old value.
    Modify,
}

/// A register file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum File {
    /// Indexed by operand code, so it includes the named scalar registers.
    Scalar,
    /// Indexed by the 8-bit field, without its bank.
    Vector,
    /// The accumulators of the matrix unit.
    Accumulator,
    /// The scalar condition code.
    Condition,
}

/// One 16-bit half of a vector register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Half {
    /// Bits 15:0.
    Low,
    /// Bits 31:16.
    High,
}

/// A register, a tuple of consecutive ones, or half of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register {
    /// The file that holds it.
    pub file: File,
    /// The first register.
    pub index: u16,
    /// How many there are. A vector tuple may run past the end of its bank.
    pub count: u8,
    /// Which half a 16-bit operand names.
    pub half: Option<Half>,
}

impl Register {
    /// `count` whole registers from `index`.
    pub const fn new(file: File, index: u16, count: u8) -> Self {
        Self { file, index, count, half: None }
    }
}

/// What an operand or a modifier holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    /// Registers.
    Register(Register),
    /// A read-only hardware value, by source code.
    Special(u8),
    /// An inline constant, by source code.
    Inline(u8),
    /// A literal dword.
    Literal(u32),
    /// A literal of two dwords.
    Literal64(u64),
    /// An immediate field or a modifier, sign-extended if it is signed. Branches count dwords.
    Immediate(i64),
    /// An operand that is switched off.
    Off,
    /// A code with no meaning in this instruction set.
    Reserved(u16),
}

impl Value {
    /// The number that an integer inline constant, a literal (zero-extended) or an immediate holds.
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Inline(code) => crate::constant::inline_integer(code),
            Self::Literal(value) => Some(value.into()),
            Self::Literal64(value) => Some(value as i64),
            Self::Immediate(value) => Some(value),
            _ => None,
        }
    }
}

/// What is done to a source before it is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct SourceModifiers {
    /// `-x`
    pub neg: bool,
    /// `|x|`
    pub abs: bool,
    /// `sext(x)`
    pub sext: bool,
}

/// A decoded operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    /// What it holds.
    pub value: Value,
    /// What the instruction does to it.
    pub access: Access,
    /// The slot that selects its vector bank: 0 to 2 for the sources, 3 for the destination.
    pub bank: Option<u8>,
    /// Its width in registers.
    pub dwords: u8,
    /// The field that holds it, unless it is implied or follows as a literal.
    pub field: Option<Bits>,
    /// Whether that field holds a source code, which can name constants, specials or a literal.
    pub is_source_code: bool,
    /// Negation, absolute value and sign extension.
    pub modifiers: SourceModifiers,
}
