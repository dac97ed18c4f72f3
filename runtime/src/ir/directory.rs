//! Finds the function at an address in a step or two.
//!
//! In a large library, a binary search of the functions misses the cache a dozen times.

/// Most functions are far smaller than the average.
const PAGES_PER_START: u64 = 8;

#[derive(Default)]
pub struct Directory {
    starts: Vec<u64>,
    /// The addresses from the first start on are cut into pages of `1 << shift` bytes.
    shift: u32,
    /// For each page and the end of the last, how many starts lie before it.
    before: Vec<usize>,
}

impl Directory {
    /// `starts` ascend.
    pub fn new(starts: Vec<u64>) -> Self {
        let Some((&first, &last)) = starts.first().zip(starts.last()) else {
            return Self::default();
        };
        let page = (last - first) / starts.len() as u64 / PAGES_PER_START + 1;
        let shift = page.next_power_of_two().ilog2();
        let mut before = Vec::with_capacity(((last - first) >> shift) as usize + 2);
        for (index, start) in starts.iter().enumerate() {
            before.resize(((start - first) >> shift) as usize + 1, index);
        }
        before.push(starts.len());
        Self { starts, shift, before }
    }

    /// The index of the last start that is not above `address`.
    #[inline]
    pub fn last_up_to(&self, address: u64) -> Option<usize> {
        let page = address.checked_sub(*self.starts.first()?)? >> self.shift;
        let page = page.min(self.before.len() as u64 - 2) as usize;
        let (first, end) = (self.before[page], self.before[page + 1]);
        Some(first + self.starts[first..end].partition_point(|&start| start <= address) - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::Directory;

    #[test]
    fn agrees_with_a_plain_search() {
        for starts in [&[][..], &[8], &[8, 9, 10, 10, 11, 500, 501, 900], &[0, 1 << 40]] {
            let directory = Directory::new(starts.to_vec());
            for address in (0..1000).chain([(1 << 40) - 1, 1 << 40, u64::MAX]) {
                let expected = starts.iter().rposition(|&start| start <= address);
                assert_eq!(directory.last_up_to(address), expected, "{address} in {starts:?}");
            }
        }
    }
}
