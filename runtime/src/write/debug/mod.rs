//! Keeps debug data true after code has moved, and drops what cannot be kept true.
//!
//! gimli reads it. Its writer is not used: that parses every expression, so it rejects those of
//! AMD's compilers, and it asserts on bad input. Here whatever names no code is copied as bytes.

mod abbreviations;
mod aranges;
mod bytes;
mod frames;
mod info;
mod lines;
mod lists;
mod moves;
mod unit;
mod unwind;

use std::collections::BTreeMap;

use gfxpatch_object::{CodeObject, Image, LE, has_flag, stored_size};
use gimli::SectionId;
use moves::Moves;
use object::read::elf::SectionHeader;
use object::{SectionIndex, elf};

use super::Writer;
use super::tail::Tail;

type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
type Converted<T = ()> = Result<T, Unconvertible>;
/// The new content of sections.
type Output = BTreeMap<SectionId, Vec<u8>>;

/// The data is damaged, of an unknown kind, or would cost too much.
struct Unconvertible;

impl From<gimli::Error> for Unconvertible {
    fn from(_: gimli::Error) -> Self {
        Self
    }
}

fn require(condition: bool) -> Converted {
    condition.then_some(()).ok_or(Unconvertible)
}

const STRINGS: [&str; 2] = [".debug_str", ".debug_line_str"];
/// These are true as long as the units keep their offsets, and as they are unless replaced.
const SERVING_UNITS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_gnu_pubnames",
    ".debug_gnu_pubtypes",
    ".debug_macinfo",
    ".debug_macro",
    ".debug_names",
    ".debug_pubnames",
    ".debug_pubtypes",
    ".debug_str_offsets",
];

/// The sections that may name code addresses, and are not yet known to be true.
struct Sections<'a> {
    object: &'a CodeObject<'a>,
    stale: Vec<(SectionIndex, String)>,
}

impl<'a> Sections<'a> {
    fn of(object: &'a CodeObject<'a>) -> Self {
        let stored = object.sections.enumerate().filter(|(_, section)| stored_size(section) > 0);
        let stale = stored.filter(|(_, section)| object.serves_tools(section));
        let stale = stale.map(|(index, section)| (index, object.section_name(section)));
        Self { object, stale: stale.collect() }
    }

    fn index(&self, name: &str) -> Option<SectionIndex> {
        self.stale.iter().find(|section| section.1 == name).map(|section| section.0)
    }

    /// A section that is missing reads as empty.
    fn read(&self, id: SectionId) -> Converted<Slice<'a>> {
        let Some(index) = self.index(id.name()) else { return Ok(Slice::default()) };
        let section = self.object.sections.section(index).map_err(|_| Unconvertible)?;
        let is_loaded = matches!(id, SectionId::EhFrame | SectionId::EhFrameHdr);
        require(section.sh_type(LE) == elf::SHT_PROGBITS)?;
        require(!has_flag(section, elf::SHF_COMPRESSED | elf::SHF_EXECINSTR))?;
        require(has_flag(section, elf::SHF_ALLOC) == is_loaded)?;
        let bytes = section.data(LE, self.object.bytes).map_err(|_| Unconvertible)?;
        Ok(Slice::new(bytes, gimli::LittleEndian))
    }

    fn mark_true(&mut self, name: &str) {
        let index = self.index(name);
        self.stale.retain(|section| Some(section.0) != index);
    }

    fn size(&self) -> u64 {
        let headers = self.stale.iter().flat_map(|stale| self.object.sections.section(stale.0));
        headers.map(stored_size).sum()
    }
}

impl Writer<'_> {
    /// Gives the names of the sections that had to be emptied.
    pub(super) fn debug_data(&self, file: &mut Image, tail: &mut Tail) -> Vec<String> {
        let mut sections = Sections::of(self.program.object);
        if sections.stale.is_empty() {
            return Vec::new();
        }
        let moves = Moves::new(self.program, self.layout, sections.size());
        for (id, content) in convert(&mut sections, &moves) {
            match sections.index(id.name()) {
                Some(index) => tail.replace(index, content),
                None => tail.add_unloaded(id.name(), content),
            }
            sections.mark_true(id.name());
        }
        moves.renew_budget();
        // What it cannot convert stays stale.
        let _ = unwind::convert(&mut sections, &moves, file, tail);
        sections.stale.iter().for_each(|&(index, _)| tail.empty(index, file));
        sections.stale.into_iter().map(|(_, name)| name).collect()
    }
}

/// Converts the sections that are not loaded. Each failure takes along only what depends on it.
fn convert(sections: &mut Sections, moves: &Moves) -> Output {
    let mut output = Output::new();
    let frames = sections.read(SectionId::DebugFrame).and_then(|old| frames::debug(old, moves));
    output.extend(frames.map(|new| (SectionId::DebugFrame, new)));
    moves.renew_budget();
    let lines = sections.read(SectionId::DebugLine).and_then(|old| lines::convert(old, moves));
    let (lines, offsets) = lines.ok().unzip();
    output.extend(lines.map(|new| (SectionId::DebugLine, new)));
    moves.renew_budget();
    if let Ok(units) = info::convert(sections, moves, &offsets.unwrap_or_default()) {
        let ranges =
            sections.read(SectionId::DebugAranges).and_then(|old| aranges::convert(old, moves));
        output.extend(ranges.map(|new| (SectionId::DebugAranges, new)));
        output.extend(units);
        let kept = SERVING_UNITS.into_iter();
        for name in kept.filter(|&name| output.keys().all(|id| id.name() != name)) {
            sections.mark_true(name);
        }
    }
    STRINGS.into_iter().for_each(|name| sections.mark_true(name));
    output.retain(|id, content| !content.is_empty() || sections.index(id.name()).is_some());
    output
}
