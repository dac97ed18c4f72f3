//! Runs one block over its values, in step with its new code, and finds where it leads.

use std::rc::Rc;

use gfxpatch_isa::{Access, File, Flow as Next, Instruction, Slot};

use super::state::{ACTIVE, Place, State, bits, tuple};
use super::step::{Step, Use};
use super::value::{Atom, Known, Pair, Wide, values};
use super::{Edge, Exits, Flow, Rare, Returned, Way};
use crate::banks::Banks;
use crate::code::{self, JUMPED_TO, LABEL, Marks, NOTABLE, PATCHED, SETS_BANKS};
use crate::image::Symbol;
use crate::{Case, Effort, Fault, Kind, Role};

/// Subroutines that nest deeper share the blocks of the call around them.
const DEEPEST: usize = 12;
/// With more blocks than this, each further call shares them.
const MOST_BLOCKS: usize = 1 << 18;

/// A skip may stop at any instruction, so it looks no further ahead than so many.
const LONGEST_SKIP: usize = 128;

/// A block part of the way through.
struct Run<'r, 'a> {
    flow: &'r mut Flow<'a>,
    index: usize,
    function: usize,
    keeps_numbers: bool,
    /// The address of the next instruction.
    at: Pair,
    state: Rc<State>,
    edges: Vec<Edge>,
    rare: Rare,
}

/// The SGPRs that some instructions write, and those of them that end up computed.
#[derive(Default)]
struct Written {
    all: u128,
    computed: u128,
}

impl Written {
    /// Adds an instruction that reads nothing known. False if its result may be known all the same.
    #[inline]
    fn add(&mut self, case: &Case, instruction: &Instruction) -> bool {
        let (mut own, mut names_scalar) = (0, false);
        instruction.for_each_scalar(|register, access| {
            names_scalar = true;
            own |= if access == Access::Read || register.file != File::Scalar {
                0
            } else {
                bits(tuple(register))
            };
        });
        if names_scalar && case.role(instruction).is_some() {
            return false;
        }
        self.all |= own;
        self.computed = if own != 0 && instruction.accesses_memory() {
            self.computed & !own
        } else {
            self.computed | own
        };
        true
    }
}

impl Flow<'_> {
    pub(super) fn run(&mut self, index: usize) -> Result<(), Fault> {
        let block = &self.blocks[index];
        let (at, function) = (Pair { old: block.start, new: block.new }, block.function);
        let keeps_numbers = self.effort > Effort::Quick || self.code.jumps_indirectly[function];
        let (state, edges, rare) = (block.before.clone(), Vec::with_capacity(1), Rare::default());
        let mut run = Run { flow: self, index, function, keeps_numbers, at, state, edges, rare };
        run.all()?;
        let Run { at, mut edges, rare, .. } = run;
        let Exits { returns, is_unknown, is_computed, .. } = rare.exits;
        let is_rare =
            returns || is_unknown || is_computed || rare.uses.len() + rare.passed.len() > 0;
        edges.shrink_to_fit();
        let block = &mut self.blocks[index];
        block.names.take();
        (block.end, block.edges, block.rare) = (at.old, edges, is_rare.then(|| rare.into()));
        Ok(())
    }
}

impl Run<'_, '_> {
    fn marks(&self) -> Marks {
        self.flow.code.marks(self.at.old).first().copied().unwrap_or(0)
    }

    fn all(&mut self) -> Result<(), Fault> {
        let start = self.at.old;
        if self.marks() & PATCHED != 0 {
            return self.patched();
        }
        loop {
            if self.flow.effort == Effort::Quick {
                self.skip(start);
            }
            if self.at.old > start && self.marks() & LABEL != 0 {
                return self.edge(self.at, Way::Next);
            }
            if !self.kept()? {
                return Ok(());
            }
        }
    }

