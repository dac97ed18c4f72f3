//! Lays one unit out with its edits inline, as if it still began at its old address.

use std::ops::Range;

use super::jumps::rebuild_step;
use super::map::{AddressMap, Content, Piece};
use super::{Edits, Obstacle};
use crate::analysis::{Analysis, Scratch};
use crate::code::{Control, Ending, Kind, within};
use crate::machine::{Scalars, WORD, size_of};
use crate::object::Descriptor;
use gfxpatch_isa::Flow;

pub struct Body {
    /// Its part of the list of pieces.
    pub pieces: Range<usize>,
    /// Its end, before it is moved.
    pub end: u64,
    /// Whether some of its instructions have moved relative to others.
    pub resized: bool,
    /// What is added to each of its addresses when it is moved. It wraps.
    pub shift: u64,
    /// The short branches that no longer reach, in address order.
    pub relaxed: Vec<(Control, Scratch)>,
}

impl Body {
    pub fn is_rewritten(&self) -> bool {
        self.resized || self.shift != 0
    }
}

/// The words that a relaxed branch puts before its long jump: itself, aimed at the jump, and a
/// branch over the jump. This suits conditions and calls alike.
pub fn lead_in(control: &Control) -> u64 {
    if control.flow == Flow::Jump { 0 } else { control.end() - control.address + WORD }
}

impl Body {
    /// Appends the unit's pieces to `pieces`. `wide` marks the builders that get long constants.
    pub fn lay_out(
        analysis: &Analysis,
        edits: &Edits,
        wide: &[bool],
        pieces: &mut Vec<Piece>,
    ) -> Result<Self, Vec<Obstacle>> {
        let first = pieces.len();
        let mut changes = changes(analysis, edits, wide);
        let resized = changes.iter().any(|change| change.size != change.old_size);
        let mut relaxed = Vec::new();
        let mut margin = 0;
        loop {
            pieces.truncate(first);
            let end = add_pieces(analysis, &changes, resized, pieces);
            let is_short = end - analysis.unit.start < analysis.program.machine.reach() as u64;
            let map = AddressMap(&pieces[first..]);
            if !resized || is_short || !relax(analysis, map, margin, &mut changes, &mut relaxed)? {
                return Ok(Self { pieces: first..pieces.len(), end, resized, shift: 0, relaxed });
            }
            // Each long jump can push another branch out of reach. Taking those near their limit
            // along keeps the number of rounds logarithmic.
            margin = (margin * 4).max(WORD as i64);
        }
    }
}

fn changes(analysis: &Analysis, edits: &Edits, wide: &[bool]) -> Vec<Piece> {
    let (program, range) = (analysis.program, analysis.unit.range());
    let edited = edits.within(range.clone()).map(|index| {
        let edit = &edits.list[index];
        change(edit.address, edit.old_size, edit.size(), Content::Edited(index))
    });
    let widened =
        within(&program.builders, range, |builder| builder.address).filter(|&at| wide[at]);
    let steps = widened.flat_map(|index| &program.builders[index].steps).filter_map(|step| {
        let size = size_of(&rebuild_step(step, 0, true)?);
        Some(change(step.address, size_of(&step.instruction), size, Content::Linked))
    });
    let mut changes: Vec<_> = edited.chain(steps).collect();
    changes.sort_by_key(|change| change.old);
    changes
}

fn change(old: u64, old_size: u64, size: u64, content: Content) -> Piece {
    Piece { old, old_size, new: 0, size, content }
}

/// Gives the new end of the unit.
fn add_pieces(
    analysis: &Analysis,
    changes: &[Piece],
    resized: bool,
    pieces: &mut Vec<Piece>,
) -> u64 {
    let mut new = analysis.unit.start;
    let mut add = |piece: Piece| {
        pieces.push(Piece { new, ..piece });
        new += piece.size;
        new
    };
    let mut changes = changes.iter().peekable();
    let (members, mut end) = (analysis.members(), analysis.unit.start);
    for (index, function) in members.iter().enumerate() {
        let mut old = function.start;
        while old < function.end {
            let piece = changes.next_if(|change| change.old <= old).copied().unwrap_or_else(|| {
                let stop = changes.peek().map_or(function.end, |next| next.old.min(function.end));
                change(old, stop - old, stop - old, Content::Kept)
            });
            old += piece.old_size;
            end = add(piece);
        }
        let trap = if function.ending == Ending::Traps { WORD } else { 0 };
        let (old_size, size) = match members.get(index + 1) {
            None => (0, trap),
            Some(next) if !resized => (next.start - old, next.start - old),
            Some(next) => {
                // A member keeps its address if it can, and a kernel keeps its alignment.
                let step =
                    if next.kind == Kind::Kernel { Descriptor::ENTRY_ALIGNMENT } else { WORD };
                let late = (end + trap).saturating_sub(next.start).next_multiple_of(step);
                (next.start - old, next.start + late - end)
            }
        };
        end = add(change(old, old_size, size, Content::Padding(function.ending)));
    }
    end
}

/// Turns the branches that are out of reach into long jumps, and with them those within `margin` of
/// it. False if all reach.
fn relax(
    analysis: &Analysis,
    map: AddressMap,
    margin: i64,
    changes: &mut Vec<Piece>,
    relaxed: &mut Vec<(Control, Scratch)>,
) -> Result<bool, Vec<Obstacle>> {
    let machine = analysis.program.machine;
    let mut tight = Vec::new();
    for control in analysis.program.controls_in(analysis.unit.range()) {
        let is_kept =
            map.piece(control.address).is_some_and(|piece| piece.content == Content::Kept);
        let Some(target) = control.short_target().filter(|_| is_kept) else { continue };
        let distance = map.start(target).wrapping_sub(map.end(control.end())) as i64;
        let slack = (machine.reach() - WORD as i64 - distance).min(machine.reach() + distance);
        if slack < margin {
            tight.push((*control, target, slack < 0));
        }
    }
    if !tight.iter().any(|&(_, _, is_out)| is_out) {
        return Ok(false);
    }
    let mut obstacles = Vec::new();
    for (control, target, is_out) in tight {
        let branch =
            analysis.program.decode(analysis.function_at(control.address), control.address);
        let link = branch.map_or(Scalars::NONE, |branch| Scalars::used_by(&branch).1);
        let pair = analysis.borrow_scalars(2, analysis.live_before(target) | link);
        match pair.and_then(|pair| Some((pair, machine.far_jump(pair, 0, 0).ok()?))) {
            Some((pair, words)) => {
                let size = lead_in(&control) + words.len() as u64 * WORD;
                let old_size = control.end() - control.address;
                changes.push(change(control.address, old_size, size, Content::Linked));
                relaxed.push((control, pair));
            }
            None if is_out => obstacles.push(Obstacle::new(
                control.address,
                "its target is now out of reach, and no register pair is free for a long jump",
            )),
            None => {}
        }
    }
    changes.sort_by_key(|change| change.old);
    relaxed.sort_by_key(|(control, _)| control.address);
    if obstacles.is_empty() { Ok(true) } else { Err(obstacles) }
}
