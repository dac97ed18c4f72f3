//! Searches in sorted lists, and sets of addresses as sorted ranges that do not touch.

use std::ops::Range;

/// The indexes of the part of a list in address order that lies in `range`.
pub fn within<T>(list: &[T], range: Range<u64>, address: impl Fn(&T) -> u64) -> Range<usize> {
    // Often the list has been narrowed to just that part. Else the part is mostly short, and a
    // search of all the rest would miss the cache at each step.
    let first = match list.first().is_some_and(|item| address(item) < range.start) {
        true => list.partition_point(|item| address(item) < range.start),
        false => 0,
    };
    let (is_inside, mut bound) = (|item: &T| address(item) < range.end, 1);
    if list.last().is_some_and(is_inside) {
        return first..list.len();
    }
    while list.get(first + bound).is_some_and(is_inside) {
        bound *= 4;
    }
    first..first + list[first..list.len().min(first + bound)].partition_point(is_inside)
}

/// That part itself.
pub fn slice_in<T>(list: &[T], range: Range<u64>, address: impl Fn(&T) -> u64) -> &[T] {
    &list[within(list, range, address)]
}

/// The values of `key` in a list of pairs that is sorted by their keys.
pub fn values_of<K: Ord, V: Copy>(pairs: &[(K, V)], key: K) -> impl Iterator<Item = V> {
    let later = pairs[pairs.partition_point(|pair| pair.0 < key)..].iter();
    later.take_while(move |pair| pair.0 == key).map(|pair| pair.1)
}

/// Makes a set of any ranges.
pub fn merge_ranges(ranges: &mut Vec<Range<u64>>) {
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
