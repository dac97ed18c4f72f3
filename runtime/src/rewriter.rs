//! The library's entry point: scan, expand, place, write.

use std::borrow::Cow;

use crate::analysis::Whole;
use crate::code::{Program, within};
use crate::object::CodeObject;
use crate::place::{self, Obstacle, Request};
use crate::rules::{Expander, Expansion, RuleBook, RuleSet, Selection};
use crate::write::{self, Annex, Overwrites};
use crate::{Error, Refusal, Report, Target};

/// Rewrites code objects by a choice of rules.
///
/// The same input always gives the same output, and rewriting that output changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Rewriter {
    /// Names of rules and sets. `None` stands for each target's default sets.
    rules: Option<Vec<&'static str>>,
    allowed: Vec<&'static str>,
    records_patches: bool,
}

/// A rewritten code object.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rewritten<'input> {
    /// The output. It borrows the input if nothing had to change.
    pub bytes: Cow<'input, [u8]>,
    /// What was done.
    pub report: Report,
}

impl Rewriter {
    /// A rewriter that applies the default rule sets of each object's target.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies these rule sets and single rules instead. Letter case does not matter.
    ///
    /// ```
    /// let rewriter = gfxpatch::Rewriter::new().rules(["ds2", "clause"])?;
    /// assert!(rewriter.rules(["ds3"]).is_err());
    /// # Ok::<(), gfxpatch::Error>(())
    /// ```
    pub fn rules(self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { rules: Some(known_names(names)?), ..self })
    }

    /// Copies the sites that these rules would refuse, and lists them in [`Report::allowed`].
    /// **The output may then compute wrong results.**
    pub fn allow(self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { allowed: known_names(names)?, ..self })
    }

    /// Whether to fill [`Report::patches`], which costs time and memory.
    pub fn record_patches(self, records_patches: bool) -> Self {
        Self { records_patches, ..self }
    }

    /// Rewrites one code object.
    pub fn rewrite<'input>(&self, input: &'input [u8]) -> Result<Rewritten<'input>, Error> {
        let mut output = Vec::new();
        let report = self.rewrite_into(input, &mut output)?;
        let bytes = if report.changed { Cow::Owned(output) } else { Cow::Borrowed(input) };
        Ok(Rewritten { bytes, report })
    }

    /// Like [`rewrite`](Self::rewrite), but into a buffer that many calls can share. The buffer
    /// holds the output if [`Report::changed`] is set, and is empty otherwise.
    pub fn rewrite_into(&self, input: &[u8], output: &mut Vec<u8>) -> Result<Report, Error> {
        output.clear();
        let target = Target::of(input)?;
        let mut report = Report::new(target);
        let Some(book) = target.book else { return Ok(report) };
        let selection = self.selection(target, book);
        report.rules_apply = selection.enabled != 0;
        if report.rules_apply {
            let object = CodeObject::parse(input)?;
            let program = Program::read(&object, book.machine)?;
            rewrite(&program, book, selection, &mut report, output)
                .inspect_err(|_| output.clear())?;
        }
        Ok(report)
    }

    fn selection(&self, target: &Target, book: &RuleBook) -> Selection {
        let named = |names: &[&str]| {
            let sets = target.sets.iter().filter(|set| names.contains(&set.name));
            let single =
                target.rules().filter(|rule| names.contains(&rule.name)).map(|rule| rule.name);
            mask_of(book, sets.flat_map(|set| set.rules).copied().chain(single))
        };
        let defaults = target.sets.iter().filter(|set| set.is_default).map(|set| set.name);
        let enabled = match &self.rules {
            Some(names) => named(names),
            None => named(&defaults.collect::<Vec<_>>()),
        };
        Selection { enabled, allowed: named(&self.allowed), records_patches: self.records_patches }
    }
}

fn mask_of<'a>(book: &RuleBook, names: impl Iterator<Item = &'a str>) -> u128 {
    let indexes = names.filter_map(|name| book.rules.iter().position(|rule| rule.name == name));
    indexes.fold(0, |mask, index| mask | 1 << index)
}

fn known_names(names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<&'static str>, Error> {
    let sets = Target::all().flat_map(Target::rule_sets).map(|set| set.name);
    let mut known: Vec<_> =
        sets.chain(Target::all().flat_map(Target::rules).map(|rule| rule.name)).collect();
    known.sort_unstable();
    known.dedup();
    let find = |name: &str| {
        let found = known.iter().copied().find(|known| known.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Error::UnknownRule { name: name.to_owned(), known: known.clone() })
    };
    names.into_iter().map(|name| find(name.as_ref())).collect()
}

