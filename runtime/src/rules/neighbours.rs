//! Guards on the instructions around a site.

use gfxpatch_isa::{Access, Flow, Instruction, Slot};

use super::Site;
use super::site::Origin;
use super::stream::Neighbour;
use crate::code::Kind;
use crate::machine::{Banks, Planned, Reason, Vectors, for_some_vectors};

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
    /// The rule, the address, the instruction, and the banks there if they have been looked up.
    head: Option<(usize, u64, Planned, Option<Banks>)>,
    /// What the others read.
    reads: Vectors,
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
    #[inline]
    pub fn reaches(
        &self,
        meets: impl Fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason> {
        if self.is_entry {
            return Ok(self
                .first_from(self.origin.address, &meets)?
                .is_some_and(|found| found.1 == Meets::Goal));
        }
        let mut run = self.stream.run.borrow_mut();
        for found in self.stream.later(self.origin) {
            let instruction = &found.planned.instruction;
            match meets(instruction)? {
                Meets::Passes if instruction.flow() == Flow::Next => continue,
                Meets::Goal => *run = Run::default(),
                Meets::PassesIfOwnAndIndependent if self.may_join(&found, &mut run) => {}
                _ => break,
            }
            self.rely_on(&found);
            run.head = Some((
                self.rule,
                self.origin.address,
                self.planned,
                self.origin.banks.get().copied(),
            ));
            return Ok(true);
        }
        Ok(false)
    }

    /// Whether `next` is the head of the run, and nothing in the run reads this site's result.
    fn may_join(&self, next: &Neighbour, run: &mut Run) -> bool {
        let is_next = |head: &(usize, u64, Planned, _)| {
            (head.0, head.1) == (self.rule, next.address)
                && head.2.instruction == next.planned.instruction
        };
        let Some((_, address, head, banks)) = run.head.filter(is_next) else { return false };
        let banks = banks
            .unwrap_or_else(|| self.origin.analysis.banks_at(address))
            .overlaid(head.banks.unwrap_or(Banks::OPEN));
        let (is_read, is_written, mut is_independent) =
            (|access| access != Access::Write, |access| access != Access::Read, true);
        let is_known =
            for_some_vectors(&head.instruction, banks, is_read, |range, _| run.reads.insert(range))
                && for_some_vectors(self.instruction(), self.banks(), is_written, |range, _| {
                    is_independent &= !run.reads.meets(range)
                });
        is_known && is_independent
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
