//! The buffers of the dataflow, which a thread keeps.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use gfxpatch_targets::timing::Timing;

use super::reader::Reader;
use super::steps::{Pool, Step};
use super::tracker::Tracker;

/// A thread does not keep the buffers of a group that is longer than this.
const MOST_KEPT_STEPS: usize = 1 << 17;

thread_local! {
    /// Functions, and the objects of one library, repeat each other's instructions.
    static KEPT: Cell<Option<Box<Dataflow>>> = const { Cell::new(None) };
}

/// Keeps its buffers, and the instructions that it has seen, from one group to the next.
pub struct Dataflow {
    pub timing: &'static Timing,
    pub rules: u128,
    pub assumes_cures: bool,
    pub reader: Reader,
    pub pool: Pool,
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
        let kept = KEPT.try_with(Cell::take).ok().flatten();
        let kept = kept.filter(|kept| std::ptr::eq(kept.timing, timing));
        let mut dataflow = kept.unwrap_or_else(|| Box::new(Self::new(timing)));
        let result = work(&mut dataflow);
        if dataflow.steps.len() <= MOST_KEPT_STEPS {
            // A thread that is ending has nowhere to keep it.
            let _ = KEPT.try_with(|kept| kept.set(Some(dataflow)));
        }
        result
    }

    fn new(timing: &'static Timing) -> Self {
        Self {
            timing,
            rules: 0,
            assumes_cures: true,
            reader: Reader::new(),
            pool: Pool::new(timing),
            tracker: Tracker::new(timing),
            steps: Vec::new(),
            blocks: Vec::new(),
            edges: OnceCell::new(),
        }
    }
}
