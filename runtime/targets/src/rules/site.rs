//! The instruction that a rule is asked about, and what the rule language can learn of it.

use std::ops::Deref;

use gfxpatch_isa::{Access, Bits, FormId, Illegal, Instruction, Slot, Value, Words};

use crate::machine::{Banks, OperandAccessor, Planned, Reason, Sequence, VgprSet};
use crate::operands::{Fields, is_vector, overlaps};

pub const UNKNOWN_BANKS: &str = "the vector register banks are not known here";

/// Scratch registers that a replacement asks for.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    Scalar(u8),
    Vector(u8),
}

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

/// Adds the VGPRs that an instruction reads to a set, unless a bank is not known.
pub type Reads = fn(&Instruction, Banks, &mut VgprSet) -> Option<()>;

/// The operands of a site that may be part of a run.
pub struct Uses<const WRITES: usize> {
    pub reads: Reads,
    pub writes: [OperandAccessor; WRITES],
}

/// For a search that passes over no site.
pub const NO_USES: Option<Uses<0>> = None;

/// An instruction to look for, and the slots in which it may hold anything.
pub type Expected<'e> = (Planned, &'e [Slot]);

type Search<'s> = &'s dyn Fn(&Instruction) -> Result<Meets, Reason>;

/// What the engine knows of the code around a site.
pub trait Context {
    /// The banks that the site runs with.
    fn banks(&self) -> Banks;

    /// Whether later code may read what an SGPR holds after this instruction.
    fn live_after(&self, value: Value) -> bool;

    /// The same for SCC.
    fn condition_live_after(&self) -> bool;

    /// Whether an operand holds the last VGPR of some wave that may run it.
    fn may_be_last(&self, operand: Value) -> bool;

    /// Whether the wave may be in the expert scheduling mode.
    fn schedules_by_hand(&self) -> bool;

    /// The most workgroups in a cluster, or -1 if only the launch decides that.
    fn cluster_size(&self) -> i64;

    /// Whether the function holds one of these opcodes.
    fn function_holds(&self, opcodes: &'static [u16]) -> bool;

    /// How many times these instructions run directly before the site, on every path.
    fn count_before(&self, lines: &[Expected]) -> i64;

    /// How many times they follow it directly, in the same basic block.
    fn count_after(&self, lines: &[Expected]) -> i64;

    /// Whether the site is the first instruction of its kernel that does not pass.
    fn follows_entry(
        &self,
        meets: fn(&Instruction) -> Result<Meets, Reason>,
    ) -> Result<bool, Reason>;

    /// See [`Site::reaches`].
    fn search(
        &self,
        meets: Search,
        goals: &[u16],
        uses: Option<(Reads, &[OperandAccessor])>,
    ) -> Result<bool, Reason>;

    /// See [`Site::scratch`]. False if some register cannot be had.
    fn allocate(
        &self,
        needs: &[Need],
        values: &mut [Value],
        may_save: bool,
        out: &mut Sequence,
    ) -> Result<bool, Reason>;

    /// The first illegal instruction of a replacement. If there is one, the scratch registers that
    /// the rule has taken are free again.
    fn reject_illegal(&self, replacement: &Sequence) -> Option<(Instruction, Illegal)>;
}

/// An instruction of the input or of a replacement, or the point at which a prologue would go.
pub struct Site<'s> {
    pub planned: &'s Planned,
    pub is_entry: bool,
    pub context: &'s dyn Context,
}

impl<'s> Deref for Site<'s> {
    type Target = dyn Context + 's;

    fn deref(&self) -> &Self::Target {
        self.context
    }
}

