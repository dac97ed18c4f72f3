//! Compiles the templates that say how numbers are written.

use gfxpatch_isa::table::{Case, Modifier, Numeral, Piece, Presence, Span};
use gfxpatch_isa::{Bits, Field};

use super::{Pool, bits, lookup, model, require};
use crate::Diagnostics;
use crate::source::Name;

/// Numerals marked `small` are decimal up to the largest inline integer.
const FIRST_LARGE: u32 = 65;

/// The compiled syntaxes, and the parts that they refer to.
#[derive(Clone, Default)]
pub struct Syntaxes {
    pub cases: Pool<&'static [Case]>,
    pub pieces: Vec<Piece>,
    pub texts: String,
    pub parts: Pool<Modifier>,
    definitions: Vec<(Name, model::Syntax)>,
    /// A name with no row yet is being compiled.
    compiled: Vec<(Name, Option<u16>)>,
    /// `[0,1]` and the like, by length.
    lists: Vec<u16>,
}

impl Syntaxes {
    pub fn new(definitions: &[(Name, model::Syntax)], diagnostics: &mut Diagnostics) -> Self {
        let mut syntaxes = Self { definitions: definitions.to_vec(), ..Self::default() };
        for (name, _) in definitions {
            syntaxes.named(name.0, diagnostics);
        }
        for length in 0..=Field::MAX_RUNS {
            let items: Vec<_> = (0..length).map(|bit| format!("{{{bit}}}")).collect();
            let case = syntaxes.case(0, format!("[{}]", items.join(",")).leak(), 32, diagnostics);
            let row = syntaxes.add(vec![case]);
            syntaxes.lists.push(row);
        }
        syntaxes
    }

    /// Compiles a modifier, an immediate operand or a part of an immediate that lies in `field`.
    pub fn number(
        &mut self,
        key: Name,
        number: &model::Number,
        field: Field,
        is_operand: bool,
        diagnostics: &mut Diagnostics,
    ) -> Modifier {
        let name = number.name.unwrap_or(key).0;
        let context =
            number.context.map(|text| bits::single_run(text, 0, diagnostics)).unwrap_or_default();
        let width = (field.width() + context.width).min(32);
        let plain = if number.signed { "{signed}" } else { "{}" };
        let case = match number.text {
            _ if !number.each.is_empty() => {
                let list = self.lists[usize::from(width).min(Field::MAX_RUNS)];
                let pieces = [self.text(&format!("{name}:")), Piece::Nested(whole(width), list)];
                Case { mask: 0, value: 0, pieces: self.run(&pieces) }
            }
            // A text without a placeholder is that of a flag.
            Some(text) => self.case((!text.contains('{')).into(), text, width, diagnostics),
            None if is_operand => self.case(0, plain, width, diagnostics),
            None if width == 1 => self.case(1, name, width, diagnostics),
            None => self.case(0, format!("{name}:{plain}").leak(), width, diagnostics),
        };
        let presence = match number.presence {
            Some(model::Presence::Optional) => Presence::Optional,
            Some(model::Presence::Shown) => Presence::Shown,
            Some(model::Presence::Required) => Presence::Required,
            None if is_operand => Presence::Required,
            None => Presence::Optional,
        };
        let syntax = match self.pieces[case.pieces.range()] {
            [Piece::Nested(inner, syntax)] if inner == whole(width) => syntax,
            _ => self.add(vec![case]),
        };
        Modifier {
            name,
            field,
            signed: number.signed,
            default: number.default & field.max(),
            presence,
            syntax,
            context,
        }
    }

    fn text(&mut self, text: &str) -> Piece {
        let start = self.texts.find(text).unwrap_or(self.texts.len());
        if start == self.texts.len() {
            self.texts += text;
        }
        Piece::Text(Span(start as u32, (start + text.len()) as u32))
    }

    /// Equal runs get equal spans, so that equal syntaxes are stored once.
    fn run(&mut self, run: &[Piece]) -> Span {
        let end = self.pieces.len();
        let start = (0..end).find(|&at| self.pieces[at..].starts_with(run)).unwrap_or(end);
        if start == end {
            self.pieces.extend(run);
        }
        Span(start as u32, (start + run.len()) as u32)
    }

    fn add(&mut self, cases: Vec<Case>) -> u16 {
        self.cases.add(cases.leak()) as u16
    }

