//! Records the windows that an instruction finds open, and runs their cures.

use gfxpatch_isa::{Access, File, Instruction, Register, Value};
use gfxpatch_targets::machine::{Banks, Reason, Sequence};
use gfxpatch_targets::operands::{Fields, Placed, is_vector, number};
use gfxpatch_targets::timing::{Cure, Place};

use super::calls::CALLEE;
use super::cells::register_of;
use super::dataflow::Dataflow;
use super::split::split;
use super::state::OUTSIDE;
use super::steps::Step;
use super::survey::{Found, Remedy};
use super::tracker::Conflict;
use crate::analysis::Analysis;

/// How many cures one instruction can need, with those that the cures need.
const MOST_CURES: usize = 32;

/// What has become of an instruction that found a window open.
#[derive(PartialEq)]
pub(super) enum After {
    /// Nothing has run.
    Left,
    /// A cure has run before it, after which the window must be asked again.
    Preceded,
    /// Other instructions have run in its place.
    Replaced,
}

impl Dataflow {
    /// Runs one step, after the cures that it needs. It is left out if they replace it.
    #[inline(always)]
    pub(super) fn advance(
        &mut self,
        site: &mut Site,
        step: &Step,
        decode: &dyn Fn() -> Option<Instruction>,
    ) -> After {
        self.tracker.wait(self.pool.waits(step));
        let watched = self.tracker.watched(&self.pool, step);
        let suspects =
            if watched == 0 { 0 } else { self.tracker.suspects(&self.pool, step, watched) };
        if suspects != 0 && self.meet(site, step, [watched, suspects], decode) == After::Replaced {
            return After::Replaced;
        }
        self.tracker.issue(&self.pool, step, site.index);
        After::Left
    }

    /// Records each of the `watched` windows that `step` finds open, and runs its cure. As
    /// long as no cure has run, only the `suspects` can be.
    #[inline(never)]
    fn meet(
        &mut self,
        site: &mut Site,
        step: &Step,
        [watched, suspects]: [u64; 2],
        decode: &dyn Fn() -> Option<Instruction>,
    ) -> After {
        let names = |codes: &[u8]| {
            let mut operands = decode().into_iter().flat_map(|found| found.operands());
            operands
                .any(|found| matches!(found.value, Value::Special(code) if codes.contains(&code)))
        };
        let mut left = suspects;
        while left != 0 {
            let window = left.trailing_zeros() as usize;
            left &= left - 1;
            while let Some(conflict) = self.tracker.conflict(window, &self.pool, step, names) {
                if !self.passes_guard(window, site.analysis, step, decode) {
                    break;
                }
                let Some(conflict) = self.confirm(site, step, conflict) else { break };
                match self.cure(site, step, conflict, decode()) {
                    After::Left => break,
                    // A cure may open the later windows on other registers.
                    After::Preceded => left = watched & u64::MAX << window << 1,
                    After::Replaced => return After::Replaced,
                }
            }
        }
        After::Left
    }

    /// A guard that cannot be decided holds.
    fn passes_guard(
        &self,
        window: usize,
        analysis: &Analysis,
        step: &Step,
        decode: &dyn Fn() -> Option<Instruction>,
    ) -> bool {
        let Some(guard) = self.timing.windows[window].guard else { return true };
        let banks = analysis.banks_at(step.address);
        decode().is_none_or(|second| {
            let may_be_last = &|operand| analysis.may_be_last_vgpr(second.wave(), banks, operand);
            guard(&Placed { fields: Fields::in_banks(&second, banks), may_be_last }) != Ok(false)
        })
    }

