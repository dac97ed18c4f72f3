//! Gives a replacement its scratch registers, and saves live ones when none is free.

use gfxpatch_isa::{File, Register, Value};
use gfxpatch_targets::machine::{
    Planned, Reason, Sequence, SgprSet, Transfers, VgprSet, WORD, for_each_vector,
};
use gfxpatch_targets::rules::Need;

use super::origin::{Held, Origin, Reliance};
use crate::analysis::{Lanes, Scratch, span};
use crate::ir::Demand;

const NO_SPILLS: &str = "only a spill to private memory would free any, and spills are turned off";
const UNKNOWN_BANKS: &str = "the VGPRs that it names differ from path to path, or are not known";

/// The scratch registers of one replacement, in the making.
pub struct ScratchRequest<'s> {
    origin: &'s Origin<'s>,
    /// The instruction that is replaced, and the SGPRs that are live after it.
    planned: &'s Planned,
    live_later: &'s dyn Fn() -> SgprSet,
    held: Held,
    may_save: bool,
    may_spill: bool,
    saving: Saving,
}

/// What must come before and after the replacement.
#[derive(Default)]
struct Saving {
    needs_drain: bool,
    /// Whether it holds a VGPR that the program also uses.
    shares_vgprs: bool,
    /// Live SGPRs, each with the VGPR and the lane in which its value waits.
    parked: Vec<(Value, Value, i64)>,
    /// Live VGPRs, each with its offset in private memory.
    spilled: Vec<(Value, i64, Lanes)>,
}

fn singles(tuple: Register) -> impl Iterator<Item = Value> {
    span(tuple).map(move |index| Value::Register(Register::new(tuple.file, index, 1)))
}

/// Adds to a rule's refusal why it got no registers, which the rule cannot know.
#[cold]
pub fn explain(origin: &Origin, reason: Reason) -> Reason {
    origin.reliance.set(Reliance::Surroundings);
    let has_failed = std::mem::take(&mut origin.held.borrow_mut().has_failed);
    let spill = origin.held.borrow().lacks_spill.then_some(NO_SPILLS);
    let is_known = || for_each_vector(origin.instruction, origin.banks(), |_, _| {});
    let banks = || (!is_known()).then_some(UNKNOWN_BANKS);
    let cause = || banks().or(spill).or_else(|| origin.analysis.shortage());
    match has_failed.then(cause).flatten() {
        Some(cause) => format!("{reason}: {cause}").into(),
        None => reason,
    }
}

impl<'s> ScratchRequest<'s> {
    pub fn new(
        origin: &'s Origin<'s>,
        planned: &'s Planned,
        live_later: &'s dyn Fn() -> SgprSet,
        may_save: bool,
        may_spill: bool,
    ) -> Self {
        let (held, saving) = (*origin.held.borrow(), Saving::default());
        Self { origin, planned, live_later, held, may_save, may_spill, saving }
    }

    /// Takes all the registers or none, and emits what must come before they are written.
    pub fn allocate(
        mut self,
        needs: &[Need],
        values: &mut [Value],
        out: &mut Sequence,
    ) -> Result<bool, Reason> {
        for (value, &need) in values.iter_mut().zip(needs) {
            let register = match need {
                Need::Scalar(count) => self.sgprs(count),
                Need::Vector(count) => self.vgprs(count, Lanes::Active),
            };
            let Some(register) = register else {
                let held = &mut *self.origin.held.borrow_mut();
                (held.has_failed, held.lacks_spill) = (true, self.held.lacks_spill);
                return Ok(false);
            };
            *value = Value::Register(register);
        }
        self.origin.held.replace(Held { has_failed: false, ..self.held });
        self.emit(out).map(|()| true)
    }

    fn accept(&mut self, scratch: Scratch) -> Register {
        self.saving.needs_drain |= scratch.needs_drain;
        self.saving.shares_vgprs |= scratch.needs_drain && scratch.register.file == File::Vector;
        scratch.demand.raise(&mut self.held.demand);
        scratch.register
    }

    fn sgprs(&mut self, count: u8) -> Option<Register> {
        let (origin, (reads, writes)) = (self.origin, SgprSet::used_by(&self.planned.instruction));
        let taken = self.held.sgprs | reads | writes;
        let live = || origin.analysis.live_before(origin.address) | (self.live_later)();
        let register = match origin.analysis.borrow_sgprs(count, live, taken) {
            Some(found) => self.accept(found),
            None => self.park(count, taken)?,
        };
        self.held.sgprs |= SgprSet::of_register(register);
        Some(register)
    }

