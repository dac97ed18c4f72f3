//! An executable section, and where its instructions and labels are.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gfxpatch_isa::scan::{below, positions};
use gfxpatch_memo::first_dwords;
use gfxpatch_object::{CodeObject, CodeSection, Section};
use gfxpatch_targets::machine::WORD;
use object::SectionIndex;

use crate::Error;

/// A bit for each word. Several threads scan one section, each its own functions.
pub(super) struct Bitmap(Box<[AtomicU64]>);

impl Bitmap {
    /// Sets `bits` from a position on, up to the end of its chunk of 64. The words of `own` are those
    /// that no other thread writes.
    #[inline]
    pub fn set(&self, position: usize, bits: u64, own: &Range<usize>) {
        let (chunk, first, bits) =
            (&self.0[position / 64], position / 64 * 64, bits << (position % 64));
        match own.start <= first && first + 64 <= own.end {
            true => chunk.store(chunk.load(Relaxed) | bits, Relaxed),
            false => _ = chunk.fetch_or(bits, Relaxed),
        }
    }

    #[inline(always)]
    fn chunk(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |chunk| chunk.load(Relaxed))
    }
}

pub struct TextSection<'a> {
    pub index: SectionIndex,
    pub header: &'a Section,
    pub start: u64,
    pub(super) words: &'a [[u8; 4]],
    /// Where instructions start.
    pub(super) starts: Bitmap,
    /// Where execution can arrive other than from the instruction before.
    labels: Bitmap,
    /// Where the instructions start that may use SGPRs or change the flow.
    pub(super) scalar_starts: Bitmap,
}

impl<'a> TextSection<'a> {
    pub(super) fn find_all(object: &CodeObject<'a>) -> Result<Arc<[Self]>, Error> {
        let sections = object.sorted_code()?;
        if sections.iter().any(|section| section.start % WORD != 0) {
            return Err(Error::Malformed("an executable section is not aligned to a dword".into()));
        }
        let text = |CodeSection { index, header, start, bytes }| {
            let (words, _) = bytes.as_chunks();
            let empty = |()| Bitmap((0..=words.len() / 64).map(|_| AtomicU64::new(0)).collect());
            let [starts, scalar_starts, labels] = [(); 3].map(empty);
            Self { index, header, start, words, starts, scalar_starts, labels }
        };
        Ok(sections.into_iter().map(text).collect())
    }

    pub fn end(&self) -> u64 {
        self.address(self.words.len())
    }

    pub(super) fn position(&self, address: u64) -> usize {
        (address.wrapping_sub(self.start) / WORD) as usize
    }

    pub(super) fn address(&self, position: usize) -> u64 {
        self.start + position as u64 * WORD
    }

    /// Empty unless the whole range lies in the section.
    pub fn bytes(&self, range: Range<u64>) -> &'a [u8] {
        let words = self.words.get(self.position(range.start)..self.position(range.end));
        words.unwrap_or_default().as_flattened()
    }

    pub fn words(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = u32> + use<'a> {
        self.bytes(range).as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
    }

    pub fn word(&self, address: u64) -> Option<u32> {
        self.words.get(self.position(address)).map(|word| u32::from_le_bytes(*word))
    }

    fn bit(&self, bits: &Bitmap, address: u64) -> bool {
        let position = self.position(address);
        address.is_multiple_of(WORD) && bits.chunk(position / 64) >> (position % 64) & 1 == 1
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.bit(&self.starts, address)
    }

    pub fn is_label(&self, address: u64) -> bool {
        self.bit(&self.labels, address)
    }

    pub(super) fn add_label(&self, address: u64) {
        self.labels.set(self.position(address), 1, &(0..0));
    }

    pub fn labels(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.set_bits(&self.labels, range)
    }

    pub(super) fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.set_bits(&self.starts, range)
    }

    /// The first instruction in `range` that passes `test`, which gets its address and its
    /// [key](Self::instruction_key). With `only_scalars`, it sees only those that may use SGPRs.
    #[inline(always)]
    pub fn find(
        &self,
        range: Range<u64>,
        only_scalars: bool,
        mut test: impl FnMut(u64, Option<u128>) -> bool,
    ) -> Option<u64> {
        let (first, end) = (self.position(range.start), self.position(range.end));
        let bits = if only_scalars { &self.scalar_starts } else { &self.starts };
        for chunk in first / 64..end.div_ceil(64) {
            let (later, below) =
                (self.later_starts(chunk), |at: usize| below(at.saturating_sub(64 * chunk)));
            for position in positions(bits.chunk(chunk) & below(end) & !below(first))
                .map(|bit| 64 * chunk + bit)
            {
                if test(
                    self.address(position),
                    self.key(position, later, u64::MAX).map(|key| key.0),
                ) {
                    return Some(self.address(position));
                }
            }
        }
        None
    }

    fn set_bits(&self, bits: &Bitmap, range: Range<u64>) -> impl Iterator<Item = u64> {
        let (first, end) =
            (self.position(range.start), self.position(range.end).min(self.words.len() + 1));
        let mut chunk = first / 64;
        let mut left = bits.chunk(chunk) >> (first % 64) << (first % 64);
        std::iter::from_fn(move || {
            while left == 0 {
                chunk += 1;
                left = (chunk * 64 < end).then(|| bits.chunk(chunk))?;
            }
            let position = chunk * 64 + left.trailing_zeros() as usize;
            left &= left - 1;
            (position < end).then(|| self.address(position))
        })
    }

    /// The words of the instruction at `address` as one number, and its size, if another or the `end`
    /// of its function follows it closely.
    #[inline(always)]
    pub fn instruction_key(&self, address: u64, end: u64) -> Option<(u128, u64)> {
        let position = self.position(address);
        self.key(position, self.later_starts(position / 64), (end - address) / WORD)
    }

    /// For each word of a chunk, and for some after it, whether the next starts an instruction.
    #[inline(always)]
    fn later_starts(&self, chunk: usize) -> u128 {
        (u128::from(self.starts.chunk(chunk + 1)) << 64 | u128::from(self.starts.chunk(chunk))) >> 1
    }

    #[inline(always)]
    fn key(&self, position: usize, later_starts: u128, most: u64) -> Option<(u128, u64)> {
        let bytes = self.words.get(position..)?.as_flattened().first_chunk()?;
        let dwords =
            most.min(u64::from(((later_starts >> (position % 64)) as u32).trailing_zeros()) + 1);
        Some((first_dwords(u128::from_le_bytes(*bytes), dwords as usize)?, WORD * dwords))
    }

    /// The start of the instruction that ends at `address`.
    pub fn instruction_before(&self, address: u64) -> Option<u64> {
        let earlier =
            (1..=gfxpatch_isa::MAX_WORDS as u64).map_while(|n| address.checked_sub(n * WORD));
        earlier.into_iter().find(|&start| self.starts_instruction(start))
    }
}
