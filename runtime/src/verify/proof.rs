//! What a verification gives, and why one fails.

use std::sync::Arc;

use gfxpatch_isa::Instruction;

use crate::{Refusal, Target};

/// A rewrite that has been verified.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Proof {
    /// The processor that the objects are for.
    pub target: &'static Target,
    /// The rule sets that it was verified against. Single rules are not listed.
    pub rule_sets: Vec<&'static str>,
    /// How many kernels and other functions were walked.
    pub functions: usize,
    /// How many sites were found replaced.
    pub sites: usize,
    /// Sites that are still there, because [`Verifier::allow`] named their rule.
    ///
    /// [`Verifier::allow`]: crate::Verifier::allow
    pub allowed: Vec<Refusal>,
    /// Every change in the old address order, if [`Verifier::record_changes`] asked for them.
    /// Branches and addresses that only follow their targets are left out.
    ///
    /// [`Verifier::record_changes`]: crate::Verifier::record_changes
    pub changes: Vec<Change>,
}

impl Proof {
    pub(super) fn new(target: &'static Target) -> Self {
        let (rule_sets, allowed, changes) = Default::default();
        Self { target, rule_sets, functions: 0, sites: 0, allowed, changes }
    }
}

/// A place where the new object differs from the old one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Change {
    /// The symbol of the function, or else the section's name. It is text from the input, so
    /// escape it before it reaches a terminal.
    pub function: Arc<str>,
    /// The address in the old object.
    pub old_address: u64,
    /// Where [`after`](Self::after) lies in the new one.
    pub new_address: u64,
    /// The rules that asked for it. None did if layout made it.
    pub rules: Vec<&'static str>,
    /// What is done, unless an instruction is simply replaced where it stands.
    pub note: Option<String>,
    /// The instruction that stood there, if any.
    pub before: Option<Instruction>,
    /// The instructions that run in its place.
    pub after: Vec<Instruction>,
}
