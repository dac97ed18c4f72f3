//! Compares the vector registers that a kernel allocates with those that its code names.

use gfxpatch_isa::Flow;

use super::unit::locate;
use super::{ALLOCATION, Cure, Finding};
use crate::analysis::{Analysis, Whole};
use crate::code::{Kind, Program};

const REASON: &str = "The kernel's descriptor allocates fewer vector registers than its code uses";

/// What each function needs, and where it goes on.
pub struct Needs {
    /// Its highest vector register, and the instruction that names it.
    highest: Vec<Option<(u16, u64)>>,
    /// Pairs of a function and one that calls it, branches into it or runs into it.
    links: Vec<(usize, usize)>,
}

impl Needs {
    /// A call through a pointer names no callee, and is not counted.
    pub fn new(program: &Program) -> Self {
        let calls = program.transfers.iter().flat_map(|(address, transfer)| {
            let link =
                |&callee: &u64| program.function_at(callee).zip(program.function_at(*address));
            transfer.callees.iter().filter_map(link)
        });
        Self { highest: vec![None; program.functions.len()], links: calls.collect() }
    }

    /// `named` holds vector registers of the unit, each with an instruction that names it.
    pub fn add(&mut self, analysis: &Analysis, named: &[(u16, u64)]) {
        let (members, first) = (analysis.members(), analysis.unit.functions.start);
        let program = analysis.program;
        // A trampoline belongs to the function that jumps to it, wherever it lies.
        let has_trampolines = members.len() > 1 || !program.detours.is_empty();
        let owner = |address| {
            let site = has_trampolines.then(|| program.trampoline_at(address)).flatten();
            let own = || first + members.partition_point(|it| it.start <= address).max(1) - 1;
            site.and_then(|(jump, _)| program.function_at(jump)).unwrap_or_else(own)
        };
        for &(register, address) in named {
            let highest = &mut self.highest[owner(address)];
            if highest.is_none_or(|known| known.0 < register) {
                *highest = Some((register, address));
            }
        }
        if members.len() > 1 {
            let blocks = &analysis.graph().blocks;
            // An empty block marks the end of a function, where the next may start.
            let owner_of = |block: usize| {
                owner(
                    blocks[block]
                        .start
                        .saturating_sub((blocks[block].start == blocks[block].end).into()),
                )
            };
            let edges = analysis.graph().edges().into_iter();
            // A subroutine goes back only to the function that called it.
            let is_return = |&(to, from): &(usize, usize)| {
                let is_jump = blocks[from].control.is_some_and(|it| it.flow == Flow::IndirectJump);
                is_jump && to > 0 && blocks[to - 1].control.is_some_and(|it| it.is_call())
            };
            let reached = edges.filter(|edge| {
                !is_return(edge) && analysis.is_reachable(blocks[edge.1].end.saturating_sub(1))
            });
            let links = reached.map(|(to, from)| (owner_of(to), owner_of(from)));
            self.links.extend(links.filter(|link| link.0 != link.1));
        }
    }

    pub fn check<'p>(self, whole: &'p Whole<'p>, out: &mut Vec<Finding>) {
        let (Self { mut highest, mut links }, program) = (self, whole.program);
        links.sort_unstable();
        // Going from the greediest function down, each caller is raised at most once.
        let mut waiting: Vec<_> = (0..highest.len()).collect();
        waiting.sort_by_key(|&function| highest[function]);
        while let Some(callee) = waiting.pop() {
            let callers = links[links.partition_point(|link| link.0 < callee)..].iter();
            for &(_, caller) in callers.take_while(|link| link.0 == callee) {
                if highest[caller] < highest[callee] {
                    highest[caller] = highest[callee];
                    waiting.push(caller);
                }
            }
        }
        let kernels = program.functions.iter().zip(highest).filter(|it| it.0.kind == Kind::Kernel);
        for (kernel, highest) in kernels {
            let Some((register, address)) = highest else { continue };
            if let Some(allocated) = whole.most_vectors(kernel).filter(|&most| register >= most) {
                let cure = Cure::Manual(format!(
                    "allocate at least {}, and not {allocated}",
                    register + 1
                ));
                out.push(Finding {
                    other: Some(locate(program, address)),
                    register: Some(format!("v{register}")),
                    ..Finding::new(program, kernel.start, ALLOCATION, REASON, cure)
                });
            }
        }
    }
}
