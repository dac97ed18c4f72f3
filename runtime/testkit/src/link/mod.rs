//! Turns a builder's functions and data into sections, and resolves the names in them.

mod file;
mod tables;

use std::collections::HashMap;
use std::sync::Arc;

use crate::assembly::{Code, default_wave};
use crate::builder::Datum;
use crate::elf::*;
use crate::kernel::{self, ENTRY_OFFSET_AT, Usage};
use crate::{Builder, Function, Padding, Pointer, expression};
use file::File;

const CACHE_LINE: usize = 128;
const END_PADDING: usize = 3 * CACHE_LINE;

/// A linked code object. It dereferences to its bytes.
pub struct Object {
    /// The file.
    pub bytes: Vec<u8>,
    names: Names,
}

impl Object {
    /// The value of a sum of symbols, numbers and labels such as `function.label`.
    pub fn address(&self, place: &str) -> u64 {
        self.names.sum(place)
    }
}

impl std::ops::Deref for Object {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Where everything lies. Before the sections have addresses, it gives offsets into them.
#[derive(Default)]
struct Names {
    section_addresses: Vec<u64>,
    places: HashMap<String, Place>,
}

#[derive(Clone)]
struct Place {
    section: usize,
    offset: u64,
    code: Option<Arc<Code>>,
}

impl Names {
    fn find(&self, name: &str) -> (usize, u64) {
        let label = |(dot, _)| {
            let place = self.places.get(&name[..dot])?;
            Some((place.section, place.offset + place.code.as_ref()?.labels.get(&name[dot + 1..])?))
        };
        let symbol = self.places.get(name).map(|place| (place.section, place.offset));
        let found = symbol.or_else(|| name.match_indices('.').find_map(label));
        found.unwrap_or_else(|| panic!("nothing is named `{name}`"))
    }

    fn address(&self, name: &str) -> u64 {
        let (section, offset) = self.find(name);
        self.section_addresses.get(section).unwrap_or(&0) + offset
    }

    fn sum(&self, text: &str) -> u64 {
        expression::sum(text, |name| self.address(name)) as u64
    }
}

struct Linker<'a> {
    builder: &'a Builder,
    file: File,
    names: Names,
    /// Their addresses are offsets into their sections.
    symbols: Vec<Symbol>,
    bodies: Vec<(&'a Function, Place)>,
    assembled: HashMap<&'a str, (Arc<Code>, Usage)>,
    kernels: Vec<rmpv::Value>,
}

pub fn link(builder: &Builder) -> Object {
    let mut linker = Linker {
        builder,
        file: File::new(builder),
        names: Names::default(),
        symbols: Vec::new(),
        bodies: Vec::new(),
        assembled: HashMap::new(),
        kernels: Vec::new(),
    };
    for (name, functions) in &builder.texts {
        linker.add_text(linker.file.index(name), functions);
    }
    linker.add_data();
    linker.add_aliases();
    if builder.has_metadata {
        linker.add_note();
    }
    // The first round gives the tables their sizes, and the second their contents.
    linker.fill_tables();
    linker.names.section_addresses = linker.file.lay_out();
    linker.fill_tables();
    linker.resolve();
    Object { bytes: linker.file.write(builder), names: linker.names }
}

impl<'a> Linker<'a> {
    fn add_text(&mut self, section: usize, functions: &'a [Function]) {
        let target = self.builder.target;
        for function in functions {
            let (code, usage) = self.assembled.entry(&function.text).or_insert_with(|| {
                let code = Code::new(target.isa(), &function.text);
                let usage = Usage::of(target, &code.words);
                (Arc::new(code), usage)
            });
            let (code, usage) = (code.clone(), *usage);
            self.pad(section, function.alignment as usize, 0, self.builder.padding);
            let text = &mut self.file.contents[section];
            let offset = text.len() as u64;
            text.extend(code.words.iter().flat_map(|word| word.to_le_bytes()));
            self.symbols.extend((!function.lacks_symbol).then(|| Symbol {
                name: function.name.clone(),
                address: offset,
                size: if function.lacks_size { 0 } else { code.size() },
                section: section as u16,
                is_function: true,
                is_global: !function.is_local,
            }));
            let place = Place { section, offset, code: Some(code) };
            self.names.places.insert(function.name.clone(), place.clone());
            self.bodies.push((function, place));
            if function.is_kernel {
                let descriptor = kernel::descriptor(target, function, usage);
                self.add_datum(".rodata", &format!("{}.kd", function.name), &descriptor, 64);
                self.kernels.push(kernel::metadata(target, function, usage));
            }
        }
        if let Some(padding) = self.builder.end_padding.filter(|_| !functions.is_empty()) {
            self.pad(section, CACHE_LINE, END_PADDING, padding);
        }
    }

    fn pad(&mut self, section: usize, alignment: usize, extra: usize, padding: Padding) {
        let text = &mut self.file.contents[section];
        let size = text.len().next_multiple_of(alignment) + extra - text.len();
        let isa = self.builder.target.isa();
        let word = |line| isa.assemble(line, default_wave(isa)).ok().map(|one| one.words()[0]);
        let word = match padding {
            Padding::Zeros => Some(0),
            Padding::NoOps => word("s_nop 0"),
            Padding::Filler => word("s_code_end").or_else(|| word("s_nop 0")),
        };
        let bytes = word.expect("every target has a no-op").to_le_bytes();
        text.extend(bytes.iter().cycle().take(size));
    }

