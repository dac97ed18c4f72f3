//! Writes files atomically: a name holds the old content or the new, never a part of either.
//!
//! Each write goes to a temporary file that is then renamed, so other hard links keep the old bytes.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use gfxpatch::Output;
use gfxpatch::container::Pieces;
use tempfile::{Builder, NamedTempFile};

const TEMPORARY_PREFIX: &str = ".gfxpatch-";
const TEMPORARY_SUFFIX: &str = ".partial";
const RANDOM_LETTERS: usize = 6;

/// What can be written to a file.
pub trait Content {
    /// Writes all of it.
    fn write_to(&self, file: &mut File) -> io::Result<()>;
}

impl<T: AsRef<[u8]> + ?Sized> Content for T {
    fn write_to(&self, file: &mut File) -> io::Result<()> {
        file.write_all(self.as_ref())
    }
}

/// A rewritten container.
pub struct Assembled<'a>(pub Pieces<'a>);

impl Content for Assembled<'_> {
    fn write_to(&self, file: &mut File) -> io::Result<()> {
        self.0.write_to(file)
    }
}

/// A rewritten object.
pub struct Streamed<'a>(pub &'a Output<'a>);

impl Content for Streamed<'_> {
    fn write_to(&self, file: &mut File) -> io::Result<()> {
        self.0.write_to(file)
    }
}

/// Whether this is the name of an unfinished output, such as a killed run leaves behind.
pub fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.and_then(|name| name.strip_prefix(TEMPORARY_PREFIX)?.strip_suffix(TEMPORARY_SUFFIX))
        .is_some_and(|it| {
            it.len() == RANDOM_LETTERS && it.bytes().all(|byte| byte.is_ascii_alphanumeric())
        })
}

/// Removes the unfinished outputs in a folder, as far as it may, unless another run is writing one.
pub fn remove_temporaries(folder: &Path) {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let found = Vec::from_iter(paths.filter(|path| is_temporary(path)));
    let lock = found.first().and_then(|_| File::open(folder).ok());
    if !lock.as_ref().is_some_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock))) {
        found.iter().for_each(|path| _ = remove(path));
    }
}

/// Keeps other runs from removing the temporaries beside `path`, where the system has such locks.
/// A run that already holds the lock has listed what it will remove, so there is no need to wait.
fn lock_folder_of(path: &Path) -> Option<File> {
    File::open(folder(path)).ok().filter(|folder| folder.try_lock_shared().is_ok())
}

/// Removes a file, a link, or a folder with all that is in it. It follows no link.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// A free temporary name beside `path`, for a folder that is to take its place.
pub fn temporary_name_beside(path: &Path) -> io::Result<PathBuf> {
    let is_free = |at: &Path| match at.symlink_metadata() {
        Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
        Err(_) => Ok(()),
    };
    Ok(temporary_names().make_in(folder(path), is_free)?.path().to_owned())
}

/// Puts a folder in the place of a link, in one step where the system can.
pub fn replace_link(link: &Path, folder: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, folder, CWD, link, RenameFlags::EXCHANGE).is_ok() {
            return fs::remove_file(folder);
        }
    }
    fs::remove_file(link)?;
    fs::rename(folder, link)
}

fn temporary_names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(TEMPORARY_PREFIX).rand_bytes(RANDOM_LETTERS).suffix(TEMPORARY_SUFFIX);
    builder
}

/// The absolute path of a file that need not exist, with no link and no `..` in it.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == std::path::Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

/// Writes to a path that the user gave: through a link, or straight into a device or a pipe.
pub fn write_named(
    path: &Path,
    bytes: &(impl Content + ?Sized),
    like: &Metadata,
) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return bytes.write_to(&mut File::options().write(true).open(path)?);
    }
    write(&resolve(path)?, bytes, like)
}

/// Writes a file with the mode of `like`.
pub fn write(path: &Path, bytes: &(impl Content + ?Sized), like: &Metadata) -> io::Result<()> {
    let _lock = lock_folder_of(path);
    let mut temporary = temporary_beside(path)?;
    bytes.write_to(temporary.as_file_mut())?;
    publish(temporary, path, like)
}

/// Writes a file that stands for no other, with the mode that new files get.
pub fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let _lock = lock_folder_of(path);
    let mut temporary = temporary_names().make_in(folder(path), |at| File::create_new(at))?;
    temporary.write_all(bytes)?;
    Ok(temporary.persist(path).map(drop)?)
}

/// Replaces the only copy of a file, so the new bytes reach the disk before the old ones go.
pub fn replace(path: &Path, bytes: &(impl Content + ?Sized), old: &Metadata) -> io::Result<()> {
    let path = &resolve(path)?;
    let _lock = lock_folder_of(path);
    let mut temporary = temporary_beside(path)?;
    bytes.write_to(temporary.as_file_mut())?;
    temporary.as_file().sync_data()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root can give a file away, and only a member can give it to a group.
        let _ = fchown(temporary.as_file(), None, Some(old.gid()));
        let _ = fchown(temporary.as_file(), Some(old.uid()), None);
        // A change of owner clears file capabilities, so this comes after it.
        copy_attributes(path, temporary.path())?;
    }
    publish(temporary, path, old)
}

/// Copies the extended attributes, which include access lists. A file system may have none.
#[cfg(unix)]
fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    for name in xattr::list(from).into_iter().flatten() {
        if let Some(value) = xattr::get(from, &name)?
            && xattr::get(to, &name)?.as_ref() != Some(&value)
        {
            xattr::set(to, &name, &value).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot keep its attribute {name:?}: {error}"))
            })?;
        }
    }
    Ok(())
}

/// Copies a file, inside the kernel where it can.
pub fn copy(from: &Path, path: &Path) -> io::Result<()> {
    let _lock = lock_folder_of(path);
    let (mut source, mut temporary) = (File::open(from)?, temporary_beside(path)?);
    io::copy(&mut source, temporary.as_file_mut())?;
    publish(temporary, path, &source.metadata()?)
}

/// Makes a symbolic link with this text.
pub fn link(text: &Path, path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    let _lock = lock_folder_of(path);
    let link = temporary_names().make_in(folder(path), |at| symlink(text, at))?;
    Ok(link.persist(path)?)
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Unlike `tempfile_in`, this keeps the random name out of error messages.
    temporary_names().make_in(folder(path), |at| options.open(at))
}

fn publish(temporary: NamedTempFile, path: &Path, like: &Metadata) -> io::Result<()> {
    let permissions = like.permissions();
    #[cfg(unix)]
    let permissions = {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};
        // A set-ID bit must not come to stand for another user or group.
        let new = temporary.as_file().metadata()?;
        let keeps_owner = (new.uid(), new.gid()) == (like.uid(), like.gid());
        fs::Permissions::from_mode(permissions.mode() & if keeps_owner { 0o7777 } else { 0o1777 })
    };
    temporary.as_file().set_permissions(permissions)?;
    temporary.persist(path)?;
    Ok(())
}
