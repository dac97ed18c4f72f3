//! The dataflow over one unit of code.

use std::ops::Range;

use gfxpatch_isa::{Access, File, Instruction, Register, Value};

use super::state::{self, OUTSIDE, State};
use super::steps::{Pool, Step, cell, register_of};
use super::timing::{Calls, Cure, Timing, mask_of, members};
use super::tracker::{Conflict, Tracker};
use crate::analysis::Analysis;
use crate::machine::{Banks, Planned, Reason, Role, Sequence};

/// How many times over the dataflow may read a unit. Compiled code settles in two or three.
const MOST_PASSES: usize = 64;
/// How many cures one instruction can need, with those that the cures need.
const MOST_CURES: usize = 32;

/// An instruction that comes too soon after another, or is illegal where it stands.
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
    pub remedy: Remedy,
}

pub enum Remedy {
    /// These go before the instruction.
    Insert(Vec<Planned>),
    /// The instruction gives way to a no-op.
    Remove,
    None(Reason),
}

/// What a unit holds.
#[derive(Default)]
pub struct Survey {
    /// In address order, and at one address in the order of their cures.
    pub found: Vec<Found>,
    /// Where the dataflow could not go on, and why.
    pub undecided: Vec<(u64, &'static str)>,
    /// How many instructions can be reached.
    pub instructions: usize,
    /// The highest vector register that one of them names, and that instruction.
    pub highest_vector: Option<(u16, u64)>,
}

/// Keeps its buffers from one unit to the next.
pub struct Finder {
    timing: &'static Timing,
    rules: u128,
    /// Whether each cure counts as made, so that one missing wait is found once. If not, it is
    /// found for every instruction and register that lacks it.
    pub assumes_cures: bool,
    pool: Pool,
    tracker: Tracker,
    steps: Vec<Step>,
    /// The steps of each block.
    blocks: Vec<Range<usize>>,
}

impl Finder {
    /// `None` if none of the `rules` has a window or a clause.
    pub fn new(timing: Option<&'static Timing>, rules: u128) -> Option<Self> {
        let timing = timing?;
        let own = timing.windows.iter().map(|window| window.rule);
        let own = own.chain(timing.clause.iter().map(|clause| clause.rule));
        let rules = rules & own.fold(0, |mask, rule| mask | 1 << rule);
        (rules != 0).then(|| Self {
            timing,
            rules,
            assumes_cures: true,
            pool: Pool::new(timing),
            tracker: Tracker::new(timing),
            steps: Vec::new(),
            blocks: Vec::new(),
        })
    }

    /// The rule that answers for code which cannot be decided.
    pub fn first_rule(&self) -> usize {
        self.rules.trailing_zeros() as usize
    }

    pub fn survey(&mut self, analysis: &Analysis) -> Survey {
        let (timing, graph) = (self.timing, analysis.graph());
        self.read(analysis);
        let enabled = self.tracker.enabled;
        let at_entry = state::by_convention(timing, enabled, |calls| {
            matches!(calls, Calls::CalleeWaits | Calls::Unknown)
        });
        let after_call = state::by_convention(timing, enabled, |calls| calls == Calls::Unknown);
        let kept = mask_of(timing.windows, |window| window.calls == Calls::Kept);
        let entries = analysis.entries().map(|(address, is_kernel)| {
            let is_called = !is_kernel && analysis.function_at(address).start == address;
            (graph.block_at(address), if is_called { at_entry.clone() } else { State::default() })
        });
        let mut by_block = std::collections::BTreeMap::new();
        let mut budget = Some(MOST_PASSES * (self.steps.len() + graph.blocks.len()));
        let transfer = |block: usize, before: State| {
            budget = budget.and_then(|left| left.checked_sub(self.blocks[block].len() + 1));
            if budget.is_none() {
                return Default::default();
            }
            // The last visit has the final state, so what it finds stands.
            match self.run(analysis, block, &before) {
                found if found.is_empty() => by_block.remove(&block),
                found => by_block.insert(block, found),
            };
            let after = self.tracker.save();
            if !graph.blocks[block].control.is_some_and(|control| control.is_call()) {
                return [after.clone(), after];
            }
            self.tracker.close(!kept);
            [state::join(after_call.clone(), self.tracker.save()), after]
        };
        let states = graph.forward(entries, transfer, state::join);

        let mut survey =
            Survey { found: by_block.into_values().flatten().collect(), ..Survey::default() };
        if budget.is_none() {
            survey.undecided.push((analysis.unit.start, "its branches are too tangled to follow"));
        }
        if analysis.has_computed_jump() {
            let jumps = analysis.program.controls_in(analysis.unit.range()).iter();
            let mut open = jumps.filter(|jump| jump.is_open_jump());
            let reason = "the function has a computed jump, and the paths through it are not known";
            survey.undecided.extend(open.next().map(|jump| (jump.address, reason)));
        }
        for block in (0..states.len()).filter(|&block| states[block].is_some()) {
            self.sum_up(analysis, block, &mut survey);
        }
        survey.found.sort_by_key(|found| found.address);
        survey
    }

