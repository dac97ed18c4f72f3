//! Lists the files to work on and where each goes. Conflicts are found before anything is written.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gfxpatch_cli::links::{Link, Places, locate, moved};
use gfxpatch_cli::output::{self, is_temporary, remove_temporaries, resolve};
use walkdir::WalkDir;

use super::outward::{Judge, Unfixed, copy_jobs};
use super::{Destination, mirror};

pub enum Kind {
    /// A file on the command line, which must hold GPU code.
    Named,
    /// A file in a folder.
    Found,
    /// With the text of its copy.
    Link(PathBuf),
    /// A link that leads out of the inputs, to code that needs fixing.
    Unfixed(Unfixed),
    Folder,
    /// A device, pipe or socket in a folder.
    Special,
    Unreadable(String),
}

pub struct Job {
    pub kind: Kind,
    /// As the user would write it.
    pub source: PathBuf,
    pub resolved_source: PathBuf,
    pub destination: Option<PathBuf>,
}

pub struct Plan {
    /// In the order of the command line, and by name inside a folder.
    pub jobs: Vec<Job>,
    /// The folder that receives the inputs under their own names, if there is one.
    collection: Option<PathBuf>,
    /// The output, if it lies inside an input and is no part of it.
    nested: Option<PathBuf>,
    /// The links that give way to a folder, each with the jobs that fill it under a temporary name.
    replaced: Vec<(PathBuf, Range<usize>)>,
}

impl Plan {
    pub fn new(inputs: &[PathBuf], destination: &Destination, judge: &Judge) -> Result<Self> {
        let output = destination.output.as_deref();
        let collection = output.filter(|output| match inputs {
            [only] => !only.is_dir() && names_folder(output),
            _ => true,
        });
        let nested = output.and_then(|it| mirror::nested(inputs, it));
        let (mut roots, mut places) = (Vec::new(), Places::default());
        for source in inputs {
            // A named link is followed, unless that means to write through it and links are replaced.
            let is_link =
                judge.follows && output.is_none() && source.is_symlink() && source.is_file();
            let resolved_source = if is_link { locate(source) } else { resolve(source) }
                .with_context(|| source.display().to_string())?;
            let name = source.file_name().or(resolved_source.file_name()).unwrap_or_default();
            let destination =
                collection.map(|folder| folder.join(name)).or(output.map(Path::to_owned));
            let place = destination.as_deref().map_or(Ok(resolved_source.clone()), resolve)?;
            places.add(resolved_source.clone(), place);
            let root =
                Job { kind: Kind::Named, source: source.clone(), resolved_source, destination };
            roots.push((root, is_link));
        }
        let mut found = Vec::new();
        for (root, is_link) in roots {
            if root.source.is_dir() {
                walk(&root, nested.as_deref(), &places, &mut found)?;
            } else {
                let link = is_link.then(|| Link::read(&root.source)).transpose()?;
                found.push((root, link));
            }
        }
        if output.is_none() {
            let mut seen = HashSet::new();
            found.retain(|(job, _)| seen.insert(job.resolved_source.clone()));
        }
        let collection = collection.map(Path::to_owned);
        let mut plan = Self { jobs: Vec::new(), collection, nested, replaced: Vec::new() };
        plan.add(found, &places, destination, judge)?;
        check_destinations(&plan.jobs)?;
        Ok(plan)
    }

    /// Takes the jobs, and settles those of links that lead out to code which needs fixing.
    fn add(
        &mut self,
        found: Vec<(Job, Option<Link>)>,
        places: &Places,
        destination: &Destination,
        judge: &Judge,
    ) -> Result<()> {
        let links = found.iter().filter_map(|(_, link)| link.as_ref());
        let faults = judge.faults(links, places, destination.output.is_some());
        for (mut job, link) in found {
            let Some(link) = link else {
                self.jobs.push(job);
                continue;
            };
            let is_end = |path: &PathBuf| *path == link.next || *path == link.target;
            ensure!(
                !link.has_content || !job.destination.as_ref().is_some_and(is_end),
                "the output for {} would replace what this link leads to",
                job.source.display()
            );
            let is_last = link.place_in(places).is_none();
            match faults.get(&link.target) {
                Some(fault) if !judge.follows => job.kind = Kind::Unfixed(fault.clone()),
                Some(_) if is_last => {
                    self.add_copy(&job, &link.target, places, destination)?;
                    continue;
                }
                // A named link that leads to another input leaves the work to that one.
                _ if matches!(job.kind, Kind::Named) && !is_last => continue,
                _ => {}
            }
            self.jobs.push(job);
        }
        Ok(())
    }

