//! VGPR banks. A field holds 8 bits, and a mode supplies two more per operand slot.

use super::Role;

/// The bank of each operand slot, as far as it is known or matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Banks {
    mode: u8,
    /// The bits of `mode` that count. The others are zero.
    mask: u8,
}

impl Banks {
    /// How many registers one bank holds.
    pub const SIZE: u16 = 256;
    /// How many registers all banks hold.
    pub const REGISTERS: u16 = 4 * Self::SIZE;
    /// The state at every entry, call and return, by convention.
    pub const ZERO: Self = Self::exactly(0);
    /// Nothing is known, or nothing is required.
    pub const OPEN: Self = Self { mode: 0, mask: 0 };

    pub const fn exactly(mode: u8) -> Self {
        Self { mode, mask: u8::MAX }
    }

    /// The banks after an instruction with this role, if it writes them.
    #[inline]
    pub fn set_by(role: Role) -> Option<Self> {
        match role {
            Role::SetsBanks(mode) | Role::LoadsBanks(mode) => Some(Self::exactly(mode)),
            Role::LosesBanks => Some(Self::OPEN),
            _ => None,
        }
    }

    /// The whole mode, if every slot is known.
    pub fn mode(self) -> Option<u8> {
        (self.mask == u8::MAX).then_some(self.mode)
    }

    pub fn get(self, slot: u8) -> Option<u16> {
        (self.mask >> (2 * slot) & 3 == 3).then_some(u16::from(self.mode >> (2 * slot) & 3))
    }

    /// The number of the first VGPR that an operand can name, if its bank is known. One without a
    /// slot lies in the first bank.
    #[inline(always)]
    pub fn first_vgpr(self, slot: Option<u8>) -> Option<u16> {
        slot.map_or(Some(0), |slot| Some(self.get(slot)? * Self::SIZE))
    }

    pub fn with(self, slot: u8, bank: u16) -> Self {
        self.overlaid(Self { mode: (bank as u8 & 3) << (2 * slot), mask: 3 << (2 * slot) })
    }

    /// `top` where it says something, and `self` elsewhere.
    pub fn overlaid(self, top: Self) -> Self {
        Self { mode: self.mode & !top.mask | top.mode, mask: self.mask | top.mask }
    }

    pub fn satisfies(self, required: Self) -> bool {
        self.overlaid(required) == self
    }

    /// What is known where two paths meet.
    pub fn join(self, other: Self) -> Self {
        let mask = self.mask & other.mask & !(self.mode ^ other.mode);
        Self { mode: self.mode & mask, mask }
    }
}