    /// Frees live SGPRs by keeping them in the lanes of a VGPR.
    fn park(&mut self, count: u8, taken: SgprSet) -> Option<Register> {
        let analysis = self.origin.analysis;
        let victims = (analysis.program.machine.sgprs.scratch - taken)
            .first_tuple(count)
            .filter(|_| self.may_save)?;
        let keeper = self.vgprs(1, Lanes::Any)?;
        (self.saving.needs_drain, self.saving.shares_vgprs) = (true, true);
        analysis.sgpr_demand(SgprSet::of_register(victims)).raise(&mut self.held.demand);
        let lanes = singles(victims).zip(0..).map(|(it, lane)| (it, Value::Register(keeper), lane));
        self.saving.parked.extend(lanes);
        Some(victims)
    }

    /// The registers of the site and of the input's instruction, and those that are held already.
    fn taken_vgprs(&self) -> Option<VgprSet> {
        let (site, mut taken) = (self, self.held.vgprs);
        let named = [
            (&site.planned.instruction, site.planned.banks_where(site.origin.banks())),
            (site.origin.instruction, site.origin.banks()),
        ];
        let is_known = named.iter().all(|&(instruction, banks)| {
            for_each_vector(instruction, banks, |range, _| taken.insert(range))
        });
        is_known.then_some(taken)
    }

    fn vgprs(&mut self, count: u8, lanes: Lanes) -> Option<Register> {
        let (origin, taken) = (self.origin, self.taken_vgprs()?);
        let register =
            match origin.analysis.borrow_vgprs(count, origin.address..origin.end, lanes, &taken) {
                Some(found) => self.accept(found),
                None => self.spill(count, lanes, &taken)?,
            };
        self.held.vgprs.insert(span(register));
        Some(register)
    }

    /// Frees live VGPRs by keeping them in private memory.
    fn spill(&mut self, count: u8, lanes: Lanes, taken: &VgprSet) -> Option<Register> {
        // The restore must reach the lanes that were saved.
        let writes_exec = SgprSet::used_by(self.origin.instruction).1.meets(SgprSet::EXEC);
        let analysis = self.origin.analysis;
        let reaches = lanes == Lanes::Active || analysis.program.machine.invert_exec.is_some();
        let found = analysis.spillable(count, taken);
        let (victims, start) = found.filter(|_| self.may_save && reaches && !writes_exec)?;
        if !self.may_spill {
            self.held.lacks_spill = true;
            return None;
        }
        let start = start.checked_next_multiple_of(WORD as u32)?;
        for vector in singles(victims) {
            let offset = start.checked_add(self.held.spilled)?.into();
            self.saving.spilled.push((vector, offset, lanes));
            self.held.spilled += WORD as u32;
        }
        let demand = Demand {
            private: start.checked_add(self.held.spilled)?,
            vgprs: span(victims).end,
            sgprs: 0,
        };
        Some(self.accept(Scratch { register: victims, needs_drain: true, demand }))
    }

    fn emit(&self, out: &mut Sequence) -> Result<(), Reason> {
        let machine = self.origin.analysis.program.machine;
        let Saving { needs_drain, shares_vgprs, parked, spilled } = &self.saving;
        let uses_memory = !spilled.is_empty();
        let drain_if =
            |is_needed, out: &mut Sequence| if is_needed { (machine.drain)(out) } else { Ok(()) };
        let in_lanes = |roles: &Transfers, out: &mut Sequence| {
            parked.iter().try_for_each(|it| (roles.scalar)(it.0, it.1, it.2, out))
        };
        let in_memory = |roles: &Transfers, out: &mut Sequence| {
            let whole = || spilled.iter().filter(|it| it.2 == Lanes::Any);
            spilled.iter().try_for_each(|it| (roles.vector)(it.0, it.1, out))?;
            let Some(invert) = machine.invert_exec.filter(|_| whole().next().is_some()) else {
                return Ok(());
            };
            (machine.drain)(out).and_then(|()| invert(out))?;
            whole().try_for_each(|it| (roles.vector)(it.0, it.1, out))?;
            (machine.drain)(out).and_then(|()| invert(out))
        };
        drain_if(*needs_drain, out)?;
        in_memory(&machine.save, out)?;
        drain_if(uses_memory, out)?;
        in_lanes(&machine.save, out)?;
        let restore_start = out.items.len();
        drain_if(uses_memory, out)?;
        in_lanes(&machine.restore, out)?;
        drain_if(uses_memory && !parked.is_empty(), out)?;
        in_memory(&machine.restore, out)?;
        // Without interlocks, the program's next use of the register would not wait for ours.
        drain_if(
            uses_memory || *shares_vgprs && self.origin.analysis.may_be_in_expert_mode(),
            out,
        )?;
        out.defer_from(restore_start);
        Ok(())
    }
}
