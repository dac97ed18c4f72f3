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
use gfxpatch_targets::machine::Reason;
use map::Piece;
pub use request::Request;
use trampoline::Trampoline;
pub use trampoline::{fit_in_room, has_room, runs_into_kernel};

use crate::analysis::Demand;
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
}

impl From<Vec<Obstacle>> for Failure {
    fn from(obstacles: Vec<Obstacle>) -> Self {
        Self { obstacles, stuck: Vec::new() }
    }
}

/// The new place of all code.
pub struct Layout<'p> {
    program: &'p Program<'p>,
    edits: &'p Edits,
    /// One for each group.
    bodies: Vec<Body>,
    /// One list for each shard of the groups.
    pieces: Vec<Vec<Piece>>,
    /// Words that depend on the final addresses, by their new address.
    links: Vec<(u64, Vec<u32>)>,
    /// The device functions that left a jump at their address, and that jump's size.
    pub forwarded: Vec<(usize, u64)>,
    trampolines: Vec<Trampoline>,
    /// The prologues of pinned kernels, in order. Each ends in a jump to its kernel.
    entry_thunks: Vec<Trampoline>,
    /// The new segment with its end padding. Empty if all fits in the old ones.
    pub segment: Range<u64>,
    /// What long jumps need from the kernels that run the group with this index.
    pub demands: Vec<(usize, Demand)>,
}

impl Layout<'_> {
    /// What an address becomes where it is held as a value. A device function keeps its own.
    pub fn pointer(&self, old: u64) -> u64 {
        let function = self.program.function_at(old).map(|index| &self.program.functions[index]);
        match function {
            Some(function) if function.start == old && function.kind == Kind::Device => old,
            Some(function) if function.start == old => self.entry(old),
            Some(function) if function.pinned.is_some() => old,
            Some(_) => self.start(old),
            None => old,
        }
    }

    /// Where the prologue of the pinned kernel at `start` lies, if it has been given one.
    pub fn entry_thunk(&self, start: u64) -> Option<Range<u64>> {
        let found = self
            .entry_thunks
            .binary_search_by_key(&start, |entry_thunk| self.edits.list[entry_thunk.edit].address);
        let entry_thunk = self.entry_thunks[found.ok()?];
        Some(
            entry_thunk.address
                ..entry_thunk.address + Trampoline::size(&self.edits.list[entry_thunk.edit]),
        )
    }

    /// The old address of each site whose patch lies out of line, and where that patch is.
    pub fn trampolines(&self) -> impl ExactSizeIterator<Item = (u64, Range<u64>)> {
        self.trampolines.iter().map(|trampoline| {
            let edit = &self.edits.list[trampoline.edit];
            (edit.address, trampoline.address..trampoline.address + Trampoline::size(edit))
        })
    }

    /// The new code that lies away from the old address that it serves: trampolines, the prologues
    /// of pinned kernels, and the jumps of functions that have moved.
    pub fn apart(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        let entry_thunks = self.entry_thunks.iter().map(|entry_thunk| {
            let edit = &self.edits.list[entry_thunk.edit];
            let size = edit.size() + self.program.machine.far_jump_size(false);
            (edit.address, entry_thunk.address..entry_thunk.address + size)
        });
        let jumps = self.forwarded.iter().map(|&(function, size)| {
            let start = self.program.functions[function].start;
            (start, start..start + size)
        });
        self.trampolines().chain(entry_thunks).chain(jumps)
    }

    /// Whether any instruction has a new address.
    pub fn moves_code(&self) -> bool {
        self.bodies.iter().any(Body::is_rewritten)
    }

    pub fn relaxed_branches(&self) -> usize {
        self.bodies.iter().flat_map(|body| &body.routes).map(|routes| routes.relaxed()).sum()
    }

    pub fn moved_functions(&self) -> usize {
        let groups = self.program.groups.iter().zip(&self.bodies).enumerate();
        let moved =
            groups.filter(|(_, (_, body))| body.is_rewritten()).map(|(index, (group, body))| {
                let others = self.program.members(group)[1..].iter();
                let others = others.filter(|it| self.map_of(index).entry(it.start) != it.start);
                usize::from(body.shift != 0) + others.count()
            });
        moved.sum()
    }
}
