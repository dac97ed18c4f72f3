//! Updates the units. Every entry keeps its offset and size, so all references to it stay valid.
//!
//! Where an entry's code is no longer one range, the bytes of its high address become the offset of
//! a range list, under a changed abbreviation.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::{
    AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugAddrBase, DebugLocListsBase,
    DebugRngListsBase, Dwarf, Reader, SectionId, UnitHeader,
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
    let dwarf = &Dwarf::load(|id| match id {
        SectionId::DebugStr | SectionId::DebugLineStr => Ok(Slice::default()),
        _ => sections.read(id),
    })?;
    let headers = dwarf.units().chain(dwarf.type_units()).collect::<Result<Vec<_>, _>>()?;
    let starts: BTreeSet<_> = headers.iter().map(|header| header.debug_abbrev_offset().0).collect();
    // All lists are written anew.
    let lists = [Kind::Ranges, Kind::Locations].map(|kind| [kind.section(4), kind.section(5)]);
    let output = lists.into_iter().flatten().map(|id| (id, Vec::new())).collect();
    let mut edited = Edited { sections, output, addresses: BTreeMap::new() };
    let mut tables = BTreeMap::new();
    for header in &headers {
        let start = header.debug_abbrev_offset().0;
        if let Entry::Vacant(slot) = tables.entry(start) {
            // Tables that overlap would be read many times.
            let mut bytes = sections.read(SectionId::DebugAbbrev)?;
            if let Some(&end) = starts.range(start.saturating_add(1)..).next() {
                bytes.truncate(end)?;
            }
            slot.insert(DebugAbbrev::from(bytes).abbreviations(DebugAbbrevOffset(start))?);
        }
        let unit = &CompilationUnit::read(header, &tables[&start], moves)?;
        let (encoding, edited) = (header.encoding(), &mut edited);
        let mut lists = |kind, slots| Lists::take(kind, encoding, slots, &mut edited.output);
        let ranges = lists(Kind::Ranges, unit.ranges.slots);
        let locations = lists(Kind::Locations, unit.locations.slots);
        Converter { dwarf, header, unit, moves, edited, ranges, locations }.run(lines)?;
    }
    edited.bytes(SectionId::DebugInfo)?;
    Ok(edited.output)
}

/// Copies of the sections that have been changed so far.
struct Edited<'a> {
    sections: &'a Sections<'a>,
    output: Output,
    /// The new values in the address table, by offset.
    addresses: BTreeMap<usize, u64>,
}

impl Edited<'_> {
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
    ranges: Lists,
    locations: Lists,
}

impl Converter<'_, '_> {
    fn run(mut self, lines: &Offsets) -> Converted {
        self.extents()?;
        let base = self.unit.base.map_or(Ok(0), |base| self.address(&base))?;
        self.unit.fields.iter().try_for_each(|field| self.field(field, base, lines))?;
        self.ranges.put_back(&mut self.edited.output)?;
        self.locations.put_back(&mut self.edited.output)
    }

    fn address(&self, field: &Field) -> Converted<u64> {
        match field.attribute.value() {
            AttributeValue::Addr(address) => Ok(address),
            AttributeValue::DebugAddrIndex(index) => {
                let table = DebugAddrBase(self.unit.address_table);
                Ok(self.dwarf.debug_addr.get_address(ADDRESS, table, index)?)
            }
            _ => Err(Unconvertible),
        }
    }

    fn set(&mut self, field: &Field, value: u64) -> Converted {
        if let AttributeValue::DebugAddrIndex(index) = field.attribute.value() {
            self.address(field)?;
            let offset = self.unit.address_table + index.0 * usize::from(ADDRESS);
            // The end of one function and the start of the next could share a slot.
            require(*self.edited.addresses.entry(offset).or_insert(value) == value)?;
            return set(self.edited.bytes(SectionId::DebugAddr)?, offset, ADDRESS.into(), value);
        }
        // A number of variable length cannot be overwritten.
        require(!matches!(field.attribute.form(), gimli::DW_FORM_udata | gimli::DW_FORM_sdata))?;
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
        self.ranges.add(&entries, slot)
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
        let new = match field.attribute.value() {
            AttributeValue::Addr(_) | AttributeValue::DebugAddrIndex(_) => {
                let old = self.address(field)?;
                let follows_call = field.attribute.name() == gimli::DW_AT_call_return_pc;
                let new = if follows_call { self.moves.end(old) } else { self.moves.start(old) };
                return self.set(field, new);
            }
            AttributeValue::DebugLineRef(offset) => *lines.get(&offset.0).ok_or(Unconvertible)?,
            AttributeValue::DebugMacroRef(offset) => return self.macros(offset.0, lines),
            AttributeValue::DebugRngListsBase(_) => self.ranges.base()?,
            AttributeValue::DebugLocListsBase(_) => self.locations.base()?,
            AttributeValue::RangeListsRef(offset) => self.range_list(offset.0, base, None)?,
            AttributeValue::LocationListsRef(offset) => self.location_list(offset.0, base, None)?,
            AttributeValue::DebugRngListsIndex(index) => {
                let table = DebugRngListsBase(self.unit.ranges.base.unwrap_or(0));
                let offset = dwarf.ranges.get_offset(encoding, table, index)?;
                return self.range_list(offset.0, base, Some(index.0)).map(drop);
            }
            AttributeValue::DebugLocListsIndex(index) => {
                let table = DebugLocListsBase(self.unit.locations.base.unwrap_or(0));
                let offset = dwarf.locations.get_offset(encoding, table, index)?;
                return self.location_list(offset.0, base, Some(index.0)).map(drop);
            }
            _ => return Ok(()),
        };
        self.set(field, new as u64)
    }

    fn range_list(&mut self, offset: usize, base: u64, slot: Option<usize>) -> Converted<usize> {
        let (Dwarf { ranges, debug_addr, .. }, mut old) = (self.dwarf, Vec::new());
        let (offset, encoding) = (gimli::RangeListsOffset(offset), self.header.encoding());
        let table = DebugAddrBase(self.unit.address_table);
        let mut list = ranges.ranges(offset, encoding, base, debug_addr, table)?;
        while let Some(raw) = list.next_raw()? {
            self.moves.spend(ADDRESS.into())?;
            old.extend(list.convert_raw(raw)?.map(|range| range.begin..range.end));
        }
        self.add_ranges(self.moves.ranges(old)?, slot)
    }

    fn location_list(&mut self, offset: usize, base: u64, slot: Option<usize>) -> Converted<usize> {
        let (Dwarf { locations, debug_addr, .. }, mut new) = (self.dwarf, Vec::new());
        let (offset, encoding) = (gimli::LocationListsOffset(offset), self.header.encoding());
        let table = DebugAddrBase(self.unit.address_table);
        let mut list = locations.locations(offset, encoding, base, debug_addr, table)?;
        while let Some(raw) = list.next_raw()? {
            self.moves.spend(ADDRESS.into())?;
            let Some(entry) = list.convert_raw(raw)? else { continue };
            let (old, expression) = (entry.range.begin..entry.range.end, entry.data.0.slice());
            let ranges =
                if old == EVERYWHERE { vec![old] } else { self.moves.ranges(Some(old))? };
            self.moves.spend(ranges.len().saturating_mul(expression.len()))?;
            new.extend(ranges.into_iter().map(|range| (range, expression)));
        }
        self.locations.add(&new, slot)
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
        let new = *lines.get(&table.read_offset(format)?).ok_or(Unconvertible)?;
        let bytes = self.edited.bytes(SectionId::DebugMacro)?;
        set(bytes, offset + at, format.word_size().into(), new as u64)
    }
}
