//! `rules/*.ron`: what to match, and what to do in each case.

use gfxpatch_isa::{Flow, FormId, Instruction, Isa, Slot};
use serde::Deserialize;

use super::case::{Action, Case, WrittenCase};
use super::expression::{Expression, Scope, Type};
use super::neighbours::{After, Before};
use super::pattern::{Filter, Shape, WrittenFilter, forms_in};
use super::table::{self, Row};
use super::template::Step;
use crate::Diagnostics;
use crate::source::{Name, Pairs};
use crate::waits::window::{WrittenClause, WrittenWindow};

#[derive(Deserialize)]
#[serde(rename = "Rule", deny_unknown_fields)]
pub(super) struct Written {
    pub name: &'static str,
    reason: &'static str,
    #[serde(default)]
    inferred: Vec<&'static str>,
    #[serde(default)]
    patterns: Vec<Pattern>,
    #[serde(default)]
    windows: Vec<WrittenWindow>,
    clause: Option<WrittenClause>,
    examples: Vec<Example>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    #[serde(rename = "match")]
    trigger: WrittenTrigger,
    #[serde(borrow)]
    table: Option<&'static str>,
    /// Names for pieces of a line.
    #[serde(default)]
    paste: Pairs<Name, &'static str>,
    #[serde(default)]
    before: Pairs<Name, Before>,
    #[serde(default)]
    after: Pairs<Name, After>,
    /// Names for whether the function holds one of some opcodes.
    #[serde(default)]
    in_function: Pairs<Name, &'static str>,
    #[serde(default, rename = "let")]
    definitions: Pairs<Name, &'static str>,
    cases: Vec<WrittenCase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
enum WrittenTrigger {
    Instruction(&'static str),
    Source {
        name: Name,
        dwords: u8,
        codes: Vec<u8>,
        encodings: Option<Vec<Name>>,
    },
    KernelEntry {
        #[serde(default)]
        after: Vec<WrittenFilter>,
    },
}

/// The body of a kernel, and what the rule makes of it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Example {
    /// The code changes.
    Becomes {
        /// The input.
        before: &'static str,
        /// The output.
        after: &'static str,
    },
    /// The code stays as it is.
    Stays(&'static str),
    /// The code is refused.
    Refused {
        /// The input.
        code: &'static str,
        /// A part of the reason.
        because: &'static str,
    },
}

/// A checked rule.
pub struct Rule {
    /// The name that reports and options use.
    pub name: &'static str,
    /// Why it is needed, in one line.
    pub reason: &'static str,
    /// What it assumes that no source states.
    pub inferred: Vec<&'static str>,
    /// One for each form that it matches. The first that matches decides.
    pub matchers: Vec<Matcher>,
    /// Its tests.
    pub examples: Vec<Example>,
    /// These two are checked with the target's `waits.ron`.
    pub(crate) windows: Vec<WrittenWindow>,
    pub(crate) clause: Option<WrittenClause>,
}

/// A trigger with its cases.
pub struct Matcher {
    /// What it matches.
    pub trigger: Trigger,
    /// The first whose guard holds and whose scratch registers can be had applies. The last has
    /// neither.
    pub cases: Vec<Case>,
}

/// What a matcher matches.
pub enum Trigger {
    /// Instructions of one form.
    Instruction(Shape),
    /// Each source operand of some width that holds one of some special codes.
    Source {
        /// The forms that have such an operand.
        forms: Vec<FormId>,
        /// The width.
        dwords: u8,
        /// The codes.
        codes: Vec<u8>,
    },
    /// The start of a kernel, after any instructions of these kinds. A replacement is inserted there.
    KernelEntry(Vec<Filter>),
}

impl Rule {
    pub(super) fn lower(
        written: &Written,
        isa: &'static Isa,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let Written { name, reason, .. } = *written;
        let mut rule = Self {
            name,
            reason,
            inferred: written.inferred.clone(),
            matchers: Vec::new(),
            examples: written.examples.clone(),
            windows: written.windows.clone(),
            clause: written.clause.clone(),
        };
        if written.patterns.is_empty() && rule.windows.is_empty() && rule.clause.is_none() {
            diagnostics.error(name, "this rule has no `patterns`, `windows` or `clause`");
        }
        let faults = diagnostics.count();
        for pattern in &written.patterns {
            for row in table::rows(pattern.table, diagnostics) {
                let mut scope = row_scope(isa, &row);
                scope.words.extend(pattern.paste.iter().map(|&(name, text)| (name.0, text)));
                rule.add(pattern, &scope, diagnostics);
            }
        }
        if diagnostics.count() == faults {
            rule.check_forms(isa, diagnostics);
        }
        if rule.examples.is_empty() {
            diagnostics.error(name, "this rule has no example").help("its examples are its tests");
        }
        rule
    }

