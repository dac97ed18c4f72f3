//! Sets of vector registers, by physical number.

use std::ops::Range;

use gfxpatch_isa::{Access, File, Instruction, Register};

use super::Banks;

const CHUNKS: usize = Banks::REGISTERS as usize / 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Vectors([u64; CHUNKS]);

impl Vectors {
    pub const NONE: Self = Self([0; CHUNKS]);
    pub const ALL: Self = Self([u64::MAX; CHUNKS]);

    pub fn range(range: Range<u16>) -> Self {
        let mut set = Self::NONE;
        set.insert(range);
        set
    }

    /// The one or two chunks that up to 64 registers touch, and their bits there.
    #[inline(always)]
    fn chunks(start: u16, count: u16) -> [(usize, u64); 2] {
        let bits = ((1u128 << count) - 1) << (start % 64);
        [(usize::from(start / 64), bits as u64), (usize::from(start / 64) + 1, (bits >> 64) as u64)]
    }

    #[inline]
    pub fn insert(&mut self, Range { mut start, end }: Range<u16>) {
        while start < end.min(Banks::REGISTERS) {
            for (chunk, bits) in Self::chunks(start, (end - start).min(64)) {
                self.0.get_mut(chunk).into_iter().for_each(|chunk| *chunk |= bits);
            }
            start += 64;
        }
    }

    /// Whether it holds a register of a tuple.
    #[inline]
    pub fn meets(&self, tuple: Range<u16>) -> bool {
        let chunks = Self::chunks(tuple.start, (tuple.len() as u16).min(64));
        chunks.iter().any(|&(chunk, bits)| self.0.get(chunk).is_some_and(|chunk| chunk & bits != 0))
    }

    pub fn contains(&self, index: u16) -> bool {
        self.0.get(usize::from(index / 64)).is_some_and(|chunk| chunk >> (index % 64) & 1 == 1)
    }

    pub fn or(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|chunk| self.0[chunk] | other.0[chunk]))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|chunk| self.0[chunk] & !other.0[chunk]))
    }

    /// The lowest run of `count` members. A tuple starts at a multiple of `alignment`.
    pub fn first_tuple(&self, count: u8, alignment: u8) -> Option<Register> {
        let first = self.0.iter().position(|&chunk| chunk != 0)? as u16 * 64;
        let step = if count > 1 { alignment.max(1) } else { 1 };
        let mut starts = (first..Banks::REGISTERS).step_by(step.into());
        let index =
            starts.find(|&start| (start..start + u16::from(count)).all(|at| self.contains(at)))?;
        Some(Register::new(File::Vector, index, count))
    }
}

/// Visits the vector registers of an instruction by physical number. False if it may use others too,
/// because a bank is not known or an index is added at run time.
pub fn for_each_vector(
    instruction: &Instruction,
    banks: Banks,
    visit: impl FnMut(Range<u16>, Access),
) -> bool {
    for_some_vectors(instruction, banks, |_| true, visit)
}

/// The same, as far as their access is `wanted`.
#[inline]
pub fn for_some_vectors(
    instruction: &Instruction,
    banks: Banks,
    wanted: impl Fn(Access) -> bool,
    mut visit: impl FnMut(Range<u16>, Access),
) -> bool {
    let (mut is_complete, is_indexed) = (true, instruction.is_indexed());
    instruction.for_each_vector(wanted, |register, access, slot| {
        if register.file == File::Vector {
            match slot.map_or(Some(0), |slot| banks.get(slot)).filter(|_| !is_indexed) {
                Some(bank) => {
                    let first = bank * Banks::SIZE + register.index;
                    visit(first..first + u16::from(register.count), access);
                }
                None => is_complete = false,
            }
        }
    });
    is_complete
}
