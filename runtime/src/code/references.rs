//! Follows branches, address builders and relocations to the code that they name.

use gfxpatch_isa::Flow;

use super::{Builder, Function, Kind, Program, Unreached};
use crate::budget::Budget;
use crate::machine::{Role, Scalars, WORD, size_of};

/// How many times over the searches for prefetch hints may read the code, all together.
const HINT_PASSES: u64 = 16;

const UNFOLLOWED: &str = "it uses its own address in a way that cannot be followed";
const POINTED_INTO: &str = "something points into its middle";
const MISSES: &str = "this points between instructions, or outside the code";

/// What is seen to be done with an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// The builder that starts here feeds a jump or a call.
    Run(u64),
    Load,
    /// A builder makes it. It may be a table's address less an offset, and so land anywhere.
    Built,
    /// A relocation stores it.
    Stored,
}

/// The first instruction that reads what a builder has made.
#[derive(Clone, Copy)]
enum Reader {
    /// It lies at this address.
    Jump(u64),
    Call,
    Load,
    Other,
}

/// What follows a read of the PC.
struct Followed {
    function: usize,
    builder: Option<(Builder, Reader)>,
    /// Where the address is complete and what holds it, unless it is plainly more than a hint.
    possible_hint: Option<(u64, Scalars)>,
}

