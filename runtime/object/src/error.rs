//! What can go wrong.

use std::fmt;
use std::sync::Arc;

/// Why an input was not rewritten, or a rewriter not made. Each displays as one line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is some other kind of file, and holds no GPU code that we know of.
    #[error("not an AMD GPU code object: {0}")]
    NotACodeObject(String),
    /// The input may hold code objects, but is not one itself. See `gfxpatch::container`.
    #[error("{0}, not a single code object")]
    Container(&'static str),
    /// A container contradicts itself or its format.
    #[error("malformed container: {0}")]
    BadContainer(String),
    /// GPU code lies in a kind of file that cannot be written.
    #[error("GPU code in {0}, where it cannot be rewritten")]
    Sealed(&'static str),
    /// A container cannot hold its rewritten objects.
    #[error("no room for the rewritten code: {0}")]
    NoRoom(String),
    /// A container asks for more than the documented limits, the memory or this build allow.
    #[error("beyond the limits: {0}")]
    Limit(String),
    /// The input ends before the data that its headers describe.
    #[error("truncated: the file has {size} bytes, but its headers describe {needed}")]
    Truncated {
        /// The size of the input.
        size: u64,
        /// The least size that would hold what it describes.
        needed: u64,
    },
    /// The input contradicts itself or the ELF format.
    #[error("malformed code object: {0}")]
    Malformed(String),
    /// The input has not been linked, so the targets of its calls and branches are still open.
    #[error("a relocatable object: link it first, with `ld.lld -shared`")]
    Relocatable,
    /// The input is valid, but of a kind that gfxpatch does not handle.
    #[error("unsupported code object: {0}")]
    Unsupported(String),
    /// No spec describes the input's GPU, or its family's cargo feature is off.
    #[error("unknown GPU: no target of this build has the ELF machine number {machine:#04x}")]
    UnknownTarget {
        /// The low byte of the ELF flags.
        machine: u8,
    },
    /// No target has a rule or rule set of this name.
    #[error("unknown rule `{}`; the known names are {}", name.escape_debug(), known.join(", "))]
    UnknownRule {
        /// The name that was asked for.
        name: String,
        /// The names that would have been accepted.
        known: Vec<&'static str>,
    },
    /// Some sites cannot be fixed. All of them are listed, in address order.
    #[error("{}", summarize(.0))]
    Refused(Vec<Refusal>),
    /// A `Verifier` found that an object is not a faithful rewrite of another.
    #[error("not a faithful rewrite: {0}")]
    Unfaithful(Box<Mismatch>),
}

impl Error {
    /// The whole message: a line for each refused site, or else one line.
    pub fn lines(&self) -> Vec<String> {
        match self {
            Self::Refused(sites) => sites.iter().map(|site| format!("refused {site}")).collect(),
            other => vec![other.to_string()],
        }
    }
}

fn summarize(refusals: &[Refusal]) -> String {
    match refusals {
        [] => "refused".to_owned(),
        [only] => format!("refused {only}"),
        [first, ..] => format!("refused {} sites, the first {first}", refusals.len()),
    }
}

impl From<object::read::Error> for Error {
    fn from(error: object::read::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// A site that cannot be fixed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The symbol of the function that holds the site, or else the section's name.
    pub function: Arc<str>,
    /// The site's address in the input.
    pub address: u64,
    /// The instruction, in assembly syntax.
    pub instruction: String,
    /// The rule that refused it. `decode` and `placement` stand for those steps of the engine.
    pub rule: &'static str,
    /// Why.
    pub reason: String,
}

impl Refusal {
    #[doc(hidden)]
    pub fn new(
        function: Arc<str>,
        address: u64,
        instruction: String,
        rule: &'static str,
        reason: String,
    ) -> Self {
        Self { function, address, instruction, rule, reason }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, address, instruction, rule, reason } = self;
        let function = function.escape_debug();
        write!(formatter, "at {address:#x} in {function}: `{instruction}`: {rule}: {reason}")
    }
}

/// The first thing that keeps a new object from being a faithful rewrite of an old one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The symbol of the function that it concerns, or else the section's name.
    pub function: Option<Arc<str>>,
    /// The address in the old object.
    pub old_address: Option<u64>,
    /// The address in the new one.
    pub new_address: Option<u64>,
    /// What differs.
    pub what: String,
}

impl Mismatch {
    #[doc(hidden)]
    pub fn of_file(what: impl Into<String>) -> Self {
        Self { function: None, old_address: None, new_address: None, what: what.into() }
    }

    #[doc(hidden)]
    pub fn at(self, function: Option<Arc<str>>, old: Option<u64>, new: Option<u64>) -> Self {
        Self { function, old_address: old, new_address: new, ..self }
    }
}

impl From<Mismatch> for Error {
    fn from(mismatch: Mismatch) -> Self {
        Self::Unfaithful(Box::new(mismatch))
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = [
            self.function.as_ref().map(|name| format!("in {}", name.escape_debug())),
            self.old_address.map(|address| format!("old {address:#x}")),
            self.new_address.map(|address| format!("new {address:#x}")),
        ];
        let place = Vec::from_iter(place.into_iter().flatten()).join(", ");
        write!(formatter, "{place}{}{}", if place.is_empty() { "" } else { ": " }, self.what)
    }
}
