//! The functions that the engine offers to expressions.

use super::expression::Type::{self, Condition, Number, Operand};

/// A function of the runtime's `rules` module.
pub struct Function {
    /// Its name, in the rules and in the runtime.
    pub name: &'static str,
    pub(super) parameters: &'static [Type],
    pub(super) result: Type,
    /// Whether it looks at the site, and not at its arguments alone.
    pub needs_site: bool,
    /// Whether it can refuse the site.
    pub can_refuse: bool,
}

const fn plain(name: &'static str, parameters: &'static [Type], result: Type) -> Function {
    Function { name, parameters, result, needs_site: false, can_refuse: false }
}

const fn of_site(name: &'static str, parameters: &'static [Type], result: Type) -> Function {
    Function { needs_site: true, ..plain(name, parameters, result) }
}

const fn refusing(function: Function) -> Function {
    Function { can_refuse: true, ..function }
}

/// These need only the matched instruction, and none of the code around it.
pub(super) const OF_FIELDS: [&str; 3] = ["bits", "port", "scalar_inputs"];
/// These also need its address, which the second instruction of a window has.
pub(super) const OF_PLACE: [&str; 1] = ["may_be_last"];
pub(super) const INTEGER: Function = refusing(plain("integer", &[Operand], Number));
pub(super) const IMMEDIATE: Function = plain("immediate", &[Number], Operand);
pub(super) const PART: Function = refusing(plain("part", &[Operand, Number, Number], Operand));

pub(super) const FUNCTIONS: &[Function] = &[
    INTEGER,
    plain("code", &[Operand], Number),
    plain("count", &[Operand], Number),
    plain("half", &[Operand, Number], Operand),
    plain("is_constant", &[Operand], Condition),
    plain("is_vector", &[Operand], Condition),
    plain("literal64", &[Number], Operand),
    plain("max", &[Number, Number], Number),
    plain("number", &[Operand], Number),
    plain("overlaps", &[Operand, Operand], Condition),
    refusing(plain("share", &[Operand, Number, Number], Operand)),
    plain("shares_bank", &[Operand, Operand, Number], Condition),
    plain("special", &[Number], Operand),
    plain("which_half", &[Operand], Number),
    plain("whole", &[Operand], Operand),
    of_site("bits", &[Number, Number], Number),
    of_site("cluster_size", &[], Number),
    of_site("condition_live_after", &[], Condition),
    refusing(of_site("destination", &[], Operand)),
    of_site("live_after", &[Operand], Condition),
    of_site("may_be_last", &[Operand], Condition),
    refusing(of_site("operand", &[Number], Operand)),
    of_site("port", &[Number, Number], Operand),
    refusing(of_site("readers", &[Operand], Number)),
    of_site("scalar_inputs", &[], Number),
    of_site("schedules_by_hand", &[], Condition),
];