    fn add_copy(
        &mut self,
        link: &Job,
        target: &Path,
        places: &Places,
        destination: &Destination,
    ) -> Result<()> {
        let (mut places, is_dry) = (places.clone(), destination.dry_run);
        // An output behind the link must not be copied into itself.
        if let Some(output) = destination.output.as_deref().map(resolve).transpose()?
            && !target.starts_with(&output)
        {
            places.add(output.clone(), output);
        }
        let place = link.destination.as_ref().unwrap_or(&link.resolved_source);
        // A file is renamed over the link, which a folder cannot be.
        let is_staged = !is_dry && target.is_dir() && place.is_symlink();
        let written = if is_staged { output::temporary_name_beside(place)? } else { place.clone() };
        let first = self.jobs.len();
        let written = (!is_dry).then_some(&*written);
        self.jobs.extend(copy_jobs(&link.source, target, place, written, &places));
        self.replaced.extend(is_staged.then(|| (place.clone(), first..self.jobs.len())));
        Ok(())
    }

    /// Puts each finished folder in the place of its link. If a part has failed, the link stays.
    pub fn replace_links(&mut self, has_failed: impl Fn(usize) -> bool) -> Result<()> {
        for (link, indexes) in &self.replaced {
            let is_whole = !indexes.clone().any(&has_failed);
            let jobs = &mut self.jobs[indexes.clone()];
            let Some(folder) = jobs[0].destination.clone().filter(|it| it.exists()) else {
                continue;
            };
            if is_whole { output::replace_link(link, &folder) } else { output::remove(&folder) }
                .with_context(|| format!("cannot replace {}", link.display()))?;
            for job in jobs {
                let written = job.destination.take().filter(|_| is_whole);
                job.destination = written.and_then(|path| moved(&path, &folder, link));
            }
        }
        Ok(())
    }

    fn folders(&self) -> impl DoubleEndedIterator<Item = (&Path, &Path)> {
        let folders = self.jobs.iter().filter(|job| matches!(job.kind, Kind::Folder));
        folders.filter_map(|job| Some((job.resolved_source.as_path(), job.destination.as_deref()?)))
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
                Kind::Named if job.destination.is_none() => Some(written.parent()?.to_owned()),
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

/// Each job comes with its link, if it is one.
fn walk(
    root: &Job,
    skipped: Option<&Path>,
    places: &Places,
    jobs: &mut Vec<(Job, Option<Link>)>,
) -> Result<()> {
    let destination = root.destination.as_deref().map(resolve).transpose()?;
    let skipped = skipped.and_then(|it| it.strip_prefix(&root.resolved_source).ok());
    let skipped = skipped.map(|inside| root.source.join(inside));
    let entries = WalkDir::new(&root.source).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| {
        Some(entry.path()) != skipped.as_deref()
            && (entry.depth() == 0 || !is_temporary(entry.path()))
    }) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let reason = error.io_error().map_or(error.to_string(), ToString::to_string);
                let source = error.path().unwrap_or(&root.source).to_owned();
                let (kind, resolved_source) = (Kind::Unreadable(reason), source.join("*"));
                jobs.push((Job { kind, source, resolved_source, destination: None }, None));
                continue;
            }
        };
        let inside = entry.path().strip_prefix(&root.source)?;
        let below = |root: &PathBuf| root.iter().chain(inside).collect::<PathBuf>();
        let (resolved_source, destination) =
            (below(&root.resolved_source), destination.as_ref().map(below));
        let (kind, link) = match entry.file_type() {
            found if found.is_dir() || entry.depth() == 0 => (Kind::Folder, None),
            found if found.is_symlink() => match Link::read(entry.path()) {
                Ok(link) => {
                    let (root, place) =
                        (&root.resolved_source, destination.as_ref().unwrap_or(&resolved_source));
                    (
                        Kind::Link(mirror::link_text(&link, entry.depth(), root, place, places)),
                        Some(link),
                    )
                }
                Err(error) => (Kind::Unreadable(error.to_string()), None),
            },
            found if found.is_file() => (Kind::Found, None),
            _ => (Kind::Special, None),
        };
        jobs.push((Job { kind, source: entry.into_path(), resolved_source, destination }, link));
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
