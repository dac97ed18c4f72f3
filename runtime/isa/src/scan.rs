//! Finds instruction boundaries, and the few instructions worth decoding, without decoding.
//!
//! The generator derives the tables from an [`Isa`](crate::Isa) and the rules of its target.

mod walk;

use std::ops::{BitAnd, Shr};

use crate::Instruction;
use crate::sources::{Kinds, Lanes};
use crate::table::{Code, ROOT_BITS, Sources};
pub use walk::{Found, Walker, below, positions};

/// What the scan has to say about an instruction. The lowest two bits hold its length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Flags(pub u8);

impl Flags {
    /// Only the decoder can tell its length and its sources, or whether it is an instruction at all.
    pub const UNSURE: u8 = 4;
    /// Execution may not go on with the next instruction.
    pub const FLOW: u8 = 8;
    /// It may read the PC, open a clause or set the banks.
    pub const ROLE: u8 = 16;
    /// A rule may match it.
    pub const RULE: u8 = 32;
    /// It may use a scalar register or the condition code, apart from reading the lane mask. Control
    /// flow counts too.
    pub const SCALAR: u8 = 64;

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(self, flags: u8) -> bool {
        self.0 & flags != 0
    }

    /// Its length, which is only a guess if it is [unsure](Self::UNSURE).
    #[inline]
    pub fn dwords(self) -> usize {
        usize::from(self.0 & 3) + 1
    }

    /// What is left of unsure flags once the decoder has been asked.
    pub fn settled(self, decoded: Option<&Instruction>) -> Self {
        let Some(instruction) = decoded else { return Self(self.0 | Self::SCALAR) };
        let is_exact = instruction.words().len() == self.dwords();
        let mut flags = if is_exact { self.0 & !Self::UNSURE } else { self.0 };
        instruction.for_each_source(|code| match code {
            Code::Scalar => flags |= Self::SCALAR,
            Code::Special => flags |= Self::SCALAR | Self::RULE,
            _ => {}
        });
        Self(flags)
    }
}

/// The size of [`Scan::cells`]. A power of two spares each lookup its bounds check.
pub const CELLS: usize = 1 << 15;

/// `rows`, and then `filler` up to the size of a table.
pub const fn padded<T: Copy, const N: usize>(rows: &[T], filler: T) -> [T; N] {
    let mut table = [filler; N];
    table.split_at_mut(rows.len()).0.copy_from_slice(rows);
    table
}

/// Reads `cells[start + (word >> shift & mask)]`. It lies in one number, so that a vector register
/// holds several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Lookup(pub u32);

impl Lookup {
    /// How many bits a mask can have.
    pub const WIDEST: u32 = 12;

    /// `start` is below [`CELLS`].
    pub const fn new(start: u16, shift: u8, mask: u32) -> Self {
        Self(((start as u32) << Self::WIDEST | mask) << 5 | shift as u32)
    }

    #[inline(always)]
    fn cells<T: Lanes + BitAnd<u32, Output = T> + Shr<T, Output = T>>(lookups: T, words: T) -> T {
        let masks = lookups >> 5 & ((1 << Self::WIDEST) - 1);
        (words >> (lookups & 31) & masks) + (lookups >> (5 + Self::WIDEST))
    }
}

/// The instructions whose length and flags follow from their sources in the same way. It has a
/// half for each of their first two dwords.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Class(pub [u32; 2]);

impl Class {
    /// Words that start no known instruction.
    pub const UNKNOWN: Self = Self::new(1, Flags::UNSURE, Sources(0), false);
    /// The length of the longest class.
    pub const MOST_DWORDS: usize = 4;
    /// The bits of each half that no source can claim. In the first they hold the flags, and in the
    /// second how a literal changes them.
    const SPARE: u32 = 0x7f;

    /// `dwords` is the length without a literal, and `flags` are those that the opcode gives.
    pub const fn new(dwords: usize, flags: u8, sources: Sources, takes_literal: bool) -> Self {
        let plain = (dwords as u8 - 1) | flags;
        let is_sure = takes_literal && dwords < Self::MOST_DWORDS;
        let longer =
            (dwords % Self::MOST_DWORDS) as u8 | flags | if is_sure { 0 } else { Flags::UNSURE };
        Self([plain as u32 | sources.0 as u32, (plain ^ longer) as u32 | (sources.0 >> 32) as u32])
    }

    /// The flags of a member that starts with these two dwords. See [`Scan::eighths`].
    pub fn flags(self, eighths: [u32; 2], first: u32, second: u32) -> Flags {
        let when = |test, bits| if test == 0 { 0 } else { bits };
        Flags(Self::flags_of(self.0, eighths, [first, second], |bits| bits, when) as u8)
    }

    /// The same for many at once. `each` puts a number in every lane, and `when` gives its second
    /// argument where its first is not zero.
    #[inline(always)]
    fn flags_of<T: Lanes + BitAnd<u32, Output = T>>(
        [own, change]: [T; 2],
        eighths: [T; 2],
        words: [T; 2],
        each: impl Fn(u32) -> T,
        when: impl Fn(T, T) -> T,
    ) -> T {
        let first = Kinds::of(own, eighths[0], words[0]);
        let second = Kinds::of(change, eighths[1], words[1]);
        let unusual = first.unusual | second.unusual;
        let flags = own ^ when(first.literal | second.literal | unusual, change)
            | when(unusual, each(Flags::UNSURE.into()))
            | when(first.scalar | second.scalar, each(Flags::SCALAR.into()));
        flags & Self::SPARE
    }
}

/// The scan tables of one target.
pub struct Scan {
    /// By an instruction's leading bits, where its opcode finds its class in `cells`.
    pub roots: [Lookup; 1 << ROOT_BITS],
    /// Indexes into `classes`.
    pub cells: [u8; CELLS],
    /// In each of the first two dwords, the eighth bit of every source field that some class has. The
    /// low eight bits of no two overlap.
    pub eighths: [u32; 2],
    /// Every class.
    pub classes: [Class; 256],
}

impl Scan {
    #[inline(always)]
    fn root(&self, word: u32) -> Lookup {
        self.roots[(word >> (32 - ROOT_BITS)) as usize]
    }

    #[inline(always)]
    fn class_in(&self, cell: u32) -> Class {
        self.classes[usize::from(self.cells[cell as usize % CELLS])]
    }
}
