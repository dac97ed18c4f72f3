//! Reads the code again where a first reading has shown more of where it starts.

use std::collections::BTreeSet;

use gfxpatch_object::CodeObject;
use gfxpatch_targets::machine::{Machine, WORD, size_of};

use super::ModuleAnalyses;
use crate::Error;
use crate::budget::Budget;
use crate::ir::{Kind, Program, Starts, continues, relative_target};

/// Each reading can show jumps through registers that the last one hid. A jump that still misses
/// after so many is refused.
const MOST_READINGS: usize = 12;

pub fn read_program<'a>(
    object: &'a CodeObject<'a>,
    machine: &'static Machine,
    budget: &Budget,
) -> Result<Program<'a>, Error> {
    let mut known = Starts::default();
    for _ in 1..MOST_READINGS {
        let program = Program::read(object, machine, &known, budget)?;
        let mut found = known.clone();
        found.functions.extend(unnamed_functions(&program));
        found.functions.extend(&program.bodies_in_padding);
        let module = ModuleAnalyses::new(&program);
        found.instructions.extend(hidden_instructions(&module));
        found.banks = module.unusual_banks();
        for list in [&mut found.functions, &mut found.instructions] {
            list.sort_unstable();
            list.dedup();
        }
        if found == known {
            return Ok(program);
        }
        known = found;
    }
    Program::read(object, machine, &known, budget)
}

/// The pointers into code without symbols. They start functions, unless they are the entries of a
/// jump table.
fn unnamed_functions(program: &Program) -> impl Iterator<Item = u64> {
    let is_for_trampoline = |at| program.is_way_back(at) || program.trampoline_at(at).is_some();
    program.pointers.iter().copied().filter(move |&address| {
        let function = program.function_at(address);
        function.is_some_and(|function| address != function.start && function.is_nameless())
            && !program.groups[program.group_at(address)].is_opaque
            && !is_for_trampoline(address)
    })
}

/// The scan takes data among the code for instructions, of which the last may cover the start of a
/// real one. This finds those starts, by decoding from where a jump has missed.
fn hidden_instructions<'p>(module: &'p ModuleAnalyses<'p>) -> BTreeSet<u64> {
    let (program, mut analyses) = (module.program, std::collections::HashMap::new());
    let mut is_reachable = |address| {
        let group = program.group_at(address);
        let analyse = || module.analyse(&program.groups[group]);
        analyses.entry(group).or_insert_with(analyse).is_reachable(address)
    };
    // Any branch of an opaque function may run, and one into its padding may go on from there.
    let may_run_on = |jump: u64, target: u64| {
        program
            .function_at(jump)
            .is_some_and(|it| it.is_opaque && (it.end..it.limit).contains(&target))
    };
    let misses = program.misses.iter().filter(|&&(jump, target)| {
        jump.is_none_or(|jump| may_run_on(jump, target) || is_reachable(jump))
    });
    let mut waiting = Vec::from_iter(misses.map(|&(jump, target)| (target, jump.is_some())));
    let (mut hidden, mut seen) = (BTreeSet::new(), BTreeSet::new());
    while let Some((address, is_run)) = waiting.pop() {
        let Some(function) = program.function_at(address).filter(|it| it.kind != Kind::Data) else {
            continue;
        };
        let text = &program.texts[function.text];
        if !address.is_multiple_of(WORD) || is_run && !seen.insert(address) {
            continue;
        } else if address >= function.end {
            // The last words of a function without a size may have been taken for padding.
            let is_own = address > function.end && !program.bodies_in_padding.contains(&address);
            hidden.extend((is_run && is_own).then_some(address));
            continue;
        } else if !text.starts_instruction(address) {
            if text.instruction_before(address).is_some_and(&mut is_reachable) {
                continue;
            }
            hidden.insert(address);
        } else if is_reachable(address) {
            continue;
        }
        if let Some(instruction) = program.decode(function, address).filter(|_| is_run) {
            let next = continues(instruction.flow()).then(|| address + size_of(&instruction));
            let targets = relative_target(&instruction, address).into_iter().chain(next);
            waiting.extend(targets.map(|target| (target, true)));
        }
    }
    hidden
}
