//! Checks that each address that is used means what it meant, and leads to the same data.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::allocation::Launches;
use super::stale::{Reader, Search, Stale};
use crate::claim::starting_in;
use crate::code::JUMPED_TO;
use crate::flow::state::Place;
use crate::flow::step::Use;
use crate::flow::value::{Known, Pair};
use crate::flow::{Block, Flow};
use crate::{Case, Effort, Fault, Kind, WORD};

/// After so many searches that find a reader, every other address counts as read too.
const MOST_READERS: usize = 64;

impl Case<'_> {
    pub fn is_harmless(&self, used: Use) -> bool {
        let known = match used {
            Use::Load(at, _) => Known::Address(at),
            Use::Compare(known) | Use::Escape(known) | Use::Indexed(known) => known,
        };
        self.simplified(known) == Known::DATA
    }
}

/// The addresses inside functions that a callee or a caller may read from a register. Those that
/// were `asked` about before are left out.
pub fn taken_by_callees(flow: &Flow, asked: &mut BTreeSet<Pair>) -> Vec<Pair> {
    let (launches, old) = (Launches::new(flow), &flow.case.old);
    let (mut search, mut taken) = (Search::new(flow, &launches), Vec::new());
    for (index, block) in flow.blocks.iter().enumerate() {
        for &(place, used) in block.passed() {
            let Use::Escape(Known::Address(at)) = used else { continue };
            let is_spent = is_spent(flow, block, at.old);
            let is_new =
                old.is_text(at.old) && !old.starts_function(at.old) && !asked.contains(&at);
            let takes = |reader| match reader {
                // What a callee loads from is data.
                Reader::At(_, it) if it.accesses_memory() && matches!(place, Place::Scalar(_)) => {
                    false
                }
                // An opaque function seems to read every register that it names.
                Reader::At(address, _) if is_spent => {
                    !old.function_at(address).is_some_and(|it| flow.opaque.contains_key(&it))
                }
                _ => true,
            };
            if is_new
                && (!is_spent || block.has_known_callee())
                && (taken.len() >= MOST_READERS
                    || search.reader_from_exit(index, Stale::of(place)).is_some_and(takes))
            {
                asked.insert(at);
                taken.push(at);
            }
        }
    }
    taken
}

/// Whether an address that a block leaves in a register serves a jump that is followed, and so is
/// not meant for unknown code. A jump that is not followed may be the return from an open call.
fn is_spent(flow: &Flow, block: &Block, address: u64) -> bool {
    let exits = block.exits();
    let may_return = exits.is_computed || exits.is_unknown && !exits.calls;
    flow.code.has(address, JUMPED_TO) && !(may_return && block.before.calls.contains(&address))
}

pub fn check_uses(flow: &Flow) -> Result<(), Fault> {
    let mut passed = HashSet::new();
    for &(address, used) in flow.blocks.iter().flat_map(|block| block.uses()) {
        if let Err((kind, what)) = check_use(flow, used, &mut passed) {
            return Err(kind.at(address, flow.case.claim.start(address), what));
        }
    }
    Ok(())
}

/// A value that has lost its meaning may stay in a register that nothing reads.
pub fn check_passed_on(flow: &Flow, search: &mut Search) -> Result<(), Fault> {
    let mut passed = HashSet::new();
    for (index, block) in flow.blocks.iter().enumerate() {
        for &(place, used) in block.passed() {
            // The distance of a jump is not meant for code that is not followed from here.
            if flow.effort == Effort::Callees
                && matches!(used, Use::Escape(Known::Number(_)))
                && !block.has_known_callee()
            {
                continue;
            }
            let (Err((kind, what)), stale) = (check_use(flow, used, &mut passed), Stale::of(place))
            else {
                continue;
            };
            if let Some(reader) = search.reader_from_exit(index, stale) {
                let what = format!("{stale} is passed on to {reader}, and {what}");
                return Err(kind.at(block.start, block.new, what));
            }
        }
    }
    Ok(())
}

