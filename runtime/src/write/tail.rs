//! The part of the file after everything that the loader already maps.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader};
use object::{SectionIndex, U32, U64, elf, pod};

use crate::Error;
use crate::object::{CodeObject, Descriptor, Header, LE, Section, Segment, has_flag, stored_size};

const PAGE: u64 = 0x1000;
const ANNEX_NAME: &[u8] = b".text.moved\0";
/// Sections that are not loaded need no more, whatever they claim.
const MOST_ALIGNMENT: u64 = 64;

/// Where a new executable segment would go.
///
/// The program header table cannot grow where it is, so the segment starts with a new one.
pub struct Annex {
    /// How much of the old file keeps its place.
    pub kept: usize,
    offset: u64,
    address: u64,
    pub code_offset: u64,
    pub code_address: u64,
}

impl Annex {
    pub fn of(object: &CodeObject) -> Self {
        let mapped = object.sections.iter().filter(|section| has_flag(section, elf::SHF_ALLOC));
        let sections = mapped.clone().map(|section| (section.sh_offset(LE), stored_size(section)));
        let segments =
            object.segments.iter().map(|part| (part.p_offset.get(LE), part.p_filesz.get(LE)));
        let code = object
            .code_sections()
            .map(|(_, section)| (section.sh_offset(LE), stored_size(section)));
        let headers = [
            (0, size_of::<Header>() as u64),
            (object.header.e_phoff(LE), size_of_val(object.segments) as u64),
        ];
        let parts =
            sections.chain(segments).chain(code).chain(headers).filter(|&(_, size)| size > 0);
        let kept = parts.map(|(offset, size)| offset + size).max().unwrap_or(0);

        let sections = mapped.map(|section| section.sh_addr(LE) + section.sh_size(LE));
        let segments = object
            .loaded_segments()
            .map(|load| load.p_vaddr.get(LE) + load.p_memsz.get(LE).max(load.p_filesz.get(LE)));
        let free = sections.chain(segments).max().unwrap_or(0).next_multiple_of(PAGE);

        let offset = kept.next_multiple_of(8);
        let table_size = (size_of_val(object.segments) + size_of::<Segment>()) as u64;
        let code_offset = (offset + table_size).next_multiple_of(Descriptor::ENTRY_ALIGNMENT);
        let address = free + offset % PAGE;
        Self {
            kept: kept as usize,
            offset,
            address,
            code_offset,
            code_address: address + code_offset - offset,
        }
    }

    fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.address)
    }

    /// `like`, over some addresses of the new segment.
    fn segment(&self, like: Segment, range: Range<u64>) -> Segment {
        let [offset, address, size] =
            [self.offset_of(range.start), range.start, range.end - range.start]
                .map(|number| U64::new(LE, number));
        Segment {
            p_offset: offset,
            p_vaddr: address,
            p_paddr: address,
            p_filesz: size,
            p_memsz: size,
            ..like
        }
    }
}

pub struct Tail<'a> {
    object: &'a CodeObject<'a>,
    annex: &'a Annex,
    code: Range<u64>,
    /// What follows the code in the new segment: notes that have grown.
    data: Vec<u8>,
    segments: Vec<Segment>,
    headers: Vec<Section>,
    replaced: BTreeMap<usize, Vec<u8>>,
}

impl<'a> Tail<'a> {
    /// `code` is the part of the new segment that holds instructions, if any.
    pub fn new(
        object: &'a CodeObject<'a>,
        annex: &'a Annex,
        code: Range<u64>,
    ) -> Result<Self, Error> {
        let headers: Vec<_> = object.sections.iter().copied().collect();
        let most = usize::from(elf::SHN_LORESERVE) - 1;
        if headers.len().max(object.segments.len()) >= most {
            return Err(Error::Unsupported("it has no room for another section or segment".into()));
        }
        let (data, segments, replaced) = (Vec::new(), object.segments.to_vec(), BTreeMap::new());
        Ok(Self { object, annex, code, data, segments, headers, replaced })
    }

    pub fn expected_growth(&self) -> usize {
        (self.code.end - self.code.start + PAGE) as usize
    }

    pub fn header(&mut self, section: SectionIndex) -> &mut Section {
        &mut self.headers[section.0]
    }

    /// Gives a section that is not loaded new content.
    pub fn replace(&mut self, section: SectionIndex, content: Vec<u8>) {
        self.replaced.insert(section.0, content);
    }

    /// Gives every note section new content. The loaded ones sit at the front of the first segment
    /// and cannot grow there, so they move to the new one together, and their old bytes are cleared.
    pub fn replace_notes(&mut self, notes: Vec<(SectionIndex, Vec<u8>)>, file: &mut [u8]) {
        let mut spans = BTreeMap::new();
        for (index, content) in notes {
            let old = self.headers[index.0];
            if !has_flag(&old, elf::SHF_ALLOC) || content.is_empty() {
                self.replace(index, content);
                continue;
            }
            file[old.sh_offset(LE) as usize..][..stored_size(&old) as usize].fill(0);
            let alignment = old.sh_addralign(LE).clamp(1, MOST_ALIGNMENT) as usize;
            self.data.resize(self.data.len().next_multiple_of(alignment), 0);
            let address = self.code.end + self.data.len() as u64;
            let new = &mut self.headers[index.0];
            new.sh_addr.set(LE, address);
            new.sh_offset.set(LE, self.annex.offset_of(address));
            new.sh_size.set(LE, content.len() as u64);
            self.data.extend(content);
            for (position, segment) in self.object.segments.iter().enumerate() {
                let inside = old.sh_offset(LE).wrapping_sub(segment.p_offset.get(LE));
                if segment.p_type.get(LE) == elf::PT_NOTE && inside < segment.p_filesz.get(LE) {
                    let start = *spans.entry(position).or_insert(address);
                    self.segments[position] =
                        self.annex.segment(*segment, start..address + new.sh_size(LE));
                }
            }
        }
    }