    fn shapes(&self) -> impl Iterator<Item = (&Shape, &Matcher)> {
        self.matchers.iter().filter_map(|matcher| match &matcher.trigger {
            Trigger::Instruction(shape) => Some((shape, matcher)),
            _ => None,
        })
    }

    fn add(&mut self, pattern: &Pattern, scope: &Scope, diagnostics: &mut Diagnostics) {
        let triggers = match &pattern.trigger {
            WrittenTrigger::Instruction(text) => {
                let mut shapes = scope.shapes(text, diagnostics);
                let earlier =
                    |shape| self.shapes().map(|known| known.0).find(|known| known.covers(shape));
                if let Some((last, _)) =
                    shapes.last().filter(|_| shapes.iter().all(|s| earlier(&s.0).is_some()))
                {
                    diagnostics.error(last.text, "this pattern never matches").also(
                        earlier(last).map_or("", |shape| shape.text),
                        "this one takes all its instructions",
                    );
                }
                shapes.retain(|(shape, _)| !self.shapes().any(|known| known.0.covers(shape)));
                shapes
                    .into_iter()
                    .map(|(shape, scope)| (Trigger::Instruction(shape), scope))
                    .collect()
            }
            WrittenTrigger::Source { name, dwords, codes, encodings } => {
                let has_source = |form: &Instruction| {
                    form.operands().any(|found| found.is_source_code && found.dwords == *dwords)
                };
                let forms = forms_in(scope.isa, encodings.as_deref(), has_source, diagnostics);
                let mut scope = scope.clone();
                scope.define(name.0, Expression::Source, Type::Operand);
                vec![(Trigger::Source { forms, dwords: *dwords, codes: codes.clone() }, scope)]
            }
            WrittenTrigger::KernelEntry { after } => {
                let after = after.iter().flat_map(|filter| filter.lower(scope.isa, diagnostics));
                vec![(Trigger::KernelEntry(after.collect()), scope.clone())]
            }
        };
        for (trigger, mut scope) in triggers {
            pattern.define(&mut scope, diagnostics);
            let cases = pattern.cases.iter().map(|case| case.lower(&scope, diagnostics)).collect();
            let matcher = Matcher { trigger, cases };
            matcher.check(self.name, diagnostics);
            self.matchers.push(matcher);
        }
    }

