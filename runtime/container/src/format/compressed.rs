//! clang's compressed bundle: a header of one of three versions, and one stream.

use std::ops::Range;

use gfxpatch_object::Error;

use super::{Container, Layout, Member, Replacements, cut_short, number};
use crate::limits::Allowance;
use crate::packing::{Codec, Packing};
use crate::pieces::{Edit, set_field};
use crate::streams;

pub const MAGIC: &[u8] = gfxpatch_object::magic::COMPRESSED_BUNDLE;
const SIZES: usize = 8;
const HASH_SIZE: usize = 8;

/// After the magic, the version and the method come the total size, the content's size and its hash.
pub struct Header {
    /// The width of each size. The first version has no total.
    total_width: usize,
    size_width: usize,
    codec: Codec,
    stream: Range<usize>,
}

impl Header {
    fn read(bytes: &[u8]) -> Result<Self, Error> {
        let field = |at| number(bytes, at, 2).ok_or_else(cut);
        let unknown = |what, value| {
            Error::BadContainer(format!("a compressed bundle has the unknown {what} {value}"))
        };
        let (total_width, size_width) = match field(4)? {
            1 => (0, 4),
            2 => (4, 4),
            3 => (8, 8),
            other => return Err(unknown("version", other)),
        };
        let codec = match field(6)? {
            0 => Codec::Zlib,
            1 => Codec::Zstd,
            other => return Err(unknown("method", other)),
        };
        let start = SIZES + total_width + size_width + HASH_SIZE;
        Ok(Self { total_width, size_width, codec, stream: start..start })
    }

    pub fn edits<'a>(&self, new: Replacements<'a>) -> Result<Vec<Edit<'a>>, Error> {
        let (mut edits, start) = (Vec::new(), self.stream.start);
        for new in new.into_iter().flatten() {
            if self.total_width > 0 {
                edits.push(set_field(SIZES, self.total_width, start + new.stored.len())?);
            }
            edits.push(set_field(SIZES + self.total_width, self.size_width, new.size)?);
            edits.push((start - HASH_SIZE..start, new.md5[..HASH_SIZE].to_vec().into()));
            edits.push((self.stream.clone(), new.stored));
        }
        Ok(edits)
    }
}

fn cut() -> Error {
    cut_short("a compressed bundle")
}

/// Whether the magic is followed by a header and the start of its stream, as no mere string is.
pub fn is_plausible(bytes: &[u8]) -> bool {
    Header::read(bytes).is_ok_and(|header| {
        bytes.get(header.stream.start..).and_then(Codec::of) == Some(header.codec)
    })
}

/// The bundle with which `bytes` start, and its length.
pub fn open(bytes: &[u8], allowance: &Allowance) -> Result<(Container, usize), Error> {
    let mut header = Header::read(bytes)?;
    let (start, codec) = (header.stream.start, header.codec);
    let rest = bytes.get(start..).ok_or_else(cut)?;
    let size = number(bytes, SIZES + header.total_width, header.size_width).ok_or_else(cut)?;
    let end = if header.total_width == 0 {
        // Only unpacking finds the end of a zlib stream.
        allowance.unpack(if codec == Codec::Zlib { size } else { 0 })?;
        start + streams::length(codec, rest, size)?
    } else {
        let total = number(bytes, SIZES, header.total_width);
        total.filter(|total| (start as u64..=bytes.len() as u64).contains(total)).ok_or_else(cut)?
            as usize
    };
    header.stream.end = end;
    let packing = Some(Packing { codec, size: Some(size) });
    let members = vec![Member { packing, ..Member::new("", start..end) }];
    Ok((Container { members, layout: Layout::Compressed(header) }, end))
}
