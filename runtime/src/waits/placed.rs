//! What the `if` of a window can learn of its second instruction.

use std::ops::Deref;

use gfxpatch_isa::{Instruction, Value, WaveSize};

use crate::analysis::Analysis;
use crate::machine::Banks;
use crate::rules::operands::{Fields, count, is_vector, number};

/// An instruction in its unit. Its VGPRs have their physical numbers, where the banks are known.
pub struct Placed<'p> {
    fields: Fields<'p>,
    analysis: &'p Analysis<'p>,
    banks: Banks,
    wave: WaveSize,
}

impl<'p> Placed<'p> {
    pub fn new(analysis: &'p Analysis<'p>, instruction: &'p Instruction, banks: Banks) -> Self {
        let (fields, wave) = (Fields::in_banks(instruction, banks), instruction.wave());
        Self { fields, analysis, banks, wave }
    }

    /// Whether an operand holds the last VGPR of some wave that may run it. Waves own whole granules.
    pub fn may_be_last(&self, operand: Value) -> bool {
        let granule = i64::from(self.analysis.program.machine.vector_file(self.wave).granule);
        let allocation = self.analysis.allocation().filter(|_| self.banks.mode().is_some());
        let (least, most) =
            allocation.map_or((0, Banks::REGISTERS), |it| (it.allocated, it.most_allocated));
        let mut ends = number(operand) + 1..=number(operand) + count(operand);
        is_vector(operand)
            && ends.any(|end| end % granule == 0 && (least.into()..=most.into()).contains(&end))
    }
}

impl<'p> Deref for Placed<'p> {
    type Target = Fields<'p>;

    fn deref(&self) -> &Fields<'p> {
        &self.fields
    }
}
