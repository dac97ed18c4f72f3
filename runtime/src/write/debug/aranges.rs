//! The index from addresses to units.

use gimli::DebugAranges;

use super::bytes::{ADDRESS, Append};
use super::moves::Moves;
use super::{Converted, Slice, require};

pub fn convert(section: Slice, moves: &Moves) -> Converted<Vec<u8>> {
    let (mut output, mut headers) = (Vec::new(), DebugAranges::from(section).headers());
    while let Some(header) = headers.next()? {
        let encoding = header.encoding();
        require(encoding.address_size == ADDRESS)?;
        let record = output.open(encoding.format);
        output.extend(encoding.version.to_le_bytes());
        output.fixed(encoding.format.word_size(), header.debug_info_offset().0 as u64)?;
        output.extend([ADDRESS, 0]);
        record.pad(&mut output, 2 * ADDRESS);
        let old = header.entries().map(|entry| entry.map(|entry| entry.range()));
        let old = old.collect::<Result<Vec<_>, _>>()?;
        let new = moves.ranges(old.iter().map(|range| range.begin..range.end))?;
        let pairs = new.iter().map(|range| [range.start, range.end - range.start]);
        output.extend(pairs.chain([[0, 0]]).flatten().flat_map(u64::to_le_bytes));
        record.close(&mut output)?;
    }
    Ok(output)
}
