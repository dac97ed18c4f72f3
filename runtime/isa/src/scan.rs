//! Finds instruction boundaries, and the few instructions worth decoding, without decoding.
//!
//! The generator derives the tables from an [`Isa`](crate::Isa) and the rules of its target.

use std::ops::Range;

use crate::Instruction;
use crate::table::{Code, ROOT_BITS, Sources};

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

/// Reads `cells[start + (word >> shift & mask)]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[repr(align(8))]
pub struct Lookup {
    /// The first entry.
    pub start: u16,
    /// The lowest bit of the index.
    pub shift: u8,
    /// The bits of the index, from there.
    pub mask: u32,
}

impl Lookup {
    /// A table row.
    pub const fn new(start: u16, shift: u8, mask: u32) -> Self {
        Self { start, shift, mask }
    }
}

/// The instructions whose length and flags follow from their sources in the same way. All of that
/// lies in one number, so that a vector register holds several classes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Class(pub u64);

impl Class {
    /// Words that start no known instruction.
    pub const UNKNOWN: Self = Self::new(1, Flags::UNSURE, Sources(0), false);
    /// The length of the longest class.
    pub const MOST_DWORDS: usize = 4;
    const TAKES_LITERAL: u64 = 1 << 32;

    /// `dwords` is the length without a literal, and `flags` are those that the opcode gives.
    pub const fn new(dwords: usize, flags: u8, sources: Sources, takes_literal: bool) -> Self {
        let literal = if takes_literal { Self::TAKES_LITERAL } else { 0 };
        Self((dwords as u64 - 1) | flags as u64 | sources.0 | literal)
    }

    /// The flags of a member that starts with these two dwords.
    #[inline(always)]
    pub fn flags(self, first: u32, second: u32) -> Flags {
        let words = u64::from(second) << 32 | u64::from(first);
        let kinds = Sources(self.0 & !Sources::SPARE).kinds(words);
        let misplaced = if self.0 & Self::TAKES_LITERAL == 0 { kinds.literal } else { 0 };
        let when = |fields: u64, flags: u8| if fields == 0 { 0 } else { u64::from(flags) };
        // A length that overflows its bits carries into `UNSURE`.
        let own = self.0 + when(kinds.literal | kinds.unusual, 1);
        let added =
            when(kinds.unusual | misplaced, Flags::UNSURE) | when(kinds.scalar, Flags::SCALAR);
        Flags(((own | added) & 0x7f) as u8)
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
    /// The class of an instruction that starts with this dword.
    #[inline(always)]
    pub fn class(&self, word: u32) -> Class {
        let root = &self.roots[(word >> (32 - ROOT_BITS)) as usize];
        let cell = (word.wrapping_shr(root.shift.into()) & root.mask) + u32::from(root.start);
        self.classes[usize::from(self.cells[cell as usize % CELLS])]
    }

    /// Steps through at most 64 positions of `words`. `owed` counts the words that the last
    /// instruction has yet to take, and `decode` is asked about each that is unsure.
    ///
    /// Every word is classified as if it began an instruction. That is a little more work than
    /// hopping from one to the next, but no load then waits for the length of the last.
    #[inline]
    #[allow(unsafe_code)]
    pub fn walk(
        &self,
        words: &[[u8; 4]],
        range: Range<usize>,
        owed: &mut usize,
        decode: impl Fn(usize) -> Option<Instruction>,
    ) -> Found {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            #[target_feature(enable = "avx2,bmi2")]
            fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            // SAFETY: the processor has both features.
            return unsafe {
                with_avx2(
                    #[inline(always)]
                    || self.walk_inline(words, range, owed, decode),
                )
            };
        }
        self.walk_inline(words, range, owed, decode)
    }

