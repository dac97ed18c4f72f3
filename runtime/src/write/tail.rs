//! The part of the file after everything that the loader already maps.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use gfxpatch_object::{
    ADDRESS_LIMIT, CodeObject, Descriptor, Header, Image, LE, Section, Segment, file_end, has_flag,
    stored_part, stored_size,
};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{SectionIndex, U32, U64, elf, pod};

use crate::Error;

const PAGE: u64 = 0x1000;
const NEW_SECTION_NAME: &str = ".text.moved";
/// The new segment's code, and range lists in the format of two versions of DWARF.
const MOST_NEW_SECTIONS: usize = 3;
/// Sections that are not loaded need no more, whatever they claim.
const MOST_ALIGNMENT: u64 = 64;

/// Where a new executable segment would go.
///
/// The program header table cannot grow where it is, so the segment starts with a new one.
pub struct NewSegment {
    /// How much of the old file keeps its place.
    pub kept: usize,
    offset: u64,
    address: u64,
    pub code_offset: u64,
    pub code_address: u64,
}

impl NewSegment {
    pub fn of(object: &CodeObject) -> Self {
        let mapped = object.sections.iter().filter(|section| has_flag(section, elf::SHF_ALLOC));
        // All code lies in some segment.
        let segments = object.segments.iter().map(|segment| segment.file_range(LE));
        let table = (object.header.e_phoff(LE), size_of_val(object.segments) as u64);
        let kept = file_end(mapped.clone().map(stored_part).chain(segments).chain([table]));

        let sections = mapped.map(|section| section.sh_addr(LE) + section.sh_size(LE));
        let segments = object
            .loaded_segments()
            .map(|load| load.p_vaddr.get(LE) + load.p_memsz.get(LE).max(load.p_filesz.get(LE)));
        let free = sections.chain(segments).max().unwrap_or(0).next_multiple_of(PAGE);

        let offset = kept.next_multiple_of(8);
        let table_size = (size_of_val(object.segments) + size_of::<Segment>()) as u64;
        let code_offset = (offset + table_size).next_multiple_of(Descriptor::ENTRY_ALIGNMENT);
        let address = free + offset % PAGE;
        let code_address = address + code_offset - offset;
        Self { kept: kept as usize, offset, address, code_offset, code_address }
    }

    fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.address)
    }

    /// `like`, over some addresses of the new segment.
    fn segment(&self, like: Segment, range: Range<u64>) -> Segment {
        let p_offset = U64::new(LE, self.offset_of(range.start));
        let (p_vaddr, p_filesz) =
            (U64::new(LE, range.start), U64::new(LE, range.end - range.start));
        Segment { p_offset, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz: p_filesz, ..like }
    }
}

pub struct Tail<'a> {
    object: &'a CodeObject<'a>,
    segment: &'a NewSegment,
    code: Range<u64>,
    /// What follows the code in the new segment: loaded sections that have grown.
    data: Vec<u8>,
    segments: Vec<Segment>,
    headers: Vec<Section>,
    changes_headers: bool,
    replaced: BTreeMap<usize, Vec<u8>>,
    added: Vec<(&'static str, Vec<u8>)>,
}

fn clear(section: &Section, file: &mut Image) {
    let start = section.sh_offset(LE) as usize;
    file.fill(start..start + stored_size(section) as usize, 0);
}

impl<'a> Tail<'a> {
    /// `code` is the part of the new segment that holds instructions, if any.
    pub fn new(
        object: &'a CodeObject<'a>,
        segment: &'a NewSegment,
        code: Range<u64>,
    ) -> Result<Self, Error> {
        let headers: Vec<_> = object.sections.iter().copied().collect();
        let most = usize::from(elf::SHN_LORESERVE) - MOST_NEW_SECTIONS;
        if headers.len().max(object.segments.len()) >= most {
            return Err(Error::Unsupported("it has no room for another section or segment".into()));
        }
        Ok(Self {
            object,
            segment,
            code,
            data: Vec::new(),
            segments: object.segments.to_vec(),
            headers,
            changes_headers: false,
            replaced: BTreeMap::new(),
            added: Vec::new(),
        })
    }

    pub fn header(&mut self, section: SectionIndex) -> &mut Section {
        &mut self.headers[section.0]
    }

    /// Gives a section that is not loaded new content.
    pub fn replace(&mut self, section: SectionIndex, content: Vec<u8>) {
        self.replaced.insert(section.0, content);
    }

