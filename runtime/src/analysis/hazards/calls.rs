//! The windows that are open where control passes from one group to another.
//!
//! The spec says what the calling convention leaves open. What the code of this object really leaves
//! open is added to that: a function starts with what any of its callers may have pending, and a
//! caller goes on with what its callee may.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gfxpatch_targets::timing::{Calls, Timing, Window, mask_of};

use super::cells::cell;
use super::state::{Ages, Entry, OUTSIDE, Open, State};
use crate::analysis::{Analysis, ModuleAnalyses};
use crate::ir::{Control, Exit, Program};

/// The source of what a callee has left open.
pub const CALLEE: u32 = u32::MAX - 2;

/// The least ages of each open window and cell.
#[derive(Clone, Default)]
struct Pending(BTreeMap<(u8, u16), Ages>);

impl Pending {
    fn of(state: &State, is_kept: impl Fn(u8, &Entry) -> bool) -> Self {
        let entries =
            state.0.iter().flat_map(|open| open.entries.iter().map(|it| (open.window, it)));
        let kept = entries.filter(|&(window, entry)| is_kept(window, entry));
        Self(kept.map(|(window, entry)| ((window, entry.cell), entry.ages)).collect())
    }

    /// False if `other` adds nothing.
    fn join(&mut self, other: &Self) -> bool {
        let mut has_grown = false;
        for (&key, &ages) in &other.0 {
            let known = self.0.get(&key).copied();
            let least = known.map_or(ages, |known| known.sorted(ages).0);
            has_grown |= self.0.insert(key, least) != Some(least);
        }
        has_grown
    }

    fn state(&self, is_kept: impl Fn(u8, u16) -> bool, source: u32) -> State {
        let entries = self.0.iter().filter(|&(&(window, cell), _)| is_kept(window, cell));
        let entries =
            entries.map(|(&(window, cell), &ages)| (window, Entry { cell, ages, source }));
        let entries = Vec::from_iter(entries);
        let open = |own: &[(u8, Entry)]| {
            let bounds = (own[0].1.ages, own[0].1.ages);
            let (youngest, oldest) = own.iter().fold(bounds, |(least, most), (_, entry)| {
                (least.sorted(entry.ages).0, most.sorted(entry.ages).1)
            });
            Open {
                window: own[0].0,
                youngest,
                oldest,
                entries: own.iter().map(|it| it.1).collect(),
            }
        };
        State(entries.chunk_by(|a, b| a.0 == b.0).map(open).collect())
    }
}

/// In both maps, `None` stands for whatever a pointer may lead to.
#[derive(Default)]
pub struct Boundaries {
    /// By the address that is entered.
    entries: HashMap<Option<u64>, Pending>,
    /// By the index of the group that returns.
    returns: HashMap<Option<usize>, Pending>,
    /// The part of that from jumps through pointers, which may return past any number of callers.
    jumps: HashMap<Option<usize>, Pending>,
    /// Every window that is open at some boundary.
    pub windows: u64,
}

/// What is listed for any of the groups that a control may enter.
fn left_by(all: &HashMap<Option<usize>, Pending>, program: &Program, control: &Control) -> Pending {
    let mut pending = Pending::default();
    for callee in program.callees(control) {
        let known = all.get(&callee.map(|callee| program.group_at(callee)));
        known.into_iter().for_each(|known| _ = pending.join(known));
    }
    pending
}

