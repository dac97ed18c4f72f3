//! The operand lists of opcode groups, such as `out vdst: b32, src0: f32, src2: mask`.

use std::fmt;

use gfxpatch_isa::Access;
use gfxpatch_isa::table::{Number, OperandSpec};

use crate::Diagnostics;

const TAKES: [(&str, u8); 4] = [
    ("vector", OperandSpec::VECTOR),
    ("scalar", OperandSpec::SCALAR),
    ("inline", OperandSpec::INLINE),
    ("literal", OperandSpec::LITERAL),
];
const FLAGS: [(&str, u8); 2] =
    [("unaligned", OperandSpec::UNALIGNED), ("accumulator", OperandSpec::ACCUMULATOR)];
const OTHERS: [&str; 5] = ["neg", "abs", "sext", "plain", "whole"];
const ELEMENTS: [(&str, Element); 7] = [
    ("b16", Element::B16),
    ("b32", Element::B32),
    ("b64", Element::B64),
    ("f16", Element::F16),
    ("bf16", Element::Bf16),
    ("f32", Element::F32),
    ("f64", Element::F64),
];

/// The operands of an opcode, in print order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Signature(pub Vec<Parameter>);

/// One operand of a signature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    /// The place that holds it. A form whose encoding has no such place lacks the operand.
    pub name: &'static str,
    /// What the instruction does to it.
    pub access: Access,
    /// Its type. An immediate has none.
    pub ty: Option<Type>,
    /// The kinds of value that it takes, if they are fewer than its type and place allow.
    pub takes: Option<u8>,
    /// The source modifiers that it takes, if they differ from those of its type.
    pub source_bits: Option<SourceBits>,
    /// Whether a 16-bit operand names a whole register even where halves can be named.
    pub whole: bool,
    /// Further flags of [`OperandSpec`].
    pub flags: u8,
}

/// Which source modifiers an operand takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SourceBits {
    /// Negation.
    pub neg: bool,
    /// Absolute value.
    pub abs: bool,
    /// Sign extension, through the bit that otherwise negates.
    pub sext: bool,
}

/// The type of an operand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    /// One bit for each lane.
    Mask,
    /// This many elements in wave32, and in wave64.
    Elements(Element, [u8; 2]),
    /// A width from a table of the encoding, or from this list by that table's key.
    Table(&'static str, Vec<u8>),
}

/// What an operand is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Element {
    B16,
    B32,
    B64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// Its size.
    pub fn bits(self) -> u16 {
        match self {
            Self::B16 | Self::F16 | Self::Bf16 => 16,
            Self::B32 | Self::F32 => 32,
            Self::B64 | Self::F64 => 64,
        }
    }

    fn name(self) -> &'static str {
        ELEMENTS.iter().find(|(_, element)| *element == self).map_or("", |(name, _)| name)
    }
}

impl Type {
    /// The width in registers in wave32 and in wave64, unless it comes from a table.
    pub fn dwords(&self) -> [u8; 2] {
        match self {
            Self::Mask => [1, 2],
            Self::Elements(element, counts) => {
                counts.map(|count| (element.bits() * u16::from(count)).div_ceil(32) as u8)
            }
            Self::Table(..) => [1, 1],
        }
    }

    /// Whether it fills half a register.
    pub fn is_half(&self) -> bool {
        matches!(self, Self::Elements(element, [1, 1]) if element.bits() == 16)
    }

    /// The source modifiers that operands of this type take unless they say otherwise.
    pub fn source_bits(&self) -> SourceBits {
        use Element::*;
        let is_float = matches!(self, Self::Elements(F16 | Bf16 | F32 | F64, [1, 1]));
        SourceBits { neg: is_float, abs: is_float, sext: false }
    }

    /// The kinds of value that they take unless they say otherwise.
    pub fn takes(&self) -> u8 {
        if *self == Self::Mask {
            OperandSpec::SCALAR
        } else {
            TAKES.iter().map(|(_, flag)| flag).sum()
        }
    }

    pub(super) fn number(&self) -> Number {
        let Self::Elements(element, _) = self else { return Number::B32 };
        match (element, self.is_half()) {
            (Element::B16, true) => Number::B16,
            (Element::B16 | Element::B32 | Element::F32, _) => Number::B32,
            (Element::B64, _) => Number::B64,
            (Element::F64, _) => Number::F64,
            (Element::F16, true) => Number::F16,
            (Element::F16, false) => Number::F16x2,
            (Element::Bf16, true) => Number::Bf16,
            (Element::Bf16, false) => Number::Bf16x2,
        }
    }

    fn parse(text: &'static str, diagnostics: &mut Diagnostics) -> Self {
        if let Some((table, list)) = text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            let widths = list.split_whitespace().map(|width| {
                width.parse().unwrap_or_else(|_| {
                    diagnostics.error(width, format!("`{width}` is no number of registers"));
                    1
                })
            });
            return Self::Table(table, widths.collect());
        }
        let (wave32, wave64) = text.split_once('/').unwrap_or((text, text));
        match (elements(wave32), elements(wave64)) {
            (Some((element, narrow)), Some((other, wide))) if element == other => {
                Self::Elements(element, [narrow, wide])
            }
            (Some((Element::B32, narrow)), Some((Element::B64, 1))) => {
                Self::Elements(Element::B32, [narrow, 2])
            }
            (Some((Element::B64, 1)), Some((Element::B32, wide))) => {
                Self::Elements(Element::B32, [2, wide])
            }
            _ if text == "mask" => Self::Mask,
            _ => Self::Table(text, Vec::new()),
        }
    }
}

