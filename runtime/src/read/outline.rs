//! What a code object says of itself, which needs no spec of its GPU.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use gfxpatch_object::{CodeObject, Descriptor, metadata as keys};

use super::{Metadata, Symbol, metadata_of};
use crate::Error;

/// The symbols and metadata of a linked code object for any GPU, known or not.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outline<'a> {
    /// As in [`Object::version`](super::Object::version).
    pub version: u8,
    /// As in [`Object::symbols`](super::Object::symbols).
    pub symbols: Vec<Symbol<'a>>,
    /// One for each descriptor symbol, in the order of their entries.
    pub kernels: Vec<KernelOutline<'a>>,
}

/// The parts of a [`Kernel`](super::Kernel) that are the same for every GPU.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KernelOutline<'a> {
    /// Its descriptor's symbol, without `.kd`.
    pub name: Cow<'a, str>,
    /// The address of its first instruction.
    pub entry: u64,
    /// Its entry in `amdhsa.kernels`.
    pub metadata: Option<Metadata<'a>>,
}

impl<'a> Outline<'a> {
    /// Opens a code object.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let file = CodeObject::parse(bytes)?;
        let (symbols, kernels) = (Symbol::find_all(&file)?, KernelOutline::find_all(&file)?);
        Ok(Self { version: super::version_of(&file), symbols, kernels })
    }
}

impl<'a> KernelOutline<'a> {
    pub(super) fn find_all(file: &CodeObject<'a>) -> Result<Vec<Self>, Error> {
        // Names can repeat, and then pair up in order.
        let mut entries: HashMap<_, VecDeque<_>> = HashMap::new();
        let lists = metadata_of(file)?.into_iter().filter_map(|note| note.get(keys::KERNELS));
        for entry in lists.flat_map(Metadata::items) {
            let symbol = entry.get(keys::SYMBOL).and_then(Metadata::text).unwrap_or_default();
            entries.entry(symbol.as_bytes()).or_default().push_back(entry);
        }
        let kernel = |raw| Self {
            name: kernel_name(raw),
            entry: raw.entry(),
            metadata: entries.get_mut(raw.name).and_then(VecDeque::pop_front),
        };
        Ok(file.descriptors.iter().map(kernel).collect())
    }
}

pub(super) fn kernel_name<'a>(descriptor: &Descriptor<'a>) -> Cow<'a, str> {
    let name = descriptor.name;
    super::symbol::text(name.strip_suffix(Descriptor::SUFFIX).unwrap_or(name))
}
