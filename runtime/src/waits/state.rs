//! The windows that are open where a block starts.

use std::rc::Rc;

use super::steps::cell;
use super::timing::{LIMITS, Timing, members};

/// The source of what the calling convention leaves open.
pub const OUTSIDE: u32 = u32::MAX;
/// The source of what is open where a kernel starts.
pub const LAUNCH: u32 = u32::MAX - 1;

/// A window that is open on one cell, on some path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub window: u8,
    pub cell: u16,
    /// The least on any path, by each of the window's limits.
    pub ages: [u8; LIMITS],
    /// The step that opened it, on the path where it is youngest.
    pub source: u32,
}

impl Entry {
    pub fn key(&self) -> (u8, u16) {
        (self.window, self.cell)
    }

    fn join(self, other: Self) -> Self {
        let ages = std::array::from_fn(|limit| self.ages[limit].min(other.ages[limit]));
        Self { ages, ..if other.ages[0] < self.ages[0] { other } else { self } }
    }
}

/// In the order of [`Entry::key`].
pub type State = Rc<[Entry]>;

/// What is open where two paths meet. It is `old` itself if `new` adds nothing.
pub fn join(old: State, new: State) -> State {
    let mut known = old.iter();
    let is_covered = |entry: &Entry| {
        let found = known.find(|known| known.key() >= entry.key());
        found.is_some_and(|found| found.key() == entry.key() && found.join(*entry) == *found)
    };
    if new.iter().all(is_covered) {
        return old;
    }
    let (mut joined, mut known) =
        (Vec::with_capacity(old.len() + new.len()), old.iter().peekable());
    for entry in new.iter() {
        joined.extend(std::iter::from_fn(|| known.next_if(|known| known.key() < entry.key())));
        let same = known.next_if(|known| known.key() == entry.key());
        joined.push(same.map_or(*entry, |known| known.join(*entry)));
    }
    joined.extend(known);
    joined.into()
}

/// These windows, open on every register.
pub fn all_open(timing: &Timing, windows: u64, source: u32) -> State {
    let entry = |window: usize| {
        let mut ages = [0; LIMITS];
        for (age, limit) in ages.iter_mut().zip(timing.windows[window].limits) {
            *age = timing.clocks[limit.clock].counter.is_some().into();
        }
        Entry { window: window as u8, cell: cell::EVERY, ages, source }
    };
    members(windows).map(entry).collect()
}
