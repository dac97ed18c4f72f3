//! Walks the old and the new code of one function in step.

mod describe;

use gfxpatch_isa::Flow;
use gfxpatch_object::Descriptor;
use gfxpatch_targets::machine::{SgprSet, WORD, size_of};

use super::case::Case;
use super::jumps::{Jump, holds};
use super::locations::{Locations, Span};
use crate::Error;
use crate::analysis::Analysis;
use crate::ir::{Control, Edit, Function, Kind, Step, TextSection, within};
use crate::passes::Expansion;

/// What the walk over a group meets.
#[derive(Default)]
pub struct Findings {
    /// They can be judged once all of it has been walked.
    pub branches: Vec<Taken>,
    /// Each jump inside an island, and its target.
    pub hops: Vec<(u64, u64)>,
    /// Whether it has followed a jump to a trampoline or a body.
    pub has_detour: bool,
    pub is_walked: bool,
}

pub struct Taken {
    pub old: u64,
    pub old_target: u64,
    pub new: u64,
    pub new_target: u64,
}

pub struct Walk<'w, 'p> {
    pub case: &'w Case<'p>,
    pub analysis: &'w Analysis<'p>,
    pub function: &'p Function<'p>,
    pub expansion: &'w Expansion,
    /// Whether the edits that change size lie in trampolines.
    pub is_apart: bool,
    pub locations: &'w mut Locations<'p>,
    pub findings: &'w mut Findings,
    /// The section that holds `new`.
    pub text: &'p TextSection<'p>,
    pub old: u64,
    pub new: u64,
}

