//! What the passes are asked to do, and what they give back.

use gfxpatch_targets::Target;
use gfxpatch_targets::rules::{RuleBook, RuleSet};

use crate::ir::Edits;
use crate::{Patch, Refusal};

/// The rules of an instruction set, and masks over them.
#[derive(Clone, Copy)]
pub struct Selection {
    pub book: &'static RuleBook,
    pub enabled: u128,
    /// The rules whose refusals only go on a list.
    pub allowed: u128,
    pub records_patches: bool,
    /// Whether no patch may save registers in private memory.
    pub forbids_spills: bool,
}

impl Selection {
    pub fn adds_prologues(self) -> bool {
        self.book.at_entry & self.enabled != 0
    }

    /// Whether a word that does not decode could hide a site.
    pub fn changes_code(self) -> bool {
        self.book.changes_code & self.enabled != 0
    }

    pub fn allows(self, rule: usize) -> bool {
        self.allowed >> rule & 1 == 1
    }

    /// The metadata keys of the sets that run whole, with their text.
    pub fn tags(self, target: &Target) -> Vec<(&'static str, &'static str)> {
        self.whole_sets(target).filter_map(|set| set.tag).collect()
    }

    pub fn whole_sets(self, target: &Target) -> impl Iterator<Item = &'static RuleSet> {
        target.rule_sets().iter().copied().filter(move |set| set.mask & !self.enabled == 0)
    }
}

/// What the rules made of one function group.
#[derive(Default)]
pub struct Expansion {
    pub edits: Edits,
    pub log: Log,
}

/// What they have to say besides their edits. Only `fit_prefetch` is in address order.
#[derive(Default)]
pub struct Log {
    /// Each changed site, with the mask of the rules that changed it.
    pub sites: Vec<(u64, u128)>,
    /// The kernels whose prefetch size is to be exact, with the rule that asks for it.
    pub fit_prefetch: Vec<(u64, usize)>,
    pub refused: Vec<Refusal>,
    pub allowed: Vec<Refusal>,
    pub patches: Vec<Patch>,
}

impl Log {
    pub fn append(&mut self, later: Self) {
        // Many objects are one large kernel.
        if self.sites.is_empty() {
            self.sites = later.sites
        } else {
            self.sites.extend(later.sites)
        }
        self.fit_prefetch.extend(later.fit_prefetch);
        self.refused.extend(later.refused);
        self.allowed.extend(later.allowed);
        self.patches.extend(later.patches);
    }
}

/// The indexes of the rules in a mask.
#[inline]
pub fn rules_in(mask: u128) -> impl Iterator<Item = usize> {
    let masks = std::iter::successors(Some(mask), |mask| Some(mask & mask.wrapping_sub(1)));
    masks.take_while(|&mask| mask != 0).map(|mask| mask.trailing_zeros() as usize)
}
