//! Free address ranges, handed out first-fit in logarithmic time.

use std::ops::Range;

pub struct Space {
    holes: Vec<Range<u64>>,
    alignment: u64,
    /// A binary tree whose leaves are the holes. Each node has the most room found below it.
    room: Vec<u64>,
}

impl Space {
    /// `holes` are in address order. What is taken from them starts at a multiple of `alignment`.
    pub fn new(holes: Vec<Range<u64>>, alignment: u64) -> Self {
        let leaves = holes.len().next_power_of_two();
        let mut room = vec![0; 2 * leaves];
        room[leaves..].iter_mut().zip(&holes).for_each(|(it, hole)| *it = room_in(hole, alignment));
        (1..leaves).rev().for_each(|node| room[node] = room[2 * node].max(room[2 * node + 1]));
        Self { holes, alignment, room }
    }

    pub fn into_holes(self) -> Vec<Range<u64>> {
        self.holes
    }

    /// For each of `starts` in turn, looks at the first hole after it that has `size` bytes, and takes
    /// them if their address will do.
    pub fn take<const N: usize>(
        &mut self,
        size: u64,
        starts: [u64; N],
        will_do: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let size = size.max(1);
        let (hole, start) = starts.into_iter().find_map(|after| {
            if self.room[1] < size {
                return None;
            }
            let first = self.holes.partition_point(|hole| hole.end <= after);
            let hole = self.find(1, 0..self.room.len() / 2, first, size)?;
            Some((hole, self.holes[hole].start.next_multiple_of(self.alignment)))
                .filter(|found| will_do(found.1))
        })?;
        self.holes[hole].start = start + size;
        self.update(hole);
        Some(start)
    }

    fn find(&self, node: usize, holes: Range<usize>, first: usize, size: u64) -> Option<usize> {
        if self.room[node] < size || holes.end <= first {
            return None;
        }
        if holes.len() == 1 {
            return Some(holes.start);
        }
        let middle = holes.start.midpoint(holes.end);
        let left = self.find(2 * node, holes.start..middle, first, size);
        left.or_else(|| self.find(2 * node + 1, middle..holes.end, first, size))
    }

    fn update(&mut self, hole: usize) {
        let mut node = self.room.len() / 2 + hole;
        let mut room = room_in(&self.holes[hole], self.alignment);
        while std::mem::replace(&mut self.room[node], room) != room && node > 1 {
            room = room.max(self.room[node ^ 1]);
            node /= 2;
        }
    }
}

fn room_in(hole: &Range<u64>, alignment: u64) -> u64 {
    hole.end.saturating_sub(hole.start.next_multiple_of(alignment))
}

#[cfg(test)]
mod tests {
    use super::Space;

    #[test]
    fn takes_the_first_aligned_fit_from_the_given_address_on() {
        let mut space = Space::new(vec![4..40, 100..130, 200..300], 16);
        assert_eq!(space.take(24, [0, 0], |_| true), Some(16));
        assert_eq!(space.take(20, [0, 0], |_| true), Some(208));
        assert_eq!(space.take(8, [150, 0], |_| true), Some(240));
        assert_eq!(space.take(45, [0, 0], |_| true), None);
        assert_eq!(space.take(16, [1000, 0], |_| true), Some(112));
    }
}
