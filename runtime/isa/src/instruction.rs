//! A decoded instruction, and what can be asked of it as a whole.

use crate::bits::{lone, union};
use crate::table::{Encoding, Form, Isa, Kind, Layout, Modifier, Opcode, OperandSpec};
use crate::{Flow, FormId, OpcodeId, Slot, WaveSize, Words};

/// An instruction: its raw words and the form that they decode to.
///
/// The two halves of a dual instruction are one value, whose operands and modifiers are those of
/// the first half followed by those of the second. `Display` gives LLVM's syntax.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub(crate) isa: &'static Isa,
    /// The words past `length` are arbitrary.
    pub(crate) words: Words,
    pub(crate) form: u16,
    pub(crate) second: u16,
    pub(crate) length: u8,
    pub(crate) wave: WaveSize,
}

impl Isa {
    #[inline]
    pub(crate) fn form(&self, id: u16) -> &'static Form {
        &self.forms[usize::from(id)]
    }

    #[inline]
    pub(crate) fn encoding(&self, form: &Form) -> &'static Encoding {
        &self.encodings[usize::from(form.encoding)]
    }

    #[inline]
    pub(crate) fn layout(&self, form: &Form) -> &'static Layout {
        &self.layouts[usize::from(form.layout)]
    }

    #[inline]
    pub(crate) fn opcode_of(&self, form: &Form) -> &'static Opcode {
        &self.opcodes[usize::from(form.opcode)]
    }

    #[inline]
    pub(crate) fn modifier(&self, row: u16) -> &'static Modifier {
        &self.modifiers[usize::from(row)]
    }

    #[inline]
    pub(crate) fn operands_of(
        &self,
        form: &Form,
    ) -> impl ExactSizeIterator<Item = &'static OperandSpec> + use<> {
        let (layout, operands) = (self.layout(form), self.operands);
        let rows = &self.slots[usize::from(layout.start)..][..layout.operands.into()];
        rows.iter().map(move |&row| &operands[usize::from(row)])
    }

    #[inline]
    pub(crate) fn modifiers_of(
        &self,
        form: &Form,
    ) -> impl ExactSizeIterator<Item = &'static Modifier> + use<> {
        let (layout, modifiers) = (self.layout(form), self.modifiers);
        let start = usize::from(layout.start) + usize::from(layout.operands);
        let rows = &self.slots[start..][..layout.modifiers.into()];
        rows.iter().map(move |&row| &modifiers[usize::from(row)])
    }
}

