//! A host's program, library or object file, with containers in some of its sections.

mod images;
mod mapping;
mod pointers;
mod room;

use std::ops::Range;

use gfxpatch_object::{
    Error, HOST_SECTIONS, Header, LE, Section, SectionTable, Segment, has_flag,
    has_sane_section_names, stored_size,
};
use mapping::Mapping;
use object::read::elf::{FileHeader, SectionHeader};
use object::{SectionIndex, elf, pod};

use super::{Container, Layout, Member, Replacements, Spacing, cut_short, range_in, scan, series};
use crate::limits::Allowance;
use crate::pieces::{Edit, Pieces};

/// The sections that hold containers, each with the indexes of its members. The members after
/// theirs were found in other data.
pub struct Sections(Vec<(SectionIndex, Range<usize>)>);

struct Host<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    segments: &'a [Segment],
    sections: SectionTable<'a>,
}

impl<'a> Host<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = Header::parse(bytes).ok().filter(|header| header.is_little_endian())?;
        let sections = header.sections(LE, bytes).ok().filter(|sections| !sections.is_empty())?;
        let segments = header.program_headers(LE, bytes).ok()?;
        let host = Self { bytes, header, segments, sections };
        has_sane_section_names(header, &host.sections, bytes).then_some(host)
    }

    fn range_of(&self, section: &Section) -> Option<Range<usize>> {
        range_in(self.bytes, section.sh_offset(LE), stored_size(section))
    }

    fn offset_of<T>(&self, part: &T) -> usize {
        std::ptr::from_ref(part).addr() - self.bytes.as_ptr().addr()
    }

    /// The edit that replaces a structure of the file.
    fn edit<'new, T: pod::Pod>(&self, old: &T, new: T) -> Edit<'new> {
        let start = self.offset_of(old);
        (start..start + size_of::<T>(), pod::bytes_of(&new).to_vec().into())
    }
}

pub fn open(bytes: &[u8], allowance: &Allowance) -> Result<Container, Error> {
    let Some(host) = Host::parse(bytes) else {
        let layout = Layout::Sealed("an ELF file without readable section headers");
        return Ok(Container { members: scan::members(bytes, 0..bytes.len(), allowance)?, layout });
    };
    let (mut members, mut sections, mut data) = (Vec::new(), Vec::new(), Vec::new());
    let mut stored: Vec<_> =
        host.sections.enumerate().filter(|(_, it)| stored_size(it) > 0).collect();
    stored.sort_by_key(|(_, section)| section.sh_offset(LE));
    let mut end = 0;
    for (index, section) in stored {
        let name = host.sections.section_name(LE, section).unwrap_or_default();
        if HOST_SECTIONS.iter().any(|known| known.as_bytes() == name) {
            let range = host.range_of(section).filter(|range| range.start >= end);
            let (first, range) = (members.len(), range.ok_or_else(|| cut_short("a host file"))?);
            end = range.end;
            series::add_members(bytes, range, allowance, &mut members)?;
            sections.push((index, first..members.len()));
        } else if section.sh_type(LE) == elf::SHT_PROGBITS
            && !has_flag(section, elf::SHF_EXECINSTR)
            && !name.starts_with(b".debug")
            && let Some(range) = host.range_of(section).filter(|range| range.start >= end)
        {
            end = range.end;
            data.push(range);
        }
    }
    for range in data {
        members.extend(scan::members(bytes, range, allowance)?);
    }
    Ok(Container { members, layout: Layout::Host(Sections(sections)) })
}

impl Sections {
    pub fn edits<'a>(
        &self,
        bytes: &'a [u8],
        members: &[Member],
        mut new: Replacements<'a>,
    ) -> Result<Vec<Edit<'a>>, Error> {
        let host = Host::parse(bytes).ok_or_else(|| cut_short("a host file"))?;
        let known = self.0.last().map_or(0, |(_, indexes)| indexes.end);
        if new[known..].iter().any(Option::is_some) {
            return Err(Error::Sealed("a host file's ordinary data"));
        }
        let (mut edits, mut has_grown) = (Vec::new(), false);
        for (index, indexes) in &self.0 {
            let section = host.sections.section(*index)?;
            let range = host.range_of(section).ok_or_else(|| cut_short("a host file"))?;
            let new: Vec<_> = new[indexes.clone()].iter_mut().map(Option::take).collect();
            let inside = |member: &Member| {
                Member::new("", member.range.start - range.start..member.range.end - range.start)
            };
            let members: Vec<_> = members[indexes.clone()].iter().map(inside).collect();
            let ends = members.iter().skip(1).map(|next| next.range.start).chain([range.len()]);
            let slots: Vec<_> =
                members.iter().zip(ends).map(|(it, end)| it.range.start..end).collect();
            let old = &bytes[range.clone()];
            let alignment = series::alignment(old);
            // What points at an offload binary also points at its end.
            let fits = |new: &Pieces, slot: &Range<usize>| match alignment {
                super::PAGE => new.len() <= slot.len(),
                _ => new.len() == slot.len(),
            };
            let mut pairs = new.iter().zip(&slots);
            if pairs.all(|(new, slot)| new.as_ref().is_none_or(|new| fits(&new.stored, slot))) {
                edits.extend(new.into_iter().zip(slots).filter_map(|(new, slot)| {
                    let place = range.start + slot.start..range.start + slot.end;
                    Some((place, new?.stored.padded_to(slot.len())))
                }));
                continue;
            }
            if std::mem::replace(&mut has_grown, true) {
                return Err(Error::NoRoom("two sections of a host file would have to grow".into()));
            }
            // Each section is searched for pointers, so none may repeat the bytes of others.
            let sizes = host.sections.iter().map(stored_size);
            if sizes.fold(0, u64::saturating_add) > bytes.len() as u64 {
                return Err(Error::BadContainer("the sections of a host file overlap".into()));
            }
            let spacing = Spacing::new(old, &members, new, alignment);
            let content = Pieces::splice(old, spacing.edits)?;
            let binaries = (alignment != super::PAGE).then(|| content.to_vec());
            let room = room::find(&host, *index, range, content)?;
            let moves =
                members.into_iter().map(|member| member.range).zip(spacing.ranges).collect();
            let mapping =
                Mapping { section: *index, bases: (section.sh_addr(LE), room.address), moves };
            edits.extend(pointers::follow(
                &host,
                &mapping,
                binaries.as_deref().map(|new| [old, new]),
            )?);
            edits.extend(room.edits);
        }
        Ok(edits)
    }
}