    /// Decodes the unit, and chooses the windows that can matter in it.
    fn read(&mut self, analysis: &Analysis) {
        self.pool.clear();
        self.steps.clear();
        self.blocks.clear();
        let (mut opened, mut watched) = (0, 0);
        for block in &analysis.graph().blocks {
            let first = self.steps.len();
            for (address, instruction, banks) in analysis.with_banks(block) {
                let step = self.pool.add(address, &instruction, banks);
                opened |= self.pool.behaviour(&step).opens;
                watched |= self.pool.behaviour(&step).watches;
                self.steps.push(step);
            }
            if let Some(last) = self.steps[first..].last_mut() {
                last.leaves = block.leaves();
            }
            self.blocks.push(first..self.steps.len());
        }
        let windows = self.timing.windows;
        let mut possible = 0;
        for (index, window) in windows.iter().enumerate() {
            let has_wave = |wave| analysis.members().iter().any(|member| member.wave == wave);
            let is_possible = self.rules >> window.rule & 1 == 1
                && window.wave.is_none_or(has_wave)
                && window.during.or(window.only_held_by).is_none_or(|it| possible >> it & 1 == 1)
                && (opened >> index & 1 == 1
                    || window.first.is_none()
                    || matches!(window.calls, Calls::CalleeWaits | Calls::Unknown));
            possible |= u64::from(is_possible) << index;
        }
        let needed = members(possible & watched)
            .filter_map(|index| windows[index].during.or(windows[index].only_held_by));
        self.tracker.enabled = needed.fold(possible & watched, |all, index| all | 1 << index);
    }

    fn run(&mut self, analysis: &Analysis, block: usize, before: &State) -> Vec<Found> {
        let mut found = Vec::new();
        self.tracker.load(before);
        for index in self.blocks[block].clone() {
            let step = self.steps[index];
            self.tracker.wait(self.pool.waits(&step));
            let watched = self.tracker.watched(self.pool.behaviour(&step));
            if watched != 0 {
                let decode =
                    || analysis.program.decode(analysis.function_at(step.address), step.address);
                let mut site = Site { analysis, index: index as u32, found: &mut found, cures: 0 };
                self.meet(&mut site, &step, watched, &decode);
            }
            self.tracker.issue(&self.pool, &step, index as u32);
        }
        found
    }

    /// Records each of the `watched` windows that `step` finds open, and runs its cure.
    #[inline]
    fn meet(
        &mut self,
        site: &mut Site,
        step: &Step,
        watched: u64,
        decode: &dyn Fn() -> Option<Instruction>,
    ) {
        let names = |codes: &[u8]| {
            let mut operands = decode().into_iter().flat_map(|found| found.operands());
            operands
                .any(|found| matches!(found.value, Value::Special(code) if codes.contains(&code)))
        };
        for window in members(watched) {
            while let Some(conflict) = self.tracker.conflict(window, &self.pool, step, names) {
                if !self.cure(site, step, conflict, decode()) {
                    break;
                }
            }
        }
    }

