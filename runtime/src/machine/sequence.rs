//! Fills compiled templates with operands.

use gfxpatch_isa::{File, FormId, Instruction, Isa, Register, Slot, Value, WaveSize};

use super::{Banks, Reason};

/// An instruction that is yet to be placed.
#[derive(Debug, Clone, Copy)]
pub struct Planned {
    pub instruction: Instruction,
    /// The banks that its fields need. `None` marks the instruction that stood at the site, which
    /// needs the banks that held there.
    pub banks: Option<Banks>,
}

/// The instructions that a template has produced so far.
pub struct Sequence {
    isa: &'static Isa,
    wave: WaveSize,
    pub items: Vec<Planned>,
    /// What goes after everything else.
    deferred: Vec<Planned>,
}

impl Sequence {
    pub fn new(isa: &'static Isa, wave: WaveSize) -> Self {
        Self { isa, wave, items: Vec::new(), deferred: Vec::new() }
    }

    pub fn instruction(&self, form: FormId, words: &[u32]) -> Instruction {
        self.isa.instruction(form, words, self.wave)
    }

    /// Holds the items from `start` on back until the template has ended.
    pub fn defer_from(&mut self, start: usize) {
        self.deferred.extend(self.items.drain(start..));
    }

    /// Everything, in order. The sequence is then empty.
    pub fn take(&mut self) -> impl Iterator<Item = Planned> {
        self.items.drain(..).chain(self.deferred.drain(..))
    }

    /// Fills the holes of a template line. Vector registers come with their physical numbers.
    pub fn build(
        &self,
        form: u16,
        words: &[u32],
        holes: &[(Slot, Value)],
    ) -> Result<Planned, Reason> {
        let mut instruction = self.instruction(FormId(form), words);
        let mut banks = Banks::OPEN;
        for &(slot, mut value) in holes {
            if let (Slot::Operand(index), Value::Register(register)) = (slot, &mut value)
                && register.file == File::Vector
            {
                banks = split_bank(register, instruction.bank_slot(index), banks)?;
            }
            let filled = instruction.set(slot, value);
            filled.map_err(|error| format!("cannot encode {}: {error}", instruction.mnemonic()))?;
        }
        Ok(Planned { instruction, banks: Some(banks) })
    }

    pub fn emit(
        &mut self,
        form: u16,
        words: &[u32],
        holes: &[(Slot, Value)],
    ) -> Result<(), Reason> {
        self.items.push(self.build(form, words, holes)?);
        Ok(())
    }

    pub fn words(&self) -> impl Iterator<Item = u32> {
        self.items.iter().flat_map(|item| item.instruction.words()).copied()
    }
}

/// Reduces `register` to its field, and adds its bank to `banks`.
fn split_bank(register: &mut Register, slot: Option<u8>, banks: Banks) -> Result<Banks, Reason> {
    if register.index + u16::from(register.count) > Banks::REGISTERS {
        return Err("an operand runs past the last vector register".into());
    }
    let bank = register.index / Banks::SIZE;
    register.index %= Banks::SIZE;
    match slot {
        Some(slot) if banks.get(slot).is_none_or(|other| other == bank) => {
            Ok(banks.with(slot, bank))
        }
        Some(_) => Err("two operands that share a bank lie in different ones".into()),
        None if bank == 0 && register.index + u16::from(register.count) <= Banks::SIZE => Ok(banks),
        None => Err("an operand that takes no bank lies outside the first".into()),
    }
}
