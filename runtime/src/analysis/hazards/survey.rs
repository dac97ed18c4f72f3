//! What the dataflow finds in one group of code.

use std::collections::BTreeMap;

use gfxpatch_isa::{Instruction, Register};
use gfxpatch_targets::machine::{Planned, Reason};

/// An instruction that comes too soon after another, or is illegal where it stands.
#[derive(Clone, Default)]
pub struct Found {
    pub rule: usize,
    pub address: u64,
    /// The other instruction. `None` if there is none, or if it lies outside the function.
    pub other: Option<u64>,
    /// Whether it does lie outside.
    pub is_across_call: bool,
    pub register: Option<Register>,
    /// Whether it depends on an index or a bank that is not known.
    pub is_vague: bool,
    /// Whether the cure cannot go into a trampoline, since no branch may come near it.
    pub is_tied: bool,
    pub remedy: Remedy,
}

#[derive(Clone, Default)]
pub enum Remedy {
    /// These go before the instruction.
    Insert(Vec<Planned>),
    /// These take its place.
    Replace(Vec<Planned>),
    /// The instruction gives way to a no-op.
    #[default]
    Remove,
    None(Reason),
}

/// What a group holds.
#[derive(Default)]
pub struct Survey {
    /// In address order, and at one address in the order of their cures.
    pub found: Vec<Found>,
    /// Where the dataflow could not go on, and why.
    pub undecided: Vec<(u64, &'static str)>,
    /// How many instructions can be reached.
    pub instructions: usize,
    /// For each block that names a VGPR, the highest, and the instruction that names it.
    pub highest_vgprs: Vec<(u16, u64)>,
}

impl Remedy {
    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        let items = if let Self::Insert(items) = self { &items[..] } else { &[] };
        items.iter().map(|item| item.instruction)
    }

    pub(super) fn replaces(&self) -> bool {
        matches!(self, Self::Replace(_) | Self::Remove)
    }
}

/// Adds what was found in one copy of a block, less what another copy has given already.
pub(super) fn merge(all: &mut BTreeMap<u64, Vec<Found>>, found: Vec<Found>) {
    let mut unmatched = BTreeMap::new();
    for new in found {
        let known = all.entry(new.address).or_default();
        let earlier =
            unmatched.entry(new.address).or_insert_with(|| Vec::from_iter(0..known.len()));
        let is_same = |&index: &usize| {
            let old: &Found = &known[index];
            old.remedy.replaces() && new.remedy.replaces()
                || (old.rule, old.register) == (new.rule, new.register)
                    && old.remedy.instructions().eq(new.remedy.instructions())
        };
        match earlier.iter().position(is_same) {
            Some(position) => _ = earlier.remove(position),
            None => known.push(new),
        }
    }
}
