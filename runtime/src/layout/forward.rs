//! The jumps that lead into a function: from its old address, or from a prologue that lies apart.

use std::ops::Range;

use gfxpatch_targets::machine::{Scalars, WORD};

use super::Placement;
use super::link::{Links, OUT_OF_REACH};
use crate::analysis::{Analysis, Whole};
use crate::budget::Budget;

impl<'p> Placement<'p> {
    /// A jump by the shortest means, at a point where the registers of `live` matter.
    fn jump(
        &self,
        analysis: &Analysis,
        (from, to): (u64, u64),
        live: impl Fn() -> Scalars,
        links: &mut Links,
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
            .or_else(|| analysis.borrow_scalars(2, &live, Scalars::NONE))?;
        links.demands.push((self.program.unit_at(analysis.unit.start), pair.demand));
        // Nothing is in flight at a kernel's entry, which is all that jumps out of the new segment.
        pair.needs_drain &= from < self.annex.start;
        machine.far_jump(pair.register, pair.needs_drain, from, to).ok()
    }

    pub(super) fn link_porches(&self, whole: &'p Whole<'p>, links: &mut Links) {
        let (program, edits) = (self.program, self.edits);
        for porch in &self.porches {
            let edit = &edits.list[porch.edit];
            let unit = &program.units[program.unit_at(edit.address)];
            let (analysis, arguments) = (whole.analyse(unit), Scalars::range(0, unit.user_scalars));
            let way = (porch.address + edit.size(), edit.address);
            // The others hold nothing yet, but one that is never read is the safer choice.
            let live = || arguments | analysis.live_before(edit.address);
            let jump = self.jump(&analysis, way, live, links);
            match jump.or_else(|| self.jump(&analysis, way, || arguments, links)) {
                Some(jump) => {
                    links.words.push((porch.address, [edits.words(edit), &jump].concat()))
                }
                None => links.refuse(edit.address, OUT_OF_REACH),
            }
        }
    }

    pub(super) fn link_forwarding(&self, whole: &'p Whole<'p>, budget: &Budget) -> Links {
        let program = self.program;
        let start = |&(function, _): &(usize, u64)| program.functions[function].start;
        let is_far = |at| program.machine.short_jump(at, self.start(at)).is_none();
        if budget.has_spare_thread() && self.forwarded.iter().map(start).any(is_far) {
            whole.survey_scalars(budget);
        }
        let forward = |units: &Range<usize>| {
            let mut links = Links::default();
            let first = program.units.get(units.start).map_or(0, |unit| unit.functions.start);
            let mut rest = &self.forwarded[self.forwarded.partition_point(|it| it.0 < first)..];
            for index in units.clone() {
                let end = program.units[index].functions.end;
                let own;
                (own, rest) = rest.split_at(rest.iter().take_while(|it| it.0 < end).count());
                if !own.is_empty() {
                    self.forward(&whole.analyse(&program.units[index]), index, own, &mut links);
                }
            }
            links
        };
        match self.forwarded.is_empty() {
            true => Links::default(),
            false => budget.joined(&program.shares(budget), forward, Links::append),
        }
    }

    /// Leaves a jump for each of a unit's `functions`, in the room that was kept for it.
    fn forward(
        &self,
        analysis: &Analysis,
        unit: usize,
        functions: &[(usize, u64)],
        links: &mut Links,
    ) {
        for &(function, room) in functions {
            let start = self.program.functions[function].start;
            let way = (start, self.map_of(unit).start(start));
            let jump = self.jump(analysis, way, || analysis.live_before(start), links);
            match jump.filter(|words| words.len() as u64 * WORD <= room) {
                Some(words) => {
                    links.forwarded.push((function, words.len() as u64 * WORD));
                    links.words.push((start, words));
                }
                None => {
                    links.refuse(start, "the function must move far, and can leave no jump");
                    links.failure.stuck.push(unit);
                }
            }
        }
    }
}
