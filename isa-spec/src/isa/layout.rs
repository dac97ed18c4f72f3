//! Lays a group's signature over an encoding.

use gfxpatch_isa::table::{Kind, MAX_OPERANDS, Modifier, OperandSpec, Presence, Widths};
use gfxpatch_isa::{Access, Bit, Words};

use super::signature::type_names;
use super::{Encoding, Family, Parameter, Place, Pool, Row, Type, bits, names};
use crate::Diagnostics;

/// The code of vector register 0 in a source field.
const FIRST_VECTOR: u32 = 256;
const TAKES: u8 =
    OperandSpec::VECTOR | OperandSpec::SCALAR | OperandSpec::INLINE | OperandSpec::LITERAL;

/// The operands and modifiers of one form, and the defaults of all its fields.
#[derive(Clone, Default)]
pub struct Slots {
    pub operands: Vec<OperandSpec>,
    pub modifiers: Vec<Modifier>,
    /// The keys that the encoding gives them.
    pub operand_names: Vec<&'static str>,
    pub modifier_names: Vec<&'static str>,
    pub blank: Words,
    /// The bits that must be as in `blank`.
    pub required: Words,
}

/// The rows that operands refer to by index.
pub struct Shared {
    pub modifiers: Pool<Modifier>,
    pub widths: Pool<Widths>,
}

/// Checks that each name in a group means something in at least one form of its family.
pub fn check_names(family: &Family, row: &Row, diagnostics: &mut Diagnostics) {
    let encodings = || family.forms.iter().flat_map(|form| &form.encodings);
    let mut check = |kind: &str, name: &'static str, known: &[&'static str]| {
        if !known.contains(&name) {
            diagnostics.unknown(kind, name, known.iter().copied());
        }
    };
    let places: Vec<_> = encodings().flat_map(|encoding| names(&encoding.places)).collect();
    let modifiers: Vec<_> = encodings().flat_map(|encoding| names(&encoding.modifiers)).collect();
    let forms: Vec<_> = family.forms.iter().flat_map(|form| form.words.iter().copied()).collect();
    let group = &row.group;
    row.signature.0.iter().for_each(|parameter| check("operand", parameter.name, &places));
    group.modifiers.iter().for_each(|name| check("modifier", name.0, &modifiers));
    names(&group.defaults)
        .for_each(|name| check("field", name, &[&places[..], &modifiers].concat()));
    [&group.without, &group.bare, &group.suffixed]
        .into_iter()
        .flatten()
        .for_each(|name| check("form", name.0, &forms));
    diagnostics.require_unique("modifier", group.modifiers.iter().map(|name| name.0));
}

pub fn lay_out(
    row: &Row,
    encoding: &Encoding,
    shared: &mut Shared,
    diagnostics: &mut Diagnostics,
) -> Slots {
    let mut slots = Slots { blank: encoding.defaults, ..Slots::default() };
    let mut used = Vec::new();
    for parameter in &row.signature.0 {
        let Some(place) = encoding.place(parameter.name) else { continue };
        let widths = widths(parameter, encoding, diagnostics);
        if parameter.ty.is_none() != place.immediate.is_some() {
            let fault = if parameter.ty.is_none() {
                "needs a type"
            } else {
                "is an immediate, so it has no type"
            };
            diagnostics.error(parameter.name, format!("operand `{}` {fault}", parameter.name));
        }
        let parts: Vec<_> = place.spread.iter().filter_map(|name| encoding.place(name)).collect();
        for (index, part) in parts.iter().enumerate() {
            // Each field takes one register, and the last takes all that are left.
            let most = if index + 1 == parts.len() { u8::MAX } else { 1 };
            let share = |total: u8| total.saturating_sub(index as u8).min(most);
            let widths = widths.map(|widths| Widths {
                dwords: widths.dwords.iter().copied().map(share).collect::<Vec<_>>().leak(),
                ..widths
            });
            let mut spec = operand(parameter, part, widths, encoding, shared);
            spec.dwords = spec.dwords.map(share);
            if widths
                .map_or(spec.dwords[0] != 0, |widths| widths.dwords.iter().any(|&width| width != 0))
            {
                slots
                    .operands
                    .push(OperandSpec { flags: spec.flags | OperandSpec::LISTED, ..spec });
            }
        }
        if parts.is_empty() {
            let mut spec = operand(parameter, place, widths, encoding, shared);
            if encoding
                .places
                .iter()
                .any(|(_, other)| other.spread.iter().any(|name| name.0 == parameter.name))
            {
                spec.flags |= OperandSpec::LISTED;
            }
            slots.operands.push(spec);
            used.push((parameter.name, place.field()));
        }
        slots.operand_names.resize(slots.operands.len(), parameter.name);
        let is_vector = slots
            .operands
            .last()
            .is_some_and(|spec| spec.kind == Kind::Source && spec.flags & OperandSpec::VECTOR != 0);
        place.field().put(
            &mut slots.blank,
            place
                .immediate
                .map_or(if is_vector { FIRST_VECTOR } else { 0 }, |immediate| immediate.default),
        );
    }
    let has = |name: &str| {
        row.signature.0.iter().any(|parameter| parameter.name == name)
            && encoding.place(name).is_some()
    };
    for (name, candidate) in &encoding.modifiers {
        let listed = row.group.modifiers.iter().find(|listed| *listed == name);
        if listed.is_some() || candidate.is_implied(has) {
            let mut modifier = candidate.for_operands(has);
            // If the encoding rules its default out, a text that omits it means something else.
            let [fixed, value] = [encoding.mask, encoding.value].map(|it| modifier.field.get(&it));
            if (value ^ modifier.default) & fixed != 0 {
                modifier.presence = Presence::Required;
            }
            modifier.field.put(&mut slots.blank, modifier.default);
            slots.modifiers.push(modifier);
            slots.modifier_names.push(name.0);
            used.push((listed.unwrap_or(name).0, modifier.field));
        }
    }
    for &(name, value) in row.group.defaults.iter() {
        for (_, field) in encoding.fields().filter(|(known, _)| *known == name) {
            bits::put(field, value, &mut slots.blank, name.0, diagnostics);
            // A text that leaves the modifier out then means this value, so none spells the usual one.
            if slots.modifiers.iter().any(|own| own.field == field && own.default != value) {
                slots.required = bits::or(slots.required, field.mask());
            }
        }
    }
    slots.blank = bits::and_not(slots.blank, bits::or(encoding.mask, encoding.opcode.mask()));
    check_overlaps(&used, encoding, diagnostics);
    if slots.operands.len() > MAX_OPERANDS || slots.modifiers.len() > 32 {
        diagnostics.error(
            row.mnemonic.0,
            format!("a form has at most {MAX_OPERANDS} operands and 32 modifiers"),
        );
    }
    slots
}

