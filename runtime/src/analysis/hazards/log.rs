//! The openings of one window.
//!
//! Nothing is aged one by one. An opening records the time on each of its window's clocks, so a tick
//! is one addition and a wait raises one floor.

use std::ops::Range;

use gfxpatch_isa::scan::positions;
use gfxpatch_targets::timing::{CLOCKS, LIMITS, Window};

use super::cells::cell;
use super::state::{Ages, Entry, Open};

/// The time at the start of a block, from which any age can be taken.
const START: u32 = 256;
/// Stands in for the limits that a window lacks. It never ticks.
const STILL: usize = CLOCKS;

const _: () = assert!(cell::COUNT <= 64 * 64);

pub type Stamps = [u32; LIMITS];

fn stamps_of(ages: Ages) -> Stamps {
    std::array::from_fn(|limit| START - ages.by(limit))
}

/// Any byte is an index, which spares each look-up its bounds check.
pub struct Clocks {
    pub times: [u32; 256],
    /// On each queue, whatever has an earlier stamp is complete.
    pub floors: [u32; 256],
}

impl Default for Clocks {
    fn default() -> Self {
        Self { times: [START; 256], floors: [0; 256] }
    }
}

impl Clocks {
    pub fn restart(&mut self) {
        self.times[..CLOCKS].fill(START);
        self.floors[..CLOCKS].fill(0);
    }
}

/// The earliest stamps that are still pending.
#[derive(Clone, Copy)]
pub struct Horizon(Stamps);

impl Horizon {
    #[inline]
    pub fn admits(self, stamps: Stamps) -> bool {
        (0..LIMITS).fold(true, |all, limit| all & (stamps[limit] >= self.0[limit]))
    }
}

#[derive(Clone, Copy)]
pub struct Opening {
    pub stamps: Stamps,
    pub source: u32,
    pub first: u16,
    end: u16,
}

impl Opening {
    #[inline]
    fn inherited(entry: &Entry) -> Self {
        let Entry { cell, ages, source } = *entry;
        Self { stamps: stamps_of(ages), source, first: cell, end: cell + 1 }
    }
}

/// No stamp is earlier than those before it, and the inherited ones are the earliest. So once an
/// opening has run out, all before it have too.
pub struct Log {
    clocks: [u8; LIMITS],
    counts: [u32; LIMITS],
    /// What was open at the start of the block, unless the window has been closed since.
    pub inherited: Option<Open>,
    /// Those of this block, since the window was last closed.
    openings: Vec<Opening>,
    /// How many of them `newest` has taken in. That is put off, since most are never asked about.
    indexed: usize,
    /// For each cell, the position of its newest opening. It is left over from an earlier block
    /// unless that opening covers the cell.
    newest: Vec<u32>,
}

