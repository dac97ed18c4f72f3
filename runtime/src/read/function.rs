//! Divides the executable sections at their symbols, and decodes the pieces.

use std::borrow::Cow;
use std::ops::Range;

use gfxpatch_isa::{Instruction, Isa, WaveSize};
use gfxpatch_object::{CodeObject, LE};
use gfxpatch_targets::machine::WORD;
use object::read::elf::SectionHeader;

use super::{Descriptor, Symbol, SymbolKind};
use crate::ir::{relative_target, within};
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
        let wave_of = |&raw| Descriptor::new(raw, target).wave();
        let usual_wave = file.descriptors.first().map_or(target.default_wave(), wave_of);
        let mut functions = Vec::new();
        let mut sections: Vec<_> = file.code_sections().collect();
        sections.sort_by_key(|(_, section)| section.sh_addr(LE));
        let mut previous_end = 0;
        for (index, section) in sections {
            let (data, start) = (section.data(LE, file.bytes)?, section.sh_addr(LE));
            let range = start..start + data.len() as u64;
            if std::mem::replace(&mut previous_end, range.end) > start {
                return Err(Error::Malformed("two executable sections share addresses".into()));
            }
            let piece = |name, kind, address: u64, size| {
                let bytes = &data[(address - start) as usize..];
                Self { name, kind, address, size, wave: usual_wave, bytes, isa: target.isa() }
            };
            let named = symbols[within(symbols, range.clone(), |symbol| symbol.address)].iter();
            let named = named.filter(|symbol| symbol.section == index.0).filter_map(|symbol| {
                let kind = match symbol.kind {
                    SymbolKind::Data => FunctionKind::Data,
                    SymbolKind::Label if !symbol.is_global => return None,
                    _ => FunctionKind::Device,
                };
                Some(piece(symbol.name.clone(), kind, symbol.address, symbol.size))
            });
            let kernels = &file.descriptors[within(&file.descriptors, range, |raw| raw.entry())];
            let kernels = kernels.iter().map(|raw| {
                let name = Descriptor::new(*raw, target).kernel_name();
                Self { wave: wave_of(raw), ..piece(name, FunctionKind::Kernel, raw.entry(), 0) }
            });
            let head = piece(file.section_name(section).into(), FunctionKind::Unnamed, start, 0);
            functions.extend(Self::tile(named.chain(kernels).chain([head]).collect()));
        }
        Ok(functions)
    }

    /// Merges the pieces that share an address, and ends each at the next. The first of an address
    /// gives the name.
    fn tile(mut pieces: Vec<Self>) -> Vec<Self> {
        pieces.sort_by_key(|piece| piece.address);
        pieces.dedup_by(|alias, kept| {
            let is_same = alias.address == kept.address;
            if is_same {
                kept.size = kept.size.max(alias.size);
                if alias.kind < kept.kind {
                    (kept.kind, kept.wave) = (alias.kind, alias.wave);
                }
            }
            is_same
        });
        let mut following = 0;
        for piece in pieces.iter_mut().rev() {
            let length = piece.bytes.len() - std::mem::replace(&mut following, piece.bytes.len());
            piece.bytes = &piece.bytes[..length];
            if !(1..length as u64).contains(&piece.size) {
                piece.size = length as u64;
            }
        }
        pieces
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
        let all = Instructions::new(self.isa, self.wave, self.bytes, self.address);
        Instructions { is_data: self.kind == FunctionKind::Data, ..all }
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

impl<'a> Instructions<'a> {
    pub(crate) fn new(isa: &'static Isa, wave: WaveSize, code: &'a [u8], address: u64) -> Self {
        Self { isa, wave, rest: code, address, end: address + code.len() as u64, is_data: false }
    }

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