    /// Adds a section that is not loaded.
    pub fn add_unloaded(&mut self, name: &'static str, content: Vec<u8>) {
        self.added.push((name, content));
    }

    /// Takes a section's content away. A loaded one keeps its place, and reads as zeros.
    pub fn empty(&mut self, index: SectionIndex, file: &mut Image) {
        let section = &mut self.headers[index.0];
        if has_flag(section, elf::SHF_ALLOC) {
            clear(section, file);
        } else {
            let flags = section.sh_flags(LE).0 & !elf::SHF_COMPRESSED.0;
            section.sh_flags.set(LE, elf::SectionFlags(flags));
            self.replace(index, Vec::new());
        }
    }

    /// Gives a note section new content. The loaded ones sit at the front of the first segment and
    /// cannot grow there, so all of them move to the new one.
    pub fn replace_note(&mut self, index: SectionIndex, content: Vec<u8>, file: &mut Image) {
        if has_flag(&self.headers[index.0], elf::SHF_ALLOC) && !content.is_empty() {
            self.load_at(self.next_address(index), index, &content, Some(elf::PT_NOTE), file);
        } else {
            self.replace(index, content);
        }
    }

    /// Where so many bytes of a loaded section are to go: in their old place, if they fit.
    pub fn address_for(&self, index: SectionIndex, size: usize) -> u64 {
        let old = &self.headers[index.0];
        if size as u64 <= stored_size(old) { old.sh_addr(LE) } else { self.next_address(index) }
    }

    fn next_address(&self, index: SectionIndex) -> u64 {
        let alignment = self.headers[index.0].sh_addralign(LE).clamp(1, MOST_ALIGNMENT);
        self.end().next_multiple_of(alignment)
    }

    /// Gives a loaded section new content and this address. Segments of this `kind` follow it.
    pub fn load_at(
        &mut self,
        address: u64,
        index: SectionIndex,
        content: &[u8],
        kind: Option<elf::ProgramType>,
        file: &mut Image,
    ) {
        let (old, size) = (self.headers[index.0], content.len() as u64);
        clear(&old, file);
        self.changes_headers = true;
        let new = &mut self.headers[index.0];
        new.sh_size.set(LE, size);
        if address == old.sh_addr(LE) {
            file.overwrite(old.sh_offset(LE) as usize, content);
            return;
        }
        new.sh_addr.set(LE, address);
        new.sh_offset.set(LE, self.segment.offset_of(address));
        self.data.resize((address - self.code.end) as usize, 0);
        self.data.extend(content);
        for (segment, new) in self.object.segments.iter().zip(&mut self.segments) {
            let inside = old.sh_offset(LE).wrapping_sub(segment.p_offset.get(LE));
            if Some(segment.p_type.get(LE)) == kind && inside < segment.p_filesz.get(LE) {
                let has_moved = new.p_vaddr != segment.p_vaddr;
                let start = if has_moved { new.p_vaddr.get(LE) } else { address };
                *new = self.segment.segment(*segment, start..address + size);
            }
        }
    }

    /// The end of the new segment so far.
    fn end(&self) -> u64 {
        self.code.end + self.data.len() as u64
    }