    /// Passes over instructions that neither make nor touch a value worth following, if they are unchanged.
    fn skip(&mut self, start: u64) {
        let (case, marks) = (self.flow.case, self.flow.code.marks(self.at.old));
        let (old, new) = (case.old.code(self.at.old), case.new.code(self.at.new));
        // The instructions up to the next that is notable, as offsets of their ends.
        let is_plain = !self.keeps_numbers && self.state.held.is_empty();
        let notable = if is_plain { NOTABLE } else { NOTABLE | SETS_BANKS };
        let ends = || {
            let first = if self.at.old == start { notable } else { notable | LABEL };
            let next = move |end: usize, stops| {
                let size =
                    marks.get(end / 4).filter(|&&it| it & stops == 0).map(|&it| code::size(it));
                Some(end + size.filter(|&size| size > 0)? as usize)
            };
            std::iter::successors(next(0, first), move |&end| next(end, notable | LABEL))
                .take(LONGEST_SKIP)
        };
        let (mut size, wave) = (ends().last().unwrap_or(0), self.state.wave);
        let is_named = || {
            self.flow.code.may_name(
                self.at.old..self.at.old + size as u64,
                wave,
                &self.state.names(),
            )
        };
        let mut written = Written::default();
        if self.keeps_numbers || !self.state.held.is_empty() && is_named() {
            let listed = self.state.listed();
            size = 0;
            for end in ends() {
                let Some(next) = &case.processor.isa.decode(&old[size..], wave) else { break };
                if self.state.is_named_by(next, listed)
                    || self.keeps_numbers && !written.add(case, next)
                {
                    break;
                }
                size = end;
            }
        }
        if size > 0 && old.get(..size) == new.get(..size) {
            let switch = marks[..size / 4].iter().rposition(|marks| marks & SETS_BANKS != 0);
            let switch = switch.and_then(|word| case.processor.isa.decode(&old[4 * word..], wave));
            let banks = self.state.banks.after(switch.and_then(|switch| case.role(&switch)));
            self.at = self.at.map(|at| at + size as u64);
            let intact = if self.keeps_numbers { self.state.intact & !written.all } else { 0 };
            let computed = self.state.computed & !written.all | written.computed;
            if (intact, computed, banks)
                != (self.state.intact, self.state.computed, self.state.banks)
            {
                let state = Rc::make_mut(&mut self.state);
                (state.intact, state.computed, state.banks) = (intact, computed, banks);
            }
        }
    }

    fn fault(&self, what: impl Into<String>) -> Fault {
        Kind::Claim.at(self.at.old, self.at.new, what)
    }

    /// An instruction without a patch. False if the block ends with it.
    fn kept(&mut self) -> Result<bool, Fault> {
        let (case, wave, at) = (self.flow.case, self.state.wave, self.at);
        let Some(old) = case.decode(&case.old, at.old, wave) else { return Ok(false) };
        let target = code::target(at.old, &old);
        if let (Next::Jump | Next::OffsetJump, Some(target)) = (old.flow(), target) {
            // It may have become any other way of jumping, which is followed later.
            self.at.old = code::end(at.old, &old);
            return self.edge(Pair { old: target, new: at.new }, Way::Jump).map(|()| false);
        }
        let role = case.role(&old);
        let may_differ = target.is_some() || matches!(role, Some(Role::Adds { .. } | Role::Copies));
        let is_same = case.new.code(at.new).starts_with(&case.old.code(at.old)[..old.size()]);
        let new = if is_same { Some(old) } else { case.decode(&case.new, at.new, wave) };
        let new = new.filter(|new| is_same || may_differ && differ_in_constants(&old, new));
        let new = new.ok_or_else(|| self.fault(format!("`{old}` is neither kept nor patched")))?;
        self.at = Pair { old: code::end(at.old, &old), new: code::end(at.new, &new) };
        let target = target.and_then(|old| Some(Pair { old, new: code::target(at.new, &new)? }));
        if !self.execute(&old, &new, role, target)? {
            return Ok(false);
        }
        if old.size() != new.size() {
            self.edge(self.at, Way::Next)?;
        }
        Ok(old.size() == new.size())
    }

