//! Async marks: turns "all but the newest N groups of copies" into counts on hardware counters.

mod listing;

use std::rc::Rc;

use gfxpatch_isa::{Flow, Instruction, WaveSize};
use gfxpatch_targets::machine::{Sequence, size_of};
use gfxpatch_targets::timing::{Classes, Marks, Timing};

use crate::Target;
use crate::ir::{BasicBlock, Cfg, relative_target, values_of};

/// Even straight-line code keeps no more marks than this, which bounds the work for each.
const LONGEST_LIST: usize = 256;
/// How many times over the dataflow may read the code. A loop can take one pass for each mark.
const MOST_PASSES: usize = 4096;
/// The age of what is known to be complete. It loses to any number.
const DONE: u8 = u8::MAX;

/// One of a compiler's marks, which leave no bytes in the code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// `asyncmark`: stands for all the async operations that have been issued.
    Set,
    /// `wait_asyncmark(N)`: completes all but the newest N marks.
    Wait(u32),
}

/// Why marks cannot be lowered.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MarkError {
    /// The target has no async operations.
    #[error("{0} has no async operations, so its code can hold no marks")]
    Unsupported(&'static str),
    /// A listing holds marks, but does not say which GPU it is for.
    #[error("the listing has marks, but no `.amdgcn_target` that names a known GPU")]
    NoTarget,
    /// A line of a listing, counted from 1, cannot be understood.
    #[error("line {0}: {1}")]
    Line(usize, String),
    /// The code at this byte offset cannot be understood.
    #[error("offset {0:#x}: {1}")]
    Offset(u64, String),
}

/// What a place in the code is. Listings and binaries are both reduced to these.
enum Kind {
    Mark(Mark),
    /// The instruction is absent if no counter cares about it.
    Instruction {
        flow: Flow,
        instruction: Option<Instruction>,
        target: Option<u64>,
    },
    /// Execution can arrive here from elsewhere.
    Label {
        starts_function: bool,
    },
    /// It may hide anything, for this reason.
    Opaque(String),
}

/// Items are in the order of their places. A branch goes to the first item of its target place.
struct Item {
    place: u64,
    kind: Kind,
}

/// For each queue, how many operations have followed its newest async one.
type Ages = Vec<u8>;

#[derive(Clone, PartialEq)]
struct State {
    last: Ages,
    /// A copy of `last` for each mark, oldest first.
    marks: Vec<Ages>,
    /// Whether older marks have been dropped.
    is_cut: bool,
}

impl State {
    fn for_each_age(&mut self, queue: usize, change: impl Fn(u8) -> u8) {
        let all = self.marks.iter_mut().chain([&mut self.last]);
        all.filter(|ages| ages[queue] != DONE).for_each(|ages| ages[queue] = change(ages[queue]));
    }

    fn cut(&mut self, most: usize) {
        self.is_cut |= self.marks.len() > most;
        self.marks.drain(..self.marks.len().saturating_sub(most));
    }

    /// Lines the lists up from their newest ends.
    fn join(&self, other: &Self, cap: usize) -> Self {
        let (long, short) =
            if self.marks.len() < other.marks.len() { (other, self) } else { (self, other) };
        let mut joined = Self { is_cut: self.is_cut || other.is_cut, ..long.clone() };
        // What a cut list has lost is no younger than the oldest mark that it kept.
        let lost = short.marks.first().filter(|_| short.is_cut).into_iter().cycle();
        let others = [&short.last].into_iter().chain(short.marks.iter().rev()).chain(lost);
        let own = [&mut joined.last].into_iter().chain(joined.marks.iter_mut().rev());
        for (own, other) in own.zip(others) {
            own.iter_mut().zip(other).for_each(|(own, &other)| *own = other.min(*own));
        }
        joined.cut(cap);
        joined
    }

    /// Removes the marks that a wait completes, and gives the newest of them.
    fn take(&mut self, mut newer: usize, cap: usize) -> Option<Ages> {
        // The oldest mark of a full list may stand for others, so a wait never spares it.
        if self.is_cut || self.marks.len() == cap {
            newer = newer.min(self.marks.len().checked_sub(1)?);
        }
        let count = self.marks.len().checked_sub(newer).filter(|&count| count > 0)?;
        self.is_cut = false;
        self.marks.drain(..count).next_back()
    }
}

/// Lowers the async marks of one target to waits.
///
/// ```
/// use gfxpatch::AsyncMarks;
///
/// let listing = "\
///     .amdgcn_target \"amdgcn-amd-amdhsa--gfx1250\"
///     global_load_async_to_lds_b32 v0, v1, s[0:1]
///     ; asyncmark
///     global_load_async_to_lds_b32 v2, v3, s[0:1]
///     ; asyncmark
///     ; wait_asyncmark(1)
/// ";
/// assert!(AsyncMarks::lower_listing(listing, None)?.ends_with("s_wait_asynccnt 0x1\n"));
/// # Ok::<(), gfxpatch::MarkError>(())
/// ```
pub struct AsyncMarks {
    timing: &'static Timing,
    marks: &'static Marks,
}

