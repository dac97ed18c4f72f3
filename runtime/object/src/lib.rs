//! Reads a code object: its sections, symbols, relocations, kernel descriptors and metadata.
//!
//! This crate is a part of `gfxpatch`, which exports the items that are meant for its users.

#![allow(missing_docs)]

mod consistency;
mod descriptor;
mod error;
mod identify;
mod image;
pub mod magic;
mod message_pack;
pub mod metadata;
mod names;

use std::ops::Range;

pub use descriptor::Descriptor;
pub use error::{Error, Mismatch, Refusal};
pub use identify::{HOST_SECTIONS, OBJECT_START, described_length, machine_number};
pub use image::{Chunk, Image, Overlays};
pub use message_pack::{Metadata, MetadataValue};
pub use names::has_sane_section_names;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, SectionIndex, elf};

pub const LE: LittleEndian = LittleEndian;
pub type Header = elf::FileHeader64<LittleEndian>;
pub type Section = elf::SectionHeader64<LittleEndian>;
pub type Segment = elf::ProgramHeader64<LittleEndian>;
pub type Symbol = elf::Sym64<LittleEndian>;
pub type Rela = elf::Rela64<LittleEndian>;
pub type SectionTable<'a> = object::read::elf::SectionTable<'a, Header>;
pub type SymbolTable<'a> = object::read::elf::SymbolTable<'a, Header>;

/// `R_AMDGPU_RELATIVE64`: the load address plus the addend.
const RELATIVE: u32 = 13;
/// `R_AMDGPU_ABS64`: a symbol's address plus the addend.
const ABSOLUTE: u32 = 3;
/// With `R_AMDGPU_REL64`. The other types write 4 bytes.
const WRITE_8_BYTES: [u32; 3] = [ABSOLUTE, 5, RELATIVE];
/// The loader allocates the whole address range, so no real object comes near this.
pub const ADDRESS_LIMIT: u64 = 1 << 40;

/// A code object whose headers are known to lie inside the file.
pub struct CodeObject<'a> {
    pub bytes: &'a [u8],
    pub header: &'a Header,
    pub segments: &'a [Segment],
    pub sections: SectionTable<'a>,
    /// The full table and the dynamic one. Either may be empty.
    pub symbol_tables: [SymbolTable<'a>; 2],
    /// In the order of their entries.
    pub descriptors: Vec<Descriptor<'a>>,
    /// What the loader applies.
    pub relocations: Vec<Relocation<'a>>,
}

/// An executable section.
pub struct CodeSection<'a> {
    pub index: SectionIndex,
    pub header: &'a Section,
    pub start: u64,
    pub bytes: &'a [u8],
}

/// A relocation that the loader applies.
pub struct Relocation<'a> {
    pub entry: &'a Rela,
    /// The symbol from which the addend counts, if it lies in a section of this object.
    pub symbol: Option<&'a Symbol>,
}

impl Relocation<'_> {
    /// The address in this object that it stores.
    pub fn target(&self) -> Option<u64> {
        let base = match self.symbol {
            Some(symbol) => symbol.st_value.get(LE),
            None if self.entry.r_type(LE, false).0 == RELATIVE => 0,
            None => return None,
        };
        Some(base.wrapping_add_signed(self.entry.r_addend.get(LE)))
    }

    /// Its place and its target, if it stores all of that address as it is.
    pub fn pointer(&self) -> Option<(u64, u64)> {
        let is_whole = [ABSOLUTE, RELATIVE].contains(&self.entry.r_type(LE, false).0);
        Some((self.entry.r_offset.get(LE), self.target().filter(|_| is_whole)?))
    }

    /// The addresses of the words that it writes to.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let place = self.entry.r_offset.get(LE);
        let size = if WRITE_8_BYTES.contains(&self.entry.r_type(LE, false).0) { 8 } else { 4 };
        (place & !3..place.saturating_add(size)).step_by(4)
    }
}