fn rewrite(
    program: &Program,
    book: &'static RuleBook,
    selection: Selection,
    report: &mut Report,
    output: &mut Vec<u8>,
) -> Result<(), Error> {
    let whole = Whole::new(program);
    let mut expander = Expander::new(book, selection);
    let (mut all, mut one) = (Expansion::default(), Expansion::default());
    let (mut detoured, mut scalars_needed) = (Vec::new(), Vec::new());
    for (index, unit) in program.units.iter().enumerate() {
        let analysis = whole.analyse(unit);
        let faults = &program.faults[within(&program.faults, unit.range(), |fault| fault.0)];
        for &(address, reason) in faults.iter().filter(|fault| analysis.is_reachable(fault.0)) {
            all.refused.push(program.refusal(
                analysis.function_at(address),
                address,
                "decode",
                reason,
            ));
        }
        expander.expand(&analysis, false, &mut one);
        if one.refused.is_empty() && place::may_fit_in_room(program, unit, &one.edits) {
            let mut apart = Expansion::default();
            expander.expand(&analysis, true, &mut apart);
            if let Some((edits, count)) = place::move_into_room(program, unit, &apart.edits) {
                one = Expansion { edits, ..apart };
                report.trampolines += count;
                detoured.push(index);
            }
        }
        all.append(&mut one);
        scalars_needed.extend(analysis.scalars_needed().map(|count| (index, count)));
    }

    let annex = Annex::of(program.object);
    let request = Request {
        whole: &whole,
        edits: &all.edits,
        detoured: &detoured,
        annex_start: annex.code_address,
    };
    let placement = request.place().map_err(|obstacles| {
        let refusal = |obstacle| refuse_obstacle(program, book, &all.sites, obstacle);
        obstacles.into_iter().filter_map(refusal).collect::<Vec<_>>()
    });
    let placement = match placement {
        Ok(placement) if all.refused.is_empty() => placement,
        other => {
            all.refused.extend(other.err().unwrap_or_default());
            all.refused.sort_by_key(|refusal| refusal.address);
            return Err(Error::Refused(all.refused));
        }
    };

    let mut overwrites = Overwrites::new();
    scalars_needed.extend(&placement.scalars_needed);
    write::metadata::count_scalars(program, &scalars_needed, &mut overwrites)?;
    let has_run =
        |set: &&&RuleSet| mask_of(book, set.rules.iter().copied()) & !selection.enabled == 0;
    for (key, text) in report.target.sets.iter().filter(has_run).filter_map(|set| set.tag) {
        write::metadata::set_tag(program.object, key, text, &mut overwrites)?;
    }
    report.changed = !all.edits.list.is_empty() || !overwrites.is_empty();
    if report.changed {
        report.dropped_sections = write::write(program, &placement, &annex, &overwrites, output)?;
    }
    report.moved_functions = placement.moved_functions();
    report.relaxed_branches = placement.relaxed_branches();
    report.sites = count_sites(book, &all.sites);
    (report.allowed, report.patches) = (all.allowed, all.patches);
    Ok(())
}

/// Names the rule whose patch found no place, if the obstacle is a site.
fn refuse_obstacle(
    program: &Program,
    book: &RuleBook,
    sites: &[(u64, u128)],
    Obstacle { address, reason }: Obstacle,
) -> Option<Refusal> {
    let site = sites.binary_search_by_key(&address, |site| site.0).ok();
    let rule =
        site.map_or("placement", |at| book.rules[sites[at].1.trailing_zeros() as usize].name);
    Some(program.refusal(&program.functions[program.function_at(address)?], address, rule, reason))
}

fn count_sites(book: &RuleBook, sites: &[(u64, u128)]) -> Vec<(&'static str, usize)> {
    let mut counts: Vec<_> = book.rules.iter().map(|rule| (rule.name, 0)).collect();
    for &(_, mut rules) in sites {
        while rules != 0 {
            counts[rules.trailing_zeros() as usize].1 += 1;
            rules &= rules - 1;
        }
    }
    counts.retain(|&(_, count)| count > 0);
    counts
}
