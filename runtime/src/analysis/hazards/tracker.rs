//! Follows the open windows through straight-line code.
//!
//! Each cell has a mask of the windows that may hold it, so a step looks at all windows at once, and
//! asks a window's log only if that shows a bit.

use std::ops::Range;

use gfxpatch_isa::scan::positions;
use gfxpatch_targets::timing::{Timing, Touch, Window, mask_of};

use super::cells::{Use, cell, crossing, is_about};
use super::held::Held;
use super::log::{Clocks, Horizon, Log, Opening};
use super::state::{Entry, Open, State};
use super::steps::{Pool, Step};

/// A window that an instruction finds open.
#[derive(Clone, Copy)]
pub struct Conflict {
    pub window: usize,
    /// The step that opened it.
    pub source: Option<u32>,
    pub cell: u16,
    /// Its age by the window's first limit.
    pub age: u32,
}

/// The instruction that opens some windows.
#[derive(Clone, Copy)]
struct Opener {
    source: u32,
    queues: u64,
}

#[derive(Default)]
pub struct Tracker {
    windows: &'static [Window],
    /// The windows that are followed at all.
    pub enabled: u64,
    /// The clocks of those windows.
    running: u64,
    /// The windows that may be open.
    open: u64,
    /// Those that may be open on half a register.
    halved: u64,
    /// Those of which this block may have released a cell.
    released: u64,
    held: Held,
    logs: Vec<Log>,
    clocks: Clocks,
    /// For each counter, its queues and the windows that a wait for 0 closes.
    counters: Vec<(u64, u64)>,
    /// Every cell on which the last conflict was found.
    pub met: Vec<u16>,
    loaded: State,
    /// Buffers for [`Self::save`].
    entries: Vec<Entry>,
    saved: Vec<Open>,
}

impl Tracker {
    pub fn new(timing: &'static Timing) -> Self {
        let counters = (0..timing.counters.len()).map(|counter| {
            let queues = mask_of(timing.clocks, |clock| clock.counter == Some(counter));
            (queues, mask_of(timing.windows, |window| window.drained_by >> counter & 1 == 1))
        });
        let logs = timing.windows.iter().map(Log::new).collect();
        Self { windows: timing.windows, logs, counters: counters.collect(), ..Self::default() }
    }

    pub fn enable(&mut self, windows: u64) {
        let limits = positions(windows).flat_map(|index| self.windows[index].limits);
        (self.enabled, self.running) = (windows, limits.fold(0, |all, it| all | 1 << it.clock));
    }

    #[inline(never)]
    pub fn load(&mut self, state: State) {
        self.close(u64::MAX);
        self.clocks.restart();
        self.released = 0;
        for open in state.0.iter() {
            let window = 1 << open.window;
            open.entries.iter().for_each(|entry| *self.held.at(entry.cell) |= window);
            if open.entries.last().is_some_and(|entry| entry.cell >= cell::HALVES) {
                self.halved |= window;
            }
            self.open |= window;
            self.logs[usize::from(open.window)].inherited = Some(open.clone());
        }
        self.loaded = state;
    }

    pub fn save(&mut self) -> State {
        let mut is_as_loaded = true;
        self.saved.clear();
        for index in positions(self.open) {
            let log = &mut self.logs[index];
            let is_released = self.released >> index & 1 == 1;
            if !is_released && log.is_as_inherited(&self.clocks) {
                self.saved.extend(log.inherited.clone());
                continue;
            }
            let held = |cell| self.held.has(index, cell);
            if let Some(open) = log.save(index as u8, &self.clocks, held, &mut self.entries) {
                self.saved.push(open);
                is_as_loaded = false;
            }
        }
        match is_as_loaded && self.saved.len() == self.loaded.0.len() {
            true => self.loaded.clone(),
            false => State(self.saved.drain(..).collect()),
        }
    }

    #[inline]
    pub fn close(&mut self, windows: u64) {
        positions(windows & self.open).for_each(|index| self.logs[index].clear());
        self.open &= !windows;
        self.halved &= !windows;
        *self.held.at(cell::EVERY) &= !windows;
    }

    /// What is pending, if a window may be open. One whose newest opening has run out is closed.
    #[inline(always)]
    fn horizon(&mut self, index: usize) -> Option<Horizon> {
        let log = &self.logs[index];
        let horizon = log.horizon(&self.clocks);
        if !log.is_pending(horizon) {
            self.close(1 << index);
            return None;
        }
        Some(horizon)
    }

    /// The first part of a step: its waits.
    #[inline]
    pub fn wait(&mut self, waits: &[(u8, u8)]) {
        for &(counter, count) in waits {
            let (queues, drained) = self.counters[usize::from(counter)];
            let Clocks { times, floors } = &mut self.clocks;
            for queue in positions(queues) {
                floors[queue] = floors[queue].max(times[queue] - u32::from(count));
            }
            if count == 0 {
                self.close(drained);
            }
        }
    }

