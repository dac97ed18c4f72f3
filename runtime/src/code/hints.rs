//! Tells an address that is only a prefetch hint from one that the program depends on.

use std::collections::HashSet;

use gfxpatch_isa::{Flow, Instruction, Slot};

use super::{Function, Program, continues, relative_target, within};
use crate::machine::{Role, Scalars, size_of};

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
        let mut paths = vec![(address, registers)];
        let (mut seen, mut parked) = (HashSet::new(), 0);
        'paths: while let Some((start, mut held)) = paths.pop() {
            let range = if start < function.start { 0..0 } else { start..function.end };
            for (at, instruction) in self.scalar_instructions(function, range) {
                let (flow, target) = (instruction.flow(), relative_target(&instruction, at));
                if held.is_empty() || flow != Flow::Next && !seen.insert((at, held)) {
                    continue 'paths;
                }
                let Some(left) = budget.checked_sub(1) else { return false };
                *budget = left;
                let (reads, writes) = Scalars::used_by(&instruction);
                match reads.meets(held).then(|| self.role(&instruction)) {
                    None => {}
                    Some(Some(Role::PrefetchesCode)) => prefetched = true,
                    Some(Some(Role::WritesLane)) => {
                        // Vector instructions can read it there too.
                        leaves = true;
                        let lanes = lanes_of(&instruction) & !parked;
                        parked |= lanes;
                        paths.extend(self.unparked(function, lanes, budget));
                    }
                    Some(_) => return false,
                }
                held = held - writes;
                leaves |= target.is_none() && !matches!(flow, Flow::Next | Flow::End | Flow::Trap);
                paths.extend(target.map(|target| (target, held)));
                if !continues(flow) {
                    continue 'paths;
                }
            }
            leaves |= !held.is_empty();
        }
        // An address that was made for nothing here may be an argument or a result.
        *budget > 0 && (prefetched || !leaves)
    }

    /// Where the function reads one of some lanes back, and into what. Their vector registers are not
    /// told apart, since one may be copied whole.
    fn unparked(
        &self,
        function: &Function,
        lanes: u64,
        budget: &mut u64,
    ) -> impl Iterator<Item = (u64, Scalars)> {
        let all = &self.lane_reads
            [within(&self.lane_reads, function.start..function.end, |&address| address)];
        let addresses = if lanes == 0 { &[] } else { all };
        *budget = budget.saturating_sub(addresses.len() as u64);
        addresses.iter().filter_map(move |&address| {
            let read = self.decode(function, address).filter(|read| lanes_of(read) & lanes != 0)?;
            Some((address + size_of(&read), Scalars::used_by(&read).1))
        })
    }
}