impl<'p> Walk<'_, 'p> {
    /// Goes on where a jump leads.
    fn go_to(&mut self, new: u64) -> Result<(), Error> {
        (self.new, self.findings.has_detour) = (new, true);
        self.text = self.case.text(new).ok_or_else(|| self.fault("no code lies there"))?;
        Ok(())
    }

    /// Follows the jump that must stand here, and gives its end. `live` must survive it.
    pub fn follow_jump(
        &mut self,
        note: &str,
        live: impl Fn() -> SgprSet,
        is_quiet: bool,
    ) -> Result<u64, Error> {
        let jump = self.case.jumps.any(self.text, self.new);
        let jump = jump.ok_or_else(|| self.expected("a jump to the function's body"))?;
        self.check_pair(&jump, live, SgprSet::NONE, is_quiet)?;
        self.record(0, self.new..jump.end, Some(note));
        self.go_to(jump.target).map(|()| jump.end)
    }

    /// Walks the words that the rules put before a kernel's first instruction.
    pub fn prologue(&mut self, edit: &Edit) -> Result<(), Error> {
        self.replacement(edit, None)
    }

    /// Walks from the first instruction to the last. `inserted` bytes were inserted before the first.
    pub fn body(&mut self, inserted: u64) -> Result<(), Error> {
        let (program, function, edits) = (self.case.old, self.function, &self.expansion.edits);
        // Trampolines may take the place of reserved room, which nothing reaches.
        let end = if self.is_apart { function.spare_start } else { function.end };
        let range = function.start..end;
        let pc_relatives =
            within(&program.pc_relatives, range.clone(), |pc_relative| pc_relative.address);
        let mut steps: Vec<_> =
            program.pc_relatives[pc_relatives].iter().flat_map(|b| &b.steps).collect();
        steps.sort_by_key(|step| step.address);
        let mut steps = steps.into_iter().peekable();
        let replacing = edits.within(range.clone()).iter();
        let mut edits = replacing.filter(|edit| !edit.is_prologue()).peekable();
        let mut controls = (program.controls_in(range).iter())
            .filter_map(|control| Some((control, control.target()?)))
            .peekable();

        self.locations.spans.push(Span { old: self.old, new: self.new, inserted, cure: 0 });
        // A descriptor among the code is proved apart.
        let skipped = Descriptor::SIZE as u64;
        if function.kind == Kind::Data
            && self.old + skipped <= end
            && self.case.has_descriptor_at(self.old)
        {
            (self.old, self.new) = (self.old + skipped, self.new + skipped);
        }
        while self.old < end {
            let old = self.old;
            if let Some(cure) = edits.next_if(|edit| edit.is_insertion && edit.address <= old) {
                self.edit(cure)?;
                let before = self.locations.spans.last().filter(|span| span.old == old);
                let inserted = before.map_or(0, |span| span.inserted) + cure.size();
                self.locations.spans.push(Span { old, new: self.new, inserted, cure: cure.size() });
            }
            let step = steps.next_if(|step| step.address <= old);
            let control = controls.next_if(|(control, _)| control.address <= old);
            if let Some(edit) = edits.next_if(|edit| edit.address <= old) {
                self.edit(edit)?;
            } else if let Some((control, target)) = control {
                self.branch(control, target)?;
            } else if let Some(step) = step {
                self.step(step)?;
            } else {
                let next = [
                    edits.peek().map(|edit| edit.address),
                    controls.peek().map(|(control, _)| control.address),
                    steps.peek().map(|step| step.address),
                ];
                self.kept(next.into_iter().flatten().fold(end, u64::min))?;
                continue;
            }
            let is_in_step = |last: &Span| last.new + (self.old - last.old) == self.new;
            if !self.locations.spans.last().is_some_and(is_in_step) {
                self.locations.spans.push(Span {
                    old: self.old,
                    new: self.new,
                    inserted: 0,
                    cure: 0,
                });
            }
        }
        Ok(())
    }

    pub fn old_text(&self) -> &'p TextSection<'p> {
        &self.case.old.texts[self.function.text]
    }

    /// Instructions that must be the same, word for word.
    fn kept(&mut self, end: u64) -> Result<(), Error> {
        loop {
            let old = self.old_text().bytes(self.old..end);
            if old == self.text.bytes(self.new..self.new + old.len() as u64) {
                (self.old, self.new) = (end, self.new + old.len() as u64);
                return Ok(());
            }
            let new = self.text.words(self.new..self.text.end());
            let same = self.old_text().words(self.old..end).zip(new).take_while(|(a, b)| a == b);
            let differs = self.old + same.count() as u64 * WORD;
            let start = self.old_text().instruction_before(differs + WORD).unwrap_or(differs);
            let start = start.max(self.old);
            (self.old, self.new) = (start, self.new + (start - self.old));
            if !self.island() {
                return Err(self.expected_old());
            }
        }
    }

    /// Steps over a group of jumps that lies behind a jump over them.
    fn island(&mut self) -> bool {
        let (jumps, text, start) = (&self.case.jumps, self.text, self.new);
        let Some(end) = jumps.short(text, start).filter(|&end| end > start + WORD) else {
            return false;
        };
        let slots = (start + WORD..end).step_by(WORD as usize);
        let hops: Option<Vec<_>> = slots.map(|at| Some((at, jumps.short(text, at)?))).collect();
        let is_gone = |clause| self.expansion.edits.touches(clause);
        let Some(hops) = hops.filter(|_| {
            self.old_text().starts_instruction(self.old)
                && self.case.old.clause_over(self.function, self.old, is_gone).is_none()
        }) else {
            return false;
        };
        self.findings.hops.extend(hops);
        self.record(0, start..end, Some("an island for branches that are out of reach"));
        self.new = end;
        self.locations.spans.push(Span { old: self.old, new: end, inserted: end - start, cure: 0 });
        true
    }

    fn edit(&mut self, edit: &Edit) -> Result<(), Error> {
        if self.is_apart && edit.resizes() {
            self.trampoline(edit)?;
        } else {
            if !holds(self.text, self.new, &edit.words) {
                self.island();
            }
            self.replacement(edit, None)?;
        }
        self.old += edit.old_size();
        Ok(())
    }

    fn replacement(&mut self, edit: &Edit, note: Option<&str>) -> Result<(), Error> {
        let words = &edit.words;
        if !holds(self.text, self.new, words) {
            return Err(self.wrong_replacement(edit, words));
        }
        let (old, new) = (self.old..self.old + edit.old_size(), self.new..self.new + edit.size());
        self.locations.patches.push(gfxpatch_verify::Piece { old, new: new.clone() });
        self.record(edit.old_size(), new, note);
        self.new += edit.size();
        Ok(())
    }

    fn trampoline(&mut self, edit: &Edit) -> Result<(), Error> {
        let (jumps, text, site) = (&self.case.jumps, self.text, self.new);
        let back = site + edit.old_size();
        let start = jumps.short(text, site);
        let start = start.filter(|_| jumps.past_no_ops(text, site + WORD, back) == back);
        let start = start.ok_or_else(|| self.expected("a branch to a trampoline, and no-ops"))?;
        self.go_to(start)?;
        self.replacement(edit, Some("in a trampoline"))?;
        if jumps.short(self.text, self.new) != Some(back) {
            return Err(self.expected(&format!("a branch back to {back:#x}")));
        }
        self.locations.claims.push(start..self.new + WORD);
        (self.text, self.new) = (text, back);
        Ok(())
    }

    /// An addition of an PC-relative address. Only its constant may differ, which is judged later.
    fn step(&mut self, step: &Step) -> Result<(), Error> {
        let found = self.case.jumps.decode(self.text, self.new).filter(|new| {
            let mut expected = step.instruction;
            new.words() == expected.words()
                || new.opcode() == expected.opcode()
                    && new.get(step.slot).integer().is_some()
                    && expected.set(step.slot, new.get(step.slot)).is_ok()
                    && new.words() == expected.words()
        });
        let new_size = size_of(&found.ok_or_else(|| self.expected_old())?);
        let old_size = size_of(&step.instruction);
        if new_size != old_size {
            self.record(old_size, self.new..self.new + new_size, Some("a longer constant"));
        }
        (self.old, self.new) = (self.old + old_size, self.new + new_size);
        Ok(())
    }

    fn branch(&mut self, control: &Control, old_target: u64) -> Result<(), Error> {
        let (jumps, text, new) = (&self.case.jumps, self.text, self.new);
        let old_size = control.end() - control.address;
        let same = self.old_text().word(self.old).filter(|_| control.flow != Flow::OffsetJump);
        let (new_target, end) = match same.and_then(|word| jumps.branch(text, new, word)) {
            Some(target) => {
                // A long branch with a condition is that branch, aimed past a jump over a long one.
                let is_prefix = target == new + 2 * WORD
                    && control.continues()
                    && old_target != control.end() + WORD;
                let over = is_prefix.then(|| jumps.short(text, new + WORD)).flatten();
                match over.and_then(|over| Some((over, jumps.long(text, target)?))) {
                    Some((over, jump)) if jumps.past_no_ops(text, jump.end, over) == over => {
                        self.remade(control, old_target, &jump, over)?
                    }
                    _ => (target, new + WORD),
                }
            }
            None if control.continues() => return Err(self.expected_old()),
            None if text.bytes(new..new + old_size)
                == self.old_text().bytes(control.address..control.end()) =>
            {
                (old_target.wrapping_sub(control.address).wrapping_add(new), new + old_size)
            }
            None => {
                let jump = jumps.any(text, new).ok_or_else(|| self.expected_old())?;
                let room = jump.long.as_ref().map_or(new + old_size, |long| long.latest_end);
                self.remade(control, old_target, &jump, jumps.past_no_ops(text, jump.end, room))?
            }
        };
        self.findings.branches.push(Taken { old: self.old, old_target, new, new_target });
        (self.old, self.new) = (control.end(), end);
        Ok(())
    }

    /// A branch that has become other instructions, up to `end`. Gives their target, and `end`.
    fn remade(
        &mut self,
        control: &Control,
        old_target: u64,
        jump: &Jump,
        end: u64,
    ) -> Result<(u64, u64), Error> {
        let (analysis, branch) = (self.analysis, self.case.old.decode(self.function, self.old));
        let link = branch.map_or(SgprSet::ALL, |branch| SgprSet::used_by(&branch).1);
        self.check_pair(jump, || analysis.live_before(old_target), link, false)?;
        let note = jump.long.as_ref().map(|_| "a long jump");
        self.record(control.end() - control.address, self.new..end, note);
        Ok((jump.target, end))
    }

    /// A long jump may overwrite only a pair that nothing needs. With `is_quiet`, nothing is in
    /// flight.
    fn check_pair(
        &mut self,
        jump: &Jump,
        live: impl Fn() -> SgprSet,
        taken: SgprSet,
        is_quiet: bool,
    ) -> Result<(), Error> {
        let Some(long) = &jump.long else { return Ok(()) };
        if self.case.book.machine.far_jump_harms(&live) {
            return Err(self.fault("the long jump overwrites a condition code that may be needed"));
        }
        let others = SgprSet::ALL - SgprSet::of_register(long.pair);
        let fault = |what| {
            let first = long.pair.index;
            self.fault(format!(
                "the long jump overwrites scalar registers {first} and {}, {what}",
                first + 1
            ))
        };
        let unused = self.analysis.unused_sgprs(2, others | taken);
        let free = unused.or_else(|| self.analysis.borrow_sgprs(2, &live, others | taken));
        let free = free.ok_or_else(|| fault("which may hold a value"))?;
        if free.needs_drain && !long.drains && !is_quiet {
            return Err(fault("which an earlier instruction may still be using"));
        }
        self.locations.demands.push((self.case.old.group_at(self.function.start), free.demand));
        Ok(())
    }
}
