//! Lists the files of a zip archive, such as a wheel, that may hold GPU code.

use std::ops::Range;

use gfxpatch_object::Error;

use super::stream::is_worth_unpacking;
use super::{Member, cut_short, name_from, number, range_in, scan};
use crate::limits::{Allowance, check_count};
use crate::packing::{Codec, Packing};

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const END: &[u8] = b"PK\x05\x06";
const WIDE_END_LOCATOR: &[u8] = b"PK\x06\x07";
const ENTRY: &[u8] = b"PK\x01\x02";
/// A field that holds this has its value among the entry's extra fields.
const WIDE: u64 = u32::MAX as u64;
/// A file whose content cannot be seen is judged by its name.
const CODE_SUFFIXES: [&str; 5] = [".so", ".co", ".hsaco", ".kpack", ".dll"];

struct Entry {
    name: String,
    range: Range<usize>,
    size: u64,
    /// Absent if it is encrypted.
    method: Option<u64>,
}

pub fn members(bytes: &[u8], allowance: &Allowance) -> Result<Vec<Member>, Error> {
    let Some(entries) = entries(bytes) else {
        let headers = || memchr::memmem::find_iter(bytes, LOCAL_HEADER);
        check_count(headers().count() as u64)?;
        let mut streams = headers().filter_map(|header| deflated_after(&bytes[header..]));
        if streams.any(|stream| is_worth_unpacking(Codec::Deflate, stream) != Ok(false)) {
            return Err(cut_short("a zip archive"));
        }
        return scan::members(bytes, 0..bytes.len(), allowance);
    };
    check_count(entries.len() as u64)?;
    // Entries that share a stream would have it probed once for each.
    if entries.iter().map(|entry| entry.range.len() as u64).sum::<u64>() > bytes.len() as u64 {
        return Err(super::overlap());
    }
    let mut members = Vec::new();
    for Entry { name, range, size, method } in entries {
        let codec = match method {
            _ if range.is_empty() => continue,
            Some(0) => None,
            Some(8) => Some(Codec::Deflate),
            Some(93) => Some(Codec::Zstd),
            _ if CODE_SUFFIXES.iter().any(|suffix| name.to_lowercase().ends_with(suffix)) => {
                return Err(Error::Sealed("an encrypted or unusually compressed zip archive"));
            }
            _ => continue,
        };
        if codec.map_or(Ok(true), |codec| is_worth_unpacking(codec, &bytes[range.clone()]))? {
            let packing = codec.map(|codec| Packing { codec, size: Some(size) });
            members.push(Member { packing, ..Member::new(name, range) });
        }
    }
    Ok(members)
}

/// The start of the compressed content that follows a local header.
fn deflated_after(header: &[u8]) -> Option<&[u8]> {
    const ENOUGH_TO_PROBE: usize = 4096;
    let start = 30 + number(header, 26, 2)? + number(header, 28, 2)?;
    let rest = header.get(start as usize..).filter(|_| number(header, 8, 2) == Some(8))?;
    Some(&rest[..rest.len().min(ENOUGH_TO_PROBE)])
}

fn entries(bytes: &[u8]) -> Option<Vec<Entry>> {
    let offset = |at, width| Some(range_in(bytes, number(bytes, at, width)?, 0)?.start);
    let end = memchr::memmem::rfind(bytes, END)?;
    let mut at = match end.checked_sub(20).filter(|&at| bytes[at..].starts_with(WIDE_END_LOCATOR)) {
        Some(locator) => offset(offset(locator + 8, 8)? + 48, 8)?,
        None => offset(end + 16, 4)?,
    };
    let mut entries = Vec::new();
    while bytes.get(at..)?.starts_with(ENTRY) {
        let field = |inside, width| number(bytes, at + inside, width);
        let name = range_in(bytes, at as u64 + 46, field(28, 2)?)?;
        let extra = range_in(bytes, name.end as u64, field(30, 2)?)?;
        let mut wide = wide_values(&bytes[extra.clone()]).unwrap_or_default().chunks(8);
        let mut widened = |inside| match field(inside, 4)? {
            WIDE => number(wide.next()?, 0, 8),
            narrow => Some(narrow),
        };
        let (size, stored_size, header) = (widened(24)?, widened(20)?, widened(42)?);
        let header = range_in(bytes, header, 30)?;
        let skipped = number(bytes, header.start + 26, 2)? + number(bytes, header.start + 28, 2)?;
        let range = range_in(bytes, header.end as u64 + skipped, stored_size)?;
        let method = field(10, 2).filter(|_| field(8, 2).is_some_and(|flags| flags & 1 == 0));
        entries.push(Entry { name: name_from(&bytes[name]), range, size, method });
        at = extra.end + field(32, 2)? as usize;
    }
    (!entries.is_empty()).then_some(entries)
}

fn wide_values(mut extra: &[u8]) -> Option<&[u8]> {
    loop {
        let (content, rest) = extra.get(4..)?.split_at_checked(number(extra, 2, 2)? as usize)?;
        if number(extra, 0, 2)? == 1 {
            return Some(content);
        }
        extra = rest;
    }
}
