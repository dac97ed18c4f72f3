//! Keeps what an address may lead to after it has left the analysis's sight, as in memory or in
//! another function. Only hand-written code has such entries and constants.

use std::collections::BTreeSet;
use std::ops::Range;

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::WORD;

use super::{POINTED_INTO, References};
use crate::ir::ranges::overlaps;
use crate::ir::{Control, Exit, Function, Kind, Program, within};

/// More functions than this come from a generator, and may leave no room for trampolines.
const MOST_BY_HAND: usize = 1000;

/// A function that has moved leaves only a jump, so its body decides.
fn is_compiled(program: &Program, function: &Function) -> bool {
    let body = program.goes_on_in(function).filter(|_| program.controls_of(function).len() == 1);
    let body = body.unwrap_or(function);
    program.starts_as_function(body, body.start)
}

/// Whether a function ends with more no-ops than a pool of constants would have floats of -1.
fn has_room(function: &Function) -> bool {
    function.end - function.spare_start >= 8 * WORD
}

/// Whether a function has other words that no path reaches, even if they read as no-ops.
fn has_skipped_words(program: &Program, function: &Function) -> bool {
    let end = if has_room(function) { function.spare_start } else { function.end };
    let (text, controls) =
        (&program.texts[function.text], program.controls_in(function.start..end));
    controls.iter().any(|it| !it.continues() && it.end() < end && !text.is_label(it.end()))
}

/// Makes each function opaque that one of these distances leads into the middle of.
pub fn open_table_targets(program: &mut Program, distances: &[Range<u64>]) {
    for index in 0..program.functions.len() {
        let Function { kind, start, end, .. } = program.functions[index];
        if kind != Kind::Data && overlaps(distances, &(start + WORD..end)) {
            program.make_opaque(index);
        }
    }
}

/// A computed jump from the address of one kernel may be meant for another.
pub fn keep_kernels_near_pointees(program: &mut Program) {
    let (near, mut done) = (program.most_pinned(), 0);
    for index in 0..program.functions.len() {
        let Function { kind, start, is_address_taken, .. } = program.functions[index];
        if kind == Kind::Kernel && is_address_taken {
            let around = start.saturating_sub(near)..start.saturating_add(near);
            let all = within(&program.functions, around, |function| function.start);
            (all.start.max(done)..all.end).for_each(|index| program.pin(index, POINTED_INTO));
            done = all.end;
        }
    }
}

impl References {
    /// Anything may have been added to a pointer to a function, before a jump or a load.
    pub(super) fn keep_pointees(&self, program: &mut Program) {
        let all = 0..program.functions.len();
        let taken = Vec::from_iter(all.filter(|&index| program.functions[index].is_address_taken));
        if taken.is_empty() {
            return;
        }
        for index in taken.iter().flat_map(|&index| index.saturating_sub(1)..=index) {
            // Padding inside a group is laid out again with it.
            program.functions[index].is_padding_used |=
                program.ends_group(index) && !has_room(&program.functions[index]);
        }
        let in_tables = self.targets_in_tables(program);
        let (mut compiled, mut by_hand): (Vec<_>, Vec<_>) =
            taken.iter().partition(|&&index| is_compiled(program, &program.functions[index]));
        compiled.retain(|index| self.altered.contains(index) && self.runs_pointer_jump(program));
        for &index in by_hand.iter().filter(|index| self.altered.contains(index)) {
            program.make_opaque(index);
        }
        by_hand.retain(|&index| {
            let function = &program.functions[index];
            // The pointer to a kernel follows it, and the words around it do not.
            function.kind == Kind::Kernel && in_tables.contains(&function.start)
                || has_skipped_words(program, function)
                || self.runs_pointer_jump(program)
        });
        let can_stay =
            |all: &[usize]| program.is_within_reach(all.iter().map(|&it| &program.functions[it]));
        if !can_stay(&compiled) {
            compiled.clear();
        }
        // A pointer that comes straight from where a relocation stores it has its target known too.
        let may_be_offset =
            self.has_offset_pointer || program.transfers.iter().any(|it| it.1.is_blind());
        if !(can_stay(&by_hand) || may_be_offset && by_hand.len() <= MOST_BY_HAND) {
            by_hand.clear();
        }
        compiled.iter().chain(&by_hand).for_each(|&index| program.pin(index, POINTED_INTO));
        if self.has_offset_pointer {
            by_hand.into_iter().for_each(|index| program.make_opaque(index));
        }
    }

    /// What the relocations point to that follow an indexed address in its section.
    fn targets_in_tables(&self, program: &Program) -> BTreeSet<u64> {
        let pointers = program.object.relocations.iter().filter_map(|it| it.pointer());
        let is_in_table = |place: u64| {
            let table = *self.indexed_data.range(..=place).next_back()?;
            Some(program.section_at(table)?.1.len() as u64 > place - table)
        };
        pointers.filter(|it| is_in_table(it.0) == Some(true)).map(|it| it.1).collect()
    }

    /// A distance in data may lead to constants between the functions.
    pub(super) fn keep_constants(&mut self, program: &mut Program) {
        let targets = self.indexed_data.iter().flat_map(|&table| program.field_targets(table));
        for (index, target) in Vec::from_iter(targets) {
            let is_padding = target >= program.functions[index].end;
            if is_padding && program.has_inner_padding(index) {
                self.mark_loaded(program, index);
            }
            program.functions[index].is_padding_used |= is_padding;
            // Constants that start with zeros seem to start after their padding.
            let words = index + usize::from(is_padding);
            if program.functions.get(words).is_some_and(|it| program.is_unnamed_data(it)) {
                self.mark_loaded(program, words);
            }
        }
    }

    /// Whether the object jumps through a pointer, and passes control in a way that no compiler does.
    pub(super) fn has_hand_written_flow(&self, program: &Program) -> bool {
        let is_goto = |it: &Control| it.flow == Flow::IndirectJump;
        let is_hand_written = |function: &Function| match function.kind {
            Kind::Device => {
                function.is_called
                    && !is_compiled(program, function)
                    && program.is_called_at(function, function.start)
            }
            Kind::Kernel => {
                let mut controls = program.controls_of(function).iter();
                controls.any(|it| is_goto(it) && program.exit_of(it) == Exit::Unknown)
            }
            _ => false,
        };
        let mut computed = program.computed_jumps.iter().filter_map(|&at| program.control_at(at));
        program.has_pointer_jump
            && (program.edges.iter().any(|edge| edge.to.1 != 0)
                || computed.any(is_goto)
                || program.functions.iter().any(is_hand_written))
    }
}
