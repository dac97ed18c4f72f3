//! The expressions of guards and templates. They are a small part of Rust's, so `syn` parses them.

use std::rc::Rc;

use gfxpatch_isa::{Instruction, Isa, OpcodeId, Slot, Value};
use syn::{BinOp, RangeLimits, UnOp};

use super::function::{FUNCTIONS, Function, IMMEDIATE, INTEGER, OF_FIELDS, OF_PLACE, PART};
use super::neighbours::Query;
use crate::Diagnostics;
use crate::source::Name;

/// What an expression gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// A 64-bit signed number.
    Number,
    /// True or false.
    Condition,
    /// A register, a constant or anything else that an operand can hold.
    Operand,
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Condition => "a condition",
            Self::Operand => "an operand",
        }
    }
}

/// A checked expression.
#[derive(Clone)]
pub enum Expression {
    /// A constant.
    Number(i64),
    /// What the matched instruction, which is of this one's form, holds in a slot.
    Slot(Instruction, Slot),
    /// The same for an operand of a site that is no plain number.
    Operand(u8),
    /// The slot that a `Source` pattern has found.
    Source,
    /// A scratch register, a loop index or a parameter of a role.
    Local(&'static str),
    /// `!a` or `-a`.
    Unary(UnOp, Box<Self>),
    /// An arithmetic, comparing or logical operator.
    Binary(Box<Self>, BinOp, Box<Self>),
    /// A function of the engine.
    Call(&'static Function, Vec<Self>),
    /// `if a { b } else { c }`.
    Choice(Box<[Self; 3]>),
    /// A question about the instructions around the site.
    Neighbours(Rc<Query>),
    /// Whether the function holds one of these opcodes.
    Holds(Vec<OpcodeId>),
}

use Type::{Condition, Number, Operand};

/// The names that an expression may use.
#[derive(Clone)]
pub struct Scope {
    pub(super) isa: &'static Isa,
    /// Whether there is a site, with code around it.
    pub(super) has_site: bool,
    /// Whether there is an instruction of any form at a known address, but no code around it.
    pub(crate) has_place: bool,
    /// The matched instruction, whose modifiers go by their names.
    pub(super) matched: Option<Instruction>,
    /// The cells of the table's row that are no numbers, and the named pieces. They are pasted into
    /// lines as text.
    pub(crate) words: Vec<(&'static str, &'static str)>,
    pub(super) variables: Vec<(&'static str, Expression, Type)>,
}

/// What is wrong, and the name that it is about, with the names that would be right.
pub(super) struct Fault(String, Option<(String, Vec<&'static str>)>);

fn fault<T>(message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault(message.into(), None))
}

impl Scope {
    pub(crate) fn new(isa: &'static Isa, has_site: bool) -> Self {
        let (words, variables) = Default::default();
        Self { isa, has_site, has_place: false, matched: None, words, variables }
    }

    pub(super) fn define(&mut self, name: &'static str, value: Expression, kind: Type) {
        self.variables.push((name, value, kind));
    }

    pub(super) fn defined(&self, name: &str) -> Option<&'static str> {
        self.variables.iter().map(|variable| variable.0).find(|known| *known == name)
    }

    /// Gives each expression its name. A later one may use the earlier ones.
    pub(super) fn define_all(
        &mut self,
        definitions: &[(Name, &'static str)],
        diagnostics: &mut Diagnostics,
    ) {
        for &(name, text) in definitions {
            // After a fault any stand-in will do, since nothing is generated.
            let checked = Self::report(text, diagnostics, |parsed| self.check(parsed));
            let (value, kind) = checked.unwrap_or((Expression::Source, Operand));
            self.define(name.0, value, kind);
        }
    }

    pub(crate) fn define_local(&mut self, name: &'static str, kind: Type) {
        self.define(name, Expression::Local(name), kind);
    }

    pub(super) fn define_slot(
        &mut self,
        name: &'static str,
        instruction: &Instruction,
        slot: Slot,
    ) {
        match (slot_value(instruction, slot), slot) {
            ((_, Operand), Slot::Operand(index)) if self.has_site => {
                self.define(name, Expression::Operand(index), Operand);
            }
            ((value, kind), _) => self.define(name, value, kind),
        }
    }

    /// Checks `text`, which must give `expected`.
    pub(crate) fn expression(
        &self,
        text: &'static str,
        expected: Type,
        diagnostics: &mut Diagnostics,
    ) -> Option<Expression> {
        Self::report(text, diagnostics, |parsed| self.typed(parsed, expected))
    }

    fn report<T>(
        text: &'static str,
        diagnostics: &mut Diagnostics,
        check: impl FnOnce(&syn::Expr) -> Result<T, Fault>,
    ) -> Option<T> {
        let parsed =
            syn::parse_str(text).or_else(|error| fault(format!("not an expression: {error}")));
        let Fault(message, about) = match parsed.and_then(|parsed| check(&parsed)) {
            Ok(checked) => return Some(checked),
            Err(fault) => fault,
        };
        let (name, known) = about.unwrap_or_default();
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        let at = words.find(|word| !word.is_empty() && *word == name).unwrap_or(text);
        diagnostics.error(at, message).suggest(&name, known);
        None
    }

    fn typed(&self, parsed: &syn::Expr, expected: Type) -> Result<Expression, Fault> {
        match self.check(parsed)? {
            (value, found) if found == expected => Ok(value),
            (value, Number) if expected == Operand => Ok(Expression::Call(&IMMEDIATE, vec![value])),
            (_, found) => fault(format!("expected {}, found {}", expected.name(), found.name())),
        }
    }

    fn check(&self, parsed: &syn::Expr) -> Result<(Expression, Type), Fault> {
        match parsed {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) => {
                let number = number.base10_parse().or_else(|error| fault(error.to_string()))?;
                Ok((Expression::Number(number), Number))
            }
            syn::Expr::Paren(inner) => self.check(&inner.expr),
            syn::Expr::Path(_) => self.variable(&name_of(parsed)?),
            syn::Expr::Unary(unary) => {
                let kind = match unary.op {
                    UnOp::Not(_) => Condition,
                    UnOp::Neg(_) => Number,
                    _ => return fault("the rule language lacks this operator"),
                };
                Ok((Expression::Unary(unary.op, self.typed(&unary.expr, kind)?.into()), kind))
            }
            syn::Expr::Binary(binary) => self.binary(binary),
            syn::Expr::Index(index) => self.part(index),
            syn::Expr::Call(call) => self.call(call),
            syn::Expr::If(choice) => self.choice(choice),
            _ => fault("the rule language lacks this kind of expression"),
        }
    }

    fn variable(&self, name: &str) -> Result<(Expression, Type), Fault> {
        if let Some((_, value, kind)) = self.variables.iter().rfind(|variable| variable.0 == name) {
            return Ok((value.clone(), *kind));
        }
        let modifier = self.matched.and_then(|matched| match matched.modifier(name) {
            Some(slot) => Some(slot_value(&matched, slot)),
            // A form that lacks a modifier of its opcode acts as if it were 0.
            None => {
                let mut forms = self.isa.forms().filter(|form| form.opcode() == matched.opcode());
                forms
                    .any(|form| form.modifier(name).is_some())
                    .then_some((Expression::Number(0), Number))
            }
        });
        let known = self.variables.iter().map(|variable| variable.0).collect();
        modifier.ok_or(Fault(format!("`{name}` is not bound"), Some((name.into(), known))))
    }

    fn binary(&self, binary: &syn::ExprBinary) -> Result<(Expression, Type), Fault> {
        use BinOp::*;
        let (sides, result) = match binary.op {
            And(_) | Or(_) => (Condition, Condition),
            Eq(_) | Ne(_) | Lt(_) | Le(_) | Gt(_) | Ge(_) => (Number, Condition),
            Add(_) | Sub(_) | Mul(_) | Div(_) | Rem(_) => (Number, Number),
            BitAnd(_) | BitOr(_) | BitXor(_) | Shl(_) | Shr(_) => (Number, Number),
            _ => return fault("the rule language lacks this operator"),
        };
        let (left, right) = (self.typed(&binary.left, sides)?, self.typed(&binary.right, sides)?);
        // The library must not panic, whatever it is given.
        if matches!(binary.op, Div(_) | Rem(_)) && !matches!(right, Expression::Number(1..)) {
            return fault("a divisor must be a positive constant");
        }
        Ok((Expression::Binary(left.into(), binary.op, right.into()), result))
    }

    fn choice(&self, choice: &syn::ExprIf) -> Result<(Expression, Type), Fault> {
        let otherwise = choice.else_branch.as_ref().and_then(|(_, otherwise)| match &**otherwise {
            syn::Expr::Block(block) => value_of(&block.block),
            chained => Some(chained),
        });
        let Some((then, otherwise)) = value_of(&choice.then_branch).zip(otherwise) else {
            return fault("write a choice as `if a { b } else { c }`");
        };
        let (then, kind) = self.check(then)?;
        let parts = [self.typed(&choice.cond, Condition)?, then, self.typed(otherwise, kind)?];
        Ok((Expression::Choice(parts.into()), kind))
    }

    /// `tuple[2]` or `tuple[0..2]`.
    fn part(&self, index: &syn::ExprIndex) -> Result<(Expression, Type), Fault> {
        let tuple = self.typed(&index.expr, Operand)?;
        let (from, to) = match &*index.index {
            syn::Expr::Range(range) => match (&range.start, range.limits, &range.end) {
                (Some(from), RangeLimits::HalfOpen(_), Some(to)) => {
                    (self.typed(from, Number)?, self.typed(to, Number)?)
                }
                _ => return fault("write a part of a tuple as `tuple[from..to]`"),
            },
            single => {
                let from = self.typed(single, Number)?;
                let one = Expression::Number(1).into();
                (from.clone(), Expression::Binary(from.into(), BinOp::Add(Default::default()), one))
            }
        };
        Ok((Expression::Call(&PART, vec![tuple, from, to]), Operand))
    }

    fn call(&self, call: &syn::ExprCall) -> Result<(Expression, Type), Fault> {
        let name = name_of(&call.func)?;
        let is_offered = |function: &&Function| {
            self.has_site
                || !function.needs_site
                || OF_FIELDS.contains(&function.name) && (self.matched.is_some() || self.has_place)
                || OF_PLACE.contains(&function.name) && self.has_place
        };
        let offered = || FUNCTIONS.iter().filter(is_offered);
        let Some(function) = offered().find(|function| function.name == name) else {
            let known = offered().map(|function| function.name).collect();
            return Err(Fault(format!("unknown function `{name}`"), Some((name, known))));
        };
        if call.args.len() != function.parameters.len() {
            let kinds: Vec<_> = function.parameters.iter().map(|kind| kind.name()).collect();
            return fault(format!("`{name}` takes {}", kinds.join(" and ")));
        }
        let arguments = call.args.iter().zip(function.parameters);
        let arguments = arguments.map(|(argument, &kind)| self.typed(argument, kind));
        Ok((Expression::Call(function, arguments.collect::<Result<_, _>>()?), function.result))
    }
}

fn value_of(block: &syn::Block) -> Option<&syn::Expr> {
    match &block.stmts[..] {
        [syn::Stmt::Expr(value, None)] => Some(value),
        _ => None,
    }
}

fn name_of(parsed: &syn::Expr) -> Result<String, Fault> {
    match parsed {
        syn::Expr::Path(syn::ExprPath { path, .. }) if path.get_ident().is_some() => {
            Ok(path.segments[0].ident.to_string())
        }
        _ => fault("expected a name"),
    }
}

/// A slot that can only hold a number is one.
fn slot_value(instruction: &Instruction, slot: Slot) -> (Expression, Type) {
    match instruction.get(slot) {
        Value::Immediate(_) => {
            (Expression::Call(&INTEGER, vec![Expression::Slot(*instruction, slot)]), Number)
        }
        _ => (Expression::Slot(*instruction, slot), Operand),
    }
}
