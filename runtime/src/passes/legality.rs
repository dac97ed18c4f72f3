//! Finds the instructions of a replacement that their operands make illegal.

use std::cell::RefCell;

use gfxpatch_isa::{Illegal, Instruction};
use gfxpatch_memo::{InContext, Memo};
use gfxpatch_targets::machine::Sequence;

/// The instructions that have turned out to be legal. Patches repeat most of theirs.
pub struct Legality(RefCell<Memo<(), InContext>>);

impl Default for Legality {
    fn default() -> Self {
        Self(Memo::new(4096).into())
    }
}

impl Legality {
    /// The `original` may stay as it is, even if it is illegal.
    pub fn first_illegal(
        &self,
        replacement: &Sequence,
        original: &Instruction,
    ) -> Option<(Instruction, Illegal)> {
        let made = replacement.items.iter().map(|item| &item.instruction);
        made.filter(|&it| it != original).find_map(|it| Some((*it, self.fault_of(it)?)))
    }

    fn fault_of(&self, instruction: &Instruction) -> Option<Illegal> {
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
