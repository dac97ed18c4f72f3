//! Verifies that one code object is a faithful rewrite of another.
//!
//! The walk uses neither `layout` nor `write`. The rules say what each site must become, and where
//! everything went is read from the bytes. It shares the engine's analyses, so `gfxpatch-verify`
//! then judges the output with its own.

mod addresses;
mod case;
mod descriptors;
mod file;
mod judge;
mod jumps;
mod loader;
mod locate;
mod locations;
mod metadata;
mod proof;
mod symbols;
#[cfg(test)]
mod tests;
mod walk;

use case::Case;
use gfxpatch_object::CodeObject;
pub use proof::{Change, Proof};

use crate::analysis::{ModuleAnalyses, read_program};
use crate::budget::Budget;
use crate::{Error, Mismatch, Rewriter, RuleSet, Target};

/// Checks a rewrite from its input and its output alone.
///
/// ```
/// # let old = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
/// let new = gfxpatch::Rewriter::new().rewrite(&old)?.bytes;
/// let verifier = gfxpatch::Verifier::new();
/// assert!(verifier.verify(&old, &new)?.sites > 0);
/// assert!(matches!(verifier.verify(&old, &old), Err(gfxpatch::Error::Unfaithful(_))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Verifier {
    /// Only its choice of rules is used.
    choice: Rewriter,
    is_exact: bool,
    records_changes: bool,
}

/// A verifier that demands exactly the rules of this rewriter.
impl From<&Rewriter> for Verifier {
    fn from(rewriter: &Rewriter) -> Self {
        let choice = rewriter.clone().record_patches(false);
        Self { choice, is_exact: true, records_changes: false }
    }
}

impl Verifier {
    /// A verifier that demands the default rule sets of each object's target, and works out which
    /// other sets ran with them.
    pub fn new() -> Self {
        Self::default()
    }

    /// Demands exactly these rule sets and single rules instead.
    pub fn rules(self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { choice: self.choice.rules(names)?, is_exact: true, ..self })
    }

    /// Accepts a copy of each site that these rules refuse, as [`Rewriter::allow`] makes one.
    pub fn allow(self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { choice: self.choice.allow(names)?, ..self })
    }

    /// Whether to fill [`Proof::changes`], which costs time and memory.
    pub fn record_changes(self, records_changes: bool) -> Self {
        Self { records_changes, ..self }
    }

    /// Verifies that `new` is a faithful rewrite of `old`.
    ///
    /// Whatever is wrong with `new` gives [`Error::Unfaithful`]. Any other error is about `old`.
    pub fn verify(&self, old: &[u8], new: &[u8]) -> Result<Proof, Error> {
        let target = Target::of(old)?;
        let applies = |book| self.choice.selection(target, book).enabled != 0;
        let Some(book) = target.book.filter(|book| applies(book) || !self.is_exact && old != new)
        else {
            let fault = || Mismatch::of_file("no chosen rule applies, but the files differ").into();
            return (old == new).then(|| Proof::new(target)).ok_or_else(fault);
        };
        let old = CodeObject::parse(old)?;
        let old = read_program(&old, book.machine, &Budget::alone())?;
        let unreadable = |error| Mismatch::of_file(format!("the new file is unusable: {error}"));
        let new = CodeObject::parse(new).map_err(unreadable)?;
        let new = read_program(&new, book.machine, &Budget::alone()).map_err(unreadable)?;
        let module = ModuleAnalyses::new(&old);
        let case = Case::new(target, book, &module, &new, self.records_changes);
        if self.is_exact {
            return case
                .prove(self.choice.selection(target, book))
                .map_err(|failure| failure.error);
        }
        self.infer(&case)
    }

    /// Tries the default sets with every choice of the others. If none fits, the one that got
    /// furthest is taken to be meant.
    fn infer(&self, case: &Case) -> Result<Proof, Error> {
        let Case { target, book, .. } = *case;
        let prove = |sets: &[&'static RuleSet]| {
            let choice = self.choice.clone().rules(sets.iter().map(|set| set.name));
            case.prove(choice?.selection(target, book))
        };
        let (defaults, others): (Vec<&RuleSet>, Vec<_>) =
            target.rule_sets().iter().partition(|set| set.is_default);
        let mut furthest = match prove(&defaults) {
            Ok(proof) => return Ok(proof),
            Err(failure) => failure,
        };
        for extra in subsets(&others) {
            match prove(&[&defaults[..], &extra].concat()) {
                Ok(proof) => return Ok(proof),
                Err(failure) if failure.progress() > furthest.progress() => furthest = failure,
                Err(_) => {}
            }
        }
        // Passing such an output would suggest that the default sets have run.
        if let Error::Unfaithful(mismatch) = &mut furthest.error
            && !defaults.is_empty()
            && case.old.object.bytes != case.new.object.bytes
            && let Some(sets) = subsets(&others).into_iter().find(|sets| prove(sets).is_ok())
        {
            let names: Vec<_> = sets.iter().map(|set| set.name).collect();
            mismatch.what += &format!("; it is a faithful rewrite by `{}` alone", names.join(","));
        }
        Err(furthest.error)
    }
}

/// All but the empty one, smallest first.
fn subsets<T: Copy>(items: &[T]) -> Vec<Vec<T>> {
    let mut all = vec![Vec::new()];
    for &item in items {
        all.extend(all.clone().into_iter().map(|subset| [subset, vec![item]].concat()));
    }
    all.sort_by_key(Vec::len);
    all.split_off(1)
}
