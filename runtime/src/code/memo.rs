//! Remembers an answer for each instruction that was seen lately.
//!
//! Unrolled loops repeat the same words, and decoding them costs several times more than this.

pub struct Memo<T, const MOST_SLOTS: u64 = 4096> {
    slots: Vec<Option<(u128, T)>>,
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

    /// `key` holds the words of an instruction. No answer is not remembered, since it may only mean
    /// that the instruction was cut short.
    #[inline(always)]
    pub fn get(&mut self, key: u128, work: impl FnOnce() -> Option<T>) -> Option<&T> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (key as u64 ^ ((key >> 64) as u64).wrapping_mul(ODD)).wrapping_mul(ODD);
        let index = (hash >> 48) as usize & (self.slots.len() - 1);
        let slot = &mut self.slots[index];
        if slot.as_ref().is_none_or(|(known, _)| *known != key) {
            *slot = Some((key, work()?));
        }
        slot.as_ref().map(|(_, answer)| answer)
    }
}
