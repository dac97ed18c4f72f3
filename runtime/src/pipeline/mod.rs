//! The steps of one rewrite: read, run the passes, lay out, write.

mod expand;
mod idempotence;

use std::collections::HashMap;

use gfxpatch_object::{CodeObject, Image};

use self::expand::{Expanded, Expander};
use self::idempotence::odd_shape;
use crate::analysis::hazards::Finder;
use crate::analysis::{ModuleAnalyses, read_program};
use crate::budget::Budget;
use crate::ir::Program;
use crate::layout::{Layout, Obstacle, Request};
use crate::passes::{Log, Selection, rules_in};
use crate::write::{Changes, NewSegment, Writer};
use crate::{Error, Report, check};

/// How often functions that can leave no jump are given trampolines instead. Each round frees less
/// space for the others, and so may leave more of them stuck.
const MOST_ROUNDS: usize = 4;

pub struct Pipeline<'b> {
    pub budget: &'b Budget,
    pub selection: Selection,
    pub records_addresses: bool,
}

impl Pipeline<'_> {
    /// Completes `report`, and gives it to `deliver` with the output.
    pub fn run<R>(
        &self,
        input: &[u8],
        report: Report,
        deliver: impl FnOnce(Report, Image) -> R,
    ) -> Result<R, Error> {
        self.read(input, |program| self.rewrite(program, report, true, deliver))
    }

    fn read<R>(
        &self,
        input: &[u8],
        then: impl FnOnce(&Program) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let object = CodeObject::parse(input)?;
        object.check_consistency()?;
        let program = read_program(&object, self.selection.book.machine, self.budget)?;
        program.check_descriptors_are_data()?;
        then(&program)
    }

    /// Nearly every object takes one round. Each further one keeps more groups where they are.
    fn rewrite<R>(
        &self,
        program: &Program,
        blank: Report,
        checks_odd_code: bool,
        deliver: impl FnOnce(Report, Image) -> R,
    ) -> Result<R, Error> {
        let Self { budget, selection, .. } = *self;
        let (module, segment) = (&ModuleAnalyses::new(program), &NewSegment::of(program.object));
        let mut expander = Expander { module, selection, fixed: vec![false; program.groups.len()] };
        let may_cure = Finder::new(selection.book.timing, selection.enabled).is_some();
        let (tags, mut failed_check, mut round) = (&selection.tags(blank.target), None, 0);
        loop {
            round += 1;
            let Expanded { ref edits, log } = expander.run(budget);
            let request = Request { budget, module, edits, segment_start: segment.code_address };
            let layout = &match request.place() {
                Ok(layout) if log.refused.is_empty() => layout,
                Err(failure) if !failure.stuck.is_empty() && round < MOST_ROUNDS => {
                    failure.stuck.into_iter().for_each(|group| expander.fixed[group] = true);
                    continue;
                }
                other => {
                    let obstacles = other.err().unwrap_or_default().obstacles;
                    return Err(
                        failed_check.unwrap_or_else(|| self.refuse(program, log, obstacles))
                    );
                }
            };
            let demands = edits.iter().map(|it| it.demand).enumerate();
            let changes = Changes {
                tags,
                demands: module
                    .demands_by_kernel(demands.chain(layout.links.demands.iter().copied())),
                fit_prefetch: log.fit_prefetch.iter().map(|it| it.0).collect(),
                has_edits: edits.iter().any(|it| !it.is_empty()),
            };
            let (writer, mut report) =
                (Writer { budget, program, layout, segment, changes }, blank.clone());
            let image = writer.write(&mut report)?;
            let groups = program.groups.iter().zip(edits).enumerate();
            let groups = groups.take_while(|_| checks_odd_code && report.changed);
            let odd_code = Vec::from_iter(groups.filter_map(|(index, (group, edits))| {
                odd_shape(program, group, edits, expander.must_stay(index), may_cure)
            }));
            if !odd_code.is_empty() && !self.is_idempotent(program, &image, &report) {
                if let Some(error) = failed_check.replace(Error::Refused(odd_code)) {
                    return Err(error);
                }
                // An output in which nothing has moved reads most like its input.
                expander.fixed.fill(true);
                continue;
            }
            if self.records_addresses {
                let map = layout.address_map();
                report.added = Some(layout.added(&map, &image, segment.code_offset));
                report.addresses = Some(map);
            }
            self.describe(layout, log, &mut report);
            return Ok(deliver(report, image));
        }
    }

    /// Whether a second rewrite changes nothing, and the checker finds nothing new.
    #[cold]
    fn is_idempotent(&self, old: &Program, image: &Image, &Report { target, .. }: &Report) -> bool {
        let mut output = Vec::with_capacity(image.size());
        image.chunks().for_each(|chunk| image.render(chunk, &mut output));
        let passes = |new: &Program| {
            let is_changed =
                self.rewrite(new, Report::new(target), false, |again, _| again.changed)?;
            Ok(!is_changed && !check::adds_findings(target, old, new))
        };
        self.read(&output, passes) == Ok(true)
    }

    /// An obstacle that is a site goes by the rule whose patch found no place.
    fn refuse(&self, program: &Program, log: Log, obstacles: Vec<Obstacle>) -> Error {
        let (mut refused, sites) = (log.refused, HashMap::<_, _>::from_iter(log.sites));
        for Obstacle { address, reason } in obstacles {
            let rule = sites.get(&address).and_then(|&rules| rules_in(rules).next());
            let name = rule.map_or("placement", |rule| self.selection.book.rules[rule].name);
            refused.push(program.refusal(address, name, reason));
        }
        refused.sort_by_key(|refusal| refusal.address);
        Error::Refused(refused)
    }

    fn describe(&self, layout: &Layout, log: Log, report: &mut Report) {
        report.sites = self.selection.book.rules.iter().map(|rule| (rule.name, 0)).collect();
        if let Some(&(_, rule)) = log.fit_prefetch.first() {
            report.sites[rule].1 += report.prefetch_sizes_set;
        }
        log.sites.iter().flat_map(|site| rules_in(site.1)).for_each(|it| report.sites[it].1 += 1);
        (report.allowed, report.patches) = (log.allowed, log.patches);
        report.sites.retain(|&(_, count)| count > 0);
        report.trampolines = layout.trampolines();
        report.moved_functions = layout.moved_functions();
        report.relaxed_branches = layout.relaxed_branches();
        report.allowed.sort_by_key(|refusal| refusal.address);
        report.patches.sort_by_key(|patch| (patch.address, patch.before.is_some()));
    }
}
