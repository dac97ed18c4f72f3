//! Guards on the instructions around a site.

use std::ops::Range;

use gfxpatch_isa::{File, Flow, Instruction, Slot, Value};

use super::Site;
use super::site::Origin;

use crate::analysis::span;
use crate::code::Kind;
use crate::machine::{Planned, Reason, Vectors};

/// A guard counts at most this many instructions, which bounds the work at each site.
const MOST: usize = 32;

/// What an instruction means to a search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meets {
    Goal,
    Passes,
    /// It passes if it is a site of the asking rule that reaches the goal, and nothing on its way
    /// there reads this site's result.
    PassesIfOwnAndIndependent,
    Stops,
}

/// Sites of one rule that follow each other and share the goal of their searches. Sites are seen
/// last first, so each only has to ask whether it can become the new head.
#[derive(Default)]
pub(super) struct Run {
    /// The rule, the address and the instruction.
    head: Option<(usize, u64, Instruction)>,
    /// What they all read.
    reads: Vectors,
}

/// For a search that passes over no site.
pub fn no_operands() -> Option<[Value; 0]> {
    None
}

fn vectors(values: &[Value]) -> impl Iterator<Item = Range<u16>> {
    values.iter().filter_map(|value| match *value {
        Value::Register(register) if register.file == File::Vector => Some(span(register)),
        _ => None,
    })
}

/// An instruction to look for, and the slots in which it may hold anything.
pub type Expected<'e> = (Planned, &'e [Slot]);

fn is(found: &Instruction, (expected, free): &Expected) -> bool {
    let (expected, mut ignored) = (expected.instruction, [0; gfxpatch_isa::MAX_WORDS]);
    for &slot in *free {
        ignored
            .iter_mut()
            .zip(expected.slot_bits(slot))
            .for_each(|(ignored, bits)| *ignored |= bits);
    }
    let mut words = found.words().iter().zip(expected.words()).zip(ignored);
    found.form() == expected.form()
        && words.all(|((found, expected), ignored)| (found ^ expected) & !ignored == 0)
}

impl Site<'_> {
    /// How many times these instructions run directly before the site, on every path.
    pub fn count_before(&self, lines: &[Expected]) -> i64 {
        let mut count = 0;
        self.stream.visit_earlier(self.origin, self.matcher(lines.iter().rev(), &mut count));
        (count / lines.len().max(1)) as i64
    }

    /// How many times they follow it directly, in the same block.
    pub fn count_after(&self, lines: &[Expected]) -> i64 {
        let mut count = 0;
        self.stream.visit_later(self.origin, self.matcher(lines.iter(), &mut count));
        (count / lines.len().max(1)) as i64
    }

    /// Counts neighbours for as long as they repeat `lines`.
    fn matcher<'e>(
        &self,
        lines: impl Iterator<Item = &'e Expected<'e>> + Clone,
        count: &mut usize,
    ) -> impl FnMut(&Planned, u64) -> bool {
        let mut lines = lines.cycle();
        move |found, address| {
            let matches = lines.next().is_some_and(|line| is(&found.instruction, line));
            if matches {
                self.rely_on(address);
                *count += 1;
            }
            matches && *count < MOST
        }
    }

    fn rely_on(&self, address: u64) {
        let (first, last) = self.origin.seen.get();
        self.origin.seen.set((first.min(address), last.max(address)));
    }

    /// Whether straight-line code after the site comes to a goal. `reads` and `writes` give
    /// the operands of the site, if it may be part of a run.
    #[inline(always)]
    pub fn reaches<const READS: usize, const WRITES: usize>(
        &self,
        meets: impl Fn(&Instruction) -> Result<Meets, Reason>,
        reads: impl FnOnce() -> Option<[Value; READS]>,
        writes: impl FnOnce() -> Option<[Value; WRITES]>,
    ) -> Result<bool, Reason> {
        if self.is_entry {
            let first = self.first_from(self.origin.address, &meets)?;
            return Ok(first.is_some_and(|found| found.1 == Meets::Goal));
        }
        let (mut run, mut end) = (self.stream.run.borrow_mut(), Ok(None));
        self.stream.visit_later(self.origin, |Planned { instruction, .. }, address| {
            let is_head = |head: &(usize, u64, Instruction)| {
                (head.0, head.1) == (self.rule, address) && head.2 == *instruction
            };
            match meets(instruction) {
                Ok(Meets::Passes) => return instruction.flow() == Flow::Next,
                Ok(Meets::Goal) => end = Ok(Some((address, false))),
                Ok(Meets::PassesIfOwnAndIndependent) if run.head.as_ref().is_some_and(is_head) => {
                    end = Ok(Some((address, true)))
                }
                other => end = other.map(|_| None),
            }
            false
        });
        let Some((address, joins)) = end? else { return Ok(false) };
        if !joins {
            run.reads = Vectors::NONE;
        } else if writes().is_none_or(|writes| vectors(&writes).any(|it| run.reads.meets(it))) {
            return Ok(false);
        }
        match reads() {
            Some(reads) => {
                vectors(&reads).for_each(|tuple| run.reads.insert(tuple));
                run.head = Some((self.rule, self.origin.address, *self.instruction()));
            }
            None => run.head = None,
        }
        self.rely_on(address);
        Ok(true)
    }

    /// The first instruction that does not pass, on the way from a kernel's entry. That way may lead
    /// through trampolines, so it is followed in the input and across jumps.
    fn first_from(
        &self,
        start: u64,
        meets: &dyn Fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<Option<(u64, Meets)>, Reason> {
        let (program, mut start) = (self.origin.analysis.program, Some(start));
        for _ in 0..MOST {
            let Some((from, function)) =
                start.take().and_then(|at| Some((at, program.function_at(at)?)))
            else {
                break;
            };
            for (address, instruction) in program.instructions(&program.functions[function], from) {
                match (meets(&instruction)?, instruction.flow()) {
                    (Meets::Passes, Flow::Next) => continue,
                    (_, Flow::Jump) => {
                        start = program
                            .controls_in(address..address + 1)
                            .first()
                            .and_then(|jump| jump.target())
                    }
                    (met, _) => return Ok(Some((address, met))),
                }
                break;
            }
        }
        Ok(None)
    }

    /// Whether the site is the first instruction of its kernel that does not pass.
    pub fn follows_entry(
        &self,
        meets: fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason> {
        let Origin { function, address, .. } = *self.origin;
        let question = (function.start, self.rule);
        let first = match self.stream.opening.get() {
            Some((asked, first)) if asked == question => first,
            _ => self.first_from(function.start, &meets)?.map(|found| found.0),
        };
        self.stream.opening.set(Some((question, first)));
        Ok(function.kind == Kind::Kernel && first == Some(address))
    }
}
