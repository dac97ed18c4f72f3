//! Decides where each body and each trampoline goes.

use std::cmp::Reverse;
use std::ops::Range;

use gfxpatch_object::Descriptor;
use gfxpatch_targets::machine::WORD;

use super::body::Body;
use super::space::Space;
use super::trampoline::Trampoline;
use crate::ir::{Edit, Ending, Function, FunctionGroup, Kind, Program, TextSection, merge_ranges};

#[derive(Default)]
pub struct Arrangement {
    /// The addresses of the device functions that moved, each with the room that is kept for a jump.
    pub forwarded: Vec<(u64, u64)>,
    pub trampolines: Vec<Trampoline>,
    /// The sites for whose trampolines no free space is in reach.
    pub unplaced: Vec<u64>,
    /// The end of what went to the new segment.
    pub segment_end: u64,
}

pub struct Arranger<'a> {
    pub program: &'a Program<'a>,
    /// For each group, whether it is to make way for trampolines.
    pub evicted: &'a [bool],
    pub segment_start: u64,
}

impl Arrangement {
    pub fn take_from_segment(&mut self, size: u64, alignment: u64) -> u64 {
        let address = self.segment_end.next_multiple_of(alignment);
        self.segment_end = address + size;
        address
    }
}

impl Arranger<'_> {
    /// Sets the shift of each body, and finds a trampoline for each of the `detoured` edits.
    pub fn arrange(&self, bodies: &mut [Body], detoured: &[&Edit]) -> Arrangement {
        let groups = &self.program.groups;
        let mut arrangement =
            Arrangement { segment_end: self.segment_start, ..Arrangement::default() };
        let limit =
            |group: &FunctionGroup| self.used_padding(group).map_or(group.limit, |it| it.start);
        let mut all = groups.iter().zip(&*bodies);
        if detoured.is_empty()
            && all.all(|(group, body)| self.fits_before(group, body, limit(group)))
        {
            return arrangement;
        }
        let (holes, moving) = self.claim(bodies, &mut arrangement.forwarded);
        // Whatever a short branch should reach goes first, and kernels take the rest.
        let mut holes = self.place_trampolines(holes, detoured, &mut arrangement);
        let (mut kernels, functions): (Vec<_>, Vec<_>) =
            moving.into_iter().rev().partition(|&index| self.has(&groups[index], Kind::Kernel));
        // A large kernel that comes too late leaves as large a hole, so small ones are to spill.
        let size = |&index: &usize| bodies[index].end - groups[index].start;
        let needed =
            kernels.iter().map(|at| size(at).next_multiple_of(Descriptor::ENTRY_ALIGNMENT));
        if needed.sum::<u64>() > holes.iter().map(|hole| hole.end - hole.start).sum() {
            kernels.sort_by_key(|index| Reverse(size(index)));
        }
        for (batch, alignment) in [(functions, WORD), (kernels, Descriptor::ENTRY_ALIGNMENT)] {
            let mut space = Space::new(holes, alignment);
            for index in batch {
                let (group, body) = (&groups[index], &mut bodies[index]);
                let start = group.start - group.start % alignment;
                let (size, near) =
                    (body.end - start, if self.has(group, Kind::Device) { start } else { 0 });
                let address = space.take(size, [near, 0], |_| true);
                body.map.shift = address
                    .unwrap_or_else(|| arrangement.take_from_segment(size, alignment))
                    .wrapping_sub(start);
            }
            holes = space.into_holes();
        }
        arrangement
    }

    fn place_trampolines(
        &self,
        holes: Vec<Range<u64>>,
        detoured: &[&Edit],
        arrangement: &mut Arrangement,
    ) -> Vec<Range<u64>> {
        if detoured.is_empty() {
            return holes;
        }
        let machine = self.program.machine;
        // Space is taken from the start of a hole, which for a large one may be far from the site.
        let (reach, part) = (machine.reach() as u64, machine.reach() as u64 / 16);
        let parts = holes.into_iter().flat_map(|hole| {
            hole.clone()
                .step_by(part.max(WORD) as usize)
                .map(move |start| start..hole.end.min(start + part))
        });
        let mut space = Space::new(parts.collect(), WORD);
        for &edit in detoured {
            let (size, reaches) = (Trampoline::size(edit), |address| {
                Trampoline::branches(machine, edit, address).is_some()
            });
            let starts =
                [0, part, 4 * part, reach - part].map(|back| edit.address.saturating_sub(back));
            let in_segment = |arrangement: &mut Arrangement| {
                reaches(arrangement.segment_end).then(|| arrangement.take_from_segment(size, WORD))
            };
            match space.take(size, starts, reaches).or_else(|| in_segment(arrangement)) {
                Some(address) => {
                    arrangement.trampolines.push(Trampoline { edit: edit.clone(), address })
                }
                None => arrangement.unplaced.push(edit.address),
            }
        }
        let mut holes = space.into_holes();
        merge_ranges(&mut holes);
        holes
    }

    fn has(&self, group: &FunctionGroup, kind: Kind) -> bool {
        self.program.members(group).iter().any(|member| member.kind == kind)
    }

    /// The padding after a group, if it may be data. It stays even if the group moves.
    fn used_padding(&self, group: &FunctionGroup) -> Option<Range<u64>> {
        self.program.members(group).last()?.is_padding_used.then_some(group.end..group.limit)
    }

    /// Code ends here at the latest, so that instruction fetch stays inside the section.
    fn usable_end(&self, text: &TextSection) -> u64 {
        let end = text.end().saturating_sub(self.program.machine.end_padding);
        end - end % self.program.machine.line
    }

    /// Whether a body can stay, with each device function at its old address, and end by `limit`.
    fn fits_before(&self, group: &FunctionGroup, body: &Body, limit: u64) -> bool {
        let mut devices =
            self.program.members(group).iter().filter(|member| member.kind == Kind::Device);
        let limit = limit.min(self.usable_end(&self.program.texts[group.text]).max(group.end));
        !body.resized
            || body.end <= limit
                && devices.all(|member| body.map.start(member.start) == member.start)
    }

    /// Lets everything that keeps its address claim its bytes, from the last group to the first.
    /// Gives the holes that remain, and the groups that need one, last first.
    fn claim(
        &self,
        bodies: &[Body],
        forwarded: &mut Vec<(u64, u64)>,
    ) -> (Vec<Range<u64>>, Vec<usize>) {
        let program = self.program;
        let jump_size = program.machine.far_jump_size(true);
        let (mut holes, mut moving) = (Vec::new(), Vec::new());
        let mut groups = program.groups.iter().zip(bodies).enumerate().rev().peekable();
        for (text_index, text) in program.texts.iter().enumerate().rev() {
            let usable_end = self.usable_end(text);
            let (mut next_claim, mut lowest) = (text.end(), text.end());
            let mut claim = |range: Range<u64>, next_claim: &mut u64| {
                holes.push(range.end..usable_end.min(*next_claim));
                *next_claim = range.start;
            };
            while let Some((index, (group, body))) =
                groups.next_if(|(_, (group, _))| group.text == text_index)
            {
                lowest = group.start;
                let is_free = self.evicted[index]
                    || self.has(group, Kind::Kernel) && !self.has(group, Kind::Device);
                if let Some(padding) = self.used_padding(group) {
                    claim(padding, &mut next_claim);
                }
                if body.is_fixed || !body.resized && (!is_free || body.end > usable_end) {
                    let last = program.members(group).last();
                    let traps = last.is_some_and(|it| it.ending == Ending::Traps);
                    let end = if traps { group.limit } else { group.end };
                    claim(group.start..end, &mut next_claim);
                } else if !is_free && self.fits_before(group, body, next_claim) {
                    claim(group.start..body.end, &mut next_claim);
                } else {
                    moving.push(index);
                    let members = program.members(group).iter().rev();
                    for &Function { start, .. } in members.filter(|it| it.kind == Kind::Device) {
                        let room = jump_size.min(next_claim - start);
                        forwarded.push((start, room));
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
