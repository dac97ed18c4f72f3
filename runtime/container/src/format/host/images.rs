//! Makes an OpenMP program follow the offload binaries that have moved.
//!
//! It registers each by two adjacent pointers: the start and the end of its image or, from older
//! compilers, of the whole binary.

use std::collections::BTreeMap;
use std::ops::Range;

use gfxpatch_object::{Error, LE, has_flag};
use object::elf;
use object::read::elf::SectionHeader;

use super::super::{number, offload};
use super::Host;
use super::mapping::Mapping;
use crate::pieces::{Edit, set_field};

/// `contents` are those of the section, before and after.
pub fn follow(
    host: &Host,
    mapping: &Mapping,
    contents: [&[u8]; 2],
    is_followed: &mut [bool],
    edits: &mut Vec<Edit>,
) -> Result<(), Error> {
    let mut pairs = BTreeMap::new();
    for (index, (old, new)) in mapping.moves.iter().enumerate() {
        let old = spans(contents[0], old, mapping.bases.0)?;
        let new = spans(contents[1], new, mapping.bases.1)?;
        pairs.extend(old.into_iter().zip(new.into_iter().map(|span| (index, span))));
    }
    let mut moved = |pair: [u64; 2]| {
        let (index, new) = pairs.get(&pair)?;
        is_followed[*index] = true;
        Some(*new)
    };
    for section in host.sections.iter().filter(|section| has_flag(section, elf::SHF_ALLOC)) {
        if let Some((entries, _)) = section.rela(LE, host.bytes)? {
            for pair in
                entries.windows(2).filter(|pair| pair.iter().all(|it| it.r_sym(LE, false) == 0))
            {
                let found = moved([0, 1].map(|index| pair[index].r_addend.get(LE) as u64));
                for (old, address) in pair.iter().zip(found.into_iter().flatten()) {
                    let mut new = *old;
                    new.r_addend.set(LE, address as i64);
                    edits.push(host.edit(old, new));
                }
            }
        } else if section.sh_type(LE) == elf::SHT_PROGBITS && !has_flag(section, elf::SHF_EXECINSTR)
        {
            let range = host.range_of(section).unwrap_or_default();
            for at in (range.start.next_multiple_of(8)..range.end.saturating_sub(15)).step_by(8) {
                let stored = [at, at + 8].map(|at| number(host.bytes, at, 8).unwrap_or(0));
                for (at, address) in
                    [at, at + 8].into_iter().zip(moved(stored).into_iter().flatten())
                {
                    edits.push(set_field(at, 8, address as usize)?);
                }
            }
        }
    }
    Ok(())
}

/// The start and the end of a binary and of each of its images.
fn spans(section: &[u8], binary: &Range<usize>, base: u64) -> Result<Vec<[u64; 2]>, Error> {
    let images = offload::open(&section[binary.clone()])?.0.members.into_iter().map(|it| it.range);
    let address = |inside: usize| base.wrapping_add((binary.start + inside) as u64);
    let ranges = images.chain(std::iter::once(0..binary.len()));
    Ok(ranges.map(|range| [address(range.start), address(range.end)]).collect())
}
