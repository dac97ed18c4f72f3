//! Classes of instructions, written as a list of terms such as `"GLOBAL & *_load_* -async"`.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use gfxpatch_isa::{Access, File, FormId, Instruction, Isa, Value};
use serde::Deserialize;

use crate::Diagnostics;
use crate::rewriting::expression::{Scope, Type};
use crate::rewriting::pattern::{Filter, Shape};
use crate::source::fits;

/// The runtime keeps a bit for each class in one integer.
const MOST: usize = 128;

type Trait = fn(&Instruction) -> bool;

/// The terms that ask about a form's operands.
const TRAITS: [(&str, Trait); 2] = [
    ("@writes_scalar", |form| writes(form, File::Scalar)),
    ("@writes_vector", |form| writes(form, File::Vector)),
];

/// A class that depends on what an instruction's fields hold.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Guarded {
    #[serde(rename = "match")]
    pattern: &'static str,
    #[serde(rename = "if")]
    guard: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Definition {
    Terms(&'static str),
    Guarded(Guarded),
}

/// When an instruction of some form is in a class.
#[derive(Clone)]
pub enum Condition {
    /// Whatever its fields hold.
    Always,
    /// If it passes this.
    Passes(Rc<Filter>),
    /// If it breaks the limit with this name, or without one if it is illegal in any way.
    Breaks(Option<&'static str>),
    /// If this does not hold.
    Not(Rc<Self>),
    /// If both hold.
    Both(Rc<[Self; 2]>),
    /// If one holds.
    Either(Rc<[Self; 2]>),
}

/// The forms that can be in a class.
pub type Members = BTreeMap<FormId, Condition>;

/// A class that the runtime can test, as a mask with its bit. 0 is the empty class.
pub type Class = u128;

/// Works out the classes that are asked for, and numbers them.
pub(super) struct Classes {
    pub isa: &'static Isa,
    forms: Vec<Instruction>,
    definitions: Vec<(&'static str, Definition)>,
    /// `None` while a class is being worked out.
    named: HashMap<&'static str, Option<Members>>,
    bits: HashMap<Vec<&'static str>, Class>,
    pub numbered: Vec<Members>,
}

impl Classes {
    pub fn new(isa: &'static Isa, definitions: Vec<(&'static str, Definition)>) -> Self {
        let mut forms: Vec<_> = isa.forms().collect();
        forms.dedup_by_key(|form| form.form());
        let (named, bits, numbered) = Default::default();
        Self { isa, forms, definitions, named, bits, numbered }
    }

    pub fn class(&mut self, terms: &'static str, diagnostics: &mut Diagnostics) -> Class {
        let key: Vec<_> = terms.split_whitespace().collect();
        if let Some(&class) = self.bits.get(&key) {
            return class;
        }
        let members = self.members(terms, diagnostics);
        let class = if members.is_empty() { 0 } else { self.number(members, terms, diagnostics) };
        self.bits.insert(key, class);
        class
    }

    pub fn number(
        &mut self,
        members: Members,
        at: &'static str,
        diagnostics: &mut Diagnostics,
    ) -> Class {
        if self.numbered.len() == MOST {
            diagnostics.error(at, format!("a target can test at most {MOST} classes"));
            return 0;
        }
        self.numbered.push(members);
        1 << (self.numbered.len() - 1)
    }

    /// The shapes of a pattern in assembly syntax, or else of a list of terms.
    pub fn shapes(
        &mut self,
        pattern: &'static str,
        diagnostics: &mut Diagnostics,
    ) -> Vec<(Shape, Scope)> {
        let scope = Scope::new(self.isa, false);
        if !pattern.contains('$') {
            let members = self.members(pattern, diagnostics);
            let forms = self.forms.iter().filter(|form| members.contains_key(&form.form()));
            return forms.map(|&form| scope.whole_form(pattern, form)).collect();
        }
        let mnemonic = |line: &'static str| line.split_whitespace().next().unwrap_or(line);
        match pattern.strip_prefix('?') {
            Some(line) if self.isa.opcode(mnemonic(line)).is_none() => Vec::new(),
            line => scope.shapes(line.unwrap_or(pattern), diagnostics),
        }
    }

    /// Terms apply from left to right: each adds, or with `-` takes away, or after `&` narrows.
    fn members(&mut self, terms: &'static str, diagnostics: &mut Diagnostics) -> Members {
        let (mut all, mut terms) = (Members::new(), terms.split_whitespace());
        while let Some(term) = terms.next() {
            if term == "&" {
                let mut other = self.term(terms.next().unwrap_or(term), diagnostics);
                let both = |(form, own)| Some((form, Condition::and(own, other.remove(&form)?)));
                all = all.into_iter().filter_map(both).collect();
            } else if let Some(term) = term.strip_prefix('-') {
                let mut other = self.term(term, diagnostics);
                let without = |(form, own)| match other.remove(&form) {
                    None => Some((form, own)),
                    Some(Condition::Always) => None,
                    Some(other) => Some((form, Condition::and(own, Condition::Not(other.into())))),
                };
                all = all.into_iter().filter_map(without).collect();
            } else {
                self.term(term, diagnostics).into_iter().for_each(|member| add(&mut all, member));
            }
        }
        all
    }

    /// A class, a trait, a modifier, or a wildcard over encodings or mnemonics. After `?` it may match
    /// nothing.
    fn term(&mut self, written: &'static str, diagnostics: &mut Diagnostics) -> Members {
        let term = written.trim_start_matches('?');
        if let Some(&(name, definition)) = self.definitions.iter().find(|known| known.0 == term) {
            return self.named(name, definition, diagnostics);
        }
        if let Some(members) = term.strip_prefix('@').and_then(|limit| self.breaking(limit)) {
            return members;
        }
        let is_member = |form: &&Instruction| match TRAITS.iter().find(|known| known.0 == term) {
            Some((_, test)) => test(form),
            None if term.starts_with('@') => form.modifier(&term[1..]).is_some(),
            None => term == "any" || fits(term, form.encoding()) || fits(term, form.mnemonic()),
        };
        let forms = self.forms.iter().filter(is_member);
        let members: Members = forms.map(|form| (form.form(), Condition::Always)).collect();
        if members.is_empty() && term == written {
            let names = self.definitions.iter().map(|known| known.0);
            let known = self.forms.iter().flat_map(|form| [form.encoding(), form.mnemonic()]);
            diagnostics.unknown("class, encoding or opcode", term, names.chain(known));
        }
        members
    }

    /// The instructions that are `illegal`, or that break the limit with this name, if there is one.
    fn breaking(&self, name: &'static str) -> Option<Members> {
        let limit = (name != "illegal").then_some(name);
        let is_limited = |form: &Instruction| form.limits().any(|limit| limit.name == name);
        let forms = self.isa.forms().filter(|form| limit.is_none() || is_limited(form));
        let members: Members = forms.map(|form| (form.form(), Condition::Breaks(limit))).collect();
        (!members.is_empty()).then_some(members)
    }

    fn named(
        &mut self,
        name: &'static str,
        definition: Definition,
        diagnostics: &mut Diagnostics,
    ) -> Members {
        if let Some(known) = self.named.get(name) {
            return known.clone().unwrap_or_else(|| {
                diagnostics.error(name, format!("class `{name}` is defined by itself"));
                Members::new()
            });
        }
        self.named.insert(name, None);
        let mut members = Members::new();
        match definition {
            Definition::Terms(terms) => members = self.members(terms, diagnostics),
            Definition::Guarded(Guarded { pattern, guard }) => {
                for (shape, scope) in self.shapes(pattern, diagnostics) {
                    let guard = scope.expression(guard, Type::Condition, diagnostics);
                    let form = shape.form();
                    add(&mut members, (form, Condition::Passes(Filter { shape, guard }.into())));
                }
            }
        }
        self.named.insert(name, Some(members.clone()));
        members
    }
}

impl Condition {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Always, only) | (only, Self::Always) => only,
            (a, b) => Self::Both([a, b].into()),
        }
    }
}

fn add(members: &mut Members, (form, new): (FormId, Condition)) {
    let either = match (members.remove(&form), new) {
        (None, new) => new,
        (Some(Condition::Always), _) | (_, Condition::Always) => Condition::Always,
        (Some(old), new) => Condition::Either([old, new].into()),
    };
    members.insert(form, either);
}

/// Whether a form has a named operand that it writes in `file`.
fn writes(form: &Instruction, file: File) -> bool {
    form.operands().any(|operand| {
        operand.access != Access::Read
            && matches!(operand.value, Value::Register(register) if register.file == file)
    })
}
