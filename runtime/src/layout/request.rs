//! Tries layouts until one works.

use std::ops::Range;

use gfxpatch_object::Descriptor;

use super::arrange::Arranger;
use super::body::{Body, Layout};
use super::link::Shortfall;
use super::map::Piece;
use super::trampoline::{Trampoline, fit_in_room};
use super::{Edits, Failure, Obstacle, Placement};
use crate::analysis::Whole;
use crate::budget::Budget;
use crate::ir::within;

/// What is to be placed.
pub struct Request<'p> {
    pub budget: &'p Budget,
    pub whole: &'p Whole<'p>,
    pub edits: &'p Edits,
    /// The units that stay as they are and get trampolines, in order. Their edits rely on nothing
    /// outside themselves.
    pub out_of_line: &'p [usize],
    /// Where a new executable segment would start. Aligned for a kernel.
    pub annex_start: u64,
}

/// What earlier attempts have shown to be needed.
struct Lessons {
    /// For each builder, whether it gets long constants.
    wide: Vec<bool>,
    /// For each unit, whether it makes way for trampolines.
    evicted: Vec<bool>,
}

/// Some units, laid out where they stand.
#[derive(Default)]
struct Drafts {
    bodies: Vec<Body>,
    pieces: Vec<Vec<Piece>>,
    /// Those in reserved room.
    trampolines: Vec<Trampoline>,
    /// The edits that need a trampoline elsewhere.
    detoured: Vec<usize>,
    obstacles: Vec<Obstacle>,
}

impl Drafts {
    fn append(&mut self, later: Self) {
        self.bodies.extend(later.bodies);
        self.pieces.extend(later.pieces);
        self.trampolines.extend(later.trampolines);
        self.detoured.extend(later.detoured);
        self.obstacles.extend(later.obstacles);
    }
}

