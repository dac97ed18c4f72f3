//! Guards on the instructions around a site.

use std::ops::Range;

use gfxpatch_isa::{Access, Flow, Instruction, Slot};

use super::Site;
use super::stream::Neighbour;
use crate::machine::{Planned, Reason, for_each_vector};

/// A guard counts at most this many instructions, which bounds the work at each site.
const MOST: usize = 32;

/// What an instruction means to a search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meets {
    Goal,
    Passes,
    /// It passes if the asking rule may match it, and it reads no result of the site or of what
    /// has passed since.
    PassesIfOwnAndIndependent,
    Stops,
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
        self.count(self.stream.earlier(self.origin), lines.iter().rev())
    }

    /// How many times they follow it directly, in the same block.
    pub fn count_after(&self, lines: &[Expected]) -> i64 {
        self.count(self.stream.later(self.origin), lines.iter())
    }

    fn count<'e>(
        &self,
        neighbours: impl Iterator<Item = Neighbour>,
        lines: impl ExactSizeIterator<Item = &'e Expected<'e>> + Clone,
    ) -> i64 {
        let length = lines.len().max(1);
        let pairs = neighbours.zip(lines.cycle()).take(MOST);
        let matching = pairs.take_while(|(found, line)| is(&found.planned.instruction, line));
        (matching.inspect(|(found, _)| self.rely_on(found)).count() / length) as i64
    }

    fn rely_on(&self, neighbour: &Neighbour) {
        let (first, last) = self.origin.seen.get();
        self.origin.seen.set((first.min(neighbour.address), last.max(neighbour.address)));
    }

    /// Whether straight-line code after the site comes to a goal.
    pub fn reaches(
        &self,
        meets: fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason> {
        if self.is_entry {
            return self.opens_with(meets);
        }
        let mut results = Vec::new();
        for found in self.stream.later(self.origin) {
            let instruction = &found.planned.instruction;
            match meets(instruction)? {
                Meets::Goal => {
                    self.rely_on(&found);
                    return Ok(true);
                }
                Meets::Passes if instruction.flow() == Flow::Next => {}
                Meets::PassesIfOwnAndIndependent
                    if (self.is_own)(instruction) && self.is_independent(&found, &mut results) => {}
                _ => break,
            }
        }
        Ok(false)
    }

    /// The same from a kernel's entry, where the code may lead through trampolines.
    fn opens_with(&self, meets: fn(&Instruction) -> Result<Meets, Reason>) -> Result<bool, Reason> {
        let (program, mut start) = (self.origin.analysis.program, Some(self.origin.address));
        for _ in 0..MOST {
            let Some((from, function)) =
                start.take().and_then(|at| Some((at, program.function_at(at)?)))
            else {
                break;
            };
            for (address, instruction) in program.instructions(&program.functions[function], from) {
                match (meets(&instruction)?, instruction.flow()) {
                    (Meets::Goal, _) => return Ok(true),
                    (Meets::Passes, Flow::Next) => continue,
                    (_, Flow::Jump) => {
                        start = program
                            .controls_in(address..address + 1)
                            .first()
                            .and_then(|jump| jump.target)
                    }
                    _ => {}
                }
                break;
            }
        }
        Ok(false)
    }

    /// Whether `next` reads none of `results`, to which its own are then added.
    fn is_independent(&self, next: &Neighbour, results: &mut Vec<Range<u16>>) -> bool {
        let mut is_known = true;
        if results.is_empty() {
            is_known = for_each_vector(self.instruction(), self.banks(), |range, access| {
                results.extend((access != Access::Read).then_some(range));
            });
        }
        let (earlier, mut depends) = (results.len(), false);
        is_known &=
            for_each_vector(&next.planned.instruction, next.banks(self.origin), |range, access| {
                let overlaps =
                    |result: &Range<u16>| result.start < range.end && range.start < result.end;
                depends |= access != Access::Write && results[..earlier].iter().any(overlaps);
                results.extend((access != Access::Read).then_some(range));
            });
        is_known && !depends && earlier < MOST
    }

    /// Whether straight-line code leads from a kernel's entry to the site.
    pub fn follows_entry(
        &self,
        meets: fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason> {
        let mut first = self.origin.address;
        for found in self.stream.earlier(self.origin) {
            if meets(&found.planned.instruction)? != Meets::Passes
                || found.planned.instruction.flow() != Flow::Next
            {
                return Ok(false);
            }
            first = found.address;
        }
        Ok(self.origin.function.kind == crate::code::Kind::Kernel
            && first == self.origin.function.start)
    }
}
