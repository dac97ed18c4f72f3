//! The RON files as they are written. `docs/spec-isa.md` explains every key.
#![allow(missing_docs)]

use gfxpatch_isa::{Flow, WaveSize};
use serde::Deserialize;

use crate::source::{Name, Pairs};

/// Bit positions as in the manuals: `"7:0"`, or several runs from the high end, `"14, 60:59"`.
pub type BitList = &'static str;

/// Any other string. The alias keeps serde from giving each type its own lifetime bounds.
pub type Text = &'static str;

/// Declares types that borrow from the leaked text of a file.
macro_rules! borrowing {
    ($($item:item)*) => {
        $(
            #[derive(Debug, Clone, Deserialize)]
            #[serde(deny_unknown_fields, bound = "'de: 'static, Name: Deserialize<'de>")]
            $item
        )*
    };
}

borrowing! {
    pub enum File {
        Registers(Box<Registers>),
        Syntaxes(Pairs<Name, Syntax>),
        Encodings(Encodings),
        Opcodes(Opcodes),
        Aliases(Pairs<Name, Name>),
        Limits(Pairs<Name, Limit>),
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Registers {
        pub waves: Option<Vec<WaveSize>>,
        pub vector_count: Option<u16>,
        pub vector_alignment: Option<u8>,
        pub remove: Vec<Name>,
        pub codes: Pairs<Name, Code>,
        pub floats: Pairs<Text, Float>,
        pub implicit: Pairs<Name, Implicit>,
    }

    pub enum Code {
        Numbered { first: u8, count: u8 },
        Single(u8),
        Pair(u8),
        Null(u8),
        Special { code: u8, reads: Option<Name> },
        Literal(u8),
        Literal64(u8),
    }

    pub struct Float {
        pub code: u8,
        pub wide: Option<Text>,
        pub bits: (u16, u16, u32, u64),
    }

    pub enum Implicit {
        Condition,
        Mask(Name),
        Whole(Name),
    }

    pub enum Syntax {
        Names(Vec<Text>),
        Cases(Pairs<u32, Text>),
        Parts { separator: Text, parts: Pairs<Name, Number> },
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Encodings {
        pub remove: Vec<Name>,
        pub encodings: Pairs<Name, Encoding>,
        pub extensions: Pairs<Name, Extension>,
        pub families: Pairs<Name, Family>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Encoding {
        pub like: Option<Name>,
        pub without: Vec<Name>,
        pub dwords: Option<u8>,
        pub literal: Option<u8>,
        pub fixed: Pairs<BitList, u32>,
        pub free: Option<BitList>,
        pub opcode: Option<BitList>,
        pub ignored: Option<BitList>,
        pub defaults: Pairs<BitList, u32>,
        pub second: Option<Name>,
        pub operands: Pairs<Name, Operand>,
        pub extended: Pairs<Name, Operand>,
        pub widths: Pairs<Name, Widths>,
        pub modifiers: Pairs<Name, Number>,
        pub order: Vec<Name>,
    }

    pub struct Extension {
        pub codes: (Name, Vec<u8>),
        #[serde(default)]
        pub fixed: Pairs<BitList, u32>,
        pub ignored: Option<BitList>,
        pub operands: Pairs<Name, Operand>,
        pub modifiers: Pairs<Name, Number>,
    }

    pub enum Operand {
        Vector(Place),
        Opposite(Place),
        Scalar(Place),
        Source(Place),
        Same(Place),
        Implied(Name),
        Literal,
        Constant,
        Immediate(Number),
        Spread(Vec<Name>),
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Place {
        pub bits: Option<BitList>,
        pub bank: Option<Bank>,
        pub neg: Option<u8>,
        pub abs: Option<u8>,
        pub sext: Option<u8>,
        pub half: Option<u8>,
        pub accumulator: Option<u8>,
        pub switch: Option<u8>,
        pub step: Option<u8>,
        pub off: Option<u8>,
        pub takes: Option<Text>,
        pub widths: Vec<Name>,
        pub returns: bool,
    }

    pub struct Widths {
        pub key: Option<BitList>,
        pub equals: Option<u32>,
        #[serde(default)]
        pub dwords: Vec<u8>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Number {
        pub bits: Option<BitList>,
        pub each: Pairs<Name, u8>,
        pub name: Option<Name>,
        pub text: Option<Text>,
        pub signed: bool,
        pub default: u32,
        pub presence: Option<Presence>,
        pub context: Option<Text>,
        pub common: bool,
        pub with: Option<Name>,
        pub no_comma: bool,
    }

    pub struct Family {
        pub numbers: Option<Vec<std::ops::RangeInclusive<u32>>>,
        #[serde(default)]
        pub reads: Vec<Name>,
        #[serde(default)]
        pub memory: bool,
        pub forms: Pairs<Name, Form>,
    }

    pub struct Form {
        pub encoding: Name,
        pub extension: Option<Name>,
        #[serde(default)]
        pub base: u32,
        pub suffix: Option<Text>,
        #[serde(default)]
        pub bare: bool,
    }

    pub struct Opcodes {
        pub family: Name,
        #[serde(default)]
        pub remove: Vec<Name>,
        #[serde(default)]
        pub groups: Vec<Group>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Group {
        pub operands: Option<Text>,
        pub modifiers: Vec<Name>,
        pub without: Vec<Name>,
        pub bare: Vec<Name>,
        pub suffixed: Vec<Name>,
        pub defaults: Pairs<Name, u32>,
        pub flow: Flow,
        pub reads: Vec<Name>,
        pub writes: Vec<Name>,
        pub memory: bool,
        pub indexed: bool,
        pub opcodes: Pairs<Name, u32>,
    }

    pub struct Limit {
        pub on: Text,
        #[serde(default)]
        pub because: Text,
        #[serde(default)]
        pub when: Pairs<Text, Text>,
        #[serde(default)]
        pub only: Pairs<Text, Text>,
        #[serde(default)]
        pub never: Pairs<Text, Text>,
        pub wave: Option<WaveSize>,
        pub constant_bus: Option<ConstantBus>,
        pub banks: Option<Banks>,
        #[serde(default)]
        pub distinct_results: bool,
        pub same_or_apart: Option<(Name, Name)>,
    }

    pub struct ConstantBus {
        pub most: u8,
        #[serde(default)]
        pub implicit: Vec<Name>,
        #[serde(default)]
        pub free: Vec<Name>,
    }

    pub struct Banks {
        pub by_source: (u8, u8, u8),
        #[serde(default)]
        pub may_share: bool,
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Bank {
    Src0,
    Src1,
    Src2,
    Dst,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Presence {
    Optional,
    Shown,
    Required,
}
