//! The instruction that a rule is asked about, and what the rule language can learn of it.

use std::cell::{Cell, RefCell};

use gfxpatch_isa::{Access, Bits, FormId, Instruction, OpcodeId, Slot, Value, Words};

use super::operands::{Fields, is_vector, overlaps};
use super::scratch::Held;
use super::stream::Stream;
use super::trial::Legal;
use crate::analysis::Analysis;
use crate::code::Function;
use crate::machine::{Banks, Planned, Port, Reason, Scalars, Sequence};
use crate::waits::Placed;

pub(super) const UNKNOWN_BANKS: &str = "the vector register banks are not known here";

/// The answers of [`Site::function_holds`] for the function at hand.
pub(super) type Searches = RefCell<Vec<(&'static [u16], bool)>>;

/// An instruction of the input, and what all the instructions that replace it have in common.
pub(super) struct Origin<'s> {
    pub analysis: &'s Analysis<'s>,
    pub function: &'s Function<'s>,
    pub instruction: &'s Instruction,
    pub address: u64,
    pub end: u64,
    pub banks: Cell<Option<Banks>>,
    pub held: RefCell<Option<Box<Held>>>,
    /// The stretch of the input on which guards have relied.
    pub seen: Cell<(u64, u64)>,
    pub searches: &'s Searches,
    pub reliance: Cell<Reliance>,
    /// The last address at which a search has looked for the form of an instruction.
    pub searched_to: Cell<u64>,
    pub forbids_spills: bool,
}

/// What the rules have learnt of a site, besides its instruction, its banks and the forms after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reliance {
    Nothing,
    /// Only that no instruction is sure to run before it.
    BlockStart,
    Surroundings,
}

impl Origin<'_> {
    #[inline(always)]
    pub fn banks(&self) -> Banks {
        let banks = self.banks.get().unwrap_or_else(|| self.analysis.banks_at(self.address));
        self.banks.set(Some(banks));
        banks
    }
}

/// An instruction of the input or of a replacement, or the point at which a prologue would go.
pub struct Site<'s> {
    pub(super) planned: &'s Planned,
    pub(super) is_entry: bool,
    /// The index of the rule that is asking.
    pub(super) rule: usize,
    /// These two are private, so that no rule looks around unnoticed.
    origin: &'s Origin<'s>,
    stream: &'s Stream,
}