    fn has_segment(&self) -> bool {
        !self.code.is_empty() || !self.data.is_empty()
    }

    /// Completes `file`, which holds the part that is kept. The new code is left blank.
    pub fn write(&mut self, file: &mut Vec<u8>) -> Result<(), Error> {
        let object = self.object;
        let keeps_size = |(&index, content): (&usize, &Vec<u8>)| {
            stored_size(&self.headers[index]) == content.len() as u64
        };
        if !self.has_segment() && self.replaced.iter().all(keeps_size) {
            file.extend_from_slice(&object.bytes[self.annex.kept..]);
            for (&index, content) in self.replaced.iter().filter(|(_, content)| !content.is_empty())
            {
                file[self.headers[index].sh_offset(LE) as usize..][..content.len()]
                    .copy_from_slice(content);
            }
            return Ok(());
        }
        let mut header = *object.header;
        if self.has_segment() {
            self.add_segment(&mut header, file);
        }
        if !self.code.is_empty() {
            self.add_section()?;
        }
        let old_end = self.write_sections(file)?;
        // The loader takes the end of this table for the end of the file, so it comes last.
        file.resize(file.len().next_multiple_of(8), 0);
        header.e_shoff.set(LE, file.len() as u64);
        header.e_shnum.set(LE, self.headers.len() as u16);
        file.extend_from_slice(pod::bytes_of_slice(&self.headers));
        file.extend_from_slice(&object.bytes[old_end..]);
        file[..size_of::<Header>()].copy_from_slice(pod::bytes_of(&header));
        Ok(())
    }

    fn add_segment(&self, header: &mut Header, file: &mut Vec<u8>) {
        let Annex { offset, address, .. } = *self.annex;
        let mut segments = self.segments.clone();
        // The loader sizes its allocation by the last loadable segment of the table.
        if let Some(last) =
            segments.iter().rposition(|segment| segment.p_type.get(LE) == elf::PT_LOAD)
        {
            let mut load =
                self.annex.segment(segments[last], address..self.code.end + self.data.len() as u64);
            load.p_flags.set(LE, elf::PF_R | elf::PF_X);
            load.p_align.set(LE, PAGE);
            segments.insert(last + 1, load);
        }
        let table_size = size_of_val(&segments[..]) as u64;
        for table in segments.iter_mut().filter(|segment| segment.p_type.get(LE) == elf::PT_PHDR) {
            *table = self.annex.segment(*table, address..address + table_size);
        }
        header.e_phoff.set(LE, offset);
        header.e_phnum.set(LE, segments.len() as u16);
        file.resize(offset as usize, 0);
        file.extend_from_slice(pod::bytes_of_slice(&segments));
        file.resize(self.annex.offset_of(self.code.end) as usize, 0);
        file.extend(&self.data);
    }

    fn add_section(&mut self) -> Result<(), Error> {
        let object = self.object;
        let index = object.header.section_strings_index(LE, object.bytes)?;
        let old = object.sections.section(index)?.data(LE, object.bytes)?;
        let names = self.replaced.entry(index.0).or_insert_with(|| old.to_vec());
        self.headers.push(Section {
            sh_name: U32::new(LE, names.len() as u32),
            sh_type: U32::new(LE, elf::SHT_PROGBITS),
            sh_flags: U64::new(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR),
            sh_addr: U64::new(LE, self.code.start),
            sh_offset: U64::new(LE, self.annex.code_offset),
            sh_size: U64::new(LE, self.code.end - self.code.start),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, Descriptor::ENTRY_ALIGNMENT),
            sh_entsize: U64::new(LE, 0),
        });
        names.extend(ANNEX_NAME);
        Ok(())
    }

    /// Appends the sections that are replaced or lay after the kept part. Gives the end of all that
    /// the old headers describe; any bytes after that belong to someone else.
    fn write_sections(&mut self, file: &mut Vec<u8>) -> Result<usize, Error> {
        let object = self.object;
        let table_end =
            object.header.e_shoff(LE) as usize + object.sections.len() * size_of::<Section>();
        let mut old_end = self.annex.kept.max(table_end);
        for (index, old) in object.sections.enumerate() {
            let is_stored = old.file_range(LE).is_some() && old.sh_type(LE) != elf::SHT_NULL;
            let stored = if stored_size(old) > 0 { old.data(LE, object.bytes)? } else { &[] };
            let end = old.sh_offset(LE).saturating_add(stored.len() as u64) as usize;
            if !stored.is_empty() {
                old_end = old_end.max(end);
            }
            let content = match self.replaced.get(&index.0) {
                Some(content) => content,
                None if is_stored && end > self.annex.kept => stored,
                None => continue,
            };
            let alignment = old.sh_addralign(LE).clamp(1, MOST_ALIGNMENT) as usize;
            file.resize(file.len().next_multiple_of(alignment), 0);
            self.headers[index.0].sh_offset.set(LE, file.len() as u64);
            self.headers[index.0].sh_size.set(LE, content.len() as u64);
            file.extend_from_slice(content);
        }
        Ok(old_end)
    }
}
