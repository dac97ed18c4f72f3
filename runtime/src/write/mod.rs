//! Writes the output file, and keeps everything that describes the code true.
//!
//! What the loader maps keeps its place in the file and in memory, so most updates overwrite bytes
//! of a plain copy. A new segment, and sections that change size, go after it.

mod describe;
pub mod metadata;
mod tail;

use object::elf;
use object::read::elf::SectionHeader;

use crate::Error;
use crate::code::Program;
use crate::object::{CodeObject, LE, has_flag, stored_size};
use crate::place::Placement;
pub use tail::Annex;
use tail::Tail;

/// Bytes that overwrite others, by their offset in the file.
pub type Overwrites = Vec<(usize, Vec<u8>)>;

/// Fills `file` with the rewritten object, and gives the names of the sections that it emptied.
pub fn write(
    program: &Program,
    placement: &Placement,
    annex: &Annex,
    overwrites: &Overwrites,
    file: &mut Vec<u8>,
) -> Result<Vec<String>, Error> {
    let object = program.object;
    let mut tail = Tail::new(object, annex, placement.annex.clone())?;
    file.clear();
    file.reserve(object.bytes.len() + tail.expected_growth());
    file.extend_from_slice(&object.bytes[..annex.kept]);
    let mut dropped = Vec::new();
    if placement.moves_code() {
        let describer =
            describe::Describer { program, placement, annex_section: tail.annex_section() };
        describer.descriptors(file)?;
        describer.relocations(file)?;
        describer.symbols(file, &mut tail)?;
        dropped = drop_stale_sections(object, file, &mut tail);
    }
    tail.write(file)?;
    placement.paint(file, annex.code_offset);
    for (offset, bytes) in overwrites {
        let offset = tail.new_offset(*offset);
        file[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
    Ok(dropped)
}

/// Debug data and the relocations that a linker leaves for other tools name old addresses.
fn drop_stale_sections(object: &CodeObject, file: &mut [u8], tail: &mut Tail) -> Vec<String> {
    let mut dropped = Vec::new();
    for (index, section) in object.sections.enumerate().filter(|(_, found)| stored_size(found) > 0)
    {
        let name = object.section_name(section);
        let is_static_relocation = section.sh_type(LE) == elf::SHT_RELA && section.sh_info(LE) != 0;
        if !(name.starts_with(".debug_") || name.starts_with(".eh_frame") || is_static_relocation) {
            continue;
        }
        if has_flag(section, elf::SHF_ALLOC) {
            let start = section.sh_offset(LE) as usize;
            file[start..start + stored_size(section) as usize].fill(0);
        } else {
            tail.replace(index, Vec::new());
        }
        dropped.push(name);
    }
    dropped
}
