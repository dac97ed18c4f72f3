//! Trampolines in the room that a function reserves after its last instruction.

use std::iter::repeat_n;

use super::Edits;
use crate::code::{Function, Program, Unit};
use crate::machine::WORD;

fn room(function: &Function) -> std::ops::Range<u64> {
    function.spare_start..function.end.min(function.declared_end)
}

/// Whether trampolines are worth trying: something grows, and only in functions with room.
pub fn may_fit_in_room(program: &Program, unit: &Unit, edits: &Edits) -> bool {
    let mut growing = program.members(unit).iter().filter(|function| {
        edits.list[edits.within(function.start..function.end)].iter().any(|edit| edit.resizes())
    });
    let has_room = |function: &Function| !room(function).is_empty();
    growing.next().is_some_and(has_room) && growing.all(has_room)
}

/// The same changes as edits that keep every size, and the number of trampolines among them.
/// `None` if some function's room is too small or out of reach.
pub fn move_into_room(program: &Program, unit: &Unit, edits: &Edits) -> Option<(Edits, usize)> {
    let machine = program.machine;
    let (mut moved, mut count) = (Edits::default(), 0);
    for function in program.members(unit) {
        let room = room(function);
        let mut bodies = Vec::new();
        for edit in &edits.list[edits.within(function.start..function.end)] {
            let words = edits.words(edit).iter().copied();
            if !edit.resizes() {
                moved.push(edit.address, edit.old_size, words);
                continue;
            }
            let body = room.start + bodies.len() as u64 * WORD;
            let back = machine.short_jump(body + edit.size(), edit.address + edit.old_size)?;
            bodies.extend(words.chain([back]));
            let rest = repeat_n(machine.no_op, (edit.old_size / WORD - 1) as usize);
            let leave = machine.short_jump(edit.address, body)?;
            moved.push(edit.address, edit.old_size, [leave].into_iter().chain(rest));
            count += 1;
        }
        let size = bodies.len() as u64 * WORD;
        if size > room.end.saturating_sub(room.start) {
            return None;
        }
        if size > 0 {
            moved.push(room.start, size, bodies);
        }
    }
    Some((moved, count))
}
