//! Finds code that may read differently once it is rewritten.
//!
//! A cure depends on every path through its function, so it holds only if the output has the same
//! functions and paths as the input. For what compilers write that is so by construction. For the
//! shapes here it is tried: a second run must leave the output alone.

use crate::Refusal;
use crate::code::{Ending, Function, Kind, Program, Unit, within};

/// What is done to a unit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Kept,
    Edited,
    /// It cannot move, and gets trampolines.
    Detoured,
}

/// What to say of a unit of such a shape, if the second run does change something.
pub fn doubt(program: &Program, unit: &Unit, treatment: Treatment) -> Option<Refusal> {
    let members = program.members(unit);
    let shape = |function: &Function| {
        let (extent, is_sized) =
            (function.start..function.limit, function.declared_end > function.start);
        if !within(&program.faults, extent, |fault| fault.0).is_empty() {
            Some("has words that do not decode, or a branch that leads nowhere")
        } else if function.kind == Kind::Data {
            Some("lies among data")
        } else if function.ending != Ending::Terminated && !is_sized {
            Some("has neither a size nor a last instruction that ends it")
        } else if treatment == Treatment::Kept {
            None
        } else if members.len() > 1 {
            Some("shares its paths with another function")
        } else {
            (treatment == Treatment::Detoured).then_some("cannot move")
        }
    };
    let (function, shape) = members.iter().find_map(|it| Some((it, shape(it)?)))?;
    let reason = format!("the output would still need changes, perhaps because this code {shape}");
    Some(program.refusal(function, function.start, "placement", reason))
}
