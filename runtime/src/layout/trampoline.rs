//! Patches that lie out of line, so that their function keeps every address.

use std::iter::repeat_n;

use gfxpatch_targets::machine::{Machine, WORD};

use super::Edits;
use crate::ir::{Edit, Ending, Function, FunctionGroup, Kind, Program};

/// The words of an edit, and a branch back to the instruction after its site.
#[derive(Debug, Clone, Copy)]
pub struct Trampoline {
    pub edit: usize,
    pub address: u64,
}

impl Trampoline {
    pub fn size(edit: &Edit) -> u64 {
        edit.size() + WORD
    }

    /// The branches to it and back, if both reach.
    pub fn branches(machine: &Machine, edit: &Edit, address: u64) -> Option<(u32, u32)> {
        let back = machine.short_jump(address + edit.size(), edit.address + edit.old_size())?;
        Some((machine.short_jump(edit.address, address).filter(|_| edit.old_size() > 0)?, back))
    }

    /// The words for the site, and those for the trampoline itself.
    pub fn words(&self, machine: &Machine, edits: &Edits) -> Option<[Vec<u32>; 2]> {
        let edit = &edits.list[self.edit];
        let (leave, back) = Self::branches(machine, edit, self.address)?;
        let site = [leave]
            .into_iter()
            .chain(repeat_n(machine.no_op, (edit.old_size() / WORD - 1) as usize));
        Some([site.collect(), [edits.words(edit), &[back]].concat()])
    }
}

/// The no-ops that a function reserves after its last instruction, inside its declared size.
fn room(function: &Function) -> std::ops::Range<u64> {
    function.spare_start..function.end.min(function.declared_end)
}

/// Whether some function of a group has reserved room, in which its patches are then tried first.
pub fn has_room(program: &Program, group: &FunctionGroup) -> bool {
    program.members(group).iter().any(|function| !room(function).is_empty())
}

/// A trampoline for each edit that changes size, in the room of its own function. `None` if some
/// room is too small or out of reach.
pub fn fit_in_room(
    program: &Program,
    group: &FunctionGroup,
    edits: &Edits,
) -> Option<Vec<Trampoline>> {
    let mut trampolines = Vec::new();
    for function in program.members(group) {
        let mut room = room(function);
        for index in edits.resizing(function.start..function.limit) {
            let (edit, address) = (&edits.list[index], room.start);
            room.start += Trampoline::size(edit);
            Trampoline::branches(program.machine, edit, address)
                .filter(|_| room.start <= room.end)?;
            trampolines.push(Trampoline { edit: index, address });
        }
    }
    Some(trampolines)
}

/// Whether code would run on into a prologue that stood inline. Only a launch may run one.
pub fn runs_into_kernel(program: &Program, group: &FunctionGroup) -> bool {
    let mut pairs = program.members(group).windows(2);
    pairs.any(|pair| pair[0].ending == Ending::RunsOn && pair[1].kind == Kind::Kernel)
}
