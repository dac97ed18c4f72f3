//! Compares the VGPRs that a kernel allocates with those that its code names.

use std::collections::HashMap;

use gfxpatch_isa::Flow;

use super::group::locate;
use super::{ALLOCATION, Cure, Finding};
use crate::analysis::{Analysis, ModuleAnalyses};
use crate::ir::{Kind, values_of};

const REASON: &str = "The kernel's descriptor allocates fewer vector registers than its code uses";

/// What each part of the code needs, and where it goes on. A part is a basic block, or a whole group
/// if that has only one entry.
#[derive(Default)]
pub struct Needs {
    /// Its highest VGPR, and the instruction that names it.
    highest: Vec<Option<(u16, u64)>>,
    /// Pairs of a part and one that leads to it.
    links: Vec<(usize, usize)>,
    /// The same, where the first is known by its address in another group.
    calls: Vec<(u64, usize)>,
    entries: HashMap<u64, usize>,
}

impl Needs {
    /// `named` holds VGPRs of the group, each with an instruction that names it. A call
    /// through a pointer names no callee, and is not counted.
    pub fn add(&mut self, analysis: &Analysis, named: &[(u16, u64)]) {
        let (program, cfg, first) = (analysis.program, analysis.cfg(), self.highest.len());
        let (blocks, mut entries) =
            (&cfg.blocks, Vec::from_iter(analysis.entries().map(|it| it.0)));
        entries.dedup();
        let is_whole = entries.len() == 1;
        let part_at = |address| first + if is_whole { 0 } else { cfg.block_at(address) };
        self.highest.resize(first + if is_whole { 1 } else { blocks.len() }, None);
        self.entries.extend(entries.iter().map(|&entry| (entry, part_at(entry))));
        for &(register, address) in named {
            let highest = &mut self.highest[part_at(address)];
            if highest.is_none_or(|known| known.0 < register) {
                *highest = Some((register, address));
            }
        }
        let exits = blocks.iter().filter(|block| block.leaves).filter_map(|block| block.control);
        for exit in exits.filter(|exit| analysis.is_reachable(exit.address)) {
            let callees = program.callees(&exit).flatten();
            self.calls.extend(callees.map(|callee| (callee, part_at(exit.address))));
        }
        let follows_call =
            |it: usize| it > 0 && blocks[it - 1].control.is_some_and(|it| it.is_call());
        for (to, from) in if is_whole { Vec::new() } else { cfg.edges() } {
            // A subroutine goes back only to the code that called it.
            let is_jump = blocks[from].control.is_some_and(|it| it.flow == Flow::IndirectJump);
            let from = if is_jump && follows_call(to) { to - 1 } else { from };
            self.links.push((first + to, first + from));
        }
    }

    pub fn check<'p>(self, module: &'p ModuleAnalyses<'p>, out: &mut Vec<Finding>) {
        let (Self { mut highest, mut links, calls, entries }, program) = (self, module.program);
        let link = |&(callee, from): &(u64, usize)| Some((*entries.get(&callee)?, from));
        links.extend(calls.iter().filter_map(link));
        links.sort_unstable();
        // Going from the greediest part down, each that leads to it is raised at most once.
        let mut waiting: Vec<_> = (0..highest.len()).collect();
        waiting.sort_by_key(|&part| highest[part]);
        while let Some(callee) = waiting.pop() {
            for caller in values_of(&links, callee) {
                if highest[caller] < highest[callee] {
                    highest[caller] = highest[callee];
                    waiting.push(caller);
                }
            }
        }
        for kernel in program.functions.iter().filter(|function| function.kind == Kind::Kernel) {
            let highest = entries.get(&kernel.start).and_then(|&part| highest[part]);
            let Some((register, address)) = highest else { continue };
            if let Some(allocated) = module.most_vgprs(kernel).filter(|&most| register >= most) {
                let advice = format!("allocate at least {}, and not {allocated}", register + 1);
                out.push(Finding {
                    other: Some(locate(program, address)),
                    register: Some(format!("v{register}")),
                    ..Finding::new(
                        program,
                        kernel.start,
                        (ALLOCATION, REASON),
                        Cure::Manual(advice),
                    )
                });
            }
        }
    }
}