    /// A form that no pattern speaks of would be copied in silence.
    fn check_forms(&self, isa: &'static Isa, diagnostics: &mut Diagnostics) {
        for form in
            isa.forms().filter(|form| !self.shapes().any(|known| known.0.form() == form.form()))
        {
            if let Some((shape, _)) =
                self.shapes().find(|known| known.0.sample.opcode() == form.opcode())
            {
                diagnostics
                    .error(shape.text, format!("no pattern of this rule matches the form `{form}`"))
                    .help("add a pattern that is only the mnemonic, which takes all other forms");
            }
        }
    }
}

impl Matcher {
    fn check(&self, rule: &'static str, diagnostics: &mut Diagnostics) {
        let at = if let Trigger::Instruction(shape) = &self.trigger { shape.text } else { rule };
        let always =
            self.cases.iter().position(|case| case.guard.is_none() && case.scratch.is_empty());
        if always.is_none_or(|position| position + 1 != self.cases.len()) {
            diagnostics
                .error(at, "the last case, and only that, must have no `if` and no `scratch`")
                .help("end with `Leave()` or a `Refuse`, and drop the cases that nothing reaches");
        }
        let mut replacements = self.cases.iter().filter_map(|case| match &case.action {
            Action::Replace(steps) => Some(steps),
            _ => None,
        });
        for step in replacements.clone().flatten() {
            step.any(&mut |step| {
                if let Step::Emit(line) = step
                    && line.instruction.flow() != Flow::Next
                {
                    diagnostics.error(line.text, "a replacement cannot hold control flow");
                }
                false
            });
        }
        for case in &self.cases {
            let fits = match (&case.action, &self.trigger) {
                (Action::Rejump, Trigger::Instruction(shape)) => {
                    shape.sample.flow() == Flow::OffsetJump
                }
                (Action::Replace(_), Trigger::KernelEntry(_)) => {
                    case.action.drops_original() && case.scratch.is_empty()
                }
                (Action::FitPrefetch, trigger) => matches!(trigger, Trigger::KernelEntry(_)),
                (action, _) => !matches!(action, Action::Rejump),
            };
            if !fits {
                diagnostics.error(at, "a case does not suit what its pattern matches").help(
                    "`Rejump` needs a jump by an offset and `FitPrefetch` a kernel's entry, which has no `$original` and no scratch",
                );
            }
        }
        let Trigger::Instruction(shape) = &self.trigger else { return };
        if shape.sample.flow() != Flow::Next && replacements.next().is_some() {
            diagnostics
                .error(at, "control flow cannot be replaced, since placement refits it")
                .help("see `Rejump`");
        }
        let is_lost = |slot: Slot| {
            let (bits, fixed) = (shape.sample.slot_bits(slot), shape.sample.fixed_bits().0);
            !shape.bound.contains(&slot)
                && (0..bits.len()).any(|at| bits[at] & !shape.mask[at] & !fixed[at] != 0)
        };
        if self.cases.iter().any(|case| case.action.drops_original())
            && shape.sample.slots().any(is_lost)
        {
            diagnostics
                .error(
                    at,
                    "the replacement would lose an operand or modifier that the pattern leaves out",
                )
                .help("name each of them, as `$_` if it does not matter");
        }
    }
}

fn row_scope(isa: &'static Isa, row: &Row) -> Scope {
    let mut scope = Scope::new(isa, true);
    for &(column, cell) in row {
        match syn::parse_str::<syn::LitInt>(cell).and_then(|number| number.base10_parse()) {
            Ok(number) => scope.define(column, Expression::Number(number), Type::Number),
            Err(_) => scope.words.push((column, cell)),
        }
    }
    scope
}

impl Pattern {
    fn define(&self, scope: &mut Scope, diagnostics: &mut Diagnostics) {
        let names = self.in_function.iter().chain(&*self.definitions).map(|entry| entry.0);
        let names = names
            .chain(self.before.iter().map(|entry| entry.0))
            .chain(self.after.iter().map(|entry| entry.0));
        diagnostics.require_unique("variable", names.map(|name| name.0));
        for &(name, text) in self.in_function.iter() {
            let shapes = scope.shapes(text, diagnostics);
            let opcodes = shapes.iter().map(|(shape, _)| shape.sample.opcode()).collect();
            scope.define(name.0, Expression::Holds(opcodes), Type::Condition);
        }
        scope.define_all(&self.definitions, diagnostics);
        for (name, query) in self.before.iter() {
            let (value, kind) = query.lower(scope, diagnostics);
            scope.define(name.0, value, kind);
        }
        for (name, query) in self.after.iter() {
            let (value, kind) = query.lower(scope, diagnostics);
            scope.define(name.0, value, kind);
        }
    }
}

/// Reports patterns whose instructions an earlier rule of the same set never lets through.
pub(super) fn check_shadowing<'r>(
    rules: impl Iterator<Item = &'r Rule>,
    diagnostics: &mut Diagnostics,
) {
    let mut consuming: Vec<(&Rule, &Shape)> = Vec::new();
    for rule in rules {
        for (shape, _) in rule.shapes() {
            if let Some((earlier, cover)) = consuming.iter().find(|(_, cover)| cover.covers(shape))
            {
                let message =
                    format!("rule `{}` never sees `{}`", rule.name, shape.sample.mnemonic());
                diagnostics
                    .error(shape.text, message)
                    .also(
                        cover.text,
                        format!("`{}` comes first, and always removes or refuses it", earlier.name),
                    )
                    .help("change their order in the set, or drop this pattern");
            }
        }
        let consumes =
            |case: &Case| matches!(case.action, Action::Refuse(_)) || case.action.drops_original();
        let shapes = rule.shapes().filter(|(_, matcher)| matcher.cases.iter().all(consumes));
        consuming.extend(shapes.map(|(shape, _)| (rule, shape)));
    }
}
