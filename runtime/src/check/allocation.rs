//! Compares the vector registers that a kernel allocates with those that its code names.

use gfxpatch_isa::Flow;

use super::unit::locate;
use super::{ALLOCATION, Cure, Finding};
use crate::analysis::Whole;
use crate::code::Kind;

const REASON: &str = "The kernel's descriptor allocates fewer vector registers than its code uses";

/// `highest` holds each unit's highest vector register, and the instruction that names it.
pub fn check<'p>(
    whole: &'p Whole<'p>,
    mut highest: Vec<Option<(u16, u64)>>,
    out: &mut Vec<Finding>,
) {
    let program = whole.program;
    // Pairs of a callee and a caller. A call through a pointer names no callee, and is not counted.
    let mut calls = Vec::new();
    for builder in program.builders.iter().filter(|it| program.function_at(it.target).is_some()) {
        let Some(own) = program.function_at(builder.address) else { continue };
        let reader = program.first_reader(&program.functions[own], builder);
        if reader
            .is_some_and(|(_, it)| matches!(it.flow(), Flow::IndirectCall | Flow::IndirectJump))
        {
            calls.push((program.unit_at(builder.target), program.unit_at(builder.address)));
        }
    }
    calls.sort_unstable();
    // Going from the greediest unit down, each caller is raised at most once.
    let mut waiting: Vec<_> = (0..highest.len()).collect();
    waiting.sort_by_key(|&unit| highest[unit]);
    while let Some(callee) = waiting.pop() {
        let callers = calls[calls.partition_point(|call| call.0 < callee)..].iter();
        for &(_, caller) in callers.take_while(|call| call.0 == callee) {
            if highest[caller] < highest[callee] {
                highest[caller] = highest[callee];
                waiting.push(caller);
            }
        }
    }
    for (unit, highest) in program.units.iter().zip(highest) {
        // Of several kernels that branch into each other, it is not known which runs what.
        let kernel = program.members(unit).iter().find(|member| member.kind == Kind::Kernel);
        let (Some((register, address)), Some(kernel)) = (highest, kernel) else { continue };
        if let Some(allocated) = whole.most_vectors(unit).filter(|&allocated| register >= allocated)
        {
            let cure =
                Cure::Manual(format!("allocate at least {}, and not {allocated}", register + 1));
            out.push(Finding {
                other: Some(locate(program, address)),
                register: Some(format!("v{register}")),
                ..Finding::new(program, kernel.start, ALLOCATION, REASON, cure)
            });
        }
    }
}
