//! The input of placement: bytes to replace, with no word of why.

use std::ops::Range;

use crate::code::within;
use crate::machine::WORD;

/// Replaces whole instructions with words that do not depend on their own address.
#[derive(Debug, Clone)]
pub struct Edit {
    pub address: u64,
    pub old_size: u64,
    words: Range<usize>,
}

impl Edit {
    pub fn size(&self) -> u64 {
        self.words.len() as u64 * WORD
    }

    pub fn resizes(&self) -> bool {
        self.size() != self.old_size
    }
}

/// Edits in address order.
#[derive(Default)]
pub struct Edits {
    pub list: Vec<Edit>,
    words: Vec<u32>,
}

impl Edits {
    pub fn push(&mut self, address: u64, old_size: u64, words: impl IntoIterator<Item = u32>) {
        let first = self.words.len();
        self.words.extend(words);
        self.list.push(Edit { address, old_size, words: first..self.words.len() });
    }

    /// Replaces one word, which may lie before the last few edits.
    pub fn insert(&mut self, address: u64, word: u32) {
        let position = self.list.partition_point(|edit| edit.address < address);
        self.push(address, WORD, [word]);
        self.list[position..].rotate_right(1);
    }

    pub fn touches(&self, address: u64) -> bool {
        self.list.binary_search_by_key(&address, |edit| edit.address).is_ok()
    }

    /// Moves everything out of `later`.
    pub fn append(&mut self, later: &mut Self) {
        let base = self.words.len();
        self.words.append(&mut later.words);
        let rebase =
            |edit: Edit| Edit { words: base + edit.words.start..base + edit.words.end, ..edit };
        self.list.extend(later.list.drain(..).map(rebase));
    }

    pub fn words(&self, edit: &Edit) -> &[u32] {
        &self.words[edit.words.clone()]
    }

    /// The indexes of the edits that start in `range`.
    pub fn within(&self, range: Range<u64>) -> Range<usize> {
        within(&self.list, range, |edit| edit.address)
    }
}
