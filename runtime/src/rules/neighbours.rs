//! Guards on the instructions around a site.

use gfxpatch_isa::{Access, Flow, Instruction, Slot};

use super::Site;
use super::stream::Neighbour;
use crate::machine::{Banks, Planned, Reason, Vectors, for_each_vector};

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
            return self.opens_with(&meets);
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
        let mut is_independent = true;
        let mut is_known = for_each_vector(&head.instruction, banks, |range, access| {
            if access != Access::Write {
                run.reads.insert(range);
            }
        });
        is_known &= for_each_vector(self.instruction(), self.banks(), |range, access| {
            is_independent &= access == Access::Read || !run.reads.meets(range);
        });
        is_known && is_independent
    }

    /// The same from a kernel's entry, where the code may lead through trampolines.
    fn opens_with(
        &self,
        meets: &dyn Fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason> {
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
