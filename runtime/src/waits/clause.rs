//! Finds the instructions that a clause must not hold.

use super::steps::{Pool, Step};
use super::timing::Clause;

impl Clause {
    /// The position of the first illegal one among the `members` of a clause.
    pub(super) fn intruder(&self, pool: &Pool, members: &[Step]) -> Option<usize> {
        let first = pool.behaviour(members.first()?).classes;
        let Some(kind) = self.kinds.iter().find(|&kind| kind & first != 0) else { return Some(0) };
        members.iter().position(|step| pool.behaviour(step).classes & (kind | self.fillers) == 0)
    }
}
