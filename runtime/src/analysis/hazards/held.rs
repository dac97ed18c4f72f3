//! Which windows are worth asking about a cell.

use std::ops::Range;

use super::cells::cell;
use super::log::{Horizon, Log, Opening};

/// For each cell, the windows that may hold it. A bit outlasts its opening until a look at the log
/// clears it. A clear bit overrules the log, which is how a cell is released.
pub struct Held(Box<[u64; Self::SIZE]>);

impl Held {
    const SIZE: usize = cell::COUNT.next_power_of_two();

    pub fn new() -> Self {
        Self(Box::new([0; Self::SIZE]))
    }

    #[inline(always)]
    pub fn has(&self, window: usize, cell: u16) -> bool {
        self.0[usize::from(cell) % Self::SIZE] >> window & 1 == 1
    }

    #[inline(always)]
    pub fn at(&mut self, cell: u16) -> &mut u64 {
        &mut self.0[usize::from(cell) % Self::SIZE]
    }

    /// Visits some cells twice: most tuples have one or two, and those then need no loop.
    #[inline(always)]
    pub fn each(&mut self, cells: Range<u16>, mut visit: impl FnMut(&mut u64)) {
        if matches!(cells.len(), 1 | 2) {
            visit(self.at(cells.start));
            visit(self.at(cells.end - 1));
        } else if let Some(masks) = self.0.get_mut(cells.start.into()..cells.end.into()) {
            masks.iter_mut().for_each(visit);
        }
    }

    #[inline(always)]
    pub fn any(&mut self, cells: Range<u16>) -> u64 {
        let mut held = 0;
        self.each(cells, |windows| held |= *windows);
        held
    }

    /// What a window, whose log is indexed, has pending on a cell.
    #[inline]
    pub fn pending(
        &mut self,
        window: usize,
        log: &Log,
        now: Horizon,
        cell: u16,
    ) -> Option<Opening> {
        if !self.has(window, cell) {
            return None;
        }
        let opening = log.pending_at(cell, now);
        *self.at(cell) ^= u64::from(opening.is_none()) << window;
        opening
    }
}
