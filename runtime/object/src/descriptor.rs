//! Kernel descriptors: the 64 bytes from which the hardware starts a kernel.

use gfxpatch_isa::Bits;
use object::elf;
use object::read::elf::SectionHeader;

use super::{CodeObject, LE, section_of};
use crate::Error;

const SIZE: usize = 64;
/// The quadword that holds the distance from the descriptor to the kernel's first instruction.
const ENTRY_OFFSET: usize = 2;

#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub address: u64,
    /// Its symbol, by which the metadata knows it.
    pub name: &'a [u8],
    /// Where it lies in the file.
    pub offset: usize,
    pub bytes: [u8; SIZE],
}

impl<'a> Descriptor<'a> {
    pub const SIZE: usize = SIZE;
    pub const SUFFIX: &'static [u8] = b".kd";
    /// A kernel's first instruction lies at a multiple of this.
    pub const ENTRY_ALIGNMENT: u64 = 256;

    /// Names can repeat and one descriptor can have several, so each name of an address is listed.
    pub(super) fn find_all(object: &CodeObject<'a>) -> Result<Vec<Self>, Error> {
        let mut found = Vec::new();
        for table in &object.symbol_tables {
            // The tables mostly repeat each other, and names are long.
            let mut known = Vec::from_iter(found.iter().map(|it: &Self| it.address));
            known.sort_unstable();
            for symbol in table.iter().filter(|symbol| symbol.st_type() != elf::STT_FUNC) {
                let address = symbol.st_value.get(LE);
                let is_new = known.binary_search(&address).is_err();
                let Some(section) = section_of(symbol).filter(|_| is_new) else { continue };
                let name = table.symbol_name(LE, symbol)?;
                if !name.ends_with(Self::SUFFIX) {
                    continue;
                }
                let section = object.sections.section(section)?;
                let data = section.data(LE, object.bytes)?;
                let start = usize::try_from(address.wrapping_sub(section.sh_addr(LE))).ok();
                let Some(bytes) = start.and_then(|start| data.get(start..)?.first_chunk()) else {
                    let name = String::from_utf8_lossy(name);
                    let fault = format!("the descriptor {name:?} lies outside its section");
                    return Err(Error::Malformed(fault));
                };
                let offset = object.range_of(bytes).start;
                found.push(Self { address, name, offset, bytes: *bytes });
            }
        }
        found.sort_unstable_by_key(|descriptor| (descriptor.entry(), descriptor.address));
        found.dedup_by(|a, b| a.address == b.address && a.name == b.name);
        Ok(found)
    }

    pub fn entry(&self) -> u64 {
        self.address.wrapping_add(u64::from_le_bytes(self.bytes.as_chunks().0[ENTRY_OFFSET]))
    }

    pub fn set_entry(&mut self, entry: u64) {
        self.bytes.as_chunks_mut().0[ENTRY_OFFSET] = entry.wrapping_sub(self.address).to_le_bytes();
    }

    pub fn get(&self, field: Bits) -> u32 {
        let word = self.bytes.as_chunks().0[usize::from(field.word)];
        u32::from_le_bytes(word) >> field.shift & field.max()
    }

    /// Stores `value`, or the largest one that the field holds.
    pub fn set_saturating(&mut self, field: Bits, value: u64) {
        let word = &mut self.bytes.as_chunks_mut().0[usize::from(field.word)];
        let others = u32::from_le_bytes(*word) & !(field.max() << field.shift);
        *word = (others | (value.min(field.max().into()) as u32) << field.shift).to_le_bytes();
    }
}
