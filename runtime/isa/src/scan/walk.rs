//! Steps through 64 words at a time, with the vector instructions that the processor has.
//!
//! Every word is classified as if it began an instruction. That is a little more work than hopping
//! from one to the next, but no load then waits for the length of the last.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u8x64, u32x8, u32x16};

use super::{Class, Flags, Lookup, Scan};
use crate::Instruction;

/// How many words are classified together. A vector load of what was just stored lane by lane has to
/// wait, and a long batch hides that.
const BATCH: usize = 512;
/// How many flags fill a vector. Many functions are no longer.
const GROUP: usize = 32;
const FLAGGED: u8 = Flags::UNSURE | Flags::FLOW | Flags::ROLE | Flags::RULE;

/// What a [`Walker`] found in up to 64 words.
pub struct Found {
    /// The position of the first, which is a multiple of 64 unless the walk starts there.
    pub first: usize,
    /// A bit per word: an instruction starts there.
    pub starts: u64,
    /// The same, for the instructions with [`Flags::SCALAR`].
    pub scalars: u64,
    /// The same, for those that are worth a closer look.
    pub flagged: u64,
    flags: [u8; 64],
}

impl Found {
    /// The flags of the instruction at a position.
    #[inline]
    pub fn flags(&self, position: usize) -> Flags {
        Flags(self.flags[position % 64])
    }
}

/// The position of each bit that is set.
#[inline(always)]
pub fn positions(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}

/// The lowest `count` bits.
#[inline(always)]
pub fn below(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count.min(64) as u32)
}

/// The buffers of a walk through some code, which many walks can share.
pub struct Walker {
    scan: &'static Scan,
    /// The last words of some code, and zeros.
    padded: [[u8; 4]; BATCH + 1],
    cells: [u32; BATCH],
    classes: [[u32; 2]; BATCH],
    /// With room to read a whole vector from any position.
    flags: [u8; BATCH + 64],
}

impl Walker {
    /// A walker for the code of one target.
    pub fn new(scan: &'static Scan) -> Self {
        let (padded, cells, classes) = ([[0; 4]; BATCH + 1], [0; BATCH], [[0; 2]; BATCH]);
        Self { scan, padded, cells, classes, flags: [0; BATCH + 64] }
    }

    /// Steps through a range of `words`, and gives the end of the last instruction that starts in
    /// it. `decode` is asked about each that is unsure.
    pub fn walk(
        &mut self,
        words: &[[u8; 4]],
        range: Range<usize>,
        decode: &dyn Fn(usize) -> Option<Instruction>,
        visit: &mut dyn FnMut(&Found),
    ) -> usize {
        dispatch!(Level::new(), simd => self.walk_with(simd, words, range, decode, visit))
    }

    #[inline(always)]
    fn walk_with<S: Simd>(
        &mut self,
        simd: S,
        words: &[[u8; 4]],
        Range { start, end }: Range<usize>,
        decode: &dyn Fn(usize) -> Option<Instruction>,
        visit: &mut dyn FnMut(&Found),
    ) -> usize {
        let (mut first, mut next, mut batch) = (start, start, start..start);
        while first < end {
            if first == batch.end {
                batch = first..end.min(first / 64 * 64 + BATCH);
                self.classify(simd, words.get(first..).unwrap_or_default(), batch.len());
            }
            let stop = end.min((first / 64 + 1) * 64);
            let flags = u8x64::from_slice(simd, &self.flags[first - batch.start..][..64]);
            visit(&step(flags, first..stop, &mut next, decode));
            first = stop;
        }
        next
    }

    /// Sets the flags of at least `count` words. Look-ups take turns with arithmetic on whole vectors.
    #[inline(always)]
    fn classify<S: Simd>(&mut self, simd: S, words: &[[u8; 4]], count: usize) {
        let Self { scan, ref mut padded, ref mut cells, ref mut classes, ref mut flags } = *self;
        let count = count.next_multiple_of(GROUP).min(BATCH);
        let words = words.get(..count + 1).unwrap_or_else(|| {
            padded[..words.len()].copy_from_slice(words);
            padded[words.len()..=count].fill([0; 4]);
            &padded[..count + 1]
        });
        let (cells, classes) = (&mut cells[..count], &mut classes[..count]);
        look_up(words, cells, move |word| scan.root(u32::from_le_bytes(word)).0);
        for at in 0..count / 8 {
            let (cells, words) = (&mut cells[8 * at..][..8], load(simd, &words[8 * at..]));
            Lookup::cells(u32x8::from_slice(simd, cells), words).store_slice(cells);
        }
        look_up(cells, classes, move |cell| scan.class_in(cell).0);
        let eighths = [u32x8::splat(simd, scan.eighths[0]), u32x8::splat(simd, scan.eighths[1])];
        for at in (0..count / GROUP).map(|group| group * GROUP) {
            let (classes, words) = (&classes[at..][..GROUP], &words[at..][..=GROUP]);
            let [a, b, c, d] = [
                eight_flags(eighths, &classes[..8], words),
                eight_flags(eighths, &classes[8..16], &words[8..]),
                eight_flags(eighths, &classes[16..24], &words[16..]),
                eight_flags(eighths, &classes[24..], &words[24..]),
            ];
            let bytes = a.relaxed_narrow(b).relaxed_narrow(c.relaxed_narrow(d));
            bytes.store_slice(&mut flags[at..][..GROUP]);
        }
    }
}

