//! Finds the instructions of a replacement that their operands make illegal.

use std::cell::RefCell;

use gfxpatch_isa::{Illegal, Instruction, Isa};
use gfxpatch_memo::{InContext, Memo};
use gfxpatch_targets::machine::Sequence;

thread_local! {
    /// The instructions that have turned out to be legal. Patches repeat most of theirs.
    static LEGAL: RefCell<Memo<*const Isa, InContext>> = RefCell::new(Memo::new(4096));
}

/// The `original` may stay as it is, even if it is illegal.
pub fn first_illegal(
    replacement: &Sequence,
    original: &Instruction,
) -> Option<(Instruction, Illegal)> {
    let made = replacement.items.iter().map(|item| &item.instruction);
    let mut doubtful = made.filter(|&it| it != original && !is_known_legal(it));
    doubtful.find_map(|it| Some((*it, it.check_legal().err()?)))
}

fn is_known_legal(instruction: &Instruction) -> bool {
    let words = instruction.padded_words().iter().take(4).rev();
    let words = words.fold(0, |all, &word| all << 32 | u128::from(word));
    let key = InContext::cut(words, instruction.words().len(), [instruction.wave() as u8, 0]);
    let isa = std::ptr::from_ref(instruction.isa());
    let ask = |legal: &RefCell<Memo<_, _>>| {
        legal.borrow_mut().get(key?, || instruction.check_legal().is_ok().then_some(isa)).copied()
    };
    LEGAL.try_with(ask) == Ok(Some(isa))
}
