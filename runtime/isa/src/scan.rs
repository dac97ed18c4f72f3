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

/// The size of [`Scan::cells`]. A power of two spares each lookup its bounds check.
pub const CELLS: usize = 1 << 15;
/// The size of [`Scan::codes`].
pub const CODES: usize = 1 << 13;

/// `rows`, and then `filler` up to the size of a table.
pub const fn padded<T: Copy, const N: usize>(rows: &[T], filler: T) -> [T; N] {
    let mut table = [filler; N];
    table.split_at_mut(rows.len()).0.copy_from_slice(rows);
    table
}

/// Reads `table[start + (words >> shift & mask)]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Lookup {
    /// The first entry.
    pub start: u32,
    /// The lowest bit of the index, in the first two dwords.
    pub shift: u32,
    /// The bits of the index, from there.
    pub mask: u32,
}

impl Lookup {
    /// A table row.
    pub const fn new(start: u32, shift: u32, mask: u32) -> Self {
        Self { start, shift, mask }
    }

    #[inline(always)]
    fn get<const N: usize>(&self, table: &[u8; N], words: u64) -> u8 {
        table[(words.wrapping_shr(self.shift) as u32 & self.mask).wrapping_add(self.start) as usize
            % N]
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
    /// Words that start no known instruction.
    pub const UNKNOWN: Self =
        Self::new(1, Flags::UNSURE | Flags::SCALAR, [Lookup::new(0, 0, 0); PROBES]);

    /// A table row.
    pub const fn new(dwords: u8, flags: u8, probes: [Lookup; PROBES]) -> Self {
        Self { dwords, flags, probes }
    }
}

/// The scan tables of one target.
pub struct Scan {
    /// By an instruction's leading bits, where its opcode finds its class in `cells`.
    pub roots: [Lookup; 1 << ROOT_BITS],
    /// Indexes into `classes`.
    pub cells: [u8; CELLS],
    /// Every class.
    pub classes: [Class; 256],
    /// [`Flags`] by source code, in one run for each kind of field.
    pub codes: [u8; CODES],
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
        let root = &self.roots[(words as u32 >> (32 - ROOT_BITS)) as usize];
        let class = &self.classes[usize::from(root.get(&self.cells, words))];
        let flags =
            class.probes.iter().fold(class.flags, |all, probe| all | probe.get(&self.codes, words));
        (class.dwords + (flags & Flags::LONGER), Flags(flags))
    }

    /// Steps through at most 64 positions of `words`. `owed` counts the words that the last
    /// instruction has yet to take, and `length_at` decodes an instruction that is unsure.
    ///
    /// Every word is classified as if it began an instruction. That is a little more work than
    /// hopping from one to the next, but no load then waits for the length of the last.
    #[inline(never)]
    pub fn walk(
        &self,
        words: &[[u8; 4]],
        range: Range<usize>,
        owed: &mut usize,
        length_at: impl Fn(usize) -> usize,
    ) -> Found {
        let ahead = words.get(range.start..).unwrap_or_default();
        let padded: [[u8; 4]; 65];
        let ahead = match ahead.first_chunk::<65>() {
            Some(ahead) => ahead,
            None => {
                padded = std::array::from_fn(|at| ahead.get(at).copied().unwrap_or_default());
                &padded
            }
        };
        let (mut all, mut left) = ([0; 64], *owed as u32);
        for at in 0..range.len().min(64) {
            let [first, second] =
                [ahead[at], ahead[at + 1]].map(|word| u64::from(u32::from_le_bytes(word)));
            let ((length, flags), own) = (self.classify(second << 32 | first), &mut all[at]);
            *own = std::hint::select_unpredictable(left == 0, flags.0 | Flags::START, 0);
            left = std::hint::select_unpredictable(left == 0, length.into(), left);
            if *own & Flags::UNSURE != 0 {
                left = length_at(range.start + at) as u32;
            }
            left = left.wrapping_sub(1);
        }
        *owed = left as usize;
        let flagged = gather(&all, Flags::UNSURE | Flags::FLOW | Flags::ROLE | Flags::RULE);
        Found {
            starts: gather(&all, Flags::START),
            scalars: gather(&all, Flags::SCALAR),
            flagged,
            flags: all,
        }
    }
}

/// A bit for each byte that has one of `flags`.
#[inline(always)]
fn gather(bytes: &[u8; 64], flags: u8) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let groups = bytes
        .as_chunks()
        .0
        .iter()
        .rev()
        .map(|&group| u64::from_le_bytes(group) & (EACH * u64::from(flags)));
    groups.fold(0, |bits, group| {
        let tops = (group | ((group & (EACH * 0x7f)) + EACH * 0x7f)) & (EACH * 0x80);
        // The product holds the top bit of each byte in its own top byte.
        bits << 8 | (tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}