impl Boundaries {
    /// `exits` gives the state after each control that leaves a group, for the boundaries so far.
    pub fn solve<'p>(
        module: &'p ModuleAnalyses<'p>,
        timing: &Timing,
        mut exits: impl FnMut(&Analysis, &Self) -> Vec<(Control, State)>,
    ) -> Self {
        let (program, mut all) = (module.program, Self::default());
        let sharing = Vec::from_iter(module.sharing().map(|it| program.group_at(it.group.start)));
        let mut callers = HashMap::<Option<usize>, BTreeSet<usize>>::new();
        let mut waiting = BTreeSet::from_iter(sharing.iter().copied());
        while !waiting.is_empty() {
            let (mut entered, mut returned) = (BTreeSet::new(), BTreeSet::new());
            for index in std::mem::take(&mut waiting) {
                for (control, state) in exits(&module.analyse(&program.groups[index]), &all) {
                    for callee in program.callees(&control) {
                        let group = callee.map(|callee| program.group_at(callee));
                        callers.entry(group).or_default().insert(index);
                        entered.extend(all.enter(program, timing, callee, &state).then_some(group));
                    }
                    let [pending, jumped] = all.at_return(program, timing, &control, &state);
                    let groups =
                        [Some(index)].into_iter().chain(program.has_pointer_jump.then_some(None));
                    returned.extend(groups.filter(|&group| {
                        all.returns.entry(group).or_default().join(&pending)
                            | all.jumps.entry(group).or_default().join(&jumped)
                    }));
                    all.windows |= state.0.iter().fold(0, |all, open| all | 1 << open.window);
                }
            }
            waiting.extend(returned.iter().filter_map(|group| callers.get(group)).flatten());
            match entered.contains(&None) {
                true => waiting.extend(&sharing),
                false => waiting.extend(entered.into_iter().flatten()),
            }
        }
        all
    }

    /// False if the callee was known to start with all that.
    fn enter(
        &mut self,
        program: &Program,
        timing: &Timing,
        callee: Option<u64>,
        state: &State,
    ) -> bool {
        let function =
            callee.and_then(|at| Some((&program.functions[program.function_at(at)?], at)));
        let assumed = match function.is_some_and(|(it, at)| program.is_called_at(it, at)) {
            true => mask_of(timing.windows, Window::is_open_at_entry),
            false => 0,
        };
        let pending = Pending::of(state, |window, _| assumed >> window & 1 == 0);
        let is_new = !self.entries.contains_key(&callee);
        self.entries.entry(callee).or_default().join(&pending) || is_new
    }

    /// What a group's caller may find open if the group leaves through `control`, and the part of that
    /// which the callers further out may find too.
    fn at_return(
        &self,
        program: &Program,
        timing: &Timing,
        control: &Control,
        state: &State,
    ) -> [Pending; 2] {
        let is_detour = |target| program.detours.binary_search(&(target, control.address)).is_ok();
        if control.target().is_some_and(is_detour) {
            return Default::default();
        }
        let mut jumped = left_by(&self.jumps, program, control);
        let mut pending = match control.is_call() {
            true => jumped.clone(),
            false => left_by(&self.returns, program, control),
        };
        if let Some(transfer) = program.transfer(control)
            && (transfer.goes_back || transfer.exit != Exit::Nowhere && !control.is_call())
        {
            // A caller keeps its own part of these, and is not to get that of the other callers.
            let own = Pending::of(state, |window, entry| {
                timing.windows[usize::from(window)].calls != Calls::Kept || entry.source != OUTSIDE
            });
            pending.join(&own);
            if transfer.exit == Exit::Unknown {
                jumped.join(&own);
            }
        }
        [pending, jumped]
    }

    /// Whether anything that runs is seen to enter at `address`.
    pub fn enters(&self, address: u64) -> bool {
        self.entries.contains_key(&Some(address))
    }

    /// What callers may leave open of these windows, where they enter at `address`.
    pub fn at_entry(
        &self,
        analysis: &Analysis,
        address: u64,
        windows: u64,
    ) -> impl Iterator<Item = State> {
        let function = analysis.function_at(address);
        let is_launch = function.is_launched() && function.start == address;
        let has_pointer = !is_launch && !analysis.is_only_detoured_to(address);
        let keys = [Some(address)].into_iter().chain(has_pointer.then_some(None));
        let known = keys.filter_map(|key| self.entries.get(&key));
        known.map(move |pending| pending.state(|window, _| windows >> window & 1 == 1, OUTSIDE))
    }

    /// What the callees of a call may leave open of these windows, and the windows for which they
    /// may return without a wait, so that the caller's own stay open.
    pub fn after_call(&self, program: &Program, call: &Control, windows: u64) -> (State, u64) {
        let mut pending = left_by(&self.returns, program, call);
        if program.transfer(call).is_some_and(|transfer| transfer.goes_back) {
            self.entries.get(&None).into_iter().for_each(|known| _ = pending.join(known));
        }
        let spared = pending.0.keys().filter(|key| key.1 == cell::EVERY);
        let is_own = |window: u8, cell| windows >> window & 1 == 1 && cell != cell::EVERY;
        (pending.state(is_own, CALLEE), spared.fold(0, |all, key| all | 1 << key.0))
    }
}
