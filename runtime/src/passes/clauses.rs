//! Keeps inserted instructions out of clauses.

use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Role, WORD, size_of};

use crate::analysis::Analysis;
use crate::ir::{Edit, Edits, Function, Program, Unreached};

pub fn opens_clause(program: &Program, instruction: &Instruction) -> bool {
    matches!(program.role(instruction), Some(Role::OpensClause(_)))
}

/// Adds the function's `own` edits to `edits`, and removes each clause that covers one, since an
/// inserted instruction may be illegal in it.
pub fn open_clauses(analysis: &Analysis, function: &Function, own: Vec<Edit>, edits: &mut Edits) {
    let program = analysis.program;
    let roles = program.roles_in(function.start..function.end);
    let has_clause = roles.iter().any(|role| matches!(role.1, Role::OpensClause(_)));
    let is_code =
        |&start: &u64| function.unreached == Unreached::Code || analysis.is_reachable(start);
    edits.list.reserve(own.len());
    for edit in own.into_iter().rev() {
        let only = || program.machine.decode(&edit.words, function.wave);
        let is_lone = || !edit.resizes() && only().is_some_and(|it| size_of(&it) == edit.size());
        if has_clause
            && let Some(start) = program.clause_over(function, edit.address, |it| edits.touches(it))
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
