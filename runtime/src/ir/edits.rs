//! What the rules ask for: bytes to replace, with no word of why.

use std::ops::Range;
use std::sync::Arc;

use gfxpatch_targets::machine::WORD;

use super::slice_in;

/// Replaces whole instructions with words that do not depend on their own address. One that replaces
/// nothing is an insertion or a kernel's prologue. Branches to a kernel land after its prologue.
#[derive(Debug, Clone)]
pub struct Edit {
    pub address: u64,
    /// Whether it goes before an instruction that stays as it is, and takes the branches to that.
    pub is_insertion: bool,
    old_size: u32,
    /// Repeated sites share them.
    pub words: Arc<[u32]>,
}

impl Edit {
    pub fn new(old: Range<u64>, words: Arc<[u32]>) -> Self {
        let old_size = (old.end - old.start) as u32;
        Self { address: old.start, is_insertion: false, old_size, words }
    }

    pub fn old_size(&self) -> u64 {
        self.old_size.into()
    }

    pub fn old(&self) -> Range<u64> {
        self.address..self.address + self.old_size()
    }

    pub fn size(&self) -> u64 {
        self.words.len() as u64 * WORD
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

/// What is to change in one function group. Each list is in address order, once it is finished.
#[derive(Default)]
pub struct Edits {
    pub list: Vec<Edit>,
    /// Whether the group stays as it is, and each edit that changes size gets a trampoline.
    pub is_out_of_line: bool,
    /// The first and last instruction of each run into which nothing may be inserted.
    pub together: Vec<(u64, u64)>,
    /// Jumps that are to be made anew, with the instructions that layout itself uses.
    pub rejumps: Vec<u64>,
    pub demand: Demand,
}

/// What patches need from the kernels that run them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Demand {
    /// SGPRs, as the metadata counts them.
    pub sgprs: u16,
    pub vgprs: u16,
    /// Bytes of private memory per lane.
    pub private: u32,
}

impl Demand {
    /// Makes `total` cover this too.
    pub fn raise(self, total: &mut Self) {
        total.sgprs = total.sgprs.max(self.sgprs);
        total.vgprs = total.vgprs.max(self.vgprs);
        total.private = total.private.max(self.private);
    }
}

impl Edits {
    #[inline]
    pub fn keep_together(&mut self, first: u64, last: u64) {
        if first < last {
            self.together.push((first, last));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.rejumps.is_empty()
    }

    /// Whether the instruction at `address` is replaced.
    pub fn touches(&self, address: u64) -> bool {
        self.within(address..address + 1).iter().any(|edit| edit.old_size > 0)
    }

    /// Those that start in `range`.
    pub fn within(&self, range: Range<u64>) -> &[Edit] {
        slice_in(&self.list, range, |edit| edit.address)
    }
}
