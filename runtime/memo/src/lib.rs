//! Remembers an answer for each instruction that was seen lately.
//!
//! Real code repeats most of its instructions, and decoding one costs several times more than this.
//! The answers lie in the order of their first use, so code that repeats reads them in a row, and
//! no memory is touched before it is needed.

mod kept;

pub use kept::{Kept, with_kept};

/// A slot holds the position of an entry in these bits, and some of its key's hash above them.
const POSITION: u32 = (1 << 18) - 1;
const EMPTY: u32 = u32::MAX;
const FIRST_SLOTS: usize = 256;
/// A key that finds this many slots taken displaces another, so no input makes a search long.
const MOST_PROBES: usize = 16;

/// What a [`Memo`] is asked about.
pub trait Key: Copy + Eq {
    /// Every bit of it depends on the whole key.
    fn hash(self) -> u64;
}

#[inline(always)]
fn mix(left: u64, right: u64) -> u64 {
    let product =
        u128::from(left ^ 0x9e37_79b9_7f4a_7c15) * u128::from(right ^ 0xc2b2_ae3d_27d4_eb4f);
    product as u64 ^ (product >> 64) as u64
}

/// The words of an instruction.
impl Key for u128 {
    #[inline(always)]
    fn hash(self) -> u64 {
        mix(self as u64, (self >> 64) as u64)
    }
}

/// Those of a short one.
impl Key for u64 {
    #[inline(always)]
    fn hash(self) -> u64 {
        mix(self, 0)
    }
}

/// The same, padded with zeros.
impl<const N: usize> Key for [u32; N] {
    #[inline(always)]
    fn hash(self) -> u64 {
        self.iter().fold(0, |hash, &word| mix(hash, word.into()))
    }
}

/// Clears all but the first `count` dwords, of which there must be one to four.
#[inline(always)]
pub fn first_dwords(words: u128, count: usize) -> Option<u128> {
    const MASKS: [u128; 4] = [u128::MAX >> 96, u128::MAX >> 64, u128::MAX >> 32, u128::MAX];
    Some(words & MASKS.get(count.wrapping_sub(1))?)
}

/// The words of an instruction, and whatever else the answer depends on.
#[derive(Clone, Copy, Eq)]
#[repr(C, packed(4))]
pub struct InContext(u64, u64, u32);

impl PartialEq for InContext {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0 ^ other.0) | (self.1 ^ other.1) | u64::from(self.2 ^ other.2) == 0
    }
}

impl InContext {
    /// `words` must hold nothing after the instruction.
    #[inline(always)]
    pub fn new(words: u128, [one, two, three]: [u8; 3]) -> Self {
        Self(words as u64, (words >> 64) as u64, u32::from_le_bytes([one, two, three, 0]))
    }

    /// For the first `dwords` of `words`, unless they are none or too many.
    #[inline(always)]
    pub fn cut(words: u128, dwords: usize, [one, two]: [u8; 2]) -> Option<Self> {
        Some(Self::new(first_dwords(words, dwords)?, [dwords as u8, one, two]))
    }
}

impl Key for InContext {
    #[inline(always)]
    fn hash(self) -> u64 {
        mix(self.0, self.1 ^ u64::from(self.2) << 32)
    }
}

/// The text of an instruction.
impl Key for &str {
    #[inline]
    fn hash(self) -> u64 {
        let bytes = self.as_bytes();
        let add = |hash: u64, chunk: &[u8; 16]| (u128::from_le_bytes(*chunk) ^ hash as u128).hash();
        match bytes.last_chunk() {
            Some(last) => bytes.as_chunks().0.iter().fold(add(bytes.len() as u64, last), add),
            None => bytes.iter().fold(0, |all, &byte| all << 8 | u128::from(byte)).hash(),
        }
    }
}

/// A hash table that forgets everything when it is full.
pub struct Memo<T, K = u128> {
    /// A power of two, of which at most half are taken.
    slots: Vec<u32>,
    entries: Vec<(K, T)>,
    most: usize,
}

