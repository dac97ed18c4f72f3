//! Loads the RON files under `spec/`, checks them, and gives the generator a flat model.
//!
//! A folder describes one instruction set and the processors that run it. Its `target.ron` may
//! name a parent folder, and the other files then state only what differs.

pub mod descriptor;
pub mod diagnostic;
mod folder;
pub mod isa;
pub mod rewriting;
pub mod source;
pub mod waits;

use std::path::Path;

use gfxpatch_isa::Isa;

use descriptor::Descriptor;
pub use diagnostic::Diagnostics;
pub use folder::{Folder, Processor};
use rewriting::Rewriting;
use waits::Waits;

/// The checked content of a spec directory.
pub struct Spec {
    /// One entry per folder that has processors, in name order.
    pub targets: Vec<Target>,
}

/// One folder, with everything that it inherits.
pub struct Target {
    /// The folder's name.
    pub name: &'static str,
    /// The cargo feature that brings it into the library.
    pub family: &'static str,
    /// The processors that run this instruction set.
    pub processors: Vec<Processor>,
    /// Its instruction tables.
    pub isa: &'static Isa,
    /// Its kernel descriptor and its resources.
    pub descriptor: Descriptor,
    /// Its rules, if any set applies to its processors.
    pub rewriting: Option<Rewriting>,
    /// Its counters, if it has async marks or rules with windows.
    pub waits: Option<Waits>,
}

impl Spec {
    /// Loads every folder of `directory`, and reports all the faults that it finds.
    pub fn load(directory: &Path) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let folders = Folder::load_all(directory, &mut diagnostics);
        let processors = folders.iter().flat_map(|folder| &folder.processors);
        let processors: Vec<_> = processors.map(|processor| processor.name).collect();
        let targets = folders
            .iter()
            .filter(|folder| !folder.processors.is_empty())
            .filter_map(|folder| Target::lower(folder, &processors, &mut diagnostics));
        let spec = Self { targets: targets.collect() };
        diagnostics.into_result(spec)
    }
}

impl Target {
    fn lower(
        folder: &Folder,
        all_processors: &[&str],
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let descriptor = Descriptor::lower(folder, diagnostics);
        let isa = isa::lower(&folder.layers("isa"), diagnostics)?;
        let rewriting = Rewriting::lower(folder, all_processors, isa, diagnostics);
        let descriptor = descriptor?;
        if let Some(set) = rewriting.iter().flat_map(|rewriting| &rewriting.sets).next()
            && descriptor.unit.is_none()
        {
            diagnostics
                .error(set.name, format!("this set needs `unit` in a `{}`", descriptor::FILE));
        }
        Some(Self {
            name: folder.name,
            family: folder.family,
            processors: folder.processors.clone(),
            isa,
            descriptor,
            waits: Waits::lower(folder, isa, rewriting.as_ref(), diagnostics),
            rewriting,
        })
    }
}
