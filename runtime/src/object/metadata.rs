//! Finds values in the MessagePack metadata notes.
//!
//! Metadata is a third of a large library, so it is walked in place and no tree is built.

use object::read::elf::SectionHeader;
use rmp::decode::{self, MessageLen};

use super::{CodeObject, LE};
use crate::Error;

const OWNER: &[u8] = b"AMDGPU";
/// `NT_AMDGPU_METADATA`.
const NOTE_TYPE: u32 = 32;
const KERNELS: &[u8] = b"amdhsa.kernels";

/// The kernel's descriptor symbol.
pub const SYMBOL: &str = ".symbol";
/// How many scalar registers it uses.
pub const SCALAR_COUNT: &str = ".sgpr_count";
pub const VECTOR_COUNT: &str = ".vgpr_count";
pub const PRIVATE_SIZE: &str = ".private_segment_fixed_size";
pub const WORKGROUP_SIZE: &str = ".max_flat_workgroup_size";
pub const CLUSTER_DIMENSIONS: &str = ".cluster_dims";

/// One encoded value, borrowed from the file.
#[derive(Clone, Copy)]
pub struct Encoded<'a>(pub &'a [u8]);

impl<'a> Encoded<'a> {
    pub fn text(self) -> Option<&'a [u8]> {
        let mut rest = self.0;
        decode::read_str_len(&mut rest).ok().map(|_| rest)
    }

    /// The product of a list of dimensions. Zero stands only for a list of zeros.
    pub fn product(self) -> Option<u64> {
        let mut rest = self.0;
        let count = decode::read_array_len(&mut rest).ok()?;
        let sizes =
            (0..count).map(|_| decode::read_int(&mut rest).ok()).collect::<Option<Vec<u64>>>()?;
        let product = sizes.iter().try_fold(1, |product: u64, &size| product.checked_mul(size))?;
        (product > 0 || sizes.iter().all(|&size| size == 0)).then_some(product)
    }

    pub fn integer(self) -> Option<u64> {
        decode::read_int(&mut { self.0 }).ok()
    }
}

/// Calls `visit` with the values that each kernel has for `keys`.
pub fn for_each_kernel<'a, const N: usize>(
    object: &CodeObject<'a>,
    keys: [&str; N],
    mut visit: impl FnMut([Option<Encoded<'a>>; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    for section in object.sections.iter() {
        let Some(notes) = section.notes(LE, object.bytes)? else { continue };
        for note in notes {
            let note = note?;
            if note.name() == OWNER && note.n_type(LE).0 == NOTE_TYPE {
                Reader(note.desc()).kernels(keys, &mut visit)?;
            }
        }
    }
    Ok(())
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn kernels<const N: usize>(
        &mut self,
        keys: [&str; N],
        visit: &mut impl FnMut([Option<Encoded<'a>>; N]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for _ in 0..decode::read_map_len(&mut self.0).map_err(invalid)? {
            if self.value()?.text() != Some(KERNELS) {
                self.value()?;
                continue;
            }
            for _ in 0..decode::read_array_len(&mut self.0).map_err(invalid)? {
                let mut values = [None; N];
                for _ in 0..decode::read_map_len(&mut self.0).map_err(invalid)? {
                    let (key, value) = (self.value()?.text(), self.value()?);
                    if let Some(index) = keys.iter().position(|name| Some(name.as_bytes()) == key) {
                        values[index] = Some(value);
                    }
                }
                visit(values)?;
            }
        }
        Ok(())
    }

    fn value(&mut self) -> Result<Encoded<'a>, Error> {
        let length = MessageLen::len_of(self.0).map_err(invalid)?;
        self.0.split_off(..length).map(Encoded).ok_or_else(|| invalid(()))
    }
}

fn invalid<E>(_: E) -> Error {
    Error::Malformed("its metadata note is not a MessagePack map with a list of kernels".into())
}
