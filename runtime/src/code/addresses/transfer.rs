//! Where jumps, calls and returns go, and what the code on their other side can see.

use gfxpatch_isa::{Access, File, Flow, Operand, Register};

use super::execute::locations;
use super::state::{Content, Location, State};
use super::values::{Address, AddressId, Class, Origin, Use};
use super::walk::{Context, Precision, Walk};
use super::{Call, Computed, Edge, Exit, Transfer};
use crate::code::references::Reference;
use crate::code::{Control, Function, Kind};
use crate::machine::Banks;

/// Calls that nest deeper share the state of the one around them, which only costs precision.
const DEEPEST_CONTEXT: usize = 4;

/// What a jump or call may go to.
#[derive(Default)]
struct Destinations {
    local: Vec<u64>,
    external: Vec<u64>,
    exit: Exit,
}

impl Walk<'_> {
    pub fn at_entry(&mut self, is_called: bool) -> State {
        let mut state = State::EMPTY;
        let usual = self.program.machine.scalars.usual_pair();
        let pairs = usual.iter().chain(&self.inputs.return_pairs).filter(|_| is_called);
        for &pair in pairs {
            let (origin, class) = (Origin::Caller(pair), Class::Function);
            let id = self.values.addresses.add(Address { value: 0, origin, class, distance: None });
            let halves = Location::of(Register::new(File::Scalar, pair, 2));
            for (location, half) in halves.zip([Content::Low(id), Content::High(id)]) {
                // With several pairs, each holds something else in the calls that use another.
                let is_only = self.inputs.return_pairs.is_empty();
                let others = if is_only { Vec::new() } else { state.get(location) };
                state.set(location, [others, vec![half]].concat());
            }
        }
        state
    }

    fn is_inside(&self, address: u64) -> bool {
        self.unit.range().contains(&address)
            || address == self.unit.end && self.program.function_at(address).is_none()
    }

    /// A branch whose target is in the instruction. It leaves the unit only for another section.
    pub fn branch(&mut self, control: &Control, target: u64, context: Context, state: &State) {
        if self.is_inside(target) {
            return self.flow_to(target, context, state);
        }
        match self.program.trampoline_of(control).zip(self.function_at(target)) {
            Some(((body, back), function)) => {
                let mut state = state.clone();
                self.run_straight(function, body, &mut state);
                self.flow_to(back, context, &state);
            }
            None => self.leave(control, &[Some(target)], context, state),
        }
    }

    /// A call, or a jump whose target is in registers. True if code outside may return after it.
    pub fn transfer(
        &mut self,
        function: &Function,
        control: &Control,
        context: Context,
        state: &mut State,
    ) -> bool {
        let Some(instruction) = self.program.decode(function, control.address) else {
            return false;
        };
        let link = instruction.operand(0).filter(|_| control.is_call());
        let source = instruction.operands().find(|operand| operand.access == Access::Read);
        let mut to = Destinations::default();
        match (control.flow, control.target(), source) {
            (Flow::Call, Some(target), _) if self.is_inside(target) => to.local.push(target),
            (Flow::Call, target, _) => to.external.extend(target),
            (Flow::IndirectJump | Flow::IndirectCall, _, Some(source)) => {
                self.resolve(control, &source, state, &mut to)
            }
            // It leads nowhere, which is on record as a fault.
            (Flow::OffsetJump, _, Some(source)) if source.value.integer().is_some() => {}
            _ => {
                self.outcome.computed.insert((control.address, Computed::Anywhere));
                to.exit = Exit::Unknown;
            }
        }
        if self.outcome.computed.contains(&(control.address, Computed::Anywhere)) {
            self.flow_anywhere(state);
        }
        if to.exit == Exit::Unknown {
            to.local.extend(&self.inputs.entries);
        }
        if !to.local.is_empty() && control.is_call() {
            self.require(Precision::AllPaths);
        }
        let Destinations { local, external, exit } = to;
        for &target in &local {
            self.go_to(control, link.as_ref(), target, context, state);
        }
        let mut outside = Vec::from_iter(external.iter().copied().map(Some));
        outside.extend((exit == Exit::Unknown).then_some(None));
        let leaves = !outside.is_empty() || exit == Exit::Return;
        let known = self.record(control.address);
        known.targets.extend(local.iter().chain(&external));
        known.callees.extend(&external);
        known.exit = known.exit.max(exit);
        known.resumes |= leaves && control.is_call();
        if !leaves {
            return false;
        }
        let link = link.map(|link| locations(&link, state.banks));
        link.iter().flatten().for_each(|&location| state.set(location, Vec::new()));
        self.leave(control, &outside, context, state);
        let Some(link) = link else { return false };
        for &callee in &outside {
            let pair = link.first().and_then(|first| first.scalar());
            let call = |pair| Call { address: control.address, callee, pair, passed_from: None };
            self.outcome.calls.extend(pair.map(call));
        }
        self.after_call(state);
        let never_returns = |callee: &Option<u64>| {
            callee.is_some_and(|callee| self.program.never_returns_from(callee))
        };
        // Compilers put nothing after such a call, so the next function would seem to follow it.
        control.end() < function.end || !outside.iter().all(never_returns) || outside.is_empty()
    }

    fn record(&mut self, address: u64) -> &mut Transfer {
        self.outcome.transfers.entry(address).or_default()
    }

    fn resolve(
        &mut self,
        control: &Control,
        source: &Operand,
        state: &State,
        to: &mut Destinations,
    ) {
        let (addresses, others) = self.addresses_in(source, state);
        for id in addresses {
            self.resolve_address(control, id, to);
        }
        if others.is_empty() {
            return;
        }
        to.exit = Exit::Unknown;
        let is_local = self.precision == Precision::FromReads;
        self.require(if is_local { Precision::AllPaths } else { Precision::Everything });
        // An address that is a plain number reaches this object if it is loaded at zero.
        let numbers = self.read(source, Some((control.address, 0)), state).swap_remove(0);
        for content in numbers {
            if let Content::Constant(id) = content {
                let target = self.values.constants[id].value.into();
                let function = self.function_at(target);
                let is_code = function.is_some_and(|it| self.program.is_landing(it, target));
                let call = [Reference::Call].into_iter().filter(|_| is_code);
                self.outcome
                    .references
                    .extend(call.chain([Reference::Number]).map(|it| (target, it)));
            }
        }
        for content in others {
            let computed = match (content, self.values.address_in(content)) {
                (_, Some(id)) => {
                    self.values.uses.insert((id, Use::JumpNear));
                    Computed::Anywhere
                }
                // Compilers call pointers that they have unpacked or untagged.
                (Content::Computed, _) if control.is_call() => Computed::NearPointer,
                (Content::Computed | Content::Derived, _) => Computed::Anywhere,
                _ => {
                    self.escape(content);
                    continue;
                }
            };
            self.outcome.computed.insert((control.address, computed));
        }
    }

    fn resolve_address(&mut self, control: &Control, id: AddressId, to: &mut Destinations) {
        let Address { value, origin, class, .. } = self.values.addresses[id];
        let landing = self.function_at(value);
        let is_callee = control.is_call()
            && landing.is_some_and(|it| it.kind == Kind::Device && class == Class::Function);
        let usage = match self.values.root(id) {
            Origin::Caller(_) => {
                let is_return = matches!(origin, Origin::Caller(_)) && !control.is_call();
                to.exit = to.exit.max(if is_return { Exit::Return } else { Exit::Unknown });
                if matches!(origin, Origin::Caller(_)) { return } else { Use::JumpNear }
            }
            _ if class == Class::Data => {
                to.exit = Exit::Unknown;
                Use::Call
            }
            _ if landing.is_none_or(|it| !self.program.is_landing(it, value)) => {
                self.outcome.misses.insert((control.address, value));
                Use::Arithmetic
            }
            _ if self.is_inside(value) && !is_callee => {
                to.local.push(value);
                Use::Branch
            }
            _ => {
                to.external.push(value);
                Use::Call
            }
        };
        self.values.uses.insert((id, usage));
    }

    fn calls_in(&self, context: Context) -> impl Iterator<Item = (u64, Context)> {
        let call = |context: Context| context.checked_sub(1).map(|index| self.contexts[index]);
        std::iter::successors(call(context), move |&(_, outer)| call(outer))
    }

    /// The context after a jump, which is a return if it goes to where a call has left off.
    fn context_at(&self, target: u64, context: Context) -> Context {
        self.calls_in(context).find(|call| call.0 == target).map_or(context, |call| call.1)
    }

    fn go_to(
        &mut self,
        control: &Control,
        link: Option<&Operand>,
        target: u64,
        context: Context,
        state: &State,
    ) {
        let (mut state, mut inner) = (state.clone(), self.context_at(target, context));
        if let Some(link) = link {
            let id = self.label(Origin::Call(control.address), control.end());
            self.write_address(link, id, &mut state);
            let is_new = inner == context && target != control.end();
            if is_new && self.calls_in(context).count() < DEEPEST_CONTEXT {
                inner = 1 + self.contexts.add((control.end(), context));
            }
        }
        self.outcome.edges.insert(Edge { from: (control.address, context), to: (target, inner) });
        self.flow_to(target, inner, &state);
    }

    /// Code outside the unit takes over. `targets` has `None` for one that is not known, and is
    /// empty for a return.
    fn leave(
        &mut self,
        control: &Control,
        targets: &[Option<u64>],
        context: Context,
        state: &State,
    ) {
        let is_tail_call = !control.is_call() && !targets.is_empty();
        for &(location, content) in state.entries().iter().filter(|it| !it.0.is_overwritten()) {
            let Some(id) = self.values.address_in(content) else { continue };
            let Address { value, origin, class, .. } = self.values.addresses[id];
            let calls = |address, passed_from| {
                let pair = location.scalar();
                targets.iter().filter_map(move |&callee| {
                    Some(Call { address, callee, pair: pair?, passed_from })
                })
            };
            match (origin, content) {
                (Origin::Caller(own), Content::Low(_)) if is_tail_call => {
                    self.outcome.calls.extend(calls(control.address, Some(own)));
                }
                (Origin::Call(call), Content::Low(_)) if is_tail_call => {
                    self.record(call).resumes = true;
                    self.outcome.calls.extend(calls(call, None));
                    let mut returned = state.clone();
                    self.after_call(&mut returned);
                    self.flow_to(value, self.context_at(value, context), &returned);
                }
                (Origin::Call(_), Content::Low(_) | Content::High(_)) => {}
                // A call can also be made by hand, with a jump.
                (_, Content::Low(_))
                    if is_tail_call
                        && class == Class::Label
                        && location.scalar() == self.program.machine.scalars.usual_pair() =>
                {
                    self.values.uses.insert((id, Use::Call));
                }
                (_, Content::Offset(_)) => _ = self.values.uses.insert((id, Use::LeftOverNear)),
                _ => _ = self.values.uses.insert((id, Use::LeftOver)),
            }
        }
    }

    /// A callee may have kept any register or replaced it. It is taken to keep its caller's own
    /// return address, and to put nothing but its results into the VGPRs that are meant for them.
    fn after_call(&mut self, state: &mut State) {
        let results = self.program.machine.vectors.results;
        state.update(|location, contents| {
            if location.vector().is_some_and(|number| results.contains(number)) {
                contents.retain(|&content| {
                    self.values.is_label(content) || self.values.caller_in(content).is_some()
                });
            }
            let is_return_address = |&content: &Content| {
                let origin = self.values.address_in(content).map(|id| self.values.root(id));
                matches!(origin, Some(Origin::Caller(_) | Origin::Call(_)))
            };
            if !location.is_overwritten() && !contents.iter().any(is_return_address) {
                contents.push(Content::Unknown);
            }
        });
        state.banks = Banks::ZERO;
    }
}
