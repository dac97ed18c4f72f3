//! Finds room for a list of edits, and keeps every branch and address true.
//!
//! 1. An edit that keeps its size is made where it stands.
//! 2. A function that ends in enough reserved room gets trampolines there ([`move_into_room`]).
//! 3. Any other is laid out again with its edits inline, and moved if it no longer fits.

mod arrange;
mod body;
mod edit;
mod jumps;
mod link;
mod map;
mod paint;
mod room;
mod space;

use std::ops::Range;

use gfxpatch_isa::{File, Register};

use crate::analysis::{Scratch, Whole};
use crate::code::{Kind, Program};
use crate::machine::{Reason, WORD};
use arrange::Arranger;
use body::Body;
pub use edit::Edits;
pub use map::AddressMap;
use map::Piece;
pub use room::{may_fit_in_room, move_into_room};

/// An instruction that stands in the way of placement.
pub struct Obstacle {
    pub address: u64,
    pub reason: Reason,
}

impl Obstacle {
    fn new(address: u64, reason: impl Into<Reason>) -> Self {
        Self { address, reason: reason.into() }
    }
}

/// What is to be placed.
pub struct Request<'p> {
    pub whole: &'p Whole<'p>,
    pub edits: &'p Edits,
    /// The units whose edits hold branches of their own, in order. They stay where they are.
    pub detoured: &'p [usize],
    /// Where a new executable segment would start. Aligned for a kernel.
    pub annex_start: u64,
}

/// The new place of all code.
pub struct Placement<'p> {
    program: &'p Program<'p>,
    edits: &'p Edits,
    /// One for each unit.
    bodies: Vec<Body>,
    pieces: Vec<Piece>,
    /// Words that depend on the final addresses, by their new address.
    links: Vec<(u64, Vec<u32>)>,
    /// The device functions that left a jump at their address, and that jump's size.
    pub forwarded: Vec<(usize, u64)>,
    /// The new segment with its end padding. Empty if all fits in the old ones.
    pub annex: Range<u64>,
    /// The units that borrowed scalar registers, and how many their kernels must count.
    pub scalars_needed: Vec<(usize, u16)>,
}

impl<'p> Request<'p> {
    pub fn place(&self) -> Result<Placement<'p>, Vec<Obstacle>> {
        let program = self.whole.program;
        let mut wide = vec![false; program.builders.len()];
        // A longer constant changes the layout, which may overflow others. The second retry
        // therefore widens all that it can.
        for widens_all in [false, true] {
            let placement = self.attempt(&wide)?;
            let narrow = match placement.link(self.whole, &wide) {
                Ok(placement) => return Ok(placement),
                Err(link::Failure::Obstacles(obstacles)) => return Err(obstacles),
                Err(link::Failure::Narrow(narrow)) => narrow,
            };
            let chosen = if widens_all { (0..wide.len()).collect() } else { narrow };
            for (index, unit) in program.units.iter().enumerate() {
                let builders =
                    crate::code::within(&chosen, unit.range(), |&at| program.builders[at].address);
                if !builders.is_empty() && !self.is_fixed(index) {
                    chosen[builders].iter().for_each(|&builder| wide[builder] = true);
                }
            }
        }
        self.attempt(&wide)?
            .link(self.whole, &wide)
            .map_err(|failure| failure.into_obstacles(program))
    }

    fn is_fixed(&self, unit: usize) -> bool {
        self.detoured.binary_search(&unit).is_ok()
            || self.whole.analyse(&self.whole.program.units[unit]).pinned().is_some()
    }

    fn attempt(&self, wide: &[bool]) -> Result<Placement<'p>, Vec<Obstacle>> {
        let Self { whole, edits, annex_start, .. } = *self;
        let (program, machine) = (whole.program, whole.program.machine);
        let (mut bodies, mut obstacles, mut scalars_needed) = (Vec::new(), Vec::new(), Vec::new());
        let mut pieces = Vec::with_capacity(2 * (edits.list.len() + program.functions.len()));
        for (index, unit) in program.units.iter().enumerate() {
            let analysis = whole.analyse(unit);
            let resizing =
                || edits.list[edits.within(unit.range())].iter().filter(|edit| edit.resizes());
            if let Some(why) = resizing().next().and_then(|_| analysis.pinned()) {
                let reason = format!("the patch needs room, and the function cannot move: {why}");
                obstacles
                    .extend(resizing().map(|edit| Obstacle::new(edit.address, reason.clone())));
                continue;
            }
            match Body::lay_out(&analysis, edits, wide, &mut pieces) {
                Ok(body) => bodies.push(body),
                Err(found) => obstacles.extend(found),
            }
            scalars_needed.extend(analysis.scalars_needed().map(|count| (index, count)));
        }
        if !obstacles.is_empty() {
            return Err(obstacles);
        }
        let register = Register { file: File::Scalar, index: 0, count: 2, half: None };
        let longest = machine.far_jump(Scratch { register, needs_drain: true }, 0, 0);
        let jump_size = longest.map_or(1, |words| words.len() as u64) * WORD;
        let is_fixed = &|unit| self.is_fixed(unit);
        let arranged = Arranger { program, pieces: &pieces, is_fixed, jump_size, annex_start }
            .arrange(&mut bodies);
        for body in &bodies {
            for piece in &mut pieces[body.pieces.clone()] {
                piece.new = piece.new.wrapping_add(body.shift);
            }
        }
        let annex = match arranged.annex_end {
            end if end == annex_start => end..end,
            end => annex_start..end.next_multiple_of(machine.line) + machine.end_padding,
        };
        let (links, forwarded) = (Vec::new(), arranged.forwarded);
        Ok(Placement { program, edits, bodies, pieces, links, forwarded, annex, scalars_needed })
    }
}

impl Placement<'_> {
    pub fn map(&self) -> AddressMap<'_> {
        AddressMap(&self.pieces)
    }

    /// What an address becomes where it is held as a value. A device function keeps its own.
    pub fn pointer(&self, old: u64) -> u64 {
        let function = self.program.function_at(old).map(|index| &self.program.functions[index]);
        match function {
            Some(function) if function.kind == Kind::Device && function.start == old => old,
            Some(_) => self.map().start(old),
            None => old,
        }
    }

    /// Whether any instruction has a new address.
    pub fn moves_code(&self) -> bool {
        self.bodies.iter().any(Body::is_rewritten)
    }

    pub fn relaxed_branches(&self) -> usize {
        self.bodies.iter().map(|body| body.relaxed.len()).sum()
    }

    pub fn moved_functions(&self) -> usize {
        let units = self.program.units.iter().zip(&self.bodies);
        let moved = units.map(|(unit, body)| {
            let map = AddressMap(&self.pieces[body.pieces.clone()]);
            self.program
                .members(unit)
                .iter()
                .filter(|member| map.start(member.start) != member.start)
                .count()
        });
        moved.sum()
    }
}
