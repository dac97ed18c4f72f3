//! Takes each site of one function through the passes, from the last to the first.

use std::borrow::Cow;

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Planned, Sequence, SgprSet, WORD, size_of};
use gfxpatch_targets::rules::RuleBook;

use super::banks::switch_banks;
use super::clauses::{open_clauses, opens_clause};
use super::cures::{host_of, needs_insertion};
use super::expansion::{Expansion, Selection};
use super::origin::{Origin, Searches};
use super::repeats::Repeats;
use super::rules::{Outcome, Refused, Settler};
use super::stream::Stream;
use crate::analysis::hazards::Found;
use crate::analysis::{Analysis, Demand};
use crate::ir::{EditMode, Function, Kind, UNDECODABLE, Unreached, within};
use crate::{Patch, Refusal};

const MAY_BE_DATA: &str =
    "these words may be data, which a patch would corrupt: give them a symbol with a type";

pub(super) struct FunctionPass<'p> {
    pub book: &'static RuleBook,
    pub selection: Selection,
    pub analysis: &'p Analysis<'p>,
    pub function: &'p Function<'p>,
    pub mode: EditMode,
    pub stream: &'p mut Stream,
    pub sequence: &'p mut Sequence,
    /// Absent where the rules' answer alone does not decide what becomes of a site.
    pub repeats: Option<&'p mut Repeats>,
    pub searches: &'p Searches,
    /// What the windows ask for in the function.
    pub cures: &'p [Found],
    /// The lowest site that has been expanded early, to host the cures of the next.
    pub lowest_host: u64,
    pub out: &'p mut Expansion,
    pub demand: Demand,
}

impl<'p> FunctionPass<'p> {
    pub fn run(mut self) -> Demand {
        let (program, function) = (self.analysis.program, self.function);
        self.stream.begin_function(std::mem::take(&mut self.out.edits), self.mode);
        self.forget_from(function.end);
        let mut candidates = Cow::from(program.candidates_in(function.start..function.end));
        let hidden = self.hidden_starts();
        if !self.cures.is_empty() || !hidden.is_empty() {
            let all = candidates.to_mut();
            all.extend(self.cures.iter().map(|cure| cure.address).chain(hidden));
            all.sort();
            all.dedup();
        }
        self.stream.edits.reserve(candidates.len());
        self.out.sites.reserve(candidates.len());
        let prologue = self.prologue_address();
        let (early, late) =
            candidates.split_at(candidates.partition_point(|&at| Some(at) < prologue));
        late.iter().rev().for_each(|&address| self.expand_site(address, &[]));
        let host = prologue.and_then(|address| self.expand_entry(address));
        for &address in early.iter().rev().filter(|&&address| Some(address) != host) {
            self.expand_site(address, &[]);
        }
        let first;
        (self.out.edits, first) = self.stream.end_function();
        open_clauses(self.analysis, function, &mut self.out.edits, first);
        self.demand
    }

    /// Data may have put the scan out of step. Where any word may be run, each may start a site.
    fn hidden_starts(&self) -> Vec<u64> {
        let (analysis, function) = (self.analysis, self.function);
        if !function.is_opaque {
            return Vec::new();
        }
        let text = &analysis.program.texts[function.text];
        let words = (function.start..function.end).step_by(WORD as usize);
        words.filter(|&at| !text.starts_instruction(at) && !analysis.is_reachable(at)).collect()
    }

    /// Where a prologue would go: after the instructions that may precede it, unless something
    /// else than a launch comes to one of them, and so would run it too.
    fn prologue_address(&self) -> Option<u64> {
        let (program, function) = (self.analysis.program, self.function);
        if function.kind != Kind::Kernel || self.book.at_entry & self.selection.enabled == 0 {
            return None;
        }
        let mut end = function.start;
        for (address, instruction) in program.instructions(function, function.start) {
            let is_target = if address == function.start {
                function.is_entered_by_code || function.is_opaque
            } else {
                program.may_be_entered(function, address)
            };
            if is_target || (self.book.precedes_prologue)(&instruction) != Ok(true) {
                break;
            }
            end = address + size_of(&instruction);
        }
        Some(end)
    }

