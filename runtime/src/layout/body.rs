//! Lays one group out with its edits, as if it still began at its old address.

use gfxpatch_object::Descriptor;
use gfxpatch_targets::machine::{WORD, size_of};

use super::map::{Content, GroupMap, Piece};
use super::route::Routes;
use super::{Edits, Obstacle};
use crate::analysis::Analysis;
use crate::ir::{Ending, FunctionGroup, Kind, rebuild_step, within};

/// Routing settles in a few rounds, unless islands crowd each other out of reach.
const MOST_ROUNDS: usize = 24;

pub struct Body {
    pub map: GroupMap,
    /// Whether it must stay where it is.
    pub is_fixed: bool,
    /// Its end, before it is moved.
    pub end: u64,
    /// Whether some of its instructions have moved relative to others.
    pub resized: bool,
    pub routes: Option<Box<Routes>>,
}

impl Body {
    pub fn is_rewritten(&self) -> bool {
        self.resized || self.map.shift != 0
    }

    /// `wide` tells for each PC-relative address of the program whether it gets long constants.
    pub fn new(analysis: &Analysis, edits: &Edits, wide: &[bool]) -> Result<Self, Vec<Obstacle>> {
        let (program, group) = (analysis.program, analysis.group);
        let is_fixed = is_fixed(group, edits);
        let (edited, widened) = (edited_pieces(edits), widened_pieces(analysis, wide));
        let resizes = |change: Piece| change.size != change.old_size;
        let has_rejump = !edits.rejumps.is_empty();
        let grows = edited.clone().chain(widened.iter().copied()).any(resizes);
        let (mut routes, mut margin) = (None, 0);
        if has_rejump || program.has_offset_jumps && grows {
            let routes: &mut Box<Routes> = routes.get_or_insert_default();
            program.controls_in(group.range()).iter().for_each(|&control| routes.rejump(control));
        }
        for _ in 0..MOST_ROUNDS {
            let routed = routes.iter().flat_map(|routes| routes.changes());
            let mut others = Vec::from_iter(widened.iter().copied().chain(routed));
            let (resized, mut map) =
                (grows || others.iter().copied().any(resizes), GroupMap::default());
            map.pieces.reserve(2 * (edits.list.len() + others.len() + analysis.members().len()));
            let end = if others.is_empty() {
                add_pieces(analysis, edited.clone(), resized, &mut map.pieces)
            } else {
                others.splice(..0, edited.clone());
                others.sort_by_key(|it| {
                    (it.old, it.old_size, matches!(it.content, Content::Inserted(_)))
                });
                add_pieces(analysis, others.into_iter(), resized, &mut map.pieces)
            };
            let may_not_reach =
                (resized || has_rejump) && end - group.start >= program.machine.reach() as u64;
            let mut extend =
                || routes.get_or_insert_default().extend(analysis, edits, &map, margin);
            if may_not_reach && extend().map_err(|obstacle| vec![obstacle])? {
                // Each long jump can push another branch out of reach. Taking those near their limit
                // along keeps the number of rounds logarithmic.
                margin = (margin * 4).max(WORD as i64);
            } else if is_fixed && resized && routes.is_some() {
                let reason = "the jump needs more room, and its function cannot move";
                let obstacle = |&jump: &u64| Obstacle::new(jump, reason);
                return Err(edits.rejumps.iter().map(obstacle).collect());
            } else {
                return Ok(Self { map, is_fixed, end, resized, routes });
            }
        }
        Err(vec![Obstacle::new(group.start, "too many branches of this function are out of reach")])
    }
}

/// Whether a group must stay where it is.
pub fn is_fixed(group: &FunctionGroup, edits: &Edits) -> bool {
    edits.is_out_of_line || group.pinned.is_some()
}

fn edited_pieces(edits: &Edits) -> impl Iterator<Item = Piece> + Clone {
    edits.list.iter().zip(0..).filter_map(|(edit, index)| {
        let (size, content) = match edits.is_out_of_line && edit.resizes() {
            true => (Some(edit.old_size()).filter(|&size| size > 0)?, Content::OutOfLine),
            false if edit.is_insertion => (edit.size(), Content::Inserted(index)),
            false => (edit.size(), Content::Edited(index)),
        };
        Some(Piece::new(edit.address, edit.old_size(), size, content))
    })
}

/// The steps of those PC-relative addresses that get long constants.
fn widened_pieces(analysis: &Analysis, wide: &[bool]) -> Vec<Piece> {
    let all = &analysis.program.pc_relatives;
    let widened = within(all, analysis.group.range(), |it| it.address).filter(|&at| wide[at]);
    let steps = widened.flat_map(|index| &all[index].steps).filter_map(|step| {
        let size = size_of(&rebuild_step(step, 0, true)?);
        Some(Piece::new(step.address, size_of(&step.instruction), size, Content::Linked))
    });
    steps.collect()
}

/// Gives the new end of the group.
fn add_pieces(
    analysis: &Analysis,
    changes: impl Iterator<Item = Piece>,
    resized: bool,
    pieces: &mut Vec<Piece>,
) -> u64 {
    let (mut new, mut changes) = (analysis.group.start, changes.peekable());
    let mut add = |old, old_size, size, content| {
        pieces.push(Piece { old, old_size, new, size, content });
        new += size;
        new
    };
    let (members, mut end) = (analysis.members(), analysis.group.start);
    for (index, function) in members.iter().enumerate() {
        let mut old = function.start;
        // A prologue counts even in an empty function.
        let is_own =
            |it: &Piece| it.old < function.end || (it.old, it.old_size) == (function.start, 0);
        while let Some(change) = changes.next_if(is_own) {
            if change.old > old {
                add(old, change.old - old, change.old - old, Content::Kept);
                old = change.old;
            }
            end = add(change.old, change.old_size, change.size, change.content);
            old += change.old_size;
        }
        if old < function.end {
            end = add(old, function.end - old, function.end - old, Content::Kept);
            old = function.end;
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
        end = add(old, old_size, size, Content::Padding(function.ending));
    }
    end
}
