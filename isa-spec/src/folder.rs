//! Finds the spec folders and resolves which extends which.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use walkdir::WalkDir;

use crate::Diagnostics;
use crate::source::{Name, Pairs, SourceFile};

const MANIFEST: &str = "target.ron";
/// The files and subfolders of a folder that some loader reads.
const ENTRIES: &[&str] =
    &[MANIFEST, "descriptor.ron", "isa", "machine.ron", "rules", "sets", "waits.ron"];
const UNREAD: &str = "nothing reads this file";

/// `target.ron`.
#[derive(Deserialize)]
#[serde(rename = "Target", deny_unknown_fields, bound = "'de: 'static, Name: Deserialize<'de>")]
struct Manifest {
    family: Name,
    extends: Option<Name>,
    /// Each processor's machine number, the low byte of the ELF flags.
    processors: Pairs<&'static str, u8>,
}

/// A GPU, or a generic target that stands for several.
#[derive(Debug, Clone, Copy)]
pub struct Processor {
    /// The name that compilers use.
    pub name: &'static str,
    /// The low byte of the ELF flags.
    pub machine: u8,
}

/// A spec folder, with the files of its ancestors.
pub struct Folder {
    /// The folder's name.
    pub name: &'static str,
    /// The cargo feature that brings it into the library.
    pub family: &'static str,
    /// The processors that it describes.
    pub processors: Vec<Processor>,
    /// The folders that it extends, from the oldest on.
    pub ancestors: Vec<&'static str>,
    /// The files of each ancestor and then its own, by their path in the folder.
    lineage: Vec<Vec<(PathBuf, SourceFile)>>,
}

struct Unresolved {
    name: &'static str,
    manifest: Manifest,
    files: Vec<(PathBuf, SourceFile)>,
}

impl Folder {
    /// Reads every folder of `directory`, in name order.
    pub fn load_all(directory: &Path, diagnostics: &mut Diagnostics) -> Vec<Self> {
        let entries = list(WalkDir::new(directory).min_depth(1).max_depth(1), diagnostics);
        for stray in entries.iter().filter(|path| is_ron(path)) {
            if let Some(file) = SourceFile::read(stray, diagnostics) {
                diagnostics.error(file.head(), UNREAD).help("move it into a target's folder");
            }
        }
        let folders = entries.iter().filter(|path| path.is_dir());
        let all: Vec<_> = folders.filter_map(|path| Unresolved::read(path, diagnostics)).collect();
        check_processors(&all, diagnostics);
        all.iter().filter_map(|folder| folder.resolve(&all, diagnostics)).collect()
    }

    /// The files at or below `path`, as one list per folder from the oldest ancestor to this one.
    pub fn layers(&self, path: &str) -> Vec<Vec<SourceFile>> {
        let below = |files: &Vec<(PathBuf, SourceFile)>| {
            files.iter().filter(|(name, _)| name.starts_with(path)).map(|(_, file)| *file).collect()
        };
        self.lineage.iter().map(below).collect()
    }

    /// Parses each file below `path`. One that has the name of an inherited one takes its place.
    pub(crate) fn inherited<T: Deserialize<'static>>(
        &self,
        path: &str,
        diagnostics: &mut Diagnostics,
        name: impl Fn(&T) -> &'static str,
    ) -> Vec<T> {
        let mut all: Vec<T> = Vec::new();
        for files in self.layers(path) {
            let layer: Vec<T> = files.iter().filter_map(|file| file.parse(diagnostics)).collect();
            diagnostics.require_unique("the name", layer.iter().map(&name));
            all.retain(|old| !layer.iter().any(|new| name(new) == name(old)));
            all.extend(layer);
        }
        all
    }
}

impl Unresolved {
    fn read(path: &Path, diagnostics: &mut Diagnostics) -> Option<Self> {
        let manifest = SourceFile::read(&path.join(MANIFEST), diagnostics)?.parse(diagnostics)?;
        let mut files = Vec::new();
        for file in list(WalkDir::new(path), diagnostics) {
            let relative = file.strip_prefix(path).ok()?;
            if is_ron(&file) && relative != Path::new(MANIFEST) {
                let source = SourceFile::read(&file, diagnostics)?;
                let entry = relative.iter().next()?.to_string_lossy();
                if !ENTRIES.contains(&&*entry) {
                    diagnostics
                        .error(source.head(), UNREAD)
                        .help(format!("a folder may hold: {}", ENTRIES.join(", ")))
                        .suggest(&entry, ENTRIES.iter().copied());
                }
                files.push((relative.to_owned(), source));
            }
        }
        let name = path.file_name()?.to_string_lossy().into_owned().leak();
        Some(Self { name, manifest, files })
    }

    fn resolve(&self, all: &[Self], diagnostics: &mut Diagnostics) -> Option<Folder> {
        let mut lineage = vec![self];
        while let Some(Name(parent)) = lineage[0].manifest.extends {
            if lineage.iter().any(|folder| folder.name == parent) {
                diagnostics
                    .error(parent, format!("folder `{parent}` inherits from itself"))
                    .help("remove one `extends` from the cycle");
                return None;
            }
            let Some(found) = all.iter().find(|folder| folder.name == parent) else {
                diagnostics.unknown("folder", parent, all.iter().map(|folder| folder.name));
                return None;
            };
            lineage.insert(0, found);
        }
        let processors = self.manifest.processors.iter();
        Some(Folder {
            name: self.name,
            family: self.manifest.family.0,
            processors: processors.map(|&(name, machine)| Processor { name, machine }).collect(),
            ancestors: lineage[..lineage.len() - 1].iter().map(|folder| folder.name).collect(),
            lineage: lineage.iter().map(|folder| folder.files.clone()).collect(),
        })
    }
}

fn is_ron(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("ron"))
}

fn list(walk: WalkDir, diagnostics: &mut Diagnostics) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in walk.sort_by_file_name() {
        match entry {
            Ok(entry) => paths.push(entry.into_path()),
            Err(error) => _ = diagnostics.error("", error.to_string()),
        }
    }
    paths
}

fn check_processors(folders: &[Unresolved], diagnostics: &mut Diagnostics) {
    let processors = || folders.iter().flat_map(|folder| folder.manifest.processors.iter());
    diagnostics.require_unique("processor", processors().map(|(name, _)| *name));
    let mut machines = HashMap::new();
    for &(name, machine) in processors() {
        if let Some(other) = machines.insert(machine, name) {
            diagnostics
                .error(name, format!("machine number {machine:#x} is used twice"))
                .also(other, "first used here")
                .help("a code object names its processor by this number alone");
        }
    }
}
