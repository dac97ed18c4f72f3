//! Finds the code objects in files, folders and containers, for the commands that read them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, iter};

use anyhow::ensure;
use gfxpatch::{Error, Target, container};
use walkdir::WalkDir;

use crate::input::{Input, path_of, without_code};
use crate::links::{Behind, Kind, Link, Places};
use crate::output::{is_temporary, resolve};
use crate::terminal;

/// `INPUT... [--target T]`.
#[derive(clap::Args)]
pub struct Inputs {
    /// Code objects, containers, or folders to search for them
    #[arg(value_name = "INPUT", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    #[allow(missing_docs)]
    pub filter: Filter,
}

impl Inputs {
    /// The chosen objects of every input, in the order of the command line.
    pub fn objects(&self) -> impl Iterator<Item = Result<Object, Failure>> + Send {
        self.paths.iter().flat_map(|path| self.filter.objects(path))
    }
}

/// `[--target T]`, for a command that names its inputs in another way.
#[derive(clap::Args, Clone, Default)]
pub struct Filter {
    /// Take only the code for this GPU, or for these with commas between them
    #[arg(long, value_name = "T")]
    pub target: Option<String>,
    /// The GPUs of all the objects that were offered to it, in lower case.
    #[arg(skip)]
    met: Arc<Mutex<BTreeSet<String>>>,
}

impl Filter {
    /// The chosen objects of a file or folder: files by name, and a container's in its own order.
    ///
    /// A named file must hold GPU code. Other files in a folder are skipped. A link is followed only
    /// where it leaves the folder.
    pub fn objects(
        &self,
        path: &Path,
    ) -> impl Iterator<Item = Result<Object, Failure>> + Send + use<> {
        let filter = self.clone();
        let entries = WalkDir::new(path).sort_by_file_name().into_iter();
        let entries = entries.filter_entry(|it| it.depth() == 0 || !is_temporary(it.path()));
        let (root, mut places) = (path.to_owned(), Places::default());
        if let Ok(real) = resolve(path) {
            places.add(real.clone(), real);
        }
        let objects = entries.flat_map(move |entry| match entry {
            Ok(entry) if entry.depth() == 0 && !entry.path().is_dir() => {
                in_file(entry.path(), true)
            }
            Ok(entry) if entry.file_type().is_file() => in_file(entry.path(), false),
            Ok(entry) if entry.depth() > 0 && entry.file_type().is_symlink() => {
                behind(entry.path(), &places)
            }
            Ok(_) => Box::new(iter::empty()),
            Err(error) => {
                let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                unreadable(error.path().unwrap_or(&root), cause)
            }
        });
        objects.filter(move |object| object.as_ref().ok().is_none_or(|object| filter.takes(object)))
    }

    /// Whether the object is for the chosen GPU.
    pub fn takes(&self, object: &Object) -> bool {
        let mut met = self.met.lock().unwrap_or_else(PoisonError::into_inner);
        met.insert(object.processor.to_ascii_lowercase());
        self.target.is_none()
            || self.names().any(|name| name.eq_ignore_ascii_case(&object.processor))
    }

    /// For the end of a walk: fails if it took nothing, and warns of each chosen GPU that it did not
    /// meet, whose name may be mistyped.
    pub fn account(&self) -> anyhow::Result<()> {
        let met = self.met.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(!met.is_empty(), "the input holds no code object");
        let (found, absent): (Vec<_>, Vec<_>) =
            self.names().partition(|name| met.contains(&name.to_ascii_lowercase()));
        if !absent.is_empty() {
            let met = Vec::from_iter(met.iter().map(String::as_str)).join(", ");
            let message = format!("no code for {}; the input has {met}", absent.join(", "));
            ensure!(!found.is_empty(), message);
            terminal::message(format_args!("warning: {message}"));
        }
        Ok(())
    }

    /// The chosen GPUs. Without `--target` there are none.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.target.iter().flat_map(|names| names.split(',')).map(str::trim)
    }
}

/// A code object and where it was found.
pub struct Object {
    /// The file that is, or holds, the object.
    pub file: PathBuf,
    /// The file, then the place in it if it is a container. Escape it before printing.
    pub path: String,
    /// The name of its GPU, whether or not a spec describes it. Escape it before printing.
    pub processor: String,
    /// Its target, or else the ELF machine number that no spec has.
    pub target: Result<&'static Target, u8>,
    bytes: container::Bytes<'static>,
}

impl Object {
    /// The ELF file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// A file, or a part of one, that cannot be read. The walk goes on after it.
#[derive(Debug)]
pub struct Failure {
    /// As in [`Object::file`].
    pub file: PathBuf,
    /// As in [`Object::path`].
    pub path: String,
    /// Why.
    pub error: anyhow::Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {:#}", self.path, self.error)
    }
}

impl std::error::Error for Failure {}

type Objects = Box<dyn Iterator<Item = Result<Object, Failure>> + Send>;

fn unreadable(file: &Path, cause: impl fmt::Display) -> Objects {
    let error = anyhow::anyhow!("cannot read it: {cause}");
    Box::new(iter::once(Err(Failure {
        file: file.to_owned(),
        path: file.display().to_string(),
        error,
    })))
}

fn behind(path: &Path, places: &Places) -> Objects {
    match Link::read(path) {
        Ok(link) if link.has_content && link.place_in(places).is_none() => {
            let entries = Behind::new(path, &link.target, &link.target, places);
            Box::new(entries.flat_map(|entry| match &entry.kind {
                Kind::Unreadable(cause) => unreadable(&entry.path, cause),
                _ if entry.may_hold_code() => in_file(&entry.path, false),
                _ => Box::new(iter::empty()),
            }))
        }
        Ok(_) => Box::new(iter::empty()),
        Err(error) => unreadable(path, error),
    }
}

fn in_file(file: &Path, is_named: bool) -> Objects {
    let input = match Input::open(file) {
        Ok(input) => input,
        Err(error) => return unreadable(file, error),
    };
    let absence = is_named.then(|| without_code(input.peek()));
    let mut objects = container::objects(input).peekable();
    let file = file.to_owned();
    let failure = |file: &Path, place: &str, error: Error| Failure {
        file: file.to_owned(),
        path: path_of(file, place),
        error: error.into(),
    };
    if let Some(error) = absence.filter(|_| objects.peek().is_none()) {
        return Box::new(iter::once(Err(failure(&file, "", error))));
    }
    Box::new(objects.map(move |found| match found {
        Ok(container::Object { place, processor, target, bytes, .. }) => Ok(Object {
            file: file.clone(),
            path: path_of(&file, &place),
            processor,
            target,
            bytes,
        }),
        Err(container::Failure { place, error, .. }) => Err(failure(&file, &place, error)),
    }))
}
