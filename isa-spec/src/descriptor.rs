//! `descriptor.ron`: the fields of a kernel descriptor, and the resources that they draw on.

use std::num::NonZero;
use std::ops::RangeInclusive;

use gfxpatch_isa::Bits;
use serde::Deserialize;

use crate::source::{Name, Pairs};
use crate::{Diagnostics, Folder};

pub(crate) const FILE: &str = "descriptor.ron";
const SIZE: u8 = 64;

/// The members of the runtime's `DescriptorFields`, and whether every descriptor has them.
const ROLES: [(&str, bool); 11] = [
    ("prefetch_lines", false),
    ("user_scalars", true),
    ("wave32", false),
    ("vector_blocks", true),
    ("dynamic_vectors", false),
    ("shared_vectors", false),
    ("wgp_mode", false),
    ("shared_size", true),
    ("private_size", true),
    ("private_enabled", true),
    ("dynamic_stack", true),
];

/// A folder states only the entries in which it differs from its parent.
#[derive(Default, Deserialize)]
#[serde(rename = "Descriptor", default, deny_unknown_fields)]
#[serde(bound = "'de: 'static, Name: Deserialize<'de>")]
struct Written {
    words: Pairs<Name, u8>,
    remove: Vec<Name>,
    fields: Pairs<Name, Pairs<Name, RangeInclusive<u8>>>,
    roles: Pairs<Name, Name>,
    unit: Option<WrittenUnit>,
    processors: Pairs<&'static str, WrittenUnit>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename = "Unit", deny_unknown_fields)]
struct WrittenUnit {
    simds: Option<NonZero<u8>>,
    simds_of_cu: Option<NonZero<u8>>,
    waves: Option<NonZero<u8>>,
    vectors: Option<NonZero<u16>>,
    granule: Option<NonZero<u8>>,
    allocation: Option<NonZero<u8>>,
    scalars: Option<NonZero<u16>>,
    shared_bytes: Option<NonZero<u32>>,
}

/// The SIMDs over which one workgroup spreads. Vector counts are for the narrowest wave.
#[derive(Clone, Copy)]
pub struct Unit {
    /// How many SIMDs it has.
    pub simds: u16,
    /// How many of them a workgroup has if its kernel is in CU mode.
    pub simds_of_cu: u16,
    /// How many waves each holds.
    pub waves: u16,
    /// How many vector registers each has.
    pub vectors: u16,
    /// A descriptor counts blocks of this many.
    pub granule: u16,
    /// The hardware hands out blocks of this many.
    pub allocation: u16,
    /// How many scalar registers each has, if its waves compete for them.
    pub scalars: Option<u16>,
    /// The size of the local data share.
    pub shared_bytes: u32,
}

/// A word of the descriptor, or a part of one.
#[derive(Clone, Copy)]
pub struct Field {
    /// Unique among the words and fields.
    pub name: &'static str,
    /// Where it lies.
    pub bits: Bits,
}

/// A field that the engine uses.
pub struct Role {
    /// Its name in the runtime's `DescriptorFields`.
    pub name: &'static str,
    /// Whether every descriptor has it.
    pub is_required: bool,
    /// Where it lies.
    pub bits: Option<Bits>,
}

/// The checked content of a folder's `descriptor.ron` and those that it inherits.
#[derive(Default)]
pub struct Descriptor {
    /// By offset.
    pub words: Vec<Field>,
    /// By position.
    pub fields: Vec<Field>,
    /// Empty if the folder has no descriptor.
    pub roles: Vec<Role>,
    /// What every processor of the folder has at least. The rewriter plans with it.
    pub unit: Option<Unit>,
    /// The processors that differ from it.
    pub processors: Vec<(&'static str, Unit)>,
}

impl Descriptor {
    pub(crate) fn lower(folder: &Folder, diagnostics: &mut Diagnostics) -> Option<Self> {
        let files = folder.layers(FILE).concat();
        let parsed: Vec<_> = files.iter().map(|file| file.parse(diagnostics)).collect();
        let layers: Vec<Written> = parsed.into_iter().collect::<Option<_>>()?;
        let mut descriptor = Self::default();
        let (Some(nearest), Some(file)) = (layers.last(), files.last()) else {
            return Some(descriptor);
        };
        let head = file.head();
        let mut roles: Vec<(Name, Name)> = Vec::new();
        for layer in &layers {
            descriptor.apply(layer, diagnostics);
            diagnostics.require_unique("role", layer.roles.iter().map(|(role, _)| role.0));
            roles.retain(|(role, field)| {
                !layer.remove.contains(field) && layer.roles.iter().all(|(new, _)| new != role)
            });
            roles.extend(layer.roles.iter());
        }
        check_overlaps(&mut descriptor.words, diagnostics);
        check_overlaps(&mut descriptor.fields, diagnostics);
        descriptor.bind(&roles, head, diagnostics);

        let units: Vec<_> = layers.iter().filter_map(|layer| layer.unit).collect();
        descriptor.unit = merge(&units, head, diagnostics);
        diagnostics.require_unique("processor", nearest.processors.iter().map(|(name, _)| *name));
        let is_own = folder.layers(FILE).last().is_some_and(|own| !own.is_empty());
        for &(name, differences) in nearest.processors.iter().filter(|_| is_own) {
            let known = || folder.processors.iter().map(|processor| processor.name);
            if !known().any(|known| known == name) {
                diagnostics.unknown("processor", name, known());
            }
            let unit = merge(&[&units[..], &[differences]].concat(), name, diagnostics);
            descriptor.processors.extend(unit.map(|unit| (name, unit)));
        }
        Some(descriptor)
    }

