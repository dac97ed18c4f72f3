//! Table-driven decoder, encoder, printer and parser for AMD GPU instructions.

/// The tables of one instruction set.
pub struct Isa;
