//! Tells an address that is only a prefetch hint from one that the program depends on.

use std::collections::HashSet;

use gfxpatch_isa::{Flow, Instruction, Slot};

use super::{Function, Program, continues, relative_target};
use crate::machine::{Role, Scalars};

/// Where an address is held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Held {
    registers: Scalars,
    /// The lanes in which it has been parked. Their registers are not told apart, since a vector
    /// register may be copied whole.
    lanes: u64,
}

/// The lane that an instruction names, or all if it takes the number from a register.
fn lanes_of(instruction: &Instruction) -> u64 {
    instruction.get(Slot::Operand(2)).integer().map_or(u64::MAX, |lane| 1 << (lane & 63))
}

impl Program<'_> {
    /// Whether nothing but instruction prefetches reads what `registers` hold at `address`.
    ///
    /// Each instruction visited costs one unit of `budget`, which keeps all searches together
    /// linear. Without budget the answer is no.
    pub(super) fn only_prefetched(
        &self,
        function: &Function,
        address: u64,
        registers: Scalars,
        budget: &mut u64,
    ) -> bool {
        let (mut prefetched, mut leaves) = (false, false);
        let mut paths = vec![(address, Held { registers, lanes: 0 })];
        let mut seen = HashSet::new();
        'paths: while let Some((start, mut held)) = paths.pop() {
            let inside = (function.start..function.end).contains(&start);
            for (at, instruction) in
                self.scalar_instructions(function, start..function.end).take_while(|_| inside)
            {
                if instruction.flow() != Flow::Next && !seen.insert((at, held)) {
                    continue 'paths;
                }
                let Some(left) = budget.checked_sub(1) else { return false };
                *budget = left;
                let (reads, writes) = Scalars::used_by(&instruction);
                let is_read = reads.meets(held.registers);
                held.registers = held.registers - writes;
                match self.role(&instruction) {
                    Some(Role::PrefetchesCode) => prefetched |= is_read,
                    Some(Role::WritesLane) if is_read => held.lanes |= lanes_of(&instruction),
                    _ if is_read => return false,
                    Some(Role::ReadsLane) if held.lanes & lanes_of(&instruction) != 0 => {
                        held.registers |= writes
                    }
                    _ => {}
                }
                let (flow, target) = (instruction.flow(), relative_target(&instruction, at));
                leaves |= target.is_none() && !matches!(flow, Flow::Next | Flow::End | Flow::Trap);
                paths.extend(target.map(|target| (target, held)));
                if !continues(flow) || held.registers.is_empty() && held.lanes == 0 {
                    continue 'paths;
                }
            }
            leaves = true;
        }
        // An address that was made for nothing here may be an argument or a result.
        prefetched || !leaves
    }
}
