//! The symbol, hash, relocation and dynamic tables.

use super::file::File;
use crate::elf::*;

pub fn fill(file: &mut File, locals: &[Symbol], globals: &[Symbol], relocations: &[Relocation]) {
    fill_symbols(file, [".dynsym", ".dynstr"], &[], globals);
    if file.find(".symtab").is_some() {
        fill_symbols(file, [".symtab", ".strtab"], locals, globals);
    }
    file.set(".hash", hash_table(globals));
    if !relocations.is_empty() {
        let mut table = Vec::new();
        relocations.iter().for_each(|relocation| relocation.write(&mut table));
        file.set(".rela.dyn", table);
    }
    file.set(".dynamic", dynamic_table(file));
}

fn fill_symbols(file: &mut File, sections: [&str; 2], locals: &[Symbol], globals: &[Symbol]) {
    let (mut table, mut names) = (vec![0; ENTRY_SIZE as usize], vec![0]);
    locals.iter().chain(globals).for_each(|symbol| symbol.write(&mut table, &mut names));
    let index = file.index(sections[0]);
    file.sections[index].info = 1 + locals.len() as u32;
    file.set(sections[0], table);
    file.set(sections[1], names);
}

fn hash_table(globals: &[Symbol]) -> Vec<u8> {
    let count = globals.len() + 1;
    let (mut buckets, mut chains) = (vec![0; count], vec![0; count]);
    for (index, symbol) in (1..).zip(globals) {
        let hash = symbol.name.bytes().fold(0u32, |hash, byte| {
            let hash = (hash << 4).wrapping_add(byte.into());
            (hash ^ hash >> 24 & 0xf0) & 0x0fff_ffff
        });
        chains[index as usize] = std::mem::replace(&mut buckets[hash as usize % count], index);
    }
    [count as u32; 2].into_iter().chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
}

fn dynamic_table(file: &File) -> Vec<u8> {
    // The tags of a section's address, of its size, and of the size of its entries.
    const TAGS: [(&str, [Option<u64>; 3]); 4] = [
        (".rela.dyn", [Some(7), Some(8), Some(9)]),
        (".dynsym", [Some(6), None, Some(11)]),
        (".dynstr", [Some(5), Some(10), None]),
        (".hash", [Some(4), None, None]),
    ];
    let mut table = Vec::new();
    for (name, tags) in TAGS {
        let Some(section) = file.find(name).map(|index| &file.sections[index]) else { continue };
        for (tag, value) in tags.iter().zip([section.address, section.size, section.entry_size]) {
            tag.iter().for_each(|tag| put!(table, tag, value));
        }
    }
    table.extend([0; 16]);
    table
}
