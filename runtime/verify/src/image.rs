//! A code object as the loader sees it: bytes at addresses, functions, kernels and stored pointers.

use std::collections::HashSet;
use std::ops::Range;

use gfxpatch_isa::Bits;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, elf};

use crate::{Fault, Kind, WORD};

type Header = elf::FileHeader64<LE>;

/// `R_AMDGPU_RELATIVE64`: the load address plus the addend.
const RELATIVE: u32 = 13;
/// `R_AMDGPU_ABS64`: a symbol's address plus the addend.
const ABSOLUTE: u32 = 3;
/// No sum of an address and a size overflows below this.
const ADDRESS_LIMIT: u64 = 1 << 48;
/// Clang's copy of an OpenCL kernel has a global symbol, but only its own program can call it.
const OPENCL_KERNEL_COPY: &[u8] = b"__clang_ocl_kern_imp_";

pub struct Image<'a> {
    file: &'a [u8],
    sections: SectionTable<'a, Header>,
    /// The loaded segments, each with its address and whether it is writable.
    segments: Vec<(u64, &'a [u8], bool)>,
    /// The executable sections, each with its address, in order.
    pub texts: Vec<(u64, &'a [u8])>,
    /// For each relocation, the address in this object that it stores.
    pub pointers: Vec<Option<u64>>,
    /// The addresses that those write to, in order, each with the whole pointer that it gets.
    relocated: Vec<(u64, Option<u64>)>,
    /// They cover the executable sections, in order.
    pub functions: Vec<Function>,
    /// The address and the symbol of each kernel descriptor.
    pub descriptors: Vec<(u64, &'a [u8])>,
}

/// In order of precedence, where several symbols name one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symbol {
    Kernel,
    Device,
    Data,
    None,
}

/// The words from one symbol up to its stated end or the next symbol, or words that have none.
pub struct Function {
    pub range: Range<u64>,
    pub symbol: Symbol,
    /// Whether other objects can see one of its symbols.
    pub is_exported: bool,
}

#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    address: u64,
    bytes: &'a [u8; 64],
}

impl Descriptor<'_> {
    pub fn entry(self) -> u64 {
        self.address.wrapping_add(u64::from_le_bytes(self.bytes.as_chunks().0[2]))
    }

    pub fn get(self, field: Bits) -> u32 {
        let word = self.bytes.as_chunks().0.get(usize::from(field.word));
        word.map_or(0, |&word| u32::from_le_bytes(word) >> field.shift & field.max())
    }
}

