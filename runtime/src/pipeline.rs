//! The steps of one rewrite: scan, expand, place, write.

use std::ops::Range;

use gfxpatch_object::{CodeObject, Image};
use gfxpatch_targets::rules::RuleBook;

use crate::analysis::hazards::Finder;
use crate::analysis::{Demand, ModuleAnalyses, read_program};
use crate::budget::{Budget, keep_freed_memory};
use crate::idempotence::{Treatment, doubt};
use crate::ir::Program;
use crate::layout::{self, Layout, Obstacle, Request};
use crate::passes::{Expander, Expansion, Selection};
use crate::write::{Changes, NewSegment, Writer};
use crate::{Error, Refusal, Report, check};

/// How often functions that can leave no jump are given trampolines instead. Each round frees less
/// space for the others, and so may leave more of them stuck.
const MOST_ROUNDS: usize = 4;

pub struct Pipeline<'b> {
    pub budget: &'b Budget,
    pub book: &'static RuleBook,
    pub selection: Selection,
    /// The metadata keys to set, with their text.
    pub tags: Vec<(&'static str, &'static str)>,
    pub records_addresses: bool,
}

/// The expansion of a whole program.
#[derive(Default)]
struct Expanded {
    /// It lists no sites, unless they were asked for.
    all: Expansion,
    /// For each rule, how many sites it changed.
    counts: Vec<usize>,
    /// The groups that get trampolines.
    out_of_line: Vec<usize>,
    demands: Vec<(usize, Demand)>,
    /// The groups for whose sake the output is to be tried.
    doubts: Vec<Refusal>,
}

impl Expanded {
    fn append(&mut self, mut later: Self) {
        self.all.append(&mut later.all);
        self.counts.iter_mut().zip(later.counts).for_each(|(count, more)| *count += more);
        self.out_of_line.append(&mut later.out_of_line);
        self.demands.append(&mut later.demands);
        self.doubts.append(&mut later.doubts);
    }
}

