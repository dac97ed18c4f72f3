//! An executable section, and where its instructions and labels are.

use std::ops::Range;

use gfxpatch_isa::scan::{below, positions};
use gfxpatch_memo::first_dwords;
use gfxpatch_object::{CodeObject, LE, Section};
use gfxpatch_targets::machine::WORD;
use object::SectionIndex;
use object::read::elf::SectionHeader;

use crate::Error;

pub struct TextSection<'a> {
    pub index: SectionIndex,
    pub header: &'a Section,
    pub start: u64,
    pub(super) words: &'a [[u8; 4]],
    /// A bit per word: an instruction starts there.
    pub(super) starts: Vec<u64>,
    /// A bit per word: execution can arrive there other than from the instruction before.
    labels: Vec<u64>,
    /// A bit per word: an instruction starts there that may use SGPRs or change the flow.
    pub(super) scalar_starts: Vec<u64>,
}

impl<'a> TextSection<'a> {
    pub(super) fn find_all(object: &CodeObject<'a>) -> Result<Vec<Self>, Error> {
        let sections = object.sorted_code()?;
        if sections.iter().any(|section| section.start % WORD != 0) {
            return Err(Error::Malformed("an executable section is not aligned to a dword".into()));
        }
        Ok(sections
            .iter()
            .map(|it| Self::new(it.index, it.header, it.bytes.as_chunks().0))
            .collect())
    }

    fn new(index: SectionIndex, header: &'a Section, words: &'a [[u8; 4]]) -> Self {
        let [starts, scalar_starts, labels] = [(); 3].map(|()| vec![0; words.len() / 64 + 1]);
        Self { index, header, start: header.sh_addr(LE), words, starts, scalar_starts, labels }
    }

    /// A copy that only serves to make [parts](Self::part).
    pub(super) fn outline(&self) -> Self {
        Self { words: self.words, ..Self::new(self.index, self.header, &[]) }
    }

    /// An unread copy that covers what the section has of `range`, and little more.
    pub(super) fn part(&self, range: Range<u64>) -> Self {
        let [first, end] = [range.start, range.end]
            .map(|address| self.position(address.clamp(self.start, self.end())));
        let first = first - first % 64;
        let part = Self::new(self.index, self.header, &self.words[first..end]);
        Self { start: self.address(first), ..part }
    }

    /// Takes in what was scanned in a [part](Self::part).
    pub(super) fn merge(&mut self, part: &Self) {
        let first = self.position(part.start) / 64;
        for (all, some) in [
            (&mut self.starts, &part.starts),
            (&mut self.scalar_starts, &part.scalar_starts),
            (&mut self.labels, &part.labels),
        ] {
            // Only the first is shared with an earlier part. To read fresh memory before writing
            // it would cost a second page fault.
            all[first] |= some[0];
            all[first + 1..first + some.len()].copy_from_slice(&some[1..]);
        }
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

    fn bit(&self, bits: &[u64], address: u64) -> bool {
        let position = self.position(address);
        address.is_multiple_of(WORD)
            && bits.get(position / 64).is_some_and(|bits| bits >> (position % 64) & 1 == 1)
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.bit(&self.starts, address)
    }

    pub fn is_label(&self, address: u64) -> bool {
        self.bit(&self.labels, address)
    }

    pub(super) fn add_label(&mut self, address: u64) {
        let position = self.position(address);
        self.labels[position / 64] |= 1 << (position % 64);
    }

    pub fn labels(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.set_bits(&self.labels, range)
    }

    pub(super) fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.set_bits(&self.starts, range)
    }

    /// The instructions that may use SGPRs or change the flow. Most do neither.
    pub fn scalar_instructions(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.set_bits(&self.scalar_starts, range)
    }

    fn set_bits(&self, bits: &[u64], range: Range<u64>) -> impl Iterator<Item = u64> {
        let (first, end) = (self.position(range.start), self.position(range.end));
        let mut chunk = first / 64;
        let mut left = bits.get(chunk).map_or(0, |bits| bits >> (first % 64) << (first % 64));
        std::iter::from_fn(move || {
            while left == 0 {
                chunk += 1;
                left = *bits.get(chunk).filter(|_| chunk * 64 < end)?;
            }
            let position = chunk * 64 + left.trailing_zeros() as usize;
            left &= left - 1;
            (position < end).then(|| self.address(position))
        })
    }

    /// The first instruction in `range` that passes `test`, which gets its address and its
    /// [key](Self::instruction_key). With `only_scalars`, it sees only [those](Self::scalar_instructions).
    #[inline(always)]
    pub fn find(
        &self,
        range: Range<u64>,
        only_scalars: bool,
        mut test: impl FnMut(u64, Option<u128>) -> bool,
    ) -> Option<u64> {
        let (first, end) = (self.position(range.start), self.position(range.end));
        let bits = if only_scalars { &self.scalar_starts } else { &self.starts };
        for (chunk, &bits) in bits.iter().enumerate().take(end.div_ceil(64)).skip(first / 64) {
            let below = |position: usize| below(position.saturating_sub(64 * chunk));
            let later = self.later_starts(chunk);
            for bit in positions(bits & below(end) & !below(first)) {
                let position = 64 * chunk + bit;
                let key = self.key(position, later, usize::MAX).map(|key| key.0);
                if test(self.address(position), key) {
                    return Some(self.address(position));
                }
            }
        }
        None
    }

    /// The words of the instruction at `address` as one number, and its size, if another follows it closely.
    #[inline]
    pub fn instruction_key(&self, address: u64) -> Option<(u128, u64)> {
        let position = self.position(address);
        self.key(position, self.later_starts(position / 64), usize::MAX)
    }

    /// The same, also for the last instruction of a function that has this `end`.
    #[inline]
    pub fn site_key(&self, address: u64, end: u64) -> Option<(u128, u64)> {
        let position = self.position(address);
        self.key(position, self.later_starts(position / 64), ((end - address) / WORD) as usize)
    }

    /// For each word of a chunk, and for some after it, whether the next starts an instruction.
    #[inline(always)]
    fn later_starts(&self, chunk: usize) -> u128 {
        let starts = |chunk: usize| u128::from(self.starts.get(chunk).copied().unwrap_or(0));
        (starts(chunk + 1) << 64 | starts(chunk)) >> 1
    }

    #[inline(always)]
    fn key(&self, position: usize, later_starts: u128, most: usize) -> Option<(u128, u64)> {
        let bytes = self.words.get(position..)?.as_flattened().first_chunk()?;
        let dwords = ((later_starts >> (position % 64)) as u32).trailing_zeros() as usize + 1;
        let dwords = dwords.min(most);
        Some((first_dwords(u128::from_le_bytes(*bytes), dwords)?, WORD * dwords as u64))
    }

    /// The start of the instruction that ends at `address`.
    pub fn instruction_before(&self, address: u64) -> Option<u64> {
        let earlier =
            (1..=gfxpatch_isa::MAX_WORDS as u64).map_while(|n| address.checked_sub(n * WORD));
        earlier.into_iter().find(|&start| self.starts_instruction(start))
    }
}
