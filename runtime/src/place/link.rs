//! Works out the words that depend on the final addresses.

use gfxpatch_isa::Flow;

use super::jumps::rebuild_step;
use super::map::Content;
use super::route::{Aim, Route, Routes, lead_in};
use super::{Failure, Obstacle, Placement};
use crate::analysis::{Analysis, Whole};
use crate::code::Control;
use crate::machine::{Reason, Scalars, WORD};
use crate::object::LE;

const OUT_OF_REACH: &str = "this branch cannot be made to reach its target";

/// Why an attempt at placement did not work.
pub enum Shortfall {
    /// These builders need longer constants.
    Narrow(Vec<usize>),
    /// No space is in reach for the trampolines of these edits.
    Homeless(Vec<usize>),
    Failed(Failure),
}

impl<'p> Placement<'p> {
    pub(super) fn link(mut self, whole: &'p Whole<'p>, wide: &[bool]) -> Result<Self, Shortfall> {
        let narrow = self.link_builders(wide);
        if !narrow.is_empty() {
            return Err(Shortfall::Narrow(narrow));
        }
        let mut failure = Failure::from(self.lost_references());
        for unit in 0..self.bodies.len() {
            if let Some(routes) = self.bodies[unit].routes.take() {
                self.link_routes(unit, &routes, &mut failure.obstacles);
                self.bodies[unit].routes = Some(routes);
            }
        }
        for trampoline in &self.trampolines {
            let site = self.edits.list[trampoline.edit].address;
            match trampoline.words(self.program.machine, self.edits) {
                Some([at_site, body]) => {
                    self.links.extend([(site, at_site), (trampoline.address, body)])
                }
                None => failure.obstacles.push(Obstacle::new(site, OUT_OF_REACH)),
            }
        }
        self.link_porches(whole, &mut failure.obstacles);
        self.link_forwarding(whole, &mut failure);
        if failure.obstacles.is_empty() { Ok(self) } else { Err(Shortfall::Failed(failure)) }
    }

    /// Gives the builders whose constants do not fit.
    fn link_builders(&mut self, wide: &[bool]) -> Vec<usize> {
        let (program, mut narrow) = (self.program, Vec::new());
        for (index, builder) in program.builders.iter().enumerate() {
            let base = self.map().after_lead(builder.address) + (builder.base - builder.address);
            let stays_inside = builder.is_branch
                && program.units[program.unit_at(builder.address)]
                    .range()
                    .contains(&builder.target);
            let target = if stays_inside {
                self.map().start(builder.target)
            } else {
                self.pointer(builder.target)
            };
            let distance = target.wrapping_sub(base) as i64;
            if distance == builder.target.wrapping_sub(builder.base) as i64 && !wide[index] {
                continue;
            }
            let steps = builder.steps.iter().map(|step| {
                let instruction = rebuild_step(step, distance, wide[index])?;
                Some((self.map().after_lead(step.address), instruction.words().to_vec()))
            });
            match steps.collect::<Option<Vec<_>>>().filter(|_| builder.reach.contains(&distance)) {
                Some(steps) => self.links.extend(steps),
                None => narrow.push(index),
            }
        }
        narrow
    }

    /// Places where an edit has replaced something that must be updated.
    fn lost_references(&self) -> Vec<Obstacle> {
        let program = self.program;
        let relocated = program.object.relocations.iter().map(|found| found.entry.r_offset.get(LE));
        let builders = program.builders.iter().flat_map(|builder| {
            builder.steps.iter().map(|step| step.address).chain([builder.address])
        });
        let map = self.map();
        let pieces = relocated.chain(builders).filter_map(|address| map.piece(address));
        let edited =
            pieces.filter(|piece| matches!(piece.content, Content::Edited(_) | Content::Detoured));
        let reason = "the instruction holds an address, which its replacement would lose";
        edited.map(|piece| Obstacle::new(piece.old, reason)).collect()
    }

    fn link_routes(&mut self, unit: usize, routes: &Routes, obstacles: &mut Vec<Obstacle>) {
        let machine = self.program.machine;
        for (&address, (control, route)) in &routes.branches {
            if let Route::Long { pair, .. } = route {
                self.demands.push((unit, pair.demand));
            }
            match self.routed_branch(control, *route) {
                Ok(words) => self.links.push((self.map().after_lead(address), words)),
                Err(reason) => obstacles.push(Obstacle::new(address, reason)),
            }
        }
        for (&before, aims) in &routes.islands {
            let (map, start) = (self.map(), self.map().entry(before));
            let slots = [Aim::Old(before)]
                .into_iter()
                .chain(aims.iter().copied())
                .zip((start..).step_by(WORD as usize));
            match slots.map(|(aim, from)| machine.short_jump(from, aim.address(map))).collect() {
                Some(words) => self.links.push((start, words)),
                None => obstacles.push(Obstacle::new(before, OUT_OF_REACH)),
            }
        }
    }

