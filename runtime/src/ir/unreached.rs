//! What the shape of a function says of whether its words are code or data.

use std::ops::Range;

use gfxpatch_isa::Flow;
use gfxpatch_targets::machine::{Role, WORD};

use super::{Control, Function, Kind, Program};

/// Whether a terminator follows `address` in its function. A float can read as a jump, so one counts
/// only if it stays in a function that has a symbol, or is that of a function that has moved.
pub fn ends_as_code(program: &Program, function: &Function, address: u64) -> bool {
    let mut controls = program.controls_in(address..function.end).iter().rev();
    let stays =
        |target| !function.is_nameless() && (function.start..function.end).contains(&target);
    let has_moved =
        |target| program.function_starting_at(target).is_some_and(|it| it.text != function.text);
    controls.any(|control| match control.flow {
        Flow::Jump if control.address == address && control.target().is_some_and(has_moved) => true,
        Flow::Jump => control.target().is_some_and(stays),
        flow => matches!(flow, Flow::End | Flow::IndirectJump),
    })
}

/// Whether words without a symbol start as a compiled function does, or as one that has moved.
pub fn starts_as_function(program: &Program, function: &Function, address: u64) -> bool {
    let mut roles = program.instructions(function, address).map(|it| program.role(&it.1));
    let first = roles.find(|&role| role != Some(Role::EntersExpertMode));
    let jump = program.control_at(address).filter(|it| it.flow == Flow::Jump);
    first == Some(Some(Role::WaitsForCaller))
        || jump
            .and_then(Control::target)
            .is_some_and(|to| program.text_at(to).is_some_and(|it| it != function.text))
}

/// A function that is called through a pointer has a way back, or else starts with a jump to one.
pub fn only_ends_program(program: &Program, function: &Function, address: u64) -> bool {
    let flows = || program.controls_in(address..function.end).iter().map(|control| control.flow);
    flows().any(|flow| flow == Flow::End) && flows().all(|flow| flow != Flow::IndirectJump)
}

/// Whether a function is only words without a symbol or a terminator.
pub fn is_unnamed_data(program: &Program, words: &Function) -> bool {
    words.kind == Kind::Unnamed && !ends_as_code(program, words, words.start)
}

/// The same, if no code runs into them either.
pub fn is_pool(program: &Program, words: &Function) -> bool {
    !words.is_entered_by_code && is_unnamed_data(program, words)
}

/// Whether words without a symbol, which are no code, follow a function.
pub fn has_suffix(program: &Program, index: usize) -> bool {
    let next = program.functions.get(index + 1);
    next.is_some_and(|it| is_unnamed_data(program, it))
}

/// Whether no label lies between the last terminator and `address`, so that no known path comes there.
pub fn follows_terminator(program: &Program, function: &Function, address: u64) -> bool {
    let last_label = program.texts[function.text].labels(function.start..address + 1).last();
    let mut since = program.controls_in(last_label.unwrap_or(function.start)..address).iter();
    since.any(|control| !control.continues())
        || function.kind == Kind::Unnamed && last_label.is_none()
}

/// Whether only no-ops lie between a branch or a call and `address`.
pub fn follows_control(program: &Program, function: &Function, address: u64) -> bool {
    let last = program.controls_in(function.start..address).last();
    last.is_some_and(|last| {
        let mut between = program.texts[function.text].words(last.end()..address);
        between.all(|word| word == program.machine.no_op)
    })
}

/// Whether an end of the program is all the evidence that some words are code. The float -1.375 reads
/// as one, and real code would access memory before it.
pub fn only_seems_to_end(program: &Program, function: &Function, address: u64) -> bool {
    let mut code = program.instructions(function, address).map(|it| it.1);
    let first = code.find(|it| it.flow() != Flow::Next || it.accesses_memory());
    first.is_some_and(|it| it.flow() == Flow::End)
}

/// The words that follow a terminator, with no jump to them. Each run starts past its no-ops.
pub fn unreached_runs(program: &Program, function: &Function) -> impl Iterator<Item = Range<u64>> {
    let text = &program.texts[function.text];
    let ends =
        program.controls_in(function.start..function.end).iter().filter(|it| !it.continues());
    let mut covered = 0;
    ends.filter_map(move |control| {
        (control.address >= covered).then_some(())?;
        covered = text.labels(control.end()..function.end).next().unwrap_or(function.end);
        let first =
            text.words(control.end()..covered).position(|it| it != program.machine.no_op)?;
        Some(control.end() + first as u64 * WORD..covered)
    })
}

/// So much code can stay put at little risk of a refusal, as its trampolines are within reach.
pub fn most_pinned(program: &Program) -> u64 {
    WORD << (program.machine.branch_offset.width - 2)
}

/// Whether all of a function's section can.
pub fn is_small(program: &Program, function: &Function) -> bool {
    let text = &program.texts[function.text];
    text.end() - text.start <= most_pinned(program)
}

/// Whether all of these functions can.
pub fn is_within_reach<'f>(program: &Program, all: impl Iterator<Item = &'f Function<'f>>) -> bool {
    all.map(|function| function.end - function.start).sum::<u64>() <= most_pinned(program)
}

/// Whether a function has words that no path reaches and that `may_be_read`. If a jump `may_run`
/// them, those that end as code do not count.
pub fn may_hold_data(
    program: &Program,
    function: &Function,
    may_run: bool,
    may_be_read: impl Fn(&Range<u64>) -> bool,
) -> bool {
    #[cfg(test)]
    if crate::sabotage::Sabotage::Tables.is_on() {
        return false;
    }
    let has_end = |run| program.controls_in(run).iter().any(|it: &Control| !it.continues());
    unreached_runs(program, function)
        .filter(|run| is_small(program, function) || may_be_read(run))
        .any(|run| !(may_run && ends_as_code(program, function, run.start) && has_end(run)))
}

/// Whether a function ends with words that no path reaches, and that are no code.
pub fn ends_with_data(program: &Program, function: &Function) -> bool {
    let last = unreached_runs(program, function).last().filter(|run| run.end == function.end);
    last.is_some_and(|run| !ends_as_code(program, function, run.start))
}

/// Whether a function has words that read as padding and that would move along with it. Zero and the
/// float -1 read as padding.
pub fn has_inner_padding(program: &Program, index: usize) -> bool {
    let function = &program.functions[index];
    function.spare_start < function.end
        || function.end < function.limit && !ends_group(program, index)
}

pub fn ends_group(program: &Program, index: usize) -> bool {
    program.groups[program.functions[index].group].functions.end == index + 1
}
