//! Writes an x86-64 file that embeds containers. It has the tables that point at them, and no code.

use crate::elf::*;
use crate::formats::padded;

/// How a host file points at its containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostKind {
    /// By addresses in its data.
    Program,
    /// By relocations.
    Library,
    /// It is not linked yet.
    Object,
}

const MACHINE_X86_64: u16 = 62;
const R_RELATIVE: u32 = 8;
const PAGE: usize = 4096;
const WRAPPER_START: &[u8] = b"FPIH\x01\0\0\0";

/// A file with `containers` in the section of this name. In `.llvm.offloading` each has pointers to
/// its start and its end, and elsewhere a wrapper.
pub fn host_file(kind: HostKind, section: &str, containers: &[&[u8]]) -> Vec<u8> {
    let is_offloading = section == ".llvm.offloading";
    let (mut content, mut wrappers, mut pointers) = (Vec::new(), Vec::new(), Vec::new());
    let (mut symbols, mut names) = (vec![0; ENTRY_SIZE as usize], vec![0]);
    let first = (HEADER_SIZE + 2 * SEGMENT_SIZE) as usize;
    for (index, container) in containers.iter().enumerate() {
        content = padded(content, if is_offloading { 8 } else { PAGE });
        let (address, size) = ((first + content.len()) as u64, container.len() as u64);
        content.extend(*container);
        let name = format!("container{index}");
        Symbol { name, address, size, section: 1, is_function: false, is_global: true }
            .write(&mut symbols, &mut names);
        wrappers.extend(if is_offloading { &[] } else { WRAPPER_START });
        for target in [address].into_iter().chain(is_offloading.then_some(address + size)) {
            pointers.push((wrappers.len() as u64, target));
            put!(wrappers, if kind == HostKind::Program { target } else { 0 });
        }
    }
    let (mut relocations, data) = (Vec::new(), (first + content.len()).next_multiple_of(8) as u64);
    for (offset, addend) in pointers.into_iter().filter(|_| kind == HostKind::Library) {
        Relocation { address: data + offset, kind: R_RELATIVE, symbol: 0, addend }
            .write(&mut relocations);
    }

    let (mut file, mut sections) = (vec![0; first], vec![Section::default()]);
    let mut add = |name: &str, kind, flags, link, bytes: &[u8]| {
        file = padded(std::mem::take(&mut file), 8);
        let (offset, size) = (file.len() as u64, bytes.len() as u64);
        let (name, address) = (name.into(), if flags == 0 { 0 } else { offset });
        let entry_size = if link == 0 { 0 } else { ENTRY_SIZE };
        let placed = Section { name, kind, flags, address, offset, size, ..Section::default() };
        sections.push(Section { link, entry_size, alignment: 8, ..placed });
        file.extend(if kind == SHT_NOBITS { &[] } else { bytes });
        offset
    };
    add(section, SHT_PROGBITS, SHF_ALLOC, 0, &content);
    add(".hipFatBinSegment", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, 0, &wrappers);
    add(".rela.dyn", SHT_RELA, SHF_ALLOC, 4, &relocations);
    add(".dynsym", SHT_DYNSYM, SHF_ALLOC, 5, &symbols);
    add(".dynstr", SHT_STRTAB, SHF_ALLOC, 0, &names);
    let end = add(".bss", SHT_NOBITS, SHF_ALLOC | SHF_WRITE, 0, &[0; 100]);
    add(".comment", SHT_PROGBITS, 0, 0, b"a test\0");
    add(".shstrtab", SHT_STRTAB, 0, 0, &[0; 128]);

    let (mut table, mut names) = (Vec::new(), vec![0]);
    sections.iter().for_each(|section| section.write(&mut table, &mut names));
    let table_offset = file.len();
    file[table_offset - 128..][..names.len()].copy_from_slice(&names);
    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let (count, file_type) = (sections.len() as u16, [2, TYPE_SHARED, 1][kind as usize]);
    let segments: u16 = if kind == HostKind::Object { 0 } else { 2 };
    put!(header, file_type, MACHINE_X86_64, 1u32, 0u64, HEADER_SIZE, table_offset as u64, 0u32);
    put!(header, HEADER_SIZE as u16, SEGMENT_SIZE as u16, segments, SECTION_SIZE as u16);
    put!(header, count, count - 1);
    for (flags, offset, file_size, zeros) in [(4, 0, data, 0), (6, data, end - data, 100)] {
        let (address, memory_size, alignment) = (offset, file_size + zeros, PAGE as u64);
        Segment { kind: PT_LOAD, flags, offset, address, file_size, memory_size, alignment }
            .write(&mut header);
    }
    [&header, &file[first..], &table].concat()
}
