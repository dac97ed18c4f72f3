//! The jumps that lead into a function: from its old address, or from a prologue that lies apart.

use gfxpatch_targets::machine::{SgprSet, WORD};

use super::Layout;
use super::link::{Links, OUT_OF_REACH};
use super::trampoline::Trampoline;
use crate::analysis::{Analysis, ModuleAnalyses};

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
        let program = self.program;
        for &Trampoline { ref edit, address } in &self.entry_thunks {
            let group = &program.groups[program.group_at(edit.address)];
            let (analysis, arguments) =
                (module.analyse(group), SgprSet::range(0, group.user_scalars));
            let way = (address + edit.size(), edit.address);
            // The others hold nothing yet, but one that is never read is the safer choice.
            let live = || arguments | analysis.live_before(edit.address);
            let jump = self.jump(&analysis, way, live, links);
            match jump.or_else(|| self.jump(&analysis, way, || arguments, links)) {
                Some(jump) => links.words.push((address, [&edit.words, &jump[..]].concat())),
                None => links.refuse(edit.address, OUT_OF_REACH),
            }
        }
    }

    /// Leaves a jump for each of a group's `moved` functions, in the room that was kept for it.
    pub(super) fn link_forwarding(
        &self,
        module: &'p ModuleAnalyses<'p>,
        group: usize,
        moved: &[(u64, u64)],
        links: &mut Links,
    ) {
        let analysis = &module.analyse(&self.program.groups[group]);
        for &(start, room) in moved {
            let way = (start, self.bodies[group].map.start(start));
            let jump = self.jump(analysis, way, || analysis.live_before(start), links);
            match jump.filter(|words| words.len() as u64 * WORD <= room) {
                Some(words) => {
                    links.forwarded.push((start, words.len() as u64 * WORD));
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
