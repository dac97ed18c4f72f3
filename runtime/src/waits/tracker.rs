//! Follows the open windows through straight-line code.
//!
//! Nothing is aged one by one. An opening records the time on each of its window's clocks, so a tick
//! is one addition and a wait raises one floor.

use std::ops::Range;

use super::state::{Entry, State};
use super::steps::{Behaviour, Pool, Step, Use, cell, crossing};
use super::timing::{LIMITS, Timing, Touch, Window, mask_of, members};

const CLOCKS: usize = 32;
/// The time at the start of a block, from which any age can be taken.
const START: u32 = 256;

type Stamps = [u32; LIMITS];

struct Opening {
    stamps: Stamps,
    source: u32,
    cells: Range<u16>,
}

/// The openings of one window since it was last closed.
#[derive(Default)]
struct Log {
    openings: Vec<Opening>,
    /// The serial number of the first. The numbers of earlier ones are left in `cells`.
    base: u32,
    /// The serial number of each cell's newest opening, plus one.
    cells: Vec<u32>,
    /// The latest stamp on each clock.
    newest: Stamps,
    has_halves: bool,
}

impl Log {
    #[inline]
    fn at(&self, cell: u16) -> Option<&Opening> {
        let serial = *self.cells.get(usize::from(cell))?;
        self.openings.get(serial.wrapping_sub(self.base + 1) as usize)
    }
}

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

pub struct Tracker {
    timing: &'static Timing,
    /// The windows that are followed at all.
    pub enabled: u64,
    /// Those that may be open.
    open: u64,
    /// Those that have no first instruction.
    lone: u64,
    logs: Vec<Log>,
    times: [u32; CLOCKS],
    /// On each queue, whatever has an earlier stamp is complete.
    floors: [u32; CLOCKS],
    /// For each counter, its queues and the windows that a wait for 0 closes.
    counters: Vec<(u64, u64)>,
    /// Every cell on which the last conflict was found.
    pub met: Vec<u16>,
    entries: Vec<Entry>,
    nothing: State,
}

impl Tracker {
    pub fn new(timing: &'static Timing) -> Self {
        let counters = (0..timing.counters.len()).map(|counter| {
            let queues = mask_of(timing.clocks, |clock| clock.counter == Some(counter));
            (queues, mask_of(timing.windows, |window| window.drained_by >> counter & 1 == 1))
        });
        Self {
            timing,
            enabled: 0,
            open: 0,
            lone: mask_of(timing.windows, |window| window.first.is_none()),
            logs: timing.windows.iter().map(|_| Log::default()).collect(),
            times: [START; CLOCKS],
            floors: [0; CLOCKS],
            counters: counters.collect(),
            met: Vec::new(),
            entries: Vec::new(),
            nothing: State::default(),
        }
    }

    pub fn load(&mut self, state: &[Entry]) {
        self.close(u64::MAX);
        (self.times, self.floors) = ([START; CLOCKS], [0; CLOCKS]);
        for entry in state {
            let stamps = entry.ages.map(|age| START - u32::from(age));
            self.hold(entry.window.into(), entry.cell..entry.cell + 1, stamps, entry.source);
        }
    }

    pub fn save(&mut self) -> State {
        let mut entries = std::mem::take(&mut self.entries);
        entries.clear();
        for index in members(self.open) {
            let (window, log) = (&self.timing.windows[index], &self.logs[index]);
            if !self.is_pending(window, &log.newest) {
                continue;
            }
            let first = entries.len();
            for (serial, opening) in (log.base + 1..).zip(&log.openings) {
                if self.is_pending(window, &opening.stamps) {
                    let (mut ages, source) = ([0; LIMITS], opening.source);
                    for ((age, limit), stamp) in
                        ages.iter_mut().zip(window.limits).zip(opening.stamps)
                    {
                        *age = (self.times[limit.clock] - stamp) as u8;
                    }
                    let own =
                        opening.cells.clone().filter(|&at| log.cells[usize::from(at)] == serial);
                    entries.extend(own.map(|cell| Entry {
                        window: index as u8,
                        cell,
                        ages,
                        source,
                    }));
                }
            }
            entries[first..].sort_unstable_by_key(|entry| entry.cell);
        }
        let state = if entries.is_empty() { self.nothing.clone() } else { entries[..].into() };
        self.entries = entries;
        state
    }

