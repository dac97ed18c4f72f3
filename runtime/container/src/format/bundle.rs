//! clang's offload bundle: a count, then an offset, a size and an ID for each entry.

use gfxpatch_object::Error;

use super::{
    Container, Layout, Member, PAGE, Replacements, Spacing, cut_short, name_from, number,
    processor_in, range_in,
};
use crate::limits::check_count;
use crate::pieces::{Edit, set_field};

pub const MAGIC: &[u8] = gfxpatch_object::magic::BUNDLE;

/// The bundle with which `bytes` start, and its length.
pub fn open(bytes: &[u8]) -> Result<(Container, usize), Error> {
    let cut = || cut_short("an offload bundle");
    let field = |at| number(bytes, at, 8).ok_or_else(cut);
    let (mut members, mut fields) = (Vec::new(), Vec::new());
    let (count, mut at, mut length) = (field(MAGIC.len())?, MAGIC.len() + 8, 0);
    check_count(count)?;
    for _ in 0..count {
        let range = range_in(bytes, field(at)?, field(at + 8)?).ok_or_else(cut)?;
        let id = range_in(bytes, at as u64 + 24, field(at + 16)?).ok_or_else(cut)?;
        length = length.max(range.end);
        if !range.is_empty() {
            let name = name_from(&bytes[id.clone()]);
            let processor = processor_in(&name).map(str::to_owned);
            members.push(Member { processor, ..Member::new(name, range) });
            fields.push(at);
        }
        at = id.end;
    }
    if members.iter().any(|member| member.range.start < at) {
        return Err(Error::BadContainer(
            "an entry of an offload bundle overlaps its header".into(),
        ));
    }
    Ok((Container { members, layout: Layout::Bundle(fields) }, length.max(at)))
}

pub fn edits<'a>(
    bytes: &[u8],
    fields: &[usize],
    members: &[Member],
    new: Replacements<'a>,
) -> Result<Vec<Edit<'a>>, Error> {
    let Spacing { mut edits, ranges, shift } = Spacing::new(bytes, members, new, PAGE);
    for (&at, range) in fields.iter().zip(ranges) {
        edits.extend([set_field(at, 8, range.start)?, set_field(at + 8, 8, range.len())?]);
    }
    // An empty entry points past the end only if the bundle shrinks.
    let shortfall = shift.min(0).unsigned_abs();
    edits.push((bytes.len()..bytes.len(), crate::Pieces::zeros(shortfall)));
    Ok(edits)
}
