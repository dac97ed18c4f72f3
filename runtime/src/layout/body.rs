//! Lays one group out with its edits, as if it still began at its old address.

use std::ops::Range;

use gfxpatch_object::Descriptor;
use gfxpatch_targets::machine::{WORD, size_of};

use super::map::{Content, GroupMap, Piece, sparse_index};
use super::route::Routes;
use super::{Edits, Obstacle};
use crate::analysis::Analysis;
use crate::ir::{Ending, Kind, rebuild_step, within};

/// Routing settles in a few rounds, unless islands crowd each other out of reach.
const MOST_ROUNDS: usize = 24;

pub struct Body {
    /// The list that holds its pieces, and its part of that.
    shard: usize,
    pieces: Range<usize>,
    sparse_index: Box<[u64]>,
    pub is_edited: bool,
    /// Its end, before it is moved.
    pub end: u64,
    /// Whether some of its instructions have moved relative to others.
    pub resized: bool,
    /// What is added to each of its addresses when it is moved. It wraps.
    pub shift: u64,
    pub routes: Option<Box<Routes>>,
}

/// What a group is laid out with.
pub struct GroupLayout<'a> {
    pub analysis: &'a Analysis<'a>,
    pub edits: &'a Edits,
    /// The indexes of the group's own.
    pub own_edits: Range<usize>,
    /// For each PC-relative address, whether it gets long constants.
    pub wide: &'a [bool],
    /// Whether the edits that change size go to trampolines.
    pub is_out_of_line: bool,
}

impl Body {
    /// Its pieces, before it is moved.
    pub fn map<'p>(&'p self, lists: &'p [Vec<Piece>]) -> GroupMap<'p> {
        GroupMap::unmoved(&lists[self.shard][self.pieces.clone()], &self.sparse_index)
    }

    pub fn is_rewritten(&self) -> bool {
        self.resized || self.shift != 0
    }
}

impl GroupLayout<'_> {
    /// Appends the group's pieces to `pieces`, which is the list with the index `shard`. `edited` is
    /// only a buffer.
    pub fn lay_out(
        &self,
        shard: usize,
        pieces: &mut Vec<Piece>,
        edited: &mut Vec<Piece>,
    ) -> Result<Body, Obstacle> {
        let Self { analysis, edits, .. } = *self;
        let (program, group, first) = (analysis.program, analysis.group, pieces.len());
        self.list_changes(edited);
        let resizes =
            |changes: &[Piece]| changes.iter().any(|change| change.size != change.old_size);
        let has_rejump = !within(&edits.rejumps, group.range(), |&address| address).is_empty();
        let mut routes = None;
        if has_rejump || program.has_offset_jumps && resizes(edited) {
            let routes: &mut Box<Routes> = routes.get_or_insert_default();
            program.controls_in(group.range()).iter().for_each(|&control| routes.rejump(control));
        }
        let (mut margin, mut merged) = (0, Vec::new());
        for _ in 0..MOST_ROUNDS {
            if let Some(routes) = &routes {
                merge(edited, routes.changes().collect(), &mut merged);
            }
            let changes = if routes.is_some() { &merged } else { &*edited };
            let resized = resizes(changes);
            pieces.truncate(first);
            let end = add_pieces(analysis, changes, resized, pieces);
            let may_not_reach =
                (resized || has_rejump) && end - group.start >= program.machine.reach() as u64;
            let sparse_index = sparse_index(&pieces[first..]);
            let map = GroupMap::unmoved(&pieces[first..], &sparse_index);
            if !may_not_reach
                || !routes.get_or_insert_default().extend(analysis, edits, map, margin)?
            {
                let (pieces, is_edited) = (first..pieces.len(), !edited.is_empty());
                return Ok(Body {
                    shard,
                    pieces,
                    sparse_index,
                    is_edited,
                    end,
                    resized,
                    shift: 0,
                    routes,
                });
            }
            // Each long jump can push another branch out of reach. Taking those near their limit
            // along keeps the number of rounds logarithmic.
            margin = (margin * 4).max(WORD as i64);
        }
        Err(Obstacle::new(group.start, "too many branches of this function are out of reach"))
    }

    fn list_changes(&self, changes: &mut Vec<Piece>) {
        let (program, range) = (self.analysis.program, self.analysis.group.range());
        let edited = self.own_edits.clone().filter_map(|index| {
            let edit = &self.edits.list[index];
            let (size, content) = match self.is_out_of_line && edit.resizes() {
                true => (Some(edit.old_size()).filter(|&size| size > 0)?, Content::OutOfLine),
                false if edit.is_insertion => (edit.size(), Content::Inserted(index)),
                false => (edit.size(), Content::Edited(index)),
            };
            Some(Piece::new(edit.address, edit.old_size(), size, content))
        });
        let widened = within(&program.pc_relatives, range, |pc_relative| pc_relative.address)
            .filter(|&at| self.wide[at]);
        let steps =
            widened.flat_map(|index| &program.pc_relatives[index].steps).filter_map(|step| {
                let size = size_of(&rebuild_step(step, 0, true)?);
                Some(Piece::new(step.address, size_of(&step.instruction), size, Content::Linked))
            });
        changes.clear();
        changes.reserve(self.own_edits.len());
        changes.extend(edited);
        let in_order = changes.len();
        changes.extend(steps);
        if changes.len() > in_order {
            changes.sort_by_key(|change| change.old);
        }
    }
}

/// Puts both lists into `merged`, in the order in which they are laid out. The edits are many and
/// nearly in order, so they are not sorted along with the rest in each round.
fn merge(edited: &mut [Piece], mut routed: Vec<Piece>, merged: &mut Vec<Piece>) {
    let key = |it: &Piece| (it.old, it.old_size, matches!(it.content, Content::Inserted(_)));
    edited.sort_by_key(key);
    routed.sort_by_key(key);
    merged.clear();
    merged.reserve(edited.len() + routed.len());
    let mut routed = routed.into_iter().peekable();
    for edit in &*edited {
        merged.extend(std::iter::from_fn(|| routed.next_if(|it| key(it) < key(edit))));
        merged.push(*edit);
    }
    merged.extend(routed);
}

/// Gives the new end of the group.
fn add_pieces(
    analysis: &Analysis,
    mut changes: &[Piece],
    resized: bool,
    pieces: &mut Vec<Piece>,
) -> u64 {
    let mut new = analysis.group.start;
    pieces.reserve(2 * changes.len());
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
