//! Sets of VGPRs, by physical number.

use std::ops::Range;

use gfxpatch_isa::scan::positions;
use gfxpatch_isa::{Access, File, Instruction, Register};

use super::Banks;

const CHUNKS: usize = Banks::REGISTERS as usize / 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct VgprSet([u64; CHUNKS]);

impl VgprSet {
    pub const NONE: Self = Self([0; CHUNKS]);
    pub const ALL: Self = Self([u64::MAX; CHUNKS]);

    /// Those of the first bank whose bits are set.
    pub const fn in_first_bank([a, b, c, d]: [u64; 4]) -> Self {
        let mut chunks = [0; CHUNKS];
        (chunks[0], chunks[1], chunks[2], chunks[3]) = (a, b, c, d);
        Self(chunks)
    }

    #[inline(never)]
    pub fn range(range: Range<u16>) -> Self {
        let below = |end: u16, chunk: usize| {
            !u64::MAX.unbounded_shl(u32::from(end).saturating_sub(64 * chunk as u32))
        };
        Self(std::array::from_fn(|chunk| below(range.end, chunk) & !below(range.start, chunk)))
    }

    /// The chunk in which a tuple of up to 64 starts, and its bits there and in the next.
    #[inline(always)]
    fn chunks(tuple: Range<u16>) -> (usize, [u64; 2]) {
        let (ones, shift) = (!u64::MAX.unbounded_shl(tuple.len() as u32), tuple.start % 64);
        (usize::from(tuple.start / 64), [ones << shift, ones >> 1 >> (63 - shift)])
    }

    #[inline(always)]
    pub fn insert(&mut self, tuple: Range<u16>) {
        if tuple.len() > 64 {
            return *self = self.or(&Self::range(tuple));
        }
        let (first, bits) = Self::chunks(tuple);
        for (chunk, bits) in (first..).zip(bits) {
            self.0.get_mut(chunk).into_iter().for_each(|chunk| *chunk |= bits);
        }
    }

    /// Whether it holds a register of a tuple.
    #[inline(always)]
    pub fn meets(&self, tuple: Range<u16>) -> bool {
        if tuple.len() > 64 {
            return self.without(&Self::range(tuple)) != *self;
        }
        let (first, [low, high]) = Self::chunks(tuple);
        let chunk = |at: usize| self.0.get(at).copied().unwrap_or(0);
        chunk(first) & low | chunk(first + 1) & high != 0
    }

    pub fn members(&self) -> impl Iterator<Item = u16> {
        let chunks = (0..).step_by(64).zip(self.0);
        chunks.flat_map(|(first, chunk)| positions(chunk).map(move |bit| first + bit as u16))
    }

    /// One more than its highest register.
    pub fn end(&self) -> u16 {
        let last = self.0.iter().rposition(|&chunk| chunk != 0);
        last.map_or(0, |at| 64 * at as u16 + self.0[at].ilog2() as u16 + 1)
    }

    pub fn contains(&self, index: u16) -> bool {
        self.0.get(usize::from(index / 64)).is_some_and(|chunk| chunk >> (index % 64) & 1 == 1)
    }

    #[inline]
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

/// Visits the VGPRs of an instruction by physical number. False if it may use others too,
/// because a bank is not known or an index is added at run time.
pub fn for_each_vector(
    instruction: &Instruction,
    banks: Banks,
    mut visit: impl FnMut(Range<u16>, Access),
) -> bool {
    let (mut is_complete, is_indexed) = (true, instruction.is_indexed());
    instruction.for_each_vector(|register, access, slot| {
        if register.file == File::Vector {
            match banks.first_vgpr(slot).filter(|_| !is_indexed).map(|first| first + register.index)
            {
                Some(first) => visit(first..first + u16::from(register.count), access),
                None => is_complete = false,
            }
        }
    });
    is_complete
}

pub fn names_vgpr(instruction: &Instruction) -> bool {
    let mut found = false;
    instruction.for_each_vector(|_, _, _| found = true);
    found
}
