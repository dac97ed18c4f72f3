//! Finds instruction boundaries, and the few instructions worth decoding, without decoding.
//!
//! The generator derives the tables from an [`Isa`](crate::Isa) and the rules of its target.

use std::ops::Range;

use crate::table::ROOT_BITS;

/// How many source fields of an instruction can change its length.
pub const PROBES: usize = 3;

/// What the scan has to say about an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Flags(pub u8);

impl Flags {
    /// A literal or another extension adds one dword.
    pub const LONGER: u8 = 1;
    /// Only the decoder can tell its length, or whether it is an instruction at all.
    pub const UNSURE: u8 = 2;
    /// Execution may not go on with the next instruction.
    pub const FLOW: u8 = 4;
    /// It may read the PC, open a clause or set the banks.
    pub const ROLE: u8 = 8;
    /// A rule may match it.
    pub const RULE: u8 = 16;
    /// It may use a scalar register or the condition code, apart from reading the lane mask. Control
    /// flow counts too.
    pub const SCALAR: u8 = 32;
    /// Set by the walk alone: an instruction starts here.
    const START: u8 = 128;

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(self, flags: u8) -> bool {
        self.0 & flags != 0
    }
}

/// Reads `table[start + (words >> shift & mask)]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Lookup {
    /// The first entry.
    pub start: u32,
    /// The lowest bit of the index, in the first two dwords.
    pub shift: u8,
    /// The bits of the index, from there.
    pub mask: u16,
}

impl Lookup {
    /// A table row.
    pub const fn new(start: u32, shift: u8, mask: u16) -> Self {
        Self { start, shift, mask }
    }

    #[inline(always)]
    fn get(self, table: &[u8], words: u64) -> u8 {
        let index = words.wrapping_shr(self.shift.into()) as usize & usize::from(self.mask);
        table.get(self.start as usize + index).copied().unwrap_or(0)
    }
}

/// The instructions whose length and flags follow from their fields in the same way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Class {
    /// The length without any extension.
    pub dwords: u8,
    /// The [`Flags`] that the opcode alone gives.
    pub flags: u8,
    /// The flags that each source field adds, in [`Scan::codes`].
    pub probes: [Lookup; PROBES],
}

impl Class {
    /// A table row.
    pub const fn new(dwords: u8, flags: u8, probes: [Lookup; PROBES]) -> Self {
        Self { dwords, flags, probes }
    }
}

/// The scan tables of one target.
pub struct Scan {
    /// By an instruction's leading bits, where its opcode finds its class in `cells`.
    pub roots: &'static [Lookup; 1 << ROOT_BITS],
    /// Indexes into `classes`.
    pub cells: &'static [u8],
    /// Every class.
    pub classes: &'static [Class],
    /// [`Flags`] by source code, in one run for each kind of field.
    pub codes: &'static [u8],
}

/// What [`Scan::walk`] found in up to 64 words.
pub struct Found {
    /// A bit per word: an instruction starts there.
    pub starts: u64,
 /// The same, for the instructions with [`Flags::SCALAR`].
 pub scalars: u64,
 flagged: u64,
    flags: [u8; 64],
}

impl Found {
    /// The position of each instruction that is worth decoding.
    #[inline]
    pub fn flagged(&self) -> impl Iterator<Item = (usize, Flags)> {
        let mut left = self.flagged;
        std::iter::from_fn(move || {
            let position = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some((position, Flags(self.flags[position % 64])))
        })
    }
}

impl Scan {
    /// The length and flags of an instruction that starts with these two dwords.
    #[inline(always)]
    pub fn classify(&self, words: u64) -> (u8, Flags) {
        let root = self.roots[(words as u32 >> (32 - ROOT_BITS)) as usize];
        let Some(class) = self.classes.get(usize::from(root.get(self.cells, words))) else {
            return (1, Flags(Flags::UNSURE));
        };
        let flags =
            class.probes.iter().fold(class.flags, |all, probe| all | probe.get(self.codes, words));
        (class.dwords + (flags & Flags::LONGER), Flags(flags))
    }

    /// Steps through at most 64 positions of `words`. `owed` counts the words that the last
    /// instruction has yet to take, and `length_at` decodes an instruction that is unsure.
    ///
    /// Every word is classified as if it began an instruction. That is a little more work than
    /// hopping from one to the next, but no load then waits for the length of the last.
    #[inline]
    pub fn walk(
        &self,
        words: &[[u8; 4]],
        range: Range<usize>,
        owed: &mut usize,
        length_at: impl Fn(usize) -> usize,
    ) -> Found {
        let mut all = [0; 64];
        let mut left = *owed;
        let mut next = words.get(range.start).map_or(0, |word| u64::from(u32::from_le_bytes(*word)) << 32);
        for (own, at) in all.iter_mut().zip(range) {
            let after = words.get(at + 1).map_or(0, |word| u32::from_le_bytes(*word));
            next = next >> 32 | u64::from(after) << 32;
            let (length, flags) = self.classify(next);
            *own = std::hint::select_unpredictable(left == 0, flags.0 | Flags::START, 0);
            left = std::hint::select_unpredictable(left == 0, length.into(), left);
            if *own & Flags::UNSURE != 0 {
                left = length_at(at);
            }
            left = left.wrapping_sub(1);
        }
        *owed = left;
        let flagged = gather(&all, Flags::UNSURE | Flags::FLOW | Flags::ROLE | Flags::RULE);
        Found { starts: gather(&all, Flags::START), scalars: gather(&all, Flags::SCALAR), flagged, flags: all }
    }
}

/// A bit for each byte that has one of `flags`.
#[inline(always)]
fn gather(bytes: &[u8; 64], flags: u8) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let groups = bytes.as_chunks().0.iter().rev().map(|&group| u64::from_le_bytes(group) & (EACH * u64::from(flags)));
    groups.fold(0, |bits, group| {
        let tops = (group | ((group & (EACH * 0x7f)) + EACH * 0x7f)) & (EACH * 0x80);
        // The product holds the top bit of each byte in its own top byte.
        bits << 8 | (tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}
