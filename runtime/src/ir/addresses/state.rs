//! What each register and lane may hold at one point of the code.

use std::ops::Range;

use gfxpatch_isa::{File, Register};
use gfxpatch_targets::machine::{Banks, EXEC, SgprSet, VgprSet};

use super::content::Content;

/// An SGPR, SCC, or a part of a VGPR.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location(u32);

impl Location {
    pub const SCC: Self = Self(127);
    const VGPRS: u32 = 256;
    const WHOLE: u32 = 64;
    /// Marks what a VGPR held before a write, which spares the lanes that are off.
    const OVERWRITTEN: u32 = 128;

    /// Its dwords. A VGPR must come with its physical number. EXEC is never followed.
    pub fn of(register: Register) -> impl Iterator<Item = Self> {
        let indexes = register.index..register.index + u16::from(register.count);
        indexes.filter_map(move |index| match register.file {
            File::Scalar => (index < EXEC).then_some(Self(index.into())),
            File::Condition => Some(Self::SCC),
            _ => Some(Self((u32::from(index) + 1) * Self::VGPRS + Self::WHOLE)),
        })
    }

    pub fn is_vector(self) -> bool {
        self.0 >= Self::VGPRS
    }

    /// For a lane, the number of its VGPR within the bank, and its own.
    pub fn lane_in_bank(self) -> Option<(u16, u8)> {
        let lane = (self.0 % Self::VGPRS) as u8;
        Some((self.vector().filter(|_| self.is_lane())? % Banks::SIZE, lane))
    }

    /// The physical number of its VGPR.
    pub fn vector(self) -> Option<u16> {
        (self.0 / Self::VGPRS).checked_sub(1).map(|number| number as u16)
    }

    pub fn scalar(self) -> Option<u16> {
        (!self.is_vector()).then_some(self.0 as u16)
    }

    /// Empty for a part of a VGPR.
    pub fn sgpr(self) -> SgprSet {
        self.scalar().map_or(SgprSet::NONE, |code| SgprSet::range(code, 1))
    }

    pub fn lane(self, lane: u32) -> Self {
        Self(self.0 - self.0 % Self::VGPRS + lane % Self::WHOLE)
    }

    pub fn is_lane(self) -> bool {
        self.is_vector() && self.0 % Self::OVERWRITTEN < Self::WHOLE
    }

    /// The whole of its VGPR.
    pub fn whole(self) -> Self {
        Self(self.lane(0).0 + Self::WHOLE)
    }

    /// The same part of another VGPR.
    pub fn moved_to(self, other: Self) -> Self {
        Self(other.0 - other.0 % Self::VGPRS + self.0 % Self::VGPRS)
    }

    pub fn overwritten(self) -> Self {
        Self(self.0 | Self::OVERWRITTEN)
    }

    pub fn is_overwritten(self) -> bool {
        self.is_vector() && self.0 & Self::OVERWRITTEN != 0
    }

    /// All the locations of its register.
    fn register(self) -> Range<Self> {
        match self.is_vector() {
            true => self.lane(0)..Self(self.lane(0).0 + Self::VGPRS),
            false => self..Self(self.0 + 1),
        }
    }

    /// What it holds if the state has no entry for it.
    fn default(self) -> Option<Content> {
        let content = if self.is_lane() { Content::Inherited } else { Content::Unknown };
        (!self.is_overwritten()).then_some(content)
    }
}

pub type Entry = (Location, Content);

#[derive(Clone, PartialEq)]
pub struct State {
    /// In order. A location without any holds its default.
    entries: Vec<Entry>,
    /// The SGPRs that have entries.
    pub sgprs: SgprSet,
    pub banks: Banks,
}

impl State {
    pub const EMPTY: Self = Self { entries: Vec::new(), sgprs: SgprSet::NONE, banks: Banks::ZERO };

