//! Finds room for a section of a host file that has changed its size.
//!
//! A loaded section moves to the end of the last segment, whose zero-filled part then has to be
//! stored. A new segment would need a longer program header table, which `strip` and old kernels
//! mishandle anywhere but at the start of the file.

use std::ops::Range;

use gfxpatch_object::{Error, LE, Section, Segment, are_apart, has_flag, stored_size};
use object::read::elf::{FileHeader, SectionHeader};
use object::{SectionIndex, elf};

use super::super::{PAGE, range_in};
use super::Host;
use crate::pieces::{Edit, Pieces};

/// The most zeros that are stored to make room.
const MOST_ZEROS: u64 = 1 << 30;
/// That of a huge page.
const MOST_ALIGNMENT: u64 = 2 << 20;

pub struct Room<'a> {
    /// The section's new address.
    pub address: u64,
    pub edits: Vec<Edit<'a>>,
}

/// The bytes of the file that give way to the section.
struct Opening<'a> {
    range: Range<usize>,
    /// How many zeros come before the section.
    zeros: usize,
    address: u64,
    /// The segment that grows.
    segment: Option<&'a Segment>,
}

fn no_room(reason: &str) -> Error {
    Error::NoRoom(format!("the GPU code outgrows its section, and {reason}"))
}

pub fn find<'a>(
    host: &Host,
    index: SectionIndex,
    old: Range<usize>,
    content: Pieces<'a>,
) -> Result<Room<'a>, Error> {
    let section = host.sections.section(index)?;
    let address = section.sh_addr(LE);
    if content.len() <= old.len() && is_loaded(host, section) {
        let size = old.len();
        return Ok(Room { address, edits: vec![(old, content.padded_to(size))] });
    }
    let opening = match is_loaded(host, section) {
        true => after_last_segment(host, section, &old)?,
        false => Opening { range: old.clone(), zeros: 0, address, segment: None },
    };
    let (start, size) = (opening.range.start + opening.zeros, content.len());
    let growth = (start + size).saturating_sub(opening.range.end);
    let shift = growth.next_multiple_of(alignment_after(host, opening.range.end as u64)?);

    let mut edits = headers(host, section, &opening, size as u64, shift as u64);
    let mut inserted = Pieces::zeros(opening.zeros);
    inserted.append(content);
    edits.push((opening.range.clone(), inserted.padded_to(opening.range.len() + shift)));
    if opening.range != old {
        edits.push((old.clone(), Pieces::zeros(old.len())));
    }
    Ok(Room { address: opening.address, edits })
}

pub fn is_loaded(host: &Host, section: &Section) -> bool {
    host.header.e_type(LE) != elf::ET_REL && has_flag(section, elf::SHF_ALLOC)
}

fn after_last_segment<'a>(
    host: &Host<'a>,
    section: &Section,
    old: &Range<usize>,
) -> Result<Opening<'a>, Error> {
    let loads = host.segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD);
    let last = loads.max_by_key(|segment| segment.p_vaddr.get(LE));
    let last = last.ok_or_else(|| no_room("the file has no segment"))?;
    let (base, stored_size, size) =
        (last.p_vaddr.get(LE), last.p_filesz.get(LE), last.p_memsz.get(LE));
    let is_sound = stored_size <= size
        && base.saturating_add(size) < 1 << 56
        && sections_fit(host, base..base + size);
    let stored = range_in(host.bytes, last.p_offset.get(LE), stored_size).filter(|_| is_sound);
    let end = stored.ok_or_else(|| no_room("the last segment is malformed"))?.end;
    if end == old.end && stored_size == size && size >= old.len() as u64 {
        let address = base + size - old.len() as u64;
        return Ok(Opening { range: old.clone(), zeros: 0, address, segment: Some(last) });
    }
    let alignment = sane(section.sh_addralign(LE).max(PAGE as u64))?;
    let address = (base + size).next_multiple_of(alignment);
    let zeros = address - base - stored_size;
    if zeros > MOST_ZEROS {
        return Err(no_room("moving it would store over 1 GiB of zero-filled data"));
    }
    Ok(Opening { range: end..end, zeros: zeros as usize, address, segment: Some(last) })
}

