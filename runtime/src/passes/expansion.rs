//! What the passes are asked to do, and what they give back.

use gfxpatch_targets::Target;
use gfxpatch_targets::rules::RuleSet;

use crate::ir::Edits;
use crate::{Patch, Refusal};

/// Masks over the rules of an instruction set.
#[derive(Clone, Copy)]
pub struct Selection {
    pub enabled: u128,
    /// The rules whose refusals only go on a list.
    pub allowed: u128,
    pub records_patches: bool,
    /// Whether no patch may save registers in private memory.
    pub forbids_spills: bool,
}

impl Selection {
    /// The metadata keys of the sets that run whole, with their text.
    pub fn tags(self, target: &Target) -> Vec<(&'static str, &'static str)> {
        self.whole_sets(target).filter_map(|set| set.tag).collect()
    }

    pub fn whole_sets(self, target: &Target) -> impl Iterator<Item = &'static RuleSet> {
        target.rule_sets().iter().copied().filter(move |set| set.mask & !self.enabled == 0)
    }
}

/// What the rules made of some code. Only the edits are in address order.
#[derive(Default)]
pub struct Expansion {
    pub edits: Edits,
    /// Each changed site, with the mask of the rules that changed it.
    pub sites: Vec<(u64, u128)>,
    /// The kernels whose prefetch size is to be exact, with the rule that asks for it.
    pub fit_prefetch: Vec<(u64, usize)>,
    pub refused: Vec<Refusal>,
    pub allowed: Vec<Refusal>,
    pub patches: Vec<Patch>,
}

impl Expansion {
    /// Moves everything out of `later`.
    pub fn append(&mut self, later: &mut Self) {
        self.edits.append(&mut later.edits);
        self.sites.append(&mut later.sites);
        self.fit_prefetch.append(&mut later.fit_prefetch);
        self.refused.append(&mut later.refused);
        self.allowed.append(&mut later.allowed);
        self.patches.append(&mut later.patches);
    }
}