impl<T, K: Key> Memo<T, K> {
    /// It starts small, and grows until it holds `most` answers.
    pub fn new(most: usize) -> Self {
        let most = most.clamp(1, POSITION as usize);
        Self { slots: vec![EMPTY; FIRST_SLOTS], entries: Vec::new(), most }
    }

    /// How many more answers it takes before a new one displaces all others.
    #[inline]
    pub fn room(&self) -> usize {
        self.most - self.entries.len()
    }

    /// Forgets all answers.
    pub fn clear(&mut self) {
        self.slots.fill(EMPTY);
        self.entries.clear();
    }

    /// The answer, if it is known.
    #[inline(always)]
    pub fn find(&self, key: K) -> Option<&T> {
        self.entries.get(self.search(key).ok()?).map(|entry| &entry.1)
    }

    /// The answer that is known, or else that of `work`. No answer is not remembered, since it may
    /// only mean that the instruction was cut short.
    #[inline(always)]
    pub fn get(&mut self, key: K, work: impl FnOnce() -> Option<T>) -> Option<&T> {
        let position = match self.search(key) {
            Ok(position) => position,
            Err(slot) => self.add(slot, key, work()?),
        };
        self.entries.get(position).map(|entry| &entry.1)
    }

    /// The position of its entry, or else the slot for one.
    #[inline(always)]
    fn search(&self, key: K) -> Result<usize, usize> {
        let (hash, mask) = (key.hash(), self.slots.len() - 1);
        let (mut slot, last) =
            (hash as usize & mask, (hash as usize).wrapping_add(MOST_PROBES) & mask);
        loop {
            let position = (self.slots[slot] ^ tag(hash)) as usize;
            if self.entries.get(position).is_some_and(|entry| entry.0 == key) {
                return Ok(position);
            }
            if self.slots[slot] == EMPTY || slot == last {
                return Err(slot);
            }
            slot = (slot + 1) & mask;
        }
    }

    #[inline]
    fn add(&mut self, mut slot: usize, key: K, answer: T) -> usize {
        if self.room() == 0 || 2 * self.entries.len() >= self.slots.len() {
            self.make_room();
            slot = self.search(key).err().unwrap_or(slot);
        }
        let position = self.entries.len();
        self.slots[slot] = tag(key.hash()) | position as u32;
        self.entries.push((key, answer));
        position
    }

    #[cold]
    fn make_room(&mut self) {
        if self.room() == 0 {
            return self.clear();
        }
        self.slots = vec![EMPTY; (8 * self.slots.len()).min(2 * self.most.next_power_of_two())];
        // Memory that is never touched costs nothing, while a copy into fresh pages does.
        self.entries.reserve_exact(self.room());
        for (position, &(key, _)) in (0..).zip(&self.entries) {
            if let Err(slot) = self.search(key) {
                self.slots[slot] = tag(key.hash()) | position;
            }
        }
    }
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32 & !POSITION
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Colliding(u32);

    impl Key for Colliding {
        fn hash(self) -> u64 {
            u64::MAX
        }
    }

    #[test]
    fn it_keeps_its_answers_while_it_grows_and_forgets_them_when_it_is_full() {
        let mut memo = Memo::new(3000);
        (0..3000u128).for_each(|key| assert_eq!(memo.get(key, || Some(key)), Some(&key)));
        (0..3000).for_each(|key| assert_eq!(memo.get(key, || None), Some(&key)));
        assert_eq!(memo.get(3000, || Some(1)), Some(&1));
        assert_eq!(memo.get(0, || None), None);
    }

    #[test]
    fn keys_with_one_hash_get_their_own_answers() {
        let mut memo = Memo::new(500);
        for key in (0..700).chain(0..700) {
            assert_eq!(memo.get(Colliding(key), || Some(key)), Some(&key));
        }
    }
}
