//! Guards on the instructions around a site.

use gfxpatch_isa::{Flow, Instruction};
use gfxpatch_targets::machine::{OperandAccessor, Planned, Reason, VgprSet};
use gfxpatch_targets::rules::{Context, Expected, Meets, Reads};

use super::context::Site;
use crate::ir::{Control, Kind};
use crate::passes::origin::Reliance;
use crate::passes::stream::{Head, Run};

/// A guard counts at most this many instructions, which bounds the work at each site.
const MOST: usize = 32;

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
    /// Counts neighbours for as long as they repeat `lines`.
    pub(super) fn matcher<'e>(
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

    /// Whether straight-line code after the site comes to a goal. Of any instruction whose form is
    /// not among `goals`, `meets` reads only the form.
    #[inline(always)]
    pub(super) fn reaches(
        &self,
        meets: &dyn Fn(&Instruction) -> Result<Meets, Reason>,
        goals: &[u16],
        uses: Option<(Reads, &[OperandAccessor])>,
    ) -> Result<bool, Reason> {
        if self.is_entry {
            let first = self.first_from(self.origin().address, meets)?;
            return Ok(first.is_some_and(|found| found.1 == Meets::Goal));
        }
        let (origin, stream) = self.for_search();
        let (mut run, mut end, mut last) = (stream.run.borrow_mut(), Ok(None), u64::MAX);
        stream.visit_later(
            origin,
            #[inline(always)]
            |Planned { instruction, .. }, address| {
                if address > origin.address && goals.contains(&instruction.form().0) {
                    origin.reliance.set(Reliance::Surroundings);
                }
                let is_head = |head: &Head| {
                    (head.rule, head.address) == (self.rule, address)
                        && head.planned.instruction == *instruction
                };
                match meets(instruction) {
                    Ok(Meets::Passes) if instruction.flow() == Flow::Next => return true,
                    Ok(Meets::Goal) => end = Ok(Some((address, false))),
                    Ok(Meets::PassesIfOwnAndIndependent)
                        if run.head.as_ref().is_some_and(is_head) =>
                    {
                        end = Ok(Some((address, true)))
                    }
                    Ok(_) => {}
                    Err(reason) => end = Err(reason),
                }
                last = address;
                false
            },
        );
        origin.searched_to.set(origin.searched_to.get().max(last));
        let Some((address, joins)) = end? else { return Ok(false) };
        if joins && uses.and_then(|(_, writes)| self.join(&mut run, writes)).is_none() {
            return Ok(false);
        }
        let (rule, planned) = (self.rule, *self.planned);
        run.has_others = joins;
        run.head = uses.map(|(reads, _)| Head { rule, address: origin.address, planned, reads });
        self.rely_on(address);
        Ok(true)
    }

    /// Makes the head one of the others, if none of them reads what this site writes.
    #[inline(always)]
    fn join(&self, run: &mut Run, writes: &[OperandAccessor]) -> Option<()> {
        let Head { address, planned, reads, .. } = run.head.as_ref()?;
        if !std::mem::replace(&mut run.has_others, true) {
            run.reads = VgprSet::NONE;
        }
        // If it is another site's, its banks are part of its record.
        let origin = self.for_search().0;
        let is_own = *address == origin.address;
        let banks = if is_own { origin.banks() } else { origin.analysis.banks_at(*address) };
        reads(&planned.instruction, planned.banks_where(banks), &mut run.reads)?;
        for port in writes {
            (!run.reads.meets(port.tuple(self.instruction(), self.banks())?)).then_some(())?;
        }
        Some(())
    }

    /// The first instruction that does not pass, on the way from a kernel's entry. That way may lead
    /// through trampolines, so it is followed in the input and across jumps.
    fn first_from(
        &self,
        start: u64,
        meets: &dyn Fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<Option<(u64, Meets)>, Reason> {
        let (program, mut start) = (self.origin().analysis.program, Some(start));
        for _ in 0..MOST {
            let Some((from, function)) =
                start.take().and_then(|at| Some((at, program.function_at(at)?)))
            else {
                break;
            };
            for (address, instruction) in program.instructions(function, from) {
                match (meets(&instruction)?, instruction.flow()) {
                    (Meets::Passes, Flow::Next) => continue,
                    (_, Flow::Jump) => {
                        start = program.control_at(address).and_then(Control::target)
                    }
                    (met, _) => return Ok(Some((address, met))),
                }
                break;
            }
        }
        Ok(None)
    }

    /// The first instruction that does not pass, if the function is a kernel.
    pub(super) fn first_of_kernel(
        &self,
        meets: fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<Option<u64>, Reason> {
        let function = self.origin().function;
        let first = match self.stream().opening.get() {
            Some((asked, first)) if asked == self.rule => first,
            _ => self.first_from(function.start, &meets)?.map(|found| found.0),
        };
        self.stream().opening.set(Some((self.rule, first)));
        Ok(first.filter(|_| function.kind == Kind::Kernel))
    }
}
