//! Resolves an encoding: what it is like, its amendments and its extension word.

use gfxpatch_isa::table::{Kind, Modifier, Number, OperandSpec};
use gfxpatch_isa::{Access, Bit, Bits, Field, MAX_WORDS, Words};

use super::signature::parse_takes;
use super::syntax::Syntaxes;
use super::{Merged, RegisterSet, bits, lookup, model, names, overlay, require};
use crate::Diagnostics;
use crate::source::Name;

/// The bits of an instruction and what each is for.
#[derive(Debug, Clone, Default)]
pub struct Encoding {
    /// Its name, where it is defined.
    pub name: &'static str,
    /// Its length without a literal.
    pub dwords: u8,
    /// The length of the longest literal that a source can ask for.
    pub literal: u8,
    /// The fixed bits.
    pub mask: Words,
    /// Their values.
    pub value: Words,
    /// The opcode number.
    pub opcode: Field,
    /// What unused bits are encoded as.
    pub defaults: Words,
    /// Where operands can lie.
    pub places: Vec<(Name, Place)>,
    /// Widths that depend on other fields.
    pub widths: Vec<(Name, WidthTable)>,
    /// The modifiers that opcodes can have, in print order.
    pub modifiers: Vec<(Name, Candidate)>,
    /// The encoding of the other half, if this is the first half of a dual instruction.
    pub second: Option<Name>,
    /// How its operands change when an extension word follows.
    extended: Vec<(Name, model::Operand)>,
    ignored: Words,
}

/// Where an operand can lie.
#[derive(Debug, Clone)]
pub struct Place {
    /// The operand with every bit and kind of value that the place offers.
    pub spec: OperandSpec,
    /// The immediate that it holds. The row in its `spec.kind` is not yet filled in.
    pub immediate: Option<Modifier>,
    /// The places over which it spreads a list of registers.
    pub spread: Vec<Name>,
    /// The tables that its width can come from.
    pub widths: Vec<Name>,
    /// Whether a result written here may keep some of the old value.
    pub merges: bool,
    /// Whether a source here is overwritten with a result.
    pub returns: bool,
}

/// Widths by the value of some bits.
#[derive(Debug, Clone)]
pub struct WidthTable {
    /// The deciding bits.
    pub key: Field,
    /// If present, the index is 1 when the key has this value and 0 otherwise.
    pub equals: Option<u32>,
    /// The widths, unless each signature lists its own.
    pub dwords: Vec<u8>,
}

/// A modifier that an encoding offers.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// Whether opcodes have it without listing it.
    pub common: bool,
    /// The operand without which a common modifier is left out.
    pub with: Option<Name>,
    /// The operands that each give it one bit, if they are present.
    each: Vec<Name>,
    /// The modifier for every subset of `each`.
    variants: Vec<Modifier>,
}

impl Candidate {
    /// Whether an opcode has it without listing it, if its operands are those for which `has` holds.
    pub fn is_implied(&self, has: impl Fn(&str) -> bool) -> bool {
        self.common && self.with.is_none_or(|operand| has(&operand))
    }

    /// The modifier for an opcode whose operands are those for which `has` holds.
    pub fn for_operands(&self, has: impl Fn(&str) -> bool) -> Modifier {
        let subset =
            self.each.iter().rev().fold(0, |subset, name| subset << 1 | usize::from(has(name)));
        self.variants[subset]
    }
}

impl Place {
    fn new(kind: Kind, flags: u8) -> Self {
        let none = Bit::NONE;
        let spec = OperandSpec {
            kind,
            bits: Bits::default(),
            access: Access::Read,
            number: Number::B32,
            dwords: [1, 1],
            widths: None,
            bank: None,
            flags,
            neg: none,
            abs: none,
            sext: none,
            half: none,
            accumulator: none,
            switch: none,
        };
        Self {
            spec,
            immediate: None,
            spread: Vec::new(),
            widths: Vec::new(),
            merges: false,
            returns: false,
        }
    }

    /// The field that holds the operand's value.
    pub fn field(&self) -> Field {
        self.immediate.map_or(bits::join(&[self.spec.bits]), |immediate| immediate.field)
    }