impl AsyncMarks {
    /// Fails if the target has no async operations.
    pub fn of(target: &Target) -> Result<Self, MarkError> {
        let found =
            target.timing.and_then(|timing| Some(Self { timing, marks: timing.marks.as_ref()? }));
        found.ok_or(MarkError::Unsupported(target.name()))
    }

    /// The waits that the marks of one function call for, each with the byte offset in `code` of the
    /// instruction before which it goes. Waits that are already there are left out.
    ///
    /// A mark stands before the instruction at its offset, after any branch to it has landed. Marks
    /// with the same offset keep their order.
    pub fn lower(
        &self,
        code: &[u8],
        wave: WaveSize,
        marks: &[(u64, Mark)],
    ) -> Result<Vec<(u64, Instruction)>, MarkError> {
        let fault = |place, why: &str| MarkError::Offset(place, why.into());
        let (mut instructions, mut end) = (Vec::new(), 0);
        while let Some(rest) = code.get(end as usize..).filter(|rest| !rest.is_empty()) {
            let unknown = || fault(end, "no known instruction starts here");
            let instruction = self.timing.isa.decode(rest, wave).ok_or_else(unknown)?;
            instructions.push((end, instruction));
            end += size_of(&instruction);
        }
        let is_start = |at| at == end || instructions.binary_search_by_key(&at, |it| it.0).is_ok();
        if let Some(&(at, _)) = marks.iter().find(|mark| !is_start(mark.0)) {
            return Err(fault(at, "this mark does not stand between instructions"));
        }
        let mut items = Vec::from_iter(
            marks.iter().map(|&(place, mark)| Item { place, kind: Kind::Mark(mark) }),
        );
        for &(place, instruction) in &instructions {
            let (flow, target) = (instruction.flow(), relative_target(&instruction, place));
            if let Some(place) = target.filter(|&target| is_start(target)) {
                items.push(Item { place, kind: Kind::Label { starts_function: false } });
            } else if matches!(flow, Flow::Branch | Flow::Jump) {
                return Err(fault(place, "this branch leaves the code"));
            }
            let kind = Kind::Instruction { flow, instruction: Some(instruction), target };
            items.push(Item { place, kind });
        }
        // At each place the labels come first. The marks are already before the instruction.
        items.sort_by_key(|item| (item.place, !matches!(item.kind, Kind::Label { .. })));
        self.solve(&items, wave).map_err(|(place, why)| MarkError::Offset(place, why))
    }

    /// The classes of the instructions that some queue counts, or that wait.
    fn relevant(&self) -> Classes {
        let queues =
            self.marks.operations.iter().map(|&(queue, _)| self.timing.clocks[queue].ticks);
        queues.fold(self.timing.waiting, |all, class| all | class)
    }

