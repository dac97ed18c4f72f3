//! Turns the sites of a unit into edits.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use gfxpatch_isa::{Instruction, WaveSize};

use super::RuleBook;
use super::cures::{carrier_of, needs_lead, open_clause, opens_clause};
use super::settle::{Outcome, Refused, Selection, Settler};
use super::site::{Origin, Searches};
use super::stream::{Replaced, Stream};
use crate::analysis::{Analysis, Demand};
use crate::code::{Edits, Function, Kind, UNDECODABLE, Unreached, within};
use crate::machine::{Planned, Role, Scalars, Sequence, size_of};
use crate::waits::{Finder, Found};
use crate::{Patch, Refusal};

const MAY_BE_DATA: &str =
    "these words may be data, which a patch would corrupt: give them a symbol with a type";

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

/// Keeps its buffers from one unit to the next.
pub struct Expander {
    book: &'static RuleBook,
    selection: Selection,
    stream: Stream,
    sequence: Sequence,
    /// Present if a chosen rule has windows.
    pub finder: Option<Finder>,
}

/// The expansion of one function.
struct Pass<'p> {
    book: &'static RuleBook,
    selection: Selection,
    analysis: &'p Analysis<'p>,
    function: &'p Function<'p>,
    for_trampolines: bool,
    stream: &'p mut Stream,
    sequence: &'p mut Sequence,
    searches: &'p Searches,
    /// What the windows ask for in the function.
    cures: &'p [Found],
    /// The lowest site that has been expanded early, to carry the cures of the next.
    carried_from: u64,
    out: &'p mut Expansion,
    demand: Demand,
}

impl Expander {
    pub fn new(book: &'static RuleBook, selection: Selection) -> Self {
        let finder = Finder::new(book.timing, selection.enabled);
        let sequence = Sequence::new(book.machine.isa, WaveSize::Wave32);
        Self { book, selection, stream: Stream::default(), sequence, finder }
    }

    /// Adds the edits of one unit to `out`, and gives what they need from its kernels. With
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
            let pass = Pass {
                book,
                selection,
                analysis,
                function,
                for_trampolines,
                stream,
                sequence,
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
        self.refuse_faults_from(analysis, std::iter::empty(), refused);
    }

    /// The same, if execution reaches the addresses in `alive` too.
    pub fn refuse_faults_from(
        &self,
        analysis: &Analysis,
        alive: impl Iterator<Item = u64>,
        refused: &mut Vec<Refusal>,
    ) {
        let program = analysis.program;
        if self.selection.enabled & self.book.changes_code == 0 {
            return;
        }
        let faults =
            &program.faults[within(&program.faults, analysis.unit.range(), |fault| fault.0)];
        if faults.is_empty() {
            return;
        }
        let graph = analysis.graph();
        let reached = graph.reached_from(analysis.entries().map(|entry| entry.0).chain(alive));
        for &(address, reason) in faults.iter().filter(|it| reached[graph.block_at(it.0)].is_some())
        {
            refused.push(program.refusal(analysis.function_at(address), address, "decode", reason));
        }
    }
}

impl<'p> Pass<'p> {
    fn run(mut self) -> Demand {
        let (program, function) = (self.analysis.program, self.function);
        self.stream.begin_function();
        let mut candidates = Cow::from(
            &program.candidates
                [within(&program.candidates, function.start..function.end, |&at| at)],
        );
        if !self.cures.is_empty() {
            let all = candidates.to_mut();
            all.extend(self.cures.iter().map(|cure| cure.address));
            all.sort();
            all.dedup();
        }
        let prologue = self.prologue_address();
        let (early, late) =
            candidates.split_at(candidates.partition_point(|&at| Some(at) < prologue));
        late.iter().rev().for_each(|&address| self.expand_site(address, &[]));
        let carrier = prologue.and_then(|address| self.expand_entry(address));
        for &address in early.iter().rev().filter(|&&address| Some(address) != carrier) {
            self.expand_site(address, &[]);
        }
        let is_replaced = |address: u64| {
            self.stream
                .replaced
                .binary_search_by(|site| address.cmp(&site.address))
                .is_ok_and(|at| self.stream.replaced[at].end > address)
        };
        let mut roles = program.roles_in(function.start..function.end).iter();
        let keeps_clause = roles
            .any(|&(address, role)| matches!(role, Role::OpensClause(_)) && !is_replaced(address));
        for site in self.stream.replaced.iter().rev() {
            let items = self.stream.items(&site.items).map(|item| &item.instruction);
            let is_lone = || {
                let only = &self.stream.done[site.items.clone()];
                matches!(only, [only] if size_of(&only.instruction) == site.end - site.address)
            };
            if keeps_clause && !is_lone() {
                open_clause(self.analysis, function, site.address, &mut self.out.edits);
            }
            self.out.edits.push(site.address..site.end, site.is_lead, items);
        }
        self.demand
    }

