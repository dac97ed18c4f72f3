//! `rules/*.ron`: what to match, and what to do in each case.

use gfxpatch_isa::{Flow, FormId, Isa, Slot};
use serde::Deserialize;

use super::expression::{Expression, Scope, Type};
use super::pattern::Shape;
use super::table::{self, Row};
use super::template::Step;
use crate::Diagnostics;
use crate::source::{Name, Pairs};

#[derive(Deserialize)]
#[serde(rename = "Rule", deny_unknown_fields)]
pub(super) struct Written {
    pub name: &'static str,
    reason: &'static str,
    patterns: Vec<Pattern>,
    examples: Vec<Example>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    #[serde(rename = "match")]
    trigger: WrittenTrigger,
    #[serde(borrow)]
    table: Option<&'static str>,
    /// Names for how many copies of an instruction run directly before the site.
    #[serde(default)]
    before: Pairs<Name, &'static str>,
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
    Source { name: Name, dwords: u8, codes: Vec<u8>, encodings: Option<Vec<Name>> },
    KernelEntry,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
enum WrittenCase {
    Leave {
        #[serde(rename = "if")]
        guard: Option<&'static str>,
    },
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
        with: &'static str,
    },
}

/// Scratch registers that a replacement asks for.
#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Need {
    /// An aligned tuple of this many scalar registers.
    Scalar(u8),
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
    /// One for each form that it matches. The first that matches decides.
    pub matchers: Vec<Matcher>,
    /// Its tests.
    pub examples: Vec<Example>,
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
    /// The first instruction of a kernel.
    KernelEntry,
}

/// A guard and what follows from it.
pub struct Case {
    /// Absent if it always holds.
    pub guard: Option<Expression>,
    /// The scratch registers, by name.
    pub scratch: Vec<(&'static str, Need)>,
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
}

impl Action {
    fn drops_original(&self) -> bool {
        let is_original = &mut |step: &Step| matches!(step, Step::Original);
        matches!(self, Self::Replace(steps) if !steps.iter().any(|step| step.any(is_original)))
    }
}

impl Rule {
    pub(super) fn lower(
        written: &Written,
        isa: &'static Isa,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let Written { name, reason, .. } = *written;
        let mut rule =
            Self { name, reason, matchers: Vec::new(), examples: written.examples.clone() };
        let faults = diagnostics.count();
        for pattern in &written.patterns {
            for row in table::rows(pattern.table, diagnostics) {
                rule.add(pattern, &row_scope(isa, &row), diagnostics);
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
                let forms =
                    forms_with_source(scope.isa, *dwords, encodings.as_deref(), diagnostics);
                let mut scope = scope.clone();
                scope.define(name.0, Expression::Source, Type::Operand);
                vec![(Trigger::Source { forms, dwords: *dwords, codes: codes.clone() }, scope)]
            }
            WrittenTrigger::KernelEntry => vec![(Trigger::KernelEntry, scope.clone())],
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
        let Trigger::Instruction(shape) = &self.trigger else { return };
        if shape.sample.flow() != Flow::Next && replacements.next().is_some() {
            diagnostics.error(at, "control flow cannot be replaced, since placement refits it");
        }
        let is_lost = |slot: Slot| {
            !shape.bound.contains(&slot)
                && shape
                    .sample
                    .slot_bits(slot)
                    .iter()
                    .zip(shape.mask)
                    .any(|(bits, mask)| bits & !mask != 0)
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

fn forms_with_source(
    isa: &'static Isa,
    dwords: u8,
    encodings: Option<&[Name]>,
    diagnostics: &mut Diagnostics,
) -> Vec<FormId> {
    let known = || isa.encodings.iter().map(|encoding| encoding.name);
    for name in encodings.into_iter().flatten().filter(|name| !known().any(|known| known == name.0))
    {
        diagnostics.unknown("encoding", name.0, known());
    }
    let forms = isa.forms().filter(|form| {
        encodings.is_none_or(|names| names.contains(&Name(form.encoding())))
            && form.operands().any(|operand| operand.is_source_code && operand.dwords == dwords)
    });
    let mut forms: Vec<_> = forms.map(|form| form.form()).collect();
    forms.sort_unstable();
    forms.dedup();
    forms
}

impl Pattern {
    fn define(&self, scope: &mut Scope, diagnostics: &mut Diagnostics) {
        let names = self.in_function.iter().chain(&*self.definitions).chain(&*self.before);
        diagnostics.require_unique("variable", names.map(|(name, _)| name.0));
        for &(name, text) in self.in_function.iter() {
            let shapes = scope.shapes(text, diagnostics);
            let opcodes = shapes.iter().map(|(shape, _)| shape.sample.opcode()).collect();
            scope.define(name.0, Expression::Holds(opcodes), Type::Condition);
        }
        for &(name, text) in self.definitions.iter() {
            let (value, kind) =
                scope.infer(text, diagnostics).unwrap_or((Expression::Source, Type::Operand));
            scope.define(name.0, value, kind);
        }
        for &(name, text) in self.before.iter() {
            let count =
                scope.line(text, diagnostics).map(|line| Expression::CountBefore(line.into()));
            scope.define(name.0, count.unwrap_or(Expression::Number(0)), Type::Number);
        }
    }
}

impl WrittenCase {
    fn lower(&self, scope: &Scope, diagnostics: &mut Diagnostics) -> Case {
        let (Self::Leave { guard } | Self::Refuse { guard, .. } | Self::Replace { guard, .. }) =
            self;
        // After a fault any stand-in will do, since nothing is generated.
        let guard = guard.map(|text| {
            scope.expression(text, Type::Condition, diagnostics).unwrap_or(Expression::Number(0))
        });
        let (scratch, action) = match self {
            Self::Leave { .. } => (Vec::new(), Action::Leave),
            Self::Refuse { because, .. } => (Vec::new(), Action::Refuse(because)),
            Self::Replace { scratch, with, .. } => {
                let mut scope = scope.clone();
                diagnostics
                    .require_unique("scratch register", scratch.iter().map(|(name, _)| name.0));
                scratch.iter().for_each(|(name, _)| scope.define_local(name.0, Type::Operand));
                let needs = scratch.iter().map(|&(name, need)| (name.0, need)).collect();
                (needs, Action::Replace(scope.template(with, diagnostics)))
            }
        };
        Case { guard, scratch, action }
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