    #[inline(always)]
    fn walk_inline(
        &self,
        words: &[[u8; 4]],
        range: Range<usize>,
        owed: &mut usize,
        decode: impl Fn(usize) -> Option<Instruction>,
    ) -> Found {
        let count = range.len().min(64);
        let mut flags = self.classify(words.get(range.start..).unwrap_or_default(), count);
        let (inside, unsure) = (below(count), gather(&flags, Flags::UNSURE));
        let (mut starts, mut next) = (0, *owed);
        while next < count {
            let guessed = chain(&flags, next) & inside;
            let mut doubts = guessed & unsure;
            // The guesses hold up to the first that is wrong.
            let (last, length) = loop {
                if doubts == 0 {
                    let last = (guessed | 1).ilog2() as usize;
                    break (last, Flags(flags[last]).dwords());
                }
                let at = doubts.trailing_zeros() as usize % 64;
                let decoded = decode(range.start + at);
                let length = decoded.as_ref().map_or(1, |found| found.words().len());
                flags[at] = Flags(flags[at]).settled(decoded.as_ref()).0;
                if length != Flags(flags[at]).dwords() {
                    break (at, length);
                }
                doubts &= doubts - 1;
            };
            starts |= guessed & below(last + 1);
            next = last + length;
        }
        *owed = next - count;
        let flagged = gather(&flags, Flags::UNSURE | Flags::FLOW | Flags::ROLE | Flags::RULE);
        let scalars = starts & gather(&flags, Flags::SCALAR);
        Found { starts, scalars, flagged: starts & flagged, flags }
    }

    /// The flags of at least `count` words. Only the second loop can use vector instructions.
    #[inline(always)]
    fn classify(&self, words: &[[u8; 4]], count: usize) -> [u8; 64] {
        const GROUP: usize = 32;
        let padded: [[u8; 4]; 65];
        let words = match words.first_chunk::<65>() {
            Some(words) => words,
            None => {
                padded = std::array::from_fn(|at| words.get(at).copied().unwrap_or_default());
                &padded
            }
        };
        let mut flags = [0; 64];
        for (first, flags) in [0, GROUP].into_iter().zip(flags.as_chunks_mut::<GROUP>().0) {
            let Some(words) =
                words[first..].first_chunk::<{ GROUP + 1 }>().filter(|_| first < count)
            else {
                break;
            };
            let word = |at: usize| u32::from_le_bytes(words[at]);
            let mut classes = [Class(0); GROUP];
            for (at, class) in classes.iter_mut().enumerate() {
                *class = self.class(word(at));
            }
            for at in 0..GROUP {
                flags[at] = classes[at].flags(word(at), word(at + 1)).0;
            }
        }
        flags
    }
}

/// The lowest `count` bits.
#[inline(always)]
fn below(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// Where instructions start, from one at `first` on, if each is as long as its flags say.
#[inline(always)]
fn chain(flags: &[u8; 64], first: usize) -> u64 {
    /// By the lengths of four words, 16 bits for each number of words that are owed before them:
    /// where the next entry has those bits, and above that the starts among the four.
    static STEPS: [u64; 256] = {
        let (mut steps, mut index) = ([0; 256], 0);
        while index < 256 * 4 {
            let (lengths, owed) = (index / 4, index % 4);
            let (mut at, mut starts) = (owed, 0);
            while at < 4 {
                starts |= 1 << at;
                at += 1 + (lengths >> (2 * at) & 3);
            }
            steps[lengths] |= ((16 * (at - 4)) as u64 | starts << 8) << (16 * owed);
            index += 1;
        }
        steps
    };
    let (mut starts, mut step) = (0, 16 * (first % 4) as u64);
    for (index, &group) in flags.as_chunks().0.iter().enumerate().skip(first / 4) {
        // The product holds the low bits of each byte in its own top byte.
        let lengths = (u32::from_le_bytes(group) & 0x0303_0303).wrapping_mul(0x0104_1040) >> 24;
        step = STEPS[lengths as usize].wrapping_shr(step as u32);
        starts |= (step >> 8 & 15) << (4 * index);
    }
    starts
}

/// A bit for each byte that has one of `flags`.
#[inline(always)]
fn gather(bytes: &[u8; 64], flags: u8) -> u64 {
    let ones = bytes.map(|byte| u8::from(byte & flags != 0));
    // The product holds the low bit of each byte in its own top byte.
    let pack = |group| u64::from_le_bytes(group).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    ones.as_chunks().0.iter().rev().fold(0, |bits, &group| bits << 8 | pack(group))
}