impl Site<'_> {
    #[inline(always)]
    pub fn instruction(&self) -> &Instruction {
        &self.planned.instruction
    }

    /// Whether straight-line code after the site comes to a goal. Of any instruction whose form is
    /// not among `goals`, `meets` reads only the form.
    #[inline(always)]
    pub fn reaches<const WRITES: usize>(
        &self,
        meets: impl Fn(&Instruction) -> Result<Meets, Reason>,
        goals: &[u16],
        uses: Option<Uses<WRITES>>,
    ) -> Result<bool, Reason> {
        self.search(&meets, goals, uses.as_ref().map(|uses| (uses.reads, &uses.writes[..])))
    }

    /// Takes all the registers or none, and emits what must come before they are written. With
    /// `may_save`, live ones serve as a last resort, and are restored after the replacement.
    pub fn scratch<const N: usize>(
        &self,
        needs: [Need; N],
        may_save: bool,
        out: &mut Sequence,
    ) -> Result<Option<[Value; N]>, Reason> {
        let mut values = [Value::Off; N];
        Ok(self.allocate(&needs, &mut values, may_save, out)?.then_some(values))
    }

    /// An operand or modifier. A VGPR comes with its physical number.
    #[inline(always)]
    pub fn value(&self, port: OperandAccessor) -> Result<Value, &'static str> {
        port.get_physical(self.instruction(), || self.banks()).ok_or(UNKNOWN_BANKS)
    }

    pub fn value_in(&self, slot: Slot) -> Result<Value, Reason> {
        Ok(self.value(OperandAccessor::of(self.instruction(), slot))?)
    }

    pub fn operand(&self, index: i64) -> Result<Value, Reason> {
        self.value_in(Slot::Operand(index as u8))
    }

    /// `width` bits from `offset`, counted from the start of the instruction.
    #[inline(always)]
    pub fn bits(&self, offset: i64, width: i64) -> i64 {
        Fields::of(self.instruction()).bits(offset, width)
    }

    pub fn port(&self, half: i64, port: i64) -> Value {
        Fields::in_banks(self.instruction(), self.banks()).port(half, port)
    }

    pub fn scalar_inputs(&self) -> i64 {
        Fields::of(self.instruction()).scalar_inputs()
    }

    fn slots_that(&self, test: fn(Access) -> bool) -> impl Iterator<Item = Slot> {
        let operands = (0..).zip(self.instruction().operands().map(|operand| operand.access));
        operands.filter(move |&(_, access)| test(access)).map(|(index, _)| Slot::Operand(index))
    }

    /// The first operand that is written.
    pub fn destination(&self) -> Result<Value, Reason> {
        self.slots_that(|access| access != Access::Read)
            .next()
            .map_or(Ok(Value::Off), |slot| self.value_in(slot))
    }

    /// How many operands read some part of a register.
    pub fn readers(&self, register: Value) -> Result<i64, Reason> {
        if !is_vector(register) {
            let sources = self.instruction().operands().filter(|it| it.access != Access::Write);
            return Ok(sources.filter(|it| overlaps(it.value, register)).count() as i64);
        }
        self.slots_that(|access| access != Access::Write).try_fold(0, |count, slot| {
            Ok(count + i64::from(overlaps(self.value_in(slot)?, register)))
        })
    }

    /// Emits the instruction as it is.
    #[inline(always)]
    pub fn keep(&self, out: &mut Sequence) {
        out.items.push(*self.planned);
    }

    /// Emits the instruction with other bits in one place.
    #[inline(always)]
    pub fn keep_with_bits(&self, offset: i64, width: i64, value: i64, out: &mut Sequence) {
        let mut words = *self.instruction().padded_words();
        Bits::at(offset as u8, width as u8).put(&mut words, value as u32);
        self.keep_words(self.instruction().form(), words, out);
    }

    /// Emits the instruction as another form, whose fixed bits differ from its own by `flips`.
    pub fn keep_as(&self, form: u16, flips: &[u32], out: &mut Sequence) {
        let mut words = *self.instruction().padded_words();
        words.iter_mut().zip(flips).for_each(|(word, flips)| *word ^= flips);
        self.keep_words(FormId(form), words, out);
    }

    #[inline(always)]
    fn keep_words(&self, form: FormId, words: Words, out: &mut Sequence) {
        let instruction = out.instruction(form, &words[..self.instruction().words().len()]);
        out.items.push(Planned { instruction, ..*self.planned });
    }

    /// Emits the instruction with `value` in some slots.
    pub fn keep_with(
        &self,
        slots: impl IntoIterator<Item = Slot>,
        value: Value,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let port = |slot| OperandAccessor::of(self.instruction(), slot);
        let mut holes: Vec<_> = slots.into_iter().map(|slot| (port(slot), value)).collect();
        if is_vector(value) {
            // The other operands must then state their banks too.
            for slot in
                self.slots_that(|_| true).filter(|&slot| is_vector(self.instruction().get(slot)))
            {
                holes.insert(0, (port(slot), self.value_in(slot)?));
            }
        }
        let mut planned = out.line(self.instruction().form().0, self.instruction().words());
        holes.into_iter().try_for_each(|(port, value)| planned.fill(port, value))?;
        out.items.push(if is_vector(value) {
            planned
        } else {
            Planned { banks: self.planned.banks, ..planned }
        });
        Ok(())
    }
}
