//! Why a wave stops early.

/// Something that hardware would punish, at once or with a wrong result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A gap in the interpreter, and no fault of the program.
    #[error("the interpreter does not implement {0}")]
    Unimplemented(&'static str),
    /// The PC is outside the object, or at bytes that do not decode.
    #[error("no instruction lies here")]
    NoInstruction,
    /// The instruction is not meant to run.
    #[error("a trap")]
    Trap,
    /// The wave ran for too long.
    #[error("the wave does not end")]
    Endless,
    /// A VGPR past those that the descriptor asks for.
    #[error("v{0} is not allocated")]
    Unallocated(usize),
    /// An address outside LDS or the private segment.
    #[error("the address {0:#x} is out of range")]
    OutOfRange(u32),
    /// A register was used before a wait that it needs.
    #[error("{register} {problem}")]
    Race {
        /// Its name.
        register: String,
        /// What was still under way.
        problem: &'static str,
    },
    /// An erratum of the stepping.
    #[error("erratum: {0}")]
    Erratum(&'static str),
}

/// A fault and its place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("at {address:#x}, `{instruction}`: {fault}")]
pub struct Stop {
    /// The address in the object.
    pub address: u64,
    /// The instruction there.
    pub instruction: String,
    /// What went wrong.
    pub fault: Fault,
}
