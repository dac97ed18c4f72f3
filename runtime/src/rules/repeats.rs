//! Remembers what became of instructions whose rules did not look around them.
//!
//! Compiled code has the same few hundred sites over and over.

use std::cell::Cell;
use std::ops::Range;

use super::site::{Origin, Reliance};
use crate::analysis::Analysis;
use crate::code::{Function, InContext, Memo};
use crate::machine::Banks;

const MOST_SITES: usize = 2048;
/// After this many sites in a row that could not be remembered, it is not asked until one can.
const PATIENCE: u32 = 4;

pub(super) struct Repeats {
    known: Memo<Repeat, InContext>,
    words: Vec<u32>,
    misses: Cell<u32>,
}

struct Repeat {
    changed_by: u128,
    /// Its part of [`Repeats::words`].
    words: Range<usize>,
    /// What another site must have in common with it, besides its key.
    banks: Option<Banks>,
    starts_block: bool,
}

/// With the end of the instruction.
#[inline(always)]
fn key(analysis: &Analysis, function: &Function, address: u64) -> Option<(InContext, u64)> {
    let (words, size) = analysis.program.texts[function.text].site_key(address, function.end)?;
    Some((InContext::new(words, [size as u8, function.wave as u8, 0]), address + size))
}

impl Repeats {
    pub fn new() -> Self {
        Self { known: Memo::new(MOST_SITES), words: Vec::new(), misses: Cell::new(0) }
    }

    /// If a site is like one on record: its end, the rules that changed that, and the replacement.
    #[inline(always)]
    pub fn find(
        &self,
        analysis: &Analysis,
        function: &Function,
        address: u64,
    ) -> Option<(u64, u128, &[u32])> {
        self.misses.set(Some(self.misses.get()).filter(|&misses| misses < PATIENCE)? + 1);
        let (key, end) = key(analysis, function, address)?;
        let Repeat { changed_by, words, banks, starts_block } = self.known.find(key)?;
        let is_alike = (!starts_block || analysis.program.texts[function.text].is_label(address))
            && banks.is_none_or(|banks| banks == analysis.banks_at(address));
        is_alike.then(|| {
            self.misses.set(0);
            (end, *changed_by, &self.words[words.clone()])
        })
    }

    /// `origin` must not have relied on its surroundings.
    pub fn add(&mut self, origin: &Origin, changed_by: u128, words: &[u32]) {
        self.misses.set(0);
        let key = key(origin.analysis, origin.function, origin.address);
        let Some((key, _)) = key.filter(|&(_, end)| end == origin.end) else { return };
        if self.known.room() == 0 {
            *self = Self::new();
        }
        self.known.get(key, || {
            let (first, starts_block) =
                (self.words.len(), origin.reliance.get() == Reliance::BlockStart);
            self.words.extend_from_slice(words);
            Some(Repeat {
                changed_by,
                words: first..self.words.len(),
                banks: origin.banks.get(),
                starts_block,
            })
        });
    }
}
