//! Answers what a rule asks about the code around its site.

use std::cell::OnceCell;

use gfxpatch_isa::{Illegal, Instruction, Value};
use gfxpatch_targets::machine::{Banks, OperandAccessor, Planned, Reason, Sequence, SgprSet};
use gfxpatch_targets::rules::{self, Context, Expected, Meets, Need, Reads, Verdict};

use crate::passes::expansion::Selection;
use crate::passes::legality::first_illegal;
use crate::passes::origin::{Held, Origin, Reliance};
use crate::passes::scratch::ScratchRequest;
use crate::passes::stream::Stream;

/// An instruction of the input or of a replacement, or the point at which a prologue would go.
pub struct Site<'s> {
    pub(super) planned: &'s Planned,
    pub(super) is_entry: bool,
    /// The index of the rule that is asking.
    pub(super) rule: usize,
    /// These two are private, so that no rule looks around unnoticed.
    origin: &'s Origin<'s>,
    stream: &'s Stream,
    /// The scratch registers that were taken before the rule first asked for some.
    held_before: OnceCell<Held>,
    selection: &'s Selection,
}

impl<'s> Site<'s> {
    /// The last pending instruction of `stream`.
    #[inline(always)]
    pub(super) fn new(
        origin: &'s Origin<'s>,
        stream: &'s Stream,
        selection: &'s Selection,
        rule: usize,
        is_entry: bool,
    ) -> Option<Self> {
        let (planned, held_before) = (stream.pending.last()?, OnceCell::new());
        Some(Self { planned, is_entry, rule, origin, stream, held_before, selection })
    }

    #[inline(always)]
    pub(super) fn origin(&self) -> &'s Origin<'s> {
        self.origin.reliance.set(Reliance::Surroundings);
        self.origin
    }

    #[inline(always)]
    pub(super) fn stream(&self) -> &'s Stream {
        self.origin();
        self.stream
    }

    /// For a search that sets [`Origin::searched_to`], and learns no more than that says.
    #[inline(always)]
    pub(super) fn for_search(&self) -> (&'s Origin<'s>, &'s Stream) {
        (self.origin, self.stream)
    }

    /// See [`Stream::visit_earlier`].
    pub(super) fn visit_earlier(&self, goes_on: impl FnMut(&Planned, u64) -> bool) {
        let Origin { analysis, function, address, ref reliance, .. } = *self.origin;
        let starts_block = analysis.program.texts[function.text].is_label(address);
        let learnt = if starts_block { Reliance::BlockStart } else { Reliance::Surroundings };
        reliance.set(reliance.get().max(learnt));
        self.stream.visit_earlier(self.origin, goes_on);
    }

    /// Notes that a guard holds only while nothing is inserted between the site and `address`.
    pub(super) fn rely_on(&self, address: u64) {
        let (first, last) = self.origin.seen.get();
        self.origin.seen.set((first.min(address), last.max(address)));
    }

    #[inline(always)]
    pub fn instruction(&self) -> &Instruction {
        &self.planned.instruction
    }

    pub(super) fn live_later(&self) -> SgprSet {
        let uses = self.stream().done.iter().map(|item| SgprSet::used_by(&item.instruction));
        uses.fold(self.origin().analysis.live_before(self.origin().end), |live, (reads, writes)| {
            reads | (live - writes)
        })
    }

    #[inline(always)]
    pub(super) fn apply(&self, out: &mut Sequence) -> Result<Verdict, Reason> {
        let Self { planned, is_entry, rule, .. } = *self;
        let site = rules::Site { planned, is_entry, context: self };
        (self.selection.book.rules[rule].apply)(&site, out)
    }
}

impl Context for Site<'_> {
    #[inline(always)]
    fn banks(&self) -> Banks {
        self.planned.banks_where(self.origin.banks())
    }

    fn live_after(&self, value: Value) -> bool {
        let registers = SgprSet::of(value);
        registers.is_empty() || self.live_later().meets(registers)
    }

    fn condition_live_after(&self) -> bool {
        self.live_later().meets(SgprSet::SCC)
    }

    fn may_be_last(&self, operand: Value) -> bool {
        self.origin().analysis.may_be_last_vgpr(self.instruction().wave(), self.banks(), operand)
    }

    fn schedules_by_hand(&self) -> bool {
        self.origin().analysis.may_be_in_expert_mode()
    }

    fn cluster_size(&self) -> i64 {
        self.origin().analysis.cluster_size().and_then(|size| size.try_into().ok()).unwrap_or(-1)
    }

    fn count_before(&self, lines: &[Expected]) -> i64 {
        let mut count = 0;
        self.visit_earlier(self.matcher(lines.iter().rev(), &mut count));
        (count / lines.len().max(1)) as i64
    }

    fn count_after(&self, lines: &[Expected]) -> i64 {
        let mut count = 0;
        self.stream().visit_later(self.origin(), self.matcher(lines.iter(), &mut count));
        (count / lines.len().max(1)) as i64
    }

    fn follows_entry(
        &self,
        meets: fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason> {
        Ok(self.first_of_kernel(meets)? == Some(self.origin().address))
    }

    fn search(
        &self,
        meets: &dyn Fn(&Instruction) -> Result<Meets, Reason>,
        goals: &[u16],
        uses: Option<(Reads, &[OperandAccessor])>,
    ) -> Result<bool, Reason> {
        self.reaches(meets, goals, uses)
    }

    fn allocate(
        &self,
        needs: &[Need],
        values: &mut [Value],
        may_save: bool,
        out: &mut Sequence,
    ) -> Result<bool, Reason> {
        self.held_before.get_or_init(|| *self.origin.held.borrow());
        let (live_later, may_spill) = (&|| self.live_later(), !self.selection.forbids_spills);
        ScratchRequest::new(self.origin(), self.planned, live_later, may_save, may_spill)
            .allocate(needs, values, out)
    }

    fn reject_illegal(&self, replacement: &Sequence) -> Option<(Instruction, Illegal)> {
        let fault = first_illegal(replacement, self.instruction())?;
        if let Some(before) = self.held_before.get() {
            self.origin.held.replace(*before);
        }
        Some(fault)
    }

    fn function_holds(&self, opcodes: &'static [u16]) -> bool {
        let (Origin { analysis, function, .. }, searches) = (self.origin(), &self.stream.searches);
        if let Some(search) = searches.borrow().iter().find(|search| search.0 == opcodes) {
            return search.1;
        }
        let mut code = analysis.program.scanned_instructions(function);
        let holds = code.any(|found| opcodes.contains(&found.opcode().0));
        searches.borrow_mut().push((opcodes, holds));
        holds
    }
}
