//! ROCm's kpack archive: a header, the objects, and a table of contents in MessagePack.

use std::ops::Range;

use gfxpatch_object::{Error, Metadata};

use super::{
    Container, Layout, Member, Replacements, Spacing, name_from, number, range_in, without_features,
};
use crate::limits::check_count;
use crate::packing::{Codec, Packing};
use crate::pieces::{Edit, set_field};

pub const MAGIC: &[u8] = gfxpatch_object::magic::KPACK;
const CONTENTS_OFFSET: usize = 8;
const HEADER_SIZE: usize = 16;
/// Objects that are not compressed keep this much of their alignment.
const ALIGNMENT: usize = 64;

/// Where the numbers lie that change with the objects. The rest of the table keeps its bytes.
pub struct Index {
    contents: usize,
    /// Each `original_size`, with its member.
    sizes: Vec<(usize, Range<usize>)>,
    storage: Storage,
}

enum Storage {
    /// The `offset` and `size` of each member.
    Plain(Vec<[Range<usize>; 2]>),
    /// `zstd_size`, and its value. Each member follows its length.
    Frames(Range<usize>, usize),
}

/// Where a value of the table lies in the file, with whose start `data` begins.
fn place(data: &[u8], value: Metadata) -> Range<usize> {
    let start = value.0.as_ptr().addr() - data.as_ptr().addr();
    start..start + value.0.len()
}

pub fn open(bytes: &[u8]) -> Result<Container, Error> {
    let fault = |what: &str| Error::BadContainer(format!("a kpack archive {what}"));
    let damaged = || fault("is truncated, or its table of contents is damaged");
    match number(bytes, 4, 4).ok_or_else(damaged)? {
        1 => {}
        other => return Err(fault(&format!("has the unknown version {other}"))),
    }
    let start = number(bytes, CONTENTS_OFFSET, 8).and_then(|start| range_in(bytes, start, 0));
    let (data, table) = bytes.split_at(start.ok_or_else(damaged)?.start);
    let table = Metadata::parse(table).map_err(|_| damaged())?;
    let stored = match table.get("compression_scheme").map_or(Some("none"), Metadata::text) {
        Some("none") => blobs(data, table),
        Some("zstd-per-kernel") => frames(data, table),
        _ => return Err(fault("has an unknown compression scheme")),
    };
    let (mut members, storage) = stored.ok_or_else(damaged)?;
    if members.iter().any(|member| member.range.start < HEADER_SIZE) {
        return Err(damaged());
    }
    let sizes = describe(data, &mut members, table).ok_or_else(damaged)?;
    Ok(Container { members, layout: Layout::Kpack(Index { contents: data.len(), sizes, storage }) })
}

fn blobs(data: &[u8], table: Metadata) -> Option<(Vec<Member>, Storage)> {
    let (mut members, mut fields) = (Vec::new(), Vec::new());
    for blob in table.get("blobs")?.items() {
        let (offset, size) = (blob.get("offset")?, blob.get("size")?);
        members.push(Member::new("", range_in(data, offset.integer()?, size.integer()?)?));
        check_count(members.len() as u64).ok()?;
        fields.push([place(data, offset), place(data, size)]);
    }
    Some((members, Storage::Plain(fields)))
}

fn frames(data: &[u8], table: Metadata) -> Option<(Vec<Member>, Storage)> {
    let size = table.get("zstd_size")?;
    let all = range_in(data, table.get("zstd_offset")?.integer()?, size.integer()?)?;
    let (data, mut at, mut members) = (&data[..all.end], all.start + 4, Vec::new());
    let count = number(data, all.start, 4)?;
    check_count(count).ok()?;
    for _ in 0..count {
        let range = range_in(data, at as u64 + 4, number(data, at, 4)?)?;
        at = range.end;
        let packing = Some(Packing { codec: Codec::Zstd, size: None });
        members.push(Member { packing, ..Member::new("", range) });
    }
    Some((members, Storage::Frames(place(data, size), all.len())))
}

/// Gives each member its name, GPU and size, and finds the fields of the sizes.
fn describe(
    data: &[u8],
    members: &mut [Member],
    table: Metadata,
) -> Option<Vec<(usize, Range<usize>)>> {
    let mut sizes = Vec::new();
    for (binary, architectures) in table.get("toc")?.entries() {
        for (architecture, entry) in architectures.entries() {
            let ordinal = usize::try_from(entry.get("ordinal")?.integer()?).ok()?;
            let member = members.get_mut(ordinal)?;
            let [binary, architecture] = [binary, architecture].map(|it| name_from(it.as_bytes()));
            member.name = format!("{binary}/{architecture}");
            member.processor = Some(without_features(&architecture).to_owned());
            let Some(size) = entry.get("original_size") else { continue };
            if let Some(packing) = &mut member.packing {
                packing.size = Some(size.integer()?);
            }
            sizes.push((ordinal, place(data, size)));
        }
    }
    Some(sizes)
}

impl Index {
    pub fn edits<'a>(
        &self,
        bytes: &[u8],
        members: &[Member],
        new: Replacements<'a>,
    ) -> Result<Vec<Edit<'a>>, Error> {
        let sizes = self.sizes.iter();
        let mut edits: Vec<_> = sizes
            .filter_map(|(member, field)| Some(set_integer(field, new[*member].as_ref()?.size)))
            .collect();
        let alignment = if matches!(self.storage, Storage::Plain(_)) { ALIGNMENT } else { 1 };
        let spacing = Spacing::new(bytes, members, new, alignment);
        match &self.storage {
            Storage::Plain(fields) => {
                for ([offset, size], range) in fields.iter().zip(&spacing.ranges) {
                    edits
                        .extend([set_integer(offset, range.start), set_integer(size, range.len())]);
                }
            }
            Storage::Frames(field, size) => {
                edits.push(set_integer(field, size.wrapping_add_signed(spacing.shift)));
                for (member, range) in members.iter().zip(&spacing.ranges) {
                    edits.push(set_field(member.range.start - 4, 4, range.len())?);
                }
            }
        }
        edits.push(set_field(
            CONTENTS_OFFSET,
            8,
            self.contents.wrapping_add_signed(spacing.shift),
        )?);
        edits.extend(spacing.edits);
        Ok(edits)
    }
}

fn set_integer<'a>(field: &Range<usize>, value: usize) -> Edit<'a> {
    let mut encoded = rmp::encode::ByteBuf::new();
    let _ = rmp::encode::write_uint(&mut encoded, value as u64);
    (field.clone(), encoded.into_vec().into())
}