impl Pipeline<'_> {
    /// Completes `report`, and gives it to `deliver` with the output.
    pub fn run<R>(
        &self,
        input: &[u8],
        report: Report,
        deliver: impl FnOnce(Report, Image) -> R,
    ) -> Result<R, Error> {
        let mut deliver = Some(deliver);
        self.read(input, |program| {
            let mut attempt = |stuck| {
                self.rewrite(program, stuck, report.clone(), |report, image, doubts| {
                    let passes = || self.passes(program, &image, &report);
                    match deliver.take_if(|_| doubts.is_empty() || !report.changed || passes()) {
                        Some(deliver) => Ok(deliver(report, image)),
                        None => Err(Error::Refused(doubts)),
                    }
                })
            };
            // An output in which nothing has moved reads most like its input.
            attempt(Vec::new())?.or_else(|doubts| {
                attempt(Vec::from_iter(0..program.groups.len())).flatten().map_err(|_| doubts)
            })
        })
    }

    #[cold]
    fn passes(&self, old: &Program, image: &Image, &Report { target, .. }: &Report) -> bool {
        let mut output = Vec::with_capacity(image.len());
        image.chunks().for_each(|chunk| image.render(chunk, &mut output));
        let passes = |new: &Program| {
            let is_changed =
                self.rewrite(new, Vec::new(), Report::new(target), |again, _, _| again.changed)?;
            Ok(!is_changed && !check::adds_findings(target, old, new))
        };
        self.read(&output, passes) == Ok(true)
    }

    fn read<R>(
        &self,
        input: &[u8],
        then: impl FnOnce(&Program) -> Result<R, Error>,
    ) -> Result<R, Error> {
        keep_freed_memory(input.len());
        let object = CodeObject::parse(input)?;
        object.check_consistency()?;
        let program = read_program(&object, self.book.machine, self.budget)?;
        program.check_descriptors_are_data()?;
        then(&program)
    }

    /// The `stuck` groups get trampolines.
    fn rewrite<R>(
        &self,
        program: &Program,
        mut stuck: Vec<usize>,
        mut report: Report,
        deliver: impl FnOnce(Report, Image, Vec<Refusal>) -> R,
    ) -> Result<R, Error> {
        let (budget, module, segment) =
            (self.budget, ModuleAnalyses::new(program), NewSegment::of(program.object));
        let mut round = 1;
        loop {
            let mut expanded = self.expand(&module, &stuck, false);
            let edits = &std::mem::take(&mut expanded.all.edits);
            let out_of_line = &std::mem::take(&mut expanded.out_of_line);
            let segment_start = segment.code_address;
            match (Request { budget, module: &module, edits, out_of_line, segment_start }).place() {
                Ok(layout) if expanded.all.refused.is_empty() => {
                    let changes = self.changes(&module, &layout, &expanded, !edits.is_empty());
                    let layout = &layout;
                    let writer = Writer { budget, program, layout, segment: &segment, changes };
                    let image = writer.write(&mut report)?;
                    if self.records_addresses {
                        let map = layout.address_map();
                        report.added = Some(layout.added(&map, &image, segment.code_offset));
                        report.addresses = Some(map);
                    }
                    let doubts = std::mem::take(&mut expanded.doubts);
                    self.describe(layout, expanded, &mut report);
                    return Ok(deliver(report, image, doubts));
                }
                Err(failure) if !failure.stuck.is_empty() && round < MOST_ROUNDS => {
                    stuck.extend(failure.stuck);
                    stuck.sort_unstable();
                    round += 1;
                }
                other => {
                    let obstacles = other.err().unwrap_or_default().obstacles;
                    return Err(self.refuse(&module, &stuck, expanded.all.refused, obstacles));
                }
            }
        }
    }

    fn changes<'p>(
        &self,
        module: &'p ModuleAnalyses<'p>,
        layout: &Layout,
        expanded: &Expanded,
        has_edits: bool,
    ) -> Changes<'_> {
        let fit_prefetch = expanded.all.fit_prefetch.iter().map(|kernel| kernel.0).collect();
        let demands = module.demands_by_kernel(expanded.demands.iter().chain(&layout.demands));
        Changes { tags: &self.tags, demands, fit_prefetch, has_edits }
    }

    fn refuse<'p>(
        &self,
        module: &'p ModuleAnalyses<'p>,
        stuck: &[usize],
        mut refused: Vec<Refusal>,
        obstacles: Vec<Obstacle>,
    ) -> Error {
        if !obstacles.is_empty() {
            // Only here is the list of sites needed, and it is too large to keep just in case.
            let mut sites = self.expand(module, stuck, true).all.sites;
            sites.sort_unstable();
            let refusal = |obstacle| self.refusal(module.program, &sites, obstacle);
            refused.extend(obstacles.into_iter().filter_map(refusal));
        }
        refused.sort_by_key(|refusal| refusal.address);
        Error::Refused(refused)
    }

    fn expand<'p>(
        &self,
        module: &'p ModuleAnalyses<'p>,
        stuck: &[usize],
        lists_sites: bool,
    ) -> Expanded {
        let finder = Finder::new(self.book.timing, self.selection.enabled);
        let work = |shard: &Range<_>| {
            let mut expander = Expander::new(self.book, self.selection).with_repeats();
            expander.finder.clone_from(&finder);
            self.expand_shard(module, expander, shard.clone(), stuck, lists_sites)
        };
        self.budget.joined(&module.program.shards(self.budget), work, Expanded::append)
    }

    fn expand_shard<'p>(
        &self,
        module: &'p ModuleAnalyses<'p>,
        mut expander: Expander,
        shard: Range<usize>,
        stuck: &[usize],
        lists_sites: bool,
    ) -> Expanded {
        let program = module.program;
        let (mut expanded, mut one) = (Expanded::default(), Expansion::default());
        expanded.counts.resize(self.book.rules.len(), 0);
        for (index, group) in shard.clone().zip(&program.groups[shard]) {
            let analysis = module.analyse(group);
            let mut demand = expander.expand(&analysis, false, &mut one);
            let grows = one.edits.resizing(group.range()).next().is_some();
            let must_stay = stuck.binary_search(&index).is_ok()
                || grows
                    && (analysis.pinned().is_some()
                        || layout::runs_into_prologue(program, group, &one.edits));
            if must_stay || layout::has_room(program, group, &one.edits) {
                let mut apart = Expansion::default();
                let demand_apart = expander.expand(&analysis, true, &mut apart);
                if must_stay
                    || apart.refused.is_empty()
                        && layout::fit_in_room(program, group, &apart.edits).is_some()
                {
                    (one, demand) = (apart, demand_apart);
                    expanded.out_of_line.push(index);
                }
            }
            expander.refuse_faults(&analysis, &mut one.refused);
            let treatment = match (one.edits.is_empty(), must_stay) {
                (true, _) => Treatment::Kept,
                (false, false) => Treatment::Edited,
                (false, true) => Treatment::OutOfLine,
            };
            expanded.doubts.extend(doubt(program, group, treatment, expander.finder.is_some()));
            for &(_, mut rules) in &one.sites {
                while rules != 0 {
                    expanded.counts[rules.trailing_zeros() as usize] += 1;
                    rules &= rules - 1;
                }
            }
            if !lists_sites {
                one.sites.clear();
            }
            expanded.all.append(&mut one);
            expanded.demands.extend((demand != Demand::default()).then_some((index, demand)));
        }
        expanded
    }

    /// Names the rule whose patch found no place, if the obstacle is a site.
    fn refusal(
        &self,
        program: &Program,
        sites: &[(u64, u128)],
        obstacle: Obstacle,
    ) -> Option<Refusal> {
        let Obstacle { address, reason } = obstacle;
        let site = sites.binary_search_by_key(&address, |site| site.0).ok();
        let rule = site
            .map_or("placement", |at| self.book.rules[sites[at].1.trailing_zeros() as usize].name);
        Some(program.refusal(
            &program.functions[program.function_at(address)?],
            address,
            rule,
            reason,
        ))
    }

    fn describe(&self, layout: &Layout, expanded: Expanded, report: &mut Report) {
        let Expanded { mut all, counts, .. } = expanded;
        report.sites = self.book.rules.iter().map(|rule| rule.name).zip(counts).collect();
        if let Some(&(_, rule)) = all.fit_prefetch.first() {
            report.sites[rule].1 += report.prefetch_sizes_set;
        }
        report.sites.retain(|&(_, count)| count > 0);
        report.trampolines = layout.trampolines().len();
        report.moved_functions = layout.moved_functions();
        report.relaxed_branches = layout.relaxed_branches();
        all.allowed.sort_by_key(|refusal| refusal.address);
        all.patches.sort_by_key(|patch| (patch.address, patch.before.is_some()));
        (report.allowed, report.patches) = (all.allowed, all.patches);
    }
}