    /// The resources of one processor.
    pub fn unit_of(&self, processor: &str) -> Option<Unit> {
        let own = self.processors.iter().find(|(name, _)| *name == processor);
        own.map(|(_, unit)| *unit).or(self.unit)
    }

    fn apply(&mut self, layer: &Written, diagnostics: &mut Diagnostics) {
        let fields = layer.fields.iter().flat_map(|(_, fields)| fields.iter());
        let names = layer.words.iter().map(|(name, _)| name.0);
        diagnostics.require_unique("field", names.chain(fields.map(|(name, _)| name.0)));
        for &Name(name) in &layer.remove {
            match self.fields.iter().position(|field| field.name == name) {
                Some(index) => _ = self.fields.remove(index),
                None => diagnostics.unknown("field", name, names_of(&self.fields)),
            }
        }
        for &(Name(name), byte) in layer.words.iter() {
            if !byte.is_multiple_of(4) || byte >= SIZE {
                diagnostics.error(name, format!("a word lies at a multiple of 4 below {SIZE}"));
            }
            replace(&mut self.words, name, Bits { word: byte / 4, shift: 0, width: 32 });
        }
        for (Name(word), fields) in layer.fields.iter() {
            let Some(word) = self.words.iter().find(|known| known.name == *word).or_else(|| {
                diagnostics.unknown("word", word, names_of(&self.words));
                None
            }) else {
                continue;
            };
            for (Name(name), bits) in fields.iter() {
                if bits.is_empty() || *bits.end() >= 32 {
                    diagnostics.error(name, "a field is `low..=high`, within bits 0 to 31");
                    continue;
                }
                let (shift, width) = (*bits.start(), bits.len() as u8);
                replace(&mut self.fields, name, Bits { shift, width, ..word.bits });
            }
        }
    }

    fn bind(&mut self, roles: &[(Name, Name)], head: &'static str, diagnostics: &mut Diagnostics) {
        let all = [&self.words[..], &self.fields].concat();
        for &(Name(role), Name(field)) in roles {
            if ROLES.iter().all(|(known, _)| *known != role) {
                diagnostics.unknown("role", role, ROLES.map(|(known, _)| known));
            }
            if !names_of(&all).any(|known| known == field) {
                diagnostics.unknown("field", field, names_of(&all));
            }
        }
        for (name, is_required) in ROLES {
            let bound = roles.iter().find(|(role, _)| role.0 == name);
            if bound.is_none() && is_required {
                diagnostics.error(head, format!("no field has the role `{name}`"));
            }
            let field = bound.and_then(|(_, field)| all.iter().find(|known| known.name == field.0));
            self.roles.push(Role { name, is_required, bits: field.map(|field| field.bits) });
        }
    }
}

fn names_of(fields: &[Field]) -> impl Iterator<Item = &'static str> {
    fields.iter().map(|field| field.name)
}

fn replace(fields: &mut Vec<Field>, name: &'static str, bits: Bits) {
    fields.retain(|field| field.name != name);
    fields.push(Field { name, bits });
}

fn check_overlaps(fields: &mut [Field], diagnostics: &mut Diagnostics) {
    fields.sort_by_key(|field| (field.bits.word, field.bits.shift));
    for pair in fields.windows(2) {
        let (low, high) = (pair[0], pair[1]);
        if low.bits.word == high.bits.word && low.bits.shift + low.bits.width > high.bits.shift {
            diagnostics
                .error(high.name, format!("`{}` overlaps `{}`", high.name, low.name))
                .also(low.name, "defined here")
                .help("an inherited field that is gone belongs in `remove`");
        }
    }
}

/// Later entries take the place of earlier ones. Without any, occupancy is unknown.
fn merge(units: &[WrittenUnit], at: &'static str, diagnostics: &mut Diagnostics) -> Option<Unit> {
    units.first()?;
    macro_rules! required {
        ($entry:ident) => {
            units.iter().rev().find_map(|unit| unit.$entry).map(NonZero::get).or_else(|| {
                diagnostics.error(at, concat!("`unit` lacks `", stringify!($entry), "`"));
                None
            })
        };
    }
    let (simds, waves, vectors) = (required!(simds), required!(waves), required!(vectors));
    let (granule, shared_bytes) = (required!(granule), required!(shared_bytes));
    let allocation = units.iter().rev().find_map(|unit| unit.allocation).map(NonZero::get);
    let of_cu = units.iter().rev().find_map(|unit| unit.simds_of_cu).map(NonZero::get);
    Some(Unit {
        simds: simds?.into(),
        simds_of_cu: of_cu.or(simds)?.into(),
        waves: waves?.into(),
        vectors: vectors?,
        granule: granule?.into(),
        allocation: allocation.or(granule)?.into(),
        scalars: units.iter().rev().find_map(|unit| unit.scalars).map(NonZero::get),
        shared_bytes: shared_bytes?,
    })
}