impl Log {
    pub fn new(window: &Window) -> Self {
        let limit = |index: usize| window.limits.get(index);
        Self {
            clocks: std::array::from_fn(|at| limit(at).map_or(STILL, |it| it.clock) as u8),
            counts: std::array::from_fn(|at| limit(at).map_or(1, |it| it.count)),
            inherited: None,
            openings: Vec::new(),
            indexed: 0,
            newest: Vec::new(),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.openings.clear();
        (self.inherited, self.indexed) = (None, 0);
    }

    #[inline(always)]
    fn read(&self, by_clock: &[u32; 256]) -> Stamps {
        std::array::from_fn(|at| by_clock[usize::from(self.clocks[at])])
    }

    #[inline]
    pub fn horizon(&self, clocks: &Clocks) -> Horizon {
        let (times, floors) = (self.read(&clocks.times), self.read(&clocks.floors));
        Horizon(std::array::from_fn(|at| {
            floors[at].max((times[at] + 1).saturating_sub(self.counts[at]))
        }))
    }

    /// `queues` are those on which the opening instruction has just been counted.
    #[inline]
    pub fn open(&mut self, clocks: &Clocks, queues: u64, cells: Range<u16>, source: u32) {
        let times = self.read(&clocks.times);
        let stamps = std::array::from_fn(|at| times[at] - (queues >> self.clocks[at] & 1) as u32);
        self.openings.push(Opening { stamps, source, first: cells.start, end: cells.end });
    }

    /// Whether any opening may be pending.
    #[inline]
    pub fn is_pending(&self, horizon: Horizon) -> bool {
        self.latest().is_some_and(|stamps| horizon.admits(stamps))
    }

    #[inline]
    fn latest(&self) -> Option<Stamps> {
        let inherited = || self.inherited.as_ref().map(|open| stamps_of(open.youngest));
        self.openings.last().map(|opening| opening.stamps).or_else(inherited)
    }

    fn inherited_entries(&self) -> &[Entry] {
        self.inherited.as_ref().map_or(&[], |open| &open.entries)
    }

    /// Those of this block that are pending, the newest first.
    fn own_pending(&self, horizon: Horizon) -> impl Iterator<Item = &Opening> {
        self.openings.iter().rev().take_while(move |opening| horizon.admits(opening.stamps))
    }

    /// The pending ones, the newest first, even if their cells have been released.
    pub fn pending(&self, horizon: Horizon) -> impl Iterator<Item = Opening> {
        let inherited = self.inherited_entries().iter().rev().map(Opening::inherited);
        let inherited = inherited.filter(move |opening| horizon.admits(opening.stamps));
        // Older openings than these have all been superseded.
        self.own_pending(horizon).copied().chain(inherited).take(cell::COUNT)
    }

    /// Must come before [`Self::pending_at`], whenever there may be new openings.
    #[inline]
    pub fn index(&mut self, horizon: Horizon) {
        if self.indexed == self.openings.len() {
            return;
        }
        let fresh = self.openings[self.indexed..].iter().rev();
        let count = fresh.take_while(|opening| horizon.admits(opening.stamps)).count();
        self.indexed = self.openings.len();
        for (position, opening) in self.openings.iter().enumerate().skip(self.indexed - count) {
            let cells = usize::from(opening.first)..usize::from(opening.end);
            if self.newest.len() < cells.end {
                self.newest.resize(cells.end.next_multiple_of(512), 0);
            }
            match &mut self.newest[cells] {
                [one] => *one = position as u32,
                many => many.fill(position as u32),
            }
        }
    }

    /// The newest opening on a cell, if it is pending.
    #[inline]
    pub fn pending_at(&self, cell: u16, horizon: Horizon) -> Option<Opening> {
        let own = self.newest.get(usize::from(cell)).and_then(|&at| self.openings.get(at as usize));
        let found = own.filter(|own| (own.first..own.end).contains(&cell)).copied().or_else(|| {
            let entries = self.inherited_entries();
            let at = entries.binary_search_by_key(&cell, |entry| entry.cell).ok()?;
            Some(Opening::inherited(&entries[at]))
        });
        found.filter(|opening| horizon.admits(opening.stamps))
    }

    /// Whether nothing has been opened, has aged or has been waited for in this block.
    #[inline]
    pub fn is_as_inherited(&self, clocks: &Clocks) -> bool {
        self.openings.is_empty()
            && self.read(&clocks.times) == [START; LIMITS]
            && self.read(&clocks.floors) == [0; LIMITS]
    }

    /// The pending cells that are still `held`. `out` is only a buffer.
    pub fn save(
        &mut self,
        window: u8,
        clocks: &Clocks,
        held: impl Fn(u16) -> bool,
        out: &mut Vec<Entry>,
    ) -> Option<Open> {
        let (horizon, times) = (self.horizon(clocks), self.read(&clocks.times));
        let aged = |stamps: Stamps| Ages::new(|at| times[at] - stamps[at]);
        let youngest = aged(self.latest().filter(|&stamps| horizon.admits(stamps))?);
        out.clear();
        self.index(horizon);
        // A bit for each cell that this block has opened, and one for each word that has such a bit.
        let (mut own, mut words) = ([0u64; 64], 0);
        for cell in self.own_pending(horizon).flat_map(|opening| opening.first..opening.end) {
            own[usize::from(cell / 64 % 64)] |= 1 << (cell % 64);
            words |= 1 << (cell / 64);
        }
        let (passed, most) = (aged([START; LIMITS]), aged(horizon.0));
        let mut inherited = self.inherited_entries();
        // Takes those before a cell, and drops the one for the cell itself.
        let mut inherit = |end: u16, out: &mut Vec<Entry>| {
            while let Some(old) = inherited.first().filter(|old| old.cell <= end) {
                let ages = Ages(old.ages.0 + passed.0);
                if old.cell < end && ages.is_within(most) && held(old.cell) {
                    out.push(Entry { ages, ..*old });
                }
                inherited = &inherited[1..];
            }
        };
        for word in positions(words) {
            for cell in positions(own[word]).map(|bit| (64 * word + bit) as u16) {
                inherit(cell, out);
                let Opening { stamps, source, .. } =
                    self.openings[self.newest[usize::from(cell)] as usize];
                out.extend(held(cell).then(|| Entry { cell, ages: aged(stamps), source }));
            }
        }
        inherit(u16::MAX, out);
        (!out.is_empty()).then(|| Open { window, youngest, entries: out[..].into() })
    }
}
