//! LLVM's offload binary: a header, entries that describe images, strings, and the images.
//!
//! From version 3 on, all that follows the header may be one compressed stream.

use gfxpatch_object::Error;

use super::{
    Container, Layout, Member, Replacements, Spacing, cut_short, is_zero, name_from, number,
    range_in, without_features,
};
use crate::limits::{Allowance, check_count};
use crate::packing::{Codec, Packing};
use crate::pieces::{Edit, Pieces, set_field};
use crate::streams;

pub const MAGIC: &[u8] = gfxpatch_object::magic::OFFLOAD_BINARY;
pub const ALIGNMENT: usize = 8;

const VERSION: usize = 4;
const TOTAL_SIZE: usize = 8;
const ENTRIES: usize = 16;
const ENTRY_COUNT: usize = 24;
/// From version 3 on: the total size once it is unpacked, header included, or 0 if it is not packed.
const UNPACKED_SIZE: usize = 32;
const SHORT_HEADER: usize = 32;
const LONG_HEADER: usize = 40;
const ENTRY_SIZE: usize = 40;
/// In an entry: the offset and count of its strings, then the offset and size of its image.
const STRINGS: usize = 8;
const IMAGE: usize = 24;
/// Entries have two strings or so.
const MOST_STRINGS: u64 = 64;

pub struct Table {
    /// Where each member's entry lies.
    entries: Vec<usize>,
    /// The offset of the last table or string.
    last_reference: u64,
    length: usize,
}

fn cut() -> Error {
    cut_short("an offload binary")
}

/// The binary with which `bytes` start, and its length.
pub fn open(bytes: &[u8]) -> Result<(Container, usize), Error> {
    let version = number(bytes, VERSION, 4).ok_or_else(cut)?;
    let (header_size, record_size) = match version {
        1 => (SHORT_HEADER, 16),
        2 => (SHORT_HEADER, 24),
        3 => (LONG_HEADER, 24),
        other => {
            let fault = format!("an offload binary has the unknown version {other}");
            return Err(Error::BadContainer(fault));
        }
    };
    let total = number(bytes, TOTAL_SIZE, 8).filter(|&total| total >= header_size as u64);
    let total = total.and_then(|total| range_in(bytes, 0, total)).ok_or_else(cut)?.end;
    if let Some(size) = unpacked_size(bytes) {
        return open_packed(bytes, total, size);
    }
    let bytes = &bytes[..total];
    let field = |at| number(bytes, at, 8).ok_or_else(cut);
    let count = if version == 1 { 1 } else { field(ENTRY_COUNT)? };
    check_count(count)?;
    let entries = range_in(bytes, field(ENTRIES)?, count * ENTRY_SIZE as u64).ok_or_else(cut)?;
    let mut table = Table { entries: Vec::new(), last_reference: 0, length: bytes.len() };
    let mut members = Vec::new();
    for at in entries.step_by(ENTRY_SIZE) {
        let image = range_in(bytes, field(at + IMAGE)?, field(at + IMAGE + 8)?).ok_or_else(cut)?;
        let (first, count) = (field(at + STRINGS)?, field(at + STRINGS + 8)?.min(MOST_STRINGS));
        table.last_reference = table.last_reference.max(first).max(at as u64);
        let records = range_in(bytes, first, count * record_size).unwrap_or_default();
        let mut member = Member::new("", image);
        for record in records.step_by(record_size as usize) {
            let (key, value) = (field(record)?, field(record + 8)?);
            table.last_reference = table.last_reference.max(key).max(value);
            if text(bytes, key) == "arch" {
                member.name = text(bytes, value);
                member.processor = Some(without_features(&member.name).to_owned());
            }
        }
        if !member.range.is_empty() {
            if member.range.start < header_size {
                return Err(Error::BadContainer(
                    "an offload binary's image overlaps its header".into(),
                ));
            }
            members.push(member);
            table.entries.push(at);
        }
    }
    Ok((Container { members, layout: Layout::Offload(table) }, bytes.len()))
}

