//! Encodings and opcodes: reads the files below a folder's `isa/` and builds its tables.
//!
//! `docs/spec-isa.md` describes the dialect.

mod bits;
mod chains;
mod encoding;
mod family;
mod layout;
mod limits;
pub mod model;
mod registers;
mod shortcuts;
mod signature;
mod syntax;
mod tables;

use std::collections::{HashMap, HashSet};

use gfxpatch_isa::Isa;

use crate::Diagnostics;
use crate::source::{Name, SourceFile};

pub use chains::opcode_window;
pub use encoding::{Candidate, Encoding, Place, WidthTable};
pub use family::{Family, FamilyForm, Row};
pub use registers::RegisterSet;
pub use signature::{Element, Parameter, Signature, SourceBits, Type};

/// Checks the files of a folder and its ancestors, oldest first, and builds their tables.
pub fn lower(layers: &[Vec<SourceFile>], diagnostics: &mut Diagnostics) -> Option<&'static Isa> {
    Description::load(layers, diagnostics)?.tables(diagnostics)
}

/// An instruction set with its inheritance resolved, before it is flattened into tables.
pub struct Description {
    /// Registers and constants.
    pub registers: RegisterSet,
    /// The families of opcodes, with their forms and rows.
    pub families: Vec<Family>,
    aliases: Vec<(Name, Name)>,
    ever_defined: HashSet<Name>,
    limits: Vec<(Name, model::Limit)>,
    /// The limits that the folder does not inherit.
    own_limits: Vec<Name>,
    syntaxes: syntax::Syntaxes,
}

impl Description {
    /// Reads and checks `layers`, oldest first.
    pub fn load(layers: &[Vec<SourceFile>], diagnostics: &mut Diagnostics) -> Option<Self> {
        let faults = diagnostics.count();
        let mut merged = Merged::default();
        for layer in layers {
            let files = layer.iter().filter_map(|file| file.parse(diagnostics)).collect();
            merged.add(files, diagnostics);
        }
        if diagnostics.count() > faults {
            return None;
        }
        if merged.families.is_empty() {
            let file = layers.iter().flatten().next_back();
            diagnostics
                .error(file.map_or("", |file| &file.text[..0]), "no family of opcodes is defined");
            return None;
        }
        let registers = RegisterSet::new(&merged.registers, &merged.extensions, diagnostics);
        let mut syntaxes = syntax::Syntaxes::new(&merged.syntaxes, diagnostics);
        let mut resolver = encoding::Resolver::new(&merged, &registers, &mut syntaxes, diagnostics);
        let families = family::resolve(&merged, &mut resolver);
        let Merged { aliases, ever_defined, limits, own_limits, .. } = merged;
        let description =
            Self { registers, families, aliases, ever_defined, limits, own_limits, syntaxes };
        (diagnostics.count() == faults).then_some(description)
    }

    /// Tables with the registers and syntaxes but no opcodes, which suffice to print modifiers.
    pub fn syntax_tables(&self) -> &'static Isa {
        let (registers, syntaxes) = (self.registers.clone(), self.syntaxes.clone());
        let bare = Self {
            registers,
            syntaxes,
            families: vec![],
            aliases: vec![],
            ever_defined: HashSet::new(),
            limits: vec![],
            own_limits: vec![],
        };
        Box::leak(Box::new(tables::build(&bare, &mut Diagnostics::default())))
    }

    /// Builds the tables, and checks that no two forms can be confused.
    pub fn tables(&self, diagnostics: &mut Diagnostics) -> Option<&'static Isa> {
        let faults = diagnostics.count();
        let isa = tables::build(self, diagnostics);
        (diagnostics.count() == faults).then(|| &*Box::leak(Box::new(isa)))
    }
}

/// The files of all layers, with each layer's replacements and removals applied.
#[derive(Default)]
struct Merged {
    registers: Vec<model::Registers>,
    syntaxes: Vec<(Name, model::Syntax)>,
    /// For each encoding, its definition and then the amendments of later layers.
    encodings: Vec<(Name, Vec<model::Encoding>)>,
    extensions: Vec<(Name, model::Extension)>,
    families: Vec<(Name, model::Family)>,
    /// One list per layer.
    opcodes: Vec<Vec<model::Opcodes>>,
    aliases: Vec<(Name, Name)>,
    limits: Vec<(Name, model::Limit)>,
    /// Those of the last layer.
    own_limits: Vec<Name>,
    /// Every mnemonic of any layer, even if a later one removes it.
    ever_defined: HashSet<Name>,
}

