//! The steps of one rewrite: read, run the passes, lay out, write.

mod expand;
mod idempotence;

use gfxpatch_object::{CodeObject, Image};
use gfxpatch_targets::rules::RuleBook;

use self::expand::{Expanded, Expander};
use crate::analysis::{ModuleAnalyses, read_program};
use crate::budget::Budget;
use crate::ir::Program;
use crate::layout::{Layout, Obstacle, Request};
use crate::passes::Selection;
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
        let program = read_program(&object, self.book.machine, self.budget)?;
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
        let Self { budget, book, selection, .. } = *self;
        let (module, segment) = (&ModuleAnalyses::new(program), &NewSegment::of(program.object));
        let (mut fixed, mut failed_check, mut round) = (Vec::new(), None, 0);
        loop {
            round += 1;
            let expander = Expander { module, book, selection, fixed: &fixed, lists_sites: false };
            let mut expanded = expander.run(budget);
            let (edits, out_of_line) = (
                &std::mem::take(&mut expanded.all.edits),
                &std::mem::take(&mut expanded.out_of_line),
            );
            let request =
                Request { budget, module, edits, out_of_line, segment_start: segment.code_address };
            let layout = &match request.place() {
                Ok(layout) if expanded.all.refused.is_empty() => layout,
                Err(failure) if !failure.stuck.is_empty() && round < MOST_ROUNDS => {
                    fixed.extend(failure.stuck);
                    fixed.sort_unstable();
                    continue;
                }
                other => {
                    let obstacles = other.err().unwrap_or_default().obstacles;
                    let refuse = || self.refuse(expander, expanded.all.refused, obstacles);
                    return Err(failed_check.unwrap_or_else(refuse));
                }
            };
            let changes = Changes {
                tags: &self.tags,
                demands: module.demands_by_kernel(expanded.demands.iter().chain(&layout.demands)),
                fit_prefetch: expanded.all.fit_prefetch.iter().map(|kernel| kernel.0).collect(),
                has_edits: !edits.is_empty(),
            };
            let (writer, mut report) =
                (Writer { budget, program, layout, segment, changes }, blank.clone());
            let image = writer.write(&mut report)?;
            let needs_check = checks_odd_code && report.changed && !expanded.odd_code.is_empty();
            if needs_check && !self.is_idempotent(program, &image, &report) {
                if let Some(error) = failed_check.replace(Error::Refused(expanded.odd_code)) {
                    return Err(error);
                }
                // An output in which nothing has moved reads most like its input.
                fixed = Vec::from_iter(0..program.groups.len());
                continue;
            }
            if self.records_addresses {
                let map = layout.address_map();
                report.added = Some(layout.added(&map, &image, segment.code_offset));
                report.addresses = Some(map);
            }
            self.describe(layout, expanded, &mut report);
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

    fn refuse(
        &self,
        expander: Expander,
        mut refused: Vec<Refusal>,
        obstacles: Vec<Obstacle>,
    ) -> Error {
        if !obstacles.is_empty() {
            // Only here is the list of sites needed, and it is too large to keep just in case.
            let mut sites = Expander { lists_sites: true, ..expander }.run(self.budget).all.sites;
            sites.sort_unstable();
            let refusal = |obstacle| self.refusal(expander.module.program, &sites, obstacle);
            refused.extend(obstacles.into_iter().filter_map(refusal));
        }
        refused.sort_by_key(|refusal| refusal.address);
        Error::Refused(refused)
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
