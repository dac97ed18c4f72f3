//! VGPR banks. A field holds 8 bits of a register's number, and its slot's bank gives the rest.

use std::ops::Range;

use gfxpatch_isa::Register;

use crate::Role;

/// How many registers one bank holds.
pub const BANK: u16 = 256;

/// The bank of each operand slot, where it is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Banks([Option<u8>; 4]);

impl Banks {
    pub const ZERO: Self = Self([Some(0); 4]);

    /// The banks after an instruction with this role.
    pub fn after(self, role: Option<Role>) -> Self {
        let Some(Role::SetsBanks(mode)) = role else { return self };
        Self([0, 2, 4, 6].map(|shift| mode.map(|mode| mode >> shift & 3)))
    }

    pub fn join(self, other: Self) -> Self {
        Self(std::array::from_fn(|slot| self.0[slot].filter(|&own| other.0[slot] == Some(own))))
    }

    pub fn knows(self, slot: Option<u8>) -> bool {
        self.get(slot).is_some()
    }

    /// The physical numbers of a tuple. An unknown bank counts as the first.
    pub fn physical(self, tuple: Register, slot: Option<u8>) -> Range<u16> {
        let first = u16::from(self.get(slot).unwrap_or(0)) * BANK + tuple.index;
        first..first + u16::from(tuple.count)
    }

    fn get(self, slot: Option<u8>) -> Option<u8> {
        slot.map_or(Some(0), |slot| self.0[usize::from(slot % 4)])
    }
}