    /// Whether it holds nothing but high halves of addresses, which are the same for all the code.
    pub fn tells_no_place(&self) -> bool {
        self.entries.iter().all(|entry| matches!(entry.1, Content::High(_) | Content::Unknown))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn in_vgprs(&self) -> &[Entry] {
        &self.entries[self.entries.partition_point(|entry| !entry.0.is_vector())..]
    }

    /// The VGPRs whose last write left something that is followed.
    pub fn followed_vgprs(&self) -> VgprSet {
        let mut vgprs = VgprSet::NONE;
        let current = self.in_vgprs().iter().filter(|entry| !entry.0.is_overwritten());
        current.filter_map(|entry| entry.0.vector()).for_each(|it| vgprs.insert(it..it + 1));
        vgprs
    }

    fn positions(&self, locations: Range<Location>) -> Range<usize> {
        let first = self.entries.partition_point(|entry| entry.0 < locations.start);
        first..first + self.entries[first..].iter().take_while(|it| it.0 < locations.end).count()
    }

    /// The entries for all parts of a register.
    pub fn in_register(&self, location: Location) -> &[Entry] {
        &self.entries[self.positions(location.register())]
    }

    /// What an instruction finds in a register, in the lanes that were written last.
    pub fn current(&self, register: Location) -> impl Iterator<Item = Entry> {
        self.in_register(register).iter().copied().filter(|entry| !entry.0.is_overwritten())
    }

    pub fn get(&self, location: Location) -> Vec<Content> {
        let own = &self.entries[self.positions(location..Location(location.0 + 1))];
        match own {
            [] => Vec::from_iter(location.default()),
            _ => own.iter().map(|entry| entry.1).collect(),
        }
    }

    pub fn set(&mut self, location: Location, mut contents: Vec<Content>) {
        contents.sort_unstable();
        contents.dedup();
        if contents[..] == *location.default().as_slice() {
            contents.clear();
        }
        let own = location.sgpr();
        self.sgprs = if contents.is_empty() { self.sgprs - own } else { self.sgprs | own };
        let old = self.positions(location..Location(location.0 + 1));
        self.entries.splice(old, contents.into_iter().map(|content| (location, content)));
    }

    pub fn add(&mut self, location: Location, contents: &[Content]) {
        self.set(location, [&self.get(location), contents].concat());
    }

    /// Replaces the entries for all parts of a register.
    pub fn set_register(&mut self, location: Location, mut entries: Vec<Entry>) {
        entries.sort_unstable();
        entries.dedup();
        self.entries.splice(self.positions(location.register()), entries);
    }

    /// Gives each location the contents that `change` makes of its own.
    pub fn update(&mut self, mut change: impl FnMut(Location, &mut Vec<Content>)) {
        let old = std::mem::replace(self, Self { banks: self.banks, ..Self::EMPTY });
        for own in old.entries.chunk_by(|a, b| a.0 == b.0) {
            let mut contents = own.iter().map(|entry| entry.1).collect();
            change(own[0].0, &mut contents);
            self.set(own[0].0, contents);
        }
    }

    /// Takes in the state of another path. False if that adds nothing.
    pub fn join(&mut self, other: &Self) -> bool {
        let (mut ours, mut theirs, mut more) = (&self.entries[..], &other.entries[..], Vec::new());
        while let Some(location) = [ours, theirs].iter().filter_map(|it| Some(it.first()?.0)).min()
        {
            let [one, other] = [&mut ours, &mut theirs].map(|rest| {
                let count = rest.iter().take_while(|entry| entry.0 == location).count();
                rest.split_off(..count).unwrap_or_default()
            });
            if one != other {
                let default = location.default().filter(|_| one.is_empty() || other.is_empty());
                let all = other.iter().copied().chain(default.map(|content| (location, content)));
                more.extend(all.filter(|entry| !one.contains(entry)));
            }
        }
        let (old, has_grown) = (self.banks, !more.is_empty());
        if has_grown {
            self.entries.append(&mut more);
            self.entries.sort();
            self.entries.dedup();
        }
        self.sgprs |= other.sgprs;
        self.banks = old.join(other.banks);
        has_grown || self.banks != old
    }
}
