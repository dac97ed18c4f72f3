//! The jumps that lead into a function: from its old address, or from a prologue that lies apart.

use std::ops::Range;

use gfxpatch_targets::machine::{SgprSet, WORD};

use super::Layout;
use super::link::{Links, OUT_OF_REACH};
use crate::analysis::{Analysis, ModuleAnalyses};
use crate::budget::Budget;

impl<'p> Layout<'p> {
    /// A jump by the shortest means, at a point where the registers of `live` matter.
    fn jump(
        &self,
        analysis: &Analysis,
        (from, to): (u64, u64),
        live: impl Fn() -> SgprSet,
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
            .unused_sgprs(2, SgprSet::NONE)
            .or_else(|| analysis.borrow_sgprs(2, &live, SgprSet::NONE))?;
        links.demands.push((self.program.group_at(analysis.group.start), pair.demand));
        // Nothing is in flight at a kernel's entry, which is all that jumps out of the new segment.
        pair.needs_drain &= from < self.segment.start;
        machine.far_jump(pair.register, pair.needs_drain, from, to).ok()
    }

    pub(super) fn link_entry_thunks(&self, module: &'p ModuleAnalyses<'p>, links: &mut Links) {
        let (program, edits) = (self.program, self.edits);
        for entry_thunk in &self.entry_thunks {
            let edit = &edits.list[entry_thunk.edit];
            let group = &program.groups[program.group_at(edit.address)];
            let (analysis, arguments) =
                (module.analyse(group), SgprSet::range(0, group.user_scalars));
            let way = (entry_thunk.address + edit.size(), edit.address);
            // The others hold nothing yet, but one that is never read is the safer choice.
            let live = || arguments | analysis.live_before(edit.address);
            let jump = self.jump(&analysis, way, live, links);
            match jump.or_else(|| self.jump(&analysis, way, || arguments, links)) {
                Some(jump) => {
                    links.words.push((entry_thunk.address, [edits.words(edit), &jump].concat()))
                }
                None => links.refuse(edit.address, OUT_OF_REACH),
            }
        }
    }

    pub(super) fn link_forwarding(&self, module: &'p ModuleAnalyses<'p>, budget: &Budget) -> Links {
        let program = self.program;
        let start = |&(function, _): &(usize, u64)| program.functions[function].start;
        let is_far = |at| program.machine.short_jump(at, self.start(at)).is_none();
        if budget.has_spare_thread() && self.forwarded.iter().map(start).any(is_far) {
            module.survey_sgprs(budget);
        }
        let forward = |groups: &Range<usize>| {
            let mut links = Links::default();
            let first = program.groups.get(groups.start).map_or(0, |group| group.functions.start);
            let mut rest = &self.forwarded[self.forwarded.partition_point(|it| it.0 < first)..];
            for index in groups.clone() {
                let end = program.groups[index].functions.end;
                let own;
                (own, rest) = rest.split_at(rest.iter().take_while(|it| it.0 < end).count());
                if !own.is_empty() {
                    self.forward(&module.analyse(&program.groups[index]), index, own, &mut links);
                }
            }
            links
        };
        match self.forwarded.is_empty() {
            true => Links::default(),
            false => budget.joined(&program.shards(budget), forward, Links::append),
        }
    }

    /// Leaves a jump for each of a group's `functions`, in the room that was kept for it.
    fn forward(
        &self,
        analysis: &Analysis,
        group: usize,
        functions: &[(usize, u64)],
        links: &mut Links,
    ) {
        for &(function, room) in functions {
            let start = self.program.functions[function].start;
            let way = (start, self.map_of(group).start(start));
            let jump = self.jump(analysis, way, || analysis.live_before(start), links);
            match jump.filter(|words| words.len() as u64 * WORD <= room) {
                Some(words) => {
                    links.forwarded.push((function, words.len() as u64 * WORD));
                    links.words.push((start, words));
                }
                None => {
                    links.refuse(start, "the function must move far, and can leave no jump");
                    links.failure.stuck.push(group);
                }
            }
        }
    }
}
