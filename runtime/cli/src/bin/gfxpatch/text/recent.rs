//! Remembers the text of instructions, since real code repeats most of them.

use gfxpatch::isa::WaveSize;

const LONGEST_CODE: usize = 12;
/// Few instructions are longer.
const LONGEST_TEXT: usize = 96;
const MOST_ENTRIES: usize = 1 << 12;

/// An instruction's bytes, their number and the wave size. Never zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u128);

impl Key {
    /// For the first `length` bytes of `code`, unless they are many or near its end.
    #[inline]
    pub fn new(code: &[u8], length: usize, wave: WaveSize) -> Option<Self> {
        let bytes = u128::from_le_bytes(*code.first_chunk().filter(|_| length <= LONGEST_CODE)?);
        let own = bytes & ((1 << (8 * length)) - 1);
        Some(Self(own | (length as u128) << 96 | u128::from(wave.lanes()) << 104))
    }
}

#[derive(Clone)]
#[repr(align(32))]
struct Text([u8; LONGEST_TEXT]);

/// A newcomer takes the place of the entry with the same hash. The texts lie apart, so that a
/// look-up need not wait for them.
pub struct Recent {
    keys: Vec<Key>,
    lengths: Vec<u8>,
    texts: Vec<Text>,
}

impl Recent {
    pub fn new(code_bytes: usize) -> Self {
        let count = (code_bytes / 32).next_power_of_two().min(MOST_ENTRIES);
        let texts = vec![Text([0; LONGEST_TEXT]); count];
        Self { keys: vec![Key(0); count], lengths: vec![0; count], texts }
    }

    #[inline]
    fn index(&self, Key(key): Key) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (key as u64 ^ ((key >> 64) as u64).wrapping_mul(ODD)).wrapping_mul(ODD);
        (hash >> (64 - MOST_ENTRIES.ilog2())) as usize & (self.keys.len() - 1)
    }

    /// Appends the text of `key`, if it is known.
    #[inline]
    pub fn recall(&self, key: Key, out: &mut Vec<u8>) -> bool {
        let index = self.index(key);
        let is_known = self.keys[index] == key;
        if is_known {
            let end = out.len() + usize::from(self.lengths[index]);
            out.extend_from_slice(&self.texts[index].0);
            out.truncate(end);
        }
        is_known
    }

    pub fn remember(&mut self, key: Key, text: &[u8]) {
        let index = self.index(key);
        if let Some(place) = self.texts[index].0.get_mut(..text.len()) {
            place.copy_from_slice(text);
            (self.keys[index], self.lengths[index]) = (key, text.len() as u8);
        }
    }
}