/// Reads `f16`, `f16x2`, or `b96` for three dwords.
fn elements(text: &str) -> Option<(Element, u8)> {
    let (name, count) = text.split_once('x').unwrap_or((text, "1"));
    if let Some((_, element)) = ELEMENTS.iter().find(|(known, _)| *known == name) {
        return Some((*element, count.parse().ok().filter(|count| (1..=64).contains(count))?));
    }
    let bits: u16 = text.strip_prefix('b')?.parse().ok()?;
    (bits.is_multiple_of(32) && (32..=1024).contains(&bits))
        .then_some((Element::B32, (bits / 32) as u8))
}

/// The names of the types that need no table, for suggestions.
pub fn type_names() -> impl Iterator<Item = &'static str> {
    ELEMENTS.iter().map(|(name, _)| *name).chain(["mask", "b96", "b128", "b256", "b512"])
}

fn flag(flags: &[(&str, u8)], word: &str) -> Option<u8> {
    flags.iter().find(|(name, _)| *name == word).map(|(_, flag)| *flag)
}

/// Reads a list such as `scalar inline`.
pub fn parse_takes(text: &'static str, diagnostics: &mut Diagnostics) -> u8 {
    text.split_whitespace().fold(0, |takes, word| {
        takes
            | flag(&TAKES, word).unwrap_or_else(|| {
                diagnostics.unknown("kind of value", word, TAKES.map(|(name, _)| name));
                0
            })
    })
}

impl Signature {
    pub(super) fn parse(text: &'static str, diagnostics: &mut Diagnostics) -> Self {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let parameters: Vec<_> = items.map(|item| Parameter::parse(item, diagnostics)).collect();
        diagnostics.require_unique("operand", parameters.iter().map(|parameter| parameter.name));
        Self(parameters)
    }
}

impl Parameter {
    fn parse(text: &'static str, diagnostics: &mut Diagnostics) -> Self {
        let (text, qualifiers) =
            text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
        let (head, ty) =
            text.split_once(':').map_or((text, None), |(head, ty)| (head, Some(ty.trim())));
        let (access, name) = match head.trim().split_once(' ') {
            None => (Access::Read, head.trim()),
            Some(("out", name)) => (Access::Write, name),
            Some(("inout", name)) => (Access::Modify, name),
            Some((word, name)) => {
                diagnostics.unknown("access", word, ["out", "inout"]);
                (Access::Read, name)
            }
        };
        let ty = ty.map(|ty| Type::parse(ty, diagnostics));
        let mut parameter =
            Self { name, access, ty, takes: None, source_bits: None, whole: false, flags: 0 };
        qualifiers.split_whitespace().for_each(|word| parameter.qualify(word, diagnostics));
        parameter
    }

    fn qualify(&mut self, word: &'static str, diagnostics: &mut Diagnostics) {
        match (word, flag(&TAKES, word), flag(&FLAGS, word)) {
            ("neg", ..) => self.source_bits.get_or_insert_default().neg = true,
            ("abs", ..) => self.source_bits.get_or_insert_default().abs = true,
            ("sext", ..) => self.source_bits.get_or_insert_default().sext = true,
            ("plain", ..) => self.source_bits = Some(SourceBits::default()),
            ("whole", ..) => self.whole = true,
            (_, Some(takes), _) => *self.takes.get_or_insert_default() |= takes,
            (_, _, Some(flag)) => self.flags |= flag,
            _ => diagnostics.unknown(
                "qualifier",
                word,
                TAKES.iter().chain(&FLAGS).map(|(name, _)| *name).chain(OTHERS),
            ),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements = |element: Element, count: u8| match (element, count) {
            (_, 1) => element.name().to_owned(),
            (Element::B32, 3..) => format!("b{}", 32 * u16::from(count)),
            _ => format!("{}x{count}", element.name()),
        };
        match self {
            Self::Mask => formatter.write_str("mask"),
            Self::Elements(element, [narrow, wide]) if narrow == wide => {
                formatter.write_str(&elements(*element, *narrow))
            }
            Self::Elements(Element::B32, [narrow, wide]) => {
                write!(formatter, "b{}/b{}", 32 * u16::from(*narrow), 32 * u16::from(*wide))
            }
            Self::Elements(element, [narrow, wide]) => {
                write!(formatter, "{}/{}", elements(*element, *narrow), elements(*element, *wide))
            }
            Self::Table(name, widths) if widths.is_empty() => formatter.write_str(name),
            Self::Table(name, widths) => write!(
                formatter,
                "{name}[{}]",
                widths.iter().map(u8::to_string).collect::<Vec<_>>().join(" ")
            ),
        }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = match self.access {
            Access::Read => "",
            Access::Write => "out ",
            Access::Modify => "inout ",
        };
        write!(formatter, "{access}{}", self.name)?;
        if let Some(ty) = &self.ty {
            write!(formatter, ": {ty}")?;
        }
        let flags = self.takes.unwrap_or(0) | self.flags;
        let named =
            TAKES.iter().chain(&FLAGS).filter(|(_, flag)| flags & flag != 0).map(|(name, _)| *name);
        let SourceBits { neg, abs, sext } = self.source_bits.unwrap_or_default();
        let is_plain = self.source_bits == Some(SourceBits::default());
        let others =
            OTHERS.into_iter().zip([neg, abs, sext, is_plain, self.whole]).filter(|(_, is)| *is);
        let words: Vec<_> = named.chain(others.map(|(name, _)| name)).collect();
        if words.is_empty() { Ok(()) } else { write!(formatter, " ({})", words.join(" ")) }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(Parameter::to_string).collect::<Vec<_>>().join(", "))
    }
}
