//! Finds the instructions of a replacement that their operands make illegal.

use std::cell::RefCell;

use gfxpatch_isa::{Illegal, Instruction};

use crate::ir::{InContext, Memo};

/// The instructions that have turned out to be legal. Patches repeat most of theirs.
pub(super) struct Legal(RefCell<Memo<(), InContext>>);

impl Default for Legal {
    fn default() -> Self {
        Self(Memo::new(4096).into())
    }
}

impl Legal {
    pub fn fault_of(&self, instruction: &Instruction) -> Option<Illegal> {
        let words = instruction.padded_words().iter().take(4).rev();
        let words = words.fold(0, |all, &word| all << 32 | u128::from(word));
        let key = InContext::cut(words, instruction.words().len(), [instruction.wave() as u8, 0]);
        let legal = &mut *self.0.borrow_mut();
        match key.and_then(|key| legal.get(key, || instruction.check_legal().ok())) {
            Some(()) => None,
            None => instruction.check_legal().err(),
        }
    }
}
