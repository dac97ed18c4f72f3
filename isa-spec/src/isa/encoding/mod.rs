//! The bits of an instruction, once all that its encoding inherits has been applied.

mod check;
mod modifier;
mod place;
mod resolve;

use gfxpatch_isa::{Field, Words};

use super::{bits, lookup, model};
use crate::source::Name;
pub use modifier::Candidate;
pub use place::Place;
pub(super) use resolve::Resolver;

/// The bits of an instruction and what each is for.
#[derive(Debug, Clone, Default)]
pub struct Encoding {
    /// Its name, where it is defined.
    pub name: &'static str,
    /// Its length without a literal.
    pub dwords: u8,
    /// The length of the longest literal that a source can ask for.
    pub literal: u8,
    /// The fixed bits.
    pub mask: Words,
    /// Their values.
    pub value: Words,
    /// The opcode number.
    pub opcode: Field,
    /// What unused bits are encoded as.
    pub defaults: Words,
    /// Where operands can lie.
    pub places: Vec<(Name, Place)>,
    /// Widths that depend on other fields.
    pub widths: Vec<(Name, WidthTable)>,
    /// The modifiers that opcodes can have, in print order.
    pub modifiers: Vec<(Name, Candidate)>,
    /// The encoding of the other half, if this is the first half of a dual instruction.
    pub second: Option<Name>,
    /// How its operands change when an extension word follows.
    extended: Vec<(Name, model::Operand)>,
    ignored: Words,
}

/// Widths by the value of some bits.
#[derive(Debug, Clone)]
pub struct WidthTable {
    /// The deciding bits.
    pub key: Field,
    /// If present, the index is 1 when the key has this value and 0 otherwise.
    pub equals: Option<u32>,
    /// The widths, unless each signature lists its own.
    pub dwords: Vec<u8>,
}

impl Encoding {
    /// The place with this name.
    pub fn place(&self, name: &str) -> Option<&Place> {
        lookup(&self.places, name)
    }

    /// The table of widths with this name.
    pub fn width_table(&self, name: &str) -> Option<&WidthTable> {
        lookup(&self.widths, name)
    }

    /// The name and the bits of every place and modifier.
    pub fn fields(&self) -> impl Iterator<Item = (Name, Field)> {
        let places = self.places.iter().map(|(name, place)| (*name, place.field()));
        places.chain(
            self.modifiers
                .iter()
                .map(|(name, candidate)| (*name, candidate.for_operands(|_| true).field)),
        )
    }

    fn meaningful(&self) -> Words {
        let places = self.places.iter().map(|(_, place)| place.mask());
        let fields = self.fields().map(|(_, field)| field.mask());
        places.chain(fields).fold(bits::or(self.mask, self.opcode.mask()), bits::or)
    }
}
