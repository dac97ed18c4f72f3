//! Where each byte of the old code went.

use super::Layout;
use crate::ir::Ending;

/// A run of old bytes, and the run of new ones that stands for it.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub old: u64,
    pub old_size: u64,
    /// Before its group is moved.
    pub new: u64,
    pub size: u64,
    pub content: Content,
}

impl Piece {
    /// A piece that has yet to get its new address.
    pub fn new(old: u64, old_size: u64, size: u64, content: Content) -> Self {
        Self { old, old_size, new: 0, size, content }
    }

    fn holds(&self, old: u64) -> bool {
        old.wrapping_sub(self.old) < self.old_size.max(1)
    }

    pub fn is_edit(&self) -> bool {
        matches!(self.content, Content::Edited(_) | Content::Inserted(_))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// The old bytes.
    Kept,
    /// The words of the group's edit with this index.
    Edited(u32),
    /// The same, where they go before an instruction and take the branches to it.
    Inserted(u32),
    /// A branch to a trampoline.
    OutOfLine,
    /// Other words that depend on the final addresses.
    Linked,
    /// What follows a function that ends in this way.
    Padding(Ending),
}

/// The pieces of one group, in the order of their old addresses. An address outside them has not
/// moved.
#[derive(Default)]
pub struct GroupMap {
    pub pieces: Vec<Piece>,
    /// What is added to each new address when the group is moved. It wraps.
    pub shift: u64,
}

impl GroupMap {
    #[inline(always)]
    fn up_to(&self, old: u64) -> &[Piece] {
        // Symbols and pointers ask for the ends of the group.
        let count = match &self.pieces[..] {
            [first, second, ..] if old < second.old => usize::from(first.old <= old),
            [rest @ .., last, end] if last.old <= old => {
                rest.len() + 1 + usize::from(end.old <= old)
            }
            all => all.partition_point(|piece| piece.old <= old),
        };
        &self.pieces[..count]
    }

    pub fn piece(&self, old: u64) -> Option<&Piece> {
        self.up_to(old).last().filter(|piece| piece.holds(old))
    }

    pub fn start_of(&self, piece: &Piece) -> u64 {
        piece.new.wrapping_add(self.shift)
    }

    /// Where a branch to the instruction at `old` now lands. For a site, that is the start of its
    /// replacement or of its insertion.
    pub fn start(&self, old: u64) -> u64 {
        match self.up_to(old) {
            [.., inserted, _]
                if inserted.old == old && matches!(inserted.content, Content::Inserted(_)) =>
            {
                self.start_of(inserted)
            }
            all => self.follow(all.last(), old),
        }
    }

    /// Like [`Self::start`], but where the instruction itself is if it has an insertion.
    pub fn after_insertion(&self, old: u64) -> u64 {
        self.follow(self.up_to(old).last(), old)
    }

    /// `last` is the last piece that does not start after `old`.
    fn follow(&self, last: Option<&Piece>, old: u64) -> u64 {
        // Padding that stays as it is may hold data, such as a table that relocations fill.
        let is_kept = |piece: &Piece| match piece.content {
            Content::Padding(_) => piece.size == piece.old_size,
            other => other == Content::Kept,
        };
        match last.filter(|piece| piece.holds(old)) {
            Some(piece) if is_kept(piece) => self.start_of(piece) + (old - piece.old),
            Some(piece) => self.start_of(piece),
            None => old,
        }
    }

    /// Like [`Self::start`], but before anything that was inserted there, such as a prologue.
    pub fn entry(&self, old: u64) -> u64 {
        let before = old.checked_sub(1).map_or(0, |before| self.up_to(before).len());
        let here = self.pieces[before..].iter().take_while(|piece| piece.old == old);
        let mut code = here.filter(|piece| !matches!(piece.content, Content::Padding(_)));
        code.next().map_or_else(|| self.start(old), |piece| self.start_of(piece))
    }

    /// Where the code that ended at `old` now ends.
    pub fn end(&self, old: u64) -> u64 {
        match old.checked_sub(1).and_then(|last| self.piece(last)) {
            Some(piece) if piece.content == Content::Kept => {
                self.start_of(piece) + (old - piece.old)
            }
            Some(piece) => self.start_of(piece) + piece.size,
            None => old,
        }
    }
}

/// The same questions, for any address of the object.
impl Layout<'_> {
    pub fn map_at(&self, old: u64) -> &GroupMap {
        static NO_CODE: GroupMap = GroupMap { pieces: Vec::new(), shift: 0 };
        self.bodies.get(self.program.group_at(old)).map_or(&NO_CODE, |body| &body.map)
    }

    /// See [`GroupMap::start`].
    pub fn start(&self, old: u64) -> u64 {
        self.map_at(old).start(old)
    }

    /// See [`GroupMap::entry`].
    pub fn entry(&self, old: u64) -> u64 {
        self.map_at(old).entry(old)
    }

    /// See [`GroupMap::end`].
    pub fn end(&self, old: u64) -> u64 {
        self.map_at(old.saturating_sub(1)).end(old)
    }
}
