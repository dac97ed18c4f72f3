//! What the ROCm loader needs of a file's layout.
//!
//! Its other demands are on symbols and relocations, which the proof shows to keep their kinds.

use gfxpatch_object::{CodeObject, LE, Section, Segment, are_apart, has_flag, stored_size};
use object::elf;
use object::read::elf::{FileHeader, SectionHeader};

type Demand = (&'static str, fn(&CodeObject) -> bool);

const DEMANDS: [Demand; 4] = [
    ("segments that start at 0, ascend and do not overlap", segments_ascend),
    ("each section to lie in a segment, at the address that it states", sections_are_loaded),
    ("loaded sections that share no address", sections_are_apart),
    ("nothing to lie after the section or section table that starts last", size_can_be_derived),
];

/// A demand that `old` meets and `new` does not.
pub fn broken_demand(old: &CodeObject, new: &CodeObject) -> Option<&'static str> {
    DEMANDS.iter().find(|(_, is_met)| !is_met(new) && is_met(old)).map(|demand| demand.0)
}

/// It sizes one allocation by the last segment of the table.
fn segments_ascend(object: &CodeObject) -> bool {
    let mut loads = object.loaded_segments();
    let end = |load: &Segment| load.p_vaddr.get(LE) + load.p_memsz.get(LE);
    loads.clone().next().is_some_and(|first| first.p_vaddr.get(LE) == 0)
        && loads.clone().is_sorted_by(|a, b| end(a) <= b.p_vaddr.get(LE))
        && loads.all(|load| load.p_filesz.get(LE) <= load.p_memsz.get(LE))
}

fn loaded<'a>(object: &CodeObject<'a>) -> impl Iterator<Item = &'a Section> + use<'a> {
    object.sections.iter().filter(|one| has_flag(one, elf::SHF_ALLOC) && stored_size(one) > 0)
}

/// It copies segments, but reads a symbol through its section.
fn sections_are_loaded(object: &CodeObject) -> bool {
    let loads: Vec<_> = object.loaded_segments().collect();
    loaded(object).all(|section| {
        let address = section.sh_addr(LE);
        let before = loads.partition_point(|load| load.p_vaddr.get(LE) <= address);
        loads[..before].last().is_some_and(|load| {
            let inside = address.wrapping_sub(load.p_vaddr.get(LE));
            let is_executable = load.p_flags.get(LE).0 & elf::PF_X.0 != 0;
            load.p_offset.get(LE).checked_add(inside) == Some(section.sh_offset(LE))
                && inside.saturating_add(section.sh_size(LE)) <= load.p_filesz.get(LE)
                && (is_executable || !has_flag(section, elf::SHF_EXECINSTR))
        })
    })
}

fn sections_are_apart(object: &CodeObject) -> bool {
    are_apart(loaded(object).map(|one| (one.sh_addr(LE), one.sh_size(LE))))
}

/// It is not told the size of the file.
fn size_can_be_derived(object: &CodeObject) -> bool {
    let table = (object.header.e_shoff(LE), (object.sections.len() * size_of::<Section>()) as u64);
    let sections = object.sections.iter().map(|one| (one.sh_offset(LE), stored_size(one)));
    let (start, size) = sections.clone().fold(table, Ord::max);
    let segments = object.segments.iter().map(|one| (one.p_offset.get(LE), one.p_filesz.get(LE)));
    let headers = (object.header.e_phoff(LE), size_of_val(object.segments) as u64);
    let mut parts = sections.chain(segments).chain([table, headers]).filter(|part| part.1 > 0);
    parts.all(|part| part.0 + part.1 <= start.saturating_add(size))
}
