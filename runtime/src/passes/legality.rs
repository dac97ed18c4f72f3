//! Finds the instructions of a replacement that their operands make illegal.

use gfxpatch_isa::{Illegal, Instruction};
use gfxpatch_targets::machine::Sequence;

/// The `original` may stay as it is, even if it is illegal.
pub fn first_illegal(made: &Sequence, original: &Instruction) -> Option<(Instruction, Illegal)> {
    let mut new = made.items.iter().map(|item| &item.instruction).filter(|&it| it != original);
    new.find_map(|it| Some((*it, it.check_legal().err()?)))
}
