//! Families of opcodes: the forms that they share, and their rows after inheritance.

use std::collections::HashSet;
use std::rc::Rc;

use super::encoding::Resolver;
use super::{Encoding, Merged, Signature, lookup, model, names, require};
use crate::Diagnostics;
use crate::source::Name;

/// Opcodes that share a numbering and a list of forms.
pub struct Family {
    /// Its name.
    pub name: Name,
    /// The opcode numbers that belong to it.
    pub numbers: Vec<std::ops::RangeInclusive<u32>>,
    /// The implicit registers that all of its opcodes read.
    pub reads: Vec<Name>,
    /// Whether all of them access memory.
    pub memory: bool,
    /// Its forms, in the order in which the assembler tries them.
    pub forms: Vec<FamilyForm>,
    /// Its opcodes. One whose forms differ in their signatures has several rows.
    pub rows: Vec<Row>,
}

/// One way to encode the opcodes of a family.
pub struct FamilyForm {
    /// Its name.
    pub name: Name,
    /// The words by which a group can leave it out.
    pub words: Vec<&'static str>,
    /// Its encoding, once for each code that selects its extension.
    pub encodings: Vec<Encoding>,
    /// Whether it has an extension word.
    pub is_extended: bool,
    /// What is added to an opcode's number.
    pub base: u32,
    /// What may follow the mnemonic.
    pub suffix: &'static str,
    /// Whether the suffix is normally left out.
    pub bare: bool,
}

impl FamilyForm {
    /// Whether `word` is one of its `words`.
    pub fn is_called(&self, word: &str) -> bool {
        self.words.contains(&word)
    }
}

/// One opcode in one group.
#[derive(Clone)]
pub struct Row {
    /// Its mnemonic.
    pub mnemonic: Name,
    /// Its number in the family.
    pub number: u32,
    /// The group's operands.
    pub signature: Rc<Signature>,
    /// The rest of the group.
    pub group: Rc<model::Group>,
}

impl Row {
    /// Whether the row describes `form`.
    pub fn has(&self, form: &FamilyForm) -> bool {
        !self.group.without.iter().any(|word| form.is_called(word))
    }
}

pub(super) fn resolve(merged: &Merged, resolver: &mut Resolver) -> Vec<Family> {
    for file in merged.opcodes.iter().flatten() {
        require("family", &merged.families, file.family.0, resolver.diagnostics);
    }
    let families = merged.families.iter().map(|(name, family)| {
        resolver.diagnostics.require_unique("form", names(&family.forms));
        resolver.registers.implicit_mask(&family.reads, resolver.diagnostics);
        let forms = family.forms.iter().map(|(name, form)| FamilyForm {
            name: *name,
            words: words(name.0, &family.forms),
            encodings: resolver.form(form),
            is_extended: form.extension.is_some(),
            base: form.base,
            suffix: form.suffix.unwrap_or_default(),
            bare: form.bare,
        });
        let forms: Vec<_> = forms.collect();
        let largest = forms
            .iter()
            .flat_map(|form| &form.encodings)
            .map(|encoding| encoding.opcode.max())
            .max();
        let numbers = family.numbers.clone().unwrap_or_else(|| vec![0..=largest.unwrap_or(0)]);
        let mut rows = Vec::new();
        for layer in &merged.opcodes {
            apply(
                &mut rows,
                layer.iter().filter(|file| file.family == *name),
                resolver.diagnostics,
            );
        }
        Family {
            name: *name,
            numbers,
            reads: family.reads.clone(),
            memory: family.memory,
            forms,
            rows,
        }
    });
    families.collect()
}

/// A form's name, and the parts that `_` separates in it, with and without their digits. A part
/// that is the whole name of another form means only that form.
fn words(name: &'static str, forms: &[(Name, model::Form)]) -> Vec<&'static str> {
    let stems = name.split('_').map(|part| part.trim_end_matches(char::is_numeric));
    let parts = stems.filter(|stem| stem.len() > 1).chain(name.split('_'));
    parts.filter(|part| lookup(forms, part).is_none()).chain([name]).collect()
}

/// Applies one folder's files. A mnemonic that they list loses all of its inherited rows.
fn apply<'a>(
    rows: &mut Vec<Row>,
    files: impl Iterator<Item = &'a model::Opcodes>,
    diagnostics: &mut Diagnostics,
) {
    let (mut replaced, mut added) = (HashSet::new(), Vec::new());
    for file in files {
        for name in &file.remove {
            if !rows.iter().any(|row| row.mnemonic == *name) {
                diagnostics.unknown("opcode", name.0, rows.iter().map(|row| row.mnemonic.0));
            }
            replaced.insert(*name);
        }
        for group in &file.groups {
            let signature =
                Rc::new(Signature::parse(group.operands.unwrap_or_default(), diagnostics));
            let shared = Rc::new(group.clone());
            for &(mnemonic, number) in group.opcodes.iter() {
                replaced.insert(mnemonic);
                added.push(Row {
                    mnemonic,
                    number,
                    signature: signature.clone(),
                    group: shared.clone(),
                });
            }
        }
    }
    rows.retain(|row| !replaced.contains(&row.mnemonic));
    rows.extend(added);
}
