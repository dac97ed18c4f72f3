//! Patterns: which instructions a rule or a role is about.

use gfxpatch_isa::{FormId, Instruction, Slot, Words};

use super::expression::Scope;
use super::table::lines;
use crate::Diagnostics;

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
        let words = self.mask.iter().zip(self.value).zip(other.mask.iter().zip(other.value));
        let mut words = words;
        self.form() == other.form()
            && words.all(|((mask, value), (other_mask, other))| {
                mask & !other_mask == 0 && other & mask == value
            })
    }
}

impl Scope {
    /// What each line of `pattern` matches, with a scope that has its variables. A line that is
    /// only a mnemonic matches every form of it.
    pub(super) fn shapes(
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
                shapes.extend(self.isa.forms().filter(|form| form.opcode() == opcode).map(
                    |sample| {
                        let (mask, value) = Default::default();
                        let scope = Self { matched: Some(sample), ..self.clone() };
                        (Shape { text, sample, mask, value, bound: Vec::new() }, scope)
                    },
                ));
            } else {
                diagnostics.unknown("opcode", pasted, self.isa.mnemonics().map(|(_, name)| name));
            }
        }
        shapes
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
