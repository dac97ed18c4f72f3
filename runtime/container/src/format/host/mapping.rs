//! Where the bundles of a section have gone.

use std::ops::Range;

use gfxpatch_object::{LE, Symbol, section_of};
use object::{SectionIndex, elf};

pub struct Mapping {
    pub section: SectionIndex,
    /// The section's old and new address.
    pub bases: (u64, u64),
    /// The old and the new range of each bundle in the section, in order.
    pub moves: Vec<(Range<usize>, Range<usize>)>,
}

impl Mapping {
    /// The last bundle that started at or before an address, and the distance from its start.
    pub fn locate(&self, address: u64) -> Option<(usize, u64)> {
        let offset = address.checked_sub(self.bases.0)?;
        let index =
            self.moves.partition_point(|(old, _)| old.start as u64 <= offset).checked_sub(1)?;
        Some((index, offset - self.moves[index].0.start as u64))
    }

    pub fn start_of(&self, index: usize) -> u64 {
        self.bases.1.wrapping_add(self.moves[index].1.start as u64)
    }

    /// A symbol at the start of a bundle, or at its end or in the padding after that, stays there.
    pub fn moved(&self, symbol: &Symbol) -> Symbol {
        let mut new = *symbol;
        let (value, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
        if section_of(symbol) != Some(self.section) {
            return new;
        }
        let Some((index, inside)) =
            self.locate(value).filter(|_| symbol.st_type() != elf::STT_SECTION)
        else {
            new.st_value.set(LE, value.wrapping_sub(self.bases.0).wrapping_add(self.bases.1));
            return new;
        };
        let (old, length) = (self.moves[index].0.len() as u64, self.moves[index].1.len() as u64);
        new.st_value
            .set(LE, self.start_of(index).wrapping_add(if inside < old { inside } else { length }));
        if inside == 0 && size >= old {
            new.st_size.set(LE, length);
        }
        new
    }
}
