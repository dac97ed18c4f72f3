//! Updates the units. Every entry keeps its offset and size, so all references to it stay valid.
//!
//! Where an entry's code is no longer one range, the bytes of its high address become the offset of
//! a range list, under a changed abbreviation.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::{
    AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugAddrBase, Dwarf, Reader, SectionId,
    UnitHeader,
};

use super::bytes::{ADDRESS, set};
use super::lines::Offsets;
use super::lists::{EVERYWHERE, Kind, Lists};
use super::moves::Moves;
use super::unit::{CompilationUnit, Extent, Field};
use super::{Converted, Output, Sections, Slice, Unconvertible, abbreviations, require};

/// The flag of a macro table whose header names a line table, and that name's offset.
const MACROS_NAME_LINES: (u8, usize) = (2, 3);

pub fn convert(sections: &Sections, moves: &Moves, lines: &Offsets) -> Converted<Output> {
    sections.index(SectionId::DebugInfo.name()).ok_or(Unconvertible)?;
    let dwarf = Dwarf::load(|id| match id {
        SectionId::DebugStr | SectionId::DebugLineStr => Ok(Slice::default()),
        _ => sections.read(id),
    })?;
    let headers = dwarf.units().chain(dwarf.type_units()).collect::<Result<Vec<_>, _>>()?;
    let starts: BTreeSet<_> = headers.iter().map(|header| header.debug_abbrev_offset().0).collect();
    let (mut tables, mut edited) = (BTreeMap::new(), Edited::new(sections));
    for header in &headers {
        let start = header.debug_abbrev_offset().0;
        if let Entry::Vacant(slot) = tables.entry(start) {
            // Tables that overlap would be read many times.
            let mut bytes = sections.read(SectionId::DebugAbbrev)?;
            starts
                .range(start.saturating_add(1)..)
                .take(1)
                .try_for_each(|&end| bytes.truncate(end))?;
            slot.insert(DebugAbbrev::from(bytes).abbreviations(DebugAbbrevOffset(start))?);
        }
        let unit = CompilationUnit::read(header, &tables[&start], moves)?;
        Converter::new(&dwarf, header, &unit, moves, &mut edited)?.run(lines)?;
    }
    edited.bytes(SectionId::DebugInfo)?;
    for (kind, version) in
        [Kind::Ranges, Kind::Locations].into_iter().flat_map(|kind| [(kind, 4), (kind, 5)])
    {
        edited.output.entry(kind.section(version)).or_default();
    }
    Ok(edited.output)
}

/// Copies of the sections that have been changed so far.
struct Edited<'a> {
    sections: &'a Sections<'a>,
    output: Output,
    /// The new values in the address table, by offset.
    addresses: BTreeMap<usize, u64>,
}

impl<'a> Edited<'a> {
    fn new(sections: &'a Sections<'a>) -> Self {
        Self { sections, output: Output::new(), addresses: BTreeMap::new() }
    }

    fn bytes(&mut self, id: SectionId) -> Converted<&mut Vec<u8>> {
        Ok(match self.output.entry(id) {
            Entry::Occupied(copy) => copy.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.sections.read(id)?.slice().to_vec()),
        })
    }
}

struct Converter<'c, 'a> {
    dwarf: &'c Dwarf<Slice<'a>>,
    header: &'c UnitHeader<Slice<'a>>,
    unit: &'c CompilationUnit<'c>,
    moves: &'c Moves<'c>,
    edited: &'c mut Edited<'a>,
    address_table: DebugAddrBase,
    /// By their kind.
    lists: [Lists; 2],
    old_bases: [usize; 2],
}

impl<'c, 'a> Converter<'c, 'a> {
    fn new(
        dwarf: &'c Dwarf<Slice<'a>>,
        header: &'c UnitHeader<Slice<'a>>,
        unit: &'c CompilationUnit<'c>,
        moves: &'c Moves<'c>,
        edited: &'c mut Edited<'a>,
    ) -> Converted<Self> {
        let (mut address_table, mut bases, mut slots) = (DebugAddrBase(0), [None; 2], [0; 2]);
        for field in &unit.fields {
            let mut count = |kind: Kind, index: usize| {
                slots[kind as usize] = index.saturating_add(1).max(slots[kind as usize]);
            };
            match field.attribute.value() {
                AttributeValue::DebugAddrBase(base) => address_table = base,
                AttributeValue::DebugRngListsBase(base) => {
                    bases[Kind::Ranges as usize] = Some(base.0)
                }
                AttributeValue::DebugLocListsBase(base) => {
                    bases[Kind::Locations as usize] = Some(base.0)
                }
                AttributeValue::DebugRngListsIndex(index) => count(Kind::Ranges, index.0),
                AttributeValue::DebugLocListsIndex(index) => count(Kind::Locations, index.0),
                _ => {}
            }
        }
        for (base, slots) in bases.into_iter().zip(slots) {
            require(base.is_some() || slots == 0)?;
            moves.spend(slots.saturating_mul(ADDRESS.into()))?;
        }
        let lists = [Kind::Ranges, Kind::Locations].map(|kind| {
            let so_far = edited.output.remove(&kind.section(header.version())).unwrap_or_default();
            Lists::new(kind, header.encoding(), so_far, slots[kind as usize])
        });
        let old_bases = bases.map(Option::unwrap_or_default);
        Ok(Self { dwarf, header, unit, moves, edited, address_table, lists, old_bases })
    }

