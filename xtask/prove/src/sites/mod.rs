//! A generator of random sites for each rule.

mod lds;
mod multicast;
mod scalar;

use anyhow::Result;

use crate::draft::Draft;
use crate::wave::{Stepping, Wave};

/// A rule to prove.
pub struct Subject {
    /// The name of the rule.
    pub name: &'static str,
    /// Rules compose, so a site is rewritten with the whole of this set.
    pub(crate) set: &'static str,
    /// What the output runs on.
    pub(crate) stepping: Stepping,
    pub(crate) generate: fn(&mut Draft),
    pub(crate) sweep: Option<Sweep>,
    /// A demand on the output that no stepping models.
    pub(crate) check_trace: fn(&Wave) -> Result<()>,
}

/// Cases that together cover a list of inputs.
#[derive(Clone, Copy)]
pub(crate) struct Sweep {
    pub cases: usize,
    pub generate: fn(&mut Draft, usize),
}

impl Subject {
    /// The subject of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        SUBJECTS.iter().find(|subject| subject.name.eq_ignore_ascii_case(name))
    }
}

const fn on_a0(name: &'static str, generate: fn(&mut Draft)) -> Subject {
    let (set, stepping) = ("b0-to-a0", Stepping::A0);
    Subject { name, set, stepping, generate, sweep: None, check_trace: |_| Ok(()) }
}

/// Every rule that has a patch.
pub static SUBJECTS: &[Subject] = &[
    on_a0("ds2", lds::two_addresses),
    on_a0("tensor", multicast::tensor),
    on_a0("clause", scalar::clause),
    on_a0("setreg", scalar::mode_write),
];
