//! Takes each site of one function through the passes, from the last to the first.

use std::borrow::Cow;

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Planned, SgprSet, WORD, size_of};

use super::banks::switch_banks;
use super::clauses::{open_clauses, opens_clause};
use super::cures::{host_of, needs_insertion};
use super::expansion::Expansion;
use super::origin::Origin;
use super::repeats::Repeats;
use super::rules::{Outcome, Refused, Settler};
use crate::Patch;
use crate::analysis::Analysis;
use crate::analysis::hazards::Found;
use crate::ir::{Edit, EditMode, Function, Kind, UNDECODABLE, Unreached, slice_in};

const NO_PLACE: &str = "the cure cannot go into a trampoline, and the function cannot move";
const MAY_BE_DATA: &str =
    "these words may be data, which a patch would corrupt: give them a symbol with a type";

pub(super) struct FunctionPass<'p> {
    pub analysis: &'p Analysis<'p>,
    pub function: &'p Function<'p>,
    pub mode: EditMode,
    pub rules: Settler,
    /// Absent where the rules' answer alone does not decide what becomes of a site.
    pub repeats: Option<&'p mut Repeats>,
    /// What the windows ask for in the function.
    pub cures: &'p [Found],
    /// The lowest site that has been expanded early, to host the cures of the next.
    pub lowest_host: u64,
    pub out: &'p mut Expansion,
}

impl<'p> FunctionPass<'p> {
    pub fn run(mut self) {
        let (program, function) = (self.analysis.program, self.function);
        self.forget_from(function.end);
        let mut candidates = Cow::from(program.candidates_in(function.start..function.end));
        let hidden = self.hidden_starts();
        if !self.cures.is_empty() || !hidden.is_empty() {
            let all = candidates.to_mut();
            all.extend(self.cures.iter().map(|cure| cure.address).chain(hidden));
            all.sort();
            all.dedup();
        }
        self.rules.stream.edits.reserve(candidates.len());
        self.out.log.sites.reserve(candidates.len());
        let prologue = self.prologue_address();
        let (early, late) =
            candidates.split_at(candidates.partition_point(|&at| Some(at) < prologue));
        late.iter().rev().for_each(|&address| self.expand_site(address, &[]));
        let host = prologue.and_then(|address| self.expand_entry(address));
        for &address in early.iter().rev().filter(|&&address| Some(address) != host) {
            self.expand_site(address, &[]);
        }
        let (edits, mut own) = (&mut self.out.edits, self.rules.stream.edits);
        let first = edits.list.len();
        own.reverse();
        if first == 0 {
            edits.list = own
        } else {
            edits.list.append(&mut own)
        }
        open_clauses(self.analysis, function, edits, first);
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
        if function.kind != Kind::Kernel || !self.rules.selection.adds_prologues() {
            return None;
        }
        let mut end = function.start;
        for (address, instruction) in program.instructions(function, function.start) {
            let is_target = if address == function.start {
                function.is_entered_by_code || function.is_opaque
            } else {
                program.may_be_entered(function, address)
            };
            if is_target || (self.rules.selection.book.precedes_prologue)(&instruction) != Ok(true)
            {
                break;
            }
            end = address + size_of(&instruction);
        }
        Some(end)
    }

    #[inline(always)]
    fn begin_site(&mut self, sees_outside: bool) {
        let Settler { stream, outcome, .. } = &mut self.rules;
        *outcome = Outcome::default();
        stream.begin_site(sees_outside);
        self.repeats.iter_mut().for_each(|repeats| repeats.catch_up(stream.run.get_mut()));
    }

