//! Runs the passes over each function of a group.

use gfxpatch_isa::WaveSize;
use gfxpatch_targets::machine::Sequence;
use gfxpatch_targets::rules::RuleBook;

use super::expansion::{Expansion, Selection};
use super::function::FunctionPass;
use super::origin::Searches;
use super::repeats::Repeats;
use super::stream::Stream;
use crate::Refusal;
use crate::analysis::hazards::Finder;
use crate::analysis::{Analysis, Demand};
use crate::ir::{EditMode, Unreached, within};

/// Keeps its buffers from one group to the next.
pub struct PassManager {
    book: &'static RuleBook,
    selection: Selection,
    stream: Stream,
    sequence: Sequence,
    repeats: Option<Box<Repeats>>,
    /// Present if a chosen rule has windows.
    pub finder: Option<Finder>,
}

impl Drop for PassManager {
    fn drop(&mut self) {
        self.repeats.take().into_iter().for_each(Repeats::give_back);
    }
}

impl PassManager {
    pub fn new(book: &'static RuleBook, selection: Selection) -> Self {
        let finder = Finder::new(book.timing, selection.enabled);
        let sequence = Sequence::new(book.machine.isa, WaveSize::Wave32);
        Self { book, selection, stream: Stream::default(), sequence, repeats: None, finder }
    }

    /// Lets it copy the patch of an earlier site, unless patches are to be listed. `verify` does without,
    /// and so checks that shortcut too.
    pub fn with_repeats(mut self) -> Self {
        let scope = (std::ptr::from_ref(self.book), self.selection.enabled);
        self.repeats = (!self.selection.records_patches).then(|| Repeats::take(scope));
        self
    }

    /// Adds the edits of one group to `out`, and gives what they need from its kernels.
    pub fn run(&mut self, analysis: &Analysis, mode: EditMode, out: &mut Expansion) -> Demand {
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
            let is_usual = mode == EditMode::Inline
                && function.unreached == Unreached::Code
                && !function.is_opaque;

            let repeats = self.repeats.as_deref_mut().filter(|_| is_usual);
            let pass = FunctionPass {
                book,
                selection,
                analysis,
                function,
                mode,
                stream,
                sequence,
                repeats,
                searches,
                cures,
                lowest_host: u64::MAX,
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
