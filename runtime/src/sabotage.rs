//! Switches that break an analysis on purpose, to show that the verifier notices.

use std::cell::Cell;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// No SGPR is live, nor is SCC.
    SgprLiveness,
    /// No VGPR is.
    VgprLiveness,
    /// Nothing can be reached.
    Reachability,
    /// Each instruction runs only after the one before it.
    Entries,
    /// Any kernel may grow to 256 VGPRs, and none uses its private memory.
    Allocation,
    /// No data reads as distances to the code.
    Tables,
    /// A function's address means its start, whatever has been added to it.
    Indexes,
    /// No other object calls a function back.
    Callbacks,
}

thread_local!(pub static CHOSEN: Cell<Option<Sabotage>> = const { Cell::new(None) });

impl Sabotage {
    pub fn is_on(self) -> bool {
        CHOSEN.get() == Some(self)
    }
}