    /// Inserts a prologue, if a rule gives one. Anywhere but at the very start it becomes part of
    /// the edit of the instruction before it, whose address is then given.
    fn expand_entry(&mut self, address: u64) -> Option<u64> {
        let (program, function) = (self.analysis.program, self.function);
        let stand_in = program.machine.no_op_instruction()?;
        let origin = &Origin::new(self.analysis, function, &stand_in, address..address);
        self.begin_site(true);
        let settled = self.rules.offer_entry(origin).and_then(|()| self.rules.settle(origin));
        let writes =
            self.rules.stream.done.iter().map(|item| SgprSet::used_by(&item.instruction).1);
        self.analysis
            .sgpr_demand(writes.fold(SgprSet::NONE, |a, b| a | b))
            .raise(&mut self.out.edits.demand);
        self.record(origin, settled);
        self.forget_from(address);
        if address == function.start {
            return None;
        }
        self.rules
            .stream
            .edits
            .last()
            .filter(|site| site.old().end == address && !site.is_insertion)?;
        let prologue = self.rules.stream.withdraw();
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
            all => slice_in(all, address..address + 1, |cure| cure.address),
        };
        let is_plain = cures.is_empty() && appended.is_empty();
        if is_plain
            && let Some(repeats) = &mut self.repeats
            && let Some(changed_by) = repeats.repeat(
                self.analysis,
                self.function,
                address,
                &mut self.rules.stream,
                &mut self.out.edits,
            )
        {
            if changed_by != 0 {
                self.out.log.sites.push((address, changed_by));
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
            let refusal = || program.refusal(address, "decode", UNDECODABLE);
            let is_refused = match self.analysis.is_reachable(address) {
                true => is_new,
                // Whatever follows it after a move would complete it, perhaps to a site.
                false => {
                    self.rules.selection.changes_code()
                        && program.is_cut_short(self.function, address)
                }
            };
            return self.out.log.refused.extend(is_refused.then(refusal));
        };
        if !(cures.is_empty() && appended.is_empty()) {
            self.cure(instruction, address, cures, appended);
        } else if self.rules.selection.book.triggers.of(instruction) & self.rules.selection.enabled
            != 0
        {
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
        let recorded = self.out.log.patches.len();
        self.replace(instruction, address, if needs_insertion { &[] } else { cures }, appended);
        if let Some(Patch { after, .. }) = self.out.log.patches.get_mut(recorded) {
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
        let origin = &Origin::new(self.analysis, self.function, instruction, address..address);
        let may_host = self.mode == EditMode::OutOfLine && self.prologue_address() != Some(address);
        let host = host_of(self.analysis.program, self.function, cures).filter(|_| may_host);
        self.begin_site(host.is_none());
        let settled = match (self.mode, host) {
            (EditMode::OutOfLine, None) => Err((cures[0].rule, NO_PLACE.into())),
            _ => self.rules.settle_cured(origin, cures, None),
        };
        if self.record(origin, settled) != Some(true) {
            return;
        }
        if let Some(host) = host {
            let appended = self.rules.stream.withdraw();
            self.expand_site(host, &appended);
            self.lowest_host = self.lowest_host.min(host);
        } else if let Some(edit) = self.rules.stream.edits.last_mut() {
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
            let origin = &Origin::new(self.analysis, self.function, instruction, address..end);
            self.begin_site(sees_outside);
            self.rules.stream.done.extend_from_slice(appended);
            let settled =
                self.rules.settle_cured(origin, cures, no_op.as_ref().or(Some(instruction)));
            let settled = settled.and_then(|()| self.rules.add_waits(origin));
            let sizes = self.rules.stream.done.iter().map(|item| size_of(&item.instruction));
            // A patch that turns out to need a trampoline is made again, without its neighbours.
            if sees_outside
                && self.mode == EditMode::OutOfLine
                && settled.is_ok()
                && sizes.sum::<u64>() != end - address
            {
                continue;
            }
            let may_repeat =
                cures.is_empty() && appended.is_empty() && self.rules.outcome.is_plain();
            return match (self.record(origin, settled), &mut self.repeats) {
                (Some(is_edited), Some(repeats)) if may_repeat => {
                    let Settler { stream, outcome, .. } = &mut self.rules;
                    let own = stream.edits.last().filter(|_| is_edited);
                    repeats.add(origin, outcome.changed_by, own, stream.run.get_mut());
                }
                _ => self.forget_from(address),
            };
        }
    }

    fn forget_from(&mut self, address: u64) {
        self.repeats.iter_mut().for_each(|repeats| repeats.forget_from(address));
    }

    /// Takes the settled instructions of the stream as the replacement of `origin`, and tells
    /// whether that makes an edit, unless the site is refused.
    #[inline(always)]
    fn record(&mut self, origin: &Origin, settled: Result<(), Refused>) -> Option<bool> {
        let rules = self.rules.selection.book.rules;
        let refusal = |(rule, why): Refused| {
            origin.analysis.program.refusal(origin.address, rules[rule].name, why)
        };
        if settled.is_ok() {
            self.out.log.allowed.extend(self.rules.outcome.allowed.drain(..).map(refusal));
        }
        let accepted = settled.and_then(|()| self.accept(origin));
        accepted.map_err(|refused| self.out.log.refused.push(refusal(refused))).ok()
    }

    #[inline(always)]
    fn accept(&mut self, origin: &Origin) -> Result<bool, Refused> {
        let Origin { analysis, function, address, end, .. } = *origin;
        let Settler { selection, stream, sequence, outcome } = &mut self.rules;
        self.out.log.fit_prefetch.extend(outcome.fit_prefetch.map(|rule| (function.start, rule)));
        let (first_seen, last_seen) = origin.seen.get();
        self.out.edits.keep_together(first_seen, last_seen);
        let may_be_data = || {
            let text = &analysis.program.texts[function.text];
            function.unreached != Unreached::Code
                && (analysis.program.is_loaded(address..end) || !analysis.is_reachable(address))
                || function.is_opaque && end > address && !text.starts_instruction(address)
        };
        if let Some(rule) = outcome.rejump {
            let jump = analysis.program.control_at(address);
            if may_be_data() {
                return Err((rule, MAY_BE_DATA.into()));
            } else if jump.is_none_or(|jump| jump.target().is_none()) {
                return Err((rule, "it leads to no instruction, so it cannot be made anew".into()));
            }
            self.out.edits.rejumps.push(address);
            self.out.log.sites.push((address, 1 << rule));
        }
        if outcome.first.is_none() && stream.done.len() == usize::from(end > address) {
            return Ok(false);
        }
        let blamed = outcome.first.unwrap_or(0);
        if may_be_data() {
            return Err((blamed, MAY_BE_DATA.into()));
        }
        switch_banks(stream, origin, sequence).map_err(|reason| (blamed, reason))?;
        let patch = stream.done.iter().rev().map(|item| &item.instruction);
        stream.words.clear();
        patch.clone().for_each(|instruction| stream.words.extend(instruction.words()));
        stream.edits.push(Edit::new(address..end, stream.words[..].into()));
        origin.held.borrow().demand.raise(&mut self.out.edits.demand);
        if let Some(first) = outcome.first {
            self.out.log.sites.push((address, outcome.changed_by));
            self.out.log.patches.extend(selection.records_patches.then(|| Patch {
                function: analysis.program.name(function),
                address,
                rule: selection.book.rules[first].name,
                before: (end > address).then_some(*origin.instruction),
                after: patch.copied().collect(),
            }));
        }
        Ok(true)
    }
}