    /// Where a prologue would go: after the instructions that may precede it, unless something
    /// else than a launch comes to one of them, and so would run it too.
    fn prologue_address(&self) -> Option<u64> {
        let (program, function) = (self.analysis.program, self.function);
        if function.kind != Kind::Kernel || self.book.at_entry & self.selection.enabled == 0 {
            return None;
        }
        let (text, mut end) = (&program.texts[function.text], function.start);
        for (address, instruction) in program.instructions(function, function.start) {
            let is_target = if address == function.start {
                function.is_entered_by_code
            } else {
                text.is_label(address)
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
        let Self { analysis, function, searches, .. } = *self;
        let (banks, held, seen) =
            (Cell::new(None), RefCell::default(), Cell::new((address, address)));
        Origin { analysis, function, instruction, address, end, banks, held, seen, searches }
    }

    #[inline(always)]
    fn settler<'s>(
        &'s mut self,
        origin: &'s Origin<'s>,
        sees_outside: bool,
        outcome: &'s mut Outcome,
    ) -> Settler<'s> {
        self.stream.begin_site(sees_outside);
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
        let writes = self.stream.settled().iter().map(|item| Scalars::used_by(&item.instruction).1);
        self.demand =
            self.demand.max(self.analysis.scalar_demand(writes.fold(Scalars::NONE, |a, b| a | b)));
        self.record(&origin, outcome);
        if address == function.start {
            return None;
        }
        let site = self.stream.replaced.pop_if(|site| site.end == address && !site.is_lead)?;
        let prologue = self.stream.withdraw(site);
        let carrier = program.texts[function.text].instruction_before(address)?;
        self.expand_site(carrier, &prologue);
        Some(carrier)
    }

