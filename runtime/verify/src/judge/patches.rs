//! Checks each stretch of new instructions: that they are legal, and what they do to registers.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use gfxpatch_isa::{File, Flow as Next, Instruction};

use super::allocation::Launches;
use super::approach::{Approach, Approaches};
use super::effect::Effect;
use super::stale::{Search, Stale};
use crate::flow::state::{bits, tuple};
use crate::flow::{Block, Flow, Kernel};
use crate::{Case, Fault, Kind, Passed, code};

/// After its arguments a kernel may get three workgroup IDs, a word about the workgroup, and the
/// offset of its private memory.
const SYSTEM_SCALARS: u16 = 5;
/// A prologue lies within so many bytes of a kernel's start.
const PROLOGUE_REACH: u64 = 256;

/// What some new code asks of its surroundings.
struct Needs {
    /// How many VGPRs must be allocated. Zero if the old instruction needed as many.
    vectors: u16,
    spilled: Option<Range<i64>>,
    /// These must be dead after it.
    dead: Vec<Stale>,
    /// No memory instruction may still need these for a replay.
    settled: Vec<Stale>,
}

pub fn check(flow: &Flow, approaches: &Approaches, launches: &Launches) -> Result<Passed, Fault> {
    let mut search = Search::new(flow, launches);
    search.minds_arguments = true;
    let (case, mut passed) = (flow.case, Passed::default());
    // Real code repeats most of its patches.
    let mut known = HashMap::default();
    let provide = |search: &mut Search,
                   index: usize,
                   new: u64,
                   needs: &Needs,
                   is_after: bool,
                   is_first: bool| {
        let block = &flow.blocks[index];
        let provided = launches.provide(index, needs.vectors, needs.spilled.clone());
        provided.map_err(|what| Kind::Allocation.at(block.start, new, what))?;
        for &stale in &needs.dead {
            let end = if is_after { block.end } else { block.start };
            let reader = match is_after {
                _ if is_first && holds_nothing_yet(flow, block, end, stale) => None,
                _ if stale.vector().is_some_and(|number| launches.is_added(index, number)) => None,
                true => search.reader_from_end(index, stale),
                false => search.reader_from_start(index, stale),
            };
            if let Some(reader) = reader {
                let what = format!(
                    "the new code leaves another value in {stale}, which {reader} may read"
                );
                return Err(Kind::Clobber.at(block.start, new, what));
            }
        }
        Ok(())
    };
    for (index, block) in flow.blocks.iter().enumerate() {
        let Some(patch) = flow.patch_of(block) else { continue };
        let [old, new] = [(&case.old, &patch.old), (&case.new, &patch.new)]
            .map(|(image, range)| image.code(range.start).get(..range.clone().count()));
        let needs = match known.entry((old, new, block.before.banks, block.before.wave)) {
            Entry::Occupied(found) => found.into_mut(),
            Entry::Vacant(room) => room.insert(of_patch(case, block, patch.new.clone())?),
        };
        let is_first = !needs.dead.is_empty() && only_follows_launch(flow, approaches, block);
        provide(&mut search, index, patch.new.start, needs, true, is_first)?;
        let may_be_replayed = |&stale: &Stale| match stale {
            Stale::Scalar(code) => {
                search.scalars_of(block.function).read_by_memory & bits(code..code + 1) != 0
            }
            other => other != Stale::Condition,
        };
        if needs.settled.iter().any(may_be_replayed) {
            passed.may_disturb_replay.push(patch.new.clone());
        }
    }
    for &Approach { block, is_launch, ref code } in &approaches.list {
        let needs = needs(case, &flow.blocks[block], None, code)?;
        provide(&mut search, block, code[0].0, &needs, false, is_launch)?;
    }
    Ok(passed)
}

fn of_patch(case: &Case, block: &Block, new: Range<u64>) -> Result<Needs, Fault> {
    let code = Vec::from_iter(case.instructions(&case.new, new.clone(), block.before.wave));
    let end = code.last().map_or(new.start, |last| code::end(last.0, &last.1));
    if end != new.end {
        return Err(Kind::Legality.at(block.start, end, "its patch does not decode"));
    }
    let site = case.decode(&case.old, block.start, block.before.wave);
    let goes_on = |instruction: &Instruction| instruction.flow() == Next::Next;
    if site.as_ref().is_some_and(goes_on) && !code.iter().all(|it| goes_on(&it.1)) {
        return Err(Kind::Claim.at(block.start, new.start, "its patch holds a jump"));
    }
    needs(case, block, site.as_ref(), &code)
}

/// `code` stands for the one instruction of a block, or with no `site` runs before the block.
fn needs(
    case: &Case,
    block: &Block,
    site: Option<&Instruction>,
    code: &[(u64, Instruction)],
) -> Result<Needs, Fault> {
    let [mut old, mut new] = [(); 2].map(|()| Effect::new(case, block.before.banks));
    site.into_iter().for_each(|site| old.add_site(site));
    for (address, instruction) in code {
        if Some(instruction) == site {
            new.add_site(instruction);
            continue;
        }
        let is_inherited =
            |site: &Instruction| site.form() == instruction.form() && site.check_legal().is_err();
        if let Err(why) = instruction.check_legal()
            && !site.is_some_and(is_inherited)
        {
            let what = format!("`{instruction}` is illegal: {why}");
            return Err(Kind::Legality.at(block.start, *address, what));
        }
        new.add(instruction);
    }
    let fault = |what| Err(Kind::Clobber.at(block.start, code.first().map(|it| it.0), what));
    if new.banks != old.banks || new.writes_blindly(&old) {
        return fault("the new code loses track of the VGPR banks");
    }
    let dead = new.differences(&old);
    if dead.iter().any(|it| matches!(*it, Stale::Scalar(code) if code >= case.processor.exec)) {
        return fault("the new code does not restore EXEC");
    }
    let vectors = if new.vectors > old.vectors { new.vectors } else { 0 };
    Ok(Needs { vectors, dead, settled: new.unguarded(&old), spilled: new.spilled })
}

/// Whether a block lies near a kernel's start, and only a launch leads to it.
fn only_follows_launch(flow: &Flow, approaches: &Approaches, block: &Block) -> bool {
    let start = flow.case.old.functions[block.function].range.start;
    block.end - start <= PROLOGUE_REACH
        && flow.entered_by[block.function].is_empty()
        && !flow.kernels_at(start).is_empty()
        && !approaches.jumps_up_to(block)
}

/// Whether neither a launch nor the kernel's code up to `end` puts a value in a register.
fn holds_nothing_yet(flow: &Flow, block: &Block, end: u64, stale: Stale) -> bool {
    let (case, Stale::Scalar(code)) = (flow.case, stale) else { return false };
    let start = case.old.functions[block.function].range.start;
    let is_argument = |kernel: &Kernel| {
        code < kernel.old.get(case.processor.descriptor.user_scalars) as u16 + SYSTEM_SCALARS
    };
    let mut is_named = false;
    for (_, instruction) in case.instructions(&case.old, start..end, block.before.wave) {
        instruction.for_each_scalar(|register, _| {
            is_named |= register.file == File::Scalar && tuple(register).contains(&code);
        });
    }
    !is_named && !flow.kernels_at(start).iter().any(is_argument)
}
