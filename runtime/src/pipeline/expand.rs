//! Chooses how each function group is patched, and runs the passes over it.

use std::ops::Range;

use crate::analysis::ModuleAnalyses;
use crate::budget::Budget;
use crate::ir::{Edit, EditMode, Edits};
use crate::layout::{fit_in_room, has_room, runs_into_kernel};
use crate::passes::{Expansion, Log, PassManager, Selection};

/// The expansion of a whole program.
#[derive(Default)]
pub struct Expanded {
    /// One for each group.
    pub edits: Vec<Edits>,
    pub log: Log,
}

pub struct Expander<'p> {
    pub module: &'p ModuleAnalyses<'p>,
    pub selection: Selection,
    /// For each group, whether an earlier round has shown that it cannot move.
    pub fixed: Vec<bool>,
}

impl Expander<'_> {
    pub fn run(&self, budget: &Budget) -> Expanded {
        let mut passes = PassManager::new(self.selection);
        passes.copies_patches = !self.selection.records_patches;
        let expand_shard = |shard: Range<usize>| {
            let mut all =
                Expanded { edits: Vec::with_capacity(shard.len()), ..Expanded::default() };
            for Expansion { edits, log } in shard.map(|index| self.expand(&passes, index)) {
                all.edits.push(edits);
                all.log.append(log);
            }
            all
        };
        self.module.program.in_shards(budget, expand_shard, |all, later| {
            all.edits.extend(later.edits);
            all.log.append(later.log);
        })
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
            let Expansion { edits, log } = &mut apart;
            edits.is_out_of_line = self.fixed[index] || edits.list.iter().any(Edit::resizes);
            // A jump that is made anew may have to grow.
            let is_plain = log.refused.is_empty() && edits.rejumps.is_empty();
            if must_stay || is_plain && fit_in_room(program, group, edits).is_some() {
                return apart;
            }
        }
        passes.run(&analysis, EditMode::Inline)
    }
}
