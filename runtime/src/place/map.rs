//! Where each byte of the old code went.

use crate::code::Ending;

/// A run of old bytes, and the run of new ones that stands for it.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub old: u64,
    pub old_size: u64,
    pub new: u64,
    pub size: u64,
    pub content: Content,
}

impl Piece {
    /// A piece that has yet to get its new address.
    pub fn new(old: u64, old_size: u64, size: u64, content: Content) -> Self {
        Self { old, old_size, new: 0, size, content }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// The old bytes.
    Kept,
    /// The words of the edit with this index.
    Edited(usize),
    /// The same, where they go before an instruction and take the branches to it.
    Lead(usize),
    /// A branch to a trampoline.
    Detoured,
    /// Other words that depend on the final addresses.
    Linked,
    /// What follows a function that ends in this way.
    Padding(Ending),
}

/// Pieces in the order of their old addresses. An address outside them has not moved.
#[derive(Clone, Copy)]
pub struct AddressMap<'p>(pub &'p [Piece]);

impl AddressMap<'_> {
    pub fn piece(&self, old: u64) -> Option<&Piece> {
        let piece = self.0[..self.0.partition_point(|piece| piece.old <= old)].last()?;
        (old - piece.old < piece.old_size.max(1)).then_some(piece)
    }

    /// Where a branch to the instruction at `old` now lands. For a site, that is the start of its
    /// replacement or of its lead.
    pub fn start(&self, old: u64) -> u64 {
        match &self.0[..self.0.partition_point(|piece| piece.old <= old)] {
            [.., lead, _] if lead.old == old && matches!(lead.content, Content::Lead(_)) => {
                lead.new
            }
            upto => AddressMap(&upto[upto.len().saturating_sub(1)..]).after_lead(old),
        }
    }

    /// Like [`Self::start`], but where the instruction itself is if it has a lead.
    pub fn after_lead(&self, old: u64) -> u64 {
        match self.piece(old) {
            Some(piece) if piece.content == Content::Kept => piece.new + (old - piece.old),
            Some(piece) => piece.new,
            None => old,
        }
    }

    /// Like [`Self::start`], but before anything that was inserted there, such as a prologue.
    pub fn entry(&self, old: u64) -> u64 {
        let here = self.0[self.0.partition_point(|piece| piece.old < old)..]
            .iter()
            .take_while(|piece| piece.old == old);
        let mut code = here.filter(|piece| !matches!(piece.content, Content::Padding(_)));
        code.next().map_or_else(|| self.start(old), |piece| piece.new)
    }

    /// Where the code that ended at `old` now ends.
    pub fn end(&self, old: u64) -> u64 {
        match old.checked_sub(1).and_then(|last| self.piece(last)) {
            Some(piece) if piece.content == Content::Kept => piece.new + (old - piece.old),
            Some(piece) => piece.new + piece.size,
            None => old,
        }
    }
}
