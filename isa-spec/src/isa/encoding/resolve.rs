//! Resolves an encoding: what it is like, its amendments and its extension word.

use gfxpatch_isa::MAX_WORDS;
use gfxpatch_isa::table::Kind;

use super::{Encoding, Place, WidthTable};
use crate::Diagnostics;
use crate::isa::syntax::Syntaxes;
use crate::isa::{Merged, RegisterSet, bits, lookup, model, names, overlay, require};
use crate::source::Name;

/// Turns written encodings into resolved ones.
pub(in crate::isa) struct Resolver<'a> {
    pub(super) merged: &'a Merged,
    pub registers: &'a RegisterSet,
    pub(super) syntaxes: &'a mut Syntaxes,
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

    pub(super) fn encoding(&mut self, name: Name) -> Option<Encoding> {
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
}
