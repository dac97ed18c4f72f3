//! Searches data of any kind for GPU code, so that none is passed over in silence.

use std::ops::Range;

use gfxpatch_object::{Error, Header, OBJECT_START, described_length};
use memchr::memmem::find_iter;
use object::read::elf::FileHeader;

use super::{Member, compressed, is_gpu_code, offload, series};
use crate::limits::{Allowance, check_count};

/// The code objects and compressed containers in a part of a file, and so the entries of plain ones.
pub fn members(
    file: &[u8],
    part: Range<usize>,
    allowance: &Allowance,
) -> Result<Vec<Member>, Error> {
    let bytes = &file[part.clone()];
    let objects = find_iter(bytes, OBJECT_START)
        .filter(|&at| Header::parse(&bytes[at..]).is_ok() && is_gpu_code(&bytes[at..]));
    let bundles =
        find_iter(bytes, compressed::MAGIC).filter(|&at| compressed::is_plausible(&bytes[at..]));
    let binaries =
        find_iter(bytes, offload::MAGIC).filter(|&at| offload::is_plausibly_packed(&bytes[at..]));
    let mut starts: Vec<_> = objects.chain(bundles).chain(binaries).collect();
    check_count(starts.len() as u64)?;
    starts.sort_unstable();
    let (mut members, mut end) = (Vec::new(), 0);
    for start in starts {
        if start < end {
            continue;
        }
        let rest = &bytes[start..];
        let length = match rest.starts_with(OBJECT_START) {
            true => described_length(rest).ok(),
            false => series::first(rest, allowance).ok().map(|(_, length)| length as u64),
        };
        // One that is damaged takes the rest, and is reported when it is opened.
        end = start + length.map_or(rest.len(), |length| length.min(rest.len() as u64) as usize);
        let range = part.start + start..part.start + end;
        members.push(Member::new(format!("offset-{:#x}", range.start), range));
    }
    Ok(members)
}
