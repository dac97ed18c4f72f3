//! Sweeps a family, and joins the forms of each opcode into as few rows as they allow.

use std::collections::BTreeMap;

use anyhow::Result;
use gfxpatch_isa::table::OperandSpec;
use gfxpatch_spec::isa::model::Group;
use gfxpatch_spec::isa::{
    Description, Element, Family, FamilyForm, Parameter, Signature, SourceBits, Type,
};
use gfxpatch_spec::source::{Name, Pairs};

use super::form::{self, Found};
use super::operand::{Observed, Width};
use super::{Session, corrections};

const TAKES: u8 =
    OperandSpec::VECTOR | OperandSpec::SCALAR | OperandSpec::INLINE | OperandSpec::LITERAL;

/// One row of a draft.
pub struct Row {
    pub number: u32,
    pub signature: Signature,
    pub group: Group,
}

/// The rows of each mnemonic.
pub type Opcodes = BTreeMap<String, Vec<Row>>;

/// Forms that one signature describes.
struct Joined<'a> {
    operands: Vec<Observed>,
    members: Vec<&'a (&'a FamilyForm, Found)>,
}

pub fn sweep(session: &mut Session, family: &Family, description: &Description) -> Result<Opcodes> {
    let mut opcodes = Opcodes::new();
    for number in family.numbers.iter().cloned().flatten() {
        let mut forms = Vec::new();
        for form in &family.forms {
            forms.extend(form::study(session, family, form, number)?.map(|found| (form, found)));
        }
        // A special case of a form is no form of its own unless LLVM treats it apart.
        let is_needed = |(form, found): &&(&FamilyForm, Found)| {
            !forms.iter().any(|(other, known)| {
                known.name == found.name
                    && immediates(found) <= immediates(known)
                    && (refines(form, other) || (known.text == found.text && is_twin(form, other)))
            })
        };
        let mut joined: Vec<Joined> = Vec::new();
        for member in forms.iter().filter(is_needed) {
            if !joined.iter_mut().any(|group| group.admit(member)) {
                joined.push(Joined { operands: member.1.operands.clone(), members: vec![member] });
            }
        }
        for group in joined {
            let mnemonic = &group.members[0].1.mnemonic;
            let mut row = group.row(family, number, description);
            corrections::apply(mnemonic, family, &mut row);
            opcodes.entry(mnemonic.clone()).or_default().push(row);
        }
    }
    Ok(opcodes)
}

fn immediates(found: &Found) -> usize {
    found.operands.iter().filter(|operand| operand.width.is_none()).count()
}

/// Whether `form` differs from `other` only in setting more of the same fixed bits.
fn is_twin(form: &FamilyForm, other: &FamilyForm) -> bool {
    let (one, another) = (&form.encodings[0], &other.encodings[0]);
    one.mask == another.mask && one.value > another.value
}

fn refines(form: &FamilyForm, other: &FamilyForm) -> bool {
    let (fine, coarse) = (&form.encodings[0], &other.encodings[0]);
    let covers = (0..fine.mask.len()).all(|index| {
        coarse.mask[index] & !fine.mask[index] == 0
            && fine.value[index] & coarse.mask[index] == coarse.value[index]
    });
    covers && fine.mask != coarse.mask && fine.dwords == coarse.dwords
}

/// Whether an opcode with `left`'s operands and modifiers would lay out as `right` in its form.
fn projects(left: &Found, (form, right): &(&FamilyForm, Found)) -> bool {
    let encoding = &form.encodings[0];
    let offers = |name: &str| {
        encoding.modifiers.iter().any(|(known, candidate)| {
            known.0 == name
                && !candidate
                    .is_implied(|name| right.operands.iter().any(|operand| operand.name == name))
        })
    };
    let has_field =
        |name: &str| encoding.fields().any(|(known, field)| known.0 == name && field.width() != 0);
    left.operands.iter().all(|operand| {
        encoding.place(operand.name).is_none()
            || right.operands.iter().any(|other| other.name == operand.name)
    }) && left.modifiers.iter().all(|name| !offers(name) || right.modifiers.contains(name))
        && left
            .defaults
            .iter()
            .all(|default| !has_field(default.0) || right.defaults.contains(default))
}