fn unpacked_size(bytes: &[u8]) -> Option<u64> {
    number(bytes, UNPACKED_SIZE, 8).filter(|&size| size > 0 && number(bytes, VERSION, 4) == Some(3))
}

/// Whether the magic is followed by a header and the start of its stream, as no mere number is.
pub fn is_plausibly_packed(bytes: &[u8]) -> bool {
    unpacked_size(bytes).is_some() && bytes.get(LONG_HEADER..).and_then(Codec::of).is_some()
}

fn open_packed(bytes: &[u8], total: usize, size: u64) -> Result<(Container, usize), Error> {
    let fault = |what| Error::BadContainer(format!("a compressed offload binary {what}"));
    let size = size.checked_sub(LONG_HEADER as u64);
    if size.is_none() || number(bytes, ENTRIES, 8) != Some(LONG_HEADER as u64) {
        return Err(fault("contradicts the size of its header"));
    }
    let codec = Codec::of(&bytes[LONG_HEADER..total]);
    let codec = codec.ok_or_else(|| fault("holds neither a zstd nor a zlib stream"))?;
    let packing = Some(Packing { codec, size });
    let members = vec![Member { packing, has_offload_header: true, ..Member::new("", 0..total) }];
    // Its total size leaves out the padding.
    let padding = bytes.get(total..total.next_multiple_of(ALIGNMENT)).filter(|it| is_zero(it));
    let length = total + padding.map_or(0, <[u8]>::len);
    Ok((Container { members, layout: Layout::PackedOffload(length) }, length))
}

fn header_with(binary: &[u8], total: usize, unpacked: usize) -> Vec<u8> {
    let [total, unpacked] = [total, unpacked].map(|size| (size as u64).to_le_bytes());
    [&binary[..TOTAL_SIZE], &total, &binary[ENTRIES..UNPACKED_SIZE], &unpacked].concat()
}

/// Replaces `content` by the plain form of a binary that [`open`] has found to be packed.
pub fn unpack(
    packing: Packing,
    stored: &[u8],
    allowance: &Allowance,
    content: &mut Vec<u8>,
) -> Result<(), Error> {
    streams::unpack(packing, &stored[LONG_HEADER..], allowance, content)?;
    let no_memory = |_| Error::Limit("there is no memory for an offload binary".into());
    content.try_reserve_exact(LONG_HEADER).map_err(no_memory)?;
    content.splice(..0, header_with(stored, LONG_HEADER + content.len(), 0));
    Ok(())
}

/// The reverse, with its padding.
pub fn pack(codec: Codec, plain: &[u8]) -> Result<Vec<u8>, Error> {
    let stream = streams::pack(codec, &plain[LONG_HEADER..])?;
    let total = LONG_HEADER + stream.len();
    let padding = vec![0; total.next_multiple_of(ALIGNMENT) - total];
    Ok([header_with(plain, total, plain.len()), stream, padding].concat())
}

fn text(bytes: &[u8], at: u64) -> String {
    let rest = usize::try_from(at).ok().and_then(|at| bytes.get(at..)).unwrap_or_default();
    name_from(rest).split('\0').next().unwrap_or_default().to_owned()
}

impl Table {
    pub fn edits<'a>(
        &self,
        bytes: &[u8],
        members: &[Member],
        new: Replacements<'a>,
    ) -> Result<Vec<Edit<'a>>, Error> {
        if members.iter().any(|member| (member.range.start as u64) < self.last_reference) {
            return Err(Error::NoRoom("an offload binary has tables behind an image".into()));
        }
        let Spacing { mut edits, ranges, shift } = Spacing::new(bytes, members, new, ALIGNMENT);
        for (at, range) in self.entries.iter().map(|entry| entry + IMAGE).zip(ranges) {
            edits.extend([set_field(at, 8, range.start)?, set_field(at + 8, 8, range.len())?]);
        }
        let length = self.length.wrapping_add_signed(shift);
        let total = length.next_multiple_of(ALIGNMENT);
        edits.push((self.length..self.length, Pieces::zeros(total - length)));
        edits.push(set_field(TOTAL_SIZE, 8, total)?);
        Ok(edits)
    }
}
