//! The library's entry point.

use std::borrow::Cow;
use std::collections::BTreeSet;

use gfxpatch_object::Image;
use gfxpatch_targets::rules::RuleBook;

use crate::budget::Budget;
use crate::passes::Selection;
use crate::pipeline::Pipeline;
use crate::{Error, Output, Report, Target};

/// Rewrites code objects by a choice of rules.
///
/// The same input always gives the same output, and rewriting that output changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Rewriter {
    /// Names of rules and sets. `None` stands for each target's default sets.
    rules: Option<Vec<&'static str>>,
    allowed: Vec<&'static str>,
    forbids_spills: bool,
    records_patches: bool,
    records_addresses: bool,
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

    /// Whether to keep patches from spilling registers to private memory. A site that finds no free
    /// register then takes another case of its rule, or is refused.
    ///
    /// Set this if the program that launches the kernels has read their private size from the
    /// input, as HIP has when a rewrite happens at load time. A spill would then get no memory.
    pub fn forbid_spills(self, forbids_spills: bool) -> Self {
        Self { forbids_spills, ..self }
    }

    /// Whether to fill [`Report::patches`], which costs time and memory.
    pub fn record_patches(self, records_patches: bool) -> Self {
        Self { records_patches, ..self }
    }

    /// Whether to fill [`Report::addresses`] and [`Report::added`], which costs time and memory.
    pub fn record_addresses(self, records_addresses: bool) -> Self {
        Self { records_addresses, ..self }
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
        self.rewrite_within(input, output, &Budget::alone())
    }

    /// Like [`rewrite_into`](Self::rewrite_into), but a large object's functions are spread over the
    /// threads that `budget` has to spare.
    pub(crate) fn rewrite_within(
        &self,
        input: &[u8],
        output: &mut Vec<u8>,
        budget: &Budget,
    ) -> Result<Report, Error> {
        output.clear();
        self.rewrite_with(input, budget, |report, new| {
            if report.changed {
                new.append_to(output);
            }
            report
        })
    }

    /// Like [`rewrite`](Self::rewrite), but lends the output to `deliver`, which can write it with no
    /// copy in memory. If nothing had to change, it holds the input's bytes. `deliver` is called only
    /// on success. A large object is spread over the threads that `budget` has to spare.
    ///
    /// ```
    /// use gfxpatch::{Budget, Rewriter};
    ///
    /// # let input = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
    /// let (rewriter, mut file) = (Rewriter::new(), Vec::new());
    /// rewriter.rewrite_with(&input, &Budget::default(), |_, output| output.write_to(&mut file))??;
    /// assert_eq!(file, *rewriter.rewrite(&input)?.bytes);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rewrite_with<R>(
        &self,
        input: &[u8],
        budget: &Budget,
        deliver: impl FnOnce(Report, &Output) -> R,
    ) -> Result<R, Error> {
        let deliver = |report, image: Image| deliver(report, &Output { image, budget });
        let target = Target::of(input)?;
        let mut report = Report::new(target);
        let chosen = target.book.map(|book| self.selection(target, book));
        let Some(selection) = chosen.filter(|selection| selection.enabled != 0) else {
            return Ok(deliver(report, Image::of(input)));
        };
        report.rules_apply = true;
        let records_addresses = self.records_addresses;
        Pipeline { budget, selection, records_addresses }.run(input, report, deliver)
    }

    /// Whether any chosen rule applies to code for this target.
    pub fn applies_to(&self, target: &Target) -> bool {
        target.book.is_some_and(|book| self.selection(target, book).enabled != 0)
    }

    pub(crate) fn selection(&self, target: &Target, book: &'static RuleBook) -> Selection {
        let mask_of = |name: &&str| {
            let set = target.rule_sets().iter().find(|set| set.name == *name).map(|set| set.mask);
            let rule = || book.rules.iter().position(|rule| rule.name == *name).map(|at| 1 << at);
            set.or_else(rule).unwrap_or(0) & target.rules_of(|_| true)
        };
        let named = |names: &[&str]| names.iter().map(mask_of).fold(0, |all, mask| all | mask);
        let enabled =
            self.rules.as_deref().map_or_else(|| target.rules_of(|set| set.is_default), named);
        let Self { records_patches, forbids_spills, .. } = *self;
        Selection { book, enabled, allowed: named(&self.allowed), records_patches, forbids_spills }
    }
}

fn known_names(names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<&'static str>, Error> {
    let known = || {
        let sets = Target::all().flat_map(Target::rule_sets).map(|set| set.name);
        sets.chain(Target::all().flat_map(Target::rules).map(|rule| rule.name))
    };
    let find = |name: &str| {
        known().find(|known| known.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let known = Vec::from_iter(BTreeSet::from_iter(known()));
            Error::UnknownRule { name: name.to_owned(), known }
        })
    };
    names.into_iter().map(|name| find(name.as_ref())).collect()
}