impl<'a> Joined<'a> {
    fn admit(&mut self, member: &'a (&'a FamilyForm, Found)) -> bool {
        let agrees = |known: &&(&FamilyForm, Found)| {
            known.1.mnemonic == member.1.mnemonic
                && projects(&known.1, member)
                && projects(&member.1, known)
        };
        let mut operands = self.operands.clone();
        // A new operand goes before the next one that is already known, or else at the end.
        let mut next = operands.len();
        for operand in member.1.operands.iter().rev() {
            match operands.iter().position(|known| known.name == operand.name) {
                None => operands.insert(next, operand.clone()),
                Some(index) => match unify(&operands[index], operand).filter(|_| index < next) {
                    Some(unified) => (operands[index], next) = (unified, index),
                    None => return false,
                },
            }
        }
        let admitted = self.members.iter().all(agrees);
        if admitted {
            self.operands = operands;
            self.members.push(member);
        }
        admitted
    }

    fn row(&self, family: &Family, number: u32, description: &Description) -> Row {
        let founds = || self.members.iter().map(|(_, found)| found);
        let implicit = |list: fn(&Found) -> &[String]| -> Vec<Name> {
            let is_used =
                |name: &&str| founds().any(|found| list(found).iter().any(|used| used == name));
            description.registers.implicit_names().filter(is_used).map(Name).collect()
        };
        let mut reads = implicit(|found| &found.reads);
        reads.retain(|name| !family.reads.contains(name));
        let forms_where = |wanted: fn(&FamilyForm, &Found) -> bool| {
            self.members
                .iter()
                .filter(|(form, found)| wanted(form, found))
                .map(|(form, _)| form.name)
                .collect()
        };
        let mut by_length: Vec<_> = founds().collect();
        by_length.sort_by_key(|found| std::cmp::Reverse(found.modifiers.len()));
        let group = Group {
            modifiers: distinct(
                by_length.iter().flat_map(|found| &found.modifiers).map(|name| Name(name)),
            ),
            without: self.missing_forms(family),
            bare: forms_where(|form, found| {
                !form.suffix.is_empty() && !form.bare && !found.is_suffixed
            }),
            suffixed: forms_where(|form, found| form.bare && found.is_suffixed),
            defaults: Pairs(distinct(
                founds()
                    .flat_map(|found| &found.defaults)
                    .map(|&(name, value)| (Name(name), value)),
            )),
            reads,
            writes: implicit(|found| &found.writes),
            ..Group::default()
        };
        Row { number, signature: Signature(self.operands.iter().map(parameter).collect()), group }
    }

    /// Few words that name exactly the forms that the row lacks.
    fn missing_forms(&self, family: &Family) -> Vec<Name> {
        let has =
            |form: &FamilyForm| self.members.iter().any(|(member, _)| member.name == form.name);
        let mut words: Vec<Name> = Vec::new();
        for form in family.forms.iter().filter(|form| !has(form)) {
            if !words.iter().any(|word| form.is_called(word)) {
                let spares_others = |word: &&str| {
                    !family.forms.iter().any(|other| has(other) && other.is_called(word))
                };
                let reach =
                    |word: &&str| family.forms.iter().filter(|other| other.is_called(word)).count();
                words.push(Name(
                    form.words
                        .iter()
                        .copied()
                        .filter(spares_others)
                        .max_by_key(reach)
                        .unwrap_or(form.name.0),
                ));
            }
        }
        words
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}

