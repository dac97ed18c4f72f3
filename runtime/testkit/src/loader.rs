//! Reads a code object as the ROCm loader does, and asserts what that loader needs.

use std::collections::HashSet;
use std::ops::Range;

use gfxpatch::Target;
use rmpv::Value;

use crate::elf::*;
use crate::{Descriptor, Line, disassemble};

/// A code object in memory.
pub struct Loaded {
    /// The processor that it is for.
    pub target: &'static Target,
    /// The loaded segments at their addresses, before relocation.
    pub image: Vec<u8>,
    /// The program headers.
    pub segments: Vec<Segment>,
    /// The section headers.
    pub sections: Vec<Section>,
    /// `.symtab`, or `.dynsym` if the object is stripped. Both begin with the null symbol.
    pub symbols: Vec<Symbol>,
    /// `.dynsym`.
    pub dynamic_symbols: Vec<Symbol>,
    /// The relocations that the loader applies.
    pub relocations: Vec<Relocation>,
    /// The payload of each metadata note.
    pub notes: Vec<Value>,
}

impl Loaded {
    /// Loads `file`, and panics if the loader would reject or misread it.
    pub fn new(file: &[u8]) -> Self {
        let (segments, sections) = headers(file);
        let of_kind = |kind| sections.iter().filter(move |section| section.kind == kind);
        let symbols_in = |kind| {
            let table = of_kind(kind).next()?;
            let names = sections[table.link as usize].contents(file);
            let symbols: Vec<_> =
                entries(table, file).map(|one| Symbol::read(one, names)).collect();
            let is_in_place =
                |(index, symbol): (u32, &Symbol)| symbol.is_global == (index >= table.info);
            assert!((0..).zip(&symbols).all(is_in_place), "locals come first in {}", table.name);
            Some(symbols)
        };
        let dynamic_symbols = symbols_in(SHT_DYNSYM).unwrap_or_default();
        let applied = of_kind(SHT_RELA).filter(|table| table.info == 0);
        let loaded = Self {
            target: Target::of(file).expect("the target is known"),
            image: image(file, &segments),
            symbols: symbols_in(SHT_SYMTAB).unwrap_or_else(|| dynamic_symbols.clone()),
            dynamic_symbols,
            relocations: applied.flat_map(|one| entries(one, file)).map(Relocation::read).collect(),
            notes: of_kind(SHT_NOTE).flat_map(|note| documents(note.contents(file))).collect(),
            segments,
            sections,
        };
        loaded.check_sections(file);
        loaded.check_symbols(&loaded.symbols);
        loaded.check_symbols(&loaded.dynamic_symbols);
        loaded.check_tables_agree();
        loaded.relocations.iter().for_each(|relocation| drop(loaded.relocate(relocation, 0)));
        loaded
    }

    fn check_sections(&self, file: &[u8]) {
        let mut ranges = Vec::new();
        for section in self.sections.iter().filter(|one| one.flags & SHF_ALLOC != 0 && one.size > 0)
        {
            let (name, contents) = (&section.name, section.contents(file));
            let held = self.image.get(section.address as usize..).unwrap_or_default();
            assert!(held.starts_with(contents), "section {name} is not what is loaded there");
            let is_covered = self.segments.iter().any(|segment| {
                let end = segment.address + segment.memory_size;
                let covers = segment.address <= section.address && section.addresses().end <= end;
                segment.kind == PT_LOAD && covers && (segment.is_code() || !section.is_code())
            });
            assert!(is_covered, "section {name} lies in no segment of its kind");
            ranges.push(section.addresses());
        }
        ranges.sort_by_key(|range| range.start);
        assert!(ranges.is_sorted_by(|a, b| a.end <= b.start), "sections overlap: {ranges:x?}");
    }

