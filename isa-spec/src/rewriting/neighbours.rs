//! Questions about the instructions before and after a site.

use gfxpatch_isa::{FormId, Instruction, Slot};
use serde::Deserialize;

use super::expression::{Expression, Scope, Type};
use super::pattern::{Filter, WrittenFilter, forms_in};
use super::table::lines;
use super::template::Line;
use crate::Diagnostics;
use crate::source::Name;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) enum Before {
    /// How many times these lines run directly before the site.
    Run(&'static str),
    /// Whether straight-line code with none of these encodings leads here from a kernel's entry.
    KernelEntry { stops_at: Vec<Name> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) enum After {
    /// How many times these lines directly follow the site.
    Run(&'static str),
    /// Whether straight-line code comes to one of some instructions.
    Reaches {
        finds: Vec<WrittenFilter>,
        /// What may lie between. Without a list, anything may that `stops_at` does not name.
        over: Option<&'static str>,
        /// Whether sites of the same rule may too, if they read no result of those before them.
        #[serde(default)]
        over_independent_sites: bool,
        #[serde(default)]
        stops_at: Vec<Name>,
    },
}

/// A checked question.
pub enum Query {
    /// Counts repetitions of some lines, each with the slots that may hold anything.
    Run {
        /// Whether it looks before the site or after it.
        is_before: bool,
        /// The lines.
        lines: Vec<(Line, Vec<Slot>)>,
    },
    /// Walks away from the site.
    Search {
        /// The goal after the site. Without one, the goal is the kernel's entry before it.
        finds: Option<Vec<Filter>>,
        /// The forms that may lie between, or else all.
        over: Option<Vec<FormId>>,
        /// If independent sites of the same rule may too, an instance of this site's form.
        independent_of: Option<Instruction>,
        /// The forms that may not.
        stops_at: Vec<FormId>,
    },
}

impl Query {
    fn run(
        is_before: bool,
        block: &'static str,
        scope: &Scope,
        diagnostics: &mut Diagnostics,
    ) -> (Expression, Type) {
        let lines =
            lines(block).filter_map(|text| scope.line_with_gaps(text, true, diagnostics)).collect();
        (Expression::Neighbours(Self::Run { is_before, lines }.into()), Type::Number)
    }
}

impl Before {
    pub(super) fn lower(&self, scope: &Scope, diagnostics: &mut Diagnostics) -> (Expression, Type) {
        match self {
            Self::Run(block) => Query::run(true, block, scope, diagnostics),
            Self::KernelEntry { stops_at } => {
                let stops_at = forms_in(scope.isa, Some(stops_at), |_| true, diagnostics);
                let search =
                    Query::Search { finds: None, over: None, independent_of: None, stops_at };
                (Expression::Neighbours(search.into()), Type::Condition)
            }
        }
    }
}

impl After {
    pub(super) fn lower(&self, scope: &Scope, diagnostics: &mut Diagnostics) -> (Expression, Type) {
        match self {
            Self::Run(block) => Query::run(false, block, scope, diagnostics),
            Self::Reaches { finds, over, over_independent_sites, stops_at } => {
                let over = over.map(|text| scope.shapes(text, diagnostics));
                let search = Query::Search {
                    finds: Some(
                        finds
                            .iter()
                            .flat_map(|filter| filter.lower(scope.isa, diagnostics))
                            .collect(),
                    ),
                    over: over.map(|shapes| shapes.iter().map(|(shape, _)| shape.form()).collect()),
                    independent_of: scope
                        .matched
                        .filter(|site| *over_independent_sites && !site.is_indexed()),
                    stops_at: forms_in(scope.isa, Some(stops_at), |_| true, diagnostics),
                };
                (Expression::Neighbours(search.into()), Type::Condition)
            }
        }
    }
}
