//! Finds values in the MessagePack metadata notes.
//!
//! Metadata is a third of a large library, so it is walked in place and no tree is built.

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
    let take = |rest: &mut &'a [u8]| Metadata::take(rest).ok_or_else(|| invalid(()));
    for rest in &mut notes(object)? {
        for _ in 0..decode::read_map_len(rest).map_err(invalid)? {
            if take(rest)?.bytes() != Some(KERNELS.as_bytes()) {
                take(rest)?;
                continue;
            }
            for _ in 0..decode::read_array_len(rest).map_err(invalid)? {
                let mut values = [None; N];
                for _ in 0..decode::read_map_len(rest).map_err(invalid)? {
                    let key = take(rest)?.bytes();
                    let value = take(rest)?;
                    let slot = keys.iter().position(|name| key == Some(name.as_bytes()));
                    slot.into_iter().for_each(|slot| values[slot] = Some(value));
                }
                visit(values)?;
            }
        }
    }
    Ok(())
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

/// The size of the first value. `rmp` can tell that too, but panics on extension types.
#[inline(always)]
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