    /// A patch counts as its instruction here. What else it does is judged apart.
    fn patched(&mut self) -> Result<(), Fault> {
        let (case, wave, at) = (self.flow.case, self.state.wave, self.at);
        let found = case.claim.patch(at.old).zip(case.decode(&case.old, at.old, wave));
        let found = found.filter(|(patch, old)| patch.old.end == code::end(at.old, old));
        let (patch, old) =
            found.ok_or_else(|| self.fault("a patch replaces no one instruction"))?;
        let role = case.role(&old);
        self.at = Pair { old: patch.old.end, new: patch.new.end };
        // An instruction that depends on its address must be the last, and the only such one.
        let mut target = None;
        if old.flow() != Next::Next || role == Some(Role::ReadsPc) {
            let mut code = case.instructions(&case.new, patch.new.clone(), wave);
            let last = code.find(|(_, new)| new.flow() != Next::Next || *new == old).filter(
                |(address, new)| {
                    code::end(*address, new) == patch.new.end && differ_in_constants(&old, new)
                },
            );
            let (address, new) = last.ok_or_else(|| self.fault("its patch has lost a jump"))?;
            let both = code::target(at.old, &old).zip(code::target(address, &new));
            target = both.map(|(old, new)| Pair { old, new });
        }
        if self.execute(&old, &old, role, target)? {
            self.edge(self.at, Way::Next)?;
        }
        Ok(())
    }

    fn step<R>(
        &mut self,
        old: &Instruction,
        new: &Instruction,
        act: impl FnOnce(&mut Step) -> R,
    ) -> R {
        let (case, mut uses) = (self.flow.case, Vec::new());
        let (next, keeps_numbers, is_thorough) =
            (self.at, self.keeps_numbers, self.flow.effort > Effort::Quick);
        let state = Rc::make_mut(&mut self.state);
        let result = act(&mut Step {
            case,
            old,
            new,
            next,
            keeps_numbers,
            is_thorough,
            state,
            uses: &mut uses,
        });
        for used in uses.into_iter().filter(|&used| !case.is_harmless(used)) {
            self.rare.uses.push((next.old - old.size() as u64, used));
        }
        result
    }

    /// The instruction that ends at `self.at`. False if execution does not simply go on after it.
    fn execute(
        &mut self,
        old: &Instruction,
        new: &Instruction,
        role: Option<Role>,
        target: Option<Pair>,
    ) -> Result<bool, Fault> {
        match (old.flow(), target) {
            (Next::End | Next::Trap, _) => Ok(false),
            (Next::Next, _) => {
                let is_idle = !self.keeps_numbers
                    && old == new
                    && !self.state.is_named_by(old, self.state.listed());
                let banks = self.state.banks.after(role);
                if is_idle && self.state.intact == 0 && role != Some(Role::ReadsPc) {
                    if banks != self.state.banks {
                        Rc::make_mut(&mut self.state).banks = banks;
                    }
                } else {
                    self.step(old, new, |step| step.run(role));
                    if let Some(Role::Adds { .. }) = role {
                        self.note_data();
                    }
                }
                Ok(role != Some(Role::Aborts))
            }
            (Next::Branch, Some(target)) => self.branch(old, role, target),
            _ => self.jump(old, target).map(|()| false),
        }
    }

    fn note_data(&mut self) {
        for atom in self.state.held.iter().flat_map(|held| held.1.iter()) {
            if let Atom::High(Known::Address(at)) = *atom
                && !self.flow.case.old.is_text(at.old)
            {
                self.flow.data.insert(at.old);
            }
        }
    }

    fn branch(&mut self, old: &Instruction, role: Option<Role>, to: Pair) -> Result<bool, Fault> {
        let (mut is_taken, mut falls) = (true, true);
        if self.state.is_named_by(old, self.state.listed()) {
            if let Some(Role::BranchesIf(wanted)) = role {
                let condition = self.state.get(Place::Condition);
                let may_be =
                    |value: bool| *condition != [Atom::number(Pair::same((!value).into()))];
                (is_taken, falls) = (may_be(wanted), may_be(!wanted));
            }
            self.step(old, old, |step| step.run(None));
        }
        if is_taken {
            self.edge(to, Way::Jump)?;
        }
        Ok(falls)
    }

