//! Applies the chosen rules to each site of a unit, and to what they emit, until nothing changes.

use std::cell::{Cell, OnceCell};

use gfxpatch_isa::Instruction;

use super::site::{Origin, Searches};
use super::stream::Stream;
use super::{RuleBook, Site, Verdict};
use crate::analysis::Analysis;
use crate::code::{Function, Kind, within};
use crate::machine::{Reason, Role, Sequence, size_of};
use crate::place::Edits;
use crate::{Patch, Refusal};

/// Rules that go on matching their own output would never finish.
const MOST_STEPS: usize = 1000;

/// Masks over the rules of a [`RuleBook`].
#[derive(Clone, Copy)]
pub struct Selection {
    pub enabled: u128,
    /// The rules whose refusals only go on a list.
    pub allowed: u128,
    pub records_patches: bool,
}

/// What the rules made of some code.
#[derive(Default)]
pub struct Expansion {
    pub edits: Edits,
    /// Each changed site, with the mask of the rules that changed it.
    pub sites: Vec<(u64, u128)>,
    pub refused: Vec<Refusal>,
    pub allowed: Vec<Refusal>,
    pub patches: Vec<Patch>,
}

impl Expansion {
    /// Moves everything out of `later`.
    pub fn append(&mut self, later: &mut Self) {
        self.edits.append(&mut later.edits);
        self.sites.append(&mut later.sites);
        self.refused.append(&mut later.refused);
        self.allowed.append(&mut later.allowed);
        self.patches.append(&mut later.patches);
    }
}

pub struct Expander {
    book: &'static RuleBook,
    selection: Selection,
    stream: Stream,
    searches: Searches,
}

/// The rules that changed a site, and the refusals that were let pass.
#[derive(Default)]
struct Outcome {
    changed_by: u128,
    first: Option<usize>,
    allowed: Vec<(usize, Reason)>,
}

impl Expander {
    pub fn new(book: &'static RuleBook, selection: Selection) -> Self {
        Self { book, selection, stream: Stream::default(), searches: Searches::default() }
    }

    /// Adds the edits of one unit to `out`. With `for_trampolines`, an edit that changes size
    /// relies on nothing outside itself.
    pub fn expand(&mut self, analysis: &Analysis, for_trampolines: bool, out: &mut Expansion) {
        let program = analysis.program;
        for function in analysis.members() {
            let candidates = within(&program.candidates, function.start..function.end, |&at| at);
            let candidates = program.candidates[candidates].iter().copied();
            let has_entry_rule = self.book.at_entry & self.selection.enabled != 0;
            let entry = (has_entry_rule && function.kind == Kind::Kernel).then_some(function.start);
            let mut sequence = Sequence::new(program.machine.isa, function.wave);
            self.stream.forget();
            for address in entry.into_iter().chain(candidates.filter(|&at| Some(at) != entry)) {
                if function.holds_data && !analysis.is_reachable(address) {
                    continue;
                }
                let Some(instruction) = program.decode(function, address) else { continue };
                let site = (function, address, instruction);
                self.expand_site(analysis, site, for_trampolines, &mut sequence, out);
            }
        }
    }

