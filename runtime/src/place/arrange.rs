//! Decides where each body goes.

use std::ops::Range;

use super::body::Body;
use super::map::{AddressMap, Piece};
use super::space::Space;
use crate::code::{Ending, Kind, Program, Text, Unit};
use crate::machine::WORD;
use crate::object::Descriptor;

pub struct Arrangement {
    /// The device functions that moved, each with the room that is kept for a jump at its address.
    pub forwarded: Vec<(usize, u64)>,
    /// The end of what went to the new segment.
    pub annex_end: u64,
}

pub struct Arranger<'a> {
    pub program: &'a Program<'a>,
    pub pieces: &'a [Piece],
    /// Whether the unit with this index must stay where it is.
    pub is_fixed: &'a dyn Fn(usize) -> bool,
    /// The most that the jump to a moved function can take.
    pub jump_size: u64,
    pub annex_start: u64,
}

impl Arranger<'_> {
    /// Sets the shift of each body.
    pub fn arrange(&self, bodies: &mut [Body]) -> Arrangement {
        let units = &self.program.units;
        let mut arrangement = Arrangement { forwarded: Vec::new(), annex_end: self.annex_start };
        if units.iter().zip(&*bodies).all(|(unit, body)| self.fits_before(unit, body, unit.limit)) {
            return arrangement;
        }
        let (holes, mut moving) = self.claim(bodies, &mut arrangement.forwarded);
        moving.reverse();
        // Device functions go first and near their old address, so that a short branch reaches.
        let (kernels, functions): (Vec<_>, Vec<_>) =
            moving.into_iter().partition(|&index| self.has(&units[index], Kind::Kernel));
        let mut holes = holes;
        for (group, alignment) in [(functions, WORD), (kernels, Descriptor::ENTRY_ALIGNMENT)] {
            let mut space = Space::new(holes, alignment);
            for index in group {
                let (unit, body) = (&units[index], &mut bodies[index]);
                let start = unit.start - unit.start % alignment;
                let near = if self.has(unit, Kind::Device) { start } else { 0 };
                let address = space.take(body.end - start, near).unwrap_or_else(|| {
                    let address = arrangement.annex_end.next_multiple_of(alignment);
                    arrangement.annex_end = address + body.end - start;
                    address
                });
                body.shift = address.wrapping_sub(start);
            }
            holes = space.into_holes();
        }
        arrangement
    }

    fn has(&self, unit: &Unit, kind: Kind) -> bool {
        self.program.members(unit).iter().any(|member| member.kind == kind)
    }

    /// Code ends here at the latest, so that instruction fetch stays inside the section.
    fn usable_end(&self, text: &Text) -> u64 {
        let end = text.end().saturating_sub(self.program.machine.end_padding);
        end - end % self.program.machine.line
    }

    /// Whether a body can stay, with each device function at its old address, and end by `limit`.
    fn fits_before(&self, unit: &Unit, body: &Body, limit: u64) -> bool {
        let map = AddressMap(&self.pieces[body.pieces.clone()]);
        let mut devices =
            self.program.members(unit).iter().filter(|member| member.kind == Kind::Device);
        let limit = limit.min(self.usable_end(&self.program.texts[unit.text]).max(unit.end));
        !body.resized
            || body.end <= limit && devices.all(|member| map.start(member.start) == member.start)
    }

    /// Lets everything that keeps its address claim its bytes, from the last unit to the first.
    /// Gives the holes that remain, and the units that need one, last first.
    fn claim(
        &self,
        bodies: &[Body],
        forwarded: &mut Vec<(usize, u64)>,
    ) -> (Vec<Range<u64>>, Vec<usize>) {
        let program = self.program;
        let (mut holes, mut moving) = (Vec::new(), Vec::new());
        let mut units = program.units.iter().zip(bodies).enumerate().rev().peekable();
        for (text_index, text) in program.texts.iter().enumerate().rev() {
            let usable_end = self.usable_end(text);
            let (mut next_claim, mut lowest) = (text.end(), text.end());
            let mut claim = |range: Range<u64>, next_claim: &mut u64| {
                holes.push(range.end..usable_end.min(*next_claim));
                *next_claim = range.start;
            };
            while let Some((index, (unit, body))) =
                units.next_if(|(_, (unit, _))| unit.text == text_index)
            {
                lowest = unit.start;
                let is_free = self.has(unit, Kind::Kernel) && !self.has(unit, Kind::Device);
                let traps =
                    program.members(unit).last().is_some_and(|last| last.ending == Ending::Traps);
                if (self.is_fixed)(index) {
                    claim(unit.range(), &mut next_claim);
                } else if !body.resized && (!is_free || body.end > usable_end) {
                    claim(unit.start..if traps { unit.limit } else { unit.end }, &mut next_claim);
                } else if !is_free && self.fits_before(unit, body, next_claim) {
                    claim(unit.start..body.end, &mut next_claim);
                } else {
                    moving.push(index);
                    let members = unit.functions.clone().rev();
                    for member in members.filter(|&at| program.functions[at].kind == Kind::Device) {
                        let start = program.functions[member].start;
                        let room = self.jump_size.min(next_claim - start);
                        forwarded.push((member, room));
                        claim(start..start + room, &mut next_claim);
                    }
                }
            }
            claim(lowest..lowest, &mut next_claim);
        }
        holes.retain(|hole| !hole.is_empty());
        holes.reverse();
        forwarded.reverse();
        (holes, moving)
    }
}
