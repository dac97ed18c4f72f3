//! The vocabulary in which the spec describes counters and hazards.

pub use gfxpatch_isa::vocabulary::{Calls, Place, Touch};
use gfxpatch_isa::{Instruction, Isa, Value, WaveSize};

use crate::machine::{Reason, Sequence};
use crate::operands::Placed;

/// A bit for each class of instructions. A single class is a mask with one bit, or none if it is empty.
pub type Classes = u128;

/// How many clocks can close one window.
pub const LIMITS: usize = 4;

/// How many clocks a target can have.
pub const CLOCKS: usize = 32;

type Counts = fn(&Instruction, &mut dyn FnMut(usize, i64)) -> Result<(), Reason>;

type Guard = fn(&Placed) -> Result<bool, Reason>;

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
    /// These do not read a 16-bit destination, though they keep its other half.
    pub half_writers: Classes,
    pub singles: &'static [Single],
    /// Any other instruction with a run-time index adds it to both.
    pub indexes_only_source: Classes,
    pub indexes_only_result: Classes,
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

/// The registers that a window is about.
pub struct Among {
    pub vgprs: bool,
    pub sgprs: u128,
    pub scc: bool,
}

pub enum Cure {
    None,
    /// A wait on this counter.
    Wait(usize),
    /// `count` is what the first distance lacks, and `source` is the first VGPR that the
    /// second instruction reads.
    Insert(fn(count: i64, source: Value, &mut Sequence) -> Result<(), Reason>),
    /// The halves of a VOPD instruction, one after the other.
    Split,
}

/// An instruction that does alone what the opcode `half` does in a VOPD instruction. It takes the
/// half's operands in order, and keeps any further ones.
pub struct Single {
    pub half: u16,
    pub form: u16,
    pub words: &'static [u32],
}

pub struct Window {
    /// The index of its rule.
    pub rule: usize,
    /// Without one, each second instruction is at fault on its own.
    pub first: Option<Classes>,
    /// Whether it is open where a kernel starts.
    pub at_start: bool,
    pub holds: Touch,
    pub among: Among,
    /// Whether an SGPR stands for its aligned pair.
    pub in_pairs: bool,
    /// Whether the 16-bit halves that ALU operands name count apart.
    pub by_halves: bool,
    pub second: &'static [(Classes, Touch)],
    /// What else must hold of the second instruction.
    pub guard: Option<Guard>,
    /// If there are any, all other second instructions may come one sooner by the first limit.
    pub one_further: Classes,
    pub straddled: Option<Straddle>,
    pub limits: &'static [Limit],
    /// A mask of the counters on which a wait for 0 closes it.
    pub drained_by: u32,
    /// What else closes it, on all registers.
    pub ends: &'static [(Classes, Touch)],
    pub ended_by_run: Option<Run>,
    /// A write by one of these closes it, on the registers that are written.
    pub released_by: Classes,
    /// It opens only while this other window is open.
    pub during: Option<usize>,
    /// It opens only on registers that this other window holds.
    pub only_held_by: Option<usize>,
    pub calls: Calls,
    /// The only wave size that has it.
    pub wave: Option<WaveSize>,
    pub cure: Cure,
    pub cure_at: Place,
}

impl Window {
    /// The window without which it does not open.
    pub fn gate(&self) -> Option<usize> {
        self.during.or(self.only_held_by)
    }

    /// Whether a caller may have left it open.
    pub fn is_open_at_entry(&self) -> bool {
        matches!(self.calls, Calls::CalleeWaits | Calls::Unknown)
    }
}

/// A second instruction is at fault only if it reads two results of the class `by`: one from before
/// the first instruction, and one from after it.
pub struct Straddle {
    pub by: Classes,
    /// How many of that class can lie between the two.
    pub apart: u8,
    /// How many can follow the later one.
    pub ahead: u8,
}

/// So many of a class in a row, in wave32 and in wave64.
pub struct Run {
    pub of: Classes,
    pub lengths: [u8; 2],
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

/// A bit for each item that passes `test`.
pub fn mask_of<T>(items: &[T], test: impl Fn(&T) -> bool) -> u64 {
    items.iter().rev().fold(0, |mask, item| mask << 1 | u64::from(test(item)))
}
