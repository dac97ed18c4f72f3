//! A generator of random sites for each rule.

mod conversions;
mod entry;
mod lds;
mod matrix;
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

/// Every rule whose patch does more than space instructions that the interpreter lacks.
pub static SUBJECTS: &[Subject] = &[
    on_a0("ds2", lds::two_addresses),
    on_a0("addtid", lds::address_by_lane),
    on_a0("tensor", multicast::tensor),
    on_a0("cluster", multicast::cluster),
    on_a0("clause", scalar::clause),
    on_a0("isfirst", scalar::first_at_barrier),
    Subject { sweep: Some(conversions::PACK_SWEEP), ..on_a0("e5m3-pk", conversions::pack) },
    Subject { sweep: Some(conversions::ROUND_SWEEP), ..on_a0("e5m3-sr", conversions::round) },
    Subject { sweep: Some(conversions::WIDEN_SWEEP), ..on_a0("e5m3-up", conversions::widen) },
    on_a0("src2", matrix::scaled),
    on_a0("wrap", matrix::bare),
    on_a0("k128-f32", |draft| matrix::deep(draft, "f32")),
    on_a0("k128-f16", |draft| matrix::deep(draft, "f16")),
    on_a0("m32", matrix::tall),
    on_a0("iu8", matrix::integer),
    on_a0("wmma-wait", matrix::chain),
    on_a0("setreg", scalar::mode_write),
    on_a0("flatbase", scalar::flat_base),
    on_a0("add-pc", scalar::offset_jump),
    on_a0("monitor-sleep", scalar::sleep),
    Subject {
        set: "b0-strict",
        stepping: Stepping::StrictB0,
        ..on_a0("tensor-b0", multicast::tensor_in_any_cluster)
    },
    Subject {
        set: "entry",
        stepping: Stepping::B0,
        check_trace: entry::check_prologue,
        ..on_a0("entry", entry::kernel_head)
    },
];
