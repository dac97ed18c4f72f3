//! The windows that are open where control passes from one group to another.
//!
//! The spec says what the calling convention leaves open. What the code of this object really leaves
//! open is added to that: a function starts with what any of its callers may have pending, and a
//! caller goes on with what its callee may.

use std::collections::{BTreeSet, HashMap};

use gfxpatch_targets::timing::{Calls, Timing, Window, mask_of};

use super::cells::cell;
use super::state::{OUTSIDE, State};
use crate::analysis::{Analysis, ModuleAnalyses};
use crate::ir::{Control, Exit, Program};

/// The source of what a callee has left open.
pub const CALLEE: u32 = u32::MAX - 2;

/// In both maps, `None` stands for whatever a pointer may lead to.
#[derive(Default)]
pub struct Boundaries {
    /// By the address that is entered.
    entries: HashMap<Option<u64>, State>,
    /// By the index of the group that returns.
    returns: HashMap<Option<usize>, State>,
    /// The part of that from jumps through pointers, which may return past any number of callers.
    jumps: HashMap<Option<usize>, State>,
    /// Every window that is open at some boundary.
    pub windows: u64,
}

/// What is listed for any of the groups that a control may enter.
fn left_by(all: &HashMap<Option<usize>, State>, program: &Program, control: &Control) -> State {
    let groups = program.callees(control).map(|callee| callee.map(|it| program.group_at(it)));
    groups.filter_map(|group| all.get(&group).cloned()).fold(State::default(), State::join)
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
                        all.returns.entry(group).or_default().absorb(&pending)
                            | all.jumps.entry(group).or_default().absorb(&jumped)
                    }));
                    all.windows |= state.windows(|_| true);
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
        let is_call = |at| program.function_at(at).is_some_and(|it| program.is_called_at(it, at));
        let assumed = match callee.is_some_and(is_call) {
            true => mask_of(timing.windows, Window::is_open_at_entry),
            false => 0,
        };
        let pending = state.filtered(OUTSIDE, |window, _| assumed >> window & 1 == 0);
        let is_new = !self.entries.contains_key(&callee);
        self.entries.entry(callee).or_default().absorb(&pending) || is_new
    }

    /// What a group's caller may find open if the group leaves through `control`, and the part of that
    /// which the callers further out may find too.
    fn at_return(
        &self,
        program: &Program,
        timing: &Timing,
        control: &Control,
        state: &State,
    ) -> [State; 2] {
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
            let own = state.filtered(OUTSIDE, |window, entry| {
                timing.windows[usize::from(window)].calls != Calls::Kept || entry.source != OUTSIDE
            });
            pending.absorb(&own);
            if transfer.exit == Exit::Unknown {
                jumped.absorb(&own);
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
        known.map(move |pending| pending.filtered(OUTSIDE, |window, _| windows >> window & 1 == 1))
    }

    /// What the callees of a call may leave open of these windows, and the windows for which they
    /// may return without a wait, so that the caller's own stay open.
    pub fn after_call(&self, program: &Program, call: &Control, windows: u64) -> (State, u64) {
        let mut pending = left_by(&self.returns, program, call);
        if program.transfer(call).is_some_and(|transfer| transfer.goes_back) {
            self.entries.get(&None).into_iter().for_each(|known| _ = pending.absorb(known));
        }
        let own = pending
            .filtered(CALLEE, |window, it| windows >> window & 1 == 1 && it.cell != cell::EVERY);
        (own, pending.windows(|entry| entry.cell == cell::EVERY))
    }
}