    /// A call, or a jump through a register.
    fn jump(&mut self, old: &Instruction, direct: Option<Pair>) -> Result<(), Fault> {
        let (case, next) = (self.flow.case, self.at);
        let calls = matches!(old.flow(), Next::Call | Next::IndirectCall);
        let all = match direct {
            Some(target) => vec![Wide::Exact(Known::Address(target))],
            None => self.step(old, old, |step| step.read_wide(calls.into())),
        };
        let (mut targets, mut exits) = (Vec::new(), Exits { calls, ..Exits::default() });
        for value in all {
            match (value, old.flow() == Next::OffsetJump) {
                (Wide::Exact(Known::Address(to)), _) if direct.is_some() => targets.push(to),
                (Wide::Exact(Known::Number(by)), true) => {
                    targets.push(next.zip(by, u64::wrapping_add))
                }
                // Compilers call pointers that they have unpacked.
                (Wide::Computed | Wide::Shifted(..), false) if calls => exits.is_unknown = true,
                (_, true) | (Wide::Computed | Wide::Shifted(..), _) => exits.is_computed = true,
                // An absolute address means the same as one from the PC if the object lies at 0.
                (Wide::Exact(known), _) => targets.push(known.pair()),
                (Wide::Entry(link), _) if !calls && self.is_link(link) => exits.returns = true,
                (Wide::Entry(_) | Wide::Unknown, _) => exits.is_unknown = true,
                (Wide::Derived(base), _) => {
                    exits.is_computed = true;
                    self.rare.uses.push((next.old - old.size() as u64, Use::Escape(base)));
                    let other = case.old.function_at(base.pair().old);
                    other
                        .into_iter()
                        .for_each(|other| _ = self.flow.opaque.entry(other).or_default());
                }
            }
        }
        for &lost in targets.iter().filter(|to| !case.old.is_text(to.old)) {
            self.rare.uses.push((next.old - old.size() as u64, Use::Escape(Known::Address(lost))));
        }
        targets.retain(|to| case.old.is_text(to.old));
        targets
            .iter()
            .filter(|_| direct.is_none())
            .for_each(|to| self.flow.code.mark(to.old, JUMPED_TO));
        exits.is_unknown |= targets.is_empty() && !exits.returns && !exits.is_computed;
        if exits.is_computed {
            self.flow.opaque.entry(self.function).or_default();
        }
        self.rare.exits = exits;
        if calls {
            return self.call(old, &targets);
        }
        targets.iter().try_for_each(|&to| self.edge(to, Way::Jump))?;
        if exits.returns || exits.is_unknown || exits.is_computed {
            self.pass_on();
            let intact = self.state.intact;
            // Whatever else it jumps to may return in its place.
            let intact =
                if exits.is_unknown { intact & !case.processor.call_clobbered } else { intact };
            self.flow.add_return(self.function, Returned { banks: self.state.banks, intact });
        }
        Ok(())
    }

    /// Whether the function's callers leave their return address in the pair at `first`.
    fn is_link(&self, first: u16) -> bool {
        self.links() & bits(first..first + 1) != 0
    }

    fn links(&self) -> u128 {
        self.state.links & self.flow.code.links
    }

