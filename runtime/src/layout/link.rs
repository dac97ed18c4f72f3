//! Works out the words that depend on the final addresses.

use std::ops::Range;

use gfxpatch_isa::Flow;
use gfxpatch_object::Relocation;
use gfxpatch_targets::machine::{Reason, WORD};

use super::map::{Content, GroupMap, Piece};
use super::route::{Aim, Route, Routes, prefix_size};
use super::{Failure, Layout, Obstacle};
use crate::analysis::{Demand, ModuleAnalyses};
use crate::budget::Budget;
use crate::ir::{Control, rebuild_step};

pub const OUT_OF_REACH: &str = "this branch cannot be made to reach its target";

/// Why an attempt at layout did not work.
pub enum Shortfall {
    /// These PC-relative addresses need longer constants.
    Narrow(Vec<usize>),
    /// No space is in reach for the trampolines of these edits.
    Unplaced(Vec<usize>),
    Failed(Failure),
}

/// What was worked out for a part of the code.
#[derive(Default)]
pub struct Links {
    pub words: Vec<(u64, Vec<u32>)>,
    pub demands: Vec<(usize, Demand)>,
    pub forwarded: Vec<(usize, u64)>,
    pub failure: Failure,
    /// The PC-relative addresses whose constants do not fit.
    narrow: Vec<usize>,
}

impl Links {
    pub fn append(&mut self, later: Self) {
        self.words.extend(later.words);
        self.demands.extend(later.demands);
        self.forwarded.extend(later.forwarded);
        self.failure.obstacles.extend(later.failure.obstacles);
        self.failure.stuck.extend(later.failure.stuck);
        self.narrow.extend(later.narrow);
    }

    pub fn refuse(&mut self, address: u64, reason: impl Into<Reason>) {
        self.failure.obstacles.push(Obstacle::new(address, reason));
    }
}

impl<'p> Layout<'p> {
    pub(super) fn link(
        self,
        module: &'p ModuleAnalyses<'p>,
        wide: &[bool],
        budget: &Budget,
    ) -> Result<Self, Shortfall> {
        let program = self.program;
        let shards =
            budget.shards(program.pc_relatives.len(), |at| program.pc_relatives[at].address);
        let mut links = budget.joined(
            &shards,
            |shard| self.link_pc_relatives(shard.clone(), wide),
            Links::append,
        );
        if !links.narrow.is_empty() {
            return Err(Shortfall::Narrow(links.narrow));
        }
        for place in program.object.relocations.iter().flat_map(Relocation::words) {
            refuse_if_replaced(self.map_at(place), place, &mut links);
        }
        for (group, body) in self.bodies.iter().enumerate() {
            body.routes.iter().for_each(|routes| self.link_routes(group, routes, &mut links));
        }
        for trampoline in &self.trampolines {
            let site = self.edits.list[trampoline.edit].address;
            match trampoline.words(program.machine, self.edits) {
                Some([at_site, body]) => {
                    links.words.extend([(site, at_site), (trampoline.address, body)])
                }
                None => links.refuse(site, OUT_OF_REACH),
            }
        }
        self.link_entry_thunks(module, &mut links);
        links.append(self.link_forwarding(module, budget));
        let Links { words, demands, forwarded, failure, .. } = links;
        match failure.obstacles.is_empty() {
            true => Ok(Self { links: words, demands, forwarded, ..self }),
            false => Err(Shortfall::Failed(failure)),
        }
    }

    fn link_pc_relatives(&self, shard: Range<usize>, wide: &[bool]) -> Links {
        let (program, mut links) = (self.program, Links::default());
        for (index, pc_relative) in shard.clone().zip(&program.pc_relatives[shard]) {
            let group = program.group_at(pc_relative.address);
            let map = self.map_of(group);
            for address in
                pc_relative.steps.iter().map(|step| step.address).chain([pc_relative.address])
            {
                refuse_if_replaced(map, address, &mut links);
            }
            let base =
                map.after_insertion(pc_relative.address) + (pc_relative.base - pc_relative.address);
            let target = pc_relative.new_target(|label| map.start(label), |old| self.pointer(old));
            let distance = target.wrapping_sub(base) as i64;
            if distance == pc_relative.target.wrapping_sub(pc_relative.base) as i64 && !wide[index]
            {
                continue;
            }
            let steps = pc_relative.steps.iter().map(|step| {
                let instruction = rebuild_step(step, distance, wide[index])?;
                Some((map.after_insertion(step.address), instruction.words().to_vec()))
            });
            match steps
                .collect::<Option<Vec<_>>>()
                .filter(|_| pc_relative.reach.contains(&distance))
            {
                Some(steps) => links.words.extend(steps),
                None => links.narrow.push(index),
            }
        }
        links
    }

    fn link_routes(&self, group: usize, routes: &Routes, links: &mut Links) {
        let (machine, map) = (self.program.machine, self.map_of(group));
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
            let slots = [Aim::Old(before)]
                .into_iter()
                .chain(aims.iter().copied())
                .zip((start..).step_by(WORD as usize));
            match slots.map(|(aim, from)| machine.short_jump(from, aim.address(map))).collect() {
                Some(words) => links.words.push((start, words)),
                None => links.refuse(before, OUT_OF_REACH),
            }
        }
    }

    fn routed_branch(
        &self,
        map: GroupMap,
        control: &Control,
        route: Route,
    ) -> Result<Vec<u32>, Reason> {
        let (program, machine) = (self.program, self.program.machine);
        let (start, end) = (map.after_insertion(control.address), map.end(control.end()));
        let aimed_at = |target: u64| match control.flow {
            Flow::OffsetJump => machine.short_jump(start, target),
            _ => machine.refit(
                program.texts[program.groups[program.group_at(control.address)].text]
                    .word(control.address)?,
                start,
                target,
            ),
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
                words.extend(machine.far_jump(
                    pair.register,
                    pair.needs_drain,
                    jump,
                    map.start(control.target().ok_or(OUT_OF_REACH)?),
                )?);
            }
        }
        // Nothing reaches these: they follow a jump that is shorter than its room.
        words.resize(((end - start) / WORD) as usize, machine.no_op);
        Ok(words)
    }
}

/// An edit must not have replaced an instruction that is to be updated.
fn refuse_if_replaced(map: GroupMap, address: u64, links: &mut Links) {
    let is_replaced =
        |piece: &&Piece| matches!(piece.content, Content::Edited(_) | Content::OutOfLine);
    if let Some(piece) = map.piece(address).filter(is_replaced) {
        links.refuse(
            piece.old,
            "the instruction holds an address, which its replacement would lose",
        );
    }
}
