//! The words of the spec languages that both the spec's reader and the engine use.

use crate::Access;

/// What an instruction means to the analyses and to layout. The spec gives each `N` as an
/// expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub enum Role<N = u8> {
    /// Writes the address of the next instruction to its first operand.
    ReadsPc,
    /// Adds two 64-bit sources.
    Adds,
    /// Subtracts one 64-bit source from another.
    Subtracts,
    /// Adds two low halves, and leaves a carry.
    AddsLow,
    /// Adds two high halves, and that carry.
    AddsHigh,
    /// Subtracts two low halves, and leaves a borrow.
    SubtractsLow,
    /// Subtracts two high halves, and that borrow.
    SubtractsHigh,
    /// Adds two 32-bit sources, to make a distance that is added to an address later.
    AddsOffsets,
    /// Multiplies two 32-bit sources.
    Multiplies,
    /// Shifts one left by the other.
    ShiftsLeft,
    /// Takes the magnitude of such a distance.
    TakesMagnitude,
    /// Sets SCC if its first source is at least its second, as signed numbers.
    IsAtLeast,
    /// Sets SCC if it is less.
    IsLess,
    /// Branches if SCC is set.
    BranchesIfSet,
    /// Branches if it is clear.
    BranchesIfClear,
    /// Loads whole dwords from a pair of SGPRs plus an offset.
    Loads,
    /// Extends the high half of an address, which stays the same address.
    ExtendsAddress,
    /// Adds in VGPRs, in a way that is not followed.
    AddsIndex,
    /// Shifts an address to the right, as unoptimised code does to get its high half.
    SplitsAddress,
    /// Sets or clears bits, so that a small constant changes only the tag of a pointer.
    TagsAddress,
    /// Copies its source, or selects one of its first two.
    Copies,
    /// Copies a scalar into the lane of a vector register that its last operand names.
    WritesLane,
    /// Copies such a lane into a scalar register.
    ReadsLane,
    /// Uses an address only as a hint.
    PrefetchesCode,
    /// Binds this many following instructions, among which nothing may be inserted.
    OpensClause(N),
    /// Sets all the vector register banks.
    SetsBanks(N),
    /// Sets them too, but so slowly that a switch directly after it may be lost.
    LoadsBanks(N),
    /// Sets them to a value that the code does not show.
    LosesBanks,
    /// May enter the expert scheduling mode, which turns off the interlocks between vector and
    /// memory instructions.
    #[cfg_attr(feature = "serde", serde(rename = "SchedulesByHand"))]
    EntersExpertMode,
    /// Stops the wave with an error, so a function may end with it.
    Aborts,
    /// Reads SCC as a field of a hardware register.
    ReadsCondition,
    /// The wait with which compilers start a function.
    WaitsForCaller,
    /// Adds an index to a register number. The instruction set says so, and not the list of roles.
    #[cfg_attr(feature = "serde", serde(skip))]
    Indexes,
}

impl Role {
    /// Whether it may add a constant to an address.
    pub fn is_sum(self) -> bool {
        use Role::*;
        matches!(self, Adds | Subtracts | AddsLow | AddsHigh | SubtractsLow | SubtractsHigh)
    }
}

/// Which of an instruction's registers are meant.
#[derive(Debug, Clone, Copy, Default)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub enum Touch<List = &'static [u8]> {
    /// None in particular: the instruction itself counts.
    #[default]
    Itself,
    /// Those that it reads.
    Reads,
    /// Those that it writes.
    Writes,
    /// Both.
    Uses,
    /// The vector registers of the operands at these positions.
    Operands(List),
    /// The vector registers that it reads through one of these ports.
    Ports(List),
    /// The last pair of scalar registers that it reads.
    LastPair,
    /// The result of a dual instruction's first half, if the second half reads it.
    Crossing,
    /// The instruction itself, if it leaves the function.
    Leaves,
    /// The instruction itself, if a source holds one of these special codes.
    Names(List),
}

impl Touch {
    /// Whether it can mean a register that is used in this way.
    #[inline]
    pub fn has(self, access: Access) -> bool {
        match self {
            Self::Reads | Self::LastPair => access != Access::Write,
            Self::Writes => access != Access::Read,
            Self::Uses | Self::Operands(_) | Self::Ports(_) => true,
            Self::Itself | Self::Leaves | Self::Names(_) | Self::Crossing => false,
        }
    }
}

/// What the calling convention says of a window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub enum Calls {
    /// The window is closed at a function's entry and after a call.
    #[default]
    Closed,
    /// It may be open on any register at a function's entry, and is closed after a call.
    CalleeWaits,
    /// It may be open on any register at both.
    Unknown,
    /// A call leaves it as it is.
    Kept,
}

/// Where a cure must stand.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub enum Place {
    /// Before the second instruction.
    #[default]
    BeforeSecond,
    /// Before the first.
    BeforeFirst,
    /// Between the two, which are neighbours, and with no branch after the first.
    AfterFirst,
}
