//! Sets of addresses, as sorted ranges that do not touch.

use std::ops::Range;

/// Makes such a set of any ranges.
pub fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, range| {
        let touches = next.start <= range.end;
        range.end = if touches { range.end.max(next.end) } else { range.end };
        touches
    });
}

pub fn overlaps(set: &[Range<u64>], range: &Range<u64>) -> bool {
    let next = set.get(set.partition_point(|it| it.end <= range.start));
    next.is_some_and(|it| it.start < range.end)
}
