//! Which windows are worth asking about a cell.

use std::ops::Range;

use super::cells::cell;
use super::log::{Horizon, Log, Opening};

/// For each cell, the windows that may hold it. A bit outlasts its opening until a look at the log
/// clears it. A clear bit overrules the log, which is how a cell is released.
pub struct Held(Box<[u64; Self::SIZE]>);

impl Default for Held {
    fn default() -> Self {
        Self(Box::new([0; Self::SIZE]))
    }
}

impl Held {
    const SIZE: usize = cell::COUNT.next_power_of_two();

    #[inline(always)]
    pub fn has(&self, window: usize, cell: u16) -> bool {
        self.0[usize::from(cell) % Self::SIZE] >> window & 1 == 1
    }

    #[inline(always)]
    pub fn at(&mut self, cell: u16) -> &mut u64 {
        &mut self.0[usize::from(cell) % Self::SIZE]
    }

    #[inline(always)]
    pub fn of(&mut self, cells: Range<u16>) -> &mut [u64] {
        self.0.get_mut(cells.start.into()..cells.end.into()).unwrap_or_default()
    }

    #[inline(always)]
    pub fn any(&mut self, cells: Range<u16>) -> u64 {
        // Most tuples have one or two cells, and then need no loop.
        match cells.len() {
            1 | 2 => *self.at(cells.start) | *self.at(cells.end - 1),
            _ => self.of(cells).iter().fold(0, |all, windows| all | windows),
        }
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
