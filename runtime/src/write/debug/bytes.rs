//! DWARF's encodings of numbers and lengths.

use gimli::Format;
use gimli::leb128::write::Leb128;

use super::{Converted, Unconvertible, require};

/// The size of an address. Code objects have no other.
pub const ADDRESS: u8 = 8;

/// Overwrites a number of `size` bytes.
pub fn set(bytes: &mut [u8], at: usize, size: usize, value: u64) -> Converted {
    let new = value.to_le_bytes();
    let (kept, lost) = new.split_at_checked(size).ok_or(Unconvertible)?;
    require(lost.iter().all(|&byte| byte == 0))?;
    let old = bytes.get_mut(at..).and_then(|rest| rest.get_mut(..size));
    old.ok_or(Unconvertible)?.copy_from_slice(kept);
    Ok(())
}

pub trait Append {
    fn unsigned(&mut self, value: u64);
    fn signed(&mut self, value: i64);
    fn fixed(&mut self, size: u8, value: u64) -> Converted;
    /// The signed distance to `target` from the number's own place, in a section at `base`.
    fn relative(&mut self, size: u8, target: u64, base: u64) -> Converted;
    /// Starts a record that begins with its own length.
    fn open(&mut self, format: Format) -> Record;
}

impl Append for Vec<u8> {
    fn unsigned(&mut self, value: u64) {
        self.extend_from_slice(Leb128::unsigned(value).bytes());
    }

    fn signed(&mut self, value: i64) {
        self.extend_from_slice(Leb128::signed(value).bytes());
    }

    fn fixed(&mut self, size: u8, value: u64) -> Converted {
        let at = self.len();
        self.resize(at + usize::from(size), 0);
        set(self, at, size.into(), value)
    }

    fn relative(&mut self, size: u8, target: u64, base: u64) -> Converted {
        let distance = target.wrapping_sub(base.wrapping_add(self.len() as u64)) as i64;
        require(size == ADDRESS || i32::try_from(distance).is_ok())?;
        self.extend(&distance.to_le_bytes()[..size.into()]);
        Ok(())
    }

    fn open(&mut self, format: Format) -> Record {
        let start = self.len();
        self.resize(start + usize::from(format.initial_length_size()), 0xff);
        Record { start, format }
    }
}

#[must_use]
pub struct Record {
    pub start: usize,
    format: Format,
}

impl Record {
    /// Pads the record with zeros to a multiple of `alignment` bytes.
    pub fn pad(&self, bytes: &mut Vec<u8>, alignment: u8) {
        bytes.resize(self.start + (bytes.len() - self.start).next_multiple_of(alignment.into()), 0);
    }

    pub fn close(self, bytes: &mut [u8]) -> Converted {
        let content = self.start + usize::from(self.format.initial_length_size());
        let size = usize::from(self.format.word_size());
        set(bytes, content - size, size, (bytes.len() - content) as u64)
    }
}
