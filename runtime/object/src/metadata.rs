//! Finds values in the MessagePack metadata notes.
//!
//! Metadata is a third of a large library, so it is walked in place and no tree is built.

use object::read::elf::SectionHeader;
use rmp::decode;

use super::{CodeObject, LE};
use crate::Error;
use crate::message_pack::{Metadata, invalid};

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
    let mut lists = [None; 8];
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
                    let value =
                        Metadata::take_repeated(rest, &mut lists).ok_or_else(|| invalid(()))?;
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
        for note in section.notes(LE, object.bytes)?.into_iter().flatten() {
            let note = note?;
            if note.name() == OWNER && note.n_type(LE).0 == NOTE_TYPE {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}
