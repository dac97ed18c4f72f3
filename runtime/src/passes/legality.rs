//! Finds the instructions of a replacement that their operands make illegal.

use std::cell::Cell;

use gfxpatch_isa::{Illegal, Instruction, Isa, WaveSize, Words};
use gfxpatch_memo::{Kept, Memo, with_kept};
use gfxpatch_targets::machine::Sequence;

// Patches repeat most of their instructions.
thread_local!(static LEGAL: Kept<(*const Isa, WaveSize), Memo<(), Words>> = const { Cell::new(None) });

/// The `original` may stay as it is, even if it is illegal.
pub fn first_illegal(made: &Sequence, original: &Instruction) -> Option<(Instruction, Illegal)> {
    let mut new = made.items.iter().map(|item| item.instruction).filter(|it| it != original);
    let search = |legal: &mut Memo<(), Words>| {
        let key = |words: &[u32]| std::array::from_fn(|at| words.get(at).copied().unwrap_or(0));
        new.find(|it| legal.get(key(it.words()), || it.check_legal().ok()).is_none())
    };
    let scope = (std::ptr::from_ref(original.isa()), made.wave);
    let found = with_kept(&LEGAL, scope, || Memo::new(4096), search)?;
    Some((found, found.check_legal().err()?))
}
