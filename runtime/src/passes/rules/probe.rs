//! Asks the rules about single instructions, whatever the engine thinks can run.

use gfxpatch_isa::WaveSize;
use gfxpatch_targets::machine::{Planned, Sequence, size_of};
use gfxpatch_targets::rules::{RuleBook, Verdict};
use gfxpatch_verify::Trigger;

use super::context::Site;
use crate::analysis::Analysis;
use crate::passes::expansion::Selection;
use crate::passes::origin::{Origin, Searches};
use crate::passes::stream::Stream;

pub struct Probe {
    book: &'static RuleBook,
    selection: Selection,
    stream: Stream,
    sequence: Sequence,
    /// The function that was asked about last, and what rules have looked for in it.
    searches: (u64, Searches),
}

impl Probe {
    pub fn new(book: &'static RuleBook, selection: Selection) -> Self {
        let sequence = Sequence::new(book.machine.isa, WaveSize::Wave32);
        Self { book, selection, stream: Stream::default(), sequence, searches: Default::default() }
    }

    /// As in an expansion, later instructions must be asked about first.
    pub fn ask(&mut self, analysis: &Analysis, address: u64, found: &mut Vec<(u64, Trigger)>) {
        let function = analysis.function_at(address);
        let Some(instruction) = &analysis.program.decode(function, address) else { return };
        if self.searches.0 != function.start {
            self.searches = (function.start, Searches::default());
        }
        let (code, searches) = (address..address + size_of(instruction), &self.searches.1);
        let origin = Origin::new(
            analysis,
            function,
            instruction,
            code,
            searches,
            self.selection.forbids_spills,
        );
        self.sequence.wave = function.wave;
        self.stream.begin_site(true);
        self.stream.pending.push(Planned { instruction: *instruction, banks: None });
        let mut rules = self.book.rules_for(instruction, self.selection.enabled);
        while rules != 0 {
            let index = rules.trailing_zeros() as usize;
            rules &= rules - 1;
            let Some(site) = Site::new(&origin, &self.stream, index, false) else { return };
            let rule = &self.book.rules[index];
            let verdict = site.apply(self.book, &mut self.sequence);
            self.sequence.clear();
            let (first, last) = origin.seen.replace((address, address));
            match verdict {
                Ok(Verdict::Leave) if first < last => {
                    found.push((address, Trigger::Guarded(rule.name, first..=last)));
                }
                Ok(Verdict::Leave | Verdict::FitPrefetch) => {}
                Err(_) if self.selection.allowed >> index & 1 == 1 => {}
                _ => found.push((address, Trigger::Left(rule.name))),
            }
        }
    }
}
