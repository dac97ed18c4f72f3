//! Finds each old function in the new object, and proves its instructions and branches.

use std::collections::{BTreeSet, VecDeque};

use gfxpatch_targets::machine::{SgprSet, WORD};

use super::case::{Case, old_address};
use super::locations::{Body, Locations};
use super::walk::{Findings, Walk};
use crate::Error;
use crate::analysis::Analysis;
use crate::ir::{EditMode, Ending, Function, Kind, within};
use crate::passes::{Expansion, PassManager, Selection};

/// How many runs of unaccounted code are tried for a group that nothing points to.
const MOST_GUESSES: usize = 256;
const MOST_TURNS: usize = 4;

/// A way in which a group may have been placed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Its patches are inline, and its device functions have kept their addresses.
    Inline,
    /// Its patches are inline, and its device functions have left jumps behind.
    Forwarded,
    /// Its patches lie in trampolines.
    Apart,
}

/// One guess at how a group was placed.
struct Attempt<'a, 'p> {
    case: &'a Case<'p>,
    analysis: &'a Analysis<'p>,
    expansion: &'a Expansion,
    shape: Shape,
    /// Where its first function lies, if nothing points to that.
    guess: u64,
}

impl<'p> Case<'p> {
    pub fn locate_all(&self, selection: Selection) -> Result<Locations<'p>, Error> {
        let (mut locations, passes) = (Locations::new(self.old), PassManager::new(selection));
        let mut lost = Vec::new();
        for (index, group) in self.old.groups.iter().enumerate() {
            match self.locate(index, &[group.start], &passes, &mut locations) {
                Err(error) if self.old.members(group)[0].kind == Kind::Unnamed => {
                    lost.push((index, error));
                }
                other => other?,
            }
        }
        if lost.is_empty() {
            return Ok(locations);
        }
        // Nothing says where code without a name went, so it is looked for among what is left.
        let mut free: BTreeSet<_> = self.unclaimed(&mut locations).map(|gap| gap.start).collect();
        // One that lies right behind another shows only once that is found, so it gets a few turns.
        let mut lost =
            VecDeque::from_iter(lost.into_iter().map(|(index, error)| (index, error, 1)));
        while let Some((index, error, turn)) = lost.pop_front() {
            let starts = free.iter().take(MOST_GUESSES);
            // A replacement may begin with a no-op, which looks like padding.
            let guesses: Vec<_> = starts.flat_map(|&at| [at, at.wrapping_sub(WORD)]).collect();
            if self.locate(index, &guesses, &passes, &mut locations).is_err() {
                if turn == MOST_TURNS {
                    return Err(error);
                }
                lost.push_back((index, error, turn + 1));
                continue;
            }
            let bodies = &locations.bodies[self.old.groups[index].functions.clone()];
            let (start, end) = (bodies[0].code.start, bodies[bodies.len() - 1].code.end);
            free.remove(&start);
            free.remove(&(start + WORD));
            free.extend(self.text(end).and_then(|text| self.first_code(text, end..text.end())));
        }
        Ok(locations)
    }

    /// Tries each shape. If none fits, the likeliest one gives the error.
    fn locate(
        &self,
        index: usize,
        guesses: &[u64],
        passes: &PassManager,
        locations: &mut Locations<'p>,
    ) -> Result<(), Error> {
        let group = &self.old.groups[index];
        let analysis = &self.module.analyse(group);
        let mut likeliest = None;
        let mut note = |shape, findings: &Findings, error: Error| {
            let rank = likelihood(shape, findings, &error);
            if likeliest.as_ref().is_none_or(|(known, _)| rank > *known) {
                likeliest = Some((rank, error));
            }
        };
        let inline = &[Shape::Inline, Shape::Forwarded][..];
        for (mode, shapes) in [(EditMode::Inline, inline), (EditMode::OutOfLine, &[Shape::Apart])] {
            let mut expansion = passes.run(analysis, mode);
            if !expansion.log.refused.is_empty() {
                expansion.log.refused.sort_by_key(|refusal| refusal.address);
                note(shapes[0], &Findings::default(), Error::Refused(expansion.log.refused));
                continue;
            }
            expansion.log.sites.sort_unstable();
            for (&shape, &guess) in shapes.iter().flat_map(|s| guesses.iter().map(move |g| (s, g)))
            {
                let attempt = Attempt { case: self, analysis, expansion: &expansion, shape, guess };
                let mut findings = Findings::default();
                if let Err(error) =
                    locations.tentatively(|locations| attempt.run(locations, &mut findings))
                {
                    note(shape, &findings, error);
                    continue;
                }
                locations.demands.push((index, expansion.edits.demand));
                locations.sites += expansion.log.sites.len();
                locations.allowed.append(&mut expansion.log.allowed);
                locations.fit_prefetch.append(&mut expansion.log.fit_prefetch);
                return Ok(());
            }
        }
        let gone = || self.mismatch(group.start, None, "this code is gone");
        Err(likeliest.map_or_else(gone, |(_, error)| error))
    }
}

