//! Sets of SGPRs.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use gfxpatch_isa::{Access, File, Instruction, Register, Value};

/// The operand code of EXEC's low half.
pub const EXEC: u16 = 126;

/// A set of SGPRs, by operand code. The halves of the lane mask count as one, which leaves
/// a bit for SCC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SgprSet(pub u128);

impl SgprSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u128::MAX);
    pub const EXEC: Self = Self(1 << EXEC);
    pub const SCC: Self = Self(1 << 127);

    #[inline(always)]
    pub fn range(first: u16, count: u16) -> Self {
        let ones = match count {
            0..64 => u128::from((1u64 << count) - 1),
            _ => u128::MAX.unbounded_shr(128u32.saturating_sub(count.into())),
        };
        Self(ones << (first % 128))
    }

    /// Empty for a VGPR.
    #[inline(always)]
    pub fn of_register(register: Register) -> Self {
        match register.file {
            File::Scalar if register.index + u16::from(register.count) > 127 => {
                (Self::range(register.index, register.count.into()) - Self::SCC) | Self::EXEC
            }
            File::Scalar => Self::range(register.index, register.count.into()),
            File::Condition => Self::SCC,
            _ => Self::NONE,
        }
    }

    pub fn of(value: Value) -> Self {
        match value {
            Value::Register(register) => Self::of_register(register),
            _ => Self::NONE,
        }
    }

    /// What an instruction reads, and what it writes, in whole or in part.
    pub fn used_by(instruction: &Instruction) -> (Self, Self) {
        let (mut read, mut written) = (Self::NONE, Self::NONE);
        instruction.for_each_scalar(|register, access| {
            let set = Self::of_register(register);
            if access != Access::Write {
                read |= set;
            }
            if access != Access::Read {
                written |= set;
            }
        });
        if instruction.is_indexed() && !super::names_vgpr(instruction) {
            // The encoding shows only the base, to which a run-time index is added.
            return (Self::ALL, Self::ALL);
        }
        (read, written)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub fn len(self) -> u16 {
        self.0.count_ones() as u16
    }

    /// The lowest run of `count` members that is aligned as a tuple must be.
    pub fn first_tuple(self, count: u8) -> Option<Register> {
        let aligned = u128::MAX / ((1 << count.next_power_of_two().min(4)) - 1);
        let starts = (0..count).fold(aligned, |starts, offset| starts & self.0 >> offset);
        (starts != 0).then(|| Register::new(File::Scalar, starts.trailing_zeros() as u16, count))
    }
}

impl BitOr for SgprSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for SgprSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for SgprSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for SgprSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
