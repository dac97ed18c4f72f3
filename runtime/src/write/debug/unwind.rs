//! The call frame information that is loaded, and its search table.

use gfxpatch_object::{Image, LE};
use gimli::{EhFrame, SectionId};
use object::elf;

use super::bytes::{ADDRESS, Append};
use super::frames::{self, Frames};
use super::moves::Moves;
use super::{Converted, Sections, Unconvertible};
use crate::write::tail::Tail;

const TABLE_VERSION: u8 = 1;

/// Each section stays where it is if it fits there, and else goes to the new segment.
pub fn convert(
    sections: &mut Sections,
    moves: &Moves,
    file: &mut Image,
    tail: &mut Tail,
) -> Converted {
    let index = sections.index(SectionId::EhFrame.name()).ok_or(Unconvertible)?;
    let old = sections.read(SectionId::EhFrame)?;
    sections.read(SectionId::EhFrameHdr)?;
    let mut section = EhFrame::from(old);
    section.set_address_size(ADDRESS);
    let old_address = tail.header(index).sh_addr.get(LE);
    let build = |address| -> Converted<Frames> {
        moves.renew_budget();
        let mut frames = frames::convert(&section, old, Some((old_address, address)), moves)?;
        frames.bytes.fixed(4, 0)?;
        Ok(frames)
    };
    let mut frames = build(old_address)?;
    let address = tail.address_for(index, frames.bytes.len());
    if address != old_address {
        frames = build(address)?;
    }
    tail.load_at(address, index, &frames.bytes, None, file);
    // It has left its old place, so it must not be emptied there if its table now fails.
    sections.mark_true(SectionId::EhFrame.name());
    if let Some(table) = sections.index(SectionId::EhFrameHdr.name()) {
        frames.index.sort_unstable();
        let size = search_table(&frames, address, address)?.len();
        let table_address = tail.address_for(table, size);
        let content = search_table(&frames, address, table_address)?;
        tail.load_at(table_address, table, &content, Some(elf::PT_GNU_EH_FRAME), file);
        sections.mark_true(SectionId::EhFrameHdr.name());
    }
    Ok(())
}

fn search_table(frames: &Frames, frames_address: u64, address: u64) -> Converted<Vec<u8>> {
    let mut table = vec![
        TABLE_VERSION,
        (gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4).0,
        gimli::DW_EH_PE_udata4.0,
        (gimli::DW_EH_PE_datarel | gimli::DW_EH_PE_sdata4).0,
    ];
    table.relative(4, frames_address, address)?;
    table.fixed(4, frames.index.len() as u64)?;
    for &(code, offset) in &frames.index {
        for target in [code, frames_address + offset as u64] {
            let distance = i32::try_from(target.wrapping_sub(address) as i64);
            table.extend(distance.map_err(|_| Unconvertible)?.to_le_bytes());
        }
    }
    Ok(table)
}
