//! Fills compiled templates with operands.

use gfxpatch_isa::{FormId, Instruction, Isa, Value, WaveSize};

use super::{Banks, Port, Reason};

/// An instruction that is yet to be placed.
#[derive(Debug, Clone, Copy)]
pub struct Planned {
    pub instruction: Instruction,
    /// The banks that its fields need. `None` marks the instruction that stood at the site, which
    /// needs the banks that held there.
    pub banks: Option<Banks>,
}

/// The instructions that a template has produced so far.
pub struct Sequence {
    isa: &'static Isa,
    wave: WaveSize,
    pub items: Vec<Planned>,
    /// What goes after everything else.
    deferred: Vec<Planned>,
}

impl Sequence {
    pub fn new(isa: &'static Isa, wave: WaveSize) -> Self {
        Self { isa, wave, items: Vec::new(), deferred: Vec::new() }
    }

    pub fn instruction(&self, form: FormId, words: &[u32]) -> Instruction {
        self.isa.instruction(form, words, self.wave)
    }

    /// Holds the items from `start` on back until the template has ended.
    pub fn defer_from(&mut self, start: usize) {
        self.deferred.extend(self.items.drain(start..));
    }

    /// Moves everything to the end of `list`, in order.
    pub fn move_to(&mut self, list: &mut Vec<Planned>) {
        list.append(&mut self.items);
        list.append(&mut self.deferred);
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.deferred.clear();
    }

    /// Fills the holes of a template line. Vector registers come with their physical numbers.
    #[inline(always)]
    pub fn build(
        &self,
        form: u16,
        words: &[u32],
        holes: impl AsRef<[(Port, Value)]>,
    ) -> Result<Planned, Reason> {
        let (mut instruction, mut banks) = (self.instruction(FormId(form), words), Banks::OPEN);
        for &(port, value) in holes.as_ref() {
            port.set(&mut instruction, value, &mut banks)?;
        }
        Ok(Planned { instruction, banks: Some(banks) })
    }

    #[inline(always)]
    pub fn emit<const N: usize>(
        &mut self,
        form: u16,
        words: &[u32],
        holes: [(Port, Value); N],
    ) -> Result<(), Reason> {
        self.push(self.build(form, words, holes)?);
        Ok(())
    }

    pub fn push(&mut self, item: Planned) {
        self.items.push(item);
    }

    pub fn words(&self) -> impl Iterator<Item = u32> {
        self.items.iter().flat_map(|item| item.instruction.words()).copied()
    }
}
