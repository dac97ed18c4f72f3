//! Updates symbols and relocations after code has moved.

use std::collections::HashSet;

use object::read::elf::SectionHeader;
use object::{U16, U32, U64, elf, pod};

use super::tail::Tail;
use super::{Writer, overwrite};
use crate::Error;
use crate::object::{Base, LE, Symbol, SymbolTable, section_of};

/// Names the body of a device function whose own symbol stays on a jump.
const MOVED_SUFFIX: &[u8] = b".moved";

impl Writer<'_> {
    pub(super) fn relocations(&self, file: &mut [u8]) -> Result<(), Error> {
        let object = self.program.object;
        for relocation in &object.relocations {
            let mut entry = *relocation.entry;
            let place = entry.r_offset.get(LE);
            if self.program.function_at(place).is_some() {
                entry.r_offset.set(LE, self.placement.map().start(place));
            }
            if let Some(target) = relocation.target() {
                let base = match relocation.base {
                    Base::Symbol(symbol) => self.update(symbol).st_value.get(LE),
                    _ => 0,
                };
                entry.r_addend.set(LE, self.placement.pointer(target).wrapping_sub(base) as i64);
            }
            overwrite(
                file,
                object.range_of(pod::bytes_of(relocation.entry)).start,
                pod::bytes_of(&entry),
            )?;
        }
        Ok(())
    }

    /// The index of the function in which a symbol lies.
    fn function_of(&self, symbol: &Symbol) -> Option<usize> {
        let index = self.program.function_at(symbol.st_value.get(LE))?;
        let text = &self.program.texts[self.program.functions[index].text];
        (section_of(symbol) == Some(text.index) && symbol.st_type() != elf::STT_SECTION)
            .then_some(index)
    }

    /// The size of the jump that stays at a symbol's address, if its function has moved.
    fn jump_size(&self, symbol: &Symbol, function: usize) -> Option<u64> {
        let forwarded = &self.placement.forwarded;
        let position = forwarded.binary_search_by_key(&function, |(index, _)| *index).ok()?;
        (self.program.functions[function].start == symbol.st_value.get(LE))
            .then_some(forwarded[position].1)
    }

    fn update(&self, symbol: &Symbol) -> Symbol {
        let Some(function) = self.function_of(symbol) else { return *symbol };
        match self.jump_size(symbol, function) {
            Some(_) if symbol.st_size.get(LE) == 0 => *symbol,
            Some(size) => Symbol { st_size: U64::new(LE, size), ..*symbol },
            None => self.follow(symbol),
        }
    }

    /// The symbol, on the code that it named.
    fn follow(&self, symbol: &Symbol) -> Symbol {
        let start = symbol.st_value.get(LE);
        let old_size = symbol.st_size.get(LE);
        let (value, size) = self.moved(start, start.saturating_add(old_size));
        let size = if old_size == 0 { 0 } else { size };
        let st_shndx = U16::new(LE, elf::SymbolSection(self.section_at(value).0.0 as u16));
        Symbol { st_value: U64::new(LE, value), st_size: U64::new(LE, size), st_shndx, ..*symbol }
    }

    pub(super) fn symbols(&self, file: &mut [u8], tail: &mut Tail) -> Result<(), Error> {
        let object = self.program.object;
        let [full, dynamic] = &object.symbol_tables;
        let updated =
            |table: &SymbolTable| table.iter().map(|old| self.update(old)).collect::<Vec<_>>();
        if !dynamic.is_empty() {
            let offset = object.range_of(pod::bytes_of_slice(dynamic.symbols())).start;
            overwrite(file, offset, pod::bytes_of_slice(&updated(dynamic)))?;
        }
        if full.is_empty() {
            return Ok(());
        }
        let mut symbols = updated(full);
        if !self.placement.forwarded.is_empty() {
            let mut names =
                object.sections.section(full.string_section())?.data(LE, object.bytes)?.to_vec();
            let bodies = self.body_symbols(full, &mut names)?;
            // Local symbols come first, and the section header counts them.
            let locals = (tail.header(full.section()).sh_info(LE) as usize).min(symbols.len());
            tail.header(full.section()).sh_info.set(LE, (locals + bodies.len()) as u32);
            symbols.splice(locals..locals, bodies);
            tail.replace(full.string_section(), names);
        }
        tail.replace(full.section(), pod::bytes_of_slice(&symbols).to_vec());
        Ok(())
    }

    /// One symbol for the body of each function that left a jump behind.
    fn body_symbols(&self, table: &SymbolTable, names: &mut Vec<u8>) -> Result<Vec<Symbol>, Error> {
        let (mut bodies, mut named) = (Vec::new(), HashSet::new());
        for symbol in table.iter() {
            let Some(function) = self.function_of(symbol) else { continue };
            let is_label = symbol.st_type() != elf::STT_FUNC && symbol.st_bind() == elf::STB_LOCAL;
            if is_label || self.jump_size(symbol, function).is_none() || !named.insert(function) {
                continue;
            }
            let mut body =
                Symbol { st_name: U32::new(LE, names.len() as u32), ..self.follow(symbol) };
            body.set_st_info(elf::STB_LOCAL, elf::STT_FUNC);
            body.st_other = elf::SymbolOther::default();
            names.extend([table.symbol_name(LE, symbol)?, MOVED_SUFFIX, b"\0"].concat());
            bodies.push(body);
        }
        Ok(bodies)
    }
}
