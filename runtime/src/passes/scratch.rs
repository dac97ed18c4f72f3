//! Gives a replacement its scratch registers, and saves live ones when none is free.

use gfxpatch_isa::{File, Register, Value};
use gfxpatch_targets::machine::{
    Planned, Reason, Sequence, SgprSet, Transfers, VgprSet, WORD, for_each_vector,
};
use gfxpatch_targets::rules::Need;

use super::origin::{Held, Origin};
use crate::analysis::{Demand, Lanes, Scratch, span};

const NO_SPILLS: &str = "only a spill to private memory would free any, and spills are turned off";
const UNKNOWN_BANKS: &str = "the VGPRs that it names differ from path to path, or are not known";

/// A live SGPR, and the lane in which its value waits.
struct Parked {
    scalar: Value,
    vector: Value,
    lane: i64,
}

/// A live VGPR, and where in private memory its value waits.
struct Spilled {
    vector: Value,
    offset: i64,
    lanes: Lanes,
}

/// Scratch registers in the making.
struct ScratchRequest<'s> {
    site: &'s Requester<'s>,
    held: Held,
    may_save: bool,
    needs_drain: bool,
    /// Whether it holds a VGPR that the program also uses.
    shares_vgprs: bool,
    parked: Vec<Parked>,
    spilled: Vec<Spilled>,
}

fn singles(tuple: Register) -> impl Iterator<Item = Value> {
    span(tuple).map(move |index| Value::Register(Register::new(tuple.file, index, 1)))
}

/// The instruction whose replacement asks for registers.
pub struct Requester<'s> {
    pub origin: &'s Origin<'s>,
    pub planned: &'s Planned,
    /// The SGPRs that are live after it.
    pub live_later: &'s dyn Fn() -> SgprSet,
}

impl Requester<'_> {
    /// Takes all the registers or none, and emits what must come before they are written.
    pub fn allocate(
        &self,
        needs: &[Need],
        values: &mut [Value],
        may_save: bool,
        out: &mut Sequence,
    ) -> Result<bool, Reason> {
        let held = self.origin.held.borrow().as_deref().copied().unwrap_or_default();
        let mut request = ScratchRequest {
            site: self,
            held,
            may_save,
            needs_drain: false,
            shares_vgprs: false,
            parked: Vec::new(),
            spilled: Vec::new(),
        };
        for (value, &need) in values.iter_mut().zip(needs) {
            let register = match need {
                Need::Scalar(count) => request.sgprs(count),
                Need::Vector(count) => request.vgprs(count, Lanes::Active),
            };
            let Some(register) = register else {
                self.origin.held.replace(Some(
                    Held { has_failed: true, lacks_spill: request.held.lacks_spill, ..held }.into(),
                ));
                return Ok(false);
            };
            *value = Value::Register(register);
        }
        self.origin.held.replace(Some(Held { has_failed: false, ..request.held }.into()));
        request.emit(out)?;
        Ok(true)
    }
}

/// Adds to a rule's refusal why it got no registers, which the rule cannot know.
#[cold]
pub fn explain(origin: &Origin, reason: Reason) -> Reason {
    let held = &mut *origin.held.borrow_mut();
    let has_failed = held.as_mut().is_some_and(|held| std::mem::take(&mut held.has_failed));
    let spill = held.as_ref().is_some_and(|held| held.lacks_spill).then_some(NO_SPILLS);
    let is_known = || for_each_vector(origin.instruction, origin.banks(), |_, _| {});
    let banks = || (!is_known()).then_some(UNKNOWN_BANKS);
    let cause = || banks().or(spill).or_else(|| origin.analysis.shortage());
    match has_failed.then(cause).flatten() {
        Some(cause) => format!("{reason}: {cause}").into(),
        None => reason,
    }
}

