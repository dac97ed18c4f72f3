//! Where each old instruction is said to have gone.

use std::cell::Cell;
use std::ops::Range;

/// Some old code, and what stands for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    /// Addresses in the old object.
    pub old: Range<u64>,
    /// Addresses in the new one.
    pub new: Range<u64>,
}

/// The correspondence of old and new code. Nothing in it is trusted.
#[derive(Debug, Clone)]
pub struct Claim {
    pub(crate) runs: Vec<Piece>,
    pub(crate) patches: Vec<Piece>,
    insertions: Vec<Piece>,
}

/// Answers questions about a claim.
pub struct Lookup<'a> {
    pub runs: &'a [Piece],
    pub patches: &'a [Piece],
    insertions: &'a [Piece],
    /// Where the last searches of `runs` and `patches` ended. The next is seldom far away.
    hints: [Cell<usize>; 2],
}

impl Claim {
    /// In each of the `runs`, old and new instructions keep their distance from its start. Each of
    /// the `patches` replaces one instruction, or with no old bytes goes before one. Whatever else
    /// lies between two instructions, such as a long jump, is found by following it.
    pub fn new(mut runs: Vec<Piece>, patches: Vec<Piece>) -> Self {
        let (mut insertions, mut patches): (Vec<_>, Vec<_>) =
            patches.into_iter().partition(|patch| patch.old.is_empty());
        runs.retain(|run| !run.old.is_empty());
        for list in [&mut runs, &mut patches, &mut insertions] {
            list.sort_by_key(|piece| piece.old.start);
        }
        Self { runs, patches, insertions }
    }
}

impl<'a> Lookup<'a> {
    pub fn new(Claim { runs, patches, insertions }: &'a Claim) -> Self {
        Self { runs, patches, insertions, hints: Default::default() }
    }

    /// The patch of the old instruction at an address.
    pub fn patch(&self, old: u64) -> Option<&'a Piece> {
        last_from(self.patches, &self.hints[1], old).filter(|patch| patch.old.start == old)
    }

    /// Where an old word now lies, if it is kept.
    pub fn moved(&self, old: u64) -> Option<u64> {
        let run = last_from(self.runs, &self.hints[0], old)?;
        (old < run.old.end).then(|| run.new.start + (old - run.old.start))
    }

    /// Where an old instruction, or its patch, now starts.
    pub fn start(&self, old: u64) -> Option<u64> {
        self.patch(old).map(|patch| patch.new.start).or_else(|| self.moved(old))
    }

    /// Whether the instruction at `new` is one that a rule has put before the one at `old`.
    pub fn is_inserted(&self, old: u64, new: u64) -> bool {
        starting_in(self.insertions, old..old + 1).iter().any(|piece| piece.new.contains(&new))
    }
}

/// The last piece that starts at or before an old address.
fn last_from<'p>(pieces: &'p [Piece], hint: &Cell<usize>, old: u64) -> Option<&'p Piece> {
    let is_before = |piece: &Piece| piece.old.start <= old;
    let near = hint.get().saturating_sub(8)..pieces.len().min(hint.get() + 8);
    let is_near = pieces[..near.start].last().is_none_or(is_before)
        && !pieces.get(near.end).is_some_and(is_before);
    let range = if is_near { near } else { 0..pieces.len() };
    hint.set(range.start + pieces[range].partition_point(is_before));
    pieces[..hint.get()].last()
}

pub fn starting_in(pieces: &[Piece], old: Range<u64>) -> &[Piece] {
    let rest = &pieces[pieces.partition_point(|piece| piece.old.start < old.start)..];
    &rest[..rest.iter().take_while(|piece| piece.old.start < old.end).count()]
}
