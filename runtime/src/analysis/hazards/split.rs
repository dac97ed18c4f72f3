//! Takes a VOPD instruction apart.

use gfxpatch_isa::{Access, FormId, Instruction, OpcodeId, Operand, Slot};
use gfxpatch_targets::machine::{Planned, Reason};
use gfxpatch_targets::timing::{Timing, Touch};

use super::cells::{Use, crossing};

/// Its halves as instructions of their own, in an order in which both read the old values.
pub fn split(timing: &Timing, dual: &Instruction, uses: &[Use]) -> Result<Vec<Planned>, Reason> {
    let operands: Vec<_> = dual.operands().collect();
    let second = operands.iter().rposition(|operand| operand.access != Access::Read).unwrap_or(0);
    let (first, second) = operands.split_at(second);
    let halves = [(Some(dual.opcode()), first), (dual.second_opcode(), second)];
    let singles = halves.map(|(opcode, operands)| single(timing, dual, opcode?, operands));
    let singles: Option<Vec<_>> = singles.into_iter().collect();
    let mut singles = singles.ok_or("one of its halves cannot stand alone")?;
    if crossing(uses, 0, Touch::Uses).is_some() {
        singles.reverse();
        if crossing(uses, 1, Touch::Uses).is_some() {
            return Err("each half uses the other's destination, so neither can go first".into());
        }
    }
    // Each operand stays at its port, so the banks of the site suit both.
    Ok(singles.into_iter().map(|instruction| Planned { instruction, banks: None }).collect())
}

fn single(
    timing: &Timing,
    dual: &Instruction,
    opcode: OpcodeId,
    operands: &[Operand],
) -> Option<Instruction> {
    let row = timing.singles.iter().find(|single| single.half == opcode.0)?;
    let mut single = timing.isa.instruction(FormId(row.form), row.words, dual.wave());
    for (index, operand) in (0..).zip(operands) {
        single.set(Slot::Operand(index), operand.value).ok()?;
        single.set_source_modifiers(index, operand.modifiers).ok()?;
    }
    for slot in dual.slots().filter(|slot| matches!(slot, Slot::Modifier(_))) {
        if let Some(own) = single.modifier(dual.slot_name(slot)?) {
            single.set(own, dual.get(slot)).ok()?;
        }
    }
    Some(single)
}
