//! Divides the executable sections at their symbols, and decodes the pieces.

use std::borrow::Cow;
use std::ops::Range;

use gfxpatch_isa::{Instruction, Isa, WaveSize};
use gfxpatch_object::CodeObject;
use gfxpatch_targets::machine::WORD;

use super::outline::kernel_name;
use super::{Descriptor, Symbol, SymbolKind};
use crate::ir::{Kind, Start, relative_target, within};
use crate::{Error, Target};

/// How a piece of an executable section is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FunctionKind {
    /// A descriptor points at it.
    Kernel,
    /// A function symbol or a global label names it.
    Device,
    /// A data symbol names it, so its words are not decoded.
    Data,
    /// It starts a section, and has no symbol.
    Unnamed,
}

/// A piece of an executable section.
#[derive(Clone)]
#[non_exhaustive]
pub struct Function<'a> {
    /// Its symbol, or else its descriptor's or its section's name.
    pub name: Cow<'a, str>,
    /// How it is known.
    pub kind: FunctionKind,
    /// Its first byte.
    pub address: u64,
    /// What its symbol states. Without that, it reaches to the next function.
    pub size: u64,
    /// A kernel's comes from its descriptor. Other code is taken to run with the first kernel's.
    pub wave: WaveSize,
    /// The bytes of its extent.
    bytes: &'a [u8],
    isa: &'static Isa,
}

impl<'a> Function<'a> {
    pub(super) fn find_all(
        file: &CodeObject<'a>,
        target: &'static Target,
        symbols: &[Symbol<'a>],
    ) -> Result<Vec<Self>, Error> {
        let sections = file.sorted_code()?;
        let starts = Start::find_all(file, &sections);
        let function = |(index, start): (usize, &Start)| {
            let (section, address) = (&sections[start.text], start.address);
            let mut bytes = &section.bytes[(address - section.start) as usize..];
            if let Some(next) = starts.get(index + 1).filter(|next| next.text == start.text) {
                bytes = &bytes[..(next.address - address) as usize];
            }
            let own = start.descriptor.and_then(|index| file.descriptors.get(index as usize));
            let descriptor =
                own.or(file.descriptors.first()).map(|&raw| Descriptor { raw, target });
            let mut named = symbols[within(symbols, address..address + 1, |it| it.address)].iter();
            let symbol = named.find(|it| {
                it.section == section.index.0 && (it.is_global || it.kind != SymbolKind::Label)
            });
            let name = symbol.map(|it| it.name.clone()).or(own.map(kernel_name));
            let stated = Some(start.declared_end - address)
                .filter(|size| (1..bytes.len() as u64).contains(size));
            Self {
                name: name.unwrap_or_else(|| file.section_name(section.header).into()),
                kind: match start.kind {
                    Kind::Kernel => FunctionKind::Kernel,
                    Kind::Device => FunctionKind::Device,
                    Kind::Data => FunctionKind::Data,
                    Kind::Unnamed => FunctionKind::Unnamed,
                },
                address,
                size: stated.unwrap_or(bytes.len() as u64),
                wave: descriptor.map_or(target.default_wave(), |it| it.wave()),
                bytes,
                isa: target.isa(),
            }
        };
        Ok(starts.iter().enumerate().map(function).collect())
    }

    /// Its own addresses.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    /// Those and what lies before the next function: padding, or code that has no symbol.
    pub fn extent(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }

    /// The bytes of its extent.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The instructions that start in its range.
    pub fn instructions(&self) -> Instructions<'a> {
        Instructions { end: self.range().end, ..self.instructions_and_padding() }
    }

    /// The instructions of its extent.
    pub fn instructions_and_padding(&self) -> Instructions<'a> {
        let Self { isa, wave, address, bytes, kind, .. } = *self;
        let (end, is_data) = (self.extent().end, kind == FunctionKind::Data);
        Instructions { isa, wave, rest: bytes, address, end, is_data }
    }
}

/// An instruction at its address, or a word that starts none.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Line<'a> {
    /// Its first byte.
    pub address: u64,
    /// What it takes up. Only a tail that is no whole word has fewer than four.
    pub bytes: &'a [u8],
    /// Absent for data, and for a word that does not decode.
    pub instruction: Option<Instruction>,
}

impl Line<'_> {
    /// The address of the next line.
    pub fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    /// Where a relative branch, jump or call goes.
    #[inline]
    pub fn branch_target(&self) -> Option<u64> {
        relative_target(self.instruction.as_ref()?, self.address)
    }
}

/// Decodes consecutive instructions, with no allocation.
#[derive(Clone)]
pub struct Instructions<'a> {
    isa: &'static Isa,
    wave: WaveSize,
    rest: &'a [u8],
    address: u64,
    end: u64,
    is_data: bool,
}

impl Instructions<'_> {
    /// Passes over some bytes without decoding them.
    #[inline]
    pub fn skip_bytes(&mut self, count: usize) {
        let count = count.min(self.rest.len());
        (self.rest, self.address) = (&self.rest[count..], self.address + count as u64);
    }
}

impl<'a> Iterator for Instructions<'a> {
    type Item = Line<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Line<'a>> {
        if self.address >= self.end {
            return None;
        }
        let instruction = if self.is_data { None } else { self.isa.decode(self.rest, self.wave) };
        let size = instruction.as_ref().map_or(WORD as usize, Instruction::size);
        let bytes = self.rest.split_off(..size.min(self.rest.len()))?;
        let line = Line { address: self.address, bytes, instruction };
        self.address = line.end();
        Some(line)
    }
}
