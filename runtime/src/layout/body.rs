//! Lays one group out with its edits, as if it still began at its old address.

use gfxpatch_object::Descriptor;
use gfxpatch_targets::machine::{WORD, size_of};

use super::map::{Content, GroupMap, Piece};
use super::route::Routes;
use super::{Edits, Obstacle};
use crate::analysis::Analysis;
use crate::ir::{Ending, Kind, rebuild_step, within};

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
        let is_fixed = edits.is_out_of_line || group.pinned.is_some();
        let (edited, has_rejump) = (list_changes(analysis, edits, wide), !edits.rejumps.is_empty());
        let resizes =
            |changes: &[Piece]| changes.iter().any(|change| change.size != change.old_size);
        let (mut routes, mut margin) = (None, 0);
        if has_rejump || program.has_offset_jumps && resizes(&edited) {
            let routes: &mut Box<Routes> = routes.get_or_insert_default();
            program.controls_in(group.range()).iter().for_each(|&control| routes.rejump(control));
        }
        for _ in 0..MOST_ROUNDS {
            let merged = routes.as_ref().map(|routes| merge(&edited, routes));
            let changes = merged.as_ref().unwrap_or(&edited);
            let (resized, mut map) = (resizes(changes), GroupMap::default());
            let end = add_pieces(analysis, changes, resized, &mut map.pieces);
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

fn list_changes(analysis: &Analysis, edits: &Edits, wide: &[bool]) -> Vec<Piece> {
    let edited = edits.list.iter().zip(0..).filter_map(|(edit, index)| {
        let (size, content) = match edits.is_out_of_line && edit.resizes() {
            true => (Some(edit.old_size()).filter(|&size| size > 0)?, Content::OutOfLine),
            false if edit.is_insertion => (edit.size(), Content::Inserted(index)),
            false => (edit.size(), Content::Edited(index)),
        };
        Some(Piece::new(edit.address, edit.old_size(), size, content))
    });
    let all = &analysis.program.pc_relatives;
    let widened = within(all, analysis.group.range(), |it| it.address).filter(|&at| wide[at]);
    let steps = widened.flat_map(|index| &all[index].steps).filter_map(|step| {
        let size = size_of(&rebuild_step(step, 0, true)?);
        Some(Piece::new(step.address, size_of(&step.instruction), size, Content::Linked))
    });
    let mut changes = Vec::with_capacity(edits.list.len());
    changes.extend(edited);
    let in_order = changes.len();
    changes.extend(steps);
    if changes.len() > in_order {
        changes.sort_by_key(|change| change.old);
    }
    changes
}

/// The changes of both kinds, in the order in which they are laid out.
fn merge(edited: &[Piece], routes: &Routes) -> Vec<Piece> {
    let key = |it: &Piece| (it.old, it.old_size, matches!(it.content, Content::Inserted(_)));
    let mut all = Vec::from_iter(edited.iter().copied().chain(routes.changes()));
    all.sort_by_key(key);
    all
}

/// Gives the new end of the group.
fn add_pieces(
    analysis: &Analysis,
    mut changes: &[Piece],
    resized: bool,
    pieces: &mut Vec<Piece>,
) -> u64 {
    let mut new = analysis.group.start;
    pieces.reserve(2 * (changes.len() + analysis.members().len()));
    let mut add = |old, old_size, size, content| {
        pieces.push(Piece { old, old_size, new, size, content });
        new += size;
        new
    };
    let (members, mut end) = (analysis.members(), analysis.group.start);
    for (index, function) in members.iter().enumerate() {
        let mut old = function.start;
        // A prologue counts even in an empty function.
        while let [change, rest @ ..] = changes
            && (change.old < function.end || (change.old, change.old_size) == (function.start, 0))
        {
            if change.old > old {
                add(old, change.old - old, change.old - old, Content::Kept);
                old = change.old;
            }
            end = add(change.old, change.old_size, change.size, change.content);
            (old, changes) = (old + change.old_size, rest);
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
