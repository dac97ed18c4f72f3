//! The windows that are open where a block starts.

use std::sync::Arc;

use gfxpatch_isa::scan::positions;
use gfxpatch_targets::timing::{LIMITS, Limit, Timing};

use super::cells::cell;

/// The source of what the calling convention leaves open.
pub const OUTSIDE: u32 = u32::MAX;
/// The source of what is open where a kernel starts.
pub const LAUNCH: u32 = u32::MAX - 1;

/// An age for each of a window's limits, in 16 bits of one number, so that all are compared at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ages(pub u64);

impl Ages {
    /// No age reaches these bits.
    const TOPS: u64 = 0x8000_8000_8000_8000 >> (64 - 16 * LIMITS);

    #[inline(always)]
    pub fn new(age: impl Fn(usize) -> u32) -> Self {
        Self((0..LIMITS).fold(0, |all, at| all | u64::from(age(at).min(255)) << (16 * at)))
    }

    pub fn by(self, limit: usize) -> u32 {
        u32::from((self.0 >> (16 * limit)) as u16)
    }

    /// The top bit of each age that is at most the other's.
    fn at_most(self, other: Self) -> u64 {
        ((other.0 | Self::TOPS) - self.0) & Self::TOPS
    }

    pub fn is_within(self, most: Self) -> bool {
        self.at_most(most) == Self::TOPS
    }

    fn least(self, other: Self) -> Self {
        Self(other.0 ^ (self.0 ^ other.0) & ((self.at_most(other) >> 15) * 0xffff))
    }
}

/// A cell on which a window is open, on some path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub cell: u16,
    /// The least on any path.
    pub ages: Ages,
    /// The step that opened it, on the path where it is youngest.
    pub source: u32,
}

/// One open window. The blocks that leave it alone share its entries.
#[derive(Clone)]
pub struct Open {
    pub window: u8,
    /// No entry is younger.
    pub youngest: Ages,
    /// In the order of their cells.
    pub entries: Arc<[Entry]>,
}

/// In the order of the windows.
#[derive(Clone, Default)]
pub struct State(pub Arc<[Open]>);

/// A join that adds nothing gives back the old state itself, so there is no need to look inside.
impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl State {
    /// What is open where two paths meet. It is `self` itself if `new` adds nothing.
    pub fn join(self, new: Self) -> Self {
        let join_entries = |old: &Entry, new: &Entry| {
            let source = if new.ages.by(0) < old.ages.by(0) { new.source } else { old.source };
            let younger = || Entry { cell: old.cell, ages: old.ages.least(new.ages), source };
            (!old.ages.is_within(new.ages)).then(younger)
        };
        let join_windows = |old: &Open, new: &Open| {
            let entries = merge(&old.entries, &new.entries, |it| it.cell, join_entries)?;
            Some(Open { window: old.window, youngest: old.youngest.least(new.youngest), entries })
        };
        merge(&self.0, &new.0, |it| it.window.into(), join_windows).map_or(self, Self)
    }

    /// Takes in another state. False if that adds nothing.
    pub fn absorb(&mut self, new: &Self) -> bool {
        let joined = self.clone().join(new.clone());
        std::mem::replace(self, joined) != *self
    }

    /// The entries that pass a test with their window, all with this `source`.
    pub fn filtered(&self, source: u32, is_kept: impl Fn(u8, &Entry) -> bool) -> Self {
        let open = |&Open { window, ref entries, .. }: &Open| {
            let kept = entries.iter().filter(|entry| is_kept(window, entry));
            let entries: Arc<[_]> = kept.map(|&entry| Entry { source, ..entry }).collect();
            let youngest = entries.iter().map(|entry| entry.ages).reduce(Ages::least)?;
            Some(Open { window, youngest, entries })
        };
        Self(self.0.iter().filter_map(open).collect())
    }

    /// A mask of the windows that have an entry which passes a test.
    pub fn windows(&self, test: impl Fn(&Entry) -> bool) -> u64 {
        let own = self.0.iter().filter(|open| open.entries.iter().any(&test));
        own.fold(0, |all, open| all | 1 << open.window)
    }
}

/// Merges two sorted lists, unless that gives `old`. For two items with one key, `join` gives what
/// replaces the old one, if anything does.
fn merge<T: Clone>(
    old: &Arc<[T]>,
    new: &Arc<[T]>,
    key: impl Fn(&T) -> u16,
    join: impl Fn(&T, &T) -> Option<T>,
) -> Option<Arc<[T]>> {
    (!Arc::ptr_eq(old, new)).then_some(())?;
    let (mut out, mut copied, mut at) = (Vec::new(), 0, 0);
    for item in new.iter() {
        while old.get(at).is_some_and(|known| key(known) < key(item)) {
            at += 1;
        }
        let known = old.get(at).filter(|known| key(known) == key(item));
        let next = at + usize::from(known.is_some());
        if let Some(changed) = known.map_or_else(|| Some(item.clone()), |known| join(known, item)) {
            out.reserve(if out.is_empty() { old.len() + new.len() } else { 0 });
            out.extend_from_slice(&old[copied..at]);
            out.push(changed);
            copied = next;
        }
        at = next;
    }
    (!out.is_empty()).then_some(())?;
    out.extend_from_slice(&old[copied..]);
    Some(out.into())
}

/// These windows, open on every register.
pub fn all_open(timing: &Timing, windows: u64, source: u32) -> State {
    let open = |window: usize| {
        let is_queued = |limit: &Limit| timing.clocks[limit.clock].counter.is_some();
        let limits = timing.windows[window].limits;
        let ages = Ages::new(|at| limits.get(at).is_some_and(is_queued).into());
        let entries = Arc::from([Entry { cell: cell::EVERY, ages, source }]);
        Open { window: window as u8, youngest: ages, entries }
    };
    State(positions(windows).map(open).collect())
}
