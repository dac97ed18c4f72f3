//! Patterns: which instructions a rule or a role is about.

use gfxpatch_isa::{FormId, Instruction, Isa, Slot, Words};
use serde::Deserialize;

use super::expression::{Expression, Scope, Type};
use super::table::lines;
use crate::Diagnostics;
use crate::source::Name;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenFilter {
    #[serde(rename = "match")]
    pattern: &'static str,
    #[serde(rename = "if")]
    guard: Option<&'static str>,
}

/// A shape, and what else must hold of an instruction apart from any site.
pub struct Filter {
    /// The shape.
    pub shape: Shape,
    /// The condition.
    pub guard: Option<Expression>,
}

impl WrittenFilter {
    pub fn lower(&self, isa: &'static Isa, diagnostics: &mut Diagnostics) -> Vec<Filter> {
        let shapes = Scope::new(isa, false).shapes(self.pattern, diagnostics).into_iter();
        let mut guard = |scope: Scope| scope.expression(self.guard?, Type::Condition, diagnostics);
        shapes.map(|(shape, scope)| Filter { shape, guard: guard(scope) }).collect()
    }
}

/// The forms that pass `test`, among those of some encodings or else of all. `NAME` also stands for
/// its variants, `NAME_*`.
pub(super) fn forms_in(
    isa: &'static Isa,
    encodings: Option<&[Name]>,
    test: impl Fn(&Instruction) -> bool,
    diagnostics: &mut Diagnostics,
) -> Vec<FormId> {
    let covers = |name: &Name, known: &str| {
        known.strip_prefix(name.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    let known = || isa.encodings.iter().map(|encoding| encoding.name);
    for name in
        encodings.into_iter().flatten().filter(|name| !known().any(|known| covers(name, known)))
    {
        diagnostics.unknown("encoding", name.0, known());
    }
    let listed = isa.forms().filter(|form| {
        encodings.is_none_or(|names| names.iter().any(|name| covers(name, form.encoding())))
    });
    let mut forms: Vec<_> = listed.filter(test).map(|form| form.form()).collect();
    forms.sort_unstable();
    forms.dedup();
    forms
}

/// The instructions of one form whose bits under `mask` are `value`.
#[derive(Clone)]
pub struct Shape {
    /// The line of the pattern.
    pub text: &'static str,
    /// An instruction of that form.
    pub sample: Instruction,
    /// The bits of the operands that the pattern spells out.
    pub mask: Words,
    /// What they must be.
    pub value: Words,
    /// The slots that the pattern names, if only as `$_`.
    pub(super) bound: Vec<Slot>,
}

impl Shape {
    /// The form.
    pub fn form(&self) -> FormId {
        self.sample.form()
    }

    /// Whether it matches everything that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let mut words = self.mask.iter().zip(self.value).zip(other.mask.iter().zip(other.value));

        self.form() == other.form()
            && words.all(|((mask, value), (other_mask, other))| {
                mask & !other_mask == 0 && other & mask == value
            })
    }
}

impl Scope {
    /// What each line of `pattern` matches, with a scope that has its variables. A line that is
    /// only a mnemonic matches every form of it.
    pub(crate) fn shapes(
        &self,
        pattern: &'static str,
        diagnostics: &mut Diagnostics,
    ) -> Vec<(Shape, Self)> {
        let mut shapes = Vec::new();
        for text in lines(pattern) {
            let pasted = self.paste(text);
            if pasted.contains(char::is_whitespace) {
                shapes.extend(self.spelled_out(text, diagnostics));
            } else if let Some(opcode) = self.isa.opcode(pasted) {
                let forms = self.isa.forms().filter(|form| form.opcode() == opcode);
                shapes.extend(forms.map(|sample| self.whole_form(text, sample)));
            } else {
                diagnostics.unknown("opcode", pasted, self.isa.mnemonics().map(|(_, name)| name));
            }
        }
        shapes
    }

    /// Every instruction of the form of `sample`.
    pub(crate) fn whole_form(&self, text: &'static str, sample: Instruction) -> (Shape, Self) {
        let (mask, value) = Default::default();
        let scope = Self { matched: Some(sample), ..self.clone() };
        (Shape { text, sample, mask, value, bound: Vec::new() }, scope)
    }

    fn spelled_out(
        &self,
        text: &'static str,
        diagnostics: &mut Diagnostics,
    ) -> Option<(Shape, Self)> {
        let assembled = self.assemble(text, diagnostics)?;
        let sample = assembled.instruction;
        let mut scope = Self { matched: Some(sample), ..self.clone() };
        for &(slot, name) in assembled.holes.iter().filter(|hole| hole.1 != "_") {
            if syn::parse_str::<syn::Ident>(name).is_err() {
                diagnostics
                    .error(name, "a pattern binds plain names")
                    .help("test the value in a case's `if`");
            } else if let Some(first) = scope.defined(name) {
                diagnostics
                    .error(name, format!("`{name}` is bound twice"))
                    .also(first, "first bound here");
            }
            scope.define_slot(name, &sample, slot);
        }
        let bound: Vec<_> = assembled.holes.iter().map(|hole| hole.0).collect();
        let blank = self.isa.forms().find(|form| form.form() == sample.form())?;
        let mut mask = Words::default();
        for slot in sample.slots().filter(|slot| !bound.contains(slot)) {
            // A modifier that is left out matches any value, so that no site is missed by accident.
            if matches!(slot, Slot::Operand(_)) || sample.get(slot) != blank.get(slot) {
                mask.iter_mut().zip(sample.slot_bits(slot)).for_each(|(mask, bits)| *mask |= bits);
            }
        }
        let value = std::array::from_fn(|at| sample.words().get(at).unwrap_or(&0) & mask[at]);
        Some((Shape { text, sample, mask, value, bound }, scope))
    }
}
