//! Turns the sites of a group into edits.

use gfxpatch_isa::WaveSize;
use gfxpatch_targets::machine::Sequence;

use super::RuleBook;
use super::pass::Pass;
use super::repeats::Repeats;
use super::settle::Selection;
use super::site::Searches;
use super::stream::Stream;
use crate::analysis::hazards::Finder;
use crate::analysis::{Analysis, Demand};
use crate::ir::{Edits, Unreached, within};
use crate::{Patch, Refusal};

/// What the rules made of some code. Only the edits are in address order.
#[derive(Default)]
pub struct Expansion {
    pub edits: Edits,
    /// Each changed site, with the mask of the rules that changed it.
    pub sites: Vec<(u64, u128)>,
    /// The kernels whose prefetch size is to be exact, with the rule that asks for it.
    pub fit_prefetch: Vec<(u64, usize)>,
    pub refused: Vec<Refusal>,
    pub allowed: Vec<Refusal>,
    pub patches: Vec<Patch>,
}

impl Expansion {
    /// Moves everything out of `later`.
    pub fn append(&mut self, later: &mut Self) {
        self.edits.append(&mut later.edits);
        self.sites.append(&mut later.sites);
        self.fit_prefetch.append(&mut later.fit_prefetch);
        self.refused.append(&mut later.refused);
        self.allowed.append(&mut later.allowed);
        self.patches.append(&mut later.patches);
    }
}

/// Keeps its buffers from one group to the next.
pub struct Expander {
    book: &'static RuleBook,
    selection: Selection,
    stream: Stream,
    sequence: Sequence,
    repeats: Option<Repeats>,
    /// Present if a chosen rule has windows.
    pub finder: Option<Finder>,
}

impl Expander {
    pub fn new(book: &'static RuleBook, selection: Selection) -> Self {
        let finder = Finder::new(book.timing, selection.enabled);
        let sequence = Sequence::new(book.machine.isa, WaveSize::Wave32);
        Self { book, selection, stream: Stream::default(), sequence, repeats: None, finder }
    }

    /// Lets it copy the patch of an earlier site, unless patches are to be listed. A proof does without,
    /// and so checks that shortcut too.
    pub fn with_repeats(self) -> Self {
        Self { repeats: (!self.selection.records_patches).then(Repeats::new), ..self }
    }

    /// Adds the edits of one group to `out`, and gives what they need from its kernels. With
    /// `for_trampolines`, an edit that changes size relies on nothing outside itself.
    pub fn expand(
        &mut self,
        analysis: &Analysis,
        for_trampolines: bool,
        out: &mut Expansion,
    ) -> Demand {
        let (book, selection, mut demand) = (self.book, self.selection, Demand::default());
        let survey = self.finder.as_ref().map(|finder| finder.survey(analysis)).unwrap_or_default();
        if let Some(rule) = self.finder.as_ref().map(Finder::first_rule) {
            let list = if selection.allowed >> rule & 1 == 1 {
                &mut out.allowed
            } else {
                &mut out.refused
            };
            list.extend(survey.undecided.iter().map(|&(at, reason)| {
                analysis.program.refusal(
                    analysis.function_at(at),
                    at,
                    book.rules[rule].name,
                    reason,
                )
            }));
        }
        for function in analysis.members() {
            let cures =
                &survey.found[within(&survey.found, function.start..function.end, |it| it.address)];
            let (stream, searches) = (&mut self.stream, &Searches::default());
            let sequence = &mut self.sequence;
            sequence.wave = function.wave;
            let is_usual =
                !for_trampolines && function.unreached == Unreached::Code && !function.is_opaque;

            let repeats = self.repeats.as_mut().filter(|_| is_usual);
            let pass = Pass {
                book,
                selection,
                analysis,
                function,
                for_trampolines,
                stream,
                sequence,
                repeats,
                searches,
                cures,
                carried_from: u64::MAX,
                out,
                demand,
            };
            demand = pass.run();
        }
        demand
    }

    /// Words that do not decode may hide a site, unless no chosen rule looks at instructions.
    pub fn refuse_faults(&self, analysis: &Analysis, refused: &mut Vec<Refusal>) {
        let program = analysis.program;
        if self.selection.enabled & self.book.changes_code == 0 {
            return;
        }
        let faults =
            &program.faults[within(&program.faults, analysis.group.range(), |fault| fault.0)];
        if faults.is_empty() {
            return;
        }
        for &(address, reason) in faults.iter().filter(|fault| analysis.is_reachable(fault.0)) {
            refused.push(program.refusal(analysis.function_at(address), address, "decode", reason));
        }
    }
}
