//! The vocabulary in which the spec describes counters and hazards.

use gfxpatch_isa::{Instruction, Isa, Value, WaveSize};

use crate::machine::{Reason, Sequence};

/// A bit for each class of instructions. A single class is a mask with one bit, or none if it is empty.
pub type Classes = u128;

/// How many clocks can close one window.
pub const LIMITS: usize = 3;

type Counts = fn(&Instruction, &mut dyn FnMut(usize, i64)) -> Result<(), Reason>;

pub struct Timing {
    pub isa: &'static Isa,
    pub classes: fn(&Instruction) -> Result<Classes, Reason>,
    /// The instructions that may wait on a counter.
    pub waiting: Classes,
    /// Visits each counter that an instruction waits on, with the count.
    pub counts: Counts,
    pub counters: &'static [Counter],
    pub clocks: &'static [Clock],
    pub windows: &'static [Window],
    pub halves: &'static [Halves],
    pub clause: Option<Clause>,
    pub marks: Option<Marks>,
    /// Known hazards that no rule describes.
    pub unchecked: &'static [&'static str],
}

impl Timing {
    pub fn classes_of(&self, instruction: &Instruction) -> Classes {
        // A guard fails only on an operand that no instruction of its form can hold.
        (self.classes)(instruction).unwrap_or(0)
    }

    /// Visits the counters that `instruction` really waits on, with their counts.
    pub fn for_each_wait(&self, instruction: &Instruction, mut visit: impl FnMut(usize, u8)) {
        _ = (self.counts)(instruction, &mut |counter, count| {
            if (0..self.counters[counter].most.into()).contains(&count) {
                visit(counter, count as u8);
            }
        });
    }
}

pub struct Counter {
    /// Its largest value, for which a wait waits for nothing.
    pub most: u8,
    pub drained_by_calls: bool,
    pub wait: fn(count: i64, &mut Sequence) -> Result<(), Reason>,
}

/// Counts the instructions of a class.
pub struct Clock {
    pub ticks: Classes,
    pub twice: Classes,
    /// Makes it a queue: the class completes in order on this counter. A wait for N then proves an
    /// instruction complete if N more of the class have followed it.
    pub counter: Option<usize>,
}

/// A window closes when it is `count` old on `clock`. On a queue, its first instruction counts.
pub struct Limit {
    pub clock: usize,
    pub count: u32,
}

/// Which of an instruction's registers are meant.
#[derive(Clone, Copy)]
pub enum Touch {
    /// None in particular: the instruction itself counts.
    Itself,
    Reads,
    Writes,
    Uses,
    /// The vector registers of the operands at these positions.
    Operands(&'static [u8]),
    /// The instruction itself, if it leaves the function.
    Leaves,
    /// The instruction itself, if a source holds one of these special codes.
    Names(&'static [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    /// The window is closed at a function's entry and after a call.
    Closed,
    /// It may be open on any register at a function's entry, and is closed after a call.
    CalleeWaits,
    /// It may be open on any register at both.
    Unknown,
    /// A call leaves it as it is.
    Kept,
}

/// The registers that a window is about.
pub struct Among {
    pub vectors: bool,
    pub scalars: u128,
    pub condition: bool,
}

pub enum Cure {
    None,
    /// A wait on this counter.
    Wait(usize),
    /// `count` is what the first distance lacks, and `source` is the first vector register that the
    /// second instruction reads.
    Insert(fn(count: i64, source: Value, &mut Sequence) -> Result<(), Reason>),
}

pub struct Window {
    /// The index of its rule.
    pub rule: usize,
    /// Without one, each second instruction is at fault on its own.
    pub first: Option<Classes>,
    pub holds: Touch,
    pub among: Among,
    /// Whether a scalar register stands for its aligned pair.
    pub in_pairs: bool,
    pub second: &'static [(Classes, Touch)],
    pub limits: &'static [Limit],
    /// A mask of the counters on which a wait for 0 closes it.
    pub drained_by: u32,
    /// What else closes it, on all registers.
    pub ends: &'static [(Classes, Touch)],
    /// A write by one of these closes it, on the registers that are written.
    pub released_by: Classes,
    /// It opens only while this earlier window is open.
    pub during: Option<usize>,
    /// It opens only on registers that this earlier window holds.
    pub only_held_by: Option<usize>,
    pub calls: Calls,
    /// The only wave size that has it.
    pub wave: Option<WaveSize>,
    pub cure: Cure,
}

/// The memory instructions that use only one half of the operand at some position.
pub struct Halves {
    pub operand: u8,
    pub low: Classes,
    pub high: Classes,
}

/// A clause holds instructions of one of `kinds`, and after its first also `fillers`.
pub struct Clause {
    pub rule: usize,
    pub kinds: &'static [Classes],
    pub fillers: Classes,
}

pub struct Marks {
    /// How many marks a join keeps.
    pub cap: usize,
    /// Each queue, with those of its members that marks stand for.
    pub operations: &'static [(usize, Classes)],
}

/// The positions of the set bits.
pub fn members(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(bit)
    })
}

/// A bit for each item that passes `test`.
pub fn mask_of<T>(items: &[T], test: impl Fn(&T) -> bool) -> u64 {
    items.iter().rev().fold(0, |mask, item| mask << 1 | u64::from(test(item)))
}