    /// Records a conflict. True if its cure has run, after which the window must be asked again.
    #[cold]
    fn cure(
        &mut self,
        site: &mut Site,
        step: &Step,
        conflict: Conflict,
        instruction: Option<Instruction>,
    ) -> bool {
        let source = conflict.source.and_then(|source| self.steps.get(source as usize));
        let banks = site.analysis.banks_at(step.address);
        site.cures += 1;
        let cure = match instruction.filter(|_| site.cures <= MOST_CURES) {
            Some(instruction) => self.spell(conflict, &instruction, banks),
            None => Err("each cure calls for another".into()),
        };
        let mut found = Found {
            rule: self.timing.windows[conflict.window].rule,
            address: step.address,
            other: source.map(|source| source.address),
            is_across_call: conflict.source == Some(OUTSIDE),
            register: register_of(conflict.cell),
            is_vague: step.is_vague || source.is_some_and(|source| source.is_vague),
            remedy: Remedy::Remove,
        };
        if !self.assumes_cures {
            let others = self.tracker.met.iter().filter(|&&cell| cell != conflict.cell);
            let remedy = || cure.clone().map_or_else(Remedy::None, Remedy::Insert);
            site.found.extend(others.map(|&cell| Found {
                register: register_of(cell),
                remedy: remedy(),
                ..found
            }));
        }
        let runs = self.assumes_cures && cure.is_ok();
        for planned in cure.iter().flatten().filter(|_| runs) {
            // A cure is an instruction like any other, and may itself have to wait.
            let banks = banks.overlaid(planned.banks.unwrap_or(Banks::OPEN));
            let step = self.pool.add(step.address, &planned.instruction, banks);
            self.tracker.wait(self.pool.waits(&step));
            let watched = self.tracker.watched(self.pool.behaviour(&step));
            self.meet(site, &step, watched, &|| Some(planned.instruction));
            self.tracker.issue(&self.pool, &step, site.index);
        }
        found.remedy = cure.map_or_else(Remedy::None, Remedy::Insert);
        site.found.push(found);
        runs
    }

    /// The instructions that close the window.
    fn spell(
        &self,
        conflict: Conflict,
        second: &Instruction,
        banks: Banks,
    ) -> Result<Vec<Planned>, Reason> {
        let (timing, mut out) = (self.timing, Sequence::new(self.timing.isa, second.wave()));
        let window = &timing.windows[conflict.window];
        let limit = window.limits.first();
        match window.cure {
            Cure::None => return Err("no inserted instruction cures this".into()),
            Cure::Wait(counter) => {
                let is_queued =
                    limit.is_some_and(|it| timing.clocks[it.clock].counter == Some(counter));
                let count = if is_queued { conflict.age.saturating_sub(1) } else { 0 };
                (timing.counters[counter].wait)(count.into(), &mut out)?;
            }
            Cure::Insert(template) => {
                let lacking = limit.map_or(0, |limit| limit.count.saturating_sub(conflict.age));
                template(lacking.into(), first_vector_source(second, banks), &mut out)?;
            }
        }
        Ok(out.items)
    }

    /// Adds what does not depend on the path, for a block that can be reached.
    fn sum_up(&self, analysis: &Analysis, block: usize, survey: &mut Survey) {
        let steps = &self.steps[self.blocks[block].clone()];
        survey.instructions += steps.len();
        for step in steps.iter().filter(|step| !step.is_vague) {
            let end = self.pool.uses(step).iter().map(|used| used.cells().end).max();
            let last = end.and_then(|end| end.checked_sub(cell::VECTORS + 1));
            if last > survey.highest_vector.map(|highest| highest.0) {
                survey.highest_vector = last.map(|last| (last, step.address));
            }
        }
        let clause = self.timing.clause.as_ref().filter(|it| self.rules >> it.rule & 1 == 1);
        let (Some(clause), Some(first), Some(last)) = (clause, steps.first(), steps.last()) else {
            return;
        };
        for &(address, role) in analysis.program.roles_in(first.address..last.address + 1) {
            let Role::OpensClause(count) = role else { continue };
            let later =
                self.blocks[block].start + steps.partition_point(|it| it.address <= address);
            let members = &self.steps[later..self.steps.len().min(later + count as usize)];
            survey.found.extend(clause.intruder(&self.pool, members).map(|position| Found {
                rule: clause.rule,
                address,
                other: Some(members[position].address),
                is_across_call: false,
                register: None,
                is_vague: false,
                remedy: Remedy::Remove,
            }));
        }
    }
}

/// The instruction of the input before which cures are being put.
struct Site<'s> {
    analysis: &'s Analysis<'s>,
    index: u32,
    found: &'s mut Vec<Found>,
    cures: usize,
}

/// By its physical number. It is off if there is none, or its bank is not known.
fn first_vector_source(instruction: &Instruction, banks: Banks) -> Value {
    let mut sources = instruction.operands().skip(1).filter(|found| found.access != Access::Write);
    let register =
        sources.find_map(|source| match source.value {
            Value::Register(register) if register.file == File::Vector => {
                let bank = source.bank.map_or(Some(0), |slot| banks.get(slot));
                Some(bank.map(|bank| {
                    Register::new(File::Vector, register.index + bank * Banks::SIZE, 1)
                }))
            }
            _ => None,
        });
    register.flatten().map_or(Value::Off, Value::Register)
}