impl<'a> Image<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self, Fault> {
        let header = Header::parse(file)?;
        let sections = header.sections(LE, file)?;
        let loads = header.program_headers(LE, file)?.iter();
        let loads = loads.filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let segments = loads.filter_map(|it| {
            Some((it.p_vaddr(LE), it.data(LE, file).ok()?, it.p_flags(LE).0 & elf::PF_W.0 != 0))
        });
        let (mut texts, mut pointers, mut relocated) = (Vec::new(), Vec::new(), Vec::new());
        for section in sections.iter() {
            if section.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 != 0 {
                texts.push((section.sh_addr(LE), section.data(LE, file)?));
            }
            let relocations = section.rela(LE, file)?.filter(|_| section.sh_info(LE) == 0);
            let Some((entries, link)) = relocations else { continue };
            let table = sections.symbol_table_by_index(LE, file, link).unwrap_or_default();
            let first = pointers.len();
            pointers.extend(entries.iter().map(|entry| {
                let base = match table.symbols().get(entry.r_sym(LE, false) as usize) {
                    _ if entry.r_type(LE, false).0 == RELATIVE => 0,
                    symbol => symbol.filter(|symbol| is_defined(symbol))?.st_value.get(LE),
                };
                Some(base.wrapping_add_signed(entry.r_addend.get(LE)))
            }));
            relocated.extend(entries.iter().zip(&pointers[first..]).map(|(entry, pointer)| {
                let is_whole = [RELATIVE, ABSOLUTE].contains(&entry.r_type(LE, false).0);
                (entry.r_offset.get(LE), pointer.filter(|_| is_whole))
            }));
        }
        relocated.sort_unstable();
        texts.retain(|text| !text.1.is_empty());
        texts.sort_unstable_by_key(|text| text.0);
        if texts.iter().any(|text| text.0 >= ADDRESS_LIMIT) {
            return Err(Kind::File.at(None, None, "its code lies too high"));
        }
        let (segments, functions, descriptors) = (segments.collect(), Vec::new(), Vec::new());
        Ok(Self { file, sections, segments, texts, pointers, relocated, functions, descriptors })
    }

    /// Reads the symbols too.
    pub fn with_functions(mut self) -> Result<Self, Fault> {
        // Each start, with its stated end.
        let mut starts = Vec::from_iter(self.texts.iter().map(|it| (it.0, Symbol::None, it.0)));
        let (mut described, mut exported) = (HashSet::new(), HashSet::new());
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            let table = self.sections.symbols(LE, self.file, kind)?;
            for symbol in table.iter().filter(|symbol| is_defined(symbol)) {
                let address = symbol.st_value.get(LE);
                if symbol.st_type() != elf::STT_FUNC && !described.contains(&address) {
                    let name = table.symbol_name(LE, symbol)?;
                    if let Some(found) = self.descriptor(address).filter(|_| name.ends_with(b".kd"))
                    {
                        described.insert(address);
                        self.descriptors.push((address, name));
                        starts.push((found.entry(), Symbol::Kernel, found.entry()));
                    }
                }
                let kind = match symbol.st_type() {
                    elf::STT_FUNC => Symbol::Device,
                    elf::STT_NOTYPE if symbol.st_bind() != elf::STB_LOCAL => Symbol::Device,
                    elf::STT_OBJECT => Symbol::Data,
                    _ => continue,
                };
                let section = object::SectionIndex(symbol.st_shndx.get(LE).0.into());
                if self.sections.section(section)?.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 != 0 {
                    let end = address.saturating_add(symbol.st_size.get(LE)).min(ADDRESS_LIMIT);
                    let name = || table.symbol_name(LE, symbol).unwrap_or_default();
                    let is_exported = symbol.st_bind() != elf::STB_LOCAL
                        && !name().starts_with(OPENCL_KERNEL_COPY);
                    exported.extend(is_exported.then_some(address));
                    starts.push((address / WORD * WORD, kind, end.next_multiple_of(WORD)));
                }
            }
        }
        starts.retain(|start| self.is_text(start.0));
        starts.sort_unstable();
        let mut groups = starts.chunk_by(|a, b| a.0 == b.0).peekable();
        while let Some(aliases) = groups.next() {
            let (start, symbol, _) = aliases[0];
            let text_end = start + self.code(start).len() as u64;
            let limit = groups.peek().map_or(text_end, |next| text_end.min(next[0].0));
            let stated = aliases.iter().map(|alias| alias.2).max().filter(|&end| end > start);
            let end = stated.map_or(limit, |end| end.min(limit));
            let is_exported = exported.contains(&start);
            self.functions.push(Function { range: start..end, symbol, is_exported });
            let rest = Function { range: end..limit, symbol: Symbol::None, is_exported: false };
            self.functions.extend((end < limit).then_some(rest));
        }
        Ok(self)
    }

    /// The index of the executable section that holds an address, and the offset in it.
    #[inline]
    pub fn locate(&self, address: u64) -> Option<(usize, usize)> {
        let index = self.texts.partition_point(|text| text.0 <= address).checked_sub(1)?;
        let (start, bytes) = self.texts[index];
        (address - start < bytes.len() as u64).then(|| (index, (address - start) as usize))
    }

    pub fn is_text(&self, address: u64) -> bool {
        self.locate(address).is_some()
    }

    /// The bytes from an address to the end of its executable section.
    #[inline]
    pub fn code(&self, address: u64) -> &'a [u8] {
        self.locate(address).map_or(&[], |(text, offset)| &self.texts[text].1[offset..])
    }

    pub fn word(&self, address: u64) -> Option<u32> {
        self.code(address).first_chunk().copied().map(u32::from_le_bytes)
    }

    /// The bytes from an address to the end of its segment, and whether they are writable.
    fn segment(&self, address: u64) -> Option<(&'a [u8], bool)> {
        self.segments.iter().find_map(|&(start, bytes, is_writable)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)?;
            (!rest.is_empty()).then_some((rest, is_writable))
        })
    }

    /// What a load gets, as far as one segment holds it.
    pub fn loaded(&self, address: u64, size: usize) -> &'a [u8] {
        self.segment(address).map_or(&[], |(rest, _)| &rest[..size.min(rest.len())])
    }

    /// The dword at an address, if neither the loader nor the program can change it.
    pub fn constant(&self, address: u64) -> Option<u64> {
        let (rest, is_writable) = self.segment(address)?;
        let is_relocated = !self.relocations_over(address, WORD).is_empty();
        let is_constant = !is_writable && !is_relocated && address.is_multiple_of(WORD);
        is_constant.then_some(u32::from_le_bytes(*rest.first_chunk()?).into())
    }

    /// The pointer that the loader stores at an address, if the program cannot change it.
    pub fn constant_pointer(&self, address: u64) -> Option<u64> {
        let &[(at, pointer)] = self.relocations_over(address, 2 * WORD) else { return None };
        let (_, is_writable) = self.segment(address)?;
        pointer.filter(|_| at == address && !is_writable && address.is_multiple_of(WORD))
    }

    fn relocations_over(&self, address: u64, size: u64) -> &[(u64, Option<u64>)] {
        let first = self.relocated.partition_point(|it| it.0.saturating_add(2 * WORD) <= address);
        let rest = &self.relocated[first..];
        &rest[..rest.partition_point(|it| it.0 < address.saturating_add(size))]
    }

    pub fn descriptor(&self, address: u64) -> Option<Descriptor<'a>> {
        Some(Descriptor { address, bytes: self.loaded(address, 64).first_chunk()? })
    }

    /// The index of the function that holds an address.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        let index =
            self.functions.partition_point(|it| it.range.start <= address).checked_sub(1)?;
        (address < self.functions[index].range.end).then_some(index)
    }

    /// Whether a kernel or a device function starts at an address.
    pub fn starts_function(&self, address: u64) -> bool {
        let function = self.function_at(address).map(|index| &self.functions[index]);
        function.is_some_and(|it| it.range.start == address && it.symbol <= Symbol::Device)
    }
}

fn is_defined(symbol: &elf::Sym64<LE>) -> bool {
    (1..elf::SHN_LORESERVE).contains(&symbol.st_shndx.get(LE).0)
}
