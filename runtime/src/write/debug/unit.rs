//! Finds the attributes of a unit that depend on code addresses.

use std::collections::BTreeMap;

use gimli::{Abbreviation, Abbreviations, Attribute, AttributeValue, UnitHeader};

use super::bytes::ADDRESS;
use super::moves::Moves;
use super::{Converted, Slice, Unconvertible, require};

/// An attribute, and its place in the section.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub attribute: Attribute<Slice<'a>>,
    pub offset: usize,
    pub size: usize,
}

/// An entry that gives its code as one range.
pub struct Extent<'a> {
    pub abbreviation: u64,
    pub low: Field<'a>,
    pub high: Field<'a>,
}

/// The table through which a unit names lists of one kind by index.
#[derive(Default)]
pub struct ListTable {
    pub base: Option<usize>,
    /// How many of its slots are used.
    pub slots: usize,
}

#[derive(Default)]
pub struct CompilationUnit<'a> {
    pub extents: Vec<Extent<'a>>,
    pub fields: Vec<Field<'a>>,
    /// Those that are used, by their code.
    pub abbreviations: BTreeMap<u64, &'a Abbreviation>,
    /// The root's low address, from which its lists count.
    pub base: Option<Field<'a>>,
    pub address_table: usize,
    pub ranges: ListTable,
    pub locations: ListTable,
}

/// What keeping a field costs, against the budget.
const FIELD_COST: usize = 16;

impl<'a> CompilationUnit<'a> {
    pub fn read(
        header: &UnitHeader<Slice<'a>>,
        abbreviations: &'a Abbreviations,
        moves: &Moves,
    ) -> Converted<Self> {
        require(header.address_size() == ADDRESS)?;
        let (mut unit, mut entries) = (Self::default(), header.entries_raw(abbreviations, None)?);
        while !entries.is_empty() {
            let is_root = entries.next_offset() == header.root_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            unit.abbreviations.insert(abbreviation.code(), abbreviation);
            moves.spend(abbreviation.attributes().len())?;
            let (mut low, mut high) = (None, None);
            for &specification in abbreviation.attributes() {
                let start = entries.next_offset().0;
                let attribute = entries.read_attribute(specification)?;
                if !unit.note(&attribute)? {
                    continue;
                }
                moves.spend(FIELD_COST)?;
                require(specification.form() != gimli::DW_FORM_indirect)?;
                let (offset, size) = (header.offset().0 + start, entries.next_offset().0 - start);
                let field = Field { attribute, offset, size };
                match attribute.name() {
                    gimli::DW_AT_low_pc => require(low.replace(field).is_none())?,
                    gimli::DW_AT_high_pc => require(high.replace(field).is_none())?,
                    _ => unit.fields.push(field),
                }
            }
            unit.base = if is_root { low } else { unit.base };
            match (low, high) {
                (Some(low), Some(high)) => {
                    unit.extents.push(Extent { abbreviation: abbreviation.code(), low, high })
                }
                (low, None) => unit.fields.extend(low),
                (None, Some(_)) => return Err(Unconvertible),
            }
        }
        for table in [&unit.ranges, &unit.locations] {
            require(table.base.is_some() || table.slots == 0)?;
            moves.spend(table.slots.saturating_mul(ADDRESS.into()))?;
        }
        Ok(unit)
    }

    /// Takes in what an attribute says of the unit's tables. True if it names code, or a place in a
    /// section that is written anew.
    fn note(&mut self, attribute: &Attribute<Slice>) -> Converted<bool> {
        use AttributeValue::*;
        let count = |slots: &mut usize, index: usize| *slots = index.saturating_add(1).max(*slots);
        match (attribute.name(), attribute.value()) {
            // The rest of a split unit is in another file, which cannot be updated.
            (gimli::DW_AT_dwo_name | gimli::DW_AT_GNU_dwo_name, _) => return Err(Unconvertible),
            (_, DebugAddrBase(base)) => self.address_table = base.0,
            (_, DebugRngListsBase(base)) => self.ranges.base = Some(base.0),
            (_, DebugLocListsBase(base)) => self.locations.base = Some(base.0),
            (_, DebugRngListsIndex(index)) => count(&mut self.ranges.slots, index.0),
            (_, DebugLocListsIndex(index)) => count(&mut self.locations.slots, index.0),
            (gimli::DW_AT_high_pc, _) | (_, Addr(_) | DebugAddrIndex(_)) => {}
            (_, DebugLineRef(_) | DebugMacroRef(_) | RangeListsRef(_) | LocationListsRef(_)) => {}
            // Offsets from some code address, and into a section that is not known.
            (gimli::DW_AT_low_pc | gimli::DW_AT_entry_pc | gimli::DW_AT_start_scope, _)
            | (_, SecOffset(_)) => return Err(Unconvertible),
            _ => return Ok(false),
        }
        Ok(true)
    }
}
