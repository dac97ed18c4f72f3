//! Tries layouts until one works.

use gfxpatch_object::Descriptor;

use super::arrange::Arranger;
use super::body::{Body, is_fixed};
use super::link::Links;
use super::trampoline::{Trampoline, fit_in_room};
use super::{Edits, Failure, Layout, Obstacle};
use crate::analysis::ModuleAnalyses;
use crate::budget::Budget;
use crate::ir::within;

/// What is to be placed.
pub struct Request<'p> {
    pub budget: &'p Budget,
    pub module: &'p ModuleAnalyses<'p>,
    /// One for each group.
    pub edits: &'p [Edits],
    /// Where a new executable segment would start. Aligned for a kernel.
    pub segment_start: u64,
}

impl<'p> Request<'p> {
    pub fn place(&self) -> Result<Layout<'p>, Failure> {
        let program = self.module.program;
        // Which PC-relative addresses get long constants, and which groups make way for trampolines.
        let mut wide = vec![false; program.pc_relatives.len()];
        let mut evicted = vec![false; program.groups.len()];
        // A longer constant changes the layout, which may overflow others. So the second round
        // widens all that can be.
        for widens_all in [false, true] {
            match self.attempt(&wide, &evicted) {
                Err(Failure { narrow, .. }) if !narrow.is_empty() => {
                    for index in if widens_all { Vec::from_iter(0..wide.len()) } else { narrow } {
                        let group = program.group_at(program.pc_relatives[index].address);
                        wide[index] = !is_fixed(&program.groups[group], &self.edits[group]);
                    }
                }
                Err(Failure { unplaced, .. }) if !unplaced.is_empty() => {
                    self.evict_around(&unplaced, &mut evicted)
                }
                other => return other,
            }
        }
        self.attempt(&wide, &evicted)
    }

    /// Moves the device functions near these sites, where that frees more than their jumps take.
    fn evict_around(&self, sites: &[u64], evicted: &mut [bool]) {
        let (groups, machine, mut done) =
            (&self.module.program.groups, self.module.program.machine, 0);
        let (near, least) = (machine.reach() as u64 / 4 * 3, 3 * machine.far_jump_size(true));
        for site in sites {
            let around =
                within(groups, site.saturating_sub(near)..site + near, |group| group.start);
            for index in around.start.saturating_sub(1).max(done)..around.end {
                evicted[index] = groups[index].end - groups[index].start >= least;
            }
            done = around.end;
        }
    }

    fn attempt(&self, wide: &[bool], evicted: &[bool]) -> Result<Layout<'p>, Failure> {
        let Self { budget, module, edits, segment_start } = *self;
        let (program, machine) = (module.program, module.program.machine);
        let lay_out = |at: usize| Body::new(&module.analyse(&program.groups[at]), &edits[at], wide);
        let mut obstacles = Vec::new();
        let all: Vec<_> = program.in_shards(budget, |it| it.map(lay_out).collect(), Vec::extend);
        let mut bodies = Vec::from_iter(
            all.into_iter().filter_map(|it| it.map_err(|it| obstacles.extend(it)).ok()),
        );
        if !obstacles.is_empty() {
            return Err(Failure { obstacles, ..Failure::default() });
        }
        let (mut trampolines, mut detoured) = (Vec::new(), Vec::new());
        for (group, edits) in program.groups.iter().zip(edits).filter(|it| it.1.is_out_of_line) {
            match fit_in_room(program, group, edits) {
                Some(in_room) => trampolines.extend(in_room),
                None => detoured.extend(edits.list.iter().filter(|edit| edit.resizes())),
            }
        }
        let (prologues, detoured): (Vec<_>, Vec<_>) =
            detoured.into_iter().partition(|edit| edit.old_size() == 0);
        let mut arranged =
            Arranger { program, evicted, segment_start }.arrange(&mut bodies, &detoured);
        if !arranged.unplaced.is_empty() {
            let obstacles = arranged.unplaced.iter().map(|&site| self.no_space(site)).collect();
            return Err(Failure { obstacles, unplaced: arranged.unplaced, ..Failure::default() });
        }
        let entry_thunks = Vec::from_iter(prologues.into_iter().cloned().map(|edit| {
            let size = edit.size() + machine.far_jump_size(false);
            let address = arranged.take_from_segment(size, Descriptor::ENTRY_ALIGNMENT);
            Trampoline { edit, address }
        }));
        let segment = match arranged.segment_end {
            end if end == segment_start => end..end,
            end => segment_start..end.next_multiple_of(machine.line) + machine.end_padding,
        };
        trampolines.append(&mut arranged.trampolines);
        let links = Links::default();
        let layout = Layout { program, edits, bodies, trampolines, entry_thunks, segment, links };
        Ok(Layout { links: layout.link(module, wide, &arranged.forwarded, budget)?, ..layout })
    }

    fn no_space(&self, site: u64) -> Obstacle {
        let program = self.module.program;
        let why = program.groups[program.group_at(site)].pinned;
        let why = why.unwrap_or("it can leave no jump at its address");
        let what = "no space for a trampoline is in reach, and the function cannot move";
        Obstacle::new(site, format!("{what}: {why}"))
    }
}
