//! The dataflow over one group of code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use gfxpatch_isa::scan::positions;
use gfxpatch_targets::machine::Role;
use gfxpatch_targets::timing::{Calls, Timing, Window, mask_of};

use super::calls::Boundaries;
use super::cure::{After, Site};
use super::dataflow::Dataflow;
use super::state::{self, LAUNCH, OUTSIDE, State};
use super::survey::{Found, Survey, merge};
use crate::analysis::Analysis;
use crate::ir::{BasicBlock, Control, Kind, Unreached, slice_in, within};

/// How many times over the dataflow may read a group. Compiled code settles in two or three, and a
/// chain of loops that overlap in about one for each loop.
const MOST_PASSES: usize = 1024;

const COMPUTED_JUMP: &str =
    "the function has a computed jump, and the paths through it are not known";
const OPAQUE: &str = "a computed jump may land anywhere in the function";

/// Finds the sites of some rules' windows and clauses, in one program. Threads share it.
pub struct Finder {
    timing: &'static Timing,
    rules: u128,
    /// Whether each cure counts as made, so that one missing wait is found once. If not, it is
    /// found for every instruction and register that lacks it.
    pub assumes_cures: bool,
    boundaries: OnceLock<Boundaries>,
}

impl Finder {
    /// `None` if none of the `rules` has a window or a clause.
    pub fn new(timing: Option<&'static Timing>, rules: u128) -> Option<Self> {
        let timing = timing?;
        let own = timing.windows.iter().map(|window| window.rule);
        let own = own.chain(timing.clause.iter().map(|clause| clause.rule));
        let rules = rules & own.fold(0, |mask, rule| mask | 1 << rule);
        let boundaries = OnceLock::new();
        (rules != 0).then_some(Self { timing, rules, assumes_cures: true, boundaries })
    }

    /// The rule that answers for code which cannot be decided.
    pub fn first_rule(&self) -> usize {
        self.rules.trailing_zeros() as usize
    }

    pub fn survey(&self, analysis: &Analysis) -> Survey {
        Dataflow::with(self.timing, |dataflow| {
            (dataflow.rules, dataflow.assumes_cures) = (self.rules, self.assumes_cures);
            let none = Boundaries::default();
            let boundaries = match analysis.stands_alone() {
                true => &none,
                false => self.boundaries.get_or_init(|| {
                    Boundaries::solve(analysis.module, self.timing, |group, so_far| {
                        dataflow.solve(group, so_far, true).exits.into_values().collect()
                    })
                }),
            };
            dataflow.survey(analysis, boundaries)
        })
    }
}

/// What the dataflow has settled on. Each map goes by a block, or by a copy of one.
#[derive(Default)]
struct Solution {
    found: BTreeMap<usize, Vec<Found>>,
    /// The state after each control that leaves the group.
    exits: BTreeMap<usize, (Control, State)>,
    /// For each block, whether some path comes to it.
    is_reached: Vec<bool>,
    is_settled: bool,
}

