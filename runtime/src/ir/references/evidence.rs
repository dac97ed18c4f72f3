//! Weighs the references to some words against their shape, to tell code from data.

use std::collections::BTreeSet;

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{Role, WORD};

use super::References;
use crate::ir::{Control, Function, Kind, Program};

impl References {
    /// Whether the words at `address` come to a terminator before other code joins them. Data that
    /// lies before some code does not.
    pub fn ends_by_itself(&self, program: &Program, function: &Function, address: u64) -> bool {
        let later = program.controls_in(address..function.end);
        let Some(last) = later.iter().position(|control| !control.continues()) else {
            return false;
        };
        if program.only_seems_to_end(function, address) {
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
        let own = program.controls_in(address..program.next_label(function, address + WORD));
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
            && program.ends_as_code(function, function.start);
        let runs = program.unreached_runs(function).take_while(|_| function.kind <= Kind::Device);
        runs.chain(is_orphan.then_some(function.start..function.end)).any(|run| {
            !program.is_loaded(run.start..run.start + WORD)
                && (program.has_terminator(run) || !self.loaded.contains(&index))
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
        let reads_as_code = || match function.has_type {
            true => {
                program.controls_of(function).iter().any(leaves)
                    || program.ends_as_code(function, function.start)
                        && (!program.only_ends_program(function, function.start)
                            || program.starts_as_function(function, function.start))
            }
            // Zero reads as a trap, and other floats as a branch or a call.
            false => {
                self.run.contains(&function.start)
                    || program.starts_as_function(function, function.start)
                    || program.has_indirect_jump(function.start..function.end)
            }
        };
        function.kind == Kind::Device
            && !function.is_nameless()
            && (function.is_address_taken || self.loaded.contains(&index))
            && !function.is_entered_by_code
            && !reads_as_code()
    }
}
