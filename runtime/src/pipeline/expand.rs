//! Chooses how each function group is patched, and runs the passes over it.

use crate::analysis::ModuleAnalyses;
use crate::budget::Budget;
use crate::ir::{Edit, EditMode};
use crate::layout::{fit_in_room, has_room, runs_into_kernel};
use crate::passes::{Expansion, PassManager, Selection};

pub struct Expander<'p> {
    pub module: &'p ModuleAnalyses<'p>,
    pub selection: Selection,
    /// For each group, whether an earlier round has shown that it cannot move.
    pub fixed: Vec<bool>,
}

impl Expander<'_> {
    /// One for each group.
    pub fn run(&self, budget: &Budget) -> Vec<Expansion> {
        let mut passes = PassManager::new(self.selection);
        passes.copies_patches = !self.selection.records_patches;
        let expand = |index| self.expand(&passes, index);
        self.module.program.in_shards(budget, |shard| shard.map(expand).collect(), Vec::extend)
    }

    /// Whether every instruction of a group has to keep its address.
    pub fn must_stay(&self, index: usize) -> bool {
        let (program, group) = (self.module.program, &self.module.program.groups[index]);
        self.fixed[index]
            || group.pinned.is_some()
            || self.selection.adds_prologues() && runs_into_kernel(program, group)
    }

    fn expand(&self, passes: &PassManager, index: usize) -> Expansion {
        let (program, group) = (self.module.program, &self.module.program.groups[index]);
        let (analysis, must_stay) = (self.module.analyse(group), self.must_stay(index));
        if must_stay || has_room(program, group) {
            let mut apart = passes.run(&analysis, EditMode::OutOfLine);
            let Expansion { edits, refused, .. } = &mut apart;
            edits.is_out_of_line = self.fixed[index] || edits.list.iter().any(Edit::resizes);
            // A jump that is made anew may have to grow.
            let is_plain = refused.is_empty() && edits.rejumps.is_empty();
            if must_stay || is_plain && fit_in_room(program, group, edits).is_some() {
                return apart;
            }
        }
        passes.run(&analysis, EditMode::Inline)
    }
}