/// Apart from the walk, it has all the registers to itself.
#[inline(never)]
fn look_up<K: Copy, V>(keys: &[K], values: &mut [V], table: impl Fn(K) -> V) {
    for (keys, values) in keys.as_chunks::<GROUP>().0.iter().zip(values.as_chunks_mut::<GROUP>().0)
    {
        (0..GROUP).for_each(|at| values[at] = table(keys[at]));
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, words: &[[u8; 4]]) -> u32x8<S> {
    let words: u32x8<S> = u8x32::from_slice(simd, words[..8].as_flattened()).bitcast();
    if cfg!(target_endian = "big") { words.swap_bytes() } else { words }
}

#[inline(always)]
fn eight_flags<S: Simd>(
    eighths: [u32x8<S>; 2],
    classes: &[[u32; 2]],
    words: &[[u8; 4]],
) -> u32x8<S> {
    let simd = eighths[0].simd;
    let (low, high) = classes.as_flattened().split_at(8);
    let halves = u32x8::from_slice(simd, low).deinterleave(u32x8::from_slice(simd, high));
    Class::flags_of(
        halves.into(),
        eighths,
        [load(simd, words), load(simd, &words[1..])],
        #[inline(always)]
        |bits| u32x8::splat(simd, bits),
        #[inline(always)]
        |test, bits| test.simd_eq(0).select(u32x8::splat(simd, 0), bits),
    )
}

/// Finds the instructions in up to 64 words. `next` is where the next one starts.
#[inline(always)]
fn step<S: Simd>(
    mut flags: u8x64<S>,
    Range { start: first, end }: Range<usize>,
    next: &mut usize,
    decode: &dyn Fn(usize) -> Option<Instruction>,
) -> Found {
    let (mut starts, unsure) = (0, having(flags, Flags::UNSURE));
    while *next < end {
        let guessed = chain(flags, *next - first) & below(end - first);
        let mut doubts = positions(guessed & unsure);
        // The guesses hold up to the first that is wrong.
        let (last, length) = loop {
            let Some(at) = doubts.next() else {
                let last = (guessed | 1).ilog2() as usize;
                break (last, Flags(flags[last]).dwords());
            };
            let decoded = decode(first + at);
            let length = decoded.as_ref().map_or(1, |found| found.words().len());
            flags[at] = Flags(flags[at]).settled(decoded.as_ref()).0;
            if length != Flags(flags[at]).dwords() {
                break (at, length);
            }
        };
        starts |= guessed & below(last + 1);
        *next = first + last + length;
    }
    let (scalars, flagged) =
        (starts & having(flags, Flags::SCALAR), starts & having(flags, FLAGGED));
    Found { first, starts, scalars, flagged, flags: flags.into() }
}

/// A bit for each byte that has one of `flags`.
#[inline(always)]
fn having<S: Simd>(bytes: u8x64<S>, flags: u8) -> u64 {
    !(bytes & flags).simd_eq(0).to_bitmask()
}

/// Where instructions start, from one at `first` on, if each is as long as its flags say.
#[inline(always)]
fn chain<S: Simd>(flags: u8x64<S>, first: usize) -> u64 {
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
    let simd = flags.simd;
    let is_early = u8x64::from_fn(simd, |at| at as u8).simd_lt(first as u8);
    let lengths: u32x16<S> = is_early.select(u8x64::splat(simd, 0), flags & 3).bitcast();
    // The product holds the low bits of each byte in its own top byte.
    let mut groups: [u32; 16] = ((lengths * 0x0104_1040) >> 24).into();
    std::hint::black_box(&mut groups);
    let (mut starts, mut step) = (0, 0);
    for (index, &group) in groups.iter().enumerate() {
        step = STEPS[usize::from(group as u8)].wrapping_shr(step as u32);
        starts |= (step >> 8 & 15) << (4 * index);
    }
    starts & !below(first)
}
