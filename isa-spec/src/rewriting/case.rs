//! The cases of a pattern: a guard, and what follows from it.

use serde::Deserialize;

use super::expression::{Expression, Scope, Type};
use super::template::Step;
use crate::Diagnostics;
use crate::source::{Name, Pairs};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) enum WrittenCase {
    Leave(Guarded),
    Rejump(Guarded),
    FitPrefetch(Guarded),
    Refuse {
        #[serde(rename = "if")]
        guard: Option<&'static str>,
        because: &'static str,
    },
    Replace {
        #[serde(rename = "if")]
        guard: Option<&'static str>,
        #[serde(default)]
        scratch: Pairs<Name, Need>,
        /// Whether the next case is better than saving and restoring live registers.
        #[serde(default)]
        free_only: bool,
        #[serde(default, rename = "let")]
        definitions: Pairs<Name, &'static str>,
        with: &'static str,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Guarded {
    #[serde(rename = "if", borrow)]
    guard: Option<&'static str>,
}

/// Scratch registers that a replacement asks for.
#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Need {
    /// An aligned tuple of this many scalar registers.
    Scalar(u8),
    /// The same, of vector registers.
    Vector(u8),
}

/// A checked case.
pub struct Case {
    /// Absent if it always holds.
    pub guard: Option<Expression>,
    /// The scratch registers, by name.
    pub scratch: Vec<(&'static str, Need)>,
    /// Whether live registers may serve, and are then saved and restored.
    pub may_save: bool,
    /// What happens.
    pub action: Action,
}

/// What a case does with a site.
pub enum Action {
    /// Nothing.
    Leave,
    /// Refuses it, for this reason.
    Refuse(&'static str),
    /// Replaces it.
    Replace(Vec<Step>),
    /// Has placement make the jump anew.
    Rejump,
    /// Gives the kernel the exact prefetch size.
    FitPrefetch,
}

impl Action {
    /// Whether it is a replacement that does not emit the matched instruction.
    pub(super) fn drops_original(&self) -> bool {
        let is_original = &mut |step: &Step| matches!(step, Step::Original(_));
        matches!(self, Self::Replace(steps) if !steps.iter().any(|step| step.any(is_original)))
    }
}

impl WrittenCase {
    pub(super) fn lower(&self, scope: &Scope, diagnostics: &mut Diagnostics) -> Case {
        let (mut needs, mut may_save) = (Vec::new(), false);
        let (guard, action) = match self {
            Self::Leave(case) => (case.guard, Action::Leave),
            Self::Rejump(case) => (case.guard, Action::Rejump),
            Self::FitPrefetch(case) => (case.guard, Action::FitPrefetch),
            Self::Refuse { guard, because } => (*guard, Action::Refuse(because)),
            Self::Replace { guard, scratch, free_only, definitions, with } => {
                let mut scope = scope.clone();
                (needs, may_save) =
                    (scratch.iter().map(|&(name, need)| (name.0, need)).collect(), !free_only);
                let names = needs
                    .iter()
                    .map(|need| need.0)
                    .chain(definitions.iter().map(|entry| entry.0.0));
                diagnostics.require_unique("variable", names);
                for &(name, Need::Scalar(count) | Need::Vector(count)) in &needs {
                    if !(1..=32).contains(&count) {
                        diagnostics.error(name, "a scratch tuple has 1 to 32 registers");
                    }
                    scope.define_local(name, Type::Operand);
                }
                scope.define_all(definitions, diagnostics);
                (*guard, Action::Replace(scope.template(with, diagnostics)))
            }
        };
        // After a fault any stand-in will do, since nothing is generated.
        let check = |text| {
            scope.expression(text, Type::Condition, diagnostics).unwrap_or(Expression::Number(0))
        };
        Case { guard: guard.map(check), scratch: needs, may_save, action }
    }
}
