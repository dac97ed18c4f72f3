//! What a rewrite needs of a file, beyond what reading does.
//!
//! It updates code, descriptors, symbols, relocations, notes and headers each on their own, and
//! appends to some tables. So no byte may be two of these, and each table must be whole.

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{SectionIndex, elf};

use super::{
    CodeObject, Descriptor, Header, LE, Section, are_apart, has_flag, stored_part, stored_size,
};
use crate::Error;

fn require(holds: bool, fault: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Malformed(fault.into())) }
}

impl CodeObject<'_> {
    pub fn check_consistency(&self) -> Result<(), Error> {
        let headers = [
            (0, size_of::<Header>() as u64),
            (self.header.e_phoff(LE), size_of_val(self.segments) as u64),
            (self.header.e_shoff(LE), (self.sections.len() * size_of::<Section>()) as u64),
        ];
        let contents = self.sections.iter().map(stored_part);
        require(are_apart(contents.chain(headers)), "its headers overlap its other parts")?;
        let loads = self.loaded_segments().map(|it| it.file_range(LE));
        require(are_apart(loads), "two segments load the same bytes")?;
        let first = self.sections.iter().next().map(|it| it.sh_type(LE));
        require(first == Some(elf::SHT_NULL), "its first section header is not the null one")?;
        for section in self.sections.iter() {
            self.check_section(section)?;
        }
        self.check_tables()?;
        self.check_descriptors()
    }

    fn check_section(&self, section: &Section) -> Result<(), Error> {
        self.sections.section_name(LE, section)?;
        if has_flag(section, elf::SHF_EXECINSTR) && stored_size(section) > 0 {
            let is_plain = section.sh_type(LE) == elf::SHT_PROGBITS;
            require(is_plain, "a table is marked as executable")?;
        }
        if self.serves_tools(section) {
            // It may be emptied.
            let is_spare = match section.sh_type(LE) {
                elf::SHT_RELA => section.sh_info(LE) != 0,
                elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_STRTAB | elf::SHT_NOTE => false,
                elf::SHT_DYNAMIC | elf::SHT_HASH | elf::SHT_GNU_HASH => false,
                _ => !has_flag(section, elf::SHF_EXECINSTR),
            };
            require(is_spare, "code or a table is named as debug data")?;
        }
        section.notes(LE, self.bytes)?.into_iter().flatten().try_for_each(|note| note.map(drop))?;
        Ok(())
    }

    fn check_tables(&self) -> Result<(), Error> {
        self.check_strings(self.header.section_strings_index(LE, self.bytes)?)?;
        for table in self.symbol_tables.iter().filter(|table| table.section().0 != 0) {
            let locals = self.sections.section(table.section())?.sh_info(LE) as usize;
            require(locals <= table.len(), "a symbol table has fewer symbols than it states")?;
        }
        let full = &self.symbol_tables[0];
        if !full.is_empty() {
            let is_loaded = has_flag(self.sections.section(full.section())?, elf::SHF_ALLOC);
            require(!is_loaded, "the full symbol table is marked as loaded")?;
            self.check_strings(full.string_section())?;
        }
        Ok(())
    }

    /// A table to which names may be added.
    fn check_strings(&self, index: SectionIndex) -> Result<(), Error> {
        let section = self.sections.section(index)?;
        let is_whole = section.sh_type(LE) == elf::SHT_STRTAB
            && !has_flag(section, elf::SHF_ALLOC)
            && section.data(LE, self.bytes)?.ends_with(&[0]);
        require(is_whole, "a table of names is damaged")
    }

    fn check_descriptors(&self) -> Result<(), Error> {
        let mut places = Vec::from_iter(self.descriptors.iter().map(|it| (it.offset, it.address)));
        places.dedup();
        let is_loaded = |&(offset, address): &(usize, u64)| {
            let first = self.loaded_from(address).next();
            first.is_some_and(|(at, rest)| at == offset as u64 && rest >= Descriptor::SIZE as u64)
        };
        require(places.iter().all(is_loaded), "a descriptor is not loaded at its address")?;
        let places = places.into_iter().map(|(offset, _)| (offset as u64, Descriptor::SIZE as u64));
        let is_other = |it: &&Section| {
            it.sh_type(LE) != elf::SHT_PROGBITS
                || !has_flag(it, elf::SHF_ALLOC)
                || self.serves_tools(it)
        };
        let parts = places.chain(self.sections.iter().filter(is_other).map(stored_part));
        require(are_apart(parts), "a descriptor overlaps another, or is no loaded data")
    }
}
