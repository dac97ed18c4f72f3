//! What the spec says of a processor, its instructions and the chosen rules.

use std::ops::RangeInclusive;

use gfxpatch_isa::{Bits, Instruction, Isa, OpcodeId};

/// The questions that only the spec's compiled code, or the metadata, can answer.
pub trait Facts {
    /// What an instruction means to the analysis.
    fn role(&self, instruction: &Instruction) -> Option<Role>;

    /// Whether a chosen rule looks at an instruction. That depends only on its form, and on whether a
    /// source is a special value.
    fn may_trigger(&self, instruction: &Instruction) -> bool;

    /// Asks the chosen rules about the instructions at these new addresses, which ascend. Those
    /// that are harmless wherever they stand are left out.
    fn triggers(&self, addresses: &[u64]) -> Vec<(u64, Trigger)>;

    /// The most lanes in a workgroup of the kernel whose descriptor has this symbol.
    fn workgroup(&self, descriptor: &[u8]) -> u64;
}

/// What the rules make of an instruction of the new code.
#[derive(Debug, Clone)]
pub enum Trigger {
    /// This rule would patch or refuse it.
    Left(&'static str),
    /// It is harmless if the instructions that start in this range always run one after another.
    Guarded(&'static str, RangeInclusive<u64>),
}

/// What an instruction does, as far as the analysis follows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Writes the address of the next instruction to its first operand.
    ReadsPc,
    /// Adds its two sources, or subtracts the second. They are as wide as its result.
    Adds {
        /// Whether it subtracts.
        negates: bool,
        /// Whether it takes a carry or borrow from SCC.
        reads_carry: bool,
        /// Whether it leaves one there.
        writes_carry: bool,
    },
    /// Multiplies two 32-bit numbers.
    Multiplies,
    /// Shifts one left by the other.
    ShiftsLeft,
    /// Takes the magnitude of a 32-bit number.
    TakesMagnitude,
    /// Sets SCC to one of these, if the first of two signed numbers is less, equal or greater.
    Compares([bool; 3]),
    /// Branches if SCC has this value.
    BranchesIf(bool),
    /// Loads SGPRs from the address in its second operand.
    Loads,
    /// Extends the high half of an address, which stays the same address.
    ExtendsAddress,
    /// Shifts an address to the right.
    SplitsAddress,
    /// Sets or clears the bits that a mask names.
    TagsAddress,
    /// Its result is one of its sources.
    Copies,
    /// Copies a scalar into the VGPR lane that its last operand names.
    WritesLane,
    /// Copies such a lane into an SGPR.
    ReadsLane,
    /// Uses an address only as a hint.
    PrefetchesCode,
    /// Sets the VGPR banks, two bits for each slot, or to a value that the code does not show.
    SetsBanks(Option<u8>),
    /// Stops the wave with an error.
    Aborts,
    /// Reads SCC as a field of a hardware register.
    ReadsCondition,
    /// The wait with which compilers start a function.
    WaitsForCaller,
}

/// The fixed facts of one processor.
pub struct Processor {
    /// Its instruction set.
    pub isa: &'static Isa,
    /// Where its kernel descriptors keep what.
    pub descriptor: DescriptorFields,
    /// The VGPRs of a SIMD, in wave32 and in wave64.
    pub register_files: [RegisterFile; 2],
    /// How many SIMDs a workgroup spreads over, in CU mode and in WGP mode.
    pub simds: [u16; 2],
    /// The operand code of EXEC's low half.
    pub exec: u16,
    /// The first SGPR of the calling convention's return address.
    pub return_address: u16,
    /// The SGPRs that the convention lets a callee overwrite, a bit for each.
    pub call_clobbered: u128,
    /// Those that it gives up too, and that hold no arguments.
    pub spare_scalars: u128,
    /// The VGPRs that it gives up too, which a function has without naming them.
    pub spare_vectors: Vec<u16>,
    /// How many VGPRs, from the first on, it uses for arguments and results.
    pub argument_vectors: u16,
    /// The words that wait until no memory instruction can be replayed. Empty if none ever is.
    pub replay_waits: Vec<u32>,
    /// The word that does nothing.
    pub no_op: u32,
    /// The opcodes that save a VGPR in private memory and restore it.
    pub spill: Option<[OpcodeId; 2]>,
    /// Whether a patch may use them.
    pub allows_spills: bool,
}

/// Fields of a kernel descriptor.
pub struct DescriptorFields {
    /// Set in a kernel that runs 32 lanes. Without the field, all run 64.
    pub wave32: Option<Bits>,
    /// Set in WGP mode. Without the field, that mode always holds.
    pub wgp_mode: Option<Bits>,
    /// How many SGPRs hold arguments at the entry.
    pub user_scalars: Bits,
    /// How many blocks of VGPRs a wave gets, less one.
    pub vector_blocks: Bits,
    /// Set if the program allocates them as it runs.
    pub dynamic_vectors: Option<Bits>,
    /// The bytes of private memory per lane.
    pub private_size: Bits,
    /// Set if there is private memory at all.
    pub private_enabled: Bits,
    /// Set if the stack may grow past that size.
    pub dynamic_stack: Bits,
}

/// How the waves of a SIMD share its VGPRs.
#[derive(Debug, Clone, Copy)]
pub struct RegisterFile {
    /// A descriptor counts blocks of this many.
    pub granule: u16,
    /// The hardware hands out blocks of this many.
    pub allocation: u16,
    /// How many there are in all.
    pub pool: u16,
    /// How many one wave can have.
    pub most: u16,
}
