//! The functions of the rule language that look at the code around a site.

use std::cell::{Cell, OnceCell, RefCell};

use gfxpatch_isa::{File, Instruction, OpcodeId, Slot, Value};

use super::stream::Stream;
use crate::analysis::Analysis;
use crate::code::Function;
use crate::machine::{Banks, Planned, Reason, Scalars, Sequence};

/// Scratch registers that a replacement asks for.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    Scalar(u8),
}

/// The answers of [`Site::function_holds`] so far: the function's start, the question, the answer.
pub(super) type Searches = RefCell<Vec<(u64, &'static [u16], bool)>>;

/// An instruction of the input, and what all the instructions that replace it have in common.
pub(super) struct Origin<'s> {
    pub analysis: &'s Analysis<'s>,
    pub function: &'s Function<'s>,
    pub address: u64,
    pub end: u64,
    pub banks: OnceCell<Banks>,
    /// The scratch registers that its replacement has taken.
    pub held: Cell<Scalars>,
    pub searches: &'s Searches,
}

impl Origin<'_> {
    pub fn banks(&self) -> Banks {
        *self.banks.get_or_init(|| self.analysis.banks_at(self.address))
    }
}

/// An instruction that a rule is asked about. It comes from the input or from another replacement.
pub struct Site<'s> {
    pub(super) planned: Planned,
    pub(super) is_entry: bool,
    pub(super) origin: &'s Origin<'s>,
    pub(super) stream: &'s Stream,
}

impl Site<'_> {
    pub fn instruction(&self) -> &Instruction {
        &self.planned.instruction
    }

    /// Whether a kernel starts here.
    pub fn is_entry(&self) -> bool {
        self.is_entry
    }

    /// An operand or modifier. A vector register comes with its physical number.
    pub fn value(&self, slot: Slot) -> Result<Value, Reason> {
        let operand = match slot {
            Slot::Operand(index) => self.instruction().operand(index),
            Slot::Modifier(_) => None,
        };
        let Some(operand) = operand else { return Ok(self.instruction().get(slot)) };
        match (operand.value, operand.bank) {
            (Value::Register(mut register), Some(slot)) if register.file == File::Vector => {
                let stated = self.planned.banks.and_then(|banks| banks.get(slot));
                let bank = stated.or_else(|| self.origin.banks().get(slot));
                register.index += Banks::SIZE * bank.ok_or(UNKNOWN_BANKS)?;
                Ok(Value::Register(register))
            }
            (value, _) => Ok(value),
        }
    }

    /// Emits the instruction as it is.
    pub fn keep(&self, out: &mut Sequence) {
        out.items.push(self.planned);
    }

    /// Whether later code may read what a scalar register holds after this instruction.
    pub fn live_after(&self, value: Value) -> bool {
        let registers = Scalars::of(value);
        registers.is_empty() || self.live_later().meets(registers)
    }

    fn live_later(&self) -> Scalars {
        let pending = self.stream.pending.iter().map(|item| Scalars::used_by(&item.instruction).0);
        pending.fold(self.origin.analysis.live_before(self.origin.end), |live, reads| live | reads)
    }

    /// Takes all the registers, or none. Emits the wait that makes them safe to write.
    pub fn scratch<const N: usize>(
        &self,
        needs: [Need; N],
        out: &mut Sequence,
    ) -> Result<Option<[Value; N]>, Reason> {
        let Origin { analysis, address, held, .. } = self.origin;
        let (reads, writes) = Scalars::used_by(self.instruction());
        let busy = analysis.live_before(*address) | self.live_later() | reads | writes;
        let (mut taken, mut needs_drain) = (held.get(), false);
        let mut values = [Value::Off; N];
        for (value, Need::Scalar(count)) in values.iter_mut().zip(needs) {
            let Some(found) = analysis.borrow_scalars(count, busy | taken) else { return Ok(None) };
            taken |= Scalars::of_register(found.register);
            needs_drain |= found.needs_drain;
            *value = Value::Register(found.register);
        }
        held.set(taken);
        if needs_drain {
            (analysis.program.machine.drain)(out)?;
        }
        Ok(Some(values))
    }

    /// How many times `expected` runs directly before this instruction, on every path.
    pub fn count_before(&self, expected: Planned) -> i64 {
        let earlier = self.stream.earlier(self.origin);
        earlier.take_while(|found| found.words() == expected.instruction.words()).count() as i64
    }

    /// Whether the function holds one of these opcodes.
    pub fn function_holds(&self, opcodes: &'static [u16]) -> bool {
        let Origin { analysis, function, searches, .. } = self.origin;
        let mut searches = searches.borrow_mut();
        searches.retain(|search| search.0 == function.start);
        if let Some(search) = searches.iter().find(|search| search.1 == opcodes) {
            return search.2;
        }
        let text = &analysis.program.texts[function.text];
        let addresses = (function.start..function.end).step_by(4);
        let holds = addresses
            .filter(|&address| text.starts_instruction(address))
            .filter_map(|address| analysis.program.decode(function, address))
            .any(|found| opcodes.iter().any(|&opcode| found.opcode() == OpcodeId(opcode)));
        searches.push((function.start, opcodes, holds));
        holds
    }
}

pub(super) const UNKNOWN_BANKS: &str = "the vector register banks are not known here";
