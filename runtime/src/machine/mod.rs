//! The vocabulary in which the spec tells the engine how code is laid out on a GPU.

mod banks;
mod scalars;
mod sequence;

use std::borrow::Cow;

use gfxpatch_isa::scan::Scan;
use gfxpatch_isa::{Bits, Instruction, Isa, Value};

pub use banks::Banks;
pub use scalars::Scalars;
pub use sequence::{Planned, Sequence};

/// Why something cannot be done at a site.
pub type Reason = Cow<'static, str>;

/// The size of a dword, of which every instruction is a whole number.
pub const WORD: u64 = 4;

/// What the engine needs to know of an instruction set, beyond its encodings.
pub struct Machine {
    pub isa: &'static Isa,
    pub scan: &'static Scan,
    pub descriptor: DescriptorFields,
    pub scalars: ScalarRoles,
    /// The size of an instruction cache line.
    pub line: u64,
    /// How far instruction fetch may run past the last line of code.
    pub end_padding: u64,
    pub no_op: u32,
    /// Fills space that holds no code.
    pub filler: u32,
    /// Follows a function that has no terminator.
    pub trap: u32,
    /// An unconditional short branch, to the next instruction.
    pub jump: u32,
    /// Jumps a distance from its own first byte, through a pair of scalar registers. Its size does
    /// not depend on the distance.
    pub long_jump: fn(pair: Value, distance: i64, &mut Sequence) -> Result<(), Reason>,
    /// Waits for everything in flight, after which any dead register may be written.
    pub drain: fn(&mut Sequence) -> Result<(), Reason>,
    /// Changes the vector register banks.
    pub switch_banks: fn(old: i64, new: i64, &mut Sequence) -> Result<(), Reason>,
    pub role: fn(&Instruction) -> Result<Option<Role>, Reason>,
}

/// What an instruction means to the analyses and to placement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Writes the address of the next instruction to its first operand.
    ReadsPc,
    /// Adds two 64-bit sources.
    Adds,
    /// Adds two low halves, and leaves a carry.
    AddsLow,
    /// Adds two high halves, and that carry.
    AddsHigh,
    /// Extends the high half of an address, which stays the same address.
    ExtendsAddress,
    /// Copies or selects a value without computing a new one.
    Copies,
    /// Uses an address only as a hint.
    PrefetchesCode,
    /// Binds this many following instructions, among which nothing may be inserted.
    OpensClause(i64),
    /// Sets all the vector register banks.
    SetsBanks(i64),
    /// Sets them to a value that the code does not show.
    LosesBanks,
}

/// Where a kernel descriptor keeps what placement reads and updates.
pub struct DescriptorFields {
    /// How many cache lines are fetched before a wave starts.
    pub prefetch_lines: Option<Bits>,
    /// How many scalar registers hold arguments at the entry.
    pub user_scalars: Bits,
    /// Set in a kernel that runs 32 lanes. Without the field, all run 64.
    pub wave32: Option<Bits>,
}

/// What the scalar registers may be used for.
pub struct ScalarRoles {
    /// Every wave has these, and a patch may borrow a free one.
    pub scratch: Scalars,
    /// The calling convention lets a callee overwrite these.
    pub call_clobbered: Scalars,
    /// Where the calling convention puts the return address.
    pub return_address: Scalars,
    /// If any of these is used, a kernel's metadata counts all of them on top of the others.
    pub counted_apart: Scalars,
}

/// The size of an instruction in bytes.
pub fn size_of(instruction: &Instruction) -> u64 {
    instruction.words().len() as u64 * WORD
}
