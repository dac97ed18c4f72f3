//! Chooses how each function group is patched, and runs the passes over it.

use std::ops::Range;

use gfxpatch_targets::rules::RuleBook;

use super::idempotence::{Treatment, odd_shape};
use crate::Refusal;
use crate::analysis::hazards::Finder;
use crate::analysis::{Demand, ModuleAnalyses};
use crate::budget::Budget;
use crate::ir::EditMode;
use crate::layout::{fit_in_room, has_room, runs_into_kernel};
use crate::passes::{Expansion, PassManager, Selection};

/// The expansion of a whole program.
#[derive(Default)]
pub struct Expanded {
    /// It lists no sites, unless they were asked for.
    pub all: Expansion,
    /// For each rule, how many sites it changed.
    pub counts: Vec<usize>,
    /// The groups that get trampolines.
    pub out_of_line: Vec<usize>,
    pub demands: Vec<(usize, Demand)>,
    /// The groups for whose sake the output gets an idempotence check.
    pub odd_code: Vec<Refusal>,
}

impl Expanded {
    fn append(&mut self, mut later: Self) {
        self.all.append(&mut later.all);
        self.counts.iter_mut().zip(later.counts).for_each(|(count, more)| *count += more);
        self.out_of_line.append(&mut later.out_of_line);
        self.demands.append(&mut later.demands);
        self.odd_code.append(&mut later.odd_code);
    }
}

pub struct Expander<'p> {
    pub module: &'p ModuleAnalyses<'p>,
    pub book: &'static RuleBook,
    pub selection: Selection,
    /// The groups that an earlier round has shown cannot move, in order.
    pub fixed: &'p [usize],
    pub lists_sites: bool,
}

impl Expander<'_> {
    pub fn run(&self, budget: &Budget) -> Expanded {
        let finder = Finder::new(self.book.timing, self.selection.enabled);
        let work = |shard: &Range<_>| {
            let mut passes = PassManager::new(self.book, self.selection).with_repeats();
            passes.finder.clone_from(&finder);
            self.run_shard(passes, shard.clone())
        };
        budget.joined(&self.module.program.shards(budget), work, Expanded::append)
    }

    fn run_shard(&self, mut passes: PassManager, shard: Range<usize>) -> Expanded {
        let (program, adds_prologues) =
            (self.module.program, self.book.at_entry & self.selection.enabled != 0);
        let (mut expanded, mut one) = (Expanded::default(), Expansion::default());
        expanded.counts.resize(self.book.rules.len(), 0);
        for (index, group) in shard.clone().zip(&program.groups[shard]) {
            let (analysis, is_fixed) =
                (self.module.analyse(group), self.fixed.binary_search(&index).is_ok());
            let must_stay = is_fixed
                || analysis.pinned().is_some()
                || adds_prologues && runs_into_kernel(program, group);
            let mut mode = match must_stay || has_room(program, group) {
                true => EditMode::OutOfLine,
                false => EditMode::Inline,
            };
            let mut demand = passes.run(&analysis, mode, &mut one);
            // A jump that is made anew may have to grow.
            let fits = || {
                one.refused.is_empty()
                    && one.edits.rejumps.is_empty()
                    && fit_in_room(program, group, &one.edits).is_some()
            };
            if mode == EditMode::OutOfLine && !must_stay && !fits() {
                (mode, one) = (EditMode::Inline, Expansion::default());
                demand = passes.run(&analysis, mode, &mut one);
            }
            passes.refuse_faults(&analysis, &mut one.refused);
            let has_trampolines = is_fixed
                || mode == EditMode::OutOfLine
                    && one.edits.resizing(group.range()).next().is_some();
            expanded.out_of_line.extend(has_trampolines.then_some(index));
            let treatment = match (one.edits.is_empty(), must_stay && has_trampolines) {
                (true, _) => Treatment::Kept,
                (false, false) => Treatment::Edited,
                (false, true) => Treatment::OutOfLine,
            };
            expanded.odd_code.extend(odd_shape(program, group, treatment, passes.finder.is_some()));
            for &(_, mut rules) in &one.sites {
                while rules != 0 {
                    expanded.counts[rules.trailing_zeros() as usize] += 1;
                    rules &= rules - 1;
                }
            }
            if !self.lists_sites {
                one.sites.clear();
            }
            expanded.all.append(&mut one);
            expanded.demands.extend((demand != Demand::default()).then_some((index, demand)));
        }
        expanded
    }
}
