//! Reads the code objects of a file, one at a time.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use gfxpatch_object::Error;
use gfxpatch_targets::Target;

use super::format::{self, Content, Member};
use super::limits::Allowance;

/// Every code object in a file, in the file's order. A part that cannot be read gives a failure,
/// and the walk goes on. A file with no GPU code gives nothing.
///
/// `file` may be a slice, or something that owns its bytes, such as a memory map. Compressed parts
/// are unpacked as they are reached, and freed with the last of their objects.
pub fn objects<'a>(file: impl AsRef<[u8]> + Send + Sync + 'a) -> Objects<'a> {
    let bytes = Bytes::whole(Arc::new(file));
    let allowance = Allowance::for_file(bytes.len());
    let members = vec![Member::new("", 0..bytes.len())].into_iter();
    let levels = vec![Level { bytes, place: String::new(), members }];
    Objects { levels, allowance, unpacked: Arc::default() }
}

/// The first code object in a file for the GPU of this name.
pub fn find<'a>(
    file: impl AsRef<[u8]> + Send + Sync + 'a,
    processor: &str,
) -> Result<Option<Object<'a>>, Failure> {
    let ends_search = |found: &Result<Object, _>| {
        found.as_ref().ok().is_none_or(|object| object.processor.eq_ignore_ascii_case(processor))
    };
    objects(file).find(ends_search).transpose()
}

/// A code object in a file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Object<'a> {
    /// Where it lies, such as `bundle-3/ID`. It is empty if the file is the object. Like the next
    /// field it is text from the input, so escape it before it reaches a terminal.
    pub place: String,
    /// The name of its GPU, whether or not a spec describes it.
    pub processor: String,
    /// Its target, or else the ELF machine number that no spec has.
    pub target: Result<&'static Target, u8>,
    /// The ELF file, of which only the header has been read.
    pub bytes: Bytes<'a>,
}

/// A part of a file that cannot be read or rewritten.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}{error}", place.escape_debug(), if place.is_empty() { "" } else { ": " })]
#[non_exhaustive]
pub struct Failure {
    /// As in [`Object::place`].
    pub place: String,
    /// Why.
    pub error: Error,
}

impl Failure {
    #[doc(hidden)]
    pub fn new(place: String, error: Error) -> Self {
        Self { place, error }
    }
}

/// A slice that keeps alive the file or the unpacked data in which it lies.
#[derive(Clone)]
pub struct Bytes<'a> {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync + 'a>,
    range: Range<usize>,
}

impl<'a> Bytes<'a> {
    fn whole(owner: Arc<dyn AsRef<[u8]> + Send + Sync + 'a>) -> Self {
        Self { range: 0..(*owner).as_ref().len(), owner }
    }

    fn part(&self, range: &Range<usize>) -> Self {
        let range = self.range.start + range.start..self.range.start + range.end;
        Self { owner: self.owner.clone(), range }
    }
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl fmt::Debug for Bytes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

/// The iterator of [`objects`].
pub struct Objects<'a> {
    /// The containers that are open, outermost first.
    levels: Vec<Level<'a>>,
    allowance: Allowance,
    /// The latest unpacked data. Once its objects are dropped, the memory serves the next.
    unpacked: Arc<Vec<u8>>,
}

struct Level<'a> {
    bytes: Bytes<'a>,
    place: String,
    members: std::vec::IntoIter<Member>,
}

impl<'a> Objects<'a> {
    fn open(
        &mut self,
        mut bytes: Bytes<'a>,
        member: &Member,
        place: &str,
    ) -> Result<Option<Object<'a>>, Error> {
        if let Some(packing) = member.packing {
            let mut content =
                Arc::into_inner(std::mem::take(&mut self.unpacked)).unwrap_or_default();
            member.unpack(packing, &bytes, &self.allowance, &mut content)?;
            self.unpacked = Arc::new(content);
            bytes = Bytes::whole(self.unpacked.clone());
        }
        let place = place.to_owned();
        match format::open(&bytes, member, &self.allowance)? {
            Content::Object { processor, target } => {
                return Ok(Some(Object { place, processor, target, bytes }));
            }
            Content::Container(container) => {
                self.allowance.enter(self.levels.len() - 1, container.members.len())?;
                self.levels.push(Level { bytes, place, members: container.members.into_iter() });
            }
            Content::Other => {
                if member.processor.as_deref().and_then(Target::named).is_some() {
                    return Err(format::not_machine_code());
                }
            }
        }
        Ok(None)
    }
}

impl<'a> Iterator for Objects<'a> {
    type Item = Result<Object<'a>, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let level = self.levels.last_mut()?;
            let Some(member) = level.members.next() else {
                self.levels.pop();
                continue;
            };
            let (bytes, place) = (level.bytes.part(&member.range), member.place_in(&level.place));
            if let Some(found) = self.open(bytes, &member, &place).transpose() {
                return Some(found.map_err(|error| Failure { place, error }));
            }
        }
    }
}