    /// The windows of which a step may be the second instruction.
    #[inline]
    pub fn watched(&self, pool: &Pool, step: &Step) -> u64 {
        pool.behaviour(step).watching.all & (self.open | pool.masks.lone & self.enabled)
    }

    /// Those of the `watched` that it has to look at.
    #[inline]
    pub fn suspects(&mut self, pool: &Pool, step: &Step, watched: u64) -> u64 {
        let (watching, masks) = (&pool.behaviour(step).watching, &pool.masks);
        let on_other_cells = masks.in_pairs | self.halved | *self.held.at(cell::EVERY);
        let mut suspects = watching.whole | masks.lone | on_other_cells;
        for used in pool.uses(step) {
            suspects |= self.held.any(used.cells()) & watching.of(used, watched);
        }
        suspects & watched
    }

    /// The youngest opening of a window that the step must not meet. `names` tells whether it has a
    /// source with one of some codes.
    #[inline]
    pub fn conflict(
        &mut self,
        index: usize,
        pool: &Pool,
        step: &Step,
        names: impl Fn(&[u8]) -> bool,
    ) -> Option<Conflict> {
        let (window, classes) = (&self.windows[index], pool.behaviour(step).classes);
        let mut touches = window.second.iter().filter(|it| it.0 & classes != 0).map(|it| it.1);
        self.met.clear();
        if window.first.is_none() {
            let cell = touches.find_map(|touch| match touch {
                Touch::Crossing => crossing(pool.uses(step), 0, Touch::Reads),
                _ => Some(cell::ITSELF),
            })?;
            return Some(Conflict { window: index, source: None, cell, age: 0 });
        }
        let horizon = self.horizon(index)?;
        self.logs[index].index(horizon);
        let log = &self.logs[index];
        let mut youngest: Option<(u32, u32, u16)> = None;
        let mut consider = |opening: Option<Opening>, cell| {
            if let Some(Opening { stamps: [stamp, ..], source, .. }) = opening {
                self.met.push(cell);
                youngest = youngest.filter(|old| old.0 >= stamp).or(Some((stamp, source, cell)));
            }
        };
        let everywhere = self.held.pending(index, log, horizon, cell::EVERY);
        for touch in touches {
            let is_whole = match touch {
                Touch::Itself => true,
                Touch::Leaves => step.leaves,
                Touch::Names(codes) => names(codes),
                _ => false,
            };
            if is_whole {
                log.pending(horizon).for_each(|opening| consider(Some(opening), opening.first));
            }
            for used in pool.uses(step).iter().filter(|used| used.is(touch)) {
                let is_suspect = window.in_pairs || self.held.any(used.cells()) >> index & 1 == 1;
                let mut pending = |cell| self.held.pending(index, log, horizon, cell);
                if is_suspect {
                    used.cells().for_each(|cell| consider(pending(cell_for(window, cell)), cell));
                }
                if self.halved >> index & 1 == 1 && used.is_vector() {
                    // A load into one half may write back the other, so it must stay in order with
                    // a load into that: both results must arrive through this window alone.
                    let results = pool.masks.results & !pool.masks.by_halves;
                    let may_pass = used.is(Touch::Writes)
                        && results >> index & 1 == 1
                        && step.opens & results != 1 << index;
                    let own = if may_pass { 0 } else { used.plane(window) };
                    for plane in (1..=2).filter(|&plane| own == 0 || own == plane) {
                        used.cells_in(plane).for_each(|cell| consider(pending(cell), cell));
                    }
                }
                if everywhere.is_some()
                    && let Some(cell) = used.cells().find(|&cell| is_about(window, cell))
                {
                    consider(everywhere, cell);
                }
            }
        }
        let (stamp, source, cell) = youngest?;
        let head_start = u32::from(window.one_further != 0 && window.one_further & classes == 0);
        let limit = window.limits.first();
        let age = limit.map_or(0, |limit| self.clocks.times[limit.clock] - stamp + head_start);
        let conflict = Conflict { window: index, source: Some(source), cell, age };
        limit.is_none_or(|limit| age < limit.count).then_some(conflict)
    }