impl Instruction {
    /// The instruction set that it belongs to.
    pub fn isa(&self) -> &'static Isa {
        self.isa
    }

    /// The wave size that it was decoded for.
    pub fn wave(&self) -> WaveSize {
        self.wave
    }

    /// Its encoded words, literal included.
    #[inline]
    pub fn words(&self) -> &[u32] {
        self.words.get(..self.length.into()).unwrap_or(&self.words)
    }

    /// Its words, and arbitrary ones after them, which are quicker to copy than a slice.
    #[inline]
    pub fn padded_words(&self) -> &Words {
        &self.words
    }

    /// Its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        usize::from(self.length) * 4
    }

    /// Its form. A dual instruction gives that of its first half.
    #[inline]
    pub fn form(&self) -> FormId {
        FormId(self.form)
    }

    /// Its opcode. A dual instruction gives that of its first half.
    #[inline]
    pub fn opcode(&self) -> OpcodeId {
        OpcodeId(self.first().opcode)
    }

    /// The opcode of the second half of a dual instruction.
    #[inline]
    pub fn second_opcode(&self) -> Option<OpcodeId> {
        self.halves().nth(1).map(|form| OpcodeId(form.opcode))
    }

    /// The mnemonic of [`Self::opcode`], without a suffix.
    pub fn mnemonic(&self) -> &'static str {
        self.isa.opcode_of(self.first()).name.as_str()
    }

    /// The name that the spec gives its encoding.
    pub fn encoding(&self) -> &'static str {
        self.isa.encoding(self.first()).name
    }

    /// Where execution goes next.
    #[inline]
    pub fn flow(&self) -> Flow {
        self.isa.opcode_of(self.first()).flow
    }

    /// Whether it accesses memory, or has a result that arrives late for another reason.
    #[inline]
    pub fn accesses_memory(&self) -> bool {
        self.isa.opcode_of(self.first()).flags & Opcode::MEMORY != 0
    }

    /// Whether it adds an index to a register number, so that its operands show only a base.
    #[inline]
    pub fn is_indexed(&self) -> bool {
        self.isa.opcode_of(self.first()).flags & Opcode::INDEXED != 0
    }

    /// The mask and the value of the bits that select its form, or both of its forms.
    ///
    /// A longer or more specific form can match them too; only decoding tells those apart.
    pub fn fixed_bits(&self) -> (Words, Words) {
        self.halves().fold(Default::default(), |(mask, value), form| {
            let encoding = self.isa.encoding(form);
            let ([m0, m1, m2, m3], [v1, v2, v3]) = (encoding.mask, encoding.tail);
            (union(mask, [m0, m1, m2, m3, 0]), union(value, [form.head, v1, v2, v3, 0]))
        })
    }

    /// The bits that mean nothing in this instruction: those that its encoding ignores, the
    /// fields that its opcode does not use, and the upper half of a 16-bit literal.
    pub fn ignored_bits(&self) -> Words {
        let used = self.slots().map(|slot| self.used_bits(slot)).fold(self.fixed_bits().0, union);
        std::array::from_fn(|index| if index < self.words().len() { !used[index] } else { 0 })
    }

    /// The slot of the modifier with this name.
    pub fn modifier(&self, name: &str) -> Option<Slot> {
        let index = self.modifier_specs().position(|modifier| modifier.name == name)?;
        Some(Slot::Modifier(index as u8))
    }

    /// The name of the modifier or immediate operand in `slot`.
    pub fn slot_name(&self, slot: Slot) -> Option<&'static str> {
        self.immediate_spec(slot).map(|modifier| modifier.name)
    }

    /// Its operands, then its modifiers.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        let operands = (0..self.operand_specs().count() as u8).map(Slot::Operand);
        operands.chain((0..self.modifier_specs().count() as u8).map(Slot::Modifier))
    }

    /// One named part of an immediate that has several, such as a counter of a wait.
    pub fn part(&self, name: &str) -> Option<u32> {
        self.slots().filter_map(|slot| self.immediate_spec(slot)).find_map(|immediate| {
            let part = self.isa.part(immediate.syntax, name)?;
            Some(part.field.get(&lone(immediate.field.get(&self.words))))
        })
    }

    /// The table row of an operand, for tools that need to know what it can hold.
    #[inline]
    pub fn operand_spec(&self, index: u8) -> Option<&'static OperandSpec> {
        let mut index = usize::from(index);
        for form in self.halves() {
            let layout = self.isa.layout(form);
            if index < layout.operands.into() {
                let row = self.isa.slots[usize::from(layout.start) + index];
                return self.isa.operands.get(usize::from(row));
            }
            index -= usize::from(layout.operands);
        }
        None
    }

    /// The table row of a modifier or an immediate operand.
    #[inline]
    pub fn immediate_spec(&self, slot: Slot) -> Option<&'static Modifier> {
        match slot {
            Slot::Modifier(index) => self.modifier_specs().nth(index.into()),
            Slot::Operand(index) => match self.operand_spec(index)?.kind {
                Kind::Immediate(row) => Some(self.isa.modifier(row)),
                _ => None,
            },
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> &'static Form {
        self.isa.form(self.form)
    }

    #[inline]
    pub(crate) fn halves(&self) -> impl Iterator<Item = &'static Form> + use<> {
        std::iter::once(self.first()).chain(self.isa.forms.get(usize::from(self.second)))
    }

    #[inline]
    pub(crate) fn operand_specs(&self) -> impl Iterator<Item = &'static OperandSpec> + use<> {
        let isa = self.isa;
        self.halves().flat_map(move |form| isa.operands_of(form))
    }

    #[inline]
    pub(crate) fn modifier_specs(&self) -> impl Iterator<Item = &'static Modifier> + use<> {
        let isa = self.isa;
        self.halves().flat_map(move |form| isa.modifiers_of(form))
    }
}

impl PartialEq for Instruction {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.isa, other.isa)
            && self.form == other.form
            && self.words().iter().eq(other.words())
    }
}

impl Eq for Instruction {}

impl std::fmt::Debug for Instruction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "`{self}` {:08X?}", self.words())
    }
}
