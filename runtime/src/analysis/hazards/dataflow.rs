//! The buffers of the dataflow, which a thread keeps.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use gfxpatch_memo::{InContext, Kept, Memo, with_kept};
use gfxpatch_targets::timing::Timing;

use super::steps::{Pool, Step};
use super::tracker::Tracker;

/// A thread keeps no more room for steps than this.
const MOST_KEPT_STEPS: usize = 1 << 17;
/// A pool that has grown beyond this is emptied before the next group.
const LARGEST_POOL: usize = 1 << 18;
const MOST_KNOWN: usize = 1 << 16;

thread_local!(static KEPT: Kept<*const Timing, Dataflow> = const { Cell::new(None) });

/// Keeps its buffers, and the instructions that it has seen, from one group to the next.
pub struct Dataflow {
    pub timing: &'static Timing,
    pub rules: u128,
    pub assumes_cures: bool,
    pub pool: Pool,
    /// The steps of recent instructions, which refer to the pool.
    pub known: Memo<Step, InContext>,
    pub tracker: Tracker,
    pub steps: Vec<Step>,
    /// The steps of each block.
    pub blocks: Vec<Range<usize>>,
    /// Each block with each of its predecessors, in order, once a search has asked for them.
    pub edges: OnceCell<Vec<(usize, usize)>>,
}

impl Dataflow {
    /// Lends the thread's own.
    pub fn with<R>(timing: &'static Timing, work: impl FnOnce(&mut Self) -> R) -> R {
        let lend = |dataflow: &mut Self| {
            let result = work(dataflow);
            dataflow.steps.clear();
            dataflow.steps.shrink_to(MOST_KEPT_STEPS);
            result
        };
        with_kept(&KEPT, std::ptr::from_ref(timing), || Self::new(timing), lend)
    }

    /// Forgets the steps of the last group.
    pub fn restart(&mut self) {
        if self.pool.clear_if_above(LARGEST_POOL) {
            self.known.clear();
        }
        self.steps.clear();
        self.blocks.clear();
        self.edges.take();
    }

    fn new(timing: &'static Timing) -> Self {
        Self {
            timing,
            rules: 0,
            assumes_cures: true,
            pool: Pool::new(timing),
            known: Memo::new(MOST_KNOWN),
            tracker: Tracker::new(timing),
            steps: Vec::new(),
            blocks: Vec::new(),
            edges: OnceCell::new(),
        }
    }
}
