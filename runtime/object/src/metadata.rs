//! Finds values in the MessagePack metadata notes.
//!
//! Metadata is a third of a large library, so it is walked in place and no tree is built.

use std::ops::RangeInclusive;

use object::read::elf::SectionHeader;
use rmp::{Marker, decode};

use super::{CodeObject, LE};
use crate::{Error, Metadata};

const OWNER: &[u8] = b"AMDGPU";
/// `NT_AMDGPU_METADATA`.
const NOTE_TYPE: u32 = 32;
pub const KERNELS: &str = "amdhsa.kernels";

/// The kernel's descriptor symbol.
pub const SYMBOL: &str = ".symbol";
/// How many scalar registers it uses.
pub const SCALAR_COUNT: &str = ".sgpr_count";
pub const VECTOR_COUNT: &str = ".vgpr_count";
pub const PRIVATE_SIZE: &str = ".private_segment_fixed_size";
pub const WORKGROUP_SIZE: &str = ".max_flat_workgroup_size";
pub const CLUSTER_DIMENSIONS: &str = ".cluster_dims";

/// The workgroup size that the runtime allows where the metadata states none.
pub const LARGEST_WORKGROUP: u64 = 1024;

/// Calls `visit` with the values that each kernel has for `keys`.
pub fn for_each_kernel<'a, const N: usize>(
    object: &CodeObject<'a>,
    keys: [&str; N],
    mut visit: impl FnMut([Option<Metadata<'a>>; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    notes(object)?.into_iter().try_for_each(|note| Reader(note).kernels(keys, &mut visit))
}

/// The content of each metadata note.
pub fn notes<'a>(object: &CodeObject<'a>) -> Result<Vec<&'a [u8]>, Error> {
    let mut found = Vec::new();
    for section in object.sections.iter() {
        let Some(notes) = section.notes(LE, object.bytes)? else { continue };
        for note in notes {
            let note = note?;
            if note.name() == OWNER && note.n_type(LE).0 == NOTE_TYPE {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}

/// How many long lists are remembered, and how long they are at least.
const REMEMBERED: usize = 8;
const LONG: usize = 64;

/// Keys of one length mostly differ at their end, which spares the call that compares them.
#[inline(always)]
fn is_same(key: &[u8], name: &str) -> bool {
    key.last() == name.as_bytes().last() && key == name.as_bytes()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn kernels<const N: usize>(
        &mut self,
        keys: [&str; N],
        visit: &mut impl FnMut([Option<Metadata<'a>>; N]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let cut = || invalid(());
        for _ in 0..decode::read_map_len(&mut self.0).map_err(invalid)? {
            if self.key().ok_or_else(cut)? != Some(KERNELS.as_bytes()) {
                self.value().ok_or_else(cut)?;
                continue;
            }
            let mut lists = [None; REMEMBERED];
            for _ in 0..decode::read_array_len(&mut self.0).map_err(invalid)? {
                let mut values = [None; N];
                for _ in 0..decode::read_map_len(&mut self.0).map_err(invalid)? {
                    let key = self.key().ok_or_else(cut)?;
                    let value = self.repeating_value(&mut lists).ok_or_else(cut)?;
                    for (slot, name) in values.iter_mut().zip(keys) {
                        if key.is_some_and(|key| key.len() == name.len() && is_same(key, name)) {
                            *slot = Some(value);
                        }
                    }
                }
                visit(values)?;
            }
        }
        Ok(())
    }

    /// The text of the next value, if it is a string.
    #[inline(always)]
    fn key(&mut self) -> Option<Option<&'a [u8]>> {
        const SHORT: RangeInclusive<u8> = Marker::FixStr(0).to_u8()..=Marker::FixStr(31).to_u8();
        match self.0.first() {
            Some(marker) if SHORT.contains(marker) => {
                let whole = self.take(1 + usize::from(marker - SHORT.start()))?;
                Some(whole.0.get(1..))
            }
            _ => Some(self.value()?.bytes()),
        }
    }

    /// Most of a note is lists of arguments, which the kernels of one template repeat. No value is
    /// the start of another, so bytes that start with a known list hold just that.
    #[inline(always)]
    fn repeating_value(&mut self, lists: &mut [Option<&'a [u8]>]) -> Option<Metadata<'a>> {
        let marker = *self.0.first()?;
        if let (size @ 1.., 0) = SIZES[usize::from(marker)] {
            return self.take(size.into());
        } else if !matches!(Marker::from_u8(marker), Marker::FixArray(_) | Marker::Array16) {
            return self.value();
        }
        let mut known = lists.iter().flatten();
        if let Some(list) = known.find(|list| list[0] == self.0[0] && self.0.starts_with(list)) {
            return self.take(list.len());
        }
        let value = self.value()?;
        if value.0.len() >= LONG {
            lists.rotate_right(1);
            lists[0] = Some(value.0);
        }
        Some(value)
    }

    #[inline(always)]
    fn value(&mut self) -> Option<Metadata<'a>> {
        match self.0.first().map(|&marker| SIZES[usize::from(marker)]) {
            Some((size @ 1.., 0)) => self.take(size.into()),
            _ => self.take(length_of(self.0)?),
        }
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Option<Metadata<'a>> {
        self.0.split_off(..length).map(Metadata)
    }
}

/// The size of the first value. `rmp` can tell that too, but panics on extension types.
pub fn length_of(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut values_left) = (0usize, 1usize);
    while values_left > 0 {
        let marker = *bytes.get(at)?;
        let (size, values) = match SIZES[usize::from(marker)] {
            (0, _) => counted(Marker::from_u8(marker), bytes.get(at + 1..)?)?,
            (size, values) => (size.into(), values.into()),
        };
        at = at.checked_add(size)?;
        values_left = (values_left - 1).checked_add(values)?;
    }
    Some(at)
}

/// For each marker that says it all: the size with the marker, and how many values follow as parts.
const SIZES: [(u8, u8); 256] = {
    let (mut sizes, mut marker) = ([(0, 0); 256], 0);
    while marker < sizes.len() {
        sizes[marker] = match Marker::from_u8(marker as u8) {
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
                (1, 0)
            }
            Marker::FixStr(length) => (1 + length, 0),
            Marker::FixArray(count) => (1, count),
            Marker::FixMap(count) => (1, 2 * count),
            Marker::U8 | Marker::I8 => (2, 0),
            Marker::U16 | Marker::I16 | Marker::FixExt1 => (3, 0),
            Marker::FixExt2 => (4, 0),
            Marker::U32 | Marker::I32 | Marker::F32 => (5, 0),
            Marker::FixExt4 => (6, 0),
            Marker::U64 | Marker::I64 | Marker::F64 => (9, 0),
            Marker::FixExt8 => (10, 0),
            Marker::FixExt16 => (18, 0),
            _ => (0, 0),
        };
        marker += 1;
    }
    sizes
};

/// The same for a marker that is followed by a count.
fn counted(marker: Marker, rest: &[u8]) -> Option<(usize, usize)> {
    let width = match marker {
        Marker::Str8 | Marker::Bin8 | Marker::Ext8 => 1,
        Marker::Str16 | Marker::Bin16 | Marker::Ext16 | Marker::Array16 | Marker::Map16 => 2,
        Marker::Reserved => return None,
        _ => 4,
    };
    let count =
        rest.get(..width)?.iter().fold(0usize, |count, &byte| count << 8 | usize::from(byte));
    Some(match marker {
        Marker::Array16 | Marker::Array32 => (1 + width, count),
        Marker::Map16 | Marker::Map32 => (1 + width, count.checked_mul(2)?),
        Marker::Ext8 | Marker::Ext16 | Marker::Ext32 => (count.checked_add(2 + width)?, 0),
        _ => (count.checked_add(1 + width)?, 0),
    })
}

pub fn invalid<E>(_: E) -> Error {
    Error::Malformed("its metadata note is not a MessagePack map with a list of kernels".into())
}

#[cfg(test)]
mod tests {
    use rmp::encode;

    use super::{KERNELS, Reader};

    #[test]
    fn a_list_that_only_starts_like_an_earlier_one_is_read_anew() {
        let lasts = [1, 1, 70_000, 1, 70_000, 300];
        let mut note = Vec::new();
        encode::write_map_len(&mut note, 1).unwrap();
        encode::write_str(&mut note, KERNELS).unwrap();
        encode::write_array_len(&mut note, lasts.len() as u32).unwrap();
        for (number, last) in (0..).zip(lasts) {
            encode::write_map_len(&mut note, 2).unwrap();
            encode::write_str(&mut note, "list").unwrap();
            encode::write_array_len(&mut note, 2).unwrap();
            encode::write_str(&mut note, &"long".repeat(20)).unwrap();
            encode::write_uint(&mut note, last).unwrap();
            encode::write_str(&mut note, "number").unwrap();
            encode::write_uint(&mut note, number).unwrap();
        }
        let mut numbers = Vec::new();
        let read = Reader(&note).kernels(["number"], &mut |[found]| {
            numbers.extend(found.and_then(|found| found.integer()));
            Ok(())
        });
        assert_eq!((read, numbers), (Ok(()), vec![0, 1, 2, 3, 4, 5]));
    }
}