impl Program<'_> {
    /// Sets the labels, builders, pointers and pins. Gives the pairs of functions that a short
    /// branch joins.
    pub(super) fn resolve_references(&mut self, threads: &Budget) -> Vec<(usize, usize)> {
        let joined = self.resolve_branches();
        self.resolve_builders(threads);
        for relocation in &self.object.relocations {
            if let Some(target) = relocation.target() {
                self.point_at(target, Purpose::Stored);
            }
            relocation.words().for_each(|address| self.note_loader_write(address));
        }
        self.distrust_unnamed();
        self.pointers.sort_unstable();
        self.detours.sort_unstable();
        self.faults.sort_unstable();
        joined
    }

    /// Resolves the branches that stay inside a function that has just been scanned, which are
    /// nearly all.
    pub(super) fn resolve_own_branches(&mut self, function: &mut Function) {
        let (text, first) = (&mut self.texts[function.text], function.first_control);
        text.add_label(function.start);
        for (control, index) in self.controls[first..].iter().zip(first..) {
            match (control.flow, control.target()) {
                (Flow::Branch | Flow::Jump, Some(target))
                    if (function.start..function.end).contains(&target)
                        && text.starts_instruction(target) =>
                {
                    function.is_entered_by_code |= target == function.start;
                    text.add_label(target);
                }
                (Flow::End, None) => function.last_exit = Some(control.address),
                (flow, _) => {
                    if flow == Flow::IndirectJump {
                        function.last_exit = Some(control.address);
                    }
                    self.unresolved.push(index);
                }
            }
        }
    }

    fn resolve_branches(&mut self) -> Vec<(usize, usize)> {
        let (mut joined, mut own) = (Vec::new(), 0);
        for position in 0..self.unresolved.len() {
            let index = self.unresolved[position];
            let control = self.controls[index];
            while self.functions[own].limit <= control.address {
                own += 1;
            }
            let takes_own_address =
                control.flow == Flow::Call && control.target() == Some(control.end());
            self.has_offset_jumps |= control.flow == Flow::OffsetJump;
            if takes_own_address {
                self.pin(own, UNFOLLOWED);
            }
            let Some(target) = control.target() else { continue };
            let Some(landing) = self.landing(own, target) else {
                self.controls[index].set_target(None);
                self.faults.push((control.address, MISSES));
                let (function, around) = (&self.functions[own], self.function_at(target));
                if (function.kind, function.start) == (Kind::Device, control.address)
                    && control.flow == Flow::Jump
                    && target.is_multiple_of(WORD)
                    && around.is_none_or(|index| target > self.functions[index].end)
                {
                    self.bodies_in_padding.push(target);
                }
                continue;
            };
            self.land(landing, target);
            let same_section = self.functions[own].text == self.functions[landing].text;
            if !same_section {
                let source = &self.functions[own];
                let is_forwarding = source.start == control.address && source.name().is_some();
                let is_detour = control.flow == Flow::Jump && !is_forwarding;
                self.detours.extend(is_detour.then_some((target, control.address)));
                let is_launch = source.kind == Kind::Kernel && control.flow == Flow::Jump;
                let body = &mut self.functions[landing];
                body.is_kernel_body |= is_launch && body.start == target;
                self.pointers.push(target);
                self.pin(own, "it branches to another section");
                self.pin(landing, "another section branches to it");
            } else if landing != own {
                joined.push((own.min(landing), own.max(landing)));
            }
        }
        joined
    }

    fn land(&mut self, function: usize, target: u64) {
        let function = &mut self.functions[function];
        function.is_entered_by_code |= target == function.start;
        self.texts[function.text].add_label(target);
    }

    /// The function in which a jump from the function `own` lands, if it lands on an instruction or
    /// at an end.
    fn landing(&self, own: usize, target: u64) -> Option<usize> {
        let Function { start, end, limit, .. } = self.functions[own];
        let index = match (start..limit).contains(&target) {
            true => own,
            false => self.function_at(target).or((target == end).then_some(own))?,
        };
        let function = &self.functions[index];
        (target == function.end || self.texts[function.text].starts_instruction(target))
            .then_some(index)
    }

    fn follow(&self, address: u64) -> Option<Followed> {
        let own = self.function_at(address)?;
        let function = &self.functions[own];
        let Some(builder) = self.follow_builder(function, address) else {
            let possible_hint = self.decode(function, address).and_then(|read| {
                Some((address + size_of(&read), Scalars::of(read.operand(0)?.value)))
            });
            return Some(Followed { function: own, builder: None, possible_hint });
        };
        let first = self.first_reader(function, &builder);
        let may_be_hint = first.is_none_or(|(_, reader)| {
            matches!(self.role(&reader), Some(Role::PrefetchesCode | Role::WritesLane))
        });
        let reader = match first {
            Some((at, jump)) if jump.flow() == Flow::IndirectJump => Reader::Jump(at),
            Some((_, call)) if call.flow() == Flow::IndirectCall => Reader::Call,
            Some((_, load)) if load.accesses_memory() => Reader::Load,
            _ => Reader::Other,
        };
        let possible_hint = may_be_hint.then_some((builder.end, builder.registers));
        Some(Followed { function: own, builder: Some((builder, reader)), possible_hint })
    }

    fn resolve_builders(&mut self, threads: &Budget) {
        let mut budget = self.texts.iter().map(|text| text.end() - text.start).sum::<u64>();
        budget = budget / WORD * HINT_PASSES;
        let reads = self.roles.iter().filter(|role| role.1 == Role::ReadsPc).map(|role| role.0);
        let followed = threads.map_many(&Vec::from_iter(reads), |&address| self.follow(address));
        let mut found = Vec::with_capacity(followed.len());
        for Followed { function: own, builder, possible_hint } in followed.into_iter().flatten() {
            let function = &self.functions[own];
            if possible_hint
                .is_some_and(|(at, held)| self.only_prefetched(function, at, held, &mut budget))
            {
                continue;
            }
            let Some((builder, reader)) = builder else {
                self.pin(own, UNFOLLOWED);
                continue;
            };
            if let Some(landing) = self.landing(own, builder.target) {
                self.land(landing, builder.target);
            }
            found.push((own, builder, reader));
        }
        // Only now are all the labels known, and one inside a builder breaks it.
        for (own, builder, reader) in found {
            self.accept_builder(own, builder, reader);
        }
    }

    fn accept_builder(&mut self, own: usize, mut builder: Builder, reader: Reader) {
        let function = &self.functions[own];
        let unbroken = |end| self.texts[function.text].labels(builder.base..end).next().is_none();
        if !unbroken(builder.end) {
            self.pin(own, UNFOLLOWED);
            return self.point_at(builder.target, Purpose::Built);
        }
        let landing = self.landing(own, builder.target);
        match reader {
            Reader::Jump(at) if unbroken(at + WORD) => {
                (builder.is_branch, builder.used_at) = (true, at);
                let index = self.controls.partition_point(|control| control.address < at);
                if let Some(control) = self.controls.get_mut(index).filter(|c| c.address == at) {
                    control.set_target(landing.map(|_| builder.target));
                }
                if landing != Some(own) {
                    self.point_at(builder.target, Purpose::Run(builder.address));
                }
            }
            Reader::Jump(_) | Reader::Call => {
                self.point_at(builder.target, Purpose::Run(builder.address));
            }
            Reader::Load => self.point_at(builder.target, Purpose::Load),
            Reader::Other => self.point_at(builder.target, Purpose::Built),
        }
        self.builders.push(builder);
    }

    /// Notes that `target` is taken as a value.
    fn point_at(&mut self, target: u64, purpose: Purpose) {
        let Some(index) = self.function_at(target) else { return };
        let function = &self.functions[index];
        let (is_start, kind) = (target == function.start, function.kind);
        let is_instruction = self.texts[function.text].starts_instruction(target);
        let is_code = match purpose {
            Purpose::Run(_) => true,
            Purpose::Load => false,
            _ => {
                is_instruction
                    && (is_start && kind <= Kind::Device || function.last_exit >= Some(target))
            }
        };
        if let (Purpose::Run(source), false) = (purpose, is_instruction || target >= function.end) {
            self.faults.push((source, MISSES));
        }
        if is_code && is_instruction {
            self.texts[function.text].add_label(target);
            self.pointers.push(target);
            self.functions[index].kind =
                if is_start && kind == Kind::Unnamed { Kind::Device } else { kind };
        } else if !is_start || kind > Kind::Device || purpose == Purpose::Load {
            self.suspect_data(
                index,
                target,
                if purpose == Purpose::Load { Unreached::Data } else { Unreached::CodeOrData },
            );
        }
        // Only what is known to mean a kernel can follow it to a new place.
        if !is_start || kind == Kind::Kernel && purpose == Purpose::Built {
            self.pin(index, POINTED_INTO);
        }
    }

    /// A relocated operand moves with its instruction. Any other such word is data, even if it
    /// reads as padding in the file.
    fn note_loader_write(&mut self, address: u64) {
        let Some(index) = self.function_at(address) else { return };
        let function = &self.functions[index];
        if address >= function.end || self.texts[function.text].starts_instruction(address) {
            self.suspect_data(index, address, Unreached::CodeOrData);
        }
    }

    fn suspect_data(&mut self, index: usize, target: u64, unreached: Unreached) {
        // A table that starts with zeros seems to start in the padding before it.
        let in_padding = target >= self.functions[index].end;
        let next =
            self.functions.get(index + 1).filter(|next| in_padding && next.kind == Kind::Unnamed);
        for index in index..=index + usize::from(next.is_some()) {
            let function = &mut self.functions[index];
            (function.unreached, function.is_padding_used) =
                (function.unreached.max(unreached), true);
            self.pin(index, "data may be read from it");
        }
    }

    /// Words without a symbol may be data, or the target of an address that could not be followed.
    fn distrust_unnamed(&mut self) {
        let is_lost = self.functions.iter().any(|function| function.pinned == Some(UNFOLLOWED));
        for function in self
            .functions
            .iter_mut()
            .filter(|function| function.kind != Kind::Kernel && function.name().is_none())
        {
            if function.last_exit.is_none() {
                function.unreached = function.unreached.max(Unreached::CodeOrData);
            }
            if is_lost {
                function.pinned = Some(
                    "it has no symbol, and an address that cannot be followed may point to it",
                );
                function.is_padding_used = true;
            }
        }
    }

    fn pin(&mut self, function: usize, reason: &'static str) {
        let pinned = &mut self.functions[function].pinned;
        // This reason has effects on other functions too, so no other may hide it.
        *pinned = pinned.filter(|_| reason != UNFOLLOWED).or(Some(reason));
    }
}
