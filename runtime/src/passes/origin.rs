//! The instruction of the input that a patch stands for.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Banks, SgprSet, VgprSet};

use crate::analysis::Analysis;
use crate::ir::{Demand, Function};

/// An instruction of the input, and what all the instructions that replace it have in common.
pub struct Origin<'s> {
    pub analysis: &'s Analysis<'s>,
    pub function: &'s Function<'s>,
    pub instruction: &'s Instruction,
    pub address: u64,
    pub end: u64,
    pub banks: Cell<Option<Banks>>,
    pub held: RefCell<Held>,
    /// The stretch of the input on which guards have relied.
    pub seen: Cell<(u64, u64)>,
    pub reliance: Cell<Reliance>,
    /// The last address at which a search has looked for the form of an instruction.
    pub searched_to: Cell<u64>,
}

/// What the rules have learnt of a site, besides its instruction, its banks and the forms after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reliance {
    Nothing,
    /// Only that no instruction is sure to run before it.
    BlockStart,
    Surroundings,
}

impl<'s> Origin<'s> {
    /// `code` is empty for an insertion.
    #[inline(always)]
    pub fn new(
        analysis: &'s Analysis<'s>,
        function: &'s Function<'s>,
        instruction: &'s Instruction,
        code: Range<u64>,
    ) -> Self {
        Self {
            analysis,
            function,
            instruction,
            address: code.start,
            end: code.end,
            banks: Cell::new(None),
            held: RefCell::default(),
            seen: Cell::new((code.start, code.start)),
            reliance: Cell::new(Reliance::Nothing),
            searched_to: Cell::new(code.start),
        }
    }

    #[inline(always)]
    pub fn banks(&self) -> Banks {
        let banks = self.banks.get().unwrap_or_else(|| self.analysis.banks_at(self.address));
        self.banks.set(Some(banks));
        banks
    }
}

/// What the replacement of one instruction of the input has taken so far.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub sgprs: SgprSet,
    pub vgprs: VgprSet,
    /// The bytes of private memory that hold saved registers.
    pub spilled: u32,
    pub demand: Demand,
    /// Whether the last request failed.
    pub has_failed: bool,
    /// Whether a forbidden spill would have served.
    pub lacks_spill: bool,
}