    #[inline(always)]
    fn origin<'s>(&self, instruction: &'s Instruction, address: u64, end: u64) -> Origin<'s>
    where
        'p: 's,
    {
        let Self { analysis, function, searches, selection, .. } = *self;
        Origin::new(
            analysis,
            function,
            instruction,
            address..end,
            searches,
            selection.forbids_spills,
        )
    }

    #[inline(always)]
    fn settler<'s>(
        &'s mut self,
        origin: &'s Origin<'s>,
        sees_outside: bool,
        outcome: &'s mut Outcome,
    ) -> Settler<'s> {
        self.stream.begin_site(sees_outside);
        self.repeats.iter_mut().for_each(|repeats| repeats.catch_up(self.stream.run.get_mut()));
        let (stream, sequence) = (&mut *self.stream, &mut *self.sequence);
        Settler { book: self.book, selection: &self.selection, origin, stream, sequence, outcome }
    }

    /// Inserts a prologue, if a rule gives one. Anywhere but at the very start it becomes part of
    /// the edit of the instruction before it, whose address is then given.
    fn expand_entry(&mut self, address: u64) -> Option<u64> {
        let (program, function) = (self.analysis.program, self.function);
        let stand_in = program.machine.no_op_instruction()?;
        let origin = self.origin(&stand_in, address, address);
        let outcome = &mut Outcome::default();
        let mut settler = self.settler(&origin, true, outcome);
        let outcome = settler.offer_entry().and_then(|()| settler.settle()).map(|()| outcome);
        let writes = self.stream.done.iter().map(|item| SgprSet::used_by(&item.instruction).1);
        self.demand =
            self.demand.max(self.analysis.sgpr_demand(writes.fold(SgprSet::NONE, |a, b| a | b)));
        self.record(&origin, outcome);
        self.forget_from(address);
        if address == function.start {
            return None;
        }
        self.stream
            .replaced()
            .last()
            .filter(|site| site.old().end == address && !site.is_insertion)?;
        let prologue = self.stream.withdraw();
        let host = program.texts[function.text].instruction_before(address)?;
        self.expand_site(host, &prologue);
        Some(host)
    }

    /// `appended` goes after the instruction, and is listed last first.
    #[inline(always)]
    fn expand_site(&mut self, address: u64, appended: &[Planned]) {
        if address >= self.lowest_host
            || self.function.unreached == Unreached::Data && !self.analysis.is_reachable(address)
        {
            return;
        }
        let cures = match self.cures {
            [] => &[],
            all => &all[within(all, address..address + 1, |cure| cure.address)],
        };
        let is_plain = cures.is_empty() && appended.is_empty();
        if is_plain
            && let Some(repeats) = &mut self.repeats
            && let Some(changed_by) =
                repeats.repeat(self.analysis, self.function, address, &mut self.stream.edits)
        {
            if changed_by != 0 {
                self.out.sites.push((address, changed_by));
            }
            return;
        }
        self.expand_anew(address, cures, appended);
    }

    #[inline(never)]
    fn expand_anew(&mut self, address: u64, cures: &[Found], appended: &[Planned]) {
        let program = self.analysis.program;
        let Some(instruction) = &program.decode(self.function, address) else {
            // The scan has not decoded it, and so has not recorded the fault, unless it is cut short.
            let is_new = program.faults.binary_search_by_key(&address, |fault| fault.0).is_err();
            let refusal = || program.refusal(self.function, address, "decode", UNDECODABLE);
            let is_refused = match self.analysis.is_reachable(address) {
                true => is_new,
                // Whatever follows it after a move would complete it, perhaps to a site.
                false => {
                    self.selection.enabled & self.book.changes_code != 0
                        && program.is_cut_short(self.function, address)
                }
            };
            return self.out.refused.extend(is_refused.then(refusal));
        };
        if !(cures.is_empty() && appended.is_empty()) {
            self.cure(instruction, address, cures, appended);
        } else if self.book.triggers.of(instruction) & self.selection.enabled != 0 {
            self.replace(instruction, address, &[], &[]);
        }
    }

    #[inline(never)]
    fn cure(
        &mut self,
        instruction: &Instruction,
        address: u64,
        cures: &[Found],
        appended: &[Planned],
    ) {
        let program = self.analysis.program;
        let needs_insertion =
            needs_insertion(program, self.function, instruction, cures, self.mode);
        let recorded = self.out.patches.len();
        self.replace(instruction, address, if needs_insertion { &[] } else { cures }, appended);
        if let Some(Patch { after, .. }) = self.out.patches.get_mut(recorded) {
            // What is appended is on record as a patch of its own.
            after.truncate(after.len().saturating_sub(appended.len()));
        }
        if needs_insertion {
            self.insert_before(instruction, address, cures);
        }
    }

    /// Puts cures before an instruction that stays where it is. Out of line, they go at the end of
    /// the patch of the instruction before, which is their host.
    fn insert_before(&mut self, instruction: &Instruction, address: u64, cures: &[Found]) {
        let origin = self.origin(instruction, address, address);
        let may_host = self.mode == EditMode::OutOfLine && self.prologue_address() != Some(address);
        let host = host_of(self.analysis.program, self.function, cures).filter(|_| may_host);
        let is_stuck = self.mode == EditMode::OutOfLine && host.is_none();
        let outcome = &mut Outcome::default();
        let mut settler = self.settler(&origin, host.is_none(), outcome);
        let outcome = match is_stuck {
            true => Err((
                cures[0].rule,
                "the cure cannot go into a trampoline, and the function cannot move".into(),
            )),
            false => settler.settle_cured(cures, None).map(|()| outcome),
        };
        if self.record(&origin, outcome) != Some(true) {
            return;
        }
        if let Some(host) = host {
            let appended = self.stream.withdraw();
            self.expand_site(host, &appended);
            self.lowest_host = self.lowest_host.min(host);
        } else if let Some(edit) = self.stream.edits.list.last_mut() {
            edit.is_insertion = true;
        }
    }

    #[inline(always)]
    fn replace(
        &mut self,
        instruction: &Instruction,
        address: u64,
        cures: &[Found],
        appended: &[Planned],
    ) {
        let (end, program) = (address + size_of(instruction), self.analysis.program);
        // Out of line, a clause would hold the branch back.
        let is_dropped = self.mode == EditMode::OutOfLine
            && !cures.is_empty()
            && opens_clause(program, instruction);
        let no_op = is_dropped.then(|| program.machine.no_op_instruction()).flatten();
        for sees_outside in [true, false] {
            let origin = self.origin(instruction, address, end);
            let outcome = &mut Outcome::default();
            let mut settler = self.settler(&origin, sees_outside, outcome);
            settler.stream.done.extend_from_slice(appended);
            let settled = settler.settle_cured(cures, no_op.as_ref().or(Some(instruction)));
            let outcome = settled.and_then(|()| settler.add_waits()).map(|()| outcome);
            let size =
                || self.stream.done.iter().map(|item| size_of(&item.instruction)).sum::<u64>();
            if !(sees_outside
                && self.mode == EditMode::OutOfLine
                && outcome.is_ok()
                && size() != end - address)
            {
                let may_repeat = cures.is_empty() && appended.is_empty();
                let changed_by = outcome
                    .as_ref()
                    .ok()
                    .filter(|it| may_repeat && it.is_plain())
                    .map(|it| it.changed_by);
                match (changed_by, self.record(&origin, outcome), &mut self.repeats) {
                    (Some(changed_by), Some(is_edited), Some(repeats)) => {
                        let Stream { edits, run, .. } = self.stream;
                        let own = edits.list.last().filter(|_| is_edited);
                        let words = own.map_or(&[][..], |edit| edits.words(edit));
                        repeats.add(&origin, changed_by, words, run.get_mut());
                    }
                    _ => self.forget_from(address),
                }
                return;
            }
        }
    }

    fn forget_from(&mut self, address: u64) {
        self.repeats.iter_mut().for_each(|repeats| repeats.forget_from(address));
    }

    /// Takes the settled instructions of the stream as the replacement of `origin`, and tells
    /// whether that makes an edit, unless the site is refused.
    #[inline(always)]
    fn record(&mut self, origin: &Origin, outcome: Result<&mut Outcome, Refused>) -> Option<bool> {
        let accepted = match outcome {
            Ok(outcome) => self.accept(origin, outcome),
            Err(refused) => Err(refused),
        };
        accepted.map_err(|refused| self.out.refused.push(self.refusal(origin, refused))).ok()
    }

    #[cold]
    fn refusal(&self, origin: &Origin, (rule, reason): Refused) -> Refusal {
        self.analysis.program.refusal(
            self.function,
            origin.address,
            self.book.rules[rule].name,
            reason,
        )
    }

    #[inline(always)]
    fn accept(&mut self, origin: &Origin, outcome: &mut Outcome) -> Result<bool, Refused> {
        let Origin { analysis, function, address, end, .. } = *origin;
        for refused in std::mem::take(&mut outcome.allowed) {
            self.out.allowed.push(self.refusal(origin, refused));
        }
        if let Some(rule) = outcome.fit_prefetch {
            self.out.fit_prefetch.push((function.start, rule));
        }
        let (first_seen, last_seen) = origin.seen.get();
        self.stream.edits.keep_together(first_seen, last_seen);
        let may_be_data = || {
            let text = &analysis.program.texts[function.text];
            function.unreached != Unreached::Code
                && (analysis.program.is_loaded(address..end) || !analysis.is_reachable(address))
                || function.is_opaque && end > address && !text.starts_instruction(address)
        };
        if let Some(rule) = outcome.rejump {
            let jump = analysis.program.controls_in(address..address + 1).first();
            if may_be_data() {
                return Err((rule, MAY_BE_DATA.into()));
            } else if jump.is_none_or(|jump| jump.target().is_none()) {
                return Err((rule, "it leads to no instruction, so it cannot be made anew".into()));
            }
            self.stream.edits.rejump(address);
            self.out.sites.push((address, 1 << rule));
        }
        if outcome.first.is_none() && self.stream.done.len() == usize::from(end > address) {
            return Ok(false);
        }
        let blamed = outcome.first.unwrap_or(0);
        if may_be_data() {
            return Err((blamed, MAY_BE_DATA.into()));
        }
        switch_banks(self.stream, origin, self.sequence).map_err(|reason| (blamed, reason))?;
        let instructions = self.stream.done.iter().rev().map(|item| &item.instruction);
        self.stream.edits.push(address..end, false, instructions);
        self.demand = origin.held.take().map_or(self.demand, |held| held.demand.max(self.demand));
        if let Some(first) = outcome.first {
            self.out.sites.push((address, outcome.changed_by));
            if self.selection.records_patches {
                let (function, before) = (
                    analysis.program.name(function),
                    (end > address).then_some(*origin.instruction),
                );
                self.out.patches.push(Patch {
                    function,
                    address,
                    rule: self.book.rules[first].name,
                    before,
                    after: self.stream.done.iter().rev().map(|item| item.instruction).collect(),
                });
            }
        }
        Ok(true)
    }
}
