//! LLVM's offload binary: a header, entries that describe images, strings, and the images.

use super::{Container, Layout, Member, Replacements, Spacing};
use super::{cut_short, name_from, number, range_in, without_features};
use crate::Error;
use crate::container::limits::check_count;
use crate::container::pieces::{Edit, Pieces, set_field};

pub const MAGIC: &[u8] = crate::object::magic::OFFLOAD_BINARY;
pub const ALIGNMENT: usize = 8;

const HEADER_SIZE: u64 = 32;
const TOTAL_SIZE: usize = 8;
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

/// The binary with which `bytes` start, and its length.
pub fn open(bytes: &[u8]) -> Result<(Container, usize), Error> {
    let cut = || cut_short("an offload binary");
    let total = number(bytes, TOTAL_SIZE, 8).filter(|&total| total >= HEADER_SIZE);
    let bytes = &bytes[total.and_then(|total| range_in(bytes, 0, total)).ok_or_else(cut)?];
    let field = |at| number(bytes, at, 8).ok_or_else(cut);
    let (count, record_size) = match number(bytes, 4, 4).ok_or_else(cut)? {
        1 => (1, 16),
        2 => (field(24)?, 24),
        other => {
            let fault = format!("an offload binary has the unknown version {other}");
            return Err(Error::BadContainer(fault));
        }
    };
    check_count(count)?;
    let entries = range_in(bytes, field(16)?, count * ENTRY_SIZE as u64).ok_or_else(cut)?;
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
            if member.range.start < HEADER_SIZE as usize {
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
