//! The record of one branch, call or end. A large library has millions, so it is kept small.

use gfxpatch_isa::{Bits, Flow, WaveSize};
use gfxpatch_memo::Memo;
use gfxpatch_targets::machine::{Machine, WORD};

use super::{continues, relative_target};

/// Stands for no target. Any target that is too large is stored just below, far outside the code.
const NOWHERE: u64 = (1 << 48) - 1;

/// An instruction after which execution may not go on with the next one.
#[derive(Debug, Clone, Copy)]
pub struct Control {
    pub address: u64,
    target: (u32, u16),
    pub flow: Flow,
    size: u8,
}

impl Control {
    #[inline]
    pub(super) fn new(address: u64, size: u8, flow: Flow, target: Option<u64>) -> Self {
        let target = target.map_or(NOWHERE, |target| target.min(NOWHERE - 1));
        Self { address, target: (target as u32, (target >> 32) as u16), flow, size }
    }

    /// Where it goes, if the instruction shows that.
    #[inline]
    pub fn target(&self) -> Option<u64> {
        Some(u64::from(self.target.1) << 32 | u64::from(self.target.0)).filter(|&at| at != NOWHERE)
    }

    pub(super) fn lose_target(&mut self) {
        *self = Self::new(self.address, self.size, self.flow, None);
    }

    pub fn end(&self) -> u64 {
        self.address + u64::from(self.size)
    }

    /// Whether execution may reach the next instruction.
    pub fn continues(&self) -> bool {
        continues(self.flow)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::IndirectCall)
    }

    /// Whether only the analysis of addresses can tell where it goes, or whether it comes back.
    pub(super) fn needs_analysis(&self) -> bool {
        self.is_call()
            || matches!(self.flow, Flow::IndirectJump | Flow::OffsetJump) && self.target().is_none()
    }

    /// The target, if it is held in the instruction's own offset field.
    #[inline]
    pub fn short_target(&self) -> Option<u64> {
        self.target().filter(|_| matches!(self.flow, Flow::Branch | Flow::Jump | Flow::Call))
    }
}

/// Reads short branches without the decoder. They differ in little but their distance, and
/// compiled code has one in every twenty instructions.
pub(super) struct ShortBranches {
    /// The bits of the distance, and the lowest of them.
    field: (u32, u32),
    /// How far the distance lies below the top of the word, and how much narrower it is.
    shifts: (u32, u32),
    known: Memo<Option<Flow>, u64>,
}

impl ShortBranches {
    pub fn new(Bits { shift, width, .. }: Bits) -> Self {
        let (field, spare) = (Bits::at(0, width).max() << shift, u32::BITS - u32::from(width));
        Self {
            field: (field, 1 << shift),
            shifts: (field.leading_zeros(), spare),
            known: Memo::new(512),
        }
    }

    /// `None` if the instruction of one word at `address` is no short branch.
    #[inline(always)]
    pub fn read(
        &mut self,
        machine: &Machine,
        wave: WaveSize,
        address: u64,
        word: u32,
    ) -> Option<Control> {
        let over_one_word = word & !self.field.0 | self.field.1;
        let flow = (*self
            .known
            .get(over_one_word.into(), || Some(short_flow(machine, wave, over_one_word)))?)?;
        let distance = (word << self.shifts.0) as i32 >> self.shifts.1;
        let target = (address + WORD).wrapping_add_signed(i64::from(distance) * WORD as i64);
        Some(Control::new(address, WORD as u8, flow, Some(target)))
    }
}

#[cold]
fn short_flow(machine: &Machine, wave: WaveSize, over_one_word: u32) -> Option<Flow> {
    let branch = machine.isa.decode(&over_one_word.to_le_bytes(), wave)?;
    let is_short = matches!(branch.flow(), Flow::Branch | Flow::Jump | Flow::Call);
    (is_short && relative_target(&branch, 0) == Some(2 * WORD)).then(|| branch.flow())
}
