//! Where jumps, calls and returns go, and what the code on their other side can see.

use gfxpatch_isa::{Access, File, Flow, Operand, Register};
use gfxpatch_targets::machine::{Banks, SgprSet, WORD};

use super::content::{AddressId, Content};
use super::execute::{halves, locations};
use super::state::{Location, State};
use super::values::{Address, Class, Origin, Use};
use super::walk::{Context, Frame, Precision, Walk};
use super::{Call, Edge, Exit, OffsetUse};
use crate::ir::references::Reference;
use crate::ir::{Control, Function, Kind, values_of};

/// Calls that nest deeper share the state of the one around them, which only costs precision.
const DEEPEST_CONTEXT: usize = 6;
/// A callee at this depth is not followed.
const DEEPEST_CALLEE: usize = 8;

/// A jump or call, as the walk meets it.
struct Jump<'c> {
    control: &'c Control,
    /// The pair in which a call leaves its return address.
    link: Option<Operand>,
    context: Context,
}

/// What it may go to.
#[derive(Default)]
struct Destinations {
    /// Each with the calls that are still open there.
    local: Vec<(u64, Context)>,
    external: Vec<u64>,
    exit: Exit,
    has_return_address: bool,
    /// Whether it may land at some distance from a pointer that was passed in or loaded.
    is_offset: bool,
    /// Whether it may land anywhere.
    is_computed: bool,
}

