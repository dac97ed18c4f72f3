//! The record of one branch, call or end. A large library has millions, so it is kept small.

use gfxpatch_isa::Flow;

use super::continues;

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