    #[inline]
    pub fn close(&mut self, windows: u64) {
        for index in members(windows & self.open) {
            let log = &mut self.logs[index];
            log.base += log.openings.len() as u32;
            log.openings.clear();
            (log.newest, log.has_halves) = (Stamps::default(), false);
        }
        self.open &= !windows;
    }

    #[inline]
    fn is_pending(&self, window: &Window, stamps: &Stamps) -> bool {
        window.limits.iter().zip(stamps).all(|(limit, &stamp)| {
            let clock = limit.clock % CLOCKS;
            stamp >= self.floors[clock] && self.times[clock] - stamp < limit.count
        })
    }

    /// Whether a window may be open. One whose newest opening has run out is closed for good.
    #[inline]
    fn is_open(&mut self, index: usize) -> bool {
        if self.open >> index & 1 == 0 {
            return false;
        }
        let is_open = self.is_pending(&self.timing.windows[index], &self.logs[index].newest);
        if !is_open {
            self.close(1 << index);
        }
        is_open
    }

    #[inline]
    fn hold(&mut self, index: usize, cells: Range<u16>, stamps: Stamps, source: u32) {
        let log = &mut self.logs[index];
        log.cells.resize(cell::COUNT, 0);
        let serial = log.base + log.openings.len() as u32 + 1;
        log.cells[cells.start.into()..cells.end.into()].fill(serial);
        log.has_halves |= cells.start >= cell::VECTORS + cell::PLANE;
        log.newest = std::array::from_fn(|limit| log.newest[limit].max(stamps[limit]));
        log.openings.push(Opening { stamps, source, cells });
        self.open |= 1 << index;
    }

    /// The first part of a step: its waits.
    #[inline]
    pub fn wait(&mut self, waits: &[(u8, u8)]) {
        for &(counter, count) in waits {
            let (queues, drained) = self.counters[usize::from(counter)];
            for queue in members(queues) {
                self.floors[queue] = self.floors[queue].max(self.times[queue] - u32::from(count));
            }
            if count == 0 {
                self.close(drained);
            }
        }
    }

    /// The windows that an instruction must look at.
    #[inline]
    pub fn watched(&self, behaviour: &Behaviour) -> u64 {
        behaviour.watches & (self.open | self.lone & self.enabled)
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
        let window = &self.timing.windows[index];
        self.met.clear();
        if window.first.is_none() {
            let classes = pool.behaviour(step).classes;
            let mut touches = window.second.iter().filter(|second| second.0 & classes != 0);
            let cell = touches.find_map(|second| match second.1 {
                Touch::Crossing => crossing(pool.uses(step), 0, Touch::Reads),
                _ => Some(cell::ITSELF),
            })?;
            return Some(Conflict { window: index, source: None, cell, age: 0 });
        }
        if !self.is_open(index) {
            return None;
        }
        let (log, classes) = (&self.logs[index], pool.behaviour(step).classes);
        let mut youngest: Option<(u32, u32, u16)> = None;
        let mut met = Vec::new();
        let mut consider = |&Opening { stamps, source, .. }: &Opening, cell| {
            if self.is_pending(window, &stamps) {
                met.push(cell);
                youngest =
                    youngest.filter(|old| old.0 >= stamps[0]).or(Some((stamps[0], source, cell)));
            }
        };
        for &(_, touch) in window.second.iter().filter(|second| second.0 & classes != 0) {
            let is_whole = match touch {
                Touch::Itself => true,
                Touch::Leaves => step.leaves,
                Touch::Names(codes) => names(codes),
                _ => false,
            };
            if is_whole {
                // Older openings than these have all been superseded or have run out.
                let recent = log.openings.iter().rev().take(cell::COUNT);
                recent.for_each(|opening| consider(opening, opening.cells.start));
            }
            for used in pool.uses(step).iter().filter(|used| used.is(touch)) {
                for cell in used.cells() {
                    if let Some(opening) = log.at(window.cell_for(cell)) {
                        consider(opening, cell);
                    }
                }
                if log.has_halves && used.is_vector() {
                    let own = used.plane(window);
                    for plane in (1..=2).filter(|&plane| own == 0 || own == plane) {
                        for cell in used.cells().map(|cell| cell + u16::from(plane) * cell::PLANE) {
                            log.at(cell).into_iter().for_each(|opening| consider(opening, cell));
                        }
                    }
                }
                if let Some(opening) = log.at(cell::EVERY)
                    && let Some(cell) = used.cells().find(|&cell| window.among.has(cell))
                {
                    consider(opening, cell);
                }
            }
        }
        let (stamp, source, cell) = youngest?;
        let head_start = u32::from(window.one_further != 0 && window.one_further & classes == 0);
        let limit = window.limits.first();
        let age = limit.map_or(0, |limit| self.times[limit.clock] - stamp + head_start);
        if limit.is_some_and(|limit| age >= limit.count) {
            return None;
        }
        self.met = met;
        Some(Conflict { window: index, source: Some(source), cell, age })
    }