    fn mask(&self) -> Words {
        let spec = &self.spec;
        let single = [spec.neg, spec.abs, spec.sext, spec.half, spec.accumulator, spec.switch];
        bits::or(self.field().mask(), bits::of_bits(single))
    }
}

impl Encoding {
    /// The place with this name.
    pub fn place(&self, name: &str) -> Option<&Place> {
        lookup(&self.places, name)
    }

    /// The table of widths with this name.
    pub fn width_table(&self, name: &str) -> Option<&WidthTable> {
        lookup(&self.widths, name)
    }

    /// The name and the bits of every place and modifier.
    pub fn fields(&self) -> impl Iterator<Item = (Name, Field)> {
        let places = self.places.iter().map(|(name, place)| (*name, place.field()));
        places.chain(
            self.modifiers
                .iter()
                .map(|(name, candidate)| (*name, candidate.for_operands(|_| true).field)),
        )
    }

    fn meaningful(&self) -> Words {
        let places = self.places.iter().map(|(_, place)| place.mask());
        let fields = self.fields().map(|(_, field)| field.mask());
        places.chain(fields).fold(bits::or(self.mask, self.opcode.mask()), bits::or)
    }
}

/// Turns written encodings into resolved ones.
pub(super) struct Resolver<'a> {
    merged: &'a Merged,
    pub registers: &'a RegisterSet,
    syntaxes: &'a mut Syntaxes,
    pub diagnostics: &'a mut Diagnostics,
    /// An entry with no encoding is being resolved.
    resolved: Vec<(Name, Option<Encoding>)>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        merged: &'a Merged,
        registers: &'a RegisterSet,
        syntaxes: &'a mut Syntaxes,
        diagnostics: &'a mut Diagnostics,
    ) -> Self {
        Self { merged, registers, syntaxes, diagnostics, resolved: Vec::new() }
    }

    /// The encoding of a form: one for each code of its extension, or else just one.
    pub fn form(&mut self, form: &model::Form) -> Vec<Encoding> {
        let Some(base) = self.encoding(form.encoding) else { return Vec::new() };
        let variants = match form.extension {
            None => vec![base],
            Some(name) => require("extension", &self.merged.extensions, name.0, self.diagnostics)
                .into_iter()
                .flat_map(|extension| extension.codes.1.iter().map(move |&code| (extension, code)))
                .filter_map(|(extension, code)| self.extend(base.clone(), extension, code))
                .collect(),
        };
        variants.iter().for_each(|encoding| self.check(encoding));
        variants
    }

    fn encoding(&mut self, name: Name) -> Option<Encoding> {
        if let Some(known) = lookup(&self.resolved, &name) {
            if known.is_none() {
                self.diagnostics
                    .error(name.0, format!("encoding `{name}` is like itself"))
                    .help("remove one `like` from the cycle");
            }
            return known.clone();
        }
        let layers = require("encoding", &self.merged.encodings, name.0, self.diagnostics)?;
        let entry = self.resolved.len();
        self.resolved.push((name, None));
        let base = layers.first()?.like.and_then(|like| self.encoding(like));
        let mut encoding = base.unwrap_or(Encoding { dwords: 1, ..Encoding::default() });
        encoding.name = names(&self.merged.encodings).find(|known| *known == name.0)?;
        layers.iter().for_each(|layer| self.amend(&mut encoding, layer));
        self.resolved[entry].1 = Some(encoding.clone());
        Some(encoding)
    }

    fn amend(&mut self, encoding: &mut Encoding, layer: &model::Encoding) {
        for name in &layer.without {
            let known: Vec<_> = encoding.fields().map(|(name, _)| name.0).collect();
            if !known.contains(&name.0) {
                self.diagnostics.unknown("field", name.0, known);
            }
            encoding.places.retain(|(other, _)| other != name);
            encoding.modifiers.retain(|(other, _)| other != name);
        }
        encoding.dwords = layer.dwords.unwrap_or(encoding.dwords);
        encoding.literal = layer.literal.unwrap_or(encoding.literal);
        encoding.second = layer.second.or(encoding.second);
        encoding.opcode =
            layer.opcode.map_or(encoding.opcode, |text| bits::field(text, 0, self.diagnostics));
        let free = bits::mask(
            layer.free.into_iter().flat_map(|text| bits::runs(text, 0, self.diagnostics)),
        );
        encoding.mask = bits::and_not(encoding.mask, bits::or(free, encoding.opcode.mask()));
        encoding.value = bits::and(encoding.value, encoding.mask);
        self.fix(encoding, &layer.fixed, 0);
        for &(text, value) in layer.defaults.iter() {
            bits::put(
                bits::field(text, 0, self.diagnostics),
                value,
                &mut encoding.defaults,
                text,
                self.diagnostics,
            );
        }
        let widths = layer.widths.iter().map(|(name, table)| {
            let key =
                table.key.map(|key| bits::field(key, 0, self.diagnostics)).unwrap_or_default();
            (*name, WidthTable { key, equals: table.equals, dwords: table.dwords.clone() })
        });
        overlay("table of widths", &mut encoding.widths, widths.collect(), self.diagnostics);
        let places = layer.operands.iter().map(|(name, operand)| {
            let old = encoding.place(name).filter(|_| matches!(operand, model::Operand::Same(_)));
            (*name, self.place(*name, operand, old, 0))
        });
        let places = places.collect();
        overlay("operand", &mut encoding.places, places, self.diagnostics);
        for name in names(&layer.extended) {
            require("operand", &encoding.places, name, self.diagnostics);
        }
        overlay("operand", &mut encoding.extended, layer.extended.0.clone(), self.diagnostics);
        let modifiers = layer
            .modifiers
            .iter()
            .map(|(name, number)| (*name, self.candidate(*name, number, 0, 0)));
        overlay("modifier", &mut encoding.modifiers, modifiers.collect(), self.diagnostics);
        for name in &layer.order {
            require("modifier", &encoding.modifiers, name.0, self.diagnostics);
        }
        encoding
            .modifiers
            .sort_by_key(|(name, _)| layer.order.iter().position(|other| other == name));
        self.ignore(encoding, layer.ignored, 0);
    }

    fn fix(&mut self, encoding: &mut Encoding, fixed: &[(model::BitList, u32)], base: u8) {
        for &(text, value) in fixed {
            let field = bits::field(text, base, self.diagnostics);
            if !bits::is_empty(bits::and(field.mask(), encoding.opcode.mask())) {
                self.diagnostics.error(text, "these fixed bits overlap the opcode");
            }
            encoding.mask = bits::or(encoding.mask, field.mask());
            bits::put(field, value, &mut encoding.value, text, self.diagnostics);
        }
    }

    fn ignore(&mut self, encoding: &mut Encoding, ignored: Option<model::BitList>, base: u8) {
        let Some(text) = ignored else { return };
        let mask = bits::mask(bits::runs(text, base, self.diagnostics));
        let used = bits::and(mask, encoding.meaningful());
        if !bits::is_empty(used) {
            self.diagnostics.error(
                text,
                format!("bits {} are ignored, but also have a meaning", bits::describe(used)),
            );
        }
        encoding.ignored = bits::or(encoding.ignored, mask);
    }

    /// Appends an extension word, which `code` in a source field asks for.
    fn extend(
        &mut self,
        mut encoding: Encoding,
        extension: &model::Extension,
        code: u8,
    ) -> Option<Encoding> {
        let selector =
            require("operand", &encoding.places, extension.codes.0.0, self.diagnostics)?.spec.bits;
        let base = encoding.dwords.min(MAX_WORDS as u8 - 1) * 32;
        selector.put(&mut encoding.mask, u32::MAX);
        selector.put(&mut encoding.value, code.into());
        (encoding.dwords, encoding.literal) = (encoding.dwords + 1, 0);
        self.fix(&mut encoding, &extension.fixed, base);
        for (name, operand) in extension.operands.iter().chain(&encoding.extended) {
            let Some((_, place)) = encoding.places.iter_mut().find(|(known, _)| known == name)
            else {
                continue;
            };
            *place = self.place(*name, operand, Some(place), base);
        }
        for (_, place) in &mut encoding.places {
            // Lanes that the extension switches off keep their old value.
            place.merges |= place.spec.kind == Kind::Vector;
        }
        encoding.modifiers.retain(|(name, _)| lookup(&extension.modifiers, name).is_none());
        let modifiers = extension
            .modifiers
            .iter()
            .map(|(name, number)| (*name, self.candidate(*name, number, base, selector.offset())));
        overlay("modifier", &mut encoding.modifiers, modifiers.collect(), self.diagnostics);
        self.ignore(&mut encoding, extension.ignored, base);
        // What an extension offers to an operand that has no use for it is ignored too.
        for (_, operand) in extension.operands.iter() {
            encoding.ignored = bits::or(
                encoding.ignored,
                self.place(Name(""), operand, Some(&Place::new(Kind::Source, 0)), base).mask(),
            );
        }
        Some(encoding)
    }

    /// Builds a place whose bits count from `base`. What it does not state comes from `old`.
    fn place(
        &mut self,
        name: Name,
        operand: &model::Operand,
        old: Option<&Place>,
        base: u8,
    ) -> Place {
        use OperandSpec as Spec;
        let any = Spec::VECTOR | Spec::SCALAR | Spec::INLINE | Spec::LITERAL;
        let (written, kind, takes) = match operand {
            model::Operand::Vector(place) => (place, Kind::Vector, Spec::VECTOR),
            model::Operand::Opposite(place) => (place, Kind::Opposite, Spec::VECTOR),
            model::Operand::Source(place) => (place, Kind::Source, any),
            model::Operand::Scalar(place) => (
                place,
                place.off.map_or(Kind::Scalar(place.step.unwrap_or(1)), Kind::ScalarOrOff),
                Spec::SCALAR,
            ),
            model::Operand::Same(place) => (
                place,
                old.map_or(Kind::Source, |old| old.spec.kind),
                old.map_or(any, |old| old.spec.flags),
            ),
            model::Operand::Implied(register) => {
                return Place::new(
                    Kind::Implied(self.registers.scalar(*register, self.diagnostics).0),
                    Spec::SCALAR,
                );
            }
            model::Operand::Literal => return Place::new(Kind::Literal, 0),
            model::Operand::Constant => return Place::new(Kind::Constant, 0),
            model::Operand::Spread(parts) => {
                return Place { spread: parts.clone(), ..Place::new(Kind::Vector, Spec::VECTOR) };
            }
            model::Operand::Immediate(number) => {
                let field = bits::field(number.bits.unwrap_or(name.0), base, self.diagnostics);
                let immediate =
                    Some(self.syntaxes.number(name, number, field, true, self.diagnostics));
                return Place {
                    immediate,
                    ..Place::new(
                        Kind::Immediate(0),
                        if number.no_comma { Spec::NO_COMMA } else { 0 },
                    )
                };
            }
        };
        let mut place = old.cloned().unwrap_or(Place::new(kind, 0));
        let spec = &mut place.spec;
        spec.kind = kind;
        spec.flags = written.takes.map_or(takes, |text| parse_takes(text, self.diagnostics));
        if let Some(text) = written.bits {
            let half_is_inside = spec.half.0 == spec.bits.offset() + 7;
            spec.bits = bits::single_run(text, base, self.diagnostics);
            if half_is_inside {
                spec.half = Bit(spec.bits.offset() + 7);
            }
        } else if old.is_none() {
            self.diagnostics.error(name.0, format!("operand `{name}` has no `bits`"));
        }
        let slots = [
            &mut spec.neg,
            &mut spec.abs,
            &mut spec.sext,
            &mut spec.half,
            &mut spec.accumulator,
            &mut spec.switch,
        ];
        let offsets = [
            written.neg,
            written.abs,
            written.sext,
            written.half,
            written.accumulator,
            written.switch,
        ];
        for (slot, offset) in slots.into_iter().zip(offsets) {
            // An extension adds only the bits that the encoding lacks.
            if let Some(offset) = offset.filter(|_| base == 0 || !slot.exists()) {
                *slot = Bit(offset.saturating_add(base).min(MAX_WORDS as u8 * 32 - 1));
            }
        }
        if kind == Kind::Source && spec.bits.width < 9 && !spec.switch.exists() {
            spec.flags &= !Spec::VECTOR;
        }
        spec.bank = written.bank.map(|bank| bank as u8).or(spec.bank);
        place.widths.extend(&written.widths);
        place.returns |= written.returns;
        place
    }

    /// Builds a modifier whose bits count from `base`, or from `selector` if they start with `code`.
    fn candidate(
        &mut self,
        name: Name,
        number: &model::Number,
        base: u8,
        selector: u8,
    ) -> Candidate {
        let each = &number.each[..number.each.len().min(6)];
        let variants = (0..1 << each.len()).map(|subset| {
            let mut runs = Vec::new();
            let present = each.iter().enumerate().filter(|(index, _)| subset >> index & 1 != 0);
            present.for_each(|(_, (_, offset))| {
                bits::push_bit(&mut runs, offset.saturating_add(base))
            });
            let text = number.bits.unwrap_or(name.0);
            let field = match text.strip_prefix("code ") {
                _ if !each.is_empty() => bits::join(&runs),
                Some(text) => bits::field(text, selector, self.diagnostics),
                None => bits::field(text, base, self.diagnostics),
            };
            self.syntaxes.number(name, number, field, false, self.diagnostics)
        });
        let (common, with) = (number.common || number.with.is_some(), number.with);
        Candidate {
            variants: variants.collect(),
            each: each.iter().map(|(name, _)| *name).collect(),
            common,
            with,
        }
    }

    /// Checks that every bit is accounted for, and that the names inside the encoding exist.
    fn check(&mut self, encoding: &Encoding) {
        let name = encoding.name;
        if usize::from(encoding.dwords.saturating_add(encoding.literal)) > MAX_WORDS
            || encoding.dwords == 0
            || encoding.mask[4] != 0
        {
            self.diagnostics.error(
                name,
                format!(
                    "an instruction has 1 to {MAX_WORDS} dwords, with fixed bits in the first 4"
                ),
            );
        }
        let is_first = |other: &model::Encoding| other.second == Some(Name(name));
        let first = self.merged.encodings.iter().find(|(_, layers)| layers.iter().any(is_first));
        let other_half =
            encoding.second.or(first.map(|(name, _)| *name)).and_then(|name| self.encoding(name));
        let halves = std::iter::once(encoding).chain(&other_half);
        let accounted = halves
            .map(|half| bits::or(half.meaningful(), half.ignored))
            .fold(Words::default(), bits::or);
        let all =
            std::array::from_fn(|index| if index < encoding.dwords.into() { u32::MAX } else { 0 });
        let (missing, outside) = (bits::and_not(all, accounted), bits::and_not(accounted, all));
        if !bits::is_empty(missing) {
            self.diagnostics
                .error(
                    name,
                    format!("bits {} of `{name}` are not accounted for", bits::describe(missing)),
                )
                .help("make them fixed, give them to a field, or list them under `ignored`");
        }
        if !bits::is_empty(outside) {
            self.diagnostics
                .error(
                    name,
                    format!("bits {} lie past the end of `{name}`", bits::describe(outside)),
                )
                .help("raise `dwords`");
        }
        for (field, mask) in encoding.fields().map(|(name, field)| (name, field.mask())) {
            if !bits::is_empty(bits::and(mask, encoding.opcode.mask())) {
                self.diagnostics
                    .error(field.0, format!("`{field}` overlaps the opcode of `{name}`"));
            }
        }
        for (_, place) in &encoding.places {
            place.spread.iter().for_each(|part| {
                _ = require("operand", &encoding.places, part.0, self.diagnostics)
            });
            place.widths.iter().for_each(|table| {
                _ = require("table of widths", &encoding.widths, table.0, self.diagnostics)
            });
        }
    }
}