    fn add_data(&mut self) {
        for (name, datum) in &self.builder.data {
            match datum {
                Datum::Constant(bytes) => self.add_datum(".rodata", name, bytes, 8),
                Datum::Variable(bytes) => self.add_datum(".data", name, bytes, 8),
                Datum::Pointer(..) => self.add_datum(".data", name, &[0; 8], 8),
            }
        }
    }

    fn add_datum(&mut self, section: &str, name: &str, bytes: &[u8], alignment: usize) {
        let section = self.file.index(section);
        let contents = &mut self.file.contents[section];
        contents.resize(contents.len().next_multiple_of(alignment), 0);
        let offset = contents.len() as u64;
        contents.extend(bytes);
        self.add_symbol(name, (section, offset), bytes.len() as u64);
    }

    fn add_aliases(&mut self) {
        for (name, place) in &self.builder.aliases {
            self.add_symbol(name, self.names.find(place), 0);
        }
    }

    fn add_symbol(&mut self, name: &str, (section, offset): (usize, u64), size: u64) {
        self.names.places.insert(name.to_owned(), Place { section, offset, code: None });
        if self.builder.unnamed.iter().any(|unnamed| unnamed == name) {
            return;
        }
        self.symbols.push(Symbol {
            name: name.to_owned(),
            address: offset,
            size,
            section: section as u16,
            is_function: self.file.sections[section].is_code(),
            is_global: true,
        });
    }

    fn add_note(&mut self) {
        let described = || kernel::document(self.builder.target, std::mem::take(&mut self.kernels));
        let payload = self.builder.raw_metadata.clone().unwrap_or_else(described);
        let mut note = Vec::new();
        put!(note, 7u32, payload.len() as u32, NOTE_METADATA);
        note.extend(NOTE_OWNER.iter().chain(&payload));
        note.resize(note.len().next_multiple_of(4), 0);
        self.file.set(".note", note);
    }

    fn fill_tables(&mut self) {
        let placed = |symbol: &Symbol| {
            let start = self.file.sections[usize::from(symbol.section)].address;
            Symbol { address: start + symbol.address, ..symbol.clone() }
        };
        let (globals, locals): (Vec<_>, Vec<_>) =
            self.symbols.iter().map(placed).partition(|symbol| symbol.is_global);
        let relocations = self.builder.data.iter().filter_map(|(name, datum)| {
            let Datum::Pointer(kind, place) = datum else { return None };
            Some(self.relocation(self.names.address(name), *kind, place, &globals))
        });
        let words = self.builder.words.iter().filter(|word| word.is_relocated).map(|word| {
            self.relocation(self.names.sum(&word.place), Pointer::Relative, &word.value, &globals)
        });
        let relocations: Vec<_> = relocations.chain(words).collect();
        tables::fill(&mut self.file, &locals, &globals, &relocations);
    }

    fn relocation(&self, address: u64, kind: Pointer, to: &str, globals: &[Symbol]) -> Relocation {
        let value = self.names.sum(to);
        if kind == Pointer::Relative {
            return Relocation { address, kind: R_RELATIVE64, symbol: 0, addend: value };
        }
        let name = to.split(['+', '-']).next().unwrap_or(to).trim();
        let index = globals.iter().position(|symbol| symbol.name == name);
        let index = index.unwrap_or_else(|| panic!("`{name}` is no global symbol"));
        let addend = value.wrapping_sub(globals[index].address);
        Relocation { address, kind: R_ABS64, symbol: index as u32 + 1, addend }
    }

    fn resolve(&mut self) {
        let names = &self.names;
        let mut overwrite = |section: usize, offset: usize, bytes: &[u8]| {
            self.file.contents[section][offset..][..bytes.len()].copy_from_slice(bytes);
        };
        for word in self.builder.words.iter().filter(|word| !word.is_relocated) {
            let (section, _) = names.find(word.place.split(' ').next().unwrap_or_default());
            let offset = names.sum(&word.place) - names.section_addresses[section];
            overwrite(section, offset as usize, &names.sum(&word.value).to_le_bytes()[..word.size]);
        }
        for (function, Place { section, offset, code }) in &self.bodies {
            let start = names.section_addresses[*section] + offset;
            let code = code.as_ref().expect("a function has code");
            for (index, instruction) in code.resolve(start, |name| names.address(name)) {
                for (index, word) in (index..).zip(instruction.words()) {
                    overwrite(*section, *offset as usize + 4 * index, &word.to_le_bytes());
                }
            }
            if function.is_kernel {
                let name = format!("{}.kd", function.name);
                let (section, offset) = names.find(&name);
                let distance = start.wrapping_sub(names.address(&name));
                overwrite(section, offset as usize + ENTRY_OFFSET_AT, &distance.to_le_bytes());
            }
        }
    }
}