    /// The rest of a step: what it closes, counts and opens.
    #[inline(always)]
    pub fn issue(&mut self, pool: &Pool, step: &Step, source: u32) {
        let behaviour = pool.behaviour(step);
        if step.ends & self.open != 0 {
            self.close(step.ends);
        }
        for ticks in [behaviour.ticks, behaviour.ticks_twice] {
            positions(ticks & self.running).for_each(|clock| self.clocks.times[clock] += 1);
        }
        let releases = if step.is_vague { 0 } else { behaviour.releases & self.open };
        let opens = step.opens & self.enabled;
        let (mut left, opener) = (releases | opens, Opener { source, queues: behaviour.queues });
        while left != 0 {
            // A window sees what the step has done to the earlier ones only, so a gate acts alone.
            let gates = left & pool.masks.gates;
            let before_gate = left & gates.wrapping_sub(1) & !gates;
            let now = if before_gate != 0 { before_gate } else { gates & gates.wrapping_neg() };
            left ^= now;
            if releases & now != 0 {
                self.release(releases & now, pool.uses(step));
            }
            if opens & now != 0 {
                self.open_windows(opens & now, pool, pool.uses(step), opener);
            }
        }
    }

    #[inline]
    fn release(&mut self, windows: u64, uses: &[Use]) {
        self.released |= windows;
        for used in uses.iter().filter(|used| used.is(Touch::Writes)) {
            self.held.of(used.cells()).iter_mut().for_each(|held| *held &= !windows);
        }
    }

    fn open_windows(&mut self, mut windows: u64, pool: &Pool, uses: &[Use], opener: Opener) {
        let masks = &pool.masks;
        // A gate that is open, and that no clock closes, needs no look.
        for gate in positions(masks.gates & self.enabled & !(self.open & masks.timeless)) {
            if self.open >> gate & 1 == 0 || self.horizon(gate).is_none() {
                windows &= !masks.behind[gate];
            }
        }
        if windows & masks.holding.whole != 0 {
            self.hold(windows & masks.holding.whole, cell::ITSELF..cell::ITSELF + 1, opener);
        }
        for index in positions(windows & masks.holding.inexact) {
            let window = &self.windows[index];
            let mut held = uses.iter().filter(|used| used.is(window.holds));
            match window.holds {
                Touch::LastPair => held
                    .rfind(|used| is_about(window, used.cells().start))
                    .map_or((), |used| self.hold_use(1 << index, pool, used, opener)),
                _ => held.for_each(|used| self.hold_use(1 << index, pool, used, opener)),
            }
        }
        windows &= !(masks.holding.whole | masks.holding.inexact);
        for used in if windows == 0 { &[] } else { uses } {
            let windows = masks.holding.of(used, windows);
            if windows != 0 {
                self.hold_use(windows, pool, used, opener);
            }
        }
    }

    #[inline(always)]
    fn hold_use(&mut self, mut windows: u64, pool: &Pool, used: &Use, opener: Opener) {
        let masks = &pool.masks;
        if used.is_vector() {
            let own = windows & masks.among(cell::VGPRS) & !masks.borrowing;
            if used.plane | used.half == 0 {
                self.hold(own, used.cells(), opener);
            } else {
                self.hold_halves(own, masks.by_halves, used, opener);
            }
            windows &= masks.borrowing & masks.among(cell::VGPRS);
        }
        if windows != 0 {
            for cell in used.cells() {
                positions(windows & masks.among(cell))
                    .for_each(|it| self.hold_cell(it, cell, opener));
            }
        }
    }

    #[inline(never)]
    fn hold_halves(&mut self, windows: u64, by_halves: u64, used: &Use, opener: Opener) {
        for (windows, plane) in
            [(windows & by_halves, used.half), (windows & !by_halves, used.plane)]
        {
            self.hold(windows, used.cells_in(plane), opener);
            self.halved |= if plane == 0 { 0 } else { windows };
        }
    }

    #[inline(never)]
    fn hold_cell(&mut self, index: usize, cell: u16, opener: Opener) {
        let window = &self.windows[index];
        if window.only_held_by.is_none_or(|other| self.holds(other, cell)) {
            let cell = cell_for(window, cell);
            self.hold(1 << index, cell..cell + 1, opener);
        }
    }

    #[inline(always)]
    fn hold(&mut self, windows: u64, cells: Range<u16>, opener: Opener) {
        if windows != 0 {
            self.held.of(cells.clone()).iter_mut().for_each(|held| *held |= windows);
            self.open |= windows;
            for index in positions(windows) {
                self.logs[index].open(&self.clocks, opener.queues, cells.clone(), opener.source);
            }
        }
    }

    fn holds(&mut self, index: usize, cell: u16) -> bool {
        let (log, cell) = (&mut self.logs[index], cell_for(&self.windows[index], cell));
        if (*self.held.at(cell) | *self.held.at(cell::EVERY)) >> index & 1 == 0 {
            return false;
        }
        let horizon = log.horizon(&self.clocks);
        log.index(horizon);
        [cell, cell::EVERY].iter().any(|&at| self.held.pending(index, log, horizon, at).is_some())
    }
}

#[inline]
fn cell_for(window: &Window, cell: u16) -> u16 {
    cell & !u16::from(window.in_pairs && cell < cell::SCC)
}
