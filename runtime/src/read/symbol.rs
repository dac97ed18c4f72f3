//! The symbols that an object defines.

use std::borrow::Cow;

use gfxpatch_object::{CodeObject, LE, section_of};
use object::elf;

use crate::Error;

/// What a symbol says that it names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SymbolKind {
    /// Code.
    Function,
    /// Data, which includes kernel descriptors.
    Data,
    /// It does not say.
    Label,
}

/// A name for an address.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// As it stands in the file, so it may be mangled.
    pub name: Cow<'a, str>,
    /// Its value.
    pub address: u64,
    /// Zero if it states none.
    pub size: u64,
    /// What it names.
    pub kind: SymbolKind,
    /// Whether other objects can see it.
    pub is_global: bool,
    /// The index of its section.
    pub section: usize,
}

impl<'a> Symbol<'a> {
    pub(super) fn find_all(file: &CodeObject<'a>) -> Result<Vec<Self>, Error> {
        let mut symbols = Vec::with_capacity(file.symbol_tables.iter().map(|it| it.len()).sum());
        for table in &file.symbol_tables {
            for symbol in table.iter() {
                let Some(section) = section_of(symbol) else { continue };
                let kind = match symbol.st_type() {
                    elf::STT_FUNC => SymbolKind::Function,
                    elf::STT_OBJECT => SymbolKind::Data,
                    elf::STT_NOTYPE => SymbolKind::Label,
                    _ => continue,
                };
                symbols.push(Self {
                    name: text(table.symbol_name(LE, symbol)?),
                    address: symbol.st_value.get(LE),
                    size: symbol.st_size.get(LE),
                    kind,
                    is_global: symbol.st_bind() != elf::STB_LOCAL,
                    section: section.0,
                });
            }
        }
        symbols.retain(|symbol| !symbol.name.is_empty());
        symbols.sort_by(|a, b| a.precedence().cmp(&b.precedence()));
        symbols.dedup();
        Ok(symbols)
    }

    /// Of several symbols at one address, the first names it best.
    fn precedence(&self) -> (u64, SymbolKind, bool, &str) {
        (self.address, self.kind, !self.is_global, &self.name)
    }
}

/// Checking first is many times faster than the lossy conversion, and names are long.
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