    /// `trailer` goes after the instruction, and is listed last first.
    fn expand_site(&mut self, address: u64, trailer: &[Planned]) {
        if address >= self.carried_from
            || self.function.unreached == Unreached::Data && !self.analysis.is_reachable(address)
        {
            return;
        }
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
        let cures = match self.cures {
            [] => &[],
            all => &all[within(all, address..address + 1, |cure| cure.address)],
        };
        if !cures.is_empty() || !trailer.is_empty() {
            self.cure(instruction, address, cures, trailer);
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
        trailer: &[Planned],
    ) {
        let program = self.analysis.program;
        let needs_lead = needs_lead(program, instruction, cures, self.for_trampolines);
        self.replace(instruction, address, if needs_lead { &[] } else { cures }, trailer);
        if needs_lead {
            self.lead(instruction, address, cures);
        }
    }

    /// Puts cures before an instruction that stays where it is. With trampolines, they go into that
    /// of the instruction before.
    fn lead(&mut self, instruction: &Instruction, address: u64, cures: &[Found]) {
        let (origin, sites) =
            (self.origin(instruction, address, address), self.stream.replaced.len());
        let may_carry = self.for_trampolines && self.prologue_address() != Some(address);
        let carrier = carrier_of(self.analysis.program, self.function, cures).filter(|_| may_carry);
        let is_stuck = self.for_trampolines && carrier.is_none();
        let outcome = &mut Outcome::default();
        let mut settler = self.settler(&origin, carrier.is_none(), outcome);
        let outcome = match is_stuck {
            true => Err((
                cures[0].rule,
                "the cure cannot go into a trampoline, and the function cannot move".into(),
            )),
            false => settler.settle_cured(cures, None).map(|()| outcome),
        };
        self.record(&origin, outcome);
        self.stream.replaced[sites..].iter_mut().for_each(|site| site.is_lead = true);
        if let Some(carrier) = carrier.filter(|_| self.stream.replaced.len() > sites)
            && let Some(lead) = self.stream.replaced.pop()
        {
            let trailer = self.stream.withdraw(lead);
            self.expand_site(carrier, &trailer);
            self.carried_from = self.carried_from.min(carrier);
        }
    }

    #[inline(always)]
    fn replace(
        &mut self,
        instruction: &Instruction,
        address: u64,
        cures: &[Found],
        trailer: &[Planned],
    ) {
        let (end, program) = (address + size_of(instruction), self.analysis.program);
        // In a trampoline, a clause would hold the branch back.
        let is_dropped =
            self.for_trampolines && !cures.is_empty() && opens_clause(program, instruction);
        let no_op = is_dropped.then(|| program.machine.no_op_instruction()).flatten();
        for sees_outside in [true, false] {
            let origin = self.origin(instruction, address, end);
            let outcome = &mut Outcome::default();
            let mut settler = self.settler(&origin, sees_outside, outcome);
            settler.stream.done.extend_from_slice(trailer);
            let outcome =
                settler.settle_cured(cures, no_op.as_ref().or(Some(instruction))).map(|()| outcome);
            let size =
                || self.stream.settled().iter().map(|item| size_of(&item.instruction)).sum::<u64>();
            if !(sees_outside && self.for_trampolines && outcome.is_ok() && size() != end - address)
            {
                return self.record(&origin, outcome);
            }
        }
    }

    /// Takes the settled instructions of the stream as the replacement of `origin`.
    #[inline(always)]
    fn record(&mut self, origin: &Origin, outcome: Result<&mut Outcome, Refused>) {
        let Origin { analysis, function, address, end, .. } = *origin;
        let rules = self.book.rules;
        let refusal = |(rule, reason): Refused| {
            analysis.program.refusal(function, address, rules[rule].name, reason)
        };
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(refused) => return self.out.refused.push(refusal(refused)),
        };
        if !outcome.allowed.is_empty() {
            self.out.allowed.extend(outcome.allowed.drain(..).map(refusal));
        }
        if let Some(rule) = outcome.fit_prefetch {
            self.out.fit_prefetch.push((function.start, rule));
        }
        let (first_seen, last_seen) = origin.seen.get();
        self.out.edits.keep_together(first_seen, last_seen);
        let may_be_data =
            || function.unreached == Unreached::CodeOrData && !analysis.is_reachable(address);
        if let Some(rule) = outcome.rejump {
            let jump = analysis.program.controls_in(address..address + 1).first();
            if may_be_data() {
                return self.out.refused.push(refusal((rule, MAY_BE_DATA.into())));
            } else if jump.is_none_or(|jump| jump.target().is_none()) {
                let reason = "it leads to no instruction, so it cannot be made anew";
                return self.out.refused.push(refusal((rule, reason.into())));
            }
            self.out.edits.rejump(address);
            self.out.sites.push((address, 1 << rule));
        }
        if outcome.first.is_none() && self.stream.settled().len() == usize::from(end > address) {
            return;
        }
        if may_be_data() {
            return self
                .out
                .refused
                .push(refusal((outcome.first.unwrap_or(0), MAY_BE_DATA.into())));
        }
        let items = match self.stream.finish(origin, self.sequence) {
            Ok(items) => items,
            Err(reason) => {
                return self.out.refused.push(refusal((outcome.first.unwrap_or(0), reason)));
            }
        };
        self.demand = origin.held.take().map_or(self.demand, |held| held.demand.max(self.demand));
        let after = || self.stream.items(&items).map(|item| item.instruction);
        let is_inline = !self.for_trampolines
            || after().map(|found| size_of(&found)).sum::<u64>() == end - address;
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
                    rule: rules[first].name,
                    before,
                    after: after().collect(),
                });
            }
        }
        self.stream.replaced.push(Replaced { address, end, items, is_inline, is_lead: false });
    }
}
