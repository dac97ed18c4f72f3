//! Proves that each symbol names what it named.

use std::collections::HashMap;

use gfxpatch_object::{LE, Symbol, SymbolTable, section_of};
use object::elf;
use object::pod::bytes_of;

use super::Mismatch;
use super::case::Case;
use super::locations::Locations;
use crate::Error;
use crate::ir::Kind;

/// Names the body of a device function whose own symbol stays on a jump.
const MOVED_SUFFIX: &[u8] = b".moved";

fn name<'a>(table: &SymbolTable<'a>, symbol: &Symbol) -> &'a [u8] {
    table.symbol_name(LE, symbol).unwrap_or_default()
}

fn fault(table: &SymbolTable, old: Option<&Symbol>, new: &Symbol, what: &str) -> Error {
    let name = String::from_utf8_lossy(name(table, old.unwrap_or(new)));
    let (size, section) = (new.st_size.get(LE), new.st_shndx.get(LE).0);
    Mismatch::of_file(format!("the symbol {name:?} ({size} bytes, section {section}) {what}"))
        .at(None, old.map(|old| old.st_value.get(LE)), Some(new.st_value.get(LE)))
        .into()
}

impl Case<'_> {
    pub fn check_symbols(&self, locations: &Locations) -> Result<(), Error> {
        let (old, new) = (self.old.object, self.new.object);
        for (old_table, new_table) in old.symbol_tables.iter().zip(&new.symbol_tables) {
            let (olds, news) = (old_table.symbols(), new_table.symbols());
            // New symbols are local, and follow the old local ones.
            let locals = [(old, old_table), (new, new_table)].map(|(object, table)| {
                let header = object.sections.section(table.section()).ok();
                header.map_or(0, |header| header.sh_info.get(LE) as usize)
            });
            let added = news.len().checked_sub(olds.len());
            let Some(added) = added.filter(|added| locals[0] + added == locals[1]) else {
                return Err(
                    Mismatch::of_file("a symbol table has lost or miscounts symbols").into()
                );
            };
            let (front, back) = news.split_at(locals[0].min(olds.len()));
            let (added, back) = back.split_at(added);
            for (old, new) in olds.iter().zip(front.iter().chain(back)) {
                if !self.is_true(locations, old, new) {
                    return Err(fault(old_table, Some(old), new, "does not name what it named"));
                }
            }
            if let Some(symbol) = self.first_untrue_body(locations, old_table, new_table, added) {
                return Err(fault(new_table, None, symbol, "names the body of no moved function"));
            }
        }
        Ok(())
    }

    /// The index of the old function in which a symbol lies.
    fn function_of(&self, symbol: &Symbol) -> Option<usize> {
        let index = self.old.function_index(symbol.st_value.get(LE))?;
        let text = &self.old.texts[self.old.functions[index].text];
        (section_of(symbol) == Some(text.index) && symbol.st_type() != elf::STT_SECTION)
            .then_some(index)
    }

    /// The size of the jump that a moved function has left where a symbol names it.
    fn jump_size(&self, locations: &Locations, index: usize, symbol: &Symbol) -> Option<u64> {
        let function = &self.old.functions[index];
        let jump = locations.bodies[index].approach.as_ref()?;
        (function.kind == Kind::Device && function.start == symbol.st_value.get(LE))
            .then_some(jump.end - jump.start)
    }

    fn is_true(&self, locations: &Locations, old: &Symbol, new: &Symbol) -> bool {
        let Symbol { st_value, st_size, st_shndx, .. } = *old;
        let is_same = |new: Symbol| bytes_of(&new) == bytes_of(old);
        let Some(index) = self.function_of(old) else { return is_same(*new) };
        match self.jump_size(locations, index, old) {
            Some(size) => {
                let size = if st_size.get(LE) == 0 { 0 } else { size };
                is_same(Symbol { st_size, ..*new }) && new.st_size.get(LE) == size
            }
            // Nothing runs there, so a label in the padding need not follow.
            None if st_value.get(LE) > self.old.functions[index].end => {
                is_same(Symbol { st_value, st_size, st_shndx, ..*new })
            }
            None => {
                is_same(Symbol { st_value, st_size, st_shndx, ..*new })
                    && self.follows(locations, index, old, new)
            }
        }
    }

    /// Whether `new` covers the code that `old` covered, in the function with this index.
    fn follows(&self, locations: &Locations, index: usize, old: &Symbol, new: &Symbol) -> bool {
        let (old_start, old_size) = (old.st_value.get(LE), old.st_size.get(LE));
        let (start, size) = (new.st_value.get(LE), new.st_size.get(LE));
        let section_end = self.old.texts[self.old.functions[index].text].end();
        let old_end = old_start.saturating_add(old_size).min(section_end);
        let has_size = match locations.end(old_end) {
            _ if old_size == 0 => size == 0,
            _ if self.splits_instruction(old_end) => true,
            // A size past the section's end may stay as it was.
            Some(end) if (start, size, end) == (old_start, old_size, old_end) => true,
            Some(end) => size == end.saturating_sub(start),
            // It ended in no code, so there is nothing to hold it to.
            None => true,
        };
        let section = self.new.text_at(start).map(|text| self.new.texts[text].index);
        let has_start = match self.splits_instruction(old_start) {
            true => locations.bodies[index].code.contains(&start),
            false => start == locations.boundary_in(index, old_start),
        };
        has_start && has_size && section_of(new) == section
    }

    /// Whether an address lies inside an instruction. A replacement has no counterpart to that.
    fn splits_instruction(&self, address: u64) -> bool {
        self.old.function_at(address).is_some_and(|it| {
            it.kind != Kind::Data
                && address < it.end
                && !self.old.texts[it.text].starts_instruction(address)
        })
    }

    fn first_untrue_body<'s>(
        &self,
        locations: &Locations,
        old: &SymbolTable,
        new: &SymbolTable,
        added: &'s [Symbol],
    ) -> Option<&'s Symbol> {
        added.first()?;
        let moved = old.iter().filter_map(|symbol| {
            let index = self.function_of(symbol)?;
            self.jump_size(locations, index, symbol)?;
            Some(((locations.bodies[index].code.start, name(old, symbol)), (index, symbol)))
        });
        let moved: HashMap<_, _> = moved.collect();
        added.iter().find(|body| {
            let stem = name(new, body).strip_suffix(MOVED_SUFFIX);
            let original = stem.and_then(|stem| moved.get(&(body.st_value.get(LE), stem)));
            (body.st_bind(), body.st_type()) != (elf::STB_LOCAL, elf::STT_FUNC)
                || !original.is_some_and(|&(index, old)| self.follows(locations, index, old, body))
        })
    }
}