fn check_overlaps(
    used: &[(&'static str, gfxpatch_isa::Field)],
    encoding: &Encoding,
    diagnostics: &mut Diagnostics,
) {
    let switch = |name: &str| encoding.place(name).map(|place| place.spec.switch);
    for (index, &(name, field)) in used.iter().enumerate() {
        for &(earlier, other) in &used[..index] {
            let shared = bits::and(field.mask(), other.mask());
            // Operands that are switched on separately may show one field twice.
            let is_repeat =
                field == other && switch(name).is_some() && switch(name) != switch(earlier);
            if !bits::is_empty(shared) && !is_repeat {
                diagnostics
                    .error(
                        name,
                        format!(
                            "`{name}` and `{earlier}` overlap in bits {} of `{}`",
                            bits::describe(shared),
                            encoding.name
                        ),
                    )
                    .also(earlier, "the other one");
            }
        }
    }
}

fn widths(
    parameter: &Parameter,
    encoding: &Encoding,
    diagnostics: &mut Diagnostics,
) -> Option<Widths> {
    let Some(Type::Table(name, own)) = &parameter.ty else { return None };
    let Some(table) = encoding.width_table(name) else {
        diagnostics.unknown("type", name, type_names().chain(names(&encoding.widths)));
        return None;
    };
    let dwords = if own.is_empty() { &table.dwords } else { own };
    if dwords.is_empty() {
        diagnostics
            .error(name, format!("`{name}` has no widths of its own"))
            .help(format!("list them, as in `{name}[1 2]`"));
    }
    Some(Widths { key: table.key, equals: table.equals, dwords: dwords.clone().leak() })
}

fn operand(
    parameter: &Parameter,
    place: &Place,
    widths: Option<Widths>,
    encoding: &Encoding,
    shared: &mut Shared,
) -> OperandSpec {
    let mut spec = place.spec;
    if let Some(immediate) = place.immediate {
        spec.kind = Kind::Immediate(shared.modifiers.add(immediate) as u16);
        spec.bits = immediate.field.0[0];
    }
    let Some(ty) = &parameter.ty else { return spec };
    (spec.number, spec.dwords) = (ty.number(), ty.dwords());
    spec.widths = widths.map(|widths| shared.widths.add(widths) as u8);
    let no_literal = if encoding.literal == 0 { OperandSpec::LITERAL } else { 0 };
    let refused = TAKES & !parameter.takes.unwrap_or(ty.takes()) | no_literal;
    spec.flags = spec.flags & !refused | parameter.flags;
    let wanted = parameter.source_bits.unwrap_or(ty.source_bits());
    let keep = |bit: Bit, wanted: bool| if wanted { bit } else { Bit::NONE };
    // A place with a bit of its own for sign extension offers it to whatever it cannot negate.
    spec.sext =
        if spec.sext.exists() { keep(spec.sext, !wanted.neg) } else { keep(spec.neg, wanted.sext) };
    (spec.neg, spec.abs) = (keep(spec.neg, wanted.neg), keep(spec.abs, wanted.abs));
    spec.half = keep(spec.half, ty.is_half() && !parameter.whole);
    spec.accumulator = keep(spec.accumulator, spec.flags & OperandSpec::ACCUMULATOR == 0);
    let is_partial = place.merges || (ty.is_half() && spec.flags & OperandSpec::VECTOR != 0);
    spec.access = match parameter.access {
        Access::Write if is_partial => Access::Modify,
        Access::Read if place.returns => Access::Modify,
        access => access,
    };
    if spec.flags & (OperandSpec::INLINE | OperandSpec::LITERAL) == 0
        && matches!(spec.kind, Kind::Vector | Kind::Opposite | Kind::Scalar(_))
    {
        // The type of its constants cannot matter, and equal rows are stored once.
        spec.number = gfxpatch_isa::table::Number::B32;
    }
    spec
}
