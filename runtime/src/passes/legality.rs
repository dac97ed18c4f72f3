//! Finds the instructions of a replacement that their operands make illegal.

use gfxpatch_isa::{Illegal, Instruction};
use gfxpatch_targets::machine::Sequence;

/// The first one. The `original` may stay as it is, even if it is illegal.
pub fn first_illegal(
    replacement: &Sequence,
    original: &Instruction,
) -> Option<(Instruction, Illegal)> {
    let made = replacement.items.iter().map(|item| &item.instruction);
    made.filter(|&it| it != original).find_map(|it| Some((*it, it.check_legal().err()?)))
}