    /// The rest of a step: what it closes, counts and opens.
    #[inline]
    pub fn issue(&mut self, pool: &Pool, step: &Step, source: u32) {
        let (behaviour, uses) = (pool.behaviour(step), pool.uses(step));
        for index in members(behaviour.may_end & self.open) {
            let window = &self.timing.windows[index];
            let is_touched = |touch| {
                let is_among = |used: &Use| used.cells().any(|cell| window.among.has(cell));
                matches!(touch, Touch::Itself)
                    || uses.iter().any(|used| used.is(touch) && is_among(used))
            };
            if window.ends.iter().any(|end| end.0 & behaviour.classes != 0 && is_touched(end.1)) {
                self.close(1 << index);
            }
        }
        members(behaviour.ticks).for_each(|clock| self.times[clock % CLOCKS] += 1);
        members(behaviour.ticks_twice).for_each(|clock| self.times[clock % CLOCKS] += 1);
        // Windows act in their order, so one sees what the step has done to the earlier ones only.
        let (releases, opens) = (behaviour.releases & self.open, behaviour.opens & self.enabled);
        for index in members(releases | opens) {
            if releases >> index & 1 == 1 && !step.is_vague {
                for written in uses.iter().filter(|used| used.is(Touch::Writes)) {
                    let Range { start, end } = written.cells();
                    self.logs[index].cells[start.into()..end.into()].fill(0);
                }
            }
            if opens >> index & 1 == 1 {
                self.open_window(index, behaviour, uses, source);
            }
        }
    }

    fn open_window(&mut self, index: usize, behaviour: &Behaviour, mut uses: &[Use], source: u32) {
        let window = &self.timing.windows[index];
        if window.during.or(window.only_held_by).is_some_and(|other| !self.is_open(other)) {
            return;
        }
        let mut stamps = [START; LIMITS];
        for (stamp, limit) in stamps.iter_mut().zip(window.limits) {
            let is_queued = self.timing.clocks[limit.clock].counter.is_some()
                && behaviour.ticks >> limit.clock & 1 == 1;
            *stamp = self.times[limit.clock] - u32::from(is_queued);
        }
        if let Touch::Itself = window.holds {
            return self.hold(index, cell::ITSELF..cell::ITSELF + 1, stamps, source);
        }
        if let Touch::LastPair = window.holds {
            let is_held =
                |used: &Use| used.is(window.holds) && window.among.has(used.cells().start);
            uses = uses.iter().rfind(|used| is_held(used)).map_or(&[], std::slice::from_ref);
        }
        for used in uses.iter().filter(|used| used.is(window.holds)) {
            if used.is_vector() && window.only_held_by.is_none() {
                if window.among.vectors {
                    let (cells, plane) =
                        (used.cells(), u16::from(used.plane(window)) * cell::PLANE);
                    self.hold(index, cells.start + plane..cells.end + plane, stamps, source);
                }
                continue;
            }
            for cell in used.cells().filter(|&cell| window.among.has(cell)) {
                if window.only_held_by.is_none_or(|other| self.holds(other, cell)) {
                    let cell = window.cell_for(cell);
                    self.hold(index, cell..cell + 1, stamps, source);
                }
            }
        }
    }

    fn holds(&self, index: usize, cell: u16) -> bool {
        let (window, log) = (&self.timing.windows[index], &self.logs[index]);
        let mut openings =
            [window.cell_for(cell), cell::EVERY].into_iter().filter_map(|at| log.at(at));
        openings.any(|opening| self.is_pending(window, &opening.stamps))
    }
}

impl Window {
    #[inline]
    fn cell_for(&self, cell: u16) -> u16 {
        cell & !u16::from(self.in_pairs && cell < cell::CONDITION)
    }
}
