//! Asks the rules about single instructions, whatever the engine thinks can run.

use gfxpatch_targets::machine::{Planned, Sequence, size_of};
use gfxpatch_targets::rules::Verdict;
use gfxpatch_verify::Trigger;

use super::context::Site;
use crate::analysis::Analysis;
use crate::ir::slice_in;
use crate::passes::expansion::{Selection, rules_in};
use crate::passes::origin::Origin;
use crate::passes::stream::Stream;

/// What the rules make of those of `addresses`, which are in order, that lie in one group.
pub fn probe(selection: Selection, analysis: &Analysis, addresses: &[u64]) -> Vec<(u64, Trigger)> {
    let (book, mut found) = (selection.book, Vec::new());
    for function in analysis.members().iter().rev() {
        let mut stream = Stream::default();
        let mut sequence = Sequence::new(book.machine.isa, function.wave);
        for &address in slice_in(addresses, function.start..function.limit, |&it| it).iter().rev() {
            let Some(instruction) = &analysis.program.decode(function, address) else { continue };
            let code = address..address + size_of(instruction);
            let origin = Origin::new(analysis, function, instruction, code);
            stream.begin_site(true);
            stream.pending.push(Planned { instruction: *instruction, banks: None });
            for rule in rules_in(book.rules_for(instruction, selection.enabled)) {
                let Some(site) = Site::new(&origin, &stream, &selection, rule, false) else {
                    break;
                };
                let (verdict, name) = (site.apply(&mut sequence), book.rules[rule].name);
                sequence.clear();
                let (first, last) = origin.seen.replace((address, address));
                let trigger = match verdict {
                    Ok(Verdict::Leave) if first < last => Trigger::Guarded(name, first..=last),
                    Ok(Verdict::Leave | Verdict::FitPrefetch) => continue,
                    Err(_) if selection.allows(rule) => continue,
                    _ => Trigger::Left(name),
                };
                found.push((address, trigger));
            }
        }
    }
    found
}