    fn run(mut self, lines: &Offsets) -> Converted {
        self.extents()?;
        let base = self.unit.base.map_or(Ok(0), |base| self.address(&base))?;
        self.unit.fields.iter().try_for_each(|field| self.field(field, base, lines))?;
        for (kind, lists) in [Kind::Ranges, Kind::Locations].into_iter().zip(self.lists) {
            self.edited.output.insert(kind.section(self.header.version()), lists.finish()?);
        }
        Ok(())
    }

    fn address(&self, field: &Field) -> Converted<u64> {
        match field.attribute.value() {
            AttributeValue::Addr(address) => Ok(address),
            AttributeValue::DebugAddrIndex(index) => {
                Ok(self.dwarf.debug_addr.get_address(ADDRESS, self.address_table, index)?)
            }
            _ => Err(Unconvertible),
        }
    }

    fn set(&mut self, field: &Field, value: u64) -> Converted {
        if let AttributeValue::DebugAddrIndex(index) = field.attribute.value() {
            self.address(field)?;
            let offset = self.address_table.0 + index.0 * usize::from(ADDRESS);
            // The end of one function and the start of the next could share a slot.
            require(*self.edited.addresses.entry(offset).or_insert(value) == value)?;
            return set(self.edited.bytes(SectionId::DebugAddr)?, offset, ADDRESS.into(), value);
        }
        let is_variable =
            matches!(field.attribute.form(), gimli::DW_FORM_udata | gimli::DW_FORM_sdata);
        require(!is_variable)?;
        set(self.edited.bytes(self.header.section())?, field.offset, field.size, value)
    }

    fn extents(&mut self) -> Converted {
        let (mut converted, mut listed) = (Vec::new(), BTreeSet::new());
        for extent in &self.unit.extents {
            let start = self.address(&extent.low)?;
            let length = extent.high.attribute.udata_value();
            let end = match length {
                Some(length) => start.saturating_add(length),
                None => self.address(&extent.high)?,
            };
            let (new, ranges) = (self.moves.start(start), self.moves.ranges(Some(start..end))?);
            if ranges.len() > 1 || ranges.first().is_some_and(|only| only.start != new) {
                listed.insert(extent.abbreviation);
            }
            let is_discarded = !self.moves.is_code(start);
            converted.push((extent, new, length.is_some(), is_discarded, ranges));
        }
        for (extent, start, is_length, is_discarded, ranges) in converted {
            self.set(&extent.low, start)?;
            if listed.contains(&extent.abbreviation) {
                self.list_extent(extent, ranges)?;
            } else if !is_discarded {
                let end = ranges.first().map_or(start, |only| only.end);
                self.set(&extent.high, if is_length { end - start } else { end })?;
            }
        }
        if listed.is_empty() { Ok(()) } else { self.new_abbreviations(&listed) }
    }

    fn list_extent(&mut self, extent: &Extent, ranges: Vec<Range<u64>>) -> Converted {
        let (high, word) = (extent.high, usize::from(self.header.format().word_size()));
        let is_fixed = [gimli::DW_FORM_addr, gimli::DW_FORM_data4, gimli::DW_FORM_data8];
        require(is_fixed.contains(&high.attribute.form()) && high.size >= word)?;
        let offset = self.add_ranges(ranges, None)?;
        set(self.edited.bytes(self.header.section())?, high.offset, high.size, offset as u64)
    }

    fn add_ranges(&mut self, ranges: Vec<Range<u64>>, slot: Option<usize>) -> Converted<usize> {
        let entries: Vec<_> = ranges.into_iter().map(|range| (range, &[][..])).collect();
        self.lists[Kind::Ranges as usize].add(&entries, slot)
    }

