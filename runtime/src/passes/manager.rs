//! Runs the passes over each function of a group.

use super::expansion::{Expansion, Selection};
use super::function::FunctionPass;
use super::repeats::Repeats;
use super::rules::Settler;
use crate::Refusal;
use crate::analysis::Analysis;
use crate::analysis::hazards::Finder;
use crate::ir::{EditMode, Unreached, slice_in};

pub struct PassManager {
    selection: Selection,
    /// Present if a chosen rule has windows.
    pub finder: Option<Finder>,
    /// Whether a site may get a copy of an earlier patch. `verify` does without, and so checks that
    /// shortcut too.
    pub copies_patches: bool,
}

impl PassManager {
    pub fn new(selection: Selection) -> Self {
        let finder = Finder::new(selection.book.timing, selection.enabled);
        Self { selection, finder, copies_patches: false }
    }

    pub fn run(&self, analysis: &Analysis, mode: EditMode) -> Expansion {
        let (selection, mut out) = (self.selection, Expansion::default());
        let survey = self.finder.as_ref().map(|finder| finder.survey(analysis)).unwrap_or_default();
        if let Some(rule) = self.finder.as_ref().map(Finder::first_rule) {
            let list =
                if selection.allows(rule) { &mut out.log.allowed } else { &mut out.log.refused };
            let (program, name) = (analysis.program, selection.book.rules[rule].name);
            list.extend(survey.undecided.iter().map(|&(at, why)| program.refusal(at, name, why)));
        }
        for function in analysis.members() {
            let cures = slice_in(&survey.found, function.start..function.end, |it| it.address);
            let mut run = |repeats: Option<&mut Repeats>| {
                let (rules, out) = (Settler::new(selection, function, mode), &mut out);
                let lowest_host = u64::MAX;
                FunctionPass { analysis, function, mode, rules, repeats, cures, lowest_host, out }
                    .run()
            };
            let is_usual = mode == EditMode::Inline
                && function.unreached == Unreached::Code
                && !function.is_opaque;
            match self.copies_patches && is_usual {
                true => Repeats::with(selection, |repeats| run(Some(repeats))),
                false => run(None),
            }
        }
        out.log.refused.extend(self.faults(analysis));
        out.edits.together.sort_unstable();
        out.edits.rejumps.sort_unstable();
        out
    }

    /// Words that do not decode may hide a site, unless no chosen rule looks at instructions.
    pub fn faults(&self, analysis: &Analysis) -> impl Iterator<Item = Refusal> {
        let faults = slice_in(&analysis.program.faults, analysis.group.range(), |fault| fault.0);
        let faults = faults.iter().take_while(|_| self.selection.changes_code());
        let reached = faults.filter(|fault| analysis.is_reachable(fault.0));
        reached.map(|&(address, reason)| analysis.program.refusal(address, "decode", reason))
    }
}
