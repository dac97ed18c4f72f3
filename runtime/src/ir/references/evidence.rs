//! Weighs the references to some words against their shape, to tell code from data.

use std::collections::BTreeSet;

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{Role, WORD};

use super::References;
use crate::ir::unreached::{
    ends_as_code, only_ends_program, only_seems_to_end, starts_as_function, unreached_runs,
};
use crate::ir::{Control, Function, Kind, Program};

impl References {
    /// Whether the words at `address` come to a terminator before other code joins them. Data that
    /// lies before some code does not.
    pub fn ends_by_itself(&self, program: &Program, function: &Function, address: u64) -> bool {
        let later = program.controls_in(address..function.end);
        let Some(last) = later.iter().position(|control| !control.continues()) else {
            return false;
        };
        if only_seems_to_end(program, function, address) {
            return false;
        }
        let (own, inside) = (&later[..=last], address + WORD..later[last].end());
        let targets = BTreeSet::from_iter(own.iter().filter_map(Control::target));
        let skip = program.controls_in(function.start..address).last().and_then(Control::target);
        let mut labels = program.texts[function.text].labels(inside.clone());
        // A table is read in several layouts, and the wrong ones lead anywhere.
        let is_guess = |at| self.guessed.contains(at) && self.guessed.contains(&address);
        labels.all(|label| {
            targets.contains(&label) && Some(label) != skip || program.is_way_back(label)
        }) && self.taken.range(inside).all(|it| is_guess(it.0))
    }

    /// Whether the words at `address` are a case of a switch that runs on into the code after it.
    /// Constants look the same, so a table must lead to other code here, and no callee may use it.
    pub fn is_open_case(&self, program: &Program, function: &Function, address: u64) -> bool {
        let next = program.texts[function.text].labels(address + WORD..function.end).next();
        let own = program.controls_in(address..next.unwrap_or(function.end));
        let is_only_a_guess = self.guessed.contains(&address) && !self.run_near.contains(&address);
        !(is_only_a_guess || self.escaped.contains(&address))
            && self.accepted.range(function.start..function.end).next().is_some()
            && !self.callers.contains(&function.group)
            && own.iter().all(|it| it.flow != Flow::Trap)
    }

    /// Whether a function has words that no known path reaches, and that may be code. A jump through
    /// a pointer may lead there, by way of a table that is not recognised.
    pub fn has_unexplained_code(&self, program: &Program, index: usize) -> bool {
        let function = &program.functions[index];
        let is_orphan = function.kind == Kind::Unnamed
            && !(function.is_called || function.is_entered_by_code)
            && ends_as_code(program, function, function.start);
        let runs = unreached_runs(program, function).take_while(|_| function.kind <= Kind::Device);
        runs.chain(is_orphan.then_some(function.start..function.end)).any(|run| {
            let has_end = program.controls_in(run.clone()).iter().any(|it| !it.continues());
            !program.is_loaded(run.start..run.start + WORD)
                && (has_end || !self.loaded.contains(&index))
        })
    }

    /// Whether a function may find its data from the address that it was called through, or hands
    /// that address to others.
    pub fn may_be_base(&self, program: &Program, function: &Function) -> bool {
        let (mut unwritten, mut is_read) = (self.call_pairs, false);
        program.visit_uses(function, function.start..function.end, |_, used| {
            is_read |= used.reads.meets(unwritten) && used.role != Some(Role::WritesLane);
            unwritten = unwritten - used.writes;
        });
        is_read || self.own_starts.contains(&function.start)
    }

    /// Whether only its symbol says that a function is code, while something may load from it.
    pub fn may_be_table(&self, program: &Program, index: usize) -> bool {
        let function = &program.functions[index];
        let leaves = |it: &Control| {
            let is_tail_call =
                it.target().is_some_and(|to| program.function_starting_at(to).is_some());
            it.is_call() || it.flow == Flow::Trap || it.flow == Flow::Jump && is_tail_call
        };
        let controls = program.controls_in(function.start..function.end);
        let reads_as_code = || match function.has_type {
            true => {
                controls.iter().any(leaves)
                    || ends_as_code(program, function, function.start)
                        && (!only_ends_program(program, function, function.start)
                            || starts_as_function(program, function, function.start))
            }
            // Zero reads as a trap, and other floats as a branch or a call.
            false => {
                self.run.contains(&function.start)
                    || starts_as_function(program, function, function.start)
                    || controls.iter().any(|it| it.flow == Flow::IndirectJump)
            }
        };
        function.kind == Kind::Device
            && !function.is_nameless()
            && (function.is_address_taken || self.loaded.contains(&index))
            && !function.is_entered_by_code
            && !reads_as_code()
    }
}