    /// Gives the unit a table of its own, since others may share the old one.
    fn new_abbreviations(&mut self, listed: &BTreeSet<u64>) -> Converted {
        let (header, table) = (self.header, self.edited.bytes(SectionId::DebugAbbrev)?);
        let offset = table.len();
        for (code, abbreviation) in &self.unit.abbreviations {
            abbreviations::write(table, abbreviation, listed.contains(code), header.encoding());
        }
        table.push(0);
        self.moves.spend(table.len() - offset)?;
        // The version comes first, and from version 5 on the unit's type and the size of an address.
        let before =
            header.format().initial_length_size() + if header.version() < 5 { 2 } else { 4 };
        let (at, size) = (header.offset().0 + usize::from(before), header.format().word_size());
        set(self.edited.bytes(header.section())?, at, size.into(), offset as u64)
    }

    fn field(&mut self, field: &Field, base: u64, lines: &Offsets) -> Converted {
        let (dwarf, encoding) = (self.dwarf, self.header.encoding());
        let [ranges, locations] = self.old_bases;
        let new = match field.attribute.value() {
            AttributeValue::Addr(_) | AttributeValue::DebugAddrIndex(_) => {
                let old = self.address(field)?;
                let follows_call = field.attribute.name() == gimli::DW_AT_call_return_pc;
                let new = if follows_call { self.moves.end(old) } else { self.moves.start(old) };
                return self.set(field, new);
            }
            AttributeValue::DebugLineRef(offset) => new_line_offset(lines, offset.0)?,
            AttributeValue::DebugMacroRef(offset) => return self.macros(offset.0, lines),
            AttributeValue::DebugRngListsBase(_) => self.lists[Kind::Ranges as usize].base()?,
            AttributeValue::DebugLocListsBase(_) => self.lists[Kind::Locations as usize].base()?,
            AttributeValue::RangeListsRef(offset) => self.ranges(offset.0, base, None)?,
            AttributeValue::LocationListsRef(offset) => self.locations(offset.0, base, None)?,
            AttributeValue::DebugRngListsIndex(index) => {
                let offset =
                    dwarf.ranges.get_offset(encoding, gimli::DebugRngListsBase(ranges), index)?;
                return self.ranges(offset.0, base, Some(index.0)).map(drop);
            }
            AttributeValue::DebugLocListsIndex(index) => {
                let offset = dwarf.locations.get_offset(
                    encoding,
                    gimli::DebugLocListsBase(locations),
                    index,
                )?;
                return self.locations(offset.0, base, Some(index.0)).map(drop);
            }
            _ => return Ok(()),
        };
        self.set(field, new as u64)
    }

    fn ranges(&mut self, offset: usize, base: u64, slot: Option<usize>) -> Converted<usize> {
        let (Dwarf { ranges, debug_addr, .. }, mut old) = (self.dwarf, Vec::new());
        let (offset, encoding) = (gimli::RangeListsOffset(offset), self.header.encoding());
        let mut list = ranges.ranges(offset, encoding, base, debug_addr, self.address_table)?;
        while let Some(raw) = list.next_raw()? {
            self.moves.spend(ADDRESS.into())?;
            old.extend(list.convert_raw(raw)?.map(|range| range.begin..range.end));
        }
        self.add_ranges(self.moves.ranges(old)?, slot)
    }

    fn locations(&mut self, offset: usize, base: u64, slot: Option<usize>) -> Converted<usize> {
        let (Dwarf { locations, debug_addr, .. }, mut new) = (self.dwarf, Vec::new());
        let (offset, encoding) = (gimli::LocationListsOffset(offset), self.header.encoding());
        let mut list =
            locations.locations(offset, encoding, base, debug_addr, self.address_table)?;
        while let Some(raw) = list.next_raw()? {
            self.moves.spend(ADDRESS.into())?;
            let Some(entry) = list.convert_raw(raw)? else { continue };
            let (old, expression) = (entry.range.begin..entry.range.end, entry.data.0.slice());
            let ranges =
                if old == EVERYWHERE { vec![old] } else { self.moves.ranges(Some(old))? };
            self.moves.spend(ranges.len().saturating_mul(expression.len()))?;
            new.extend(ranges.into_iter().map(|range| (range, expression)));
        }
        self.lists[Kind::Locations as usize].add(&new, slot)
    }

    fn macros(&mut self, offset: usize, lines: &Offsets) -> Converted {
        let (mut table, (flag, at)) =
            (self.edited.sections.read(SectionId::DebugMacro)?, MACROS_NAME_LINES);
        table.skip(offset)?;
        table.read_u16()?;
        if table.read_u8()? & flag == 0 {
            return Ok(());
        }
        let format = self.header.format();
        let new = new_line_offset(lines, table.read_offset(format)?)?;
        let bytes = self.edited.bytes(SectionId::DebugMacro)?;
        set(bytes, offset + at, format.word_size().into(), new as u64)
    }
}

fn new_line_offset(lines: &Offsets, old: usize) -> Converted<usize> {
    let found = lines.binary_search_by_key(&old, |table| table.0);
    Ok(lines[found.map_err(|_| Unconvertible)?].1)
}
