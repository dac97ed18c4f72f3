//! Tries layouts until one works.

use std::ops::Range;

use gfxpatch_object::Descriptor;

use super::arrange::Arranger;
use super::body::{Body, GroupLayout};
use super::link::Shortfall;
use super::map::Piece;
use super::trampoline::{Trampoline, fit_in_room};
use super::{Edits, Failure, Layout, Obstacle};
use crate::analysis::ModuleAnalyses;
use crate::budget::Budget;
use crate::ir::within;

/// What is to be placed.
pub struct Request<'p> {
    pub budget: &'p Budget,
    pub module: &'p ModuleAnalyses<'p>,
    pub edits: &'p Edits,
    /// The groups that stay as they are and get trampolines, in order. Their edits rely on nothing
    /// outside themselves.
    pub out_of_line: &'p [usize],
    /// Where a new executable segment would start. Aligned for a kernel.
    pub segment_start: u64,
}

/// What earlier attempts have shown to be needed.
struct Relaxation {
    /// For each PC-relative address, whether it gets long constants.
    wide: Vec<bool>,
    /// For each group, whether it makes way for trampolines.
    evicted: Vec<bool>,
}

/// Some groups, laid out where they stand.
#[derive(Default)]
struct ShardLayout {
    bodies: Vec<Body>,
    pieces: Vec<Vec<Piece>>,
    /// Those in reserved room.
    trampolines: Vec<Trampoline>,
    /// The edits that need a trampoline elsewhere.
    detoured: Vec<usize>,
    obstacles: Vec<Obstacle>,
}

impl ShardLayout {
    fn append(&mut self, later: Self) {
        self.bodies.extend(later.bodies);
        self.pieces.extend(later.pieces);
        self.trampolines.extend(later.trampolines);
        self.detoured.extend(later.detoured);
        self.obstacles.extend(later.obstacles);
    }
}

