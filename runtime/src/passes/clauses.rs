//! Keeps inserted instructions out of clauses.

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Role, WORD, size_of};

use crate::analysis::Analysis;
use crate::ir::{Edit, Edits, Function, Program, Unreached};

pub fn opens_clause(program: &Program, instruction: &Instruction) -> bool {
    matches!(program.role(instruction), Some(Role::OpensClause(_)))
}

/// Removes each clause that covers an edit of the function, since an inserted instruction may be
/// illegal in it. Those edits start at `first`.
pub fn open_clauses(analysis: &Analysis, function: &Function, edits: &mut Edits, first: usize) {
    let program = analysis.program;
    let mut roles = program.roles_in(function.start..function.end).iter();
    if !roles.any(|&(at, role)| matches!(role, Role::OpensClause(_)) && !edits.touches(at)) {
        return;
    }
    let is_code =
        |&start: &u64| function.unreached == Unreached::Code || analysis.is_reachable(start);
    for edit in edits.list.split_off(first) {
        let only = || program.machine.decode(&edit.words, function.wave);
        let is_lone = || !edit.resizes() && only().is_some_and(|it| size_of(&it) == edit.size());
        if let Some(start) = program.clause_over(function, edit.address, |it| edits.touches(it))
            && !is_lone()
            && is_code(&start)
        {
            let position = edits.list.partition_point(|edit| edit.address <= start);
            edits
                .list
                .insert(position, Edit::new(start..start + WORD, [program.machine.no_op].into()));
        }
        edits.list.push(edit);
    }
}