    /// The waits to add, each with the place of its mark.
    fn solve(
        &self,
        items: &[Item],
        wave: WaveSize,
    ) -> Result<Vec<(u64, Instruction)>, (u64, String)> {
        let (cfg, cap) = (cfg_of(items), self.marks.cap);
        let last = vec![DONE; self.marks.operations.len()];
        let empty = Rc::new(State { last, marks: Vec::new(), is_cut: false });
        let mut results = vec![Ok(Vec::new()); cfg.blocks.len()];
        let mut budget = MOST_PASSES * items.len();
        let transfer = |index: usize, mut state: Rc<State>| {
            let BasicBlock { start, end, .. } = cfg.blocks[index];
            budget = budget.saturating_sub((end - start) as usize);
            if budget == 0 {
                let reason = "the branches around this are too tangled to follow";
                results[index] = Err((items[start as usize].place, reason.to_owned()));
                return [empty.clone(), empty.clone()];
            }
            let (own, mut waits) = (Rc::make_mut(&mut state), Sequence::new(self.timing.isa, wave));
            results[index] = (start..end).try_fold(Vec::new(), |mut added, at| {
                let (item, later) = (&items[at as usize], &items[at as usize + 1..]);
                self.step(own, item, later, &mut waits).map_err(|why| (item.place, why))?;
                added.extend(waits.items.drain(..).map(|wait| (item.place, wait.instruction)));
                Ok(added)
            });
            [state.clone(), state]
        };
        let join = |old: Rc<State>, new: Rc<State>| {
            if new == old { old } else { Rc::new(old.join(&new, cap)) }
        };
        // Any block that nothing leads to may start a function.
        let edges = cfg.edges();
        let is_entry = |&block: &usize| block == 0 || values_of(&edges, block).next().is_none();
        let entries = (0..cfg.blocks.len()).filter(is_entry);
        cfg.forward(entries.map(|block| (block, empty.clone())), transfer, join);
        Ok(results.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn counter_of(&self, queue: usize) -> usize {
        self.timing.clocks[self.marks.operations[queue].0].counter.unwrap_or(0)
    }

    fn wait(&self, state: &mut State, counter: usize, count: u8) {
        for queue in (0..state.last.len()).filter(|&queue| self.counter_of(queue) == counter) {
            state.for_each_age(queue, |age| if age >= count { DONE } else { age });
        }
    }

    fn step(
        &self,
        state: &mut State,
        item: &Item,
        later: &[Item],
        out: &mut Sequence,
    ) -> Result<(), String> {
        match &item.kind {
            Kind::Label { .. } => {}
            Kind::Opaque(_)
                if state.marks.is_empty() && state.last.iter().all(|&age| age == DONE) => {}
            Kind::Opaque(reason) => return Err(reason.clone()),
            Kind::Mark(Mark::Set) => {
                state.marks.push(state.last.clone());
                state.cut(LONGEST_LIST);
            }
            Kind::Mark(Mark::Wait(newer)) => {
                let Some(ages) = state.take(*newer as usize, self.marks.cap) else { return Ok(()) };
                for (index, counter) in self.timing.counters.iter().enumerate() {
                    let own = (0..ages.len()).filter(|&queue| self.counter_of(queue) == index);
                    let age = own.map(|queue| ages[queue]).min().filter(|&age| age != DONE);
                    let Some(count) = age.map(|age| age.min(counter.most - 1)) else { continue };
                    self.wait(state, index, count);
                    if !self.waits_next(later, index, count) {
                        (counter.wait)(count.into(), out)?;
                    }
                }
            }
            Kind::Instruction { flow, instruction, .. } => {
                instruction.iter().for_each(|instruction| self.issue(state, instruction));
                if matches!(flow, Flow::Call | Flow::IndirectCall) {
                    let counters = self.timing.counters.iter().enumerate();
                    let drained = counters.filter(|(_, counter)| counter.drained_by_calls);
                    drained.for_each(|(counter, _)| self.wait(state, counter, 0));
                }
            }
        }
        Ok(())
    }

    fn issue(&self, state: &mut State, instruction: &Instruction) {
        self.timing.for_each_wait(instruction, |counter, count| self.wait(state, counter, count));
        let classes = self.timing.classes_of(instruction);
        for (queue, &(clock, is_async)) in self.marks.operations.iter().enumerate() {
            if classes & self.timing.clocks[clock].ticks != 0 {
                state.for_each_age(queue, |age| (age + 1).min(DONE - 1));
            }
            if classes & is_async != 0 {
                state.last[queue] = 0;
            }
        }
    }

    /// Whether the waits that come before any other instruction bring `counter` down to `count`.
    fn waits_next(&self, later: &[Item], counter: usize, count: u8) -> bool {
        let mut is_enough = false;
        for item in later.iter().take(LONGEST_LIST) {
            match &item.kind {
                Kind::Instruction { instruction: Some(next), .. }
                    if self.timing.classes_of(next) & self.timing.waiting != 0 =>
                {
                    self.timing.for_each_wait(next, |own, most| {
                        is_enough |= own == counter && most <= count
                    });
                }
                Kind::Mark(_) | Kind::Label { starts_function: false } => {}
                _ => break,
            }
        }
        is_enough
    }
}

/// The blocks of `items`, with their indexes as addresses.
fn cfg_of(items: &[Item]) -> Cfg {
    let flow = |item: &Item| match item.kind {
        Kind::Instruction { flow, .. } => flow,
        _ => Flow::Next,
    };
    let runs =
        items.chunk_by(|a, b| flow(a) == Flow::Next && !matches!(b.kind, Kind::Label { .. }));
    let kind_at = |index: usize| items.get(index).map(|item| &item.kind);
    let mut cfg = Cfg::default();
    for run in runs {
        let start = cfg.blocks.last().map_or(0, |block| block.end);
        let end = start + run.len() as u64;
        let continues = run.last().is_some_and(|last| crate::ir::continues(flow(last)))
            && !matches!(kind_at(end as usize), None | Some(Kind::Label { starts_function: true }));
        cfg.push(start..end, None, continues, false);
    }
    for index in 0..cfg.blocks.len() {
        // A callee's marks are its own, so no call is followed.
        if let Kind::Instruction { flow, target: Some(place), .. } =
            items[cfg.blocks[index].end as usize - 1].kind
            && !matches!(flow, Flow::Call | Flow::IndirectCall)
        {
            let first = items.partition_point(|item| item.place < place);
            let stays = matches!(kind_at(first), Some(Kind::Label { starts_function: false }));
            cfg.set_targets(index, stays.then(|| cfg.block_at(first as u64)));
        }
    }
    cfg
}