    fn check_symbols(&self, symbols: &[Symbol]) {
        let mut names = HashSet::new();
        for symbol in symbols.iter().filter(|symbol| (1..0xff00).contains(&symbol.section)) {
            let Range { start, end } = self.sections[usize::from(symbol.section)].addresses();
            let is_inside = start <= symbol.address && symbol.address + symbol.size <= end;
            assert!(is_inside, "{symbol:x?} lies outside its section, {start:#x}..{end:#x}");
            if symbol.is_function || !symbol.is_global {
                continue;
            }
            assert!(names.insert(&symbol.name), "{} is defined twice", symbol.name);
            if symbol.name.ends_with(".kd") {
                let entry = self.descriptor_at(symbol.address).entry;
                assert_eq!(entry % 256, 0, "the entry of {} is not aligned", symbol.name);
                assert!(self.is_code(entry), "the entry of {} is not in code", symbol.name);
            }
        }
    }

    fn check_tables_agree(&self) {
        let key =
            |symbol: &Symbol| (symbol.name.clone(), symbol.address, symbol.size, symbol.section);
        let all: HashSet<_> = self.symbols.iter().map(key).collect();
        for symbol in &self.dynamic_symbols {
            assert!(all.contains(&key(symbol)), "the symbol tables differ on {symbol:x?}");
        }
    }

    fn relocate(&self, relocation: &Relocation, base: u64) -> Vec<u8> {
        let symbol = self.dynamic_symbols.get(relocation.symbol as usize);
        let start = symbol.filter(|_| relocation.kind != R_RELATIVE64).map_or(0, |one| one.address);
        let bytes = (base + start).wrapping_add(relocation.addend).to_le_bytes();
        match relocation.kind {
            1 | 6 => bytes[..4].to_vec(),
            2 => bytes[4..].to_vec(),
            R_ABS64 | R_RELATIVE64 => bytes.to_vec(),
            other => panic!("the loader rejects relocations of type {other}"),
        }
    }

