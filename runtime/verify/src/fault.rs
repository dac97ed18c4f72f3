//! Why an output is rejected.

/// The first thing that is wrong with an output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// The demand that it breaks.
    pub kind: Kind,
    /// The address in the old object.
    pub old: Option<u64>,
    /// The address in the new one.
    pub new: Option<u64>,
    /// What is wrong, as part of a sentence.
    pub what: String,
}

/// The demands on an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Both files can be read.
    File,
    /// The old instructions are where the claim says.
    Claim,
    /// Each jump, call and address means what it meant.
    Address,
    /// Nothing that may be loaded has changed.
    Data,
    /// No trigger is left in anything that may run.
    Trigger,
    /// Each register that a patch writes is dead or restored.
    Clobber,
    /// Each register and spill slot of a patch is allocated.
    Allocation,
    /// Each new instruction is legal.
    Legality,
    /// The workgroup still fits.
    Workgroup,
}

impl Kind {
    pub(crate) fn at(
        self,
        old: impl Into<Option<u64>>,
        new: impl Into<Option<u64>>,
        what: impl Into<String>,
    ) -> Fault {
        Fault { kind: self, old: old.into(), new: new.into(), what: what.into() }
    }
}

impl From<object::Error> for Fault {
    fn from(error: object::Error) -> Self {
        Kind::File.at(None, None, error.to_string())
    }
}