    fn routed_branch(&self, control: &Control, route: Route) -> Result<Vec<u32>, Reason> {
        let (program, machine, map) = (self.program, self.program.machine, self.map());
        let (start, end) = (map.after_lead(control.address), map.end(control.end()));
        let aimed_at = |target: u64| match control.flow {
            Flow::OffsetJump => machine.short_jump(start, target),
            _ => machine.refit(
                program.texts[program.units[program.unit_at(control.address)].text]
                    .word(control.address)?,
                start,
                target,
            ),
        };
        let mut words = Vec::new();
        match route {
            Route::Short(aim) => words.push(aimed_at(aim.address(map)).ok_or(OUT_OF_REACH)?),
            Route::Long { pair, .. } => {
                let jump = start + lead_in(control);
                if jump > start {
                    words.push(aimed_at(jump).ok_or(OUT_OF_REACH)?);
                    words.push(machine.short_jump(jump - WORD, end).ok_or(OUT_OF_REACH)?);
                }
                words.extend(machine.far_jump(
                    pair,
                    jump,
                    map.start(control.target().ok_or(OUT_OF_REACH)?),
                )?);
            }
        }
        // Nothing reaches these: they follow a jump that is shorter than its room.
        words.resize(((end - start) / WORD) as usize, machine.no_op);
        Ok(words)
    }

    /// A jump by the shortest means, at a point where the registers of `live` matter.
    fn jump(
        &mut self,
        analysis: &Analysis,
        from: u64,
        to: u64,
        live: impl Fn() -> Scalars,
    ) -> Option<Vec<u32>> {
        let machine = self.program.machine;
        if let Some(word) = machine.short_jump(from, to) {
            return Some(vec![word]);
        }
        if machine.far_jump_harms(&live) {
            return None;
        }
        // A pair that nothing uses needs no wait, and no liveness to be found.
        let mut pair = analysis
            .unused_scalars(2, Scalars::NONE)
            .or_else(|| analysis.borrow_scalars(2, live(), Scalars::NONE))?;
        self.demands.push((self.program.unit_at(analysis.unit.start), pair.demand));
        // Nothing is in flight at a kernel's entry, which is all that jumps out of the new segment.
        pair.needs_drain &= from < self.annex.start;
        machine.far_jump(pair, from, to).ok()
    }

    fn link_porches(&mut self, whole: &'p Whole<'p>, obstacles: &mut Vec<Obstacle>) {
        let (program, edits) = (self.program, self.edits);
        for porch in self.porches.clone() {
            let edit = &edits.list[porch.edit];
            let unit = &program.units[program.unit_at(edit.address)];
            let arguments = || Scalars::range(0, program.most_user_scalars(unit));
            match self.jump(
                &whole.analyse(unit),
                porch.address + edit.size(),
                edit.address,
                arguments,
            ) {
                Some(jump) => self.links.push((porch.address, [edits.words(edit), &jump].concat())),
                None => obstacles.push(Obstacle::new(edit.address, OUT_OF_REACH)),
            }
        }
    }

    fn link_forwarding(&mut self, whole: &'p Whole<'p>, failure: &mut Failure) {
        let program = self.program;
        let unit_of =
            |&(function, _): &(usize, u64)| program.unit_at(program.functions[function].start);
        let mut forwarded = std::mem::take(&mut self.forwarded);
        for group in forwarded.chunk_by_mut(|a, b| unit_of(a) == unit_of(b)) {
            let unit = unit_of(&group[0]);
            let analysis = whole.analyse(&program.units[unit]);
            for (function, room) in group {
                let start = program.functions[*function].start;
                let jump = self.jump(&analysis, start, self.map().start(start), || {
                    analysis.live_before(start)
                });
                match jump.filter(|words| words.len() as u64 * WORD <= *room) {
                    Some(words) => {
                        *room = words.len() as u64 * WORD;
                        self.links.push((start, words));
                    }
                    None => {
                        failure.obstacles.push(Obstacle::new(
                            start,
                            "the function must move far, and can leave no jump",
                        ));
                        failure.stuck.push(unit);
                    }
                }
            }
        }
        self.forwarded = forwarded;
    }
}
