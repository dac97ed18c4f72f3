//! Table-driven decoder, encoder, printer and parser for AMD GPU instructions.
//!
//! This crate knows no GPU. An [`Isa`] holds the tables of one instruction set, and the same code
//! serves the generator, which builds them in memory, and the library, which compiles them in.
//! An [`Instruction`] is a small `Copy` value over its raw words; operands are extracted on demand.
//!
//! The modules `table`, `scan` and `vocabulary` are public only for the generator and the library.

mod bits;
mod constant;
mod cursor;
mod decode;
mod encode;
mod instruction;
mod legal;
mod operand;
mod parse;
mod plain;
mod print;
mod round_trip;
#[doc(hidden)]
pub mod scan;
mod sources;
mod syntax;
#[doc(hidden)]
pub mod table;
mod token;
mod value;
#[doc(hidden)]
pub mod vocabulary;

pub use bits::{Bit, Bits, Field, MAX_WORDS, Words};
pub use encode::EncodeError;
pub use instruction::Instruction;
pub use legal::Illegal;
pub use parse::{Hole, SyntaxError, Template};
pub use plain::Plain;
#[doc(inline)]
pub use table::Isa;
pub use value::{
    Access, File, Flow, FormId, Half, OpcodeId, Operand, Register, Slot, SourceModifiers, Value,
    WaveSize,
};
