//! Decides what becomes of the links that lead out of the inputs.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gfxpatch::{Budget, Error, Rewriter};
use gfxpatch_cli::input::Input;
use gfxpatch_cli::links::{self, Behind, Entry, Link, Places};

use super::plan::{Job, Kind};

/// Why a link cannot stay as it is.
#[derive(Debug, Clone)]
pub struct Unfixed {
    /// The first file behind it that needs fixing, or of which that cannot be told.
    pub file: PathBuf,
    /// Why it cannot be told.
    pub doubt: Option<String>,
}

impl fmt::Display for Unfixed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "this link leads out of the input to {}, which ", self.file.display())?;
        match &self.doubt {
            Some(cause) => write!(formatter, "cannot be checked: {cause}"),
            None => {
                formatter.write_str("needs fixing; --follow-links puts a fixed copy in its place")
            }
        }
    }
}

impl std::error::Error for Unfixed {}

pub struct Judge<'a> {
    pub rewriter: &'a Rewriter,
    pub budget: &'a Budget,
    pub follows: bool,
}

impl Judge<'_> {
    /// What is wrong behind each target that has something wrong.
    pub fn faults<'l>(
        &self,
        links: impl Iterator<Item = &'l Link>,
        places: &Places,
        is_mirrored: bool,
    ) -> HashMap<PathBuf, Unfixed> {
        let outward = links.filter(|link| link.leaves(places));
        let targets = Vec::from_iter(BTreeSet::from_iter(outward.map(|link| &link.target)));
        let faults = self.budget.map(&targets, |target| {
            // From a mirror, a way back into the input ends at code that stays unfixed.
            let counts_inputs = is_mirrored && !places.has_any_in(target);
            let skipped = if counts_inputs { &Places::default() } else { places };
            Behind::new(target, target, target, skipped).find_map(|entry| self.fault(entry))
        });
        let pairs = targets.into_iter().zip(faults);
        pairs.filter_map(|(target, fault)| Some((target.clone(), fault?))).collect()
    }

    fn fault(&self, entry: Entry) -> Option<Unfixed> {
        let doubt = match &entry.kind {
            links::Kind::Unreadable(cause) => Some(cause.clone()),
            _ if !entry.may_hold_code() => return None,
            _ => match self.needs_fixing(&entry.real) {
                Ok(false) => return None,
                Ok(true) => None,
                Err(error) => Some(format!("{error:#}")),
            },
        };
        Some(Unfixed { file: entry.real, doubt })
    }

    fn needs_fixing(&self, file: &Path) -> Result<bool> {
        let has_site = |error: &Error| matches!(error, Error::Refused(_) | Error::Sealed(_));
        match self.rewriter.rewrite_container(Input::open(file)?.peek(), self.budget) {
            Ok(new) => Ok(new.changed),
            Err(failures) if failures.0.iter().any(|it| has_site(&it.error)) => Ok(true),
            Err(failures) => Err(failures.into()),
        }
    }
}

/// The jobs that copy all that lies behind a link into `folder`. The copy is to end up at `place`.
pub fn copy_jobs(
    link: &Path,
    target: &Path,
    place: &Path,
    folder: Option<&Path>,
    places: &Places,
) -> Vec<Job> {
    let job = |Entry { path, real, place: inside, kind }| {
        let kind = match kind {
            links::Kind::File => Kind::Found,
            links::Kind::Folder => Kind::Folder,
            links::Kind::Link(text) => Kind::Link(text),
            links::Kind::Special => Kind::Special,
            links::Kind::Unreadable(cause) => Kind::Unreadable(cause),
        };
        let destination = folder.and_then(|folder| links::moved(&inside, place, folder));
        // Of a link, nothing is read that an output could replace.
        let resolved_source = if matches!(kind, Kind::Link(_)) { real.join("*") } else { real };
        Job { kind, source: path, resolved_source, destination }
    };
    Behind::new(link, target, place, places).map(job).collect()
}