    fn call(&mut self, old: &Instruction, targets: &[Pair]) -> Result<(), Fault> {
        let (case, next, exits) = (self.flow.case, self.at, self.rare.exits);
        let own = &case.old.functions[self.function];
        let calls = &self.state.calls;
        let has_room = calls.len() < DEEPEST
            && !calls.contains(&next.old)
            && self.flow.blocks.len() < MOST_BLOCKS;
        let follows_callees = has_room && self.flow.effort == Effort::Callees;
        let is_local = |to: &Pair| {
            follows_callees
                || own.symbol <= Symbol::Device
                    && to.old != own.range.start
                    && own.range.contains(&to.old)
        };
        // A subroutine inside the function is more of its code, and its return a known jump.
        let before = self.state.clone();
        for &to in targets.iter().filter(|to| is_local(to)) {
            self.state = before.clone();
            Rc::make_mut(&mut self.state).calls.extend(has_room.then_some(next.old));
            self.step(old, old, |step| step.write_wide(vec![Wide::Exact(Known::Address(next))]));
            self.edge(to, Way::Jump)?;
        }
        self.state = before;
        self.step(old, old, |step| step.write_wide(vec![Wide::Unknown]));
        let mut returns = Vec::new();
        if exits.is_unknown || exits.is_computed {
            returns.push(Returned { banks: Banks::ZERO, intact: !case.processor.call_clobbered });
        }
        let State { banks, wave, .. } = *self.state;
        let called = Rc::new(State {
            banks,
            intact: u128::MAX,
            links: code::link(old),
            ..State::unknown(wave)
        });
        for &to in targets.iter().filter(|to| !is_local(to)) {
            let Some(block) = self.flow.reach(to.old, &called)? else { continue };
            let callee = self.flow.blocks[block].function;
            self.flow.entered_by[callee].insert(self.index);
            self.edges.push(Edge { from: next.old, to, block, way: Way::Call });
            returns.extend(self.flow.returned[callee]);
        }
        if !returns.is_empty() || !targets.iter().all(is_local) {
            self.pass_on();
        }
        let Some(banks) = returns.iter().map(|it| it.banks).reduce(Banks::join) else {
            return Ok(());
        };
        let intact = returns.iter().fold(u128::MAX, |intact, it| intact & it.intact);
        // Even an unknown callee keeps its caller's own return address.
        let is_known = !exits.is_unknown && !exits.is_computed;
        let own = if is_known { 0 } else { self.links() | self.links() << 1 };
        let open = self.state.calls.clone();
        let is_return_address = |atom: &Atom| match *atom {
            Atom::Entry(code) => own & bits(code..code + 1) != 0,
            Atom::Low(Known::Address(at)) | Atom::High(Known::Address(at)) => {
                !is_known && open.contains(&at.old)
            }
            _ => false,
        };
        let state = Rc::make_mut(&mut self.state);
        (state.banks, state.intact, state.computed) =
            (banks, state.intact & (intact | own), state.computed & intact);
        state.forget_active_lanes();
        // A callee restores the lanes in which its caller parks values.
        for (place, atoms) in state.held.clone() {
            match place {
                Place::Scalar(code) if intact & bits(code..code + 1) != 0 => {}
                Place::Scalar(_) if atoms.iter().all(is_return_address) => {}
                Place::Vector(_, Some(_)) => {}
                Place::Scalar(_) => {
                    let matters =
                        |atom: &Atom| Use::of(*atom).is_some_and(|it| !case.is_harmless(it));
                    let left = atoms.iter().copied().filter(matters);
                    state.set(place, values(left.chain([Atom::Unknown])));
                }
                Place::Condition | Place::Vector(_, None) => state.set(place, values([])),
            }
        }
        self.edge(next, Way::AfterCall)
    }

    /// Notes the values that the registers hand to code which is followed apart.
    fn pass_on(&mut self) {
        let is_copy = |place| matches!(place, Place::Vector(_, ACTIVE));
        for (place, atoms) in self.state.held.iter().filter(|it| !is_copy(it.0)) {
            let uses = atoms.iter().filter_map(|&atom| Use::of(atom));
            // What a computed jump starts from is code, whose addresses are checked one by one.
            let uses = uses.map(|used| match used {
                Use::Indexed(base) if self.rare.exits.is_computed => Use::Escape(base),
                other => self.flow.case.handed_on(other),
            });
            let uses = uses.filter(|&used| !self.flow.case.is_harmless(used));
            self.rare.passed.extend(uses.map(|used| (*place, used)));
        }
    }

    fn edge(&mut self, to: Pair, way: Way) -> Result<(), Fault> {
        // Execution ends with its section, even if another follows at once.
        if way != Way::Jump && self.flow.case.old.locate(to.old).is_some_and(|it| it.1 == 0) {
            return Ok(());
        }
        // A jump to where a call has left off returns from that call.
        let depth = self.state.calls.iter().position(|&end| way == Way::Jump && end == to.old);
        let mut state = self.state.clone();
        depth.into_iter().for_each(|depth| Rc::make_mut(&mut state).calls.truncate(depth));
        let Some(block) = self.flow.reach(to.old, &state)? else { return Ok(()) };
        self.edges.push(Edge { from: self.at.old, to, block, way });
        let function = self.flow.blocks[block].function;
        if function != self.function {
            self.flow.entered_by[function].insert(self.index);
            if let Some(returned) = self.flow.returned[function] {
                self.flow.add_return(self.function, returned);
            }
        }
        Ok(())
    }
}

/// Whether two instructions have one opcode, and the same operands but for integer constants.
fn differ_in_constants(old: &Instruction, new: &Instruction) -> bool {
    let is_alike = |slot| match (slot, old.get(slot), new.get(slot)) {
        (_, old, new) if old == new => true,
        (Slot::Operand(_), old, new) => old.integer().is_some() && new.integer().is_some(),
        _ => false,
    };
    old.form() == new.form() && old.second_opcode().is_none() && old.slots().all(is_alike)
}
