//! Checks what describes the code: tables, descriptors, relocations and metadata.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use super::Function;
use crate::readelf::Elf;

pub const ENTRY_OFFSET: usize = 16;
pub const RESOURCES_3: usize = 44;
/// `INST_PREF_SIZE`, in `RESOURCES_3`.
const PREFETCH_MASK: u32 = 0xff0;
const CACHE_LINE: u64 = 128;
const ENTRY_ALIGNMENT: u64 = 256;

/// The symbol tables agree with each other and with the sections, and those with the segments.
pub fn check_tables(elf: &Elf) -> Result<()> {
    let full: HashSet<_> = elf.symbols.iter().collect();
    for symbol in &elf.dynamic_symbols {
        ensure!(full.contains(symbol), "the symbol tables disagree on {}", symbol.name);
    }
    for symbol in elf.symbols.iter().filter(|symbol| symbol.is_function) {
        let Some(index) = symbol.section else { continue };
        let is_inside = elf.sections.get(index).is_some_and(|section| {
            section.is_code
                && section.range.start <= symbol.range.start
                && symbol.range.end <= section.range.end
        });
        ensure!(is_inside, "{} lies outside its section", symbol.name);
    }
    for section in elf.sections.iter().filter(|it| it.is_code && !it.range.is_empty()) {
        let is_loaded = elf.segments.iter().any(|segment| {
            segment.is_code
                && segment.range.contains(&section.range.start)
                && section.range.end <= segment.range.end
                && section.offset == segment.offset + (section.range.start - segment.range.start)
        });
        ensure!(is_loaded, "no executable segment loads {}", section.name);
    }
    Ok(())
}

pub fn check_relocations(old: &Elf, new: &Elf, pointer: impl Fn(u64) -> Option<u64>) -> Result<()> {
    ensure!(old.relocations.len() == new.relocations.len(), "the number of relocations differs");
    for (old, new) in old.relocations.iter().zip(&new.relocations) {
        let is_true =
            pointer(old.place) == Some(new.place) && pointer(old.target) == Some(new.target);
        ensure!(is_true, "wrong relocation at {:#x}", new.place);
    }
    Ok(())
}

/// Data keeps its place and its bytes, but for each descriptor's entry and prefetch size.
pub(super) fn check_data(old: &Elf, new: &Elf, functions: &[Function]) -> Result<()> {
    let kernels = functions.iter().filter(|function| function.is_kernel);
    let kernels: HashMap<_, _> = kernels.map(|it| (format!("{}.kd", it.old.name), it)).collect();
    for section in old.sections.iter().filter(|section| !section.bytes.is_empty()) {
        let found = new.section_at(section.range.start).filter(|it| it.range == section.range);
        let found = &found.with_context(|| format!("{} has moved", section.name))?.bytes;
        let mut expected = section.bytes.clone();
        for symbol in old.descriptors().filter(|it| section.range.contains(&it.range.start)) {
            let name = &symbol.name;
            let kernel = kernels.get(name).with_context(|| format!("{name} has no kernel"))?;
            let entry = kernel.new.range.start;
            ensure!(entry % ENTRY_ALIGNMENT == 0, "the kernel of {name} is not aligned");
            let start = (symbol.range.start - section.range.start) as usize;
            let mut expect = |offset: usize, bytes: &[u8], what: &str| {
                let field = start + offset..start + offset + bytes.len();
                ensure!(found[field.clone()] == *bytes, "wrong {what} in {name}");
                expected[field].copy_from_slice(bytes);
                Ok(())
            };
            expect(ENTRY_OFFSET, &entry.wrapping_sub(symbol.range.start).to_le_bytes(), "entry")?;
            let word =
                section.bytes[start + RESOURCES_3..].first_chunk().context("it is cut short")?;
            let word = with_prefetch_size(u32::from_le_bytes(*word), kernel, new);
            expect(RESOURCES_3, &word.to_le_bytes(), "INST_PREF_SIZE")?;
        }
        ensure!(expected == *found, "data changed in {}", section.name);
    }
    Ok(())
}

/// A kernel whose size changed is prefetched whole, as far as the field and the section go.
fn with_prefetch_size(word: u32, kernel: &Function, new: &Elf) -> u32 {
    let (before, after) = (&kernel.old.range, &kernel.new.range);
    if before == after {
        return word;
    }
    let (shift, size) = (PREFETCH_MASK.trailing_zeros(), after.end - after.start);
    let stated = u64::from((word & PREFETCH_MASK) >> shift);
    let keeps = stated == 0 || size == before.end - before.start;
    let lines = if keeps { stated } else { size.div_ceil(CACHE_LINE) };
    let loaded =
        new.section_at(after.start).map_or(0, |it| it.range.end - after.start) / CACHE_LINE;
    word & !PREFETCH_MASK | (lines.min(loaded) as u32).min(PREFETCH_MASK >> shift) << shift
}

/// Each revision is A0, a register count may grow, and all else stays.
pub fn check_metadata(old: &Elf, new: &Elf) -> Result<()> {
    ensure!(old.metadata.len() == new.metadata.len(), "metadata changed in length");
    for (old, new) in old.metadata.iter().zip(&new.metadata) {
        let count = |line: &str| line.split_once(".sgpr_count: ")?.1.parse::<u32>().ok();
        if let Some((key, _)) = old.split_once(".gfx1250_revision: ") {
            ensure!(*new == format!("{key}.gfx1250_revision: A0"), "wrong revision: {new}");
        } else {
            let has_grown = count(old).is_some() && count(new) > count(old);
            ensure!(old == new || has_grown, "metadata changed from {old:?} to {new:?}");
        }
    }
    Ok(())
}
