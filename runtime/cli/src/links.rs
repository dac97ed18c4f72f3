//! Symbolic links that lead out of an input folder, and the files behind them.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use crate::output::{is_temporary, resolve};

/// Files and folders that are dealt with already, each with the path that stands for it afterwards.
/// All paths are [resolved](resolve).
#[derive(Clone, Default)]
pub struct Places(HashMap<PathBuf, PathBuf>);

impl Places {
    /// The first place that a path is given stays.
    pub fn add(&mut self, real: PathBuf, place: PathBuf) {
        self.0.entry(real).or_insert(place);
    }

    /// The place of a path, if that is among them or inside one.
    pub fn of(&self, real: &Path) -> Option<PathBuf> {
        real.ancestors().find_map(|root| moved(real, root, self.0.get(root)?))
    }

    /// Whether one of them lies inside this folder.
    pub fn has_any_in(&self, folder: &Path) -> bool {
        self.0.keys().any(|real| real.starts_with(folder))
    }
}

/// Where a link leads.
pub struct Link {
    /// As it is stored.
    pub text: PathBuf,
    /// The name that the text gives, which may be another link. Its folder is resolved.
    pub next: PathBuf,
    /// The end of the chain.
    pub target: PathBuf,
    /// Whether that is a file or a folder. Otherwise it is a device, missing, or a loop.
    pub has_content: bool,
}

impl Link {
    /// Reads the link at `path`.
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = fs::read_link(path)?;
        let named = path.parent().unwrap_or(path).join(&text);
        let has_content = match path.metadata() {
            Ok(found) => found.is_file() || found.is_dir(),
            Err(error) if leads_nowhere(&error) => false,
            Err(error) => return Err(error),
        };
        Ok(Self { text, next: locate(&named)?, target: resolve(&named)?, has_content })
    }

    /// Whether it ends at a file or folder outside these places.
    pub fn leaves(&self, places: &Places) -> bool {
        self.has_content && places.of(&self.target).is_none()
    }

    /// What it should point at afterwards, if it leads to one of these places or through a link there.
    pub fn place_in(&self, places: &Places) -> Option<PathBuf> {
        places.of(&self.next).or_else(|| places.of(&self.target))
    }
}

fn leads_nowhere(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    #[cfg(unix)]
    if error.raw_os_error() == Some(libc::ELOOP) {
        return true;
    }
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// Like [`resolve`], but a link at the very end is not followed.
pub fn locate(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Ok(resolve(folder)?.join(name)),
        None => resolve(&path),
    }
}

/// Where `path` lies once `from`, which is or holds it, has moved to `to`.
pub fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

/// The relative text that makes the link at `link` lead to `target`.
pub fn text_between(link: &Path, target: &Path) -> PathBuf {
    let folder = link.parent().unwrap_or(link);
    let shared = folder.iter().zip(target).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    let text: PathBuf = up.chain(target.components().skip(shared)).collect();
    if text.as_os_str().is_empty() { ".".into() } else { text }
}

/// Something that lies behind a link.
pub struct Entry {
    /// The path by which it is reached through the link.
    pub path: PathBuf,
    /// Where it really lies.
    pub real: PathBuf,
    /// Where it lies in a copy that takes the link's place.
    pub place: PathBuf,
    /// What it is.
    pub kind: Kind,
}

/// What an [`Entry`] is.
pub enum Kind {
    /// A file, or a link to one that is dealt with nowhere else.
    File,
    /// The same for a folder. Its content follows.
    Folder,
    /// Any other link, or a folder that is dealt with elsewhere, with the text of its copy.
    Link(PathBuf),
    /// A device, pipe or socket.
    Special,
    /// With the cause.
    Unreadable(String),
}

/// Walks all that a link leads to, by name and through further links. No folder is entered twice.
pub struct Behind {
    places: Places,
    pending: Vec<Entry>,
}

impl Behind {
    /// `link` ends at `target`, and a copy of that would lie at `place`. `places` are left out.
    pub fn new(link: &Path, target: &Path, place: &Path, places: &Places) -> Self {
        let [path, real, place] = [link, target, place].map(Path::to_owned);
        let pending = vec![Entry { path, real, place, kind: Kind::File }];
        Self { places: places.clone(), pending }
    }

    fn open(&mut self, entry: &mut Entry) -> io::Result<Kind> {
        let mut found = entry.real.symlink_metadata()?;
        if found.is_symlink() {
            let link = Link::read(&entry.real)?;
            if let Some(place) = link.place_in(&self.places) {
                return Ok(Kind::Link(text_between(&entry.place, &place)));
            } else if !link.has_content {
                return Ok(Kind::Link(link.target));
            }
            (found, entry.real) = (link.target.metadata()?, link.target);
        } else if let Some(place) = self.places.0.get(&entry.real) {
            return Ok(Kind::Link(text_between(&entry.place, place)));
        }
        if !found.is_dir() {
            return Ok(if found.is_file() { Kind::File } else { Kind::Special });
        }
        self.places.add(entry.real.clone(), entry.place.clone());
        let names = entry.real.read_dir()?.map(|it| Ok(it?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| !is_temporary(name.as_ref()));
        names.sort();
        self.pending.extend(names.iter().rev().map(|name| {
            let [path, real, place] =
                [&entry.path, &entry.real, &entry.place].map(|folder| folder.join(name));
            Entry { path, real, place, kind: Kind::File }
        }));
        Ok(Kind::Folder)
    }
}

impl Iterator for Behind {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let mut entry = self.pending.pop()?;
        let kind = self.open(&mut entry);
        Some(Entry { kind: kind.unwrap_or_else(|it| Kind::Unreadable(it.to_string())), ..entry })
    }
}

impl Entry {
    /// Whether it is worth opening. The kernel's own files state no size, and a read of one may block.
    pub fn may_hold_code(&self) -> bool {
        matches!(self.kind, Kind::File) && !self.real.metadata().is_ok_and(|it| it.len() == 0)
    }
}
