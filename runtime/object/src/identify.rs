//! Tells a whole code object from a cut one, and from other kinds of file.

use object::read::elf::{FileHeader, ProgramHeader};
use object::{elf, pod};

use super::{
    Header, LE, Section, Segment, file_end, has_sane_section_names, magic, stored_part, stored_size,
};
use crate::Error;

/// `ELFOSABI_AMDGPU_HSA`.
const HSA_ABI: u8 = 64;
/// How a 64-bit little-endian ELF file for the HSA ABI starts.
pub const OBJECT_START: &[u8] = b"\x7fELF\x02\x01\x01\x40";
/// The ABI version bytes of code object versions 4 to 6.
const ABI_VERSIONS: std::ops::RangeInclusive<u8> = 2..=4;
/// Each executable section is looked for in all of them.
const MOST_SEGMENTS: usize = 1024;

/// Files that may hold code objects, by their first bytes.
const CONTAINERS: &[(&[u8], &str)] = &[
    (magic::BUNDLE, "an offload bundle"),
    (magic::COMPRESSED_BUNDLE, "a compressed offload bundle"),
    (magic::OFFLOAD_BINARY, "an LLVM offload binary"),
    (magic::KPACK, "a kpack archive"),
    (magic::AOTRITON, "an AOTriton archive"),
];
/// The sections in which host programs keep them.
pub const HOST_SECTIONS: [&str; 2] = [".hip_fatbin", ".llvm.offloading"];

/// The machine number of a code object: the low byte of its ELF flags.
pub fn machine_number(bytes: &[u8]) -> Result<u8, Error> {
    Ok(header(bytes)?.e_flags(LE).0 as u8)
}

/// The header of a linked code object, none of whose parts lies past the end of `bytes`.
pub fn header(bytes: &[u8]) -> Result<&Header, Error> {
    if let Some((start, kind)) = CONTAINERS.iter().find(|(start, _)| bytes.starts_with(start))
        && !magic::is_only_a_word(bytes, start)
    {
        return Err(Error::Container(kind));
    }
    if !bytes.starts_with(&elf::ELFMAG) {
        let what = if bytes.is_empty() { "the file is empty" } else { "it is not an ELF file" };
        return Err(Error::NotACodeObject(what.into()));
    }
    let header: &Header = &table(bytes, 0, 1)?[0];
    if !header.is_supported() || !header.is_little_endian() {
        return Err(Error::NotACodeObject("it is not a 64-bit little-endian ELF file".into()));
    }
    if header.e_machine(LE) != elf::EM_AMDGPU {
        return Err(describe_host(header, bytes));
    }
    if header.e_type(LE) == elf::ET_REL {
        return Err(Error::Relocatable);
    }
    let ident = header.e_ident();
    if ident.os_abi.0 != HSA_ABI {
        return Err(Error::Unsupported(format!("its OS ABI is {}, not HSA", ident.os_abi.0)));
    }
    if !ABI_VERSIONS.contains(&ident.abi_version) {
        let version = u32::from(ident.abi_version) + 2;
        return Err(Error::Unsupported(format!("version {version}; versions 4 to 6 are known")));
    }
    check_extents(header, bytes)?;
    Ok(header)
}

fn describe_host(header: &Header, bytes: &[u8]) -> Error {
    let sections = header.sections(LE, bytes).ok();
    let sections = sections.filter(|sections| has_sane_section_names(header, sections, bytes));
    let holds_code = sections.is_some_and(|sections| {
        let found = HOST_SECTIONS.map(|name| sections.section_by_name(LE, name.as_bytes()));
        found.iter().flatten().any(|(_, section)| stored_size(section) > 0)
    });
    if holds_code {
        return Error::Container("a host program with embedded GPU code");
    }
    let machine = header.e_machine(LE).0;
    Error::NotACodeObject(format!("it is an ELF file for another processor (machine {machine})"))
}

/// Where an ELF file ends: after the last of its headers, sections and segments. That may be past
/// the end of `bytes`, but the header tables must lie inside.
pub fn described_length(bytes: &[u8]) -> Result<u64, Error> {
    let header: &Header = &table(bytes, 0, 1)?[0];
    let (section_count, segment_count) = (header.e_shnum(LE).into(), header.e_phnum(LE).into());
    let sections: &[Section] = table(bytes, header.e_shoff(LE), section_count)?;
    let segments: &[Segment] = table(bytes, header.e_phoff(LE), segment_count)?;
    let tables = [
        (header.e_shoff(LE), size_of_val(sections) as u64),
        (header.e_phoff(LE), size_of_val(segments) as u64),
    ];
    let segments = segments.iter().map(|segment| segment.file_range(LE));
    Ok(file_end(sections.iter().map(stored_part).chain(segments).chain(tables)))
}

fn check_extents(header: &Header, bytes: &[u8]) -> Result<(), Error> {
    if header.e_shnum(LE) == 0 || header.e_shoff(LE) == 0 {
        return Err(Error::Unsupported("it has no section headers, which the loader needs".into()));
    }
    if usize::from(header.e_phnum(LE)) > MOST_SEGMENTS {
        return Err(Error::Unsupported(format!("it has over {MOST_SEGMENTS} segments")));
    }
    let end = table::<u8>(bytes, 0, described_length(bytes)?)?.len();
    // No header describes it, so it would keep its sites.
    if memchr::memmem::find(&bytes[end..], OBJECT_START).is_some() {
        return Err(Error::Unsupported("a second code object is appended to it".into()));
    }
    Ok(())
}

fn table<T: pod::Pod>(bytes: &[u8], offset: u64, count: u64) -> Result<&[T], Error> {
    let needed = offset.saturating_add(count.saturating_mul(size_of::<T>() as u64));
    let size = bytes.len() as u64;
    let part = (needed <= size).then(|| &bytes[offset as usize..needed as usize]);
    let table = part.and_then(|part| pod::slice_from_all_bytes(part).ok());
    table.ok_or(Error::Truncated { size, needed })
}
