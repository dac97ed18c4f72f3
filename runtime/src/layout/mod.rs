//! Finds room for a list of edits, and keeps every branch and address true.
//!
//! 1. An edit that keeps its size is made where it stands.
//! 2. A function that ends in enough reserved room gets trampolines there.
//! 3. Any other is laid out again with its edits inline, and moved if it no longer fits.
//! 4. One that is pinned gets trampolines in the nearest free space.

mod account;
mod arrange;
mod body;
mod emit;
mod forward;
mod link;
mod map;
mod request;
mod route;
mod space;
mod trampoline;

use std::ops::Range;

use body::Body;
use gfxpatch_targets::machine::{Reason, WORD};
use link::Links;
pub use request::Request;
use trampoline::Trampoline;
pub use trampoline::{fit_in_room, has_room, runs_into_kernel};

use crate::ir::{Edits, Kind, Program};

/// An instruction that stands in the way of layout.
pub struct Obstacle {
    pub address: u64,
    pub reason: Reason,
}

impl Obstacle {
    fn new(address: u64, reason: impl Into<Reason>) -> Self {
        Self { address, reason: reason.into() }
    }
}

#[derive(Default)]
pub struct Failure {
    pub obstacles: Vec<Obstacle>,
    /// The groups that had to move, but could leave no jump or reach no address from there.
    /// They may yet do with trampolines.
    pub stuck: Vec<usize>,
    /// The PC-relative addresses that need longer constants.
    narrow: Vec<usize>,
    /// The sites for whose trampolines no space is in reach.
    unplaced: Vec<u64>,
}

/// The new place of all code.
pub struct Layout<'p> {
    program: &'p Program<'p>,
    /// These two have one item for each group.
    edits: &'p [Edits],
    bodies: Vec<Body>,
    trampolines: Vec<Trampoline>,
    /// The prologues of pinned kernels, in order. Each ends in a jump to its kernel.
    entry_thunks: Vec<Trampoline>,
    /// The new segment with its end padding. Empty if all fits in the old ones.
    pub segment: Range<u64>,
    pub links: Links,
}

impl Layout<'_> {
    /// What an address becomes where it is held as a value. A device function keeps its own.
    pub fn pointer(&self, old: u64) -> u64 {
        match self.program.function_at(old) {
            Some(function) if function.start == old && function.kind == Kind::Device => old,
            Some(function) if function.start == old => self.entry(old),
            Some(function) if function.pinned.is_some() => old,
            Some(_) => self.start(old),
            None => old,
        }
    }

    /// Where the prologue of the pinned kernel at `start` lies, if it has been given one.
    pub fn entry_thunk(&self, start: u64) -> Option<Range<u64>> {
        let found = self.entry_thunks.binary_search_by_key(&start, |thunk| thunk.edit.address);
        Some(self.entry_thunks[found.ok()?].code(WORD).1)
    }

    pub fn trampolines(&self) -> usize {
        self.trampolines.len()
    }

    /// The new code that lies away from the old address that it serves: trampolines, the prologues
    /// of pinned kernels, and the jumps of functions that have moved.
    pub fn apart(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        let far = || self.program.machine.far_jump_size(false);
        let thunks = self.entry_thunks.iter().map(move |thunk| thunk.code(far()));
        let jumps = self.links.forwarded.iter().map(|&(start, size)| (start, start..start + size));
        self.trampolines.iter().map(|it| it.code(WORD)).chain(thunks).chain(jumps)
    }

    /// Whether any instruction has a new address.
    pub fn moves_code(&self) -> bool {
        self.bodies.iter().any(Body::is_rewritten)
    }

    pub fn relaxed_branches(&self) -> usize {
        self.bodies.iter().flat_map(|body| &body.routes).map(|routes| routes.relaxed()).sum()
    }

    pub fn moved_functions(&self) -> usize {
        let groups = self.program.groups.iter().zip(&self.bodies);
        let moved = groups.filter(|it| it.1.is_rewritten()).map(|(group, Body { map, .. })| {
            let others = self.program.members(group)[1..].iter();
            usize::from(map.shift != 0)
                + others.filter(|it| map.entry(it.start) != it.start).count()
        });
        moved.sum()
    }
}
