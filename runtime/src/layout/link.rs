//! Works out the words that depend on the final addresses.

use std::ops::Range;

use gfxpatch_isa::Flow;
use gfxpatch_object::Relocation;
use gfxpatch_targets::machine::{Reason, WORD};

use super::map::{Content, GroupMap, Piece};
use super::route::{Aim, Route, Routes, prefix_size};
use super::{Failure, Layout, Obstacle};
use crate::analysis::ModuleAnalyses;
use crate::budget::Budget;
use crate::ir::{Control, Demand, rebuild_step, slice_in, within};

pub const OUT_OF_REACH: &str = "this branch cannot be made to reach its target";

const TOO_NARROW: &str =
    "the address that this builds needs a longer constant, for which there is no room";
const REPLACED: &str = "the instruction holds an address, which its replacement would lose";

#[derive(Default)]
pub struct Links {
    /// The words that depend on the final addresses, by their new address.
    pub words: Vec<(u64, Vec<u32>)>,
    /// What long jumps need from the kernels that run the group with this index.
    pub demands: Vec<(usize, Demand)>,
    /// The addresses at which device functions have left a jump, with its size.
    pub forwarded: Vec<(u64, u64)>,
    pub failure: Failure,
}

impl Links {
    pub fn append(&mut self, later: Self) {
        self.words.extend(later.words);
        self.demands.extend(later.demands);
        self.forwarded.extend(later.forwarded);
        self.failure.obstacles.extend(later.failure.obstacles);
        self.failure.stuck.extend(later.failure.stuck);
        self.failure.narrow.extend(later.failure.narrow);
    }

    pub fn refuse(&mut self, address: u64, reason: impl Into<Reason>) {
        self.failure.obstacles.push(Obstacle::new(address, reason));
    }
}

impl<'p> Layout<'p> {
    /// `moved` has the address of each device function that needs a jump, and the room for it.
    pub(super) fn link(
        &self,
        module: &'p ModuleAnalyses<'p>,
        wide: &[bool],
        moved: &[(u64, u64)],
        budget: &Budget,
    ) -> Result<Links, Failure> {
        let program = self.program;
        let is_far = |&(at, _): &(u64, _)| program.machine.short_jump(at, self.start(at)).is_none();
        if budget.has_spare_thread() && moved.iter().any(is_far) {
            module.survey_sgprs(budget);
        }
        let link_groups = |shard: Range<usize>| {
            let mut links = Links::default();
            for (index, group) in shard.clone().zip(&program.groups[shard]) {
                for at in within(&program.pc_relatives, group.range(), |it| it.address) {
                    self.link_pc_relative(index, at, wide[at], &mut links);
                }
                if let Some(routes) = &self.bodies[index].routes {
                    self.link_routes(index, routes, &mut links);
                }
                let moved = slice_in(moved, group.range(), |function| function.0);
                self.link_forwarding(module, index, moved, &mut links);
            }
            links
        };
        let mut links = program.in_shards(budget, link_groups, Links::append);
        for place in program.object.relocations.iter().flat_map(Relocation::words) {
            refuse_if_replaced(self.map_at(place), place, &mut links);
        }
        for trampoline in &self.trampolines {
            match trampoline.words(program.machine) {
                Some(words) => links.words.extend(words),
                None => links.refuse(trampoline.edit.address, OUT_OF_REACH),
            }
        }
        self.link_entry_thunks(module, &mut links);
        if links.failure.obstacles.is_empty() { Ok(links) } else { Err(links.failure) }
    }

    fn link_pc_relative(&self, group: usize, index: usize, is_wide: bool, links: &mut Links) {
        let (own, body) = (&self.program.pc_relatives[index], &self.bodies[group]);
        for address in own.steps.iter().map(|step| step.address).chain([own.address]) {
            refuse_if_replaced(&body.map, address, links);
        }
        let base = body.map.after_insertion(own.address) + (own.base - own.address);
        let target = own.new_target(|label| body.map.start(label), |old| self.pointer(old));
        let distance = target.wrapping_sub(base) as i64;
        if distance == own.target.wrapping_sub(own.base) as i64 && !is_wide {
            return;
        }
        let steps = own.steps.iter().map(|step| {
            let instruction = rebuild_step(step, distance, is_wide)?;
            Some((body.map.after_insertion(step.address), instruction.words().to_vec()))
        });
        match steps.collect::<Option<Vec<_>>>().filter(|_| own.reach.contains(&distance)) {
            Some(steps) => links.words.extend(steps),
            None => {
                links.refuse(own.address, TOO_NARROW);
                links.failure.narrow.push(index);
                // Where the group stays, so does its distance to all data and device functions.
                links.failure.stuck.extend((!body.is_fixed).then_some(group));
            }
        }
    }

    fn link_routes(&self, group: usize, routes: &Routes, links: &mut Links) {
        let (machine, map) = (self.program.machine, &self.bodies[group].map);
        for (&address, (control, route)) in &routes.branches {
            if let Route::Long { pair, .. } = route {
                links.demands.push((group, pair.demand));
            }
            match self.routed_branch(map, control, *route) {
                Ok(words) => links.words.push((map.after_insertion(address), words)),
                Err(reason) => links.refuse(address, reason),
            }
        }
        for (&before, aims) in &routes.islands {
            let start = map.entry(before);
            let aims = [Aim::Old(before)].into_iter().chain(aims.iter().copied());
            let slots = aims.zip((start..).step_by(WORD as usize));
            match slots.map(|(aim, from)| machine.short_jump(from, aim.address(map))).collect() {
                Some(words) => links.words.push((start, words)),
                None => links.refuse(before, OUT_OF_REACH),
            }
        }
    }

    fn routed_branch(
        &self,
        map: &GroupMap,
        control: &Control,
        route: Route,
    ) -> Result<Vec<u32>, Reason> {
        let (program, machine) = (self.program, self.program.machine);
        let (start, end) = (map.after_insertion(control.address), map.end(control.end()));
        let aimed_at = |target: u64| match control.flow {
            Flow::OffsetJump => machine.short_jump(start, target),
            _ => machine.refit(program.decode_at(control.address)?.words()[0], start, target),
        };
        let mut words = Vec::new();
        match route {
            Route::Short(aim) => words.push(aimed_at(aim.address(map)).ok_or(OUT_OF_REACH)?),
            Route::Long { pair, .. } => {
                let jump = start + prefix_size(control);
                if jump > start {
                    words.push(aimed_at(jump).ok_or(OUT_OF_REACH)?);
                    words.push(machine.short_jump(jump - WORD, end).ok_or(OUT_OF_REACH)?);
                }
                let target = map.start(control.target().ok_or(OUT_OF_REACH)?);
                words.extend(machine.far_jump(pair.register, pair.needs_drain, jump, target)?);
            }
        }
        // Nothing reaches these: they follow a jump that is shorter than its room.
        words.resize(((end - start) / WORD) as usize, machine.no_op);
        Ok(words)
    }
}

/// An edit must not have replaced an instruction that is to be updated.
fn refuse_if_replaced(map: &GroupMap, address: u64, links: &mut Links) {
    let is_replaced =
        |piece: &&Piece| matches!(piece.content, Content::Edited(_) | Content::OutOfLine);
    if let Some(piece) = map.piece(address).filter(is_replaced) {
        links.refuse(piece.old, REPLACED);
    }
}