impl Dataflow {
    /// With `needs_exits`, it also follows the windows that only other groups can find open.
    fn solve(
        &mut self,
        analysis: &Analysis,
        boundaries: &Boundaries,
        needs_exits: bool,
    ) -> Solution {
        let (timing, program, plain) = (self.timing, analysis.program, analysis.cfg());
        let cfg = plain.with_subroutines_copied(program.edges_in(analysis.group));
        let original = |block| cfg.original(block);
        self.read(analysis, boundaries.windows, needs_exits);
        let enabled = self.tracker.enabled;
        let open = |source, is_open: fn(&Window) -> bool| {
            state::all_open(timing, self.tracker.enabled & mask_of(timing.windows, is_open), source)
        };
        let at_start = open(LAUNCH, |window| window.at_start);
        let at_entry = open(OUTSIDE, Window::is_open_at_entry);
        let after_call = open(OUTSIDE, |window| window.calls == Calls::Unknown);
        let kept = mask_of(timing.windows, |window| window.calls == Calls::Kept);
        // The way back from a trampoline does not bring dead code to life.
        let is_live = |&(address, _): &(u64, bool)| {
            !analysis.is_only_detoured_to(address) || boundaries.enters(address)
        };
        let entries = analysis.entries().filter(is_live).map(|(address, is_kernel)| {
            let is_call = || program.is_called_at(analysis.function_at(address), address);
            let assumed = if !is_kernel && is_call() { at_entry.clone() } else { State::default() };
            let called =
                || boundaries.at_entry(analysis, address, enabled).fold(assumed, State::join);
            (plain.block_at(address), if is_kernel { at_start.clone() } else { called() })
        });
        // Any block of an opaque function may run.
        let opaque = analysis.members().iter().filter(|it| it.is_opaque);
        let opaque = opaque.filter(|it| it.unreached == Unreached::Code && it.kind != Kind::Data);
        let blocks = opaque.flat_map(|it| within(&plain.blocks, it.start..it.end, |one| one.start));
        let entries = entries.chain(blocks.map(|block| (block, State::default())));
        let mut solution = Solution::default();
        let size = |block| self.blocks[original(block)].len() + 1;
        let mut budget = Some(MOST_PASSES * (0..cfg.blocks.len()).map(size).sum::<usize>());
        let transfer = |block: usize, before: State| {
            budget =
                budget.and_then(|left| left.checked_sub(self.blocks[original(block)].len() + 1));
            if budget.is_none() {
                return Default::default();
            }
            // The last visit has the final state, so what it finds stands.
            match self.run(analysis, original(block), before) {
                found if found.is_empty() => solution.found.remove(&block),
                found => solution.found.insert(block, found),
            };
            let (after, BasicBlock { control, leaves, .. }) =
                (self.tracker.save(), &cfg.blocks[block]);
            if let Some(control) = control.filter(|_| needs_exits && *leaves) {
                solution.exits.insert(block, (control, after.clone()));
            }
            let Some(call) = control.filter(Control::is_call) else {
                return [after.clone(), after];
            };
            let (left, spared) = boundaries.after_call(program, &call, enabled);
            self.tracker.close(!(kept | spared));
            let resumed = after_call.clone().join(self.tracker.save()).join(left);
            // A callee may return to another place than the next instruction.
            let may_skip = *leaves && !cfg.targets(block).is_empty();
            [resumed.clone(), if may_skip { after.join(resumed) } else { after }]
        };
        let states = cfg.forward(entries, transfer, State::join);
        solution.is_reached.resize(plain.blocks.len(), false);
        for block in (0..states.len()).filter(|&block| states[block].is_some()) {
            solution.is_reached[original(block)] = true;
        }
        Solution { is_settled: budget.is_some(), ..solution }
    }

    fn survey(&mut self, analysis: &Analysis, boundaries: &Boundaries) -> Survey {
        let (cfg, group) = (analysis.cfg(), analysis.group);
        let Solution { found, is_reached, is_settled, .. } =
            self.solve(analysis, boundaries, false);
        let (mut by_address, mut survey) = (BTreeMap::new(), Survey::default());
        if found.last_key_value().is_some_and(|last| *last.0 >= cfg.blocks.len()) {
            found.into_values().for_each(|found| merge(&mut by_address, found));
            survey.found.extend(by_address.into_values().flatten());
            survey.found.sort_by_key(|found| (found.address, found.remedy.replaces()));
        } else {
            survey.found.extend(found.into_values().flatten());
        }
        if !is_settled {
            survey.undecided.push((group.start, "its branches are too tangled to follow"));
        }
        if group.has_both_wave_sizes {
            survey.undecided.push((group.start, "kernels of both wave sizes run this code"));
        }
        let jumps = &analysis.program.computed_jumps;
        for function in analysis.members().iter().filter(|member| member.is_opaque) {
            match *slice_in(jumps, function.start..function.end, |&address| address) {
                [jump, ..] => survey.undecided.push((jump, COMPUTED_JUMP)),
                [] if analysis.program.trampoline_at(function.start).is_some() => {}
                [] => survey.undecided.push((function.start, OPAQUE)),
            }
        }
        let roles = analysis.program.roles_in(analysis.group.range());
        for block in (0..is_reached.len()).filter(|&block| is_reached[block]) {
            let BasicBlock { start, end, .. } = cfg.blocks[block];
            self.sum_up(block, slice_in(roles, start..end, |role| role.0), &mut survey);
        }
        survey.found.sort_by_key(|found| found.address);
        survey
    }