/// `passed` holds the indexed addresses that are known to be good.
fn check_use(flow: &Flow, used: Use, passed: &mut HashSet<Pair>) -> Result<(), (Kind, String)> {
    let case = flow.case;
    match used {
        _ if case.is_harmless(used) => Ok(()),
        Use::Compare(known) => check_use(flow, Use::Escape(known), passed),
        Use::Escape(Known::Number(number)) | Use::Indexed(Known::Number(number)) => {
            let Pair { old, new } = number;
            Err((Kind::Address, format!("the number {old:#x} has become {new:#x}")))
        }
        Use::Load(at, _) | Use::Escape(Known::Address(at)) | Use::Indexed(Known::Address(at))
            if !case.old.is_text(at.old) =>
        {
            lost(at)
        }
        Use::Load(at, size) => compare(case, at, u64::from(size).max(WORD)),
        Use::Escape(Known::Address(at)) => check_escape(case, at),
        Use::Indexed(Known::Address(at)) if passed.contains(&at) => Ok(()),
        Use::Indexed(Known::Address(at)) => check_indexed(flow, at).map(|()| _ = passed.insert(at)),
    }
}

fn lost(Pair { old, new }: Pair) -> Result<(), (Kind, String)> {
    Err((
        Kind::Address,
        format!("the address {old:#x} has become {new:#x}, which is another place"),
    ))
}

/// A jump to the new address must come to the instruction that the old one named.
pub fn check_escape(case: &Case, at: Pair) -> Result<(), (Kind, String)> {
    let Some(new) = case.claim.start(at.old) else { return Ok(()) };
    let (goal, wave) = (Pair { new, ..at }, case.processor.isa.waves[0]);
    case.follow(at.new, goal, wave, &mut Vec::new()).map_or_else(|| lost(at), |_| Ok(()))
}

fn compare(case: &Case, at: Pair, size: u64) -> Result<(), (Kind, String)> {
    match case.old.loaded(at.old, size as usize) {
        old if old == case.new.loaded(at.new, old.len()) => Ok(()),
        _ => Err((Kind::Data, format!("the data at {:#x} may be loaded, and has changed", at.old))),
    }
}

/// An address in the code to which something unknown is added.
fn check_indexed(flow: &Flow, base: Pair) -> Result<(), (Kind, String)> {
    let case = flow.case;
    let Some(index) = case.old.function_at(base.old) else { return Ok(()) };
    let (function, is_opaque) =
        (case.old.functions[index].range.clone(), flow.opaque.contains_key(&index));
    let moved = |old: u64| Pair { old, new: old.wrapping_sub(base.old).wrapping_add(base.new) };
    let words = |range: Range<u64>| (range.start / WORD..range.end / WORD).map(|word| word * WORD);
    let is_data = |&old: &u64| !flow.is_seen_to_run(old);
    let check = |old| case.claim.moved(old).map_or(Ok(()), |_| compare(case, moved(old), WORD));
    if is_data(&base.old) {
        // In an opaque function a table cannot be told from the code after it, which has patches.
        let is_table = |old: &u64| {
            is_data(old) && !(is_opaque && *old > base.old && case.claim.patch(*old).is_some())
        };
        let earlier =
            words(function.start..base.old).rev().take_while(|it| !is_opaque && is_data(it));
        return earlier
            .chain(words(base.old..function.end).take_while(is_table))
            .try_for_each(check);
    }
    let runs = starting_in(case.claim.runs, function.clone());
    if let Some(run) = runs.iter().find(|run| run.new.start != moved(run.old.start).new) {
        let what = format!(
            "something unknown is added to {:#x}, and {:#x} has not kept its distance from that",
            base.old, run.old.start
        );
        return Err((Kind::Address, what));
    }
    words(function).filter(|it| !is_opaque && is_data(it)).try_for_each(check)
}
