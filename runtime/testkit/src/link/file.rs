//! Orders sections and segments as lld does, and writes the file.

use crate::Builder;
use crate::builder::Datum;
use crate::elf::*;

const PAGE: u64 = 0x1000;
/// Room for four loaded segments, and for the headers of the table, `.dynamic` and the note.
const MOST_SEGMENTS: u64 = 7;

pub struct File {
    pub sections: Vec<Section>,
    pub contents: Vec<Vec<u8>>,
    loads: Vec<Segment>,
}

impl File {
    pub fn new(builder: &Builder) -> Self {
        let has = |test: fn(&Datum) -> bool| builder.data.iter().any(|(_, datum)| test(datum));
        let mut file = Self { sections: Vec::new(), contents: Vec::new(), loads: Vec::new() };
        file.add("", 0, 0, 0);
        if builder.has_metadata {
            file.add(".note", SHT_NOTE, SHF_ALLOC, 4);
        }
        file.add(".dynsym", SHT_DYNSYM, SHF_ALLOC, 8);
        file.add(".hash", SHT_HASH, SHF_ALLOC, 4);
        file.add(".dynstr", SHT_STRTAB, SHF_ALLOC, 1);
        let has_relocated_word = builder.words.iter().any(|word| word.is_relocated);
        if has_relocated_word || has(|datum| matches!(datum, Datum::Pointer(..))) {
            file.add(".rela.dyn", SHT_RELA, SHF_ALLOC, 8);
        }
        file.add(".rodata", SHT_PROGBITS, SHF_ALLOC, 64);
        for (name, _) in &builder.texts {
            file.add(name, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, 256);
        }
        file.add(".dynamic", SHT_DYNAMIC, SHF_ALLOC | SHF_WRITE, 8);
        if has(|datum| !matches!(datum, Datum::Constant(_))) {
            file.add(".data", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, 8);
        }
        for (name, bytes) in &builder.unloaded {
            file.add(name, SHT_PROGBITS, 0, 1);
            file.set(name, bytes.clone());
        }
        if builder.has_symtab {
            file.add(".symtab", SHT_SYMTAB, 0, 8);
            file.add(".strtab", SHT_STRTAB, 0, 1);
        }
        file.add(".shstrtab", SHT_STRTAB, 0, 1);
        file.link_tables();
        file
    }

    fn add(&mut self, name: &str, kind: u32, flags: u64, alignment: u64) {
        let name = name.to_owned();
        self.sections.push(Section { name, kind, flags, alignment, ..Section::default() });
        self.contents.push(Vec::new());
    }

    fn link_tables(&mut self) {
        for (name, link, entry_size) in [
            (".dynsym", ".dynstr", ENTRY_SIZE),
            (".hash", ".dynsym", 4),
            (".rela.dyn", ".dynsym", ENTRY_SIZE),
            (".dynamic", ".dynstr", 16),
            (".symtab", ".strtab", ENTRY_SIZE),
        ] {
            let Some(index) = self.find(name) else { continue };
            self.sections[index].link = self.index(link) as u32;
            self.sections[index].entry_size = entry_size;
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.sections.iter().position(|section| section.name == name)
    }

    pub fn index(&self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| panic!("no section is named {name}"))
    }

    pub fn set(&mut self, name: &str, contents: Vec<u8>) {
        let index = self.index(name);
        self.contents[index] = contents;
    }

    /// Gives each section its place, and returns their addresses.
    pub fn lay_out(&mut self) -> Vec<u64> {
        self.set(".shstrtab", self.section_headers().1);
        let mut end = HEADER_SIZE + MOST_SEGMENTS * SEGMENT_SIZE;
        self.loads =
            vec![Segment { kind: PT_LOAD, flags: 4, alignment: PAGE, ..Segment::default() }];
        for (section, contents) in self.sections.iter_mut().zip(&self.contents).skip(1) {
            section.offset = end.next_multiple_of(section.alignment);
            section.size = contents.len() as u64;
            end = section.offset + section.size;
            if section.flags & SHF_ALLOC == 0 {
                continue;
            }
            let is_writable = section.flags & SHF_WRITE != 0;
            let flags = 4 | u32::from(is_writable) << 1 | u32::from(section.is_code());
            let mut last = self.loads.len() - 1;
            if flags != self.loads[last].flags || is_writable {
                // Each segment starts on a new page of memory, but not of the file.
                let (offset, address) = (section.offset, section.offset + PAGE * (last as u64 + 1));
                self.loads.push(Segment { flags, offset, address, ..self.loads[last] });
                last += 1;
            }
            let load = &mut self.loads[last];
            section.address = load.address + section.offset - load.offset;
            (load.file_size, load.memory_size) = (end - load.offset, end - load.offset);
        }
        self.sections.iter().map(|section| section.address).collect()
    }

    fn section_headers(&self) -> (Vec<u8>, Vec<u8>) {
        let (mut headers, mut names) = (Vec::new(), Vec::new());
        self.sections.iter().for_each(|section| section.write(&mut headers, &mut names));
        (headers, names)
    }

    fn segments(&self) -> Vec<Segment> {
        let segment = |kind, flags, offset, address, size, alignment| Segment {
            kind,
            flags,
            offset,
            address,
            file_size: size,
            memory_size: size,
            alignment,
        };
        let over = |name, kind, flags| {
            let Section { offset, address, size, alignment, .. } =
                self.sections[self.find(name)?];
            Some(segment(kind, flags, offset, address, size, alignment))
        };
        let mut segments = self.loads.clone();
        segments
            .extend(over(".dynamic", PT_DYNAMIC, 6).into_iter().chain(over(".note", PT_NOTE, 4)));
        let size = (segments.len() as u64 + 1) * SEGMENT_SIZE;
        segments.insert(0, segment(PT_PHDR, 4, HEADER_SIZE, HEADER_SIZE, size, 8));
        segments
    }

    pub fn write(self, builder: &Builder) -> Vec<u8> {
        let (segments, (headers, _)) = (self.segments(), self.section_headers());
        let (count, last) = (self.sections.len() as u16, &self.sections[self.sections.len() - 1]);
        let table = (last.offset + last.size).next_multiple_of(8);
        let mut out = Vec::with_capacity(table as usize + headers.len());
        out.extend([0x7f, b'E', b'L', b'F', 2, 1, 1, 64, builder.version - 2]);
        out.resize(16, 0);
        put!(out, TYPE_SHARED, MACHINE_AMDGPU, 1u32, 0u64, HEADER_SIZE, table, flags(builder));
        put!(out, HEADER_SIZE as u16, SEGMENT_SIZE as u16, segments.len() as u16);
        put!(out, SECTION_SIZE as u16, count, count - 1);
        segments.iter().for_each(|segment| segment.write(&mut out));
        for (section, contents) in self.sections.iter().zip(self.contents).skip(1) {
            out.resize(section.offset as usize, 0);
            out.extend(contents);
        }
        out.resize(table as usize, 0);
        out.extend(headers);
        out
    }
}

fn flags(builder: &Builder) -> u32 {
    let generic_version = u32::from(builder.target.name().ends_with("generic"));
    u32::from(builder.target.machine()) | generic_version << 24
}
