//! The steps of one rewrite: scan, expand, place, write.

use std::ops::Range;

use crate::analysis::{Demand, Whole, read_program};
use crate::budget::Budget;
use crate::code::Program;
use crate::object::CodeObject;
use crate::place::{self, Obstacle, Placement, Request};
use crate::rules::{Expander, Expansion, RuleBook, Selection};
use crate::write::{Annex, Changes, Writer};
use crate::{Error, Refusal, Report};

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
    all: Expansion,
    /// The units that get trampolines.
    out_of_line: Vec<usize>,
    demands: Vec<(usize, Demand)>,
}

impl Pipeline<'_> {
    pub fn run(
        &self,
        input: &[u8],
        report: &mut Report,
        output: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let object = CodeObject::parse(input)?;
        let program = read_program(&object, self.book.machine, self.budget)?;
        let (whole, annex) = (Whole::new(&program), Annex::of(&object));
        let mut stuck = Vec::new();
        for round in 1.. {
            let Expanded { mut all, out_of_line, demands } = self.expand(&whole, &stuck);
            let (edits, out_of_line) = (&std::mem::take(&mut all.edits), &out_of_line[..]);
            let request =
                Request { whole: &whole, edits, out_of_line, annex_start: annex.code_address };
            let obstacles = match request.place() {
                Ok(placement) if all.refused.is_empty() => {
                    let fit_prefetch = all.fit_prefetch.iter().map(|kernel| kernel.0).collect();
                    let demands = whole.demands_by_kernel(demands.iter().chain(&placement.demands));
                    let changes = Changes {
                        tags: &self.tags,
                        demands,
                        fit_prefetch,
                        has_edits: !edits.is_empty(),
                    };
                    Writer { program: &program, placement: &placement, annex: &annex, changes }
                        .write(report, output)?;
                    if self.records_addresses {
                        let map = placement.address_map();
                        report.added = Some(placement.added(&map, output, annex.code_offset));
                        report.addresses = Some(map);
                    }
                    self.describe(&placement, all, report);
                    break;
                }
                Err(failure) if !failure.stuck.is_empty() && round < MOST_ROUNDS => {
                    stuck.extend(failure.stuck);
                    stuck.sort_unstable();
                    continue;
                }
                other => other.err().unwrap_or_default().obstacles,
            };
            all.sites.sort_unstable();
            all.refused.extend(
                obstacles
                    .into_iter()
                    .filter_map(|obstacle| self.refusal(&program, &all.sites, obstacle)),
            );
            all.refused.sort_by_key(|refusal| refusal.address);
            return Err(Error::Refused(all.refused));
        }
        Ok(())
    }

    fn expand<'p>(&self, whole: &'p Whole<'p>, stuck: &[usize]) -> Expanded {
        let units = &whole.program.units;
        let shares = self.budget.shares(units.len(), |index| units[index].start);
        let work = |share: &Range<usize>| self.expand_share(whole, share.clone(), stuck);
        self.budget.joined(&shares, work, |expanded, mut later| {
            expanded.all.append(&mut later.all);
            expanded.out_of_line.append(&mut later.out_of_line);
            expanded.demands.append(&mut later.demands);
        })
    }

    fn expand_share<'p>(
        &self,
        whole: &'p Whole<'p>,
        share: Range<usize>,
        stuck: &[usize],
    ) -> Expanded {
        let program = whole.program;
        let mut expander = Expander::new(self.book, self.selection);
        let (mut expanded, mut one) = (Expanded::default(), Expansion::default());
        for (index, unit) in share.clone().zip(&program.units[share]) {
            let analysis = whole.analyse(unit);
            let mut demand = expander.expand(&analysis, false, &mut one);
            let grows = one.edits.resizing(unit.range()).next().is_some();
            let must_stay =
                stuck.binary_search(&index).is_ok() || grows && analysis.pinned().is_some();
            if must_stay || place::has_room(program, unit, &one.edits) {
                let mut apart = Expansion::default();
                let demand_apart = expander.expand(&analysis, true, &mut apart);
                if must_stay
                    || apart.refused.is_empty()
                        && place::fit_in_room(program, unit, &apart.edits).is_some()
                {
                    (one, demand) = (apart, demand_apart);
                    expanded.out_of_line.push(index);
                }
            }
            expander.refuse_faults(&analysis, &mut one.refused);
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

    fn describe(&self, placement: &Placement, mut all: Expansion, report: &mut Report) {
        report.sites = self.book.rules.iter().map(|rule| (rule.name, 0)).collect();
        for &(_, mut rules) in &all.sites {
            while rules != 0 {
                report.sites[rules.trailing_zeros() as usize].1 += 1;
                rules &= rules - 1;
            }
        }
        if let Some(&(_, rule)) = all.fit_prefetch.first() {
            report.sites[rule].1 += report.prefetch_sizes_set;
        }
        report.sites.retain(|&(_, count)| count > 0);
        report.trampolines = placement.trampolines().len();
        report.moved_functions = placement.moved_functions();
        report.relaxed_branches = placement.relaxed_branches();
        all.allowed.sort_by_key(|refusal| refusal.address);
        all.patches.sort_by_key(|patch| (patch.address, patch.before.is_some()));
        (report.allowed, report.patches) = (all.allowed, all.patches);
    }
}
