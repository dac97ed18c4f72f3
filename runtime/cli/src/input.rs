//! Reads input files.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;

use gfxpatch::{Error, Target};
use memmap2::Mmap;

/// Up to this size, reading a file costs less than mapping it.
const SMALL: u64 = 1 << 16;

/// An open file. A large one is mapped, so only the parts that are looked at are read.
pub struct Input {
    /// Its mode and owner.
    pub metadata: Metadata,
    content: Content,
}

enum Content {
    Mapped(Mmap),
    Read(Vec<u8>),
}

impl Input {
    /// Opens a file or a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        #[cfg(unix)]
        if !metadata.is_file() && !std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type()) {
            return Err(io::Error::other("it is neither a file nor a pipe"));
        }
        // SAFETY: the mapping is only read, and we replace files by renaming, never by writing to
        // them. Like a linker, we rely on no other program changing an input during the run.
        #[allow(unsafe_code)]
        let mapped =
            (metadata.is_file() && metadata.len() > SMALL).then(|| unsafe { Mmap::map(&file) });
        let content = match mapped {
            Some(Ok(mapped)) => Content::Mapped(mapped),
            _ => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                Content::Read(bytes)
            }
        };
        Ok(Self { metadata, content })
    }

    /// The bytes, for a look at a few of them.
    pub fn peek(&self) -> &[u8] {
        match &self.content {
            Content::Mapped(mapped) => mapped,
            Content::Read(bytes) => bytes,
        }
    }

    /// The bytes, for a pass over all of them.
    pub fn load(&self) -> &[u8] {
        // One call costs less than a fault for every few pages. Old kernels lack it, harmlessly.
        // A large file is left to the faults, which all threads share.
        #[cfg(target_os = "linux")]
        if let Content::Mapped(mapped) = &self.content
            && mapped.len() < 64 << 20
        {
            let _ = mapped.advise(memmap2::Advice::PopulateRead);
        }
        self.peek()
    }
}

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        self.peek()
    }
}

/// The error for a named file in which no GPU code was found.
pub fn without_code(bytes: &[u8]) -> Error {
    match Target::of(bytes) {
        Err(error @ Error::NotACodeObject(_)) => error,
        _ => Error::NotACodeObject("it holds no GPU code".into()),
    }
}

/// A file's name, followed by a place in it if there is one.
pub fn path_of(file: &Path, place: &str) -> String {
    format!("{}{}{place}", file.display(), if place.is_empty() { "" } else { ":" })
}