impl Walk<'_> {
    /// The state in which other code enters at `address`.
    pub fn at_entry(&mut self, address: u64) -> State {
        let (mut state, usual) = (State::EMPTY, self.program.machine.sgprs.usual_pair());
        state.banks = self.banks_from_outside(address);
        let stated = self.inputs.return_pairs.get(&address);
        let pairs = stated.map_or(Vec::from_iter(usual), |it| Vec::from_iter(it.iter().copied()));
        for &pair in &pairs {
            let id = self.values.add_root(Origin::Caller(pair), 0, Class::Function);
            let own = Location::of(Register::new(File::Scalar, pair, 2));
            for (location, half) in own.zip(halves(id)) {
                // With several pairs, each holds something else in the calls that use another.
                let others = if pairs.len() == 1 { Vec::new() } else { state.get(location) };
                state.set(location, [others, half].concat());
            }
        }
        state
    }

    fn is_inside(&self, address: u64) -> bool {
        self.program.is_inside(self.group, address)
    }

    /// A branch whose target is in the instruction. It leaves the group only for another section.
    pub fn branch(&mut self, control: &Control, target: u64, context: Context, state: &State) {
        if self.is_inside(target) || self.is_foreign(context) {
            return self.flow_to(target, context, state);
        }
        match self.program.trampoline_of(control).zip(self.function_at(target)) {
            Some(((body, back), function)) => {
                let mut state = state.clone();
                self.run_straight(function, body, &mut state);
                self.flow_to(back, context, &state);
            }
            None => {
                let jump = &Jump { control, link: None, context };
                self.hand_on_return(control.address, Some(target), context, state);
                if !self.enter_callee(jump, target, state) {
                    self.leave(jump, &[Some(target)], state);
                }
            }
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
        let jump = &Jump { control, link, context };
        let (mut to, is_foreign) = (Destinations::default(), self.is_foreign(context));
        match (control.flow, control.target(), source) {
            (Flow::Call, Some(target), _) if self.is_inside(target) => {
                to.local.push((target, self.context_at(target, context)))
            }
            (Flow::Call, target, _) => to.external.extend(target),
            (Flow::IndirectJump | Flow::IndirectCall, _, Some(source)) => {
                self.resolve(jump, &source, state, &mut to)
            }
            // It leads nowhere, which is on record as a fault.
            (Flow::OffsetJump, _, Some(source)) if source.value.integer().is_some() => {}
            _ => (to.exit, to.is_computed) = (Exit::Unknown, true),
        }
        if !is_foreign {
            self.record(jump, &to, state);
        }
        let Destinations { local, mut external, exit, is_computed, .. } = to;
        local.into_iter().for_each(|(target, inner)| self.go_to(jump, target, inner, state));
        if external.iter().any(|&callee| self.may_use_address(callee, state)) {
            self.require(Precision::Callees);
        }
        external.retain(|&callee| !self.enter_callee(jump, callee, state));
        let outside = callees(&external, exit);
        if outside.is_empty() && exit == Exit::Nowhere {
            return false;
        }
        if !is_foreign && (is_computed || exit == Exit::Return) {
            let usage = if is_computed { OffsetUse::Jump } else { OffsetUse::Copy };
            self.note_copies(source, usage, state);
        }
        let link = link.map(|link| locations(&link, state.banks));
        link.iter().flatten().for_each(|&location| state.set(location, Vec::new()));
        self.leave(jump, &outside, state);
        let Some(link) = link else { return false };
        if !is_foreign {
            self.resume(control.address);
        }
        self.after_call(control.end(), state);
        // The callee may have kept its return address, which is then as good as a read of the PC.
        let id = self.return_address(control);
        for (location, half) in link.into_iter().zip([Content::Low(id), Content::High(id)]) {
            state.set(location, vec![half, Content::Returned]);
        }
        let never_returns = |&callee: &u64| self.program.never_returns_from(callee);
        // Compilers put nothing after such a call, so the next function would seem to follow it.
        control.end() < function.end || exit == Exit::Unknown || !external.iter().all(never_returns)
    }

    /// Whether a callee may change an address that we hold: our return address, unless it lies in
    /// lanes that no function updates, or a function's address that a hand-written callee reads.
    fn may_use_address(&self, callee: u64, state: &State) -> bool {
        let (mut held, link) = (SgprSet::NONE, self.program.machine.sgprs.return_address);
        for &(location, content) in state.entries() {
            let Content::Low(id) = content else { continue };
            let sgpr = location.sgpr() - link;
            if self.values.caller_in(content).is_some() {
                let is_updated = |lane| self.program.updated_lanes().contains(&lane);
                if !sgpr.is_empty() || location.lane_in_bank().is_some_and(is_updated) {
                    return true;
                }
            } else if self.values.is_function(content) && self.values.addresses[id].value != callee
            {
                held |= sgpr;
            }
        }
        let is_by_hand = |it: &&Function| !self.program.starts_as_function(it, it.start);
        let function = self.function_at(callee).filter(|_| !held.is_empty()).filter(is_by_hand);
        function.is_some_and(|function| {
            let (mut is_read, mut is_straight) = (false, true);
            self.program.visit_uses(function, function.start..function.end, |at, used| {
                is_read |= used.reads.meets(held);
                is_straight &= self.program.control_at(at).is_none();
                held = if is_straight { held - used.writes } else { held };
            });
            is_read
        })
    }

    /// Notes where one of the group's own transfers goes.
    fn record(&mut self, jump: &Jump, to: &Destinations, state: &State) {
        let address = jump.control.address;
        self.outcome.offset_jumps.extend((to.is_offset || to.is_computed).then_some(address));
        if to.is_computed {
            self.outcome.computed_jumps.insert(address);
            self.flow_anywhere(state);
        }
        if !to.local.is_empty() && jump.control.is_call() {
            self.require(Precision::AllPaths);
        }
        let known = self.outcome.transfers.entry(address).or_default();
        known.targets.extend(to.local.iter().map(|it| &it.0).chain(&to.external));
        known.callees.extend(&to.external);
        known.exit = known.exit.max(to.exit);
        known.goes_back |= to.has_return_address;
        let pair = jump.link.and_then(|link| locations(&link, state.banks).first()?.scalar());
        for callee in callees(&to.external, to.exit) {
            match pair {
                Some(pair) => {
                    _ = self.outcome.calls.insert(Call { address, callee, pair, passed_from: None })
                }
                None => self.hand_on_return(address, callee, jump.context, state),
            }
        }
    }

    /// Code at `address` goes on in a function without a call, which thus gets its return address.
    pub fn hand_on_return(
        &mut self,
        address: u64,
        callee: Option<u64>,
        context: Context,
        state: &State,
    ) {
        // The walk itself follows a function of the group that returns from an outer call.
        let is_local = callee.is_some_and(|callee| self.is_inside(callee));
        let is_followed = is_local && self.depth(context) < DEEPEST_CONTEXT;
        let innermost = self.frames(context).next().filter(|_| is_followed);
        for &(location, content) in state.entries() {
            let (Some(pair), Content::Low(id)) = (location.scalar(), content) else { continue };
            let Address { value, origin, .. } = self.values.addresses[id];
            let (address, passed_from) = match origin {
                _ if innermost.is_some_and(|it| it.resumes_at != Some(value)) => continue,
                Origin::Caller(own) => (address, Some(own)),
                Origin::Call(call) if self.is_open(value, context) => (call, None),
                _ => continue,
            };
            self.outcome.calls.insert(Call { address, callee, pair, passed_from });
        }
    }

    /// Notes the return addresses that other registers hold at a return, or at a jump that cannot be
    /// followed, which may have been made from one.
    fn note_copies(&mut self, source: Option<Operand>, usage: OffsetUse, state: &State) {
        let used = source.map_or(Vec::new(), |source| locations(&source, state.banks));
        for &(location, content) in state.entries() {
            let Some(pair) = self.values.caller_in(content) else { continue };
            let is_own = location.scalar().is_some_and(|code| (pair..pair + 2).contains(&code));
            let is_parked =
                usage == OffsetUse::Copy && (location.is_lane() || location.is_overwritten());
            if !(is_own || is_parked || used.contains(&location)) {
                self.outcome.offset_returns.insert((pair, usage));
            }
        }
    }

    /// Notes that code outside the group may return after a call.
    fn resume(&mut self, call: u64) {
        self.outcome.transfers.entry(call).and_modify(|transfer| transfer.resumes = true);
    }

    fn resolve(&mut self, jump: &Jump, source: &Operand, state: &State, to: &mut Destinations) {
        let &Jump { control, context, .. } = jump;
        let (mut addresses, mut others) = self.addresses_in(source, state);
        // A tagged pointer may linger in the lanes that were off when its tag was removed.
        if others.iter().any(|other| matches!(other, Content::Offset(_))) {
            let is_tagged =
                |id: &mut AddressId| !self.values.addresses[*id].value.is_multiple_of(WORD);
            others.extend(addresses.extract_if(.., is_tagged).map(Content::Offset));
        }
        let is_label = |&id: &AddressId| self.values.is_built_label(id);
        // A callee may have added to it.
        if others.contains(&Content::Returned) && addresses.iter().any(is_label) {
            self.require(Precision::Callees);
        }
        for id in addresses {
            self.resolve_known(jump, id, state, to);
        }
        if others.is_empty() {
            return;
        }
        to.exit = Exit::Unknown;
        self.has_pointer_goto |= !control.is_call();
        if others.contains(&Content::TableEntry) && !self.is_foreign(context) {
            self.flow_to_cases(state);
        }
        let pair = locations(source, state.banks).first().and_then(|first| first.scalar());
        self.outcome.has_pointer_tail_call |= !control.is_call()
            && others.contains(&Content::Unknown)
            && pair != self.program.machine.sgprs.usual_pair();
        // Nothing more can be learnt of what a callee may have put there.
        let is_enough = self.precision == Precision::FromReads
            || others.iter().all(|&other| other == Content::Returned)
            || control.is_call()
                && self.program.reaches_all_words
                && self.is_just_loaded(control, source);
        self.require(if is_enough { Precision::AllPaths } else { Precision::Everything });
        // An address that is a plain number reaches this object if it is loaded at zero.
        let numbers = self.read_at(source, Some((control.address, 0)), state).swap_remove(0);
        for content in numbers {
            if let Content::Constant(id) = content {
                let target = self.values.constants[id].value.into();
                let is_code = self.is_landing(target);
                self.outcome.references.extend(is_code.then_some((target, Reference::Call)));
                self.outcome.references.push((target, Reference::Number));
            }
        }
        for content in others {
            if let Some(id) = self.values.address_in(content) {
                self.values.uses.insert((id, Use::JumpNear));
                to.is_computed = true;
                continue;
            }
            match content {
                // Compilers call pointers that they have unpacked or untagged.
                Content::Computed if control.is_call() => to.is_offset = true,
                Content::Adjusted if !self.is_vgpr_sum(control, source) => to.is_offset = true,
                Content::Adjusted
                | Content::Computed
                | Content::Shifted(_)
                | Content::Total
                | Content::Derived => to.is_computed = true,
                _ => self.escape(content),
            }
        }
    }

    fn resolve_known(&mut self, jump: &Jump, id: AddressId, state: &State, to: &mut Destinations) {
        let &Jump { control, context, .. } = jump;
        let Address { value, origin, class, .. } = self.values.addresses[id];
        let is_device = self.function_at(value).is_some_and(|it| it.kind == Kind::Device);
        let is_callee = control.is_call() && is_device && class == Class::Function;
        let usage = match self.values.root(id) {
            Origin::Caller(_) => {
                let is_return = matches!(origin, Origin::Caller(_)) && !control.is_call();
                to.has_return_address = true;
                to.exit = to.exit.max(if is_return { Exit::Return } else { Exit::Unknown });
                if matches!(origin, Origin::Caller(_)) { return } else { Use::JumpNear }
            }
            _ if class == Class::Data => {
                self.require(Precision::AllPaths);
                to.exit = Exit::Unknown;
                Use::Call
            }
            _ if !self.is_landing(value) => {
                // A callee may return past data.
                let call = self.call_behind(id, context).filter(|_| self.is_foreign(context));
                self.outcome.misses.insert((call.map_or(control.address, |call| call.0), value));
                Use::Arithmetic
            }
            _ if self.is_foreign(context) => match self.call_behind(id, context) {
                Some((call, outer)) => {
                    self.come_back(call, value, outer, state);
                    Use::Branch
                }
                None => {
                    self.foreign_jumps.insert((control.address, id));
                    return to.external.push(value);
                }
            },
            _ if self.is_inside(value) && !is_callee => {
                // A return may pass over the data that follows its call.
                let returned = self.call_behind(id, context).filter(|_| !control.is_call());
                let outer = returned.map_or(context, |call| call.1);
                to.local.push((value, self.context_at(value, outer)));
                self.values.called.extend(control.is_call().then_some(id));
                Use::Branch
            }
            _ => {
                to.external.push(value);
                Use::Call
            }
        };
        self.values.uses.insert((id, usage));
    }

    fn frames(&self, context: Context) -> impl Iterator<Item = Frame> {
        let frame = |context: Context| context.checked_sub(1).map(|index| self.contexts[index]);
        std::iter::successors(frame(context), move |inner| frame(inner.outer))
    }

    pub fn depth(&self, context: Context) -> usize {
        self.frames(context).count()
    }

    /// Whether the call that left this address may not have returned yet. Its address can stay in a
    /// register long after it has.
    fn is_open(&self, resumes_at: u64, context: Context) -> bool {
        self.frames(context).any(|frame| frame.resumes_at == Some(resumes_at))
            || self.depth(context) >= DEEPEST_CONTEXT
    }

    pub fn is_foreign(&self, context: Context) -> bool {
        self.frames(context).next().is_some_and(|frame| frame.is_foreign)
    }

    /// The context after a jump, which is a return if it goes to where a call has left off.
    fn context_at(&self, target: u64, context: Context) -> Context {
        let frame = self.frames(context).find(|frame| frame.resumes_at == Some(target));
        frame.map_or(context, |frame| frame.outer)
    }

    /// The call that left an address, or the one that it was made from, and the context of that call.
    fn call_behind(&self, id: AddressId, context: Context) -> Option<(u64, Context)> {
        let root = self.values.addresses[self.values.lineage(id).last()?];
        let Origin::Call(call) = root.origin else { return None };
        Some((call, self.context_at(root.value, context)))
    }

    /// Follows a call or a jump into another group, if the walk does that and has not gone too deep.
    fn enter_callee(&mut self, jump: &Jump, target: u64, state: &State) -> bool {
        if self.precision < Precision::Callees || self.depth(jump.context) >= DEEPEST_CALLEE {
            return false;
        }
        let stays = jump.link.is_none() && self.is_foreign(jump.context);
        let inner = if stays { jump.context } else { self.open_call(jump, true) };
        self.arrive(jump, target, inner, state);
        true
    }

    /// The context inside a call, or inside a function that a jump goes on in.
    fn open_call(&mut self, jump: &Jump, is_foreign: bool) -> Context {
        let resumes_at = jump.link.map(|_| jump.control.end());
        1 + self.contexts.add(Frame { resumes_at, outer: jump.context, is_foreign })
    }

    fn return_address(&mut self, call: &Control) -> AddressId {
        self.values.add_root(Origin::Call(call.address), call.end(), Class::Label)
    }

    /// A jump or call comes to its target, and a call leaves its return address.
    fn arrive(&mut self, jump: &Jump, target: u64, inner: Context, state: &State) {
        let mut state = state.clone();
        if let Some(link) = &jump.link {
            let id = self.return_address(jump.control);
            self.write(link, halves(id), &mut state);
        }
        self.flow_to(target, inner, &state);
    }

    /// A callee returns from a call, to the next instruction or elsewhere.
    fn come_back(&mut self, call: u64, target: u64, context: Context, state: &State) {
        match self.program.control_at(call) {
            _ if self.is_foreign(context) => {}
            Some(control) if control.end() == target => self.resume(call),
            _ => {
                self.outcome.transfers.entry(call).or_default().targets.insert(target);
                self.outcome.edges.insert(Edge { from: (call, context), to: (target, context) });
            }
        }
        self.flow_to(target, context, state);
    }

    fn go_to(&mut self, jump: &Jump, target: u64, mut inner: Context, state: &State) {
        let &Jump { control, link, context } = jump;
        let is_new = link.is_some() && inner == context && target != control.end();
        if is_new && self.depth(context) < DEEPEST_CONTEXT {
            inner = self.open_call(jump, self.is_foreign(context));
        }
        let edge = Edge { from: (control.address, context), to: (target, inner) };
        self.outcome.edges.extend((!self.is_foreign(context)).then_some(edge));
        self.arrive(jump, target, inner, state);
    }

    /// Code outside the group takes over. `targets` has `None` for one that is not known, and is
    /// empty for a return.
    fn leave(&mut self, jump: &Jump, targets: &[Option<u64>], state: &State) {
        let &Jump { control, context, .. } = jump;
        let is_tail_call = !control.is_call() && !targets.is_empty();
        for &(location, content) in state.entries().iter().filter(|it| !it.0.is_overwritten()) {
            if let Content::Constant(id) = content {
                let written = self.values.constants[id].written;
                self.values.left_over.extend(written.map(|operand| operand.address));
            }
            let Some(id) = self.values.address_in(content) else { continue };
            let Address { value, origin, class, .. } = self.values.addresses[id];
            if targets.contains(&Some(value)) {
                self.outcome.call_pairs |= location.sgpr();
            }
            self.values.passed.extend((class == Class::Label).then_some(id));
            let is_unseen = class == Class::Label && control.is_call() && targets.contains(&None);
            self.values.passed_to_pointer.extend(is_unseen.then_some(id));
            match (origin, content) {
                (Origin::Call(call), Content::Low(_))
                    if is_tail_call && self.is_open(value, context) =>
                {
                    self.resume(call);
                    let mut returned = state.clone();
                    self.after_call(value, &mut returned);
                    self.flow_to(value, self.context_at(value, context), &returned);
                }
                (Origin::Call(_), Content::Low(_)) => _ = self.values.passed_links.insert(id),
                (Origin::Call(_), Content::High(_)) => {}
                (_, Content::Offset(_)) => _ = self.values.uses.insert((id, Use::LeftOverNear)),
                _ => _ = self.values.uses.insert((id, Use::LeftOver)),
            }
        }
    }

    /// A callee may have kept any register or replaced it. It is taken to keep its caller's own
    /// return address, and to put nothing but its results into the VGPRs that are meant for them.
    fn after_call(&mut self, resumes_at: u64, state: &mut State) {
        let results = self.program.machine.vgprs.results;
        state.update(|location, contents| {
            if location.vector().is_some_and(|it| results.contains(it)) && !location.is_lane() {
                contents.retain(|&content| {
                    self.values.is_label(content) || self.values.caller_in(content).is_some()
                });
            }
            let is_return_address = |&content: &Content| {
                self.values.address_in(content).is_some_and(|id| self.values.is_return_address(id))
            };
            if !location.is_overwritten()
                && !contents.is_empty()
                && !contents.iter().any(is_return_address)
            {
                contents.push(Content::Returned);
            }
        });
        state.banks = self.banks_from_outside(resumes_at);
    }

    fn banks_from_outside(&self, address: u64) -> Banks {
        values_of(&self.program.unusual_banks, address).next().unwrap_or(Banks::ZERO)
    }
}

/// The `known` callees, and `None` for a pointer.
fn callees(known: &[u64], exit: Exit) -> Vec<Option<u64>> {
    known.iter().copied().map(Some).chain((exit == Exit::Unknown).then_some(None)).collect()
}
