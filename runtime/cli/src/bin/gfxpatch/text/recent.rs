//! Remembers the lines of instructions, since real code repeats most of them.

use gfxpatch::isa::WaveSize;

const LONGEST_CODE: usize = 12;
/// Most lines fit in the first of these sizes, and few are longer than the second.
const SHORT_LINE: usize = 112;
const LONGEST_LINE: usize = 172;
const MOST_ENTRIES: usize = 1 << 15;

/// All that a line depends on but its address. Never zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u128);

impl Key {
    /// For the first `length` bytes of `code`, unless they are many or near its end.
    #[inline]
    pub fn new(code: &[u8], length: usize, wave: WaveSize, banks: u8) -> Option<Self> {
        const MASKS: [u128; LONGEST_CODE / 4] = [u128::MAX >> 96, u128::MAX >> 64, u128::MAX >> 32];
        let own =
            u128::from_le_bytes(*code.first_chunk()?) & MASKS.get((length / 4).checked_sub(1)?)?;
        let context = u32::from_le_bytes([length as u8, wave as u8, banks, 0]);
        Some(Self(own | u128::from(context) << 96))
    }
}

/// What must be known of a line besides its text.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// Where its comment starts.
    pub comment: u8,
    /// The banks that hold after it, if it changes them.
    pub banks: Option<u8>,
}

#[derive(Clone)]
#[repr(C, align(64))]
struct Entry {
    key: Key,
    facts: Facts,
    length: u8,
    text: [u8; LONGEST_LINE],
}

/// For one target and one style. A newcomer takes the place of the entry with the same hash.
#[derive(Default)]
pub struct Recent(Vec<Entry>);

impl Recent {
    /// Starts afresh if it is too small for this much code.
    pub fn expect(&mut self, code_bytes: usize) {
        let count = (code_bytes / 64).next_power_of_two().min(MOST_ENTRIES);
        if self.0.len() < count {
            let (key, facts) = (Key(0), Facts::default());
            self.0 = vec![Entry { key, facts, length: 0, text: [0; LONGEST_LINE] }; count];
        }
    }

    #[inline]
    fn index(&self, Key(key): Key) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (key as u64 ^ ((key >> 64) as u64).wrapping_mul(ODD)).wrapping_mul(ODD);
        (hash >> (64 - MOST_ENTRIES.ilog2())) as usize & self.0.len().wrapping_sub(1)
    }

    /// Appends the line of `key`, if it is known.
    #[inline]
    pub fn recall(&self, key: Key, out: &mut Vec<u8>) -> Option<Facts> {
        let entry = self.0.get(self.index(key)).filter(|entry| entry.key == key)?;
        let end = out.len() + usize::from(entry.length);
        // A copy of a fixed size, which is then cut back, needs no call.
        out.extend_from_slice(&entry.text[..SHORT_LINE]);
        if end > out.len() {
            out.extend_from_slice(&entry.text[SHORT_LINE..]);
        }
        out.truncate(end);
        Some(entry.facts)
    }

    pub fn remember(&mut self, key: Key, line: &[u8], facts: Facts) {
        let index = self.index(key);
        if let Some(entry) = self.0.get_mut(index).filter(|_| line.len() <= LONGEST_LINE) {
            entry.text[..line.len()].copy_from_slice(line);
            (entry.key, entry.facts, entry.length) = (key, facts, line.len() as u8);
        }
    }
}
