//! Tells an address that is only a prefetch hint from one that the program depends on.

use std::collections::HashSet;

use gfxpatch_isa::Flow;

use super::{Function, Program, continues, relative_target};
use crate::machine::{Role, Scalars, size_of};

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
        let mut seen = HashSet::new();
        while let Some((mut at, mut held)) = paths.pop() {
            while !held.is_empty() {
                let inside = (function.start..function.end).contains(&at);
                let Some(instruction) = self.decode(function, at).filter(|_| inside) else {
                    leaves = true;
                    break;
                };
                let (reads, writes) = Scalars::used_by(&instruction);
                let is_read = reads.meets(held);
                if *budget == 0 || is_read && self.role(&instruction) != Some(Role::PrefetchesCode)
                {
                    return false;
                }
                *budget -= 1;
                prefetched |= is_read;
                held = held - writes;
                let (flow, target) = (instruction.flow(), relative_target(&instruction, at));
                leaves |= target.is_none() && !matches!(flow, Flow::Next | Flow::End | Flow::Trap);
                paths.extend(target.map(|target| (target, held)).filter(|path| seen.insert(*path)));
                if !continues(flow) {
                    break;
                }
                at += size_of(&instruction);
            }
        }
        // An address that was made for nothing here may be an argument or a result.
        prefetched || !leaves
    }
}
