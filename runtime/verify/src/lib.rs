//! Judges a rewritten code object with an analysis that the rewriter does not share.
//!
//! The caller gives both files, the facts of the spec, and a [`Claim`] of where each old
//! instruction went. [`judge`] finds the old code that may run, and checks the new code against it.
//! The analysis is a deliberate second copy, written to be plain.

mod banks;
mod claim;
mod code;
mod facts;
mod fault;
mod flow;
mod image;
mod judge;
mod names;

use std::ops::Range;

pub use claim::{Claim, Piece};
pub use facts::{DescriptorFields, Facts, Processor, RegisterFile, Role, Trigger};
pub use fault::{Fault, Kind};

/// The size of a dword, of which every instruction is a whole number.
const WORD: u64 = 4;

/// What is left for the caller to check in an output that has passed.
#[derive(Debug, Default)]
pub struct Passed {
    /// New code that overwrites a register which an earlier memory instruction has read. Whether
    /// that one may still be replayed is a question for a checker of waits.
    pub may_disturb_replay: Vec<Range<u64>>,
    /// The new instructions that have been shown to be no trigger, in order. Others remain to be.
    pub suspects: Vec<u64>,
}

/// The two objects, and what is said of them.
struct Case<'a> {
    old: image::Image<'a>,
    new: image::Image<'a>,
    processor: &'a Processor,
    facts: &'a dyn Facts,
    claim: claim::Lookup<'a>,
}

/// How much a try follows. Each is sound, and the later ones are the more exact.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    /// Most constants have no part in any address, so it ignores those of a function without
    /// indirect jumps.
    Quick,
    /// All the arithmetic that it can.
    Values,
    /// And each known callee once for each call, with the values that it gets there.
    Callees,
}

/// Gives the first fault that it finds in `new`, a rewrite of `old`.
pub fn judge(
    old: &[u8],
    new: &[u8],
    processor: &Processor,
    facts: &dyn Facts,
    claim: &Claim,
) -> Result<Passed, Fault> {
    let old = image::Image::read(old)?.with_functions()?;
    let claim = claim::Lookup::new(claim);
    let case = Case { old, new: image::Image::read(new)?, processor, facts, claim };
    let attempt = |effort| judge::all(&case, effort);
    attempt(Effort::Quick)
        .or_else(|_| attempt(Effort::Values))
        .or_else(|_| attempt(Effort::Callees))
}
