//! Makes a host file's wrappers and symbols follow the bundles that have moved.
//!
//! The host code hands the runtime a wrapper: a magic number, a version, and a pointer to a bundle.

use std::collections::BTreeMap;
use std::ops::Range;

use gfxpatch_object::{Error, LE, Rela, has_flag, section_of};
use object::elf;
use object::read::elf::SectionHeader;

use super::super::number;
use super::mapping::Mapping;
use super::{Host, images, room};
use crate::pieces::{Edit, set_field};

const WRAPPERS: &[u8] = b".hipFatBinSegment";
/// The magic number and version 1. The pointer comes next.
const WRAPPER_START: &[u8] = b"FPIH\x01\0\0\0";

/// `binaries` are the section's contents before and after, if it holds offload binaries.
pub fn follow<'a>(
    host: &Host,
    mapping: &Mapping,
    binaries: Option<[&[u8]; 2]>,
) -> Result<Vec<Edit<'a>>, Error> {
    let index = mapping.section;
    let section = host.sections.section(index)?;
    let (mut edits, mut is_followed) = (Vec::new(), vec![false; mapping.moves.len()]);
    match binaries {
        _ if !room::is_loaded(host, section) => {}
        Some(contents) => images::follow(host, mapping, contents, &mut is_followed, &mut edits)?,
        None => follow_wrappers(host, mapping, &mut is_followed, &mut edits)?,
    }
    // A bundle without a wrapper is found in a way that we cannot see.
    let is_lost = |((old, new), is_followed): (&(Range<usize>, Range<usize>), bool)| {
        !is_followed && (room::is_loaded(host, section) || old.start != new.start)
    };
    if has_flag(section, elf::SHF_ALLOC) && mapping.moves.iter().zip(is_followed).any(is_lost) {
        let reason = "a bundle outgrows its slot, and no wrapper is known to point at it";
        return Err(Error::NoRoom(reason.into()));
    }
    for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
        let table = host.sections.symbols(LE, host.bytes, kind)?;
        let symbols = table.iter().filter(|symbol| section_of(symbol) == Some(index));
        edits.extend(symbols.map(|symbol| host.edit(symbol, mapping.moved(symbol))));
    }
    Ok(edits)
}

fn follow_wrappers(
    host: &Host,
    mapping: &Mapping,
    is_followed: &mut [bool],
    edits: &mut Vec<Edit>,
) -> Result<(), Error> {
    let Some((_, wrappers)) = host.sections.section_by_name(LE, WRAPPERS) else { return Ok(()) };
    let range = host.range_of(wrappers).unwrap_or_default();
    // By the address of each pointer: its place in the file, and its relocation.
    let mut pointers: BTreeMap<u64, (usize, Option<&Rela>)> = BTreeMap::new();
    for at in memchr::memmem::find_iter(&host.bytes[range.clone()], WRAPPER_START) {
        let at = at + WRAPPER_START.len();
        pointers.insert(wrappers.sh_addr(LE).wrapping_add(at as u64), (range.start + at, None));
    }
    for section in host.sections.iter().filter(|section| has_flag(section, elf::SHF_ALLOC)) {
        for entry in section.rela(LE, host.bytes)?.map_or(&[][..], |(entries, _)| entries) {
            pointers.entry(entry.r_offset.get(LE)).and_modify(|found| found.1 = Some(entry));
        }
    }
    let symbols = host.sections.symbols(LE, host.bytes, elf::SHT_DYNSYM)?;
    for (at, relocation) in pointers.into_values() {
        let Some(stored) = number(host.bytes, at, 8) else { continue };
        // Without a relocation, or with a packed one, the address is stored in the wrapper.
        let (mut old, mut new_base) = (stored, 0);
        if let Some(entry) = relocation {
            old = entry.r_addend.get(LE) as u64;
            let symbol = entry.r_sym(LE, false) as usize;
            if let Some(symbol) = symbols.symbols().get(symbol).filter(|_| symbol != 0) {
                old = old.wrapping_add(symbol.st_value.get(LE));
                new_base = mapping.moved(symbol).st_value.get(LE);
            }
        }
        let Some((index, 0)) = mapping.locate(old) else { continue };
        let new = mapping.start_of(index);
        is_followed[index] = true;
        if stored == old {
            edits.push(set_field(at, 8, new as usize)?);
        }
        if let Some(entry) = relocation {
            let mut changed = *entry;
            changed.r_addend.set(LE, new.wrapping_sub(new_base) as i64);
            edits.push(host.edit(entry, changed));
        }
    }
    Ok(())
}