/// Orders failed attempts. The wrong shape often gets far, since most code is the same in all.
fn likelihood(shape: Shape, findings: &Findings, error: &Error) -> impl Ord + use<> {
    let Findings { is_walked, has_detour, .. } = *findings;
    let is_apart = shape == Shape::Apart;
    (is_walked, is_apart && has_detour, !is_apart, old_address(error), has_detour)
}

impl<'p> Attempt<'_, 'p> {
    fn run(&self, locations: &mut Locations<'p>, findings: &mut Findings) -> Result<(), Error> {
        let (functions, members) =
            (&self.case.old.functions, self.analysis.group.functions.clone());
        for index in members.clone() {
            let entry = self.entry(index, locations)?;
            locations.bodies[index] = self.walk(&functions[index], entry, locations, findings)?;
        }
        findings.is_walked = true;
        self.check_branches(findings, locations)?;
        members.clone().try_for_each(|index| self.check_ending(index, locations))?;
        if let Some(moved) = members.into_iter().find(|&index| !locations.is_unmoved(index))
            && let Some(reason) = self.analysis.group.pinned
        {
            let what = format!("its instructions have moved, though {reason}");
            let new = locations.bodies[moved].code.start;
            return Err(self.case.mismatch(functions[moved].start, Some(new), what));
        }
        Ok(())
    }

    /// Where execution now enters a function.
    fn entry(&self, index: usize, locations: &Locations) -> Result<u64, Error> {
        let (program, group) = (self.case.old, self.analysis.group);
        let function = &program.functions[index];
        Ok(match function.kind {
            Kind::Kernel => {
                let all = &program.object.descriptors;
                let own = within(all, function.start..function.start + 1, |found| found.entry());
                self.case.new_descriptor(&all[own.start])?.entry()
            }
            Kind::Device | Kind::Data => function.start,
            Kind::Unnamed if index == group.functions.start => self.guess,
            // It moves with its group, and further only if the function before it needs the room.
            Kind::Unnamed => {
                let traps = program.functions[index - 1].ending == Ending::Traps;
                let earliest = locations.bodies[index - 1].code.end + if traps { WORD } else { 0 };
                let shifted = locations.bodies[group.functions.start].code.start
                    + (function.start - group.start);
                let stays = locations.is_unmoved(index - 1) && shifted == function.start;
                if stays { shifted } else { shifted.max(earliest) }
            }
        })
    }

    fn walk(
        &self,
        function: &'p Function<'p>,
        entry: u64,
        locations: &mut Locations<'p>,
        findings: &mut Findings,
    ) -> Result<Body, Error> {
        let Self { case, analysis, expansion, shape, .. } = *self;
        let (old, is_apart) = (function.start, shape == Shape::Apart);
        let text = case.text(entry);
        let text = text.ok_or_else(|| case.mismatch(old, Some(entry), "no code lies there"))?;
        let first_span = locations.spans.len();
        let mut walk = Walk {
            case,
            analysis,
            function,
            expansion,
            is_apart,
            locations,
            findings,
            text,
            old,
            new: entry,
        };
        let here = expansion.edits.within(old..old + 1);
        let prologue = here.iter().find(|edit| edit.is_prologue());
        if let Some(prologue) = prologue {
            walk.prologue(prologue)?;
        }
        let approach_end = if is_apart && prologue.is_some() {
            let arguments = || SgprSet::range(0, analysis.group.user_scalars);
            Some(walk.follow_jump("from the prologue to the kernel", arguments, true)?)
        } else if shape == Shape::Forwarded && function.kind == Kind::Device {
            let note = "the function has moved, and left this jump";
            Some(walk.follow_jump(note, || analysis.live_before(old), false)?)
        } else {
            None
        };
        let start = if approach_end.is_some() { walk.new } else { entry };
        walk.body(walk.new - start)?;
        let (walked, end) = (walk.new, walk.new + (function.end - walk.old));
        let approach = approach_end.map(|end| entry..end);
        locations.claims.extend(approach.clone());
        locations.claims.push(start..walked);
        Ok(Body { code: start..end, spans: first_span..locations.spans.len(), approach })
    }

    fn check_branches(&self, findings: &mut Findings, locations: &Locations) -> Result<(), Error> {
        let (group, members) = (self.analysis.group, self.analysis.members());
        findings.hops.sort_unstable();
        let hops = &findings.hops;
        for taken in &findings.branches {
            let target = taken.old_target;
            // A branch leaves its group only for another section, and then neither end may move.
            let expected = match group.range().contains(&target) || target == group.end {
                true => {
                    let member = members.partition_point(|member| member.start <= target) - 1;
                    locations.start_in(group.functions.start + member, target)
                }
                false => target,
            };
            let hop = |from: &u64| Some(hops[hops.binary_search_by_key(from, |hop| hop.0).ok()?].1);
            // A longer chain than there are hops is a loop.
            let chain = std::iter::successors(Some(taken.new_target), hop).take(hops.len() + 1);
            let reached = chain.last().unwrap_or(taken.new_target);
            if reached != expected {
                let what = format!(
                    "the branch goes to {reached:#x}, but its target {target:#x} now lies at {expected:#x}"
                );
                return Err(self.case.mismatch(taken.old, Some(taken.new), what));
            }
        }
        Ok(())
    }

    /// What follows the last instruction must act as it did.
    fn check_ending(&self, index: usize, locations: &Locations) -> Result<(), Error> {
        let (case, machine) = (self.case, self.case.book.machine);
        let (function, code) = (&case.old.functions[index], &locations.bodies[index].code);
        let fault = |what| {
            Err(case.mismatch(function.end.max(function.start + WORD) - WORD, Some(code.end), what))
        };
        let Some(text) = case.text(code.start) else { return fault("no code lies there") };
        let padding = function.end..function.limit;
        let keeps_padding = || {
            let old = case.old.texts[function.text].bytes(padding.clone());
            case.text(function.start).is_some_and(|new| new.bytes(padding.clone()) == old)
        };
        if function.is_padding_used && !keeps_padding() {
            return fault("something points at the bytes after it, and they have changed");
        }
        match function.ending {
            Ending::Terminated => Ok(()),
            Ending::RunsOn => {
                let next = locations.bodies[index + 1].code.start;
                match case.jumps.past_no_ops(text, code.end, next) == next {
                    true => Ok(()),
                    false => fault("it no longer runs on into the next function"),
                }
            }
            Ending::Traps if code.end == function.end && keeps_padding() => Ok(()),
            Ending::Traps => match text.word(case.jumps.past_no_ops(text, code.end, text.end())) {
                Some(word) if word == machine.trap || word == machine.filler => Ok(()),
                _ => fault("it has no terminator, and no trap follows it any more"),
            },
        }
    }
}