/// What two forms show of one operand, unless they disagree.
fn unify(left: &Observed, right: &Observed) -> Option<Observed> {
    fn either<T: PartialEq + Clone>(left: &Option<T>, right: &Option<T>) -> Option<Option<T>> {
        (left.is_none() || right.is_none() || left == right).then(|| left.clone().or(right.clone()))
    }
    let sure = if left.access_is_unsure { right } else { left };
    let same_access =
        left.access == right.access || left.access_is_unsure || right.access_is_unsure;
    let same_flags = (left.flags.1 ^ right.flags.1) & left.flags.0 & right.flags.0 == 0;
    // Only source modifiers tell these two apart, and not every form has them.
    let element = match (left.element, right.element) {
        (Some((Element::B32 | Element::F32, _)), Some((Element::B32 | Element::F32, _))) => {
            left.element.filter(|(element, _)| *element == Element::F32).or(right.element)
        }
        _ => either(&left.element, &right.element)?,
    };
    // With wave64 alone, only an implied operand shows that a pair of registers is a lane mask.
    let width = match (&left.width, &right.width) {
        (Some(Width::Dwords([1, 2])), Some(Width::Dwords([2, 2]))) => left.width.clone(),
        (Some(Width::Dwords([2, 2])), Some(Width::Dwords([1, 2]))) => right.width.clone(),
        _ => either(&left.width, &right.width)?,
    };
    (same_access && same_flags).then_some(Observed {
        width,
        element,
        is_half: either(&left.is_half, &right.is_half)?,
        neg: either(&left.neg, &right.neg)?,
        abs: either(&left.abs, &right.abs)?,
        sext: either(&left.sext, &right.sext)?,
        flags: (left.flags.0 | right.flags.0, left.flags.1 | right.flags.1),
        ..sure.clone()
    })
}

fn parameter(operand: &Observed) -> Parameter {
    let (tried, held) = operand.flags;
    let ty = operand.width.as_ref().map(|width| ty(operand, width));
    let usual = ty.as_ref().map_or(SourceBits::default(), Type::source_bits);
    let neg = operand.neg.unwrap_or(usual.neg);
    let source_bits = SourceBits {
        neg,
        abs: operand.abs.unwrap_or(neg && usual.abs),
        sext: operand.sext.unwrap_or(false),
    };
    let takes_fewer = ty.as_ref().is_some_and(|ty| (ty.takes() ^ held) & tried & TAKES != 0);
    Parameter {
        name: operand.name,
        access: operand.access,
        takes: takes_fewer.then_some(held & TAKES),
        source_bits: Some(source_bits).filter(|bits| *bits != usual),
        whole: operand.is_half == Some(false) && ty.as_ref().is_some_and(Type::is_half),
        flags: held & !TAKES,
        ty,
    }
}

fn ty(operand: &Observed, width: &Width) -> Type {
    let dwords = match width {
        Width::Table(ty) => return ty.clone(),
        Width::Dwords([1, 2]) if operand.flags.1 & OperandSpec::VECTOR == 0 => return Type::Mask,
        Width::Dwords(dwords) => *dwords,
    };
    let is_float = operand.neg == Some(true);
    let (element, is_packed) = operand.element.unwrap_or(match dwords {
        _ if operand.is_half == Some(true) => {
            (if is_float { Element::F16 } else { Element::B16 }, false)
        }
        [1, 1] if is_float => (Element::F32, false),
        [2, 2] => (if is_float { Element::F64 } else { Element::B64 }, false),
        _ => (Element::B32, false),
    });
    // Some 16-bit operands read their constants as 32-bit ones.
    let element =
        if operand.is_half == Some(true) && element.bits() != 16 { Element::B16 } else { element };
    let is_single = element.bits() == 16 && (!is_packed || operand.is_half == Some(true));
    Type::Elements(
        element,
        dwords.map(|dwords| {
            if is_single { 1 } else { (32 * u16::from(dwords)).div_ceil(element.bits()) as u8 }
        }),
    )
}