impl<'p> Request<'p> {
    pub fn place(&self) -> Result<Layout<'p>, Failure> {
        let program = self.module.program;
        let mut relaxation = Relaxation {
            wide: vec![false; program.pc_relatives.len()],
            evicted: vec![false; program.groups.len()],
        };
        // A longer constant changes the layout, which may overflow others. So the second round
        // widens all that can be.
        for widens_all in [false, true] {
            match self.attempt(&relaxation) {
                Err(Shortfall::Narrow(_)) if widens_all => {
                    self.widen(&Vec::from_iter(0..relaxation.wide.len()), &mut relaxation)
                }
                Err(Shortfall::Narrow(pc_relatives)) => self.widen(&pc_relatives, &mut relaxation),
                Err(Shortfall::Unplaced(edits)) => self.evict_around(&edits, &mut relaxation),
                Err(Shortfall::Failed(failure)) => return Err(failure),
                Ok(layout) => return Ok(layout),
            }
        }
        self.attempt(&relaxation).map_err(|shortfall| self.explain(shortfall))
    }

    fn is_out_of_line(&self, group: usize) -> bool {
        self.out_of_line.binary_search(&group).is_ok()
    }

    fn is_fixed(&self, group: usize) -> bool {
        self.is_out_of_line(group)
            || self.module.analyse(&self.module.program.groups[group]).pinned().is_some()
    }

    fn widen(&self, pc_relatives: &[usize], relaxation: &mut Relaxation) {
        let program = self.module.program;
        let group_of =
            |pc_relative: &usize| program.group_at(program.pc_relatives[*pc_relative].address);
        for batch in pc_relatives
            .chunk_by(|a, b| group_of(a) == group_of(b))
            .filter(|batch| !self.is_fixed(group_of(&batch[0])))
        {
            batch.iter().for_each(|&pc_relative| relaxation.wide[pc_relative] = true);
        }
    }

    /// Moves the device functions near these edits, where that frees more than their jumps take.
    fn evict_around(&self, edits: &[usize], relaxation: &mut Relaxation) {
        let program = self.module.program;
        let (near, least) =
            (program.machine.reach() as u64 / 4 * 3, 3 * program.machine.far_jump_size(true));
        let mut done = 0;
        for address in edits.iter().map(|&edit| self.edits.list[edit].address) {
            let groups =
                within(&program.groups, address.saturating_sub(near)..address + near, |group| {
                    group.start
                });
            let before = groups.start.saturating_sub(1);
            for index in before.max(done)..groups.end {
                relaxation.evicted[index] =
                    program.groups[index].end - program.groups[index].start >= least;
            }
            done = groups.end;
        }
    }

    fn explain(&self, shortfall: Shortfall) -> Failure {
        let program = self.module.program;
        let mut stuck = Vec::new();
        let obstacles: Vec<_> = match shortfall {
            Shortfall::Failed(failure) => return failure,
            Shortfall::Narrow(pc_relatives) => {
                // Where such a group stays, so does its distance to all data and device functions.
                let groups = pc_relatives
                    .iter()
                    .map(|&it| program.group_at(program.pc_relatives[it].address));
                stuck.extend(groups.filter(|&group| !self.is_fixed(group)));
                let reason = "the address that this builds needs a longer constant, for which there is no room";
                pc_relatives
                    .iter()
                    .map(|&pc_relative| {
                        Obstacle::new(program.pc_relatives[pc_relative].address, reason)
                    })
                    .collect()
            }
            Shortfall::Unplaced(edits) => {
                let addresses: Vec<_> =
                    edits.iter().map(|&edit| self.edits.list[edit].address).collect();
                let by_group =
                    addresses.chunk_by(|&a, &b| program.group_at(a) == program.group_at(b));
                let explain = |batch: &[u64]| {
                    let pinned =
                        self.module.analyse(&program.groups[program.group_at(batch[0])]).pinned();
                    let why = pinned.unwrap_or("it can leave no jump at its address");
                    let reason = format!(
                        "no space for a trampoline is in reach, and the function cannot move: {why}"
                    );
                    Vec::from_iter(
                        batch.iter().map(|&address| Obstacle::new(address, reason.clone())),
                    )
                };
                by_group.flat_map(explain).collect()
            }
        };
        Failure { obstacles, stuck }
    }

    fn lay_out(&self, shard: usize, groups: Range<usize>, relaxation: &Relaxation) -> ShardLayout {
        let (module, edits, program) = (self.module, self.edits, self.module.program);
        let own = &program.groups[groups.clone()];
        let code =
            own.first().zip(own.last()).map_or(0..0, |(first, last)| first.start..last.limit);
        let functions = within(&program.functions, code.clone(), |function| function.start);
        let mut edits_left = edits.within(code);
        let mut pieces = Vec::with_capacity(2 * (edits_left.len() + functions.len()));
        let (mut bodies, mut obstacles) = (Vec::with_capacity(own.len()), Vec::new());
        let (mut trampolines, mut detoured, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        for (index, group) in groups.zip(own) {
            let (analysis, is_out_of_line) = (&module.analyse(group), self.is_out_of_line(index));
            let first = edits_left.start;
            edits_left.start +=
                within(&edits.list[edits_left.clone()], group.range(), |it| it.address).end;
            let own_edits = first..edits_left.start;
            let layout =
                GroupLayout { analysis, edits, own_edits, wide: &relaxation.wide, is_out_of_line };
            match layout.lay_out(shard, &mut pieces, &mut buffer) {
                Ok(body) if body.resized && body.routes.is_some() && self.is_fixed(index) => {
                    let jumps =
                        &edits.rejumps[within(&edits.rejumps, group.range(), |&address| address)];
                    let reason = "the jump needs more room, and its function cannot move";
                    obstacles.extend(jumps.iter().map(|&address| Obstacle::new(address, reason)));
                }
                Ok(body) => bodies.push(body),
                Err(obstacle) => obstacles.push(obstacle),
            }
            if is_out_of_line {
                match fit_in_room(program, group, edits) {
                    Some(in_room) => trampolines.extend(in_room),
                    None => detoured.extend(edits.resizing(group.range())),
                }
            }
        }
        ShardLayout { bodies, pieces: vec![pieces], trampolines, detoured, obstacles }
    }

    fn attempt(&self, relaxation: &Relaxation) -> Result<Layout<'p>, Shortfall> {
        let Self { budget, module, edits, segment_start, .. } = *self;
        let (program, machine) = (module.program, module.program.machine);
        let shards = Vec::from_iter(program.shards(budget).into_iter().enumerate());
        let lay_out =
            |(shard, groups): &(_, Range<_>)| self.lay_out(*shard, groups.clone(), relaxation);
        let ShardLayout { mut bodies, pieces, mut trampolines, detoured, obstacles } =
            budget.joined(&shards, lay_out, ShardLayout::append);
        if bodies.len() < program.groups.len() {
            return Err(Shortfall::Failed(obstacles.into()));
        }

        let (prologues, detoured): (Vec<_>, Vec<_>) =
            detoured.into_iter().partition(|&edit| edits.list[edit].old_size() == 0);
        let fixed =
            |(_, groups): &(_, Range<_>)| groups.clone().map(|at| self.is_fixed(at)).collect();
        let find_fixed = &|| budget.joined(&shards, fixed, Vec::extend);
        let evicted = &relaxation.evicted[..];
        let arranger =
            Arranger { program, edits, pieces: &pieces, find_fixed, evicted, segment_start };
        let mut arranged = arranger.arrange(&mut bodies, &detoured);
        if !arranged.unplaced.is_empty() {
            return Err(Shortfall::Unplaced(arranged.unplaced));
        }
        let entry_thunk = |edit: usize| {
            let size = edits.list[edit].size() + machine.far_jump_size(false);
            Trampoline {
                edit,
                address: arranged.take_from_segment(size, Descriptor::ENTRY_ALIGNMENT),
            }
        };
        let entry_thunks = prologues.into_iter().map(entry_thunk).collect();
        let segment = match arranged.segment_end {
            end if end == segment_start => end..end,
            end => segment_start..end.next_multiple_of(machine.line) + machine.end_padding,
        };
        trampolines.append(&mut arranged.trampolines);
        let (links, demands, forwarded) = (Vec::new(), Vec::new(), arranged.forwarded);
        let layout = Layout {
            program,
            edits,
            bodies,
            pieces,
            links,
            forwarded,
            trampolines,
            entry_thunks,
            segment,
            demands,
        };
        layout.link(module, &relaxation.wide, budget)
    }
}
