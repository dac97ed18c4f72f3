//! What the rules ask for: bytes to replace, with no word of why.

use std::ops::Range;

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::WORD;

use super::within;

/// Replaces whole instructions with words that do not depend on their own address. One that replaces
/// nothing is an insertion or a kernel's prologue. Branches to a kernel land after its prologue.
#[derive(Debug, Clone)]
pub struct Edit {
    pub address: u64,
    /// Whether it goes before an instruction that stays as it is, and takes the branches to that.
    pub is_insertion: bool,
    // One site is small, and a large library has millions of them.
    old_size: u16,
    words: u32,
    first_word: usize,
}

impl Edit {
    pub fn old_size(&self) -> u64 {
        self.old_size.into()
    }

    pub fn old(&self) -> Range<u64> {
        self.address..self.address + self.old_size()
    }

    pub fn size(&self) -> u64 {
        u64::from(self.words) * WORD
    }

    pub fn is_prologue(&self) -> bool {
        self.old_size == 0 && !self.is_insertion
    }

    pub fn resizes(&self) -> bool {
        self.size() != self.old_size()
    }
}

/// How the edits of a function group may change it. This is settled before any pass runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum EditMode {
    /// A patch of any size stands where its site did.
    #[default]
    Inline,
    /// Every instruction keeps its address. So nothing can be inserted, and a patch of another size
    /// is a basic block of its own, which relies on no neighbour and on which none relies.
    OutOfLine,
}

#[derive(Default)]
pub struct Edits {
    /// In address order, once a function is finished.
    pub list: Vec<Edit>,
    words: Vec<u32>,
    /// The first and last instruction of each run into which nothing may be inserted.
    pub together: Vec<(u64, u64)>,
    /// Jumps that are to be made anew, with the instructions that layout itself uses.
    pub rejumps: Vec<u64>,
}

impl Edits {
    pub fn reserve(&mut self, edits: usize) {
        self.list.reserve(edits);
        self.words.reserve(edits * gfxpatch_isa::MAX_WORDS);
    }

    #[inline]
    pub fn push<'i>(
        &mut self,
        old: Range<u64>,
        is_insertion: bool,
        instructions: impl Iterator<Item = &'i Instruction>,
    ) {
        let first_word = self.words.len();
        for instruction in instructions {
            let end = self.words.len() + instruction.words().len();
            self.words.extend_from_slice(instruction.padded_words());
            self.words.truncate(end);
        }
        self.add(old, is_insertion, first_word);
    }

    #[inline]
    pub fn push_words(&mut self, old: Range<u64>, is_insertion: bool, words: &[u32]) {
        let first_word = self.words.len();
        self.words.extend_from_slice(words);
        self.add(old, is_insertion, first_word);
    }

    #[inline]
    fn add(&mut self, old: Range<u64>, is_insertion: bool, first_word: usize) {
        let (old_size, words) =
            ((old.end - old.start) as u16, (self.words.len() - first_word) as u32);
        self.list.push(Edit { address: old.start, is_insertion, old_size, words, first_word });
    }

    /// Replaces one word, which may lie before the last few edits.
    pub fn insert(&mut self, address: u64, word: u32) {
        let position = self.list.partition_point(|edit| edit.address <= address);
        let (old_size, first_word) = (WORD as u16, self.words.len());
        self.words.push(word);
        self.list.insert(
            position,
            Edit { address, is_insertion: false, old_size, words: 1, first_word },
        );
    }

    #[inline]
    pub fn keep_together(&mut self, first: u64, last: u64) {
        if first < last {
            self.together.push((first, last));
        }
    }

    pub fn rejump(&mut self, address: u64) {
        self.rejumps.push(address);
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.rejumps.is_empty()
    }

    /// Whether the instruction at `address` is replaced.
    pub fn touches(&self, address: u64) -> bool {
        self.list[self.within(address..address + 1)].iter().any(|edit| edit.old_size > 0)
    }

    /// Moves everything out of `later`. After that all the lists are in address order.
    pub fn append(&mut self, later: &mut Self) {
        if self.list.is_empty() {
            // Many objects are one large kernel.
            std::mem::swap(&mut self.list, &mut later.list);
            std::mem::swap(&mut self.words, &mut later.words);
        } else {
            let base = self.words.len();
            self.words.append(&mut later.words);
            let rebase = |edit: Edit| Edit { first_word: base + edit.first_word, ..edit };
            self.list.extend(later.list.drain(..).map(rebase));
        }
        later.together.sort_unstable();
        self.together.append(&mut later.together);
        later.rejumps.sort_unstable();
        self.rejumps.append(&mut later.rejumps);
    }

    pub fn words(&self, edit: &Edit) -> &[u32] {
        &self.words[edit.first_word..][..edit.words as usize]
    }

    /// The indexes of the edits that start in `range`.
    pub fn within(&self, range: Range<u64>) -> Range<usize> {
        within(&self.list, range, |edit| edit.address)
    }

    /// The indexes of those among them that change size.
    pub fn resizing(&self, range: Range<u64>) -> impl Iterator<Item = usize> {
        self.within(range).filter(|&index| self.list[index].resizes())
    }
}