impl<'s> Site<'s> {
    /// The last pending instruction of `stream`.
    #[inline(always)]
    pub(super) fn new(
        origin: &'s Origin<'s>,
        stream: &'s Stream,
        rule: usize,
        is_entry: bool,
    ) -> Option<Self> {
        Some(Self { planned: stream.pending.last()?, is_entry, rule, origin, stream })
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

    /// The scratch registers so far, and the instructions that are known to be legal. Neither tells
    /// anything of the code around the site.
    pub(super) fn for_trial(&self) -> (&'s RefCell<Option<Box<Held>>>, &'s Legal) {
        (&self.origin.held, &self.stream.legal)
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

    pub fn is_entry(&self) -> bool {
        self.is_entry
    }

    #[inline(always)]
    pub(super) fn banks(&self) -> Banks {
        self.planned.banks_where(self.origin.banks())
    }

    /// An operand or modifier. A vector register comes with its physical number.
    #[inline(always)]
    pub fn value(&self, port: Port) -> Result<Value, &'static str> {
        port.get_physical(self.instruction(), || self.banks()).ok_or(UNKNOWN_BANKS)
    }

    pub fn value_in(&self, slot: Slot) -> Result<Value, Reason> {
        Ok(self.value(Port::of(self.instruction(), slot))?)
    }

    pub fn operand(&self, index: i64) -> Result<Value, Reason> {
        self.value_in(Slot::Operand(index as u8))
    }

    /// `width` bits from `offset`, counted from the start of the instruction.
    #[inline(always)]
    pub fn bits(&self, offset: i64, width: i64) -> i64 {
        Fields::of(self.instruction()).bits(offset, width)
    }

    #[allow(dead_code, reason = "the spec decides which functions its rules call")]
    pub fn port(&self, half: i64, port: i64) -> Value {
        Fields::in_banks(self.instruction(), self.banks()).port(half, port)
    }

    #[allow(dead_code, reason = "the spec decides which functions its rules call")]
    pub fn may_be_last(&self, operand: Value) -> bool {
        Placed::new(self.origin().analysis, self.instruction(), self.banks()).may_be_last(operand)
    }

    #[allow(dead_code, reason = "the spec decides which functions its rules call")]
    pub fn scalar_inputs(&self) -> i64 {
        Fields::of(self.instruction()).scalar_inputs()
    }

    fn slots_that(&self, test: fn(Access) -> bool) -> impl Iterator<Item = Slot> {
        let operands = (0..).zip(self.instruction().operands().map(|operand| operand.access));
        operands.filter(move |&(_, access)| test(access)).map(|(index, _)| Slot::Operand(index))
    }

    /// The first operand that is written.
    pub fn destination(&self) -> Result<Value, Reason> {
        self.slots_that(|access| access != Access::Read)
            .next()
            .map_or(Ok(Value::Off), |slot| self.value_in(slot))
    }

    /// How many operands read some part of a register.
    pub fn readers(&self, register: Value) -> Result<i64, Reason> {
        if !is_vector(register) {
            let sources = self.instruction().operands().filter(|it| it.access != Access::Write);
            return Ok(sources.filter(|it| overlaps(it.value, register)).count() as i64);
        }
        self.slots_that(|access| access != Access::Write).try_fold(0, |count, slot| {
            Ok(count + i64::from(overlaps(self.value_in(slot)?, register)))
        })
    }

    /// Emits the instruction as it is.
    #[inline(always)]
    pub fn keep(&self, out: &mut Sequence) {
        out.items.push(*self.planned);
    }

    /// Emits the instruction with other bits in one place.
    #[inline(always)]
    pub fn keep_with_bits(&self, offset: i64, width: i64, value: i64, out: &mut Sequence) {
        let mut words = *self.instruction().padded_words();
        Bits::at(offset as u8, width as u8).put(&mut words, value as u32);
        self.keep_words(self.instruction().form(), words, out);
    }

    /// Emits the instruction as another form, whose fixed bits differ from its own by `flips`.
    pub fn keep_as(&self, form: u16, flips: &[u32], out: &mut Sequence) {
        let mut words = *self.instruction().padded_words();
        words.iter_mut().zip(flips).for_each(|(word, flips)| *word ^= flips);
        self.keep_words(FormId(form), words, out);
    }

    #[inline(always)]
    fn keep_words(&self, form: FormId, words: Words, out: &mut Sequence) {
        let instruction = out.instruction(form, &words[..self.instruction().words().len()]);
        out.items.push(Planned { instruction, ..*self.planned });
    }

    /// Emits the instruction with `value` in some slots.
    pub fn keep_with(
        &self,
        slots: impl IntoIterator<Item = Slot>,
        value: Value,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let port = |slot| Port::of(self.instruction(), slot);
        let mut holes: Vec<_> = slots.into_iter().map(|slot| (port(slot), value)).collect();
        if is_vector(value) {
            // The other operands must then state their banks too.
            for slot in
                self.slots_that(|_| true).filter(|&slot| is_vector(self.instruction().get(slot)))
            {
                holes.insert(0, (port(slot), self.value_in(slot)?));
            }
        }
        let mut planned = out.line(self.instruction().form().0, self.instruction().words());
        holes.into_iter().try_for_each(|(port, value)| planned.fill(port, value))?;
        out.items.push(if is_vector(value) {
            planned
        } else {
            Planned { banks: self.planned.banks, ..planned }
        });
        Ok(())
    }

    /// Whether later code may read what a scalar register holds after this instruction.
    pub fn live_after(&self, value: Value) -> bool {
        let registers = Scalars::of(value);
        registers.is_empty() || self.live_later().meets(registers)
    }

    pub fn condition_live_after(&self) -> bool {
        self.live_later().meets(Scalars::CONDITION)
    }

    pub(super) fn live_later(&self) -> Scalars {
        let uses = self.stream().done.iter().map(|item| Scalars::used_by(&item.instruction));
        uses.fold(self.origin().analysis.live_before(self.origin().end), |live, (reads, writes)| {
            reads | (live - writes)
        })
    }

    /// Whether the program may have turned off the interlocks between vector and memory instructions.
    pub fn schedules_by_hand(&self) -> bool {
        self.origin().analysis.schedules_by_hand()
    }

    /// The most workgroups in a cluster, or -1 if only the launch decides that.
    pub fn cluster_size(&self) -> i64 {
        self.origin().analysis.cluster_size().and_then(|size| size.try_into().ok()).unwrap_or(-1)
    }

    /// Whether the function holds one of these opcodes.
    pub fn function_holds(&self, opcodes: &'static [u16]) -> bool {
        let Origin { analysis, function, searches, .. } = self.origin();
        if let Some(search) = searches.borrow().iter().find(|search| search.0 == opcodes) {
            return search.1;
        }
        let text = &analysis.program.texts[function.text];
        let addresses = (function.start..function.end).step_by(4);
        let holds = addresses
            .filter(|&address| text.starts_instruction(address))
            .filter_map(|address| analysis.program.decode(function, address))
            .any(|found| opcodes.iter().any(|&opcode| found.opcode() == OpcodeId(opcode)));
        searches.borrow_mut().push((opcodes, holds));
        holds
    }
}
