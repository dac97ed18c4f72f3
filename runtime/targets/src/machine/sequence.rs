//! Fills compiled templates with operands.

use gfxpatch_isa::{FormId, Instruction, Isa, Value, WaveSize};

use super::{Banks, OperandAccessor, Reason};

/// An instruction that is yet to be placed.
#[derive(Debug, Clone, Copy)]
pub struct Planned {
    pub instruction: Instruction,
    /// The banks that its fields need. `None` marks the instruction that stood at the site, which
    /// needs the banks that held there.
    pub banks: Option<Banks>,
}

impl Planned {
    /// The banks that it runs with, at a site that has these.
    #[inline(always)]
    pub fn banks_where(&self, at_site: Banks) -> Banks {
        at_site.overlaid(self.banks.unwrap_or(Banks::OPEN))
    }

    /// Fills a hole. A VGPR comes with its physical number.
    #[inline(always)]
    pub fn fill(&mut self, accessor: OperandAccessor, value: Value) -> Result<(), Reason> {
        accessor.set(&mut self.instruction, value, self.banks.get_or_insert(Banks::OPEN))
    }
}

/// The instructions that a template has produced so far.
pub struct Sequence {
    isa: &'static Isa,
    pub wave: WaveSize,
    pub items: Vec<Planned>,
    /// What goes after everything else.
    deferred: Vec<Planned>,
}

impl Sequence {
    pub fn new(isa: &'static Isa, wave: WaveSize) -> Self {
        Self { isa, wave, items: Vec::new(), deferred: Vec::new() }
    }

    #[inline(always)]
    pub fn instruction(&self, form: FormId, words: &[u32]) -> Instruction {
        self.isa.instruction(form, words, self.wave)
    }

    /// Holds the items from `start` on back until the template has ended.
    pub fn defer_from(&mut self, start: usize) {
        self.deferred.extend(self.items.drain(start..));
    }

    /// Moves everything to the end of `list`, in order.
    #[inline(always)]
    pub fn move_to(&mut self, list: &mut Vec<Planned>) {
        list.append(&mut self.items);
        list.append(&mut self.deferred);
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.deferred.clear();
    }

    /// A line of a template, with its holes yet to be filled.
    #[inline(always)]
    pub fn line(&self, form: u16, words: &[u32]) -> Planned {
        Planned { instruction: self.instruction(FormId(form), words), banks: Some(Banks::OPEN) }
    }

    #[inline(always)]
    pub fn push(&mut self, item: Planned) {
        self.items.push(item);
    }

    pub fn words(&self) -> impl Iterator<Item = u32> {
        self.items.iter().flat_map(|item| item.instruction.words()).copied()
    }
}