    fn expand_site(
        &mut self,
        analysis: &Analysis,
        (function, address, before): (&Function, u64, Instruction),
        for_trampolines: bool,
        sequence: &mut Sequence,
        out: &mut Expansion,
    ) {
        let (program, rules, old_size) = (analysis.program, self.book.rules, size_of(&before));
        let mut settle = |this: &mut Self, sees_outside| {
            let (end, banks, held) = (address + old_size, OnceCell::new(), Cell::default());
            let searches = &this.searches;
            let origin = Origin { analysis, function, address, end, banks, held, searches };
            this.stream.begin(before, sees_outside);
            let outcome = settle(this.book, this.selection, &mut this.stream, &origin, sequence);
            (outcome, this.stream.settled.iter().map(size_of).sum::<u64>() != old_size)
        };
        let (mut outcome, resized) = settle(self, true);
        if for_trampolines && resized && outcome.is_ok() {
            outcome = settle(self, false).0;
        }
        let refusal = |(rule, reason): (usize, Reason)| {
            program.refusal(function, address, rules[rule].name, reason)
        };
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(refused) => return out.refused.push(refusal(refused)),
        };
        out.allowed.extend(outcome.allowed.into_iter().map(refusal));
        let Some(first) = outcome.first else { return };
        let after = &self.stream.settled;
        if after.len() > 1 || resized {
            open_clause(analysis, function, address, &mut out.edits);
        }
        out.edits.push(address, old_size, after.iter().flat_map(Instruction::words).copied());
        out.sites.push((address, outcome.changed_by));
        if self.selection.records_patches {
            let (function, rule) = (program.name(function), rules[first].name);
            out.patches.push(Patch { function, address, rule, before, after: after.clone() });
        }
        self.stream.commit(address + old_size, !(for_trampolines && resized));
    }
}

/// Runs the rules over the pending instructions. Fails with the index of the rule that refused.
fn settle(
    book: &RuleBook,
    selection: Selection,
    stream: &mut Stream,
    origin: &Origin,
    sequence: &mut Sequence,
) -> Result<Outcome, (usize, Reason)> {
    let mut outcome = Outcome::default();
    let mut is_entry =
        origin.function.kind == Kind::Kernel && origin.address == origin.function.start;
    let mut steps = 0;
    'instructions: while let Some(planned) = stream.pending.pop() {
        let blamed = outcome.first.unwrap_or(0);
        stream.select_banks(planned.banks, origin, sequence).map_err(|reason| (blamed, reason))?;
        let at_entry = if is_entry { book.at_entry } else { 0 };
        let mut rules = ((book.triggered)(&planned.instruction) | at_entry) & selection.enabled;
        let site = Site { planned, is_entry: std::mem::take(&mut is_entry), origin, stream };
        while rules != 0 {
            let index = rules.trailing_zeros() as usize;
            rules &= rules - 1;
            let verdict = (book.rules[index].apply)(&site, sequence);
            let replacement = sequence.items.drain(..);
            match verdict {
                Ok(Verdict::Leave) => {}
                Ok(Verdict::Replace) if steps < MOST_STEPS => {
                    steps += 1;
                    outcome.changed_by |= 1 << index;
                    outcome.first.get_or_insert(index);
                    stream.pending.extend(replacement.rev());
                    continue 'instructions;
                }
                Ok(Verdict::Replace) => {
                    return Err((index, "the rule keeps matching its own output".into()));
                }
                Err(reason) if selection.allowed >> index & 1 == 0 => return Err((index, reason)),
                Err(_) if outcome.allowed.iter().any(|(rule, _)| *rule == index) => {}
                Err(reason) => outcome.allowed.push((index, reason)),
            }
        }
        stream.settled.push(planned.instruction);
    }
    let blamed = outcome.first.unwrap_or(0);
    stream.select_banks(None, origin, sequence).map_err(|reason| (blamed, reason))?;
    Ok(outcome)
}

/// Removes the clause that covers `address`, since an inserted instruction may be illegal in it.
fn open_clause(analysis: &Analysis, function: &Function, address: u64, edits: &mut Edits) {
    /// A clause covers at most this many instructions, and no other role comes between.
    const LONGEST: usize = 64;
    let program = analysis.program;
    let earlier = program.roles_in(function.start..address).iter().rev().take(LONGEST);
    let clause = earlier.into_iter().find_map(|&(at, role)| match role {
        Role::OpensClause(count) => Some((at, count as usize)),
        _ => None,
    });
    let Some((start, count)) = clause.filter(|&(start, _)| !edits.touches(start)) else { return };
    if program.instructions(function, start).take(1 + count).any(|(at, _)| at == address) {
        edits.insert(start, program.machine.no_op);
    }
}
