//! The records of a 64-bit little-endian ELF file, written and read.

pub const HEADER_SIZE: u64 = 64;
pub const SEGMENT_SIZE: u64 = 56;
pub const SECTION_SIZE: u64 = 64;
/// The size of a symbol, and of a relocation.
pub const ENTRY_SIZE: u64 = 24;
pub const MACHINE_AMDGPU: u16 = 224;
pub const TYPE_SHARED: u16 = 3;

pub const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
pub const PT_NOTE: u32 = 4;
pub const PT_PHDR: u32 = 6;

pub const SHT_PROGBITS: u32 = 1;
pub const SHT_SYMTAB: u32 = 2;
pub const SHT_STRTAB: u32 = 3;
pub const SHT_RELA: u32 = 4;
pub const SHT_HASH: u32 = 5;
pub const SHT_DYNAMIC: u32 = 6;
pub const SHT_NOTE: u32 = 7;
pub const SHT_NOBITS: u32 = 8;
pub const SHT_DYNSYM: u32 = 11;

pub const SHF_WRITE: u64 = 1;
pub const SHF_ALLOC: u64 = 2;
pub const SHF_EXECINSTR: u64 = 4;

pub const R_ABS64: u32 = 3;
pub const R_RELATIVE64: u32 = 13;

pub const NOTE_OWNER: &[u8; 8] = b"AMDGPU\0\0";
pub const NOTE_METADATA: u32 = 32;

/// Appends integers to a byte vector.
macro_rules! put {
    ($out:expr, $($value:expr),+) => {{ $($out.extend($value.to_le_bytes());)+ }};
}
pub(crate) use put;

/// Takes integers from the front of some bytes.
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (first, rest) = self.0.split_first_chunk().expect("a record lies inside the file");
        self.0 = rest;
        *first
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.take())
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take())
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.take())
    }
}

fn add_string(table: &mut Vec<u8>, text: &str) -> u32 {
    let start = table.len();
    table.extend(text.bytes().chain([0]));
    start as u32
}

fn string_at(table: &[u8], start: u32) -> String {
    let text = std::ffi::CStr::from_bytes_until_nul(&table[start as usize..]);
    text.expect("a name ends inside its table").to_string_lossy().into_owned()
}

/// A program header, with ELF's fields.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

impl Segment {
    /// Whether it is loaded as code.
    pub fn is_code(&self) -> bool {
        self.kind == PT_LOAD && self.flags & 1 != 0
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        put!(out, self.kind, self.flags, self.offset, self.address, self.address);
        put!(out, self.file_size, self.memory_size, self.alignment);
    }

    pub(crate) fn read(bytes: &[u8]) -> Self {
        let mut fields = Fields(bytes);
        let (kind, flags) = (fields.u32(), fields.u32());
        let [offset, address, _, file_size, memory_size, alignment] =
            std::array::from_fn(|_| fields.u64());
        Self { kind, flags, offset, address, file_size, memory_size, alignment }
    }
}

/// A section header, with ELF's fields.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Section {
    pub name: String,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
}

impl Section {
    /// Whether it holds instructions.
    pub fn is_code(&self) -> bool {
        self.flags & SHF_EXECINSTR != 0
    }

    /// The addresses that it covers.
    pub fn addresses(&self) -> std::ops::Range<u64> {
        self.address..self.address + self.size
    }

    /// Its part of `file`.
    pub fn contents<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        match self.kind {
            SHT_NOBITS => &[],
            _ => &file[self.offset as usize..][..self.size as usize],
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>, names: &mut Vec<u8>) {
        put!(out, add_string(names, &self.name), self.kind, self.flags, self.address, self.offset);
        put!(out, self.size, self.link, self.info, self.alignment, self.entry_size);
    }

    /// Without `names`, the name is left empty.
    pub(crate) fn read(bytes: &[u8], names: Option<&[u8]>) -> Self {
        let mut fields = Fields(bytes);
        let name = fields.u32();
        Self {
            name: names.map(|names| string_at(names, name)).unwrap_or_default(),
            kind: fields.u32(),
            flags: fields.u64(),
            address: fields.u64(),
            offset: fields.u64(),
            size: fields.u64(),
            link: fields.u32(),
            info: fields.u32(),
            alignment: fields.u64(),
            entry_size: fields.u64(),
        }
    }
}

/// A symbol.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Symbol {
    /// Its name.
    pub name: String,
    /// Its value.
    pub address: u64,
    /// Its declared size.
    pub size: u64,
    /// The index of its section.
    pub section: u16,
    /// Whether it names code, and not data.
    pub is_function: bool,
    /// Whether it is seen outside the object.
    pub is_global: bool,
}

impl Symbol {
    pub(crate) fn write(&self, out: &mut Vec<u8>, names: &mut Vec<u8>) {
        const PROTECTED: u8 = 3;
        let info = u8::from(self.is_global) << 4 | if self.is_function { 2 } else { 1 };
        put!(out, add_string(names, &self.name), info, u8::from(self.is_global) * PROTECTED);
        put!(out, self.section, self.address, self.size);
    }

    pub(crate) fn read(bytes: &[u8], names: &[u8]) -> Self {
        let mut fields = Fields(bytes);
        let (name, [info, _]) = (string_at(names, fields.u32()), fields.take());
        let (section, address, size) = (fields.u16(), fields.u64(), fields.u64());
        Self { name, address, size, section, is_function: info & 15 == 2, is_global: info > 15 }
    }
}

/// A relocation that the loader applies, with ELF's fields.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Relocation {
    pub address: u64,
    pub kind: u32,
    pub symbol: u32,
    pub addend: u64,
}

impl Relocation {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        put!(out, self.address, self.kind, self.symbol, self.addend);
    }

    pub(crate) fn read(bytes: &[u8]) -> Self {
        let mut fields = Fields(bytes);
        let (address, kind) = (fields.u64(), fields.u32());
        Self { address, kind, symbol: fields.u32(), addend: fields.u64() }
    }
}
