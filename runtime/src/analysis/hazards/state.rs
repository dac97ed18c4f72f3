//! The windows that are open where a block starts.

use std::sync::Arc;

use gfxpatch_isa::scan::positions;
use gfxpatch_targets::timing::{LIMITS, Limit, Timing};
use itertools::EitherOrBoth::{Both, Left, Right};
use itertools::Itertools;

use super::cells::cell;

/// The source of what the calling convention leaves open.
pub const OUTSIDE: u32 = u32::MAX;
/// The source of what is open where a kernel starts.
pub const LAUNCH: u32 = u32::MAX - 1;

/// An age for each of a window's limits.
pub type Ages = [u8; LIMITS];

fn least(one: Ages, other: Ages) -> Ages {
    std::array::from_fn(|limit| one[limit].min(other[limit]))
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

impl Open {
    /// `None` if there is no entry.
    pub fn new(window: u8, entries: &[Entry]) -> Option<Self> {
        let youngest = entries.iter().map(|entry| entry.ages).reduce(least)?;
        Some(Self { window, youngest, entries: entries.into() })
    }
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
            let source = if new.ages[0] < old.ages[0] { new.source } else { old.source };
            let ages = least(old.ages, new.ages);
            (ages != old.ages).then_some(Entry { cell: old.cell, ages, source })
        };
        let join_windows = |old: &Open, new: &Open| {
            let entries = merge(&old.entries, &new.entries, |it| it.cell, join_entries)?;
            Some(Open { window: old.window, youngest: least(old.youngest, new.youngest), entries })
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
            Open::new(window, &Vec::from_iter(kept.map(|&entry| Entry { source, ..entry })))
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
    let (mut all, mut grows) = (Vec::with_capacity(old.len() + new.len()), false);
    for pair in old.iter().merge_join_by(new.iter(), |old, new| key(old).cmp(&key(new))) {
        let (known, changed) = match pair {
            Left(old) => (old, None),
            Right(new) => (new, Some(new.clone())),
            Both(old, new) => (old, join(old, new)),
        };
        grows |= changed.is_some();
        all.push(changed.unwrap_or_else(|| known.clone()));
    }
    grows.then(|| all.into())
}

/// These windows, open on every register.
pub fn all_open(timing: &Timing, windows: u64, source: u32) -> State {
    let open = |window: usize| {
        let is_queued = |limit: &Limit| timing.clocks[limit.clock].counter.is_some();
        let limits = timing.windows[window].limits;
        let ages = std::array::from_fn(|at| limits.get(at).is_some_and(is_queued).into());
        Open::new(window as u8, &[Entry { cell: cell::EVERY, ages, source }])
    };
    State(positions(windows).filter_map(open).collect())
}