    /// Completes `file`, which holds the part that is kept. The new code is left blank.
    pub fn write(&mut self, file: &mut Image<'a>) -> Result<(), Error> {
        let object = self.object;
        let keeps_size = |(&index, content): (&usize, &Vec<u8>)| {
            stored_size(&self.headers[index]) == content.len() as u64
        };
        let has_segment = self.end() > self.code.start;
        let keeps_headers = !has_segment && !self.changes_headers && self.added.is_empty();
        if keeps_headers && self.replaced.iter().all(keeps_size) {
            file.push(&object.bytes[self.segment.kept..]);
            for (&index, content) in self.replaced.iter().filter(|it| !it.1.is_empty()) {
                file.overwrite(self.headers[index].sh_offset(LE) as usize, content);
            }
            return Ok(());
        }
        let mut header = *object.header;
        if has_segment {
            if self.end() > ADDRESS_LIMIT {
                return Err(Error::Unsupported("it would need addresses above 1 TiB".into()));
            }
            self.add_segment(&mut header, file);
        }
        if !self.code.is_empty() {
            let (code, offset) = (self.code.clone(), self.segment.code_offset);
            let section = self.add_section(NEW_SECTION_NAME, offset, code.end - code.start)?;
            section.sh_flags.set(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
            section.sh_addr.set(LE, code.start);
            section.sh_addralign.set(LE, Descriptor::ENTRY_ALIGNMENT);
        }
        for (name, content) in std::mem::take(&mut self.added) {
            self.add_section(name, file.size() as u64, content.len() as u64)?;
            file.push(content);
        }
        self.write_sections(file);
        // The loader takes the end of this table for the end of the file, so it comes last.
        file.pad_to(file.size().next_multiple_of(8));
        header.e_shoff.set(LE, file.size() as u64);
        header.e_shnum.set(LE, self.headers.len() as u16);
        file.push(pod::bytes_of_slice(&self.headers).to_vec());
        // Any bytes after all that the old headers describe belong to someone else.
        let table =
            (object.header.e_shoff(LE), (object.sections.len() * size_of::<Section>()) as u64);
        let old_end = file_end(object.sections.iter().map(stored_part).chain([table])) as usize;
        file.push(&object.bytes[old_end.max(self.segment.kept)..]);
        file.overwrite(0, pod::bytes_of(&header));
        Ok(())
    }

    fn add_segment(&mut self, header: &mut Header, file: &mut Image<'a>) {
        let NewSegment { offset, address, .. } = *self.segment;
        let mut segments = self.segments.clone();
        // The loader sizes its allocation by the last loadable segment of the table.
        if let Some(last) = segments.iter().rposition(|it| it.p_type(LE) == elf::PT_LOAD) {
            let mut load = self.segment.segment(segments[last], address..self.end());
            load.p_flags.set(LE, elf::PF_R | elf::PF_X);
            load.p_align.set(LE, PAGE);
            segments.insert(last + 1, load);
        }
        let table_size = size_of_val(&segments[..]) as u64;
        for table in segments.iter_mut().filter(|segment| segment.p_type.get(LE) == elf::PT_PHDR) {
            *table = self.segment.segment(*table, address..address + table_size);
        }
        header.e_phoff.set(LE, offset);
        header.e_phnum.set(LE, segments.len() as u16);
        file.pad_to(offset as usize);
        file.push(pod::bytes_of_slice(&segments).to_vec());
        file.pad_to(self.segment.offset_of(self.code.end) as usize);
        file.push(std::mem::take(&mut self.data));
    }

    fn add_section(&mut self, name: &str, offset: u64, size: u64) -> Result<&mut Section, Error> {
        let object = self.object;
        let index = object.header.section_strings_index(LE, object.bytes)?;
        let old = object.sections.section(index)?.data(LE, object.bytes)?;
        let names = self.replaced.entry(index.0).or_insert_with(|| old.to_vec());
        self.headers.push(Section {
            sh_name: U32::new(LE, names.len() as u32),
            sh_type: U32::new(LE, elf::SHT_PROGBITS),
            sh_flags: U64::new(LE, elf::SectionFlags(0)),
            sh_addr: U64::new(LE, 0),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, size),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, 1),
            sh_entsize: U64::new(LE, 0),
        });
        names.extend(name.bytes().chain([0]));
        Ok(self.header(SectionIndex(self.headers.len() - 1)))
    }

    /// Appends the sections that are replaced or lay after the kept part.
    fn write_sections(&mut self, file: &mut Image<'a>) {
        let (object, kept) = (self.object, self.segment.kept as u64);
        for (index, (old, new)) in object.sections.iter().zip(&mut self.headers).enumerate() {
            let content = match self.replaced.remove(&index) {
                Some(content) => Cow::Owned(content),
                None if old.sh_offset(LE) + stored_size(old) <= kept => continue,
                // It has no bytes, but the loader would take the file to end where it starts.
                None if matches!(old.sh_type(LE), elf::SHT_NULL | elf::SHT_NOBITS) => {
                    new.sh_offset.set(LE, kept);
                    continue;
                }
                // Only an empty one can lie outside the file.
                None => Cow::Borrowed(old.data(LE, object.bytes).unwrap_or_default()),
            };
            let alignment = old.sh_addralign(LE).clamp(1, MOST_ALIGNMENT) as usize;
            file.pad_to(file.size().next_multiple_of(alignment));
            new.sh_offset.set(LE, file.size() as u64);
            new.sh_size.set(LE, content.len() as u64);
            file.push(content);
        }
    }
}
