//! The final instructions of a function, as they take shape from its end to its start.
//!
//! Going backwards lets a guard see what follows its site as it will finally be. What comes before
//! it sees as input, and it relies only on instructions that no rule changes.

use std::cell::{Cell, RefCell};

use gfxpatch_targets::machine::{Planned, VgprSet, size_of};
use gfxpatch_targets::rules::Reads;

use super::origin::Origin;
use crate::ir::{Edit, EditMode};

#[derive(Default)]
pub(super) struct Stream {
    /// The instructions of the site at hand that the rules have yet to see. They see the last one now.
    pub pending: Vec<Planned>,
    /// Those that follow them, and that no rule changes any more, last first.
    pub done: Vec<Planned>,
    /// Whether guards may rely on the code around the site. They may not in a patch that lies out of line.
    pub sees_outside: bool,
    /// The edits of the function's later sites, last first.
    pub edits: Vec<Edit>,
    pub mode: EditMode,
    /// Only a buffer.
    pub words: Vec<u32>,
    pub run: RefCell<Run>,
    /// The last answer to a search from the kernel's entry, with the rule that asked.
    pub opening: Cell<Option<(usize, Option<u64>)>>,
    /// The lists of opcodes that rules have looked for, each with whether the function has one.
    pub searches: RefCell<Vec<(&'static [u16], bool)>>,
}

impl Stream {
    #[inline(always)]
    pub fn begin_site(&mut self, sees_outside: bool) {
        self.pending.clear();
        self.done.clear();
        self.sees_outside = sees_outside;
    }

    /// Takes back the edit of the site at hand, and gives its instructions, last first.
    pub fn withdraw(&mut self) -> Vec<Planned> {
        self.edits.pop();
        std::mem::take(&mut self.done)
    }

    /// Visits the instructions that run just before the one at hand on every path, nearest first,
    /// until `goes_on` says no. Each comes with the address of the input that it stands for.
    pub fn visit_earlier(
        &self,
        origin: &Origin,
        mut goes_on: impl FnMut(&Planned, u64) -> bool,
    ) -> Option<()> {
        let program = origin.analysis.program;
        let (text, mut address) = (&program.texts[origin.function.text], origin.address);
        self.pending.iter().rev().skip(1).all(|planned| goes_on(planned, address)).then_some(())?;
        while self.sees_outside && !program.may_be_entered(origin.function, address) {
            address = text.instruction_before(address)?;
            let instruction = program.decode(origin.function, address)?;
            goes_on(&Planned { instruction, banks: None }, address).then_some(())?;
        }
        None
    }

    /// The same for those that follow it in the same block.
    #[inline(always)]
    pub fn visit_later(
        &self,
        origin: &Origin,
        mut goes_on: impl FnMut(&Planned, u64) -> bool,
    ) -> Option<()> {
        let (program, function) = (origin.analysis.program, origin.function);
        for planned in self.done.iter().rev() {
            goes_on(planned, origin.address).then_some(())?;
        }
        let (text, mut address, mut replaced) =
            (&program.texts[function.text], origin.end, &self.edits[..]);
        while self.sees_outside && address < function.end && !text.is_label(address) {
            if let Some((site, rest)) = replaced.split_last().filter(|it| it.0.address == address) {
                (self.mode == EditMode::Inline || !site.resizes()).then_some(())?;
                let mut words = &site.words[..];
                while !words.is_empty() {
                    let instruction = program.machine.decode(words, function.wave)?;
                    goes_on(&Planned { instruction, banks: None }, address).then_some(())?;
                    words = &words[instruction.words().len()..];
                }
                (replaced, address) = (rest, site.old().end);
            } else {
                let own = Planned { instruction: program.decode(function, address)?, banks: None };
                goes_on(&own, address).then_some(())?;
                address += size_of(&own.instruction);
            }
        }
        None
    }
}

/// Sites of one rule that follow each other and share the goal of their searches. Sites are seen
/// last first, so each only has to ask whether it can become the new head.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub head: Option<Head>,
    /// What the others read, if there are any. It may hold what the head reads too.
    pub reads: VgprSet,
    pub has_others: bool,
}

/// The first site of a run. Most stay alone, so what it reads is worked out only when another asks.
#[derive(Clone, Copy)]
pub struct Head {
    pub rule: usize,
    pub address: u64,
    pub planned: Planned,
    pub reads: Reads,
}
