//! Follows the branches whose targets are in their instructions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gfxpatch_isa::{Flow, MAX_WORDS};
use gfxpatch_targets::machine::WORD;

use super::{Control, Function, Kind, Program, values_of};

const MISSES: &str = "this points between instructions, or outside the code";

impl Program<'_> {
    /// Resolves the branches that stay inside a function that has just been scanned, which are
    /// nearly all.
    pub(super) fn resolve_own_branches(&mut self, function: &mut Function) {
        let (text, first) = (&self.texts[function.text], function.first_control);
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
                (Flow::End, None) => {}
                _ => self.unresolved.push(index),
            }
        }
    }

    /// Resolves the others. Gives the pairs of functions that they join.
    pub(super) fn resolve_branches(&mut self) -> Vec<(usize, usize)> {
        let (mut joined, mut own) = (Vec::new(), 0);
        for position in 0..self.unresolved.len() {
            let index = self.unresolved[position];
            let control = self.controls[index];
            while self.functions[own].limit <= control.address {
                own += 1;
            }
            self.has_offset_jumps |= control.flow == Flow::OffsetJump;
            let Some(target) = control.target() else { continue };
            let at_end = (target == self.functions[own].end).then_some(own);
            let landing = self.function_index(target).or(at_end);
            let Some(landing) = landing.filter(|&it| self.is_landing(&self.functions[it], target))
            else {
                self.controls[index].lose_target();
                self.record_miss(control.address, target);
                let (function, around) = (&self.functions[own], self.function_index(target));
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
            // A trampoline joins nothing, so that an output has the groups of its input.
            if !same_section || landing != own && self.is_trampoline_jump(&control) {
                let source = &self.functions[own];
                let is_forwarding = source.start == control.address
                    && source.name().is_some()
                    && self.trampoline_of(&control).is_none();
                let is_detour = control.flow == Flow::Jump && !is_forwarding;
                self.detours.extend(is_detour.then_some((target, control.address)));
                let is_launch = source.kind == Kind::Kernel && is_detour && !same_section;
                let is_call = !self.is_trampoline_jump(&control);
                let body = &mut self.functions[landing];
                if is_call && (body.kind, body.start) == (Kind::Unnamed, target) {
                    body.kind = Kind::Device;
                }
                body.is_kernel_body |= is_launch && body.start == target;
                body.is_called = true;
                self.pointers.push(target);
                self.pin(own, "it branches to another section or a trampoline");
                self.pin(landing, "another section or a trampoline branches to it");
            } else if landing != own {
                joined.push((own.min(landing), own.max(landing)));
            }
        }
        self.detours.sort_unstable();
        joined
    }

    pub(super) fn record_miss(&mut self, jump: u64, target: u64) {
        self.faults.push((jump, MISSES));
        self.misses.push((Some(jump), target));
    }

    pub(super) fn land(&mut self, function: usize, target: u64) {
        let function = &mut self.functions[function];
        function.is_entered_by_code |= target == function.start;
        self.texts[function.text].add_label(target);
    }

    /// Whether a jump there comes to an instruction of the function, or to its end.
    pub(super) fn is_landing(&self, function: &Function, target: u64) -> bool {
        target == function.end || self.texts[function.text].starts_instruction(target)
    }

    pub(super) fn pin(&mut self, function: usize, reason: &'static str) {
        self.functions[function].pinned.get_or_insert(reason);
    }

    /// Whether a jump leads to a trampoline, or back from one.
    fn is_trampoline_jump(&self, jump: &Control) -> bool {
        let target = jump.target().filter(|_| jump.flow == Flow::Jump);
        target.is_some_and(|target| {
            self.trampoline_at(target) == Some((jump.address, target))
                || self.trampoline_at(jump.address).is_some()
        })
    }

    /// Whether a trampoline goes back to this address.
    pub fn is_way_back(&self, address: u64) -> bool {
        values_of(&self.detours, address).any(|jump| self.trampoline_at(jump).is_some())
    }

    /// The jump to the trampoline that holds `address`, if one does, and that trampoline's start.
    pub fn trampoline_at(&self, address: u64) -> Option<(u64, u64)> {
        let all = self.trampolines.get_or_init(|| {
            let found = |jump: &Control| Some((jump.address, self.trampoline_of(jump)?.0));
            let mut shapes = BTreeMap::from_iter(self.controls.iter().filter_map(found));
            // The code between two sites has that shape too, seen from their adjacent trampolines.
            let ends = BTreeSet::from_iter(shapes.values().map(|code| code.end));
            let firsts = Vec::from_iter(shapes.keys().copied().filter(|jump| !ends.contains(jump)));
            let mut all = Vec::new();
            for mut jump in firsts {
                while let Some(code) = shapes.remove(&jump) {
                    let between = shapes.remove(&code.end);
                    all.push((code, jump));
                    let Some(between) = between else { break };
                    jump = between.end;
                }
            }
            all.sort_unstable_by_key(|(code, _)| code.start);
            all
        });
        let (code, jump) = all[..all.partition_point(|it| it.0.start <= address)].last()?;
        (address < code.end + WORD).then_some((*jump, code.start))
    }

    /// The function on whose behalf the code at `address` runs. A trampoline and a prologue that lies
    /// apart have no symbol of their own.
    pub fn owner_of(&self, address: u64) -> Option<&Function<'_>> {
        let function = self.function_at(self.trampoline_at(address).map_or(address, |it| it.0))?;
        let jump = self.controls_of(function).first();
        let body = jump.filter(|_| function.kind == Kind::Kernel && function.name().is_none());
        body.and_then(|jump| self.function_starting_at(self.only_target(jump)?)).or(Some(function))
    }

    /// If a jump leads to a trampoline: its straight-line code, and the address that it goes back
    /// to, which is the first after the jump that holds no no-op.
    pub fn trampoline_of(&self, jump: &Control) -> Option<(Range<u64>, u64)> {
        let start = jump.target().filter(|_| jump.flow == Flow::Jump)?;
        let host = self.function_at(start)?;
        let last = self.controls_in(start..host.end).first();
        let last = last.filter(|_| host.start < start || host.is_nameless())?;
        let site = jump.end()..=jump.address + MAX_WORDS as u64 * WORD;
        let back = last.target().filter(|back| last.flow == Flow::Jump && site.contains(back))?;
        let skips_no_ops = self.has_only_no_ops(self.text_at(jump.address)?, jump.end()..back);
        skips_no_ops.then_some((start..last.address, back))
    }
}
