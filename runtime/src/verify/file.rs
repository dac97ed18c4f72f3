//! Proves that all which is not code, and does not describe code, is where and what it was.

use std::ops::Range;

use gfxpatch_object::{CodeObject, Header, LE, Section, Segment, has_flag, stored_size};
use object::pod::bytes_of;
use object::read::elf::{FileHeader, SectionHeader};
use object::{U64, elf};

use super::case::Case;
use super::{Mismatch, loader};
use crate::Error;

/// How the proof treats a section.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Data,
    /// It may gain names at its end.
    Names,
    /// It keeps its place and size. Another step proves what is in it.
    Fixed,
    /// It may move and grow. Another step proves what is in it.
    Growing,
    /// Debug data, or relocations that a linker left for other tools. No kernel depends on it.
    Unproved,
}

fn content(object: &CodeObject, section: &Section) -> Content {
    let is_loaded = has_flag(section, elf::SHF_ALLOC);
    match section.sh_type(LE) {
        _ if has_flag(section, elf::SHF_EXECINSTR) && stored_size(section) > 0 => Content::Fixed,
        _ if object.serves_tools(section) => Content::Unproved,
        elf::SHT_RELA | elf::SHT_DYNSYM => Content::Fixed,
        elf::SHT_NOTE | elf::SHT_SYMTAB => Content::Growing,
        elf::SHT_STRTAB if !is_loaded => Content::Names,
        _ => Content::Data,
    }
}

fn fault(what: impl Into<String>) -> Result<(), Error> {
    Err(Mismatch::of_file(what).into())
}

impl Case<'_> {
    pub fn check_file(&self) -> Result<(), Error> {
        let (old, new) = (self.old.object, self.new.object);
        let Header { e_phoff, e_shoff, e_phnum, e_shnum, .. } = *old.header;
        if bytes_of(&Header { e_phoff, e_shoff, e_phnum, e_shnum, ..*new.header })
            != bytes_of(old.header)
        {
            return fault("the ELF header has changed");
        }
        if let Some(demand) = loader::broken_demand(old, new) {
            return fault(format!("the loader needs {demand}"));
        }
        check_sections(old, new)?;
        self.check_segments()
    }

    /// Compares what the loader copies, so bytes that lie in no section count too.
    fn check_segments(&self) -> Result<(), Error> {
        let (old, new) = (self.old.object, self.new.object);
        let (apart, mut new_loads) = (proved_apart(old), new.loaded_segments());
        for load in old.loaded_segments() {
            let address = load.p_vaddr.get(LE);
            let is_same = |new: &&Segment| {
                bytes_of(&Segment { p_offset: load.p_offset, ..**new }) == bytes_of(load)
            };
            let Some(new_load) = new_loads.next().filter(is_same) else {
                return fault(format!("the segment at {address:#x} has changed"));
            };
            let [old_bytes, new_bytes] = [(old, load), (new, new_load)].map(|(object, load)| {
                let stored = object.bytes.get(load.p_offset.get(LE) as usize..).unwrap_or_default();
                stored.get(..load.p_filesz.get(LE) as usize).unwrap_or_default()
            });
            let (offset, size) = (load.p_offset.get(LE), old_bytes.len());
            let inside = |at: u64| at.saturating_sub(offset).min(size as u64) as usize;
            let mut start = 0;
            let skipped = apart.iter().map(|range| inside(range.start)..inside(range.end));
            for skip in skipped.chain(std::iter::once(size..size)) {
                let range = start..skip.start.max(start);
                if old_bytes[range.clone()] != new_bytes[range.clone()] {
                    let at =
                        range.into_iter().find(|&at| old_bytes[at] != new_bytes[at]).unwrap_or(0);
                    let what = format!(
                        "data has changed from {:#04x} to {:#04x}",
                        old_bytes[at], new_bytes[at]
                    );
                    return Err(self.mismatch(
                        address + at as u64,
                        Some(address + at as u64),
                        what,
                    ));
                }
                start = start.max(skip.end);
            }
        }
        Ok(())
    }
}

/// The parts of the old file that are not simply data, in order.
fn proved_apart(old: &CodeObject) -> Vec<Range<u64>> {
    let sections = old.sections.iter().filter(|section| content(old, section) != Content::Data);
    let sections = sections.map(|section| (section.sh_offset(LE), stored_size(section)));
    let descriptors =
        old.descriptors.iter().map(|found| (found.offset as u64, found.bytes.len() as u64));
    let headers = [
        (0, size_of::<Header>() as u64),
        (old.header.e_phoff(LE), size_of_val(old.segments) as u64),
    ];
    let parts = sections.chain(descriptors).chain(headers).filter(|&(_, size)| size > 0);
    let mut ranges: Vec<_> = parts.map(|(offset, size)| offset..offset + size).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}

fn check_sections(old: &CodeObject, new: &CodeObject) -> Result<(), Error> {
    let mut new_sections = new.sections.iter();
    for section in old.sections.iter() {
        let name = old.section_name(section);
        let Some(found) = new_sections.next().filter(|found| new.section_name(found) == name)
        else {
            return fault(format!("the section {name:?} is gone"));
        };
        let [before, after] = [(old, section), (new, found)]
            .map(|(object, section)| section.data(LE, object.bytes).unwrap_or_default());
        let is_stored = stored_size(section) > 0;
        let Section { sh_addr, sh_offset, sh_size, sh_info, .. } = *section;
        let is_same =
            |found: Section| bytes_of(&Section { sh_offset, ..found }) == bytes_of(section);
        let is_true = match content(old, section) {
            // What is loaded is compared with its segment.
            Content::Data => {
                is_same(*found)
                    && (has_flag(section, elf::SHF_ALLOC) || !is_stored || before == after)
            }
            Content::Names => is_same(Section { sh_size, ..*found }) && after.starts_with(before),
            Content::Fixed => is_same(*found),
            Content::Growing => is_same(Section { sh_addr, sh_size, sh_info, ..*found }),
            Content::Unproved => true,
        };
        if !is_true {
            return fault(format!("the section {name:?} has changed"));
        }
    }
    let is_code =
        |section: &Section| section.sh_flags == U64::new(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    match new_sections.find(|added| !is_code(added) && content(new, added) != Content::Unproved) {
        Some(added) => fault(format!("the section {:?} is new", new.section_name(added))),
        None => Ok(()),
    }
}
