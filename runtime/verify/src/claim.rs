//! Where each old instruction is said to have gone.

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

    /// The patch of the old instruction at an address.
    pub(crate) fn patch(&self, old: u64) -> Option<&Piece> {
        starting_in(&self.patches, old..old.saturating_add(1)).first()
    }

    /// Where an old word now lies, if it is kept.
    pub(crate) fn moved(&self, old: u64) -> Option<u64> {
        let run = self.runs[..self.runs.partition_point(|run| run.old.start <= old)].last()?;
        (old < run.old.end).then(|| run.new.start + (old - run.old.start))
    }

    /// Where an old instruction, or its patch, now starts.
    pub(crate) fn start(&self, old: u64) -> Option<u64> {
        self.patch(old).map(|patch| patch.new.start).or_else(|| self.moved(old))
    }

    /// Whether the instruction at `new` is one that a rule has put before the one at `old`.
    pub(crate) fn is_inserted(&self, old: u64, new: u64) -> bool {
        starting_in(&self.insertions, old..old + 1).iter().any(|piece| piece.new.contains(&new))
    }
}

pub fn starting_in(pieces: &[Piece], old: Range<u64>) -> &[Piece] {
    let rest = &pieces[pieces.partition_point(|piece| piece.old.start < old.start)..];
    &rest[..rest.iter().take_while(|piece| piece.old.start < old.end).count()]
}
