//! Looks addresses up in a code object's DWARF line tables.

use std::collections::{BTreeMap, BTreeSet};

use gfxpatch_object::{CodeObject, LE};
use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::read::elf::SectionHeader;

/// The `file:line` of each of `addresses` that the object's debug data knows. Data that is missing
/// or damaged gives none.
pub fn source_lines(
    code_object: &[u8],
    addresses: impl IntoIterator<Item = u64>,
) -> BTreeMap<u64, String> {
    let mut found = BTreeMap::new();
    if let Ok(object) = CodeObject::parse(code_object) {
        _ = search(&object, addresses.into_iter().collect(), &mut found);
    }
    found
}

fn search(
    object: &CodeObject,
    mut wanted: BTreeSet<u64>,
    found: &mut BTreeMap<u64, String>,
) -> gimli::Result<()> {
    let dwarf = Dwarf::load(|id| {
        let section = object.sections.section_by_name(LE, id.name().as_bytes());
        let data = section.and_then(|(_, section)| section.data(LE, object.bytes).ok());
        gimli::Result::Ok(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
    })?;
    // Many groups can name one table, so the rows that are read are bounded by the file's size.
    let (mut units, mut budget) = (dwarf.units(), object.bytes.len());
    while let Some(header) = units.next()?.filter(|_| !wanted.is_empty()) {
        let unit = dwarf.unit(header)?;
        let Some(program) = unit.line_program.clone() else { continue };
        let (mut rows, mut last) = (program.rows(), None::<gimli::LineRow>);
        while let Some((header, &row)) = rows.next_row()? {
            budget = budget.saturating_sub(1);
            if budget == 0 {
                return Ok(());
            }
            let start = std::mem::replace(&mut last, Some(row).filter(|row| !row.end_sequence()));
            let Some(start) = start.filter(|start| start.address() < row.address()) else {
                continue;
            };
            while let Some(&address) = wanted.range(start.address()..row.address()).next() {
                wanted.remove(&address);
                if let Some((file, line)) = start.file(header).zip(start.line()) {
                    let name = dwarf.attr_string(&unit, file.path_name())?;
                    found.insert(address, format!("{}:{line}", name.to_string_lossy()));
                }
            }
        }
    }
    Ok(())
}
