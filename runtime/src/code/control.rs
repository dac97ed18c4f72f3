//! The record of one branch, call or end. A large library has millions, so it is kept small.

use gfxpatch_isa::{Flow, MAX_WORDS, WaveSize};

use super::{Memo, continues, relative_target};
use crate::machine::{Machine, WORD};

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

    /// Where it goes, if the code shows that.
    #[inline]
    pub fn target(&self) -> Option<u64> {
        Some(u64::from(self.target.1) << 32 | u64::from(self.target.0)).filter(|&at| at != NOWHERE)
    }

    pub(super) fn set_target(&mut self, target: Option<u64>) {
        *self = Self::new(self.address, self.size, self.flow, target);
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

    pub fn is_open_jump(&self) -> bool {
        matches!(self.flow, Flow::IndirectJump | Flow::OffsetJump) && self.target().is_none()
    }

    /// The target, if it is held in the instruction's own offset field.
    #[inline]
    pub fn short_target(&self) -> Option<u64> {
        self.target().filter(|_| matches!(self.flow, Flow::Branch | Flow::Jump | Flow::Call))
    }
}

/// Reads short branches without the decoder. They differ in little but their distance, and
/// compiled code has one in every twenty instructions.
pub(super) struct ShortBranches(Memo<Option<Flow>>);

impl ShortBranches {
    pub fn new() -> Self {
        Self(Memo::new(512))
    }

    /// `None` if the instruction of one word at `address` is no short branch.
    #[inline]
    pub fn read(
        &mut self,
        machine: &Machine,
        wave: WaveSize,
        address: u64,
        word: u32,
    ) -> Option<Control> {
        let (field, mut words) = (machine.branch_offset, [word; MAX_WORDS]);
        let unused = u32::BITS - u32::from(field.width);
        let distance = (field.get(&words) << unused) as i32 >> unused;
        field.put(&mut words, 1);
        let over_one_word = words[0].to_le_bytes();
        let flow = (*self.0.get(u32::from_le_bytes(over_one_word).into(), || {
            let found = machine.isa.decode(&over_one_word, wave);
            let is_short = |flow| matches!(flow, Flow::Branch | Flow::Jump | Flow::Call);
            let branch = found.filter(|it| relative_target(it, 0) == Some(2 * WORD));
            Some(branch.map(|branch| branch.flow()).filter(|&flow| is_short(flow)))
        })?)?;
        let target = (address + WORD).wrapping_add_signed(i64::from(distance) * WORD as i64);
        Some(Control::new(address, WORD as u8, flow, Some(target)))
    }
}