impl Merged {
    fn add(&mut self, files: Vec<model::File>, diagnostics: &mut Diagnostics) {
        let (mut syntaxes, mut aliases, mut opcodes, mut limits) = (vec![], vec![], vec![], vec![]);
        let mut all = model::Encodings::default();
        for file in files {
            match file {
                model::File::Registers(registers) => self.registers.push(*registers),
                model::File::Syntaxes(pairs) => syntaxes.extend(pairs.0),
                model::File::Aliases(pairs) => aliases.extend(pairs.0),
                model::File::Limits(pairs) => limits.extend(pairs.0),
                model::File::Opcodes(file) => opcodes.push(file),
                model::File::Encodings(file) => {
                    all.remove.extend(file.remove);
                    all.encodings.0.extend(file.encodings.0);
                    all.extensions.0.extend(file.extensions.0);
                    all.families.0.extend(file.families.0);
                }
            }
        }
        for &name in &all.remove {
            self.remove(name, diagnostics);
        }
        let amended = all.encodings.0.into_iter().map(|(name, encoding)| {
            let earlier = lookup(&self.encodings, &name).filter(|_| encoding.like == Some(name));
            (name, earlier.into_iter().flatten().cloned().chain([encoding]).collect())
        });
        let amended = amended.collect();
        overlay("encoding", &mut self.encodings, amended, diagnostics);
        overlay("extension", &mut self.extensions, all.extensions.0, diagnostics);
        overlay("family", &mut self.families, all.families.0, diagnostics);
        overlay("syntax", &mut self.syntaxes, syntaxes, diagnostics);
        overlay("alias", &mut self.aliases, aliases, diagnostics);
        self.own_limits = names(&limits).map(Name).collect();
        overlay("limit", &mut self.limits, limits, diagnostics);
        let groups = opcodes.iter().flat_map(|file| &file.groups);
        self.ever_defined.extend(groups.flat_map(|group| names(&group.opcodes)).map(Name));
        self.opcodes.push(opcodes);
    }

    fn remove(&mut self, name: Name, diagnostics: &mut Diagnostics) {
        let known: Vec<_> = names(&self.families).chain(names(&self.encodings)).collect();
        if !known.contains(&name.0) {
            diagnostics.unknown("family or encoding", name.0, known);
        }
        self.families.retain(|(other, _)| *other != name);
        self.encodings.retain(|(other, _)| *other != name);
        self.opcodes.iter_mut().for_each(|layer| layer.retain(|file| file.family != name));
    }
}

/// Adds `new` entries to `entries`. One with a known name takes the place of the old.
fn overlay<V>(
    kind: &str,
    entries: &mut Vec<(Name, V)>,
    new: Vec<(Name, V)>,
    diagnostics: &mut Diagnostics,
) {
    diagnostics.require_unique(kind, names(&new));
    for entry in new {
        match entries.iter_mut().find(|(name, _)| *name == entry.0) {
            Some(old) => *old = entry,
            None => entries.push(entry),
        }
    }
}

fn names<V>(entries: &[(Name, V)]) -> impl Iterator<Item = &'static str> {
    entries.iter().map(|(name, _)| name.0)
}

fn lookup<'a, V>(entries: &'a [(Name, V)], name: &str) -> Option<&'a V> {
    entries.iter().find(|(known, _)| known.0 == name).map(|(_, value)| value)
}

/// Like [`lookup`], but reports a name that is missing.
fn require<'a, V>(
    kind: &str,
    entries: &'a [(Name, V)],
    name: &'static str,
    diagnostics: &mut Diagnostics,
) -> Option<&'a V> {
    let found = lookup(entries, name);
    if found.is_none() {
        diagnostics.unknown(kind, name, names(entries));
    }
    found
}

/// Gives equal values one index.
#[derive(Clone)]
struct Pool<T> {
    items: Vec<T>,
    indexes: HashMap<T, usize>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { items: Vec::new(), indexes: Default::default() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Pool<T> {
    fn add(&mut self, item: T) -> usize {
        *self.indexes.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
