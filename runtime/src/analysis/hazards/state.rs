//! The windows that are open where a block starts.

use std::rc::Rc;

use gfxpatch_isa::scan::positions;
use gfxpatch_targets::timing::{LIMITS, Limit, Timing};

use super::cells::cell;

/// The source of what the calling convention leaves open.
pub const OUTSIDE: u32 = u32::MAX;
/// The source of what is open where a kernel starts.
pub const LAUNCH: u32 = u32::MAX - 1;

/// An age for each of a window's limits, in 16 bits of one number, so that all are compared at once.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ages(u64);

impl Ages {
    /// No age reaches these bits.
    const TOPS: u64 = 0x8000_8000_8000_8000 >> (64 - 16 * LIMITS);

    #[inline(always)]
    pub fn new(age: impl Fn(usize) -> u32) -> Self {
        Self((0..LIMITS).fold(0, |all, limit| all | u64::from(age(limit) as u8) << (16 * limit)))
    }

    #[inline(always)]
    pub fn by(self, limit: usize) -> u32 {
        u32::from((self.0 >> (16 * limit)) as u16)
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    /// The top bit of each age that is at most the other's.
    #[inline(always)]
    fn at_most(self, other: Self) -> u64 {
        ((other.0 | Self::TOPS) - self.0) & Self::TOPS
    }

    #[inline(always)]
    pub fn is_within(self, most: Self) -> bool {
        self.at_most(most) == Self::TOPS
    }

    /// By each limit, the lesser and the greater.
    #[inline(always)]
    pub fn sorted(self, other: Self) -> (Self, Self) {
        let swapped = (self.0 ^ other.0) & ((self.at_most(other) >> 15) * 0xffff);
        (Self(other.0 ^ swapped), Self(self.0 ^ swapped))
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

/// One open window. The blocks that leave it alone shard its entries.
#[derive(Clone)]
pub struct Open {
    pub window: u8,
    /// No entry is younger, or older.
    pub youngest: Ages,
    pub oldest: Ages,
    /// In the order of their cells.
    pub entries: Rc<[Entry]>,
}

/// In the order of the windows.
#[derive(Clone, Default)]
pub struct State(pub Rc<[Open]>);

/// A join that adds nothing gives back the old state itself, so there is no need to look inside.
impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

/// Joins states, and keeps its buffers from one time to the next.
#[derive(Default)]
pub struct Joiner {
    windows: Vec<Open>,
    entries: Vec<Entry>,
}

impl Joiner {
    /// What is open where two paths meet. It is `old` itself if `new` adds nothing.
    pub fn join(&mut self, old: State, new: State) -> State {
        if old == new {
            return old;
        }
        let entries = &mut self.entries;
        let is_younger = |old: &Entry, new: &Entry| old.ages.is_within(new.ages);
        let join_entries = |old: &Entry, new: &Entry| {
            let source = if new.ages.by(0) < old.ages.by(0) { new.source } else { old.source };
            Some(Entry { cell: old.cell, ages: old.ages.sorted(new.ages).0, source })
        };
        let is_shared = |old: &Open, new: &Open| Rc::ptr_eq(&old.entries, &new.entries);
        let join_windows = |old: &Open, new: &Open| {
            let grows =
                merge(&old.entries, &new.entries, |it| it.cell, is_younger, join_entries, entries);
            grows.then(|| Open {
                window: old.window,
                youngest: old.youngest.sorted(new.youngest).0,
                oldest: old.oldest.sorted(new.oldest).1,
                entries: entries[..].into(),
            })
        };
        match merge(
            &old.0,
            &new.0,
            |it| it.window.into(),
            is_shared,
            join_windows,
            &mut self.windows,
        ) {
            true => State(self.windows.drain(..).collect()),
            false => old,
        }
    }
}

/// Merges two sorted lists into `out`, and tells whether that differs from `old`. For two items
/// with one key, `join` gives what replaces the old one, if anything does. Nothing does if it
/// `covers` the new one.
#[inline]
fn merge<T: Clone>(
    old: &[T],
    new: &[T],
    key: impl Fn(&T) -> u16,
    covers: impl Fn(&T, &T) -> bool,
    mut join: impl FnMut(&T, &T) -> Option<T>,
    out: &mut Vec<T>,
) -> bool {
    out.clear();
    let (mut copied, mut at, mut next) = (0, 0, 0);
    loop {
        // Mostly both have the same keys for a long way, and nothing changes.
        let pairs = old[at..].iter().zip(&new[next..]);
        let alike = pairs.take_while(|(old, new)| key(old) == key(new) && covers(old, new)).count();
        (at, next) = (at + alike, next + alike);
        let Some(item) = new.get(next) else { break };
        let (changed, taken) = match old.get(at) {
            Some(known) if key(known) < key(item) => {
                at += 1;
                continue;
            }
            Some(known) if key(known) == key(item) => (join(known, item), 1),
            _ => (Some(item.clone()), 0),
        };
        if let Some(changed) = changed {
            if copied < at {
                out.extend_from_slice(&old[copied..at]);
            }
            out.push(changed);
            copied = at + taken;
        }
        (at, next) = (at + taken, next + 1);
    }
    let differs = !out.is_empty();
    if differs {
        out.extend_from_slice(&old[copied..]);
    }
    differs
}

/// These windows, open on every register.
pub fn all_open(timing: &Timing, windows: u64, source: u32) -> State {
    let open = |window: usize| {
        let is_queued = |limit: &Limit| timing.clocks[limit.clock].counter.is_some();
        let ages =
            Ages::new(|at| timing.windows[window].limits.get(at).is_some_and(is_queued).into());
        let entries = Rc::from([Entry { cell: cell::EVERY, ages, source }]);
        Open { window: window as u8, youngest: ages, oldest: ages, entries }
    };
    State(positions(windows).map(open).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_compared_by_each_limit_alone() {
        const EDGES: [u32; 4] = [0, 1, 128, 255];
        let all =
            (0..1 << (2 * LIMITS)).map(|code: usize| Ages::new(|at| EDGES[code >> (2 * at) & 3]));
        for (one, other) in all.clone().flat_map(|one| all.clone().map(move |other| (one, other))) {
            let least = Ages::new(|at| one.by(at).min(other.by(at)));
            let most = Ages::new(|at| one.by(at).max(other.by(at)));
            assert!(one.sorted(other) == (least, most));
            assert_eq!(one.is_within(other), one == least);
        }
    }
}