    /// Records a conflict, and runs its cure.
    #[cold]
    fn cure(
        &mut self,
        site: &mut Site,
        step: &Step,
        conflict: Conflict,
        instruction: Option<Instruction>,
    ) -> After {
        let source = conflict.source.and_then(|source| self.steps.get(source as usize));
        let banks = site.analysis.banks_at(step.address);
        site.cures += 1;
        let remedy = match instruction.filter(|_| site.cures <= MOST_CURES) {
            Some(instruction) => self.spell(conflict, step, &instruction, banks),
            None => Err("each cure calls for another".into()),
        };
        let remedy = remedy.unwrap_or_else(Remedy::None);
        let window = &self.timing.windows[conflict.window];
        let (address, other) = match source {
            Some(first) if window.cure_at == Place::BeforeFirst => {
                (first.address, Some(step.address))
            }
            _ => (step.address, source.map(|source| source.address)),
        };
        let found = Found {
            rule: window.rule,
            address,
            other,
            is_across_call: matches!(conflict.source, Some(OUTSIDE | CALLEE)),
            register: register_of(conflict.cell),
            is_vague: step.is_vague || source.is_some_and(|source| source.is_vague),
            is_tied: self.is_tied(site.index as usize),
            remedy,
        };
        if !self.assumes_cures {
            let others = self.tracker.met.iter().filter(|&&cell| cell != conflict.cell);
            let again = |&cell| Found { register: register_of(cell), ..found.clone() };
            site.found.extend(others.map(again));
        }
        let (items, after) = match &found.remedy {
            Remedy::Insert(items) if self.assumes_cures => (&items[..], After::Preceded),
            Remedy::Replace(items) if self.assumes_cures => (&items[..], After::Replaced),
            _ => (&[][..], After::Left),
        };
        if window.cure_at == Place::BeforeFirst {
            self.tracker.close(1 << conflict.window);
        }
        for planned in items {
            // A cure is an instruction like any other, and may itself have to wait.
            let banks = banks.overlaid(planned.banks.unwrap_or(Banks::OPEN));
            let step = self.pool.add(step.address, &planned.instruction, banks);
            self.advance(site, &step, &|| Some(planned.instruction));
        }
        site.found.push(found);
        after
    }

    /// Whether a trampoline for this step, or for the one before it, would part an instruction from
    /// a cure that must follow it directly.
    fn is_tied(&self, index: usize) -> bool {
        let ties = self.pool.masks.tying;
        let near = &self.steps[index.saturating_sub(2)..=index];
        near.iter().any(|step| self.pool.behaviour(step).opens & ties & self.tracker.enabled != 0)
    }

    /// The instructions that close the window.
    fn spell(
        &self,
        conflict: Conflict,
        step: &Step,
        second: &Instruction,
        banks: Banks,
    ) -> Result<Remedy, Reason> {
        let (timing, mut out) = (self.timing, Sequence::new(self.timing.isa, second.wave()));
        let window = &timing.windows[conflict.window];
        let limit = window.limits.first();
        match window.cure {
            Cure::None => return Err("no inserted instruction cures this".into()),
            Cure::Split => return split(timing, second, self.pool.uses(step)).map(Remedy::Replace),
            Cure::Wait(counter) => {
                let is_queued =
                    limit.is_some_and(|it| timing.clocks[it.clock].counter == Some(counter));
                let count = if is_queued { conflict.age.saturating_sub(1) } else { 0 };
                (timing.counters[counter].wait)(count.into(), &mut out)?;
            }
            Cure::Insert(template) => {
                let lacking = limit.map_or(0, |limit| limit.count.saturating_sub(conflict.age));
                template(lacking.into(), first_vgpr_source(second, banks), &mut out)?;
            }
        }
        Ok(Remedy::Insert(out.items))
    }
}

/// The instruction of the input before which cures are being put.
pub(super) struct Site<'s> {
    pub analysis: &'s Analysis<'s>,
    pub block: usize,
    pub index: u32,
    pub found: &'s mut Vec<Found>,
    pub cures: usize,
}

/// By its physical number. It is off if there is none, or its bank is not known.
fn first_vgpr_source(instruction: &Instruction, banks: Banks) -> Value {
    let mut sources = instruction.operands().skip(1).filter(|found| found.access != Access::Write);
    let first = sources.find(|source| is_vector(source.value));
    let number = first.and_then(|it| Some(number(it.value) as u16 + banks.first_vgpr(it.bank)?));
    number.map_or(Value::Off, |number| Value::Register(Register::new(File::Vector, number, 1)))
}
