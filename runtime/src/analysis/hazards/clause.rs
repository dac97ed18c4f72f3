//! Finds the instructions that a clause must not hold.

use gfxpatch_targets::timing::Clause;

use super::steps::{Pool, Step};

/// The position of the first illegal one among the `members` of a clause.
pub fn illegal_member(clause: &Clause, pool: &Pool, members: &[Step]) -> Option<usize> {
    let first = pool.behaviour(members.first()?).classes;
    let Some(kind) = clause.kinds.iter().find(|&kind| kind & first != 0) else { return Some(0) };
    members.iter().position(|step| pool.behaviour(step).classes & (kind | clause.fillers) == 0)
}