impl<'p> Request<'p> {
    pub fn place(&self) -> Result<Placement<'p>, Failure> {
        let program = self.whole.program;
        let mut lessons = Lessons {
            wide: vec![false; program.builders.len()],
            evicted: vec![false; program.units.len()],
        };
        // A longer constant changes the layout, which may overflow others. So the second lesson is
        // to widen all that can be.
        for widens_all in [false, true] {
            match self.attempt(&lessons) {
                Err(Shortfall::Narrow(_)) if widens_all => {
                    self.widen(&Vec::from_iter(0..lessons.wide.len()), &mut lessons)
                }
                Err(Shortfall::Narrow(builders)) => self.widen(&builders, &mut lessons),
                Err(Shortfall::Homeless(edits)) => self.evict_around(&edits, &mut lessons),
                Err(Shortfall::Failed(failure)) => return Err(failure),
                Ok(placement) => return Ok(placement),
            }
        }
        self.attempt(&lessons).map_err(|shortfall| self.explain(shortfall))
    }

    fn is_out_of_line(&self, unit: usize) -> bool {
        self.out_of_line.binary_search(&unit).is_ok()
    }

    fn is_fixed(&self, unit: usize) -> bool {
        self.is_out_of_line(unit)
            || self.whole.analyse(&self.whole.program.units[unit]).pinned().is_some()
    }

    fn widen(&self, builders: &[usize], lessons: &mut Lessons) {
        let program = self.whole.program;
        let unit_of = |builder: &usize| program.unit_at(program.builders[*builder].address);
        for group in builders
            .chunk_by(|a, b| unit_of(a) == unit_of(b))
            .filter(|group| !self.is_fixed(unit_of(&group[0])))
        {
            group.iter().for_each(|&builder| lessons.wide[builder] = true);
        }
    }

    /// Moves the device functions near these edits, where that frees more than their jumps take.
    fn evict_around(&self, edits: &[usize], lessons: &mut Lessons) {
        let program = self.whole.program;
        let (near, least) =
            (program.machine.reach() as u64 / 4 * 3, 3 * program.machine.far_jump_size(true));
        let mut done = 0;
        for address in edits.iter().map(|&edit| self.edits.list[edit].address) {
            let units =
                within(&program.units, address.saturating_sub(near)..address + near, |unit| {
                    unit.start
                });
            let before = units.start.saturating_sub(1);
            for index in before.max(done)..units.end {
                lessons.evicted[index] =
                    program.units[index].end - program.units[index].start >= least;
            }
            done = units.end;
        }
    }

    fn explain(&self, shortfall: Shortfall) -> Failure {
        let program = self.whole.program;
        let mut stuck = Vec::new();
        let obstacles: Vec<_> = match shortfall {
            Shortfall::Failed(failure) => return failure,
            Shortfall::Narrow(builders) => {
                // Where such a unit stays, so does its distance to all data and device functions.
                let units =
                    builders.iter().map(|&it| program.unit_at(program.builders[it].address));
                stuck.extend(units.filter(|&unit| !self.is_fixed(unit)));
                let reason = "the address that this builds needs a longer constant, for which there is no room";
                builders
                    .iter()
                    .map(|&builder| Obstacle::new(program.builders[builder].address, reason))
                    .collect()
            }
            Shortfall::Homeless(edits) => {
                let addresses: Vec<_> =
                    edits.iter().map(|&edit| self.edits.list[edit].address).collect();
                let by_unit = addresses.chunk_by(|&a, &b| program.unit_at(a) == program.unit_at(b));
                let explain = |group: &[u64]| {
                    let pinned =
                        self.whole.analyse(&program.units[program.unit_at(group[0])]).pinned();
                    let why = pinned.unwrap_or("it can leave no jump at its address");
                    let reason = format!(
                        "no space for a trampoline is in reach, and the function cannot move: {why}"
                    );
                    Vec::from_iter(
                        group.iter().map(|&address| Obstacle::new(address, reason.clone())),
                    )
                };
                by_unit.flat_map(explain).collect()
            }
        };
        Failure { obstacles, stuck }
    }

    fn lay_out(&self, share: usize, units: Range<usize>, lessons: &Lessons) -> Drafts {
        let (whole, edits, program) = (self.whole, self.edits, self.whole.program);
        let own = &program.units[units.clone()];
        let code =
            own.first().zip(own.last()).map_or(0..0, |(first, last)| first.start..last.limit);
        let functions = within(&program.functions, code.clone(), |function| function.start);
        let mut edits_left = edits.within(code);
        let mut pieces = Vec::with_capacity(2 * (edits_left.len() + functions.len()));
        let (mut bodies, mut obstacles) = (Vec::with_capacity(own.len()), Vec::new());
        let (mut trampolines, mut detoured, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        for (index, unit) in units.zip(own) {
            let (analysis, is_out_of_line) = (&whole.analyse(unit), self.is_out_of_line(index));
            let first = edits_left.start;
            edits_left.start +=
                within(&edits.list[edits_left.clone()], unit.range(), |it| it.address).end;
            let own_edits = first..edits_left.start;
            let layout = Layout { analysis, edits, own_edits, wide: &lessons.wide, is_out_of_line };
            match layout.lay_out(share, &mut pieces, &mut buffer) {
                Ok(body) if body.resized && body.routes.is_some() && self.is_fixed(index) => {
                    let jumps =
                        &edits.rejumps[within(&edits.rejumps, unit.range(), |&address| address)];
                    let reason = "the jump needs more room, and its function cannot move";
                    obstacles.extend(jumps.iter().map(|&address| Obstacle::new(address, reason)));
                }
                Ok(body) => bodies.push(body),
                Err(obstacle) => obstacles.push(obstacle),
            }
            if is_out_of_line {
                match fit_in_room(program, unit, edits) {
                    Some(in_room) => trampolines.extend(in_room),
                    None => detoured.extend(edits.resizing(unit.range())),
                }
            }
        }
        Drafts { bodies, pieces: vec![pieces], trampolines, detoured, obstacles }
    }

    fn attempt(&self, lessons: &Lessons) -> Result<Placement<'p>, Shortfall> {
        let Self { budget, whole, edits, annex_start, .. } = *self;
        let (program, machine) = (whole.program, whole.program.machine);
        let shares = Vec::from_iter(program.shares(budget).into_iter().enumerate());
        let lay_out = |(share, units): &(_, Range<_>)| self.lay_out(*share, units.clone(), lessons);
        let Drafts { mut bodies, pieces, mut trampolines, detoured, obstacles } =
            budget.joined(&shares, lay_out, Drafts::append);
        if bodies.len() < program.units.len() {
            return Err(Shortfall::Failed(obstacles.into()));
        }

        let (prologues, detoured): (Vec<_>, Vec<_>) =
            detoured.into_iter().partition(|&edit| edits.list[edit].old_size() == 0);
        let fixed =
            |(_, units): &(_, Range<_>)| units.clone().map(|at| self.is_fixed(at)).collect();
        let find_fixed = &|| budget.joined(&shares, fixed, Vec::extend);
        let evicted = &lessons.evicted[..];
        let arranger =
            Arranger { program, edits, pieces: &pieces, find_fixed, evicted, annex_start };
        let mut arranged = arranger.arrange(&mut bodies, &detoured);
        if !arranged.homeless.is_empty() {
            return Err(Shortfall::Homeless(arranged.homeless));
        }
        let porch = |edit: usize| {
            let size = edits.list[edit].size() + machine.far_jump_size(false);
            Trampoline {
                edit,
                address: arranged.take_from_annex(size, Descriptor::ENTRY_ALIGNMENT),
            }
        };
        let porches = prologues.into_iter().map(porch).collect();
        let annex = match arranged.annex_end {
            end if end == annex_start => end..end,
            end => annex_start..end.next_multiple_of(machine.line) + machine.end_padding,
        };
        trampolines.append(&mut arranged.trampolines);
        let (links, demands, forwarded) = (Vec::new(), Vec::new(), arranged.forwarded);
        let placement = Placement {
            program,
            edits,
            bodies,
            pieces,
            links,
            forwarded,
            trampolines,
            porches,
            annex,
            demands,
        };
        placement.link(whole, &lessons.wide, budget)
    }
}