    fn named(&mut self, name: &'static str, diagnostics: &mut Diagnostics) -> u16 {
        if let Some(&row) = lookup(&self.compiled, name) {
            return row.unwrap_or_else(|| {
                diagnostics.error(name, format!("syntax `{name}` contains itself"));
                0
            });
        }
        let Some(definition) = require("syntax", &self.definitions, name, diagnostics).cloned()
        else {
            return 0;
        };
        let entry = self.compiled.len();
        self.compiled.push((Name(name), None));
        let cases = match definition {
            model::Syntax::Names(names) => (0..)
                .zip(names)
                .map(|(value, text)| self.case(value, text, 32, diagnostics))
                .collect(),
            model::Syntax::Cases(cases) => {
                cases.iter().map(|&(value, text)| self.case(value, text, 32, diagnostics)).collect()
            }
            model::Syntax::Parts { separator, parts } => {
                vec![self.parts(separator, &parts, diagnostics)]
            }
        };
        let row = self.add(cases);
        self.compiled[entry].1 = Some(row);
        row
    }

    fn parts(
        &mut self,
        separator: &'static str,
        parts: &[(Name, model::Number)],
        diagnostics: &mut Diagnostics,
    ) -> Case {
        diagnostics.require_unique("part", super::names(parts));
        let mut mask = u32::MAX;
        let rows = parts.iter().map(|(name, part)| {
            let field = bits::field(part.bits.unwrap_or(name.0), 0, diagnostics);
            if field.mask()[0] & !mask != 0 {
                diagnostics.error(name.0, format!("`{name}` overlaps another part"));
            }
            mask &= !field.mask()[0];
            let text = part.text.or_else(|| Some(format!("{name}({{}})").leak()));
            let part = self.number(
                *name,
                &model::Number { text, ..part.clone() },
                field,
                false,
                diagnostics,
            );
            self.parts.add(part) as u16
        });
        let pieces = [Piece::Parts(separator, rows.collect::<Vec<_>>().leak())];
        Case { mask, value: 0, pieces: self.run(&pieces) }
    }

    /// Compiles the template for the numbers whose bits outside the placeholders equal `value`.
    fn case(
        &mut self,
        value: u32,
        template: &'static str,
        width: u8,
        diagnostics: &mut Diagnostics,
    ) -> Case {
        let (mut pieces, mut mask, mut rest) = (Vec::new(), u32::MAX, template);
        while let Some((text, after)) = rest.split_once('{') {
            pieces.extend((!text.is_empty()).then(|| self.text(text)));
            let Some((inside, after)) = after.split_once('}') else {
                diagnostics.error(&rest[text.len()..], "this placeholder has no `}`");
                break;
            };
            let (field, piece) = self.placeholder(inside, width, diagnostics);
            mask &= !field.mask()[0];
            pieces.push(piece);
            rest = after;
        }
        pieces.extend((!rest.is_empty()).then(|| self.text(rest)));
        if value & !mask != 0 {
            diagnostics.error(template, format!("{value:#x} sets bits that a placeholder shows"));
        }
        Case { mask, value, pieces: self.run(&pieces) }
    }

    fn placeholder(
        &mut self,
        inside: &'static str,
        width: u8,
        diagnostics: &mut Diagnostics,
    ) -> (Field, Piece) {
        let mut field = whole(width);
        let mut numeral =
            Numeral { hex_from: u32::MAX, signed: false, wraps: false, bias: 0, minimum: 0 };
        let mut nested = None;
        for word in inside.split_whitespace() {
            match word {
                "hex" => numeral.hex_from = 0,
                "small" => numeral.hex_from = FIRST_LARGE,
                "signed" => numeral.signed = true,
                "wraps" => numeral.wraps = true,
                "+1" => numeral.bias = 1,
                ">0" => numeral.minimum = 1,
                _ if word.starts_with(|first: char| first.is_ascii_digit()) => {
                    field = bits::field(word, 0, diagnostics)
                }
                _ => nested = Some(self.named(word, diagnostics)),
            }
        }
        (
            field,
            nested.map_or(Piece::Numeral(field, numeral), |syntax| Piece::Nested(field, syntax)),
        )
    }
}

fn whole(width: u8) -> Field {
    bits::join(&[Bits::at(0, width)])
}
