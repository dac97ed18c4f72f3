//! Table-driven decoder, encoder, printer and parser for AMD GPU instructions.
