//! Finds where functions and data start in the executable sections. It needs no spec of the GPU.

use gfxpatch_object::{CodeObject, CodeSection, LE, section_of};
use object::elf;

use super::directory::Directory;

/// In order of precedence, where several symbols name one address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Reached through a descriptor, so it may move.
    Kernel,
    /// Its address may be held anywhere, so that address must stay valid.
    Device,
    Data,
    /// Words that no symbol covers and no pointer names.
    #[default]
    Unnamed,
}

/// Where a function or data starts, by the descriptors and symbols of one address.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub address: u64,
    /// Equal to `address` if no symbol has a size.
    pub declared_end: u64,
    /// The index of its section among the executable ones.
    pub text: usize,
    pub kind: Kind,
    /// The index of a symbol table, and the place of the name in its strings.
    pub symbol: Option<(u8, u32)>,
    /// The index of a kernel's first descriptor.
    pub descriptor: Option<u32>,
    pub is_exported: bool,
    pub has_type: bool,
}

impl Start {
    pub fn new(kind: Kind, text: usize, address: u64) -> Self {
        Self { address, declared_end: address, text, kind, ..Self::default() }
    }

    /// One for each address, in order. Each section has one at its first byte.
    pub fn find_all(object: &CodeObject, sections: &[CodeSection]) -> Vec<Self> {
        let text_at = |address| {
            let index = sections.partition_point(|it| it.start <= address).checked_sub(1)?;
            (address - sections[index].start < sections[index].bytes.len() as u64).then_some(index)
        };
        let kernel = |(index, entry)| {
            Some(Self {
                descriptor: Some(index),
                ..Self::new(Kind::Kernel, text_at(entry)?, entry)
            })
        };
        let entries = object.descriptors.iter().map(|descriptor| descriptor.entry());
        let mut starts = Vec::from_iter((0..).zip(entries).filter_map(kernel));
        // Most symbols are those of kernels, which are in order already.
        let kernels = Directory::new(starts.iter().map(|kernel| kernel.address).collect());
        for (table, number) in object.symbol_tables.iter().zip(0..) {
            for symbol in table.iter() {
                let address = symbol.st_value.get(LE);
                let in_its_section = |&at: &usize| section_of(symbol) == Some(sections[at].index);
                let Some(text) = text_at(address).filter(in_its_section) else { continue };
                let kind = match symbol.st_type() {
                    elf::STT_FUNC => Kind::Device,
                    elf::STT_OBJECT => Kind::Data,
                    // Assembly often exports a function without stating its type.
                    elf::STT_NOTYPE if symbol.st_bind() != elf::STB_LOCAL => Kind::Device,
                    _ => continue,
                };
                let start = Self {
                    declared_end: address.saturating_add(symbol.st_size.get(LE)),
                    symbol: Some((number, symbol.st_name.get(LE))),
                    is_exported: symbol.st_bind() != elf::STB_LOCAL,
                    has_type: symbol.st_type() == elf::STT_FUNC,
                    ..Self::new(kind, text, address)
                };
                match kernels.last_up_to(address).filter(|&at| starts[at].address == address) {
                    Some(kernel) if kind == Kind::Device => starts[kernel].absorb(&start),
                    _ => starts.push(start),
                }
            }
        }
        starts.extend(
            sections.iter().enumerate().map(|(at, it)| Self::new(Kind::Unnamed, at, it.start)),
        );
        Self::merge(&mut starts);
        starts
    }

    /// Sorts them, and leaves one for each address.
    pub fn merge(starts: &mut Vec<Self>) {
        starts.sort_by_key(|start| (start.address, start.kind));
        starts.dedup_by(|alias, kept| {
            (alias.address == kept.address).then(|| kept.absorb(alias)).is_some()
        });
    }

    fn absorb(&mut self, alias: &Self) {
        self.declared_end = self.declared_end.max(alias.declared_end);
        self.symbol = self.symbol.or(alias.symbol);
        self.is_exported |= alias.is_exported;
        self.has_type |= alias.has_type;
    }
}
