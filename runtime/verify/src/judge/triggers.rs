//! Checks that no trigger is left in anything that may run.

use std::ops::Range;

use foldhash::HashMap;
use gfxpatch_isa::{Flow as Next, WaveSize};

use super::approach::Approaches;
use crate::code::{self, RULE};
use crate::flow::Flow;
use crate::{Fault, Kind, Piece, Trigger};

/// Gives the instructions that it has asked about.
pub fn check(flow: &Flow, approaches: &Approaches) -> Result<Vec<u64>, Fault> {
    let case = flow.case;
    // Real code repeats most of its patches.
    let (mut suspects, mut by_patch) = (Vec::new(), HashMap::default());
    for block in &flow.blocks {
        if let Some(patch) = flow.patch_of(block) {
            let (Range { start, end }, wave) = (patch.new.clone(), block.before.wave);
            let bytes = case.new.code(start).get(..(end - start) as usize);
            let offsets = by_patch.entry((bytes, wave)).or_insert_with(|| {
                let code = case.instructions(&case.new, start..end, wave);
                Vec::from_iter(
                    code.filter(|it| case.facts.may_trigger(&it.1)).map(|it| it.0 - start),
                )
            });
            suspects.extend(offsets.iter().map(|offset| start + offset));
            continue;
        }
        let kept = Piece {
            old: block.start..block.end,
            new: block.new..block.new + (block.end - block.start),
        };
        suspects.extend(flow.code.marked(&kept, RULE));
    }
    suspects.extend(flow.copies.iter().flat_map(|copy| flow.code.marked(copy, RULE)));
    let inserted = approaches.list.iter().flat_map(|approach| &approach.code);
    suspects.extend(inserted.filter(|it| case.facts.may_trigger(&it.1)).map(|it| it.0));
    suspects.sort();
    suspects.dedup();

    for (address, trigger) in case.facts.triggers(&suspects) {
        let (rule, why) = match trigger {
            Trigger::Left(rule) => (rule, ""),
            Trigger::Guarded(rule, range) => {
                let (first, last) = range.into_inner();
                let mut before = case.instructions(&case.new, first..last, WaveSize::Wave64);
                let reached = before.try_fold(first == address, |reached, (at, instruction)| {
                    let is_site = code::end(at, &instruction) == address;
                    (instruction.flow() == Next::Next).then_some(reached || is_site)
                });
                if reached == Some(true) && !approaches.enters(first + 1..=address) {
                    continue;
                }
                (rule, ", and execution may bypass its guard")
            }
        };
        let site = case.decode(&case.new, address, case.processor.isa.waves[0]);
        let site = site.map_or(String::new(), |site| format!(": `{site}`"));
        return Err(Kind::Trigger.at(
            None,
            address,
            format!("a site of `{rule}` may run{why}{site}"),
        ));
    }
    Ok(suspects)
}
