//! Writes the range lists or the location lists of one unit.

use std::ops::Range;

use gimli::{Encoding, SectionId};

use super::bytes::{ADDRESS, Append, Record, set};
use super::{Converted, Output, Unconvertible};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ranges,
    Locations,
}

/// Some new addresses, and for a location its expression.
pub type Entry<'a> = (Range<u64>, &'a [u8]);
/// How gimli gives the location that holds wherever no other does.
pub const EVERYWHERE: Range<u64> = 0..u64::MAX;

impl Kind {
    pub fn section(self, version: u16) -> SectionId {
        match (self, version >= 5) {
            (Self::Ranges, false) => SectionId::DebugRanges,
            (Self::Ranges, true) => SectionId::DebugRngLists,
            (Self::Locations, false) => SectionId::DebugLoc,
            (Self::Locations, true) => SectionId::DebugLocLists,
        }
    }
}

pub struct Lists {
    kind: Kind,
    encoding: Encoding,
    /// The whole section so far.
    bytes: Vec<u8>,
    /// From version 5 on, a unit's lists follow a header and a table of their offsets.
    table: Option<(Record, usize)>,
    slots: usize,
}

impl Lists {
    /// Takes their section out of `output`. `slots` is how many lists the unit names by index.
    pub fn take(kind: Kind, encoding: Encoding, slots: usize, output: &mut Output) -> Self {
        let bytes = output.remove(&kind.section(encoding.version)).unwrap_or_default();
        Self { kind, encoding, bytes, table: None, slots }
    }

    /// Where the table of offsets starts. Nothing is written for a unit that never asks.
    pub fn base(&mut self) -> Converted<usize> {
        if self.table.is_none() && self.encoding.version >= 5 {
            let (bytes, word) = (&mut self.bytes, self.encoding.format.word_size());
            let record = bytes.open(self.encoding.format);
            bytes.extend(self.encoding.version.to_le_bytes());
            bytes.extend([ADDRESS, 0]);
            bytes.fixed(4, self.slots as u64)?;
            self.table = Some((record, bytes.len()));
            // A slot that no entry names leads to an empty list.
            let empty = self.slots as u64 * u64::from(word);
            (0..self.slots).try_for_each(|_| bytes.fixed(word, empty))?;
            bytes.push(gimli::DW_RLE_end_of_list.0);
        }
        Ok(self.table.as_ref().map_or(0, |table| table.1))
    }

    /// Gives the list's offset in the section.
    pub fn add(&mut self, entries: &[Entry], slot: Option<usize>) -> Converted<usize> {
        let (base, word) = (self.base()?, usize::from(self.encoding.format.word_size()));
        let offset = self.bytes.len();
        if let Some(slot) = slot {
            self.table.as_ref().ok_or(Unconvertible)?;
            set(&mut self.bytes, base + slot * word, word, (offset - base) as u64)?;
        }
        match self.table {
            Some(_) => self.add_tagged(entries)?,
            None => self.add_pairs(entries)?,
        }
        Ok(offset)
    }

    fn add_tagged(&mut self, entries: &[Entry]) -> Converted {
        let bytes = &mut self.bytes;
        for (range, expression) in entries {
            let tag = match self.kind {
                Kind::Ranges => gimli::DW_RLE_start_length.0,
                Kind::Locations if *range == EVERYWHERE => gimli::DW_LLE_default_location.0,
                Kind::Locations => gimli::DW_LLE_start_length.0,
            };
            bytes.push(tag);
            if self.kind == Kind::Ranges || *range != EVERYWHERE {
                bytes.fixed(ADDRESS, range.start)?;
                bytes.unsigned(range.end - range.start);
            }
            if self.kind == Kind::Locations {
                bytes.unsigned(expression.len() as u64);
                bytes.extend(*expression);
            }
        }
        bytes.push(gimli::DW_RLE_end_of_list.0);
        Ok(())
    }

    fn add_pairs(&mut self, entries: &[Entry]) -> Converted {
        let pair = |first: u64, second: u64| [first, second].into_iter().flat_map(u64::to_le_bytes);
        // This sets the base address to 0.
        self.bytes.extend(pair(u64::MAX, 0));
        for (range, expression) in entries {
            self.bytes.extend(pair(range.start, range.end));
            if self.kind == Kind::Locations {
                self.bytes.fixed(2, expression.len() as u64)?;
                self.bytes.extend(*expression);
            }
        }
        self.bytes.extend(pair(0, 0));
        Ok(())
    }

    pub fn put_back(mut self, output: &mut Output) -> Converted {
        self.table.map_or(Ok(()), |(record, _)| record.close(&mut self.bytes))?;
        output.insert(self.kind.section(self.encoding.version), self.bytes);
        Ok(())
    }
}
