//! Finds code that may read differently once it is rewritten.
//!
//! A patch can change where a function seems to end, or which of its words seem to run. In what
//! compilers write it does not. For the shapes here it is tried: a second run must leave the output
//! alone, and the checker must find nothing new in it. A cure depends on every path through its
//! function, so with cures more shapes count.

use crate::Refusal;
use crate::ir::{Edits, Ending, Function, FunctionGroup, Kind, Program, within};

/// What to say of a group of such a shape, if the output fails that test.
pub fn odd_shape(
    program: &Program,
    group: &FunctionGroup,
    edits: &Edits,
    must_stay: bool,
    may_cure: bool,
) -> Option<Refusal> {
    if edits.is_empty() && !may_cure {
        return None;
    }
    let members = program.members(group);
    let shape = |function: &Function| {
        let (extent, is_sized) =
            (function.start..function.limit, function.declared_end > function.start);
        if !within(&program.faults, extent, |fault| fault.0).is_empty() {
            Some("has words that do not decode, or a branch that leads nowhere")
        } else if function.ending != Ending::Terminated && !is_sized {
            Some("has neither a size nor a last instruction that ends it")
        } else if is_sized && function.declared_end < function.end {
            Some("has a size that ends inside an instruction")
        } else if group.is_opaque && !edits.is_empty() {
            Some("may be entered anywhere")
        } else if must_stay && edits.is_out_of_line && !edits.is_empty() {
            Some("cannot move")
        } else if program.has_unusual_calls && !edits.is_empty() {
            Some("is called in an unusual way")
        } else if !may_cure {
            None
        } else if function.kind == Kind::Data {
            Some("lies among data")
        } else {
            let is_shared = !edits.is_empty() && members.len() > 1;
            is_shared.then_some("shares its paths with another function")
        }
    };
    let (function, shape) = members.iter().find_map(|it| Some((it, shape(it)?)))?;
    let reason = format!(
        "the output would need more changes or have new findings, perhaps because this code {shape}"
    );
    Some(program.refusal(function.start, "placement", reason))
}
