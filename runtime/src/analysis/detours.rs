//! Follows the banks through trampolines that lie in another section, and so in another unit.

use super::banks::transfer;
use super::{Analysis, Graph, Whole};
use crate::code::{Control, Kind, within};
use crate::machine::Banks;

impl<'p> Whole<'p> {
    /// The banks where a detour lands. `None` if none is followed to this address.
    pub(super) fn banks_after_detour(&'p self, target: u64, by_convention: Banks) -> Option<Banks> {
        let index = self.program.detours.binary_search_by_key(&target, |detour| detour.0).ok()?;
        let solved = &self.banks_after_detours[usize::from(by_convention == Banks::ZERO)];
        *solved.get_or_init(|| self.solve_detours(by_convention)).get(index)?
    }

    /// Whether the banks are followed across a jump, which then need not keep to the convention.
    pub(super) fn is_followed(&'p self, jump: Control) -> bool {
        jump.target().is_some_and(|target| {
            self.program.detours.binary_search(&(target, jump.address)).is_ok()
                && self.banks_after_detour(target, Banks::ZERO).is_some()
        })
    }

    /// One dataflow over all the units that detours join. Empty if not all paths are known.
    fn solve_detours(&'p self, by_convention: Banks) -> Vec<Option<Banks>> {
        let (program, detours) = (self.program, &self.program.detours);
        let ends = detours.iter().flat_map(|&(target, jump)| [target, jump]);
        let mut units = Vec::from_iter(ends.map(|address| program.unit_at(address)));
        units.sort_unstable();
        units.dedup();
        let (mut graph, mut set_last, mut entries) = (Graph::default(), vec![], vec![]);
        for analysis in units.into_iter().map(|unit| self.analyse(&program.units[unit])) {
            if analysis.unit.is_opaque {
                return Vec::new();
            }
            graph.append(analysis.graph());
            set_last.extend(analysis.banks_set_by_blocks());
            entries.extend(analysis.entries().filter(|it| !analysis.is_only_detoured_to(it.0)));
        }
        for &(target, jump) in detours {
            let (from, to) = (graph.block_at(jump), graph.block_at(target));
            graph.set_targets(from, [to]);
        }
        let entries = entries.into_iter().map(|(address, is_kernel)| {
            (graph.block_at(address), if is_kernel { Banks::ZERO } else { by_convention })
        });
        let transfer = transfer(&graph, &set_last, || by_convention);
        let states = graph.forward(entries, transfer, Banks::join);
        detours.iter().map(|&(target, _)| states[graph.block_at(target)]).collect()
    }
}

impl Analysis<'_> {
    /// Whether an entry has no symbol, descriptor or pointer, but for detours.
    pub fn is_only_detoured_to(&self, address: u64) -> bool {
        let (program, function) = (self.program, self.function_at(address));
        let pointers = within(&program.pointers, address..address + 1, |&pointer| pointer).len();
        let is_named = function.name().is_some() || function.kind == Kind::Kernel;
        pointers > 0
            && pointers == program.detours_to(address)
            && !(is_named && function.start == address)
    }
}
