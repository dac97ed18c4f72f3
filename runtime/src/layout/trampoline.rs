//! Patches that lie out of line, so that their function keeps every address.

use std::ops::Range;

use gfxpatch_targets::machine::{Machine, WORD};

use super::Edits;
use crate::ir::{Edit, Ending, Function, FunctionGroup, Kind, Program};

/// The words of an edit, and a branch back to the instruction after its site.
pub struct Trampoline {
    pub edit: Edit,
    pub address: u64,
}

impl Trampoline {
    pub fn size(edit: &Edit) -> u64 {
        edit.size() + WORD
    }

    /// The address of its site, and where it lies if it ends with a jump of this size.
    pub fn code(&self, jump: u64) -> (u64, Range<u64>) {
        (self.edit.address, self.address..self.address + self.edit.size() + jump)
    }

    /// The branches to it and back, if both reach.
    pub fn branches(machine: &Machine, edit: &Edit, address: u64) -> Option<(u32, u32)> {
        let back = machine.short_jump(address + edit.size(), edit.address + edit.old_size())?;
        Some((machine.short_jump(edit.address, address).filter(|_| edit.old_size() > 0)?, back))
    }

    /// The words for the site, and those for the trampoline itself, each with their address.
    pub fn words(&self, machine: &Machine) -> Option<[(u64, Vec<u32>); 2]> {
        let Self { ref edit, address } = *self;
        let (leave, back) = Self::branches(machine, edit, address)?;
        let mut site = vec![machine.no_op; (edit.old_size() / WORD) as usize];
        site[0] = leave;
        Some([(edit.address, site), (address, [&edit.words, &[back][..]].concat())])
    }
}

/// The no-ops that a function reserves after its last instruction, inside its declared size.
fn room(function: &Function) -> Range<u64> {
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
        for edit in edits.within(function.start..function.limit).iter().filter(|it| it.resizes()) {
            let address = room.start;
            room.start += Trampoline::size(edit);
            Trampoline::branches(program.machine, edit, address)
                .filter(|_| room.start <= room.end)?;
            trampolines.push(Trampoline { edit: edit.clone(), address });
        }
    }
    Some(trampolines)
}

/// Whether code would run on into a prologue that stood inline. Only a launch may run one.
pub fn runs_into_kernel(program: &Program, group: &FunctionGroup) -> bool {
    let mut pairs = program.members(group).windows(2);
    pairs.any(|pair| pair[0].ending == Ending::RunsOn && pair[1].kind == Kind::Kernel)
}
