//! Lists the files to work on and where each goes. Conflicts are found before anything is written.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gfxpatch_cli::output::{is_temporary, remove_temporaries, resolve};
use walkdir::WalkDir;

use super::mirror;

pub enum Kind {
    /// A file on the command line, which must hold GPU code.
    Named,
    /// A file in a folder.
    Found,
    /// With the text of its copy.
    Link(PathBuf),
    Folder,
    /// A device, pipe or socket in a folder.
    Special,
    Unreadable(String),
}

pub struct Job {
    pub kind: Kind,
    /// As the user would write it.
    pub source: PathBuf,
    resolved_source: PathBuf,
    pub destination: Option<PathBuf>,
}

pub struct Plan {
    /// In the order of the command line, and by name inside a folder.
    pub jobs: Vec<Job>,
    /// The folder that receives the inputs under their own names, if there is one.
    collection: Option<PathBuf>,
    /// The output, if it lies inside an input and is no part of it.
    nested: Option<PathBuf>,
}

impl Plan {
    pub fn new(inputs: &[PathBuf], output: Option<&Path>) -> Result<Self> {
        let collection = output.filter(|output| match inputs {
            [only] => !only.is_dir() && names_folder(output),
            _ => true,
        });
        let (mut jobs, nested) = (Vec::new(), output.and_then(|it| mirror::nested(inputs, it)));
        for source in inputs {
            let resolved_source = resolve(source).with_context(|| source.display().to_string())?;
            let name = source.file_name().or(resolved_source.file_name()).unwrap_or_default();
            let destination =
                collection.map(|folder| folder.join(name)).or(output.map(Path::to_owned));
            let job =
                Job { kind: Kind::Named, source: source.clone(), resolved_source, destination };
            if source.is_dir() { walk(&job, nested.as_deref(), &mut jobs)? } else { jobs.push(job) }
        }
        if output.is_none() {
            let mut seen = HashSet::new();
            jobs.retain(|job| seen.insert(job.resolved_source.clone()));
        }
        check_destinations(&jobs)?;
        Ok(Self { jobs, collection: collection.map(Path::to_owned), nested })
    }

    fn folders(&self) -> impl DoubleEndedIterator<Item = (&Path, &Path)> {
        let folders = self.jobs.iter().filter(|job| matches!(job.kind, Kind::Folder));
        folders.filter_map(|job| Some((job.source.as_path(), job.destination.as_deref()?)))
    }

    pub fn create_folders(&self) -> Result<()> {
        let create = |folder: &Path| {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))
        };
        self.collection.as_deref().map_or(Ok(()), create)?;
        if let Some(output) = &self.nested {
            create(output)?;
            mirror::mark(output)?;
        }
        for (source, folder) in self.folders() {
            create(folder)?;
            // While it is being filled it is writable, and as private as its source.
            #[cfg(unix)]
            if let Ok(metadata) = source.metadata() {
                use std::os::unix::fs::PermissionsExt;
                let mode = metadata.permissions().mode() | 0o700;
                let _ = fs::set_permissions(folder, fs::Permissions::from_mode(mode));
            }
        }
        Ok(())
    }

    /// Clears away what a killed run has left in the folders that this one writes to.
    pub fn remove_leftovers(&self) {
        let folder_of = |job: &Job| {
            let written = job.destination.as_ref().unwrap_or(&job.resolved_source);
            match job.kind {
                Kind::Folder => Some(written.clone()),
                Kind::Named => Some(resolve(written).ok()?.parent()?.to_owned()),
                _ => None,
            }
        };
        let folders: HashSet<_> = self.jobs.iter().filter_map(folder_of).collect();
        folders.iter().for_each(|folder| remove_temporaries(folder));
    }

    /// Comes last, since a folder may be read-only.
    pub fn copy_folder_modes(&self) -> Result<()> {
        self.folders().rev().try_for_each(|(source, folder)| {
            fs::set_permissions(folder, source.metadata()?.permissions())
                .with_context(|| format!("cannot set the mode of {}", folder.display()))
        })
    }
}

fn names_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

fn walk(root: &Job, skipped: Option<&Path>, jobs: &mut Vec<Job>) -> Result<()> {
    let destination = root.destination.as_deref().map(resolve).transpose()?;
    let skipped = skipped.and_then(|it| it.strip_prefix(&root.resolved_source).ok());
    let skipped = skipped.map(|inside| root.source.join(inside));
    let entries = WalkDir::new(&root.source).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| Some(entry.path()) != skipped.as_deref()) {
        let (kind, source) = match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_temporary(entry.path()) => continue,
            Ok(entry) => {
                let kind = match entry.file_type() {
                    found if found.is_dir() || entry.depth() == 0 => Kind::Folder,
                    found if found.is_symlink() => {
                        mirror::link_text(entry.path(), entry.depth(), &root.resolved_source)
                            .map_or_else(|error| Kind::Unreadable(error.to_string()), Kind::Link)
                    }
                    found if found.is_file() => Kind::Found,
                    _ => Kind::Special,
                };
                (kind, entry.into_path())
            }
            Err(error) => {
                let reason = error.io_error().map_or(error.to_string(), ToString::to_string);
                let source = error.path().unwrap_or(&root.source).to_owned();
                let (kind, resolved_source) = (Kind::Unreadable(reason), source.join("*"));
                jobs.push(Job { kind, source, resolved_source, destination: None });
                continue;
            }
        };
        let inside = source.strip_prefix(&root.source)?;
        let below = |root: &PathBuf| root.iter().chain(inside).collect::<PathBuf>();
        let (resolved_source, destination) =
            (below(&root.resolved_source), destination.as_ref().map(below));
        jobs.push(Job { kind, source, resolved_source, destination });
    }
    Ok(())
}

/// No output may take the place of an input or of another output.
fn check_destinations(jobs: &[Job]) -> Result<()> {
    let sources: HashMap<_, _> = jobs.iter().map(|job| (&job.resolved_source, job)).collect();
    let mut taken = HashMap::new();
    for job in jobs {
        let Some(destination) = &job.destination else { continue };
        let resolved = match job.kind {
            Kind::Named => resolve(destination)?,
            _ => destination.clone(),
        };
        let (source, destination) = (job.source.display(), destination.display());
        match sources.get(&resolved) {
            Some(input) if input.resolved_source == job.resolved_source => {
                bail!("{source} is both input and output: use --in-place to replace it")
            }
            Some(input) if !matches!((&job.kind, &input.kind), (Kind::Folder, Kind::Folder)) => {
                bail!("the output for {source} would replace the input {}", input.source.display())
            }
            _ => {}
        }
        if matches!(job.kind, Kind::Folder) {
            // A link here would send the folder's files somewhere that has not been checked.
            let is_free = resolved.symlink_metadata().ok().is_none_or(|found| found.is_dir());
            ensure!(is_free, "{source} is a folder, but {destination} exists and is not one");
        }
        if let Some(other) = taken.insert(resolved, &job.source) {
            bail!("{} and {source} would both be written to {destination}", other.display());
        }
    }
    Ok(())
}