impl<'a> CodeObject<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = identify::header(bytes)?;
        let segments = header.program_headers(LE, bytes)?;
        let sections = header.sections(LE, bytes)?;
        let symbol_tables = [
            sections.symbols(LE, bytes, elf::SHT_SYMTAB)?,
            sections.symbols(LE, bytes, elf::SHT_DYNSYM)?,
        ];
        let (descriptors, relocations) = (Vec::new(), Vec::new());
        let mut object =
            Self { bytes, header, segments, sections, symbol_tables, descriptors, relocations };
        object.check_names()?;
        object.check_layout()?;
        object.descriptors = Descriptor::find_all(&object)?;
        object.relocations = object.read_relocations()?;
        Ok(object)
    }

    /// Where a part of the file lies in it.
    pub fn range_of(&self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.bytes.as_ptr().addr();
        start..start + part.len()
    }

    pub fn section_name(&self, section: &Section) -> String {
        String::from_utf8_lossy(self.sections.section_name(LE, section).unwrap_or_default()).into()
    }

    /// Whether a section is debug data, or relocations that a linker has left for other tools.
    pub fn serves_tools(&self, section: &Section) -> bool {
        const PREFIXES: [&str; 5] = [".debug_", ".zdebug_", ".eh_frame", ".gdb_index", ".sframe"];
        let name = self.sections.section_name(LE, section).unwrap_or_default();
        section.sh_type(LE) == elf::SHT_RELA && section.sh_info(LE) != 0
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }

    pub fn loaded_segments(&self) -> impl Iterator<Item = &'a Segment> + Clone + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD)
    }

    /// For each segment that loads `address`, its offset in the file and how much is loaded from there on.
    fn loaded_from(&self, address: u64) -> impl Iterator<Item = (u64, u64)> {
        self.loaded_segments().filter_map(move |load| {
            let inside = address.checked_sub(load.p_vaddr.get(LE))?;
            let rest = load.p_filesz.get(LE).checked_sub(inside).filter(|&rest| rest > 0)?;
            Some((load.p_offset.get(LE).wrapping_add(inside), rest))
        })
    }

    /// The sections that hold instructions.
    pub fn code_sections(&self) -> impl Iterator<Item = (SectionIndex, &'a Section)> + use<'a> {
        self.sections.enumerate().filter(|(_, section)| {
            has_flag(section, elf::SHF_EXECINSTR) && stored_size(section) > 0
        })
    }

    /// The same in address order, with their bytes.
    pub fn sorted_code(&self) -> Result<Vec<CodeSection<'a>>, Error> {
        let mut all = Vec::new();
        for (index, header) in self.code_sections() {
            let (start, bytes) = (header.sh_addr(LE), header.data(LE, self.bytes)?);
            all.push(CodeSection { index, header, start, bytes });
        }
        all.sort_by_key(|section| section.start);
        if !are_apart(all.iter().map(|section| (section.start, section.bytes.len() as u64))) {
            return Err(Error::Malformed("two executable sections share addresses".into()));
        }
        Ok(all)
    }

    /// The loader copies segments but finds symbols through sections, and we patch through
    /// sections. So the two must agree, and no byte may have two meanings.
    fn check_layout(&self) -> Result<(), Error> {
        let malformed = |section, fault| {
            Error::Malformed(format!("section {:?} {fault}", self.section_name(section)))
        };
        let loads = self.loaded_segments().map(|it| (it.p_vaddr.get(LE), it.p_memsz.get(LE)));
        let sections = self.sections.iter().map(|it| (it.sh_addr(LE), it.sh_size(LE)));
        if loads.chain(sections).any(|(start, size)| start.saturating_add(size) > ADDRESS_LIMIT) {
            return Err(Error::Unsupported("it has addresses above 1 TiB".into()));
        }
        let mut stored: Vec<_> = self.sections.iter().filter(|s| stored_size(s) > 0).collect();
        stored.sort_by_key(|section| section.sh_offset(LE));
        for pair in stored.windows(2) {
            if pair[0].sh_offset(LE) + pair[0].sh_size(LE) > pair[1].sh_offset(LE) {
                return Err(malformed(pair[1], "overlaps another"));
            }
        }
        for (_, section) in self.code_sections() {
            let (offset, size) = stored_part(section);
            if !self.loaded_from(section.sh_addr(LE)).any(|(at, rest)| at == offset && rest >= size)
            {
                return Err(malformed(section, "is not loaded at the address that it states"));
            }
        }
        Ok(())
    }

    fn read_relocations(&self) -> Result<Vec<Relocation<'a>>, Error> {
        let mut relocations = Vec::new();
        for section in self.sections.iter().filter(|section| section.sh_info(LE) == 0) {
            let Some((entries, link)) = section.rela(LE, self.bytes)? else { continue };
            let table = self.symbol_tables.iter().find(|table| table.section() == link);
            for entry in entries {
                let (kind, index) = (entry.r_type(LE, false).0, entry.r_sym(LE, false) as usize);
                let symbol = table.and_then(|table| table.symbols().get(index));
                let symbol = symbol.filter(|it| kind != RELATIVE && section_of(it).is_some());
                relocations.push(Relocation { entry, symbol });
            }
        }
        Ok(relocations)
    }
}

pub fn has_flag(section: &Section, flag: elf::SectionFlags) -> bool {
    section.sh_flags(LE).0 & flag.0 != 0
}

/// How many bytes of the file a section takes.
pub fn stored_size(section: &Section) -> u64 {
    let has_bytes = !matches!(section.sh_type(LE), elf::SHT_NULL | elf::SHT_NOBITS);
    if has_bytes { section.sh_size(LE) } else { 0 }
}

/// The offset and the size of those bytes.
pub fn stored_part(section: &Section) -> (u64, u64) {
    (section.sh_offset(LE), stored_size(section))
}

/// Whether no two of these starts and sizes share a byte.
pub fn are_apart(parts: impl Iterator<Item = (u64, u64)>) -> bool {
    let mut parts: Vec<_> = parts.filter(|&(_, size)| size > 0).collect();
    parts.sort_unstable();
    parts.is_sorted_by(|a, b| a.0.saturating_add(a.1) <= b.0)
}

/// Where a file ends that holds an ELF header, and parts with these offsets and sizes.
pub fn file_end(parts: impl Iterator<Item = (u64, u64)>) -> u64 {
    let ends =
        parts.filter(|&(_, size)| size > 0).map(|(offset, size)| offset.saturating_add(size));
    ends.fold(size_of::<Header>() as u64, u64::max)
}

/// The section in which a symbol is defined.
pub fn section_of(symbol: &Symbol) -> Option<SectionIndex> {
    let index = symbol.st_shndx.get(LE).0;
    (1..elf::SHN_LORESERVE).contains(&index).then_some(SectionIndex(index.into()))
}
