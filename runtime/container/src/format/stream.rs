//! A gzip or zstd file. It is unpacked only if some part starts like a file that can hold GPU code.

use gfxpatch_object::Error;
use memchr::memmem::find_iter;

use super::{GZIP_MAGIC, Member, WINDOWS_MAGIC, ZSTD_MAGIC, magic};
use crate::packing::{Codec, Packing};
use crate::streams;

pub const KIND: &str = "a compressed file";

/// The content, unless it is not worth unpacking.
pub fn member(codec: Codec, bytes: &[u8]) -> Result<Option<Member>, Error> {
    let is_searched = !is_worth_unpacking(codec, bytes)?;
    let packing = Some(Packing { codec, size: None });
    let content = Member { packing, is_searched, ..Member::new("", 0..bytes.len()) };
    Ok((!is_searched || has_later_file(codec, bytes)).then_some(content))
}

/// Whether the content of a stream starts like something that can hold GPU code.
pub fn is_worth_unpacking(codec: Codec, stream: &[u8]) -> Result<bool, Error> {
    Ok(magic(&streams::probe(codec, stream)?).is_some())
}

/// The same for a later gzip member or zstd frame. To search for those is far cheaper than to
/// unpack what comes before them, and a match by chance is no readable stream.
fn has_later_file(codec: Codec, bytes: &[u8]) -> bool {
    let part_magic = if codec == Codec::Gzip { GZIP_MAGIC } else { ZSTD_MAGIC };
    let mut starts = find_iter(bytes, part_magic).peekable();
    while let Some(start) = starts.next() {
        let part = &bytes[start..starts.peek().copied().unwrap_or(bytes.len())];
        let content = streams::probe(codec, part).unwrap_or_default();
        // Among the many parts of a large file, some start with these two letters.
        if magic(&content).is_some() && !content.starts_with(WINDOWS_MAGIC) {
            return true;
        }
    }
    false
}