    /// The image as the GPU sees it, once it is loaded at `base`.
    pub fn relocated(&self, base: u64) -> Vec<u8> {
        let mut image = self.image.clone();
        for relocation in &self.relocations {
            let bytes = self.relocate(relocation, base);
            image[relocation.address as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        image
    }

    /// What the pointer of this name holds, in an object loaded at 0.
    pub fn pointer(&self, name: &str) -> u64 {
        Fields(&self.relocated(0)[self.symbol(name).address as usize..]).u64()
    }

    /// Whether `address` lies in an executable section.
    pub fn is_code(&self, address: u64) -> bool {
        self.sections.iter().any(|one| one.is_code() && one.addresses().contains(&address))
    }

    /// The section of this name.
    pub fn section(&self, name: &str) -> &Section {
        let found = self.sections.iter().find(|section| section.name == name);
        found.unwrap_or_else(|| panic!("no section is named {name}"))
    }

    /// The symbol of this name, if there is one.
    pub fn find_symbol(&self, name: &str) -> Option<&Symbol> {
        self.symbols.iter().find(|symbol| symbol.name == name)
    }

    /// The symbol of this name.
    pub fn symbol(&self, name: &str) -> &Symbol {
        self.find_symbol(name).unwrap_or_else(|| panic!("no symbol is named {name}"))
    }

    /// The descriptor of `kernel`.
    pub fn descriptor(&self, kernel: &str) -> Descriptor {
        self.descriptor_at(self.symbol(&format!("{kernel}.kd")).address)
    }

    fn descriptor_at(&self, address: u64) -> Descriptor {
        Descriptor::read(self.target, address, &self.image[address as usize..])
    }

    /// The metadata of `kernel`, which a key such as `".sgpr_count"` indexes.
    pub fn metadata(&self, kernel: &str) -> &Value {
        let lists = self.notes.iter().filter_map(|note| note["amdhsa.kernels"].as_array());
        let found = lists.flatten().find(|entry| entry[".name"].as_str() == Some(kernel));
        found.unwrap_or_else(|| panic!("{kernel} has no metadata"))
    }

    /// The words at these addresses.
    pub fn words(&self, addresses: Range<u64>) -> Vec<u32> {
        let bytes = &self.image[addresses.start as usize..addresses.end as usize];
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    /// The instructions at these addresses.
    pub fn lines(&self, addresses: Range<u64>) -> Vec<Line> {
        disassemble(self.target, addresses.start, &self.words(addresses))
    }

    /// The instruction at `address`.
    pub fn line(&self, address: u64) -> Line {
        let longest = 4 * gfxpatch::isa::MAX_WORDS as u64;
        self.lines(address..(address + longest).min(self.image.len() as u64))[0]
    }

    /// The instructions of a function with a sized symbol, wherever its body now lies.
    pub fn body(&self, name: &str) -> Vec<Line> {
        let symbol =
            self.find_symbol(&format!("{name}.moved")).unwrap_or_else(|| self.symbol(name));
        self.lines(symbol.address..symbol.address + symbol.size)
    }

    /// Every instruction of every executable section.
    pub fn code(&self) -> Vec<Line> {
        let sections = self.sections.iter().filter(|section| section.is_code());
        sections.flat_map(|section| self.lines(section.addresses())).collect()
    }
}

fn headers(file: &[u8]) -> (Vec<Segment>, Vec<Section>) {
    assert!(file.starts_with(b"\x7fELF\x02\x01\x01\x40"), "not a 64-bit ELF file for HSA");
    let at = |offset: u64| Fields(&file[offset as usize..]);
    assert_eq!((at(16).u16(), at(18).u16()), (TYPE_SHARED, MACHINE_AMDGPU));
    let (segment_table, section_table) = (at(32).u64(), at(40).u64());
    let [segment_count, section_count, names] =
        [56, 60, 62].map(|field| u64::from(at(field).u16()));
    assert!(section_count > 0, "the loader needs section headers, in plain numbering");
    let section = |index, names| Section::read(at(section_table + index * SECTION_SIZE).0, names);
    let names = section(names, None).contents(file);
    let sections: Vec<_> = (0..section_count).map(|index| section(index, Some(names))).collect();
    let segment = |index| Segment::read(at(segment_table + index * SEGMENT_SIZE).0);
    let segments: Vec<_> = (0..segment_count).map(segment).collect();

    // The loader is not told the size of the file. It takes the end of whatever starts last.
    let parts =
        sections.iter().map(|section| (section.offset, section.contents(file).len() as u64));
    let parts = parts.chain([(section_table, section_count * SECTION_SIZE)]);
    let (last_start, last_size) = parts.clone().max().expect("there is a section table");
    let needed = segments.iter().map(|segment| (segment.offset, segment.file_size));
    for (offset, size) in parts.chain(needed).chain([(segment_table, segment_count * SEGMENT_SIZE)])
    {
        assert!(offset + size <= last_start + last_size, "the loader stops before {offset:#x}");
    }
    (segments, sections)
}

fn image(file: &[u8], segments: &[Segment]) -> Vec<u8> {
    let loads: Vec<_> = segments.iter().filter(|segment| segment.kind == PT_LOAD).collect();
    assert_eq!(loads.first().map(|first| first.address), Some(0), "the first segment lies at 0");
    let is_sorted = loads.is_sorted_by(|a, b| a.address + a.memory_size <= b.address);
    assert!(is_sorted, "segments overlap or are out of order: {loads:x?}");
    let last = loads[loads.len() - 1];
    let mut image = vec![0; (last.address + last.memory_size) as usize];
    for load in loads {
        assert!(load.file_size <= load.memory_size, "{load:x?} is larger than its memory");
        let bytes = &file[load.offset as usize..][..load.file_size as usize];
        image[load.address as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    image
}

fn entries<'a>(table: &Section, file: &'a [u8]) -> std::slice::Chunks<'a, u8> {
    table.contents(file).chunks(ENTRY_SIZE as usize)
}

fn documents(notes: &[u8]) -> Vec<Value> {
    let (mut fields, mut found) = (Fields(notes), Vec::new());
    while !fields.0.is_empty() {
        let (owner_size, size, kind) = (fields.u32() as usize, fields.u32() as usize, fields.u32());
        let (owner, rest) = fields.0.split_at(owner_size.next_multiple_of(4));
        if owner == NOTE_OWNER && kind == NOTE_METADATA {
            let mut payload = &rest[..size];
            found.push(rmpv::decode::read_value(&mut payload).expect("metadata is MessagePack"));
            assert!(payload.is_empty(), "bytes follow the metadata");
        }
        fields.0 = &rest[size.next_multiple_of(4)..];
    }
    found
}
