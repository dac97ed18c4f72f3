//! Remembers an answer for each instruction that was seen lately.
//!
//! Unrolled loops repeat the same words, and decoding them costs several times more than this.

/// The words of an instruction. None that repeats often is longer.
pub type Key = [u32; 3];

pub struct Memo<T, const MOST_SLOTS: u64 = 8192> {
    slots: Vec<Option<(Key, T)>>,
}

impl<T: Copy, const MOST_SLOTS: u64> Memo<T, MOST_SLOTS> {
    /// A memo that suits about this many questions.
    pub fn new(questions: u64) -> Self {
        Self { slots: vec![None; Self::slots_for(questions)] }
    }

    fn slots_for(questions: u64) -> usize {
        (questions / 4).clamp(1, MOST_SLOTS).next_power_of_two() as usize
    }

    /// Starts afresh if it is too small for this many questions.
    pub fn expect(&mut self, questions: u64) {
        if self.slots.len() < Self::slots_for(questions) {
            *self = Self::new(questions);
        }
    }

    /// No answer is not remembered, since it may only mean that the instruction was cut short.
    #[inline]
    pub fn get(&mut self, instruction: &[u8], work: impl FnOnce() -> Option<T>) -> Option<T> {
        let key: Key = match *instruction.as_chunks().0 {
            [a] => [a, [0; 4], [0; 4]],
            [a, b] => [a, b, [0; 4]],
            [a, b, c] => [a, b, c],
            _ => return work(),
        }
        .map(u32::from_le_bytes);
        let hash = key
            .iter()
            .fold(0u64, |hash, &word| (hash ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let index = (hash >> 48) as usize & (self.slots.len() - 1);
        match self.slots[index] {
            Some((known, answer)) if known == key => Some(answer),
            _ => Some(self.slots[index].insert((key, work()?)).1),
        }
    }
}
