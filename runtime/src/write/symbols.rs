//! Updates symbols and relocations after code has moved.

use gfxpatch_object::{Image, LE, Relocation, Symbol, SymbolTable, section_of};
use object::read::elf::SectionHeader;
use object::{U16, U32, U64, elf, pod};

use super::tail::Tail;
use super::{Writer, overwrite};
use crate::Error;
use crate::ir::values_of;

/// Names the body of a device function whose own symbol stays on a jump.
const MOVED_SUFFIX: &[u8] = b".moved\0";

impl Writer<'_> {
    pub(super) fn relocations(&self, file: &mut Image) -> Result<(), Error> {
        let object = self.program.object;
        let update = |relocation: &Relocation| {
            let mut entry = *relocation.entry;
            let place = entry.r_offset.get(LE);
            if self.program.function_index(place).is_some() {
                entry.r_offset.set(LE, self.layout.start(place));
            }
            if let Some(target) = relocation.target() {
                let base = relocation.symbol.map_or(0, |it| self.update(it).st_value.get(LE));
                entry.r_addend.set(LE, self.layout.pointer(target).wrapping_sub(base) as i64);
            }
            entry
        };
        let entries = self.budget.map_many(&object.relocations, update);
        for (old, new) in object.relocations.iter().zip(&entries) {
            let (old, new) = (pod::bytes_of(old.entry), pod::bytes_of(new));
            if old != new {
                overwrite(file, object.range_of(old).start, new)?;
            }
        }
        Ok(())
    }

    /// The index of the function in which a symbol lies.
    fn function_of(&self, symbol: &Symbol) -> Option<usize> {
        let index = self.program.function_index(symbol.st_value.get(LE))?;
        let text = &self.program.texts[self.program.functions[index].text];
        (section_of(symbol) == Some(text.index) && symbol.st_type() != elf::STT_SECTION)
            .then_some(index)
    }

    /// The size of the jump that stays at a symbol's address, if its function has moved.
    fn jump_size(&self, symbol: &Symbol) -> Option<u64> {
        values_of(&self.layout.links.forwarded, symbol.st_value.get(LE)).next()
    }

    fn update(&self, symbol: &Symbol) -> Symbol {
        let Some(function) = self.function_of(symbol) else { return *symbol };
        match self.jump_size(symbol) {
            Some(_) if symbol.st_size.get(LE) == 0 => *symbol,
            Some(size) => Symbol { st_size: U64::new(LE, size), ..*symbol },
            None => self.follow(symbol, function),
        }
    }

    /// The symbol, on the code that it named.
    fn follow(&self, symbol: &Symbol, function: usize) -> Symbol {
        let start = symbol.st_value.get(LE);
        let old_size = symbol.st_size.get(LE);
        let (program, mut end) = (self.program, start.saturating_add(old_size));
        let own = &program.functions[function];
        if end > own.end {
            // What lies after the last instruction that it covers does not move along.
            let last = program.function_at(end.min(program.texts[own.text].end()) - 1);
            end = end.min(last.unwrap_or(own).end);
        }
        let (value, size) = self.moved(start, end);
        let size = if old_size == 0 { 0 } else { size };
        let st_shndx = U16::new(LE, elf::SymbolSection(self.section_at(value).0.0 as u16));
        Symbol { st_value: U64::new(LE, value), st_size: U64::new(LE, size), st_shndx, ..*symbol }
    }

    pub(super) fn symbols(&self, file: &mut Image, tail: &mut Tail) -> Result<(), Error> {
        let object = self.program.object;
        let [full, dynamic] = &object.symbol_tables;
        let updated =
            |table: &SymbolTable| self.budget.map_many(table.symbols(), |old| self.update(old));
        if !dynamic.is_empty() {
            let offset = object.range_of(pod::bytes_of_slice(dynamic.symbols())).start;
            overwrite(file, offset, pod::bytes_of_slice(&updated(dynamic)))?;
        }
        if full.is_empty() {
            return Ok(());
        }
        let mut symbols = updated(full);
        if !self.layout.links.forwarded.is_empty() {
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
        let bodies = self.budget.map_many(table.symbols(), |symbol| {
            let function = self.function_of(symbol)?;
            let is_label = symbol.st_type() != elf::STT_FUNC && symbol.st_bind() == elf::STB_LOCAL;
            self.jump_size(symbol).filter(|_| !is_label)?;
            Some((function, self.follow(symbol, function)))
        });
        let mut is_named = vec![false; self.program.functions.len()];
        let mut symbols = Vec::new();
        for (function, symbol) in bodies.into_iter().flatten() {
            if !std::mem::replace(&mut is_named[function], true) {
                let mut body = Symbol { st_name: U32::new(LE, names.len() as u32), ..symbol };
                body.set_st_info(elf::STB_LOCAL, elf::STT_FUNC);
                body.st_other = elf::SymbolOther::default();
                symbols.push(body);
                names.extend_from_slice(table.symbol_name(LE, &symbol)?);
                names.extend_from_slice(MOVED_SUFFIX);
            }
        }
        Ok(symbols)
    }
}