    /// Decodes the group, and chooses the windows that can matter in it. Other groups may have opened
    /// the `incoming` ones.
    fn read(&mut self, analysis: &Analysis, incoming: u64, watches_all: bool) {
        self.read_steps(analysis);
        let (mut opened, mut watched) = (incoming, if watches_all { u64::MAX } else { 0 });
        for behaviour in self.steps.iter().map(|step| self.pool.behaviour(step)) {
            opened |= behaviour.opens;
            watched |= behaviour.watching.all;
        }
        let windows = self.timing.windows;
        let has_wave = |wave| analysis.members().iter().any(|member| member.wave == wave);
        let may_open =
            mask_of(windows, |it| it.first.is_none() || it.at_start || it.is_open_at_entry());
        let mut possible = (opened | may_open)
            & mask_of(windows, |it| self.rules >> it.rule & 1 == 1 && it.wave.is_none_or(has_wave));
        possible &=
            mask_of(windows, |window| window.gate().is_none_or(|it| possible >> it & 1 == 1));
        let needed = positions(possible & watched).filter_map(|index| windows[index].gate());
        self.tracker.enable(needed.fold(possible & watched, |all, index| all | 1 << index));
    }

    #[inline(never)]
    fn run(&mut self, analysis: &Analysis, block: usize, before: State) -> Vec<Found> {
        let mut found = Vec::new();
        self.tracker.load(before);
        for index in self.blocks[block].clone() {
            let step = self.steps[index];
            let mut site =
                Site { analysis, block, index: index as u32, found: &mut found, cures: 0 };
            let decode = || analysis.program.decode_at(step.address);
            if self.advance(&mut site, &step, &decode) == After::Replaced {
                continue;
            }
            for window in positions(self.pool.behaviour(&step).may_end_run) {
                self.end_by_run(analysis, window, self.blocks[block].start..index + 1);
            }
        }
        found
    }

    /// Closes a window, and those on its registers, if these steps end with the run that ends it.
    #[cold]
    fn end_by_run(&mut self, analysis: &Analysis, window: usize, steps: Range<usize>) {
        let Some(run) = &self.timing.windows[window].ended_by_run else { return };
        let steps = &self.steps[steps];
        let length = run.lengths[analysis.function_at(steps[0].address).wave as usize].into();
        let last = steps.iter().rev().take(length);
        if last.filter(|step| self.pool.behaviour(step).classes & run.of != 0).count() == length {
            let held = mask_of(self.timing.windows, |other| other.only_held_by == Some(window));
            self.tracker.close(1 << window | held);
        }
    }

    /// Adds what does not depend on the path, for a block that can be reached.
    fn sum_up(&self, block: usize, roles: &[(u64, Role)], survey: &mut Survey) {
        let steps = &self.steps[self.blocks[block].clone()];
        survey.instructions += steps.len();
        let highest = steps.iter().rev().max_by_key(|step| step.vgprs_end);
        let highest = highest.and_then(|step| Some((step.vgprs_end.checked_sub(1)?, step.address)));
        survey.highest_vgprs.extend(highest);
        let clause = self.timing.clause.as_ref().filter(|it| self.rules >> it.rule & 1 == 1);
        let Some(clause) = clause else { return };
        for &(address, role) in roles {
            let Role::OpensClause(count) = role else { continue };
            let later =
                self.blocks[block].start + steps.partition_point(|it| it.address <= address);
            let members = &self.steps[later..self.steps.len().min(later + count as usize)];
            let classes = |step| self.pool.behaviour(step).classes;
            let first = members.first().map_or(0, classes);
            let kind = clause.kinds.iter().find(|&kind| kind & first != 0);
            let legal = kind.map_or(0, |kind| kind | clause.fillers);
            if let Some(illegal) = members.iter().find(|&step| classes(step) & legal == 0) {
                let (rule, other) = (clause.rule, Some(illegal.address));
                survey.found.push(Found { rule, address, other, ..Found::default() });
            }
        }
    }
}
