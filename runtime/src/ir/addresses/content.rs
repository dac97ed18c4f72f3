//! What the analysis knows of one dword.

pub type AddressId = u32;
pub type ConstantId = u32;
pub type SumId = u32;

/// One of the things that a dword may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    /// It was passed in or loaded, and then at most copied.
    Unknown,
    /// A callee may have put it there, or it is an unknown SGPR's copy in a VGPR.
    Returned,
    /// An unknown pair plus this constant, which may yet be taken off again.
    Shifted(i32),
    /// An unknown value to which more was added, or to which a vector instruction may have done more.
    Adjusted,
    /// In a lane: whatever its VGPR holds as a whole.
    Inherited,
    /// In a whole VGPR: EXEC has changed since its last write, which other lanes may have missed.
    Missed,
    /// The result of arithmetic in which no address of the object took part.
    Computed,
    /// The sum of such values, as of a table's address and a distance from that table.
    Total,
    /// The result of arithmetic on an address that is not kept track of.
    Derived,
    /// Some part of this address of code, after arithmetic that was not followed.
    Offset(AddressId),
    Low(AddressId),
    High(AddressId),
    /// It was loaded from the data at this address, which reads as a table of distances to code.
    Distance(AddressId),
    /// It was loaded from the object's data at an unknown index, so it may be a stored label.
    TableEntry,
    /// The low half of a sum whose high half is yet to be added.
    PartialSum(SumId),
    Carry(SumId),
    Constant(ConstantId),
    /// In SCC: the result of a comparison of constants.
    Condition(bool),
}