impl ScratchRequest<'_> {
    fn accept(&mut self, scratch: Scratch) -> Register {
        self.needs_drain |= scratch.needs_drain;
        self.shares_vgprs |= scratch.needs_drain && scratch.register.file == File::Vector;
        self.held.demand = self.held.demand.max(scratch.demand);
        scratch.register
    }

    fn sgprs(&mut self, count: u8) -> Option<Register> {
        let (site, origin) = (self.site, self.site.origin);
        let (reads, writes) = SgprSet::used_by(&site.planned.instruction);
        let taken = self.held.sgprs | reads | writes;
        let live = || origin.analysis.live_before(origin.address) | (site.live_later)();
        let register = match origin.analysis.borrow_sgprs(count, live, taken) {
            Some(found) => self.accept(found),
            None => self.park(count, taken)?,
        };
        self.held.sgprs |= SgprSet::of_register(register);
        Some(register)
    }

    /// Frees live SGPRs by keeping them in the lanes of a VGPR.
    fn park(&mut self, count: u8, taken: SgprSet) -> Option<Register> {
        let analysis = self.site.origin.analysis;
        let victims = (analysis.program.machine.sgprs.scratch - taken)
            .first_tuple(count)
            .filter(|_| self.may_save)?;
        let keeper = self.vgprs(1, Lanes::Any)?;
        (self.needs_drain, self.shares_vgprs) = (true, true);
        self.held.demand =
            self.held.demand.max(analysis.sgpr_demand(SgprSet::of_register(victims)));
        let lanes = singles(victims).zip(0..);
        self.parked.extend(lanes.map(|(scalar, lane)| Parked {
            scalar,
            vector: Value::Register(keeper),
            lane,
        }));
        Some(victims)
    }

    /// The registers of the site and of the input's instruction, and those that are held already.
    fn taken_vgprs(&self) -> Option<VgprSet> {
        let (site, mut taken) = (self.site, self.held.vgprs);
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
        let (origin, taken) = (self.site.origin, self.taken_vgprs()?);
        let register = match origin.analysis.borrow_vgprs(count, origin.address, lanes, &taken) {
            Some(found) => self.accept(found),
            None => self.spill(count, lanes, &taken)?,
        };
        self.held.vgprs.insert(span(register));
        Some(register)
    }

    /// Frees live VGPRs by keeping them in private memory.
    fn spill(&mut self, count: u8, lanes: Lanes, taken: &VgprSet) -> Option<Register> {
        // The restore must reach the lanes that were saved.
        let writes_exec = SgprSet::used_by(self.site.origin.instruction).1.meets(SgprSet::EXEC);
        let analysis = self.site.origin.analysis;
        let reaches = lanes == Lanes::Active || analysis.program.machine.invert_exec.is_some();
        let found = analysis.spillable(count, taken);
        let (victims, start) = found.filter(|_| self.may_save && reaches && !writes_exec)?;
        if self.site.origin.forbids_spills {
            self.held.lacks_spill = true;
            return None;
        }
        let start = start.checked_next_multiple_of(WORD as u32)?;
        for vector in singles(victims) {
            let offset = start.checked_add(self.held.spilled)?.into();
            self.spilled.push(Spilled { vector, offset, lanes });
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
        let machine = self.site.origin.analysis.program.machine;
        let uses_memory = !self.spilled.is_empty();
        let drain_if =
            |is_needed, out: &mut Sequence| if is_needed { (machine.drain)(out) } else { Ok(()) };
        let in_lanes = |roles: &Transfers, out: &mut Sequence| {
            self.parked.iter().try_for_each(|it| (roles.scalar)(it.scalar, it.vector, it.lane, out))
        };
        let in_memory = |roles: &Transfers, out: &mut Sequence| {
            let whole = || self.spilled.iter().filter(|it| it.lanes == Lanes::Any);
            self.spilled.iter().try_for_each(|it| (roles.vector)(it.vector, it.offset, out))?;
            let Some(invert) = machine.invert_exec.filter(|_| whole().next().is_some()) else {
                return Ok(());
            };
            (machine.drain)(out).and_then(|()| invert(out))?;
            whole().try_for_each(|it| (roles.vector)(it.vector, it.offset, out))?;
            (machine.drain)(out).and_then(|()| invert(out))
        };
        drain_if(self.needs_drain, out)?;
        in_memory(&machine.save, out)?;
        drain_if(uses_memory, out)?;
        in_lanes(&machine.save, out)?;
        let restore_start = out.items.len();
        drain_if(uses_memory, out)?;
        in_lanes(&machine.restore, out)?;
        drain_if(uses_memory && !self.parked.is_empty(), out)?;
        in_memory(&machine.restore, out)?;
        // Without interlocks, the program's next use of the register would not wait for ours.
        drain_if(
            uses_memory || self.shares_vgprs && self.site.origin.analysis.may_be_in_expert_mode(),
            out,
        )?;
        out.defer_from(restore_start);
        Ok(())
    }
}