/// Whether the sections from the last segment's start on lie apart and inside it. Those that are
/// zero-filled are about to be stored, and must then share no byte with another.
fn sections_fit(host: &Host, segment: Range<u64>) -> bool {
    let placed = host.sections.iter().filter(|it| {
        has_flag(it, elf::SHF_ALLOC)
            && !has_flag(it, elf::SHF_TLS)
            && it.sh_addr(LE) >= segment.start
    });
    let beyond = (segment.end, u64::MAX);
    are_apart(placed.map(|it| (it.sh_addr(LE), it.sh_size(LE))).chain([beyond]))
}

/// The alignment that the parts of the file after an offset need.
fn alignment_after(host: &Host, offset: u64) -> Result<usize, Error> {
    let segments = host
        .segments
        .iter()
        .map(|it| (it.p_offset.get(LE), it.p_filesz.get(LE), it.p_align.get(LE)));
    let sections =
        host.sections.iter().map(|it| (it.sh_offset(LE), stored_size(it), it.sh_addralign(LE)));
    let mut alignment = PAGE as u64;
    for (start, size, wanted) in segments.chain(sections).filter(|&(_, size, _)| size > 0) {
        if start >= offset {
            alignment = alignment.max(wanted);
        } else if start.saturating_add(size) > offset {
            return Err(no_room("another part of the file lies across the place for it"));
        }
    }
    Ok(sane(alignment)? as usize)
}

fn sane(alignment: u64) -> Result<u64, Error> {
    let is_sane = alignment <= MOST_ALIGNMENT && alignment.is_power_of_two();
    is_sane.then_some(alignment).ok_or_else(|| no_room("the file asks for an absurd alignment"))
}

/// Updates the file's header and both of its tables.
fn headers<'a>(
    host: &Host,
    moved: &Section,
    opening: &Opening,
    size: u64,
    shift: u64,
) -> Vec<Edit<'a>> {
    let start = (opening.range.start + opening.zeros) as u64;
    let shifted =
        |at: u64| if at >= opening.range.end as u64 { at.wrapping_add(shift) } else { at };
    let mut header = *host.header;
    header.e_shoff.set(LE, shifted(header.e_shoff(LE)));
    header.e_phoff.set(LE, shifted(header.e_phoff(LE)));
    let mut edits = vec![host.edit(host.header, header)];

    let is_grown = |segment| opening.segment.is_some_and(|grown| std::ptr::eq(grown, segment));
    for old in host.segments {
        let mut new = *old;
        if is_grown(old) {
            let length = start + size - old.p_offset.get(LE);
            new.p_filesz.set(LE, length);
            new.p_memsz.set(LE, length);
        } else if old.p_filesz.get(LE) > 0 {
            new.p_offset.set(LE, shifted(old.p_offset.get(LE)));
        }
        edits.push(host.edit(old, new));
    }
    for old in host.sections.iter() {
        let mut new = *old;
        if std::ptr::eq(old, moved) {
            new.sh_addr.set(LE, opening.address);
            new.sh_offset.set(LE, start);
            new.sh_size.set(LE, size);
        } else if let Some(segment) = opening.segment
            && has_flag(old, elf::SHF_ALLOC)
            && let Some(inside) = old.sh_addr(LE).checked_sub(segment.p_vaddr.get(LE))
        {
            // Thread-local zeros take no room in the segment.
            if !has_flag(old, elf::SHF_TLS) && old.sh_type(LE) == elf::SHT_NOBITS {
                new.sh_type.set(LE, elf::SHT_PROGBITS);
                new.sh_offset.set(LE, segment.p_offset.get(LE).wrapping_add(inside));
            }
        } else {
            new.sh_offset.set(LE, shifted(old.sh_offset(LE)));
        }
        edits.push(host.edit(old, new));
    }
    edits
}
