//! Gets a branch to a target that is out of its reach.
//!
//! With a free register pair it becomes a long jump. Without one it hops along islands: groups of
//! plain branches that are inserted into the code, behind a branch that skips them.

use std::collections::{BTreeMap, HashMap};

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{SgprSet, WORD};

use super::map::{Content, GroupMap, Piece};
use super::{Edits, Obstacle};
use crate::analysis::{Analysis, Scratch};
use crate::ir::Control;

/// Islands are at least this many old bytes apart.
const SPACING: u64 = 64;
/// Hops end on a grid of this many new bytes where they can, so that branches share islands.
const GRID: u64 = 4096;

const NO_ROUTE: &str =
    "its target is out of reach, no register pair is free, and no island fits between";

/// Where a short branch goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Aim {
    /// The instruction that was at this address.
    Old(u64),
    /// A branch of the island that stands before the instruction that was at this address.
    Island(u64, usize),
}

impl Aim {
    pub fn address(self, map: &GroupMap) -> u64 {
        match self {
            Self::Old(old) => map.start(old),
            Self::Island(before, slot) => map.entry(before) + (1 + slot as u64) * WORD,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Route {
    Short(Aim),
    Long { pair: Scratch, size: u64 },
}

/// The branches of a group that do not simply keep their instruction.
#[derive(Default)]
pub struct Routes {
    pub branches: BTreeMap<u64, (Control, Route)>,
    pub islands: BTreeMap<u64, Vec<Aim>>,
    /// The slot of each island that leads to some aim.
    slots: HashMap<(u64, Aim), usize>,
    /// The instructions before which an island may stand.
    island_points: Option<Vec<u64>>,
    /// Where they lie in this round, once a hop has asked.
    new_island_points: Option<Vec<u64>>,
}

/// The words before a long jump that has a condition or makes a call: the branch itself, aimed at
/// the jump, and a branch over the jump.
pub fn prefix_size(control: &Control) -> u64 {
    if control.continues() { control.end() - control.address + WORD } else { 0 }
}

impl Routes {
    /// Replaces a jump by an offset in bytes with a short branch, which is then routed like any other.
    pub fn rejump(&mut self, control: Control) {
        if let (Flow::OffsetJump, Some(target)) = (control.flow, control.target()) {
            self.branches.insert(control.address, (control, Route::Short(Aim::Old(target))));
        }
    }

    pub fn relaxed(&self) -> usize {
        let routes = self.branches.values().map(|(_, route)| route);
        routes.filter(|route| !matches!(route, Route::Short(Aim::Old(_)))).count()
    }

    pub fn changes(&self) -> impl Iterator<Item = Piece> {
        let linked = |old, old_size, size| Piece::new(old, old_size, size, Content::Linked);
        let islands = self
            .islands
            .iter()
            .map(move |(&at, slots)| linked(at, 0, (1 + slots.len() as u64) * WORD));
        islands.chain(self.branches.values().map(move |(control, route)| {
            let old = control.end() - control.address;
            let size = if let Route::Long { size, .. } = route { *size } else { old };
            linked(control.address, old, size)
        }))
    }

    /// Routes the branches that are out of reach, and with them those within `margin` of it. False
    /// if all reach.
    pub fn extend(
        &mut self,
        analysis: &Analysis,
        edits: &Edits,
        map: &GroupMap,
        margin: i64,
    ) -> Result<bool, Obstacle> {
        let reach = analysis.program.machine.reach();
        self.new_island_points = None;
        let slack = |from: u64, aim: Aim| {
            let distance = aim.address(map).wrapping_sub(from + WORD) as i64;
            (reach - WORD as i64 - distance).min(reach + distance)
        };
        let controls = analysis.program.controls_in(analysis.group.range()).iter();
        let branches = controls.filter_map(|control| {
            let aim = match self.branches.get(&control.address) {
                Some((_, Route::Short(aim))) => *aim,
                Some((_, Route::Long { .. })) => return None,
                None => Aim::Old(control.short_target()?),
            };
            Some((*control, aim, slack(map.after_insertion(control.address), aim)))
        });
        let tight: Vec<_> = branches.filter(|branch| branch.2 < margin).collect();
        let slots = self.islands.iter().flat_map(|(&before, aims)| {
            aims.iter().enumerate().map(move |(slot, &aim)| (before, slot, aim))
        });
        let stranded: Vec<_> = slots
            .filter(|&(before, slot, aim)| slack(Aim::Island(before, slot).address(map), aim) < 0)
            .collect();
        if stranded.is_empty() && tight.iter().all(|branch| branch.2 >= 0) {
            return Ok(false);
        }
        let lost = |address| Obstacle::new(address, NO_ROUTE);
        for (control, aim, slack) in tight {
            let route = match long_jump(analysis, &control).filter(|_| matches!(aim, Aim::Old(_))) {
                Some(route) => route,
                None if slack >= 0 => continue,
                None => Route::Short(
                    self.hop(analysis, edits, map, map.after_insertion(control.address), aim)
                        .ok_or(lost(control.address))?,
                ),
            };
            self.branches.insert(control.address, (control, route));
        }
        for (before, slot, aim) in stranded {
            let next =
                self.hop(analysis, edits, map, map.entry(before), aim).ok_or(lost(before))?;
            self.islands.entry(before).and_modify(|aims| aims[slot] = next);
        }
        Ok(true)
    }

    /// The first of a chain of islands that leads from the new address `from` to `aim`.
    fn hop(
        &mut self,
        analysis: &Analysis,
        edits: &Edits,
        map: &GroupMap,
        mut from: u64,
        aim: Aim,
    ) -> Option<Aim> {
        // The rest of the reach is left for the islands that are yet to come between.
        let stride = analysis.program.machine.reach() as u64 / 4 * 3;
        let island_points =
            self.island_points.get_or_insert_with(|| island_points(analysis, edits));
        let new_island_points = (self.new_island_points)
            .get_or_insert_with(|| island_points.iter().map(|&point| map.start(point)).collect());
        let (to, mut chain) = (aim.address(map), Vec::new());
        while from.abs_diff(to) > stride {
            let first_from =
                |address: u64| new_island_points.partition_point(|&point| point < address);
            let point = match to > from {
                true => (first_from((from + stride) / GRID * GRID).checked_sub(1))
                    .filter(|&point| new_island_points[point] > from)?,
                false => Some(first_from((from - stride).next_multiple_of(GRID)))
                    .filter(|&point| new_island_points.get(point).is_some_and(|&new| new < from))?,
            };
            chain.push(island_points[point]);
            from = new_island_points[point];
        }
        Some(chain.into_iter().rev().fold(aim, |next, before| {
            let aims = self.islands.entry(before).or_default();
            let slot = self.slots.entry((before, next)).or_insert_with(|| {
                aims.push(next);
                aims.len() - 1
            });
            Aim::Island(before, *slot)
        }))
    }
}

fn long_jump(analysis: &Analysis, control: &Control) -> Option<Route> {
    let branch = analysis.program.decode_at(control.address)?;
    let target = control.target()?;
    let live = || analysis.live_before(target);
    if analysis.program.machine.far_jump_harms(live) {
        return None;
    }
    let pair = analysis.borrow_sgprs(2, live, SgprSet::used_by(&branch).1)?;
    let size = prefix_size(control) + analysis.program.machine.far_jump_size(pair.needs_drain);
    Some(Route::Long { pair, size })
}

/// Instructions before which a branch parts nothing that belongs together.
fn island_points(analysis: &Analysis, edits: &Edits) -> Vec<u64> {
    let (program, mut runs, mut busy_until) =
        (analysis.program, edits.together.iter().peekable(), 0);
    let mut island_points: Vec<u64> = Vec::new();
    for function in analysis.members() {
        for address in (function.start..function.end).step_by(WORD as usize).skip(1) {
            while let Some(run) = runs.next_if(|run| run.0 < address) {
                busy_until = busy_until.max(run.1);
            }
            if address > busy_until
                && island_points.last().is_none_or(|last| last + SPACING <= address)
                && program.texts[function.text].starts_instruction(address)
                && program.control_at(address).is_none()
                && !program.is_step(address)
                && program.clause_over(function, address, |start| edits.touches(start)).is_none()
            {
                island_points.push(address);
            }
        }
    }
    island_points
}
