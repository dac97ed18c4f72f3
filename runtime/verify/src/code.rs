//! Decodes the old code once, from each entry along its branches, and marks what it meets.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use gfxpatch_isa::table::Code as Source;
use gfxpatch_isa::{Access, File, Flow, Instruction, Slot, Value, WaveSize};

use crate::flow::state::bits;
use crate::image::Image;
use crate::names::Names;
use crate::{Case, Piece, Role, WORD};

/// What is known of one word.
pub type Marks = u16;

/// The dwords of the instruction that starts at a word. Zero if none has been seen to.
const LENGTH: Marks = 7;
/// A basic block starts here.
pub const LABEL: Marks = 8;
/// The instruction does not go on to the next, or reads the PC.
pub const NOTABLE: Marks = 16;
/// A rule looks at the instruction.
pub const RULE: Marks = 32;
/// The instruction has a patch.
pub const PATCHED: Marks = 64;
/// A jump through a register is seen to come here.
pub const JUMPED_TO: Marks = 128;
/// The instruction sets the banks.
pub const SETS_BANKS: Marks = 256;
/// The instruction may name an SGPR, other than by reading EXEC.
const SCALAR: Marks = 512;

/// How many instructions it keeps the marks and the names of.
const KNOWN: usize = 1 << 12;

/// What holds for every instruction of a form, once that has been asked.
#[derive(Clone, Copy, Default)]
struct Form {
    /// Then it has no role that is notable.
    writes_vector: Option<bool>,
    /// Unless a source is special.
    may_trigger: Option<bool>,
    has_other_scalars: Option<bool>,
}

pub struct Code<'a> {
    case: &'a Case<'a>,
    /// For each executable section, the marks of each word.
    marks: Vec<Vec<Marks>>,
    /// For each function, whether it jumps or calls through a register.
    pub jumps_indirectly: Vec<bool>,
    /// For each function, where its code ends. `u64::MAX` if that code depends on its own address:
    /// it reads the PC, calls, or leads out of the function.
    ends: Vec<u64>,
    /// The first SGPR of each pair in which the convention or some call leaves its return address.
    pub links: u128,
    forms: Vec<Form>,
    plain: Plain,
    /// By a hash of the words of an instruction and the wave size. Real code repeats most.
    names: RefCell<Vec<Option<(u128, WaveSize, Names)>>>,
}

/// The bit of the first SGPR in which a call leaves its return address.
pub fn link(call: &Instruction) -> u128 {
    match call.get(Slot::Operand(0)) {
        Value::Register(link) => bits(link.index..link.index + 1),
        _ => 0,
    }
}

#[cold]
fn writes_vector(instruction: &Instruction) -> bool {
    let mut writes = false;
    instruction.for_each_vector(|_, access, _| writes |= access != Access::Read);
    writes
}

/// Whether a form may name an SGPR other than by a source code, or by reading EXEC. An operand that
/// is off in this instruction can name one in another.
#[cold]
fn has_other_scalars(case: &Case, instruction: &Instruction) -> bool {
    let mut has_some = instruction.is_indexed();
    instruction.for_each_scalar(|register, access| {
        has_some |= (register.index, access) != (case.processor.exec, Access::Read);
    });
    has_some
        || instruction.operands().any(|operand| match operand.value {
            Value::Register(register) => register.file == File::Scalar || operand.field.is_none(),
            Value::Immediate(_) => false,
            _ => !operand.is_source_code,
        })
}

/// The size of the instruction with these marks.
pub fn size(marks: Marks) -> u64 {
    u64::from(marks & LENGTH) * WORD
}

pub fn end(address: u64, instruction: &Instruction) -> u64 {
    address + instruction.size() as u64
}

/// Where a branch at `address` goes, if it holds its distance.
#[inline]
pub fn target(address: u64, instruction: &Instruction) -> Option<u64> {
    let values = || instruction.operands().map(|operand| operand.value);
    let distance = match instruction.flow() {
        Flow::Branch | Flow::Jump | Flow::Call => values().find_map(|value| match value {
            Value::Immediate(dwords) => Some(dwords * WORD as i64),
            _ => None,
        })?,
        Flow::OffsetJump => match values().next()? {
            Value::Literal(bytes) => (bytes as i32).into(),
            other => other.integer()?,
        },
        _ => return None,
    };
    Some(end(address, instruction).wrapping_add_signed(distance))
}

impl Case<'_> {
    #[inline]
    pub fn decode(&self, image: &Image, address: u64, wave: WaveSize) -> Option<Instruction> {
        self.processor.isa.decode(image.code(address), wave)
    }

    /// The instructions from an address on, up to one that does not decode.
    pub fn instructions<'i>(
        &self,
        image: &Image<'i>,
        range: Range<u64>,
        wave: WaveSize,
    ) -> impl Iterator<Item = (u64, Instruction)> + use<'i> {
        let (isa, mut bytes, mut next) = (self.processor.isa, image.code(range.start), range.start);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let instruction = isa.decode(bytes, wave).filter(|_| next < range.end)?;
                let address = next;
                (bytes, next) = (&bytes[instruction.size()..], end(address, &instruction));
                Some((address, instruction))
            },
        )
    }

    /// The role of an instruction. That of one half does not describe a dual instruction.
    #[inline]
    pub fn role(&self, instruction: &Instruction) -> Option<Role> {
        self.facts.role(instruction).filter(|_| instruction.second_opcode().is_none())
    }
}

impl<'a> Code<'a> {
    pub fn new(case: &'a Case<'a>) -> Self {
        let marks = case.old.texts.iter().map(|text| vec![0; text.1.len().div_ceil(4)]).collect();
        let links = bits(case.processor.return_address..case.processor.return_address + 1);
        let count = case.old.functions.len();
        let (jumps_indirectly, ends) = (vec![false; count], vec![0; count]);
        let (forms, names) =
            (vec![Form::default(); case.processor.isa.forms.len()], RefCell::default());
        let plain = Plain(vec![(0, 0); KNOWN]);
        let mut code = Self { case, marks, jumps_indirectly, ends, links, forms, plain, names };
        // So a block is one patched instruction, or lies within one run and one function.
        for run in case.claim.runs {
            code.mark(run.old.start, LABEL);
            code.mark(run.old.end, LABEL);
        }
        for patch in case.claim.patches {
            code.mark(patch.old.start, LABEL | PATCHED);
            code.mark(patch.old.end, LABEL);
        }
        case.old.functions.iter().for_each(|function| code.mark(function.range.start, LABEL));
        code
    }

    /// The marks of the words from an address to the end of its section.
    #[inline]
    pub fn marks(&self, address: u64) -> &[Marks] {
        let found = self.case.old.locate(address);
        found.map_or(&[], |(text, offset)| &self.marks[text][offset / WORD as usize..])
    }

    #[inline]
    pub fn has(&self, address: u64, mark: Marks) -> bool {
        self.marks(address).first().is_some_and(|marks| marks & mark != 0)
    }

    pub fn mark(&mut self, address: u64, mark: Marks) {
        if let Some((text, offset)) = self.case.old.locate(address) {
            self.marks[text][offset / WORD as usize] |= mark;
        }
    }

    /// What the instructions in an explored part of the old code name.
    pub fn names(&self, range: Range<u64>, wave: WaveSize) -> Names {
        self.names_of_marked(range, wave, LENGTH)
    }

    /// The same, but complete only for the SGPRs other than EXEC. Most instructions name none.
    pub fn scalar_names(&self, range: Range<u64>, wave: WaveSize) -> Names {
        self.names_of_marked(range, wave, SCALAR)
    }

    /// Whether those instructions may name one of some registers.
    pub fn may_name(&self, range: Range<u64>, wave: WaveSize, some: &Names) -> bool {
        let only_scalars =
            some.vectors == 0 && !some.condition && some.scalars >> self.case.processor.exec == 0;
        self.names_of_marked(range, wave, if only_scalars { SCALAR } else { LENGTH }).meets(some)
    }

    fn names_of_marked(&self, range: Range<u64>, wave: WaveSize, mark: Marks) -> Names {
        let (case, known) = (self.case, &mut *self.names.borrow_mut());
        let (bytes, marks) = (case.old.code(range.start), self.marks(range.start));
        let own = marks.get(..(range.end - range.start).div_ceil(WORD) as usize);
        let Some(own) = own else { return Names::ALL };
        known.resize(KNOWN, None);
        let mut all = Names::default();
        for (word, &marks) in own.iter().enumerate() {
            let (rest, size) = (|| &bytes[word * WORD as usize..], size(marks) as usize);
            let work = || {
                let found = case.processor.isa.decode(rest(), wave);
                found.map_or(Names::ALL, |instruction| Names::of(case, &instruction))
            };
            if marks & mark == 0 {
                debug_assert!(size == 0 || work().scalars & bits(0..case.processor.exec) == 0);
                continue;
            }
            all = match rest().first_chunk().filter(|_| size <= size_of::<u128>()) {
                Some(&words) => {
                    let own =
                        u128::from_le_bytes(words) & u128::MAX >> (u128::BITS - 8 * size as u32);
                    let slot = &mut known[FixedState::default().hash_one(own) as usize % KNOWN];
                    slot.take_if(|known| (known.0, known.1) != (own, wave));
                    all.or(&slot.get_or_insert_with(|| (own, wave, work())).2)
                }
                None => all.or(&work()),
            };
        }
        all
    }

    /// The code of a function, if it works at any address and `new` holds the very same bytes.
    pub fn copied(&self, old: u64, new: u64) -> Option<Piece> {
        let case = self.case;
        let function = case.old.function_at(old).filter(|_| case.old.starts_function(old))?;
        let size = self.ends[function].checked_sub(old).filter(|&size| size > 0)?;
        let bytes = case.old.code(old).get(..usize::try_from(size).ok()?)?;
        case.new
            .code(new)
            .starts_with(bytes)
            .then(|| Piece { old: old..old + size, new: new..new + size })
    }

    /// The new addresses of the words with a mark, among some that are kept.
    pub fn marked(&self, kept: &Piece, mark: Marks) -> impl Iterator<Item = u64> + use<'_> {
        let (start, marks) = (kept.new.start, self.marks(kept.old.start));
        let own = &marks[..marks.len().min((kept.new.end - start).div_ceil(WORD) as usize)];
        let words = own.iter().enumerate().filter(move |it| it.1 & mark != 0);
        words.map(move |it| start + it.0 as u64 * WORD)
    }

    /// Marks all that execution can reach from an address without an indirect jump.
    pub fn explore(&mut self, entry: u64) {
        self.mark(entry, LABEL);
        if self.has(entry, LENGTH) {
            return;
        }
        let (case, mut pending) = (self.case, vec![entry]);
        while let Some(mut address) = pending.pop() {
            let Some((text, offset)) = case.old.locate(address) else { continue };
            let (mut word, mut bytes) = (offset / WORD as usize, case.old.code(address));
            let (mut function, mut own) = (0, 0..0);
            while let Some(&seen) = self.marks[text].get(word) {
                if seen & LENGTH != 0 {
                    self.marks[text][word] |= LABEL;
                    break;
                }
                if address >= own.end {
                    let Some(found) = case.old.function_at(address) else { break };
                    (function, own) = (found, case.old.functions[found].range.clone());
                }
                let (marks, goes_on) = match self.plain.find(bytes) {
                    Some(marks) => (marks, true),
                    None => {
                        // The wave size changes no length.
                        let found = case.processor.isa.decode(bytes, WaveSize::Wave64);
                        let Some(instruction) = &found else { break };
                        let marks = self.marks_of(instruction);
                        self.plain.add(instruction, marks);
                        let goes_on = marks & NOTABLE == 0
                            || self.note(function, address, instruction, &mut pending);
                        (marks, goes_on)
                    }
                };
                self.marks[text][word] |= marks;
                (word, address) = (word + usize::from(marks & LENGTH), address + size(marks));
                bytes = &bytes[size(marks) as usize..];
                let is_bound = address + u64::from(goes_on) > own.end;
                self.ends[function] =
                    self.ends[function].max(if is_bound { u64::MAX } else { address });
                if !goes_on {
                    break;
                }
            }
        }
    }

    /// The marks that an instruction has wherever it lies.
    fn marks_of(&mut self, instruction: &Instruction) -> Marks {
        let (case, form) = (self.case, &mut self.forms[usize::from(instruction.form().0)]);
        let (mut is_scalar, mut is_special) = (instruction.second_opcode().is_some(), false);
        instruction.for_each_source(|it| {
            is_scalar |= matches!(it, Source::Scalar | Source::Null | Source::Special);
            is_special |= it == Source::Special;
        });
        let is_scalar = is_scalar
            || *form.has_other_scalars.get_or_insert_with(|| has_other_scalars(case, instruction));
        let is_vector = *form.writes_vector.get_or_insert_with(|| writes_vector(instruction));
        let role = if is_vector { None } else { case.facts.role(instruction) };
        let ask = || case.facts.may_trigger(instruction);
        let may_trigger =
            if is_special { ask() } else { *form.may_trigger.get_or_insert_with(ask) };
        let is_notable =
            instruction.flow() != Flow::Next || matches!(role, Some(Role::ReadsPc | Role::Aborts));
        instruction.words().len() as Marks
            | if is_notable { NOTABLE } else { 0 }
            | if is_scalar { SCALAR } else { 0 }
            | if matches!(role, Some(Role::SetsBanks(_))) { SETS_BANKS } else { 0 }
            | if may_trigger { RULE } else { 0 }
    }

    /// Records where a notable instruction leads. True if execution may go on after it.
    fn note(
        &mut self,
        function: usize,
        address: u64,
        instruction: &Instruction,
        pending: &mut Vec<u64>,
    ) -> bool {
        let (flow, own) = (instruction.flow(), &self.case.old.functions[function].range);
        let mut is_bound = self.case.role(instruction) == Some(Role::ReadsPc);
        if !matches!(flow, Flow::Next | Flow::End | Flow::Trap) {
            let target = target(address, instruction);
            target.into_iter().for_each(|target| self.mark(target, LABEL));
            pending.extend(target);
            self.jumps_indirectly[function] |= target.is_none();
            is_bound |= target.is_none_or(|target| !own.contains(&target));
        }
        if matches!(flow, Flow::Call | Flow::IndirectCall) {
            (self.links, is_bound) = (self.links | link(instruction), true);
        }
        if is_bound {
            self.ends[function] = u64::MAX;
        }
        matches!(flow, Flow::Next | Flow::Branch | Flow::Call | Flow::IndirectCall)
    }
}

/// The marks of recent instructions of one or two dwords that are not notable, by those dwords.
struct Plain(Vec<(u64, Marks)>);

impl Plain {
    fn slot(words: u64) -> usize {
        FixedState::default().hash_one(words) as usize % KNOWN
    }

    #[inline]
    fn find(&self, bytes: &[u8]) -> Option<Marks> {
        let both = u64::from_le_bytes(*bytes.first_chunk()?);
        [(both, 2), (both & u64::from(u32::MAX), 1)].into_iter().find_map(|(words, length)| {
            let (known, marks) = self.0[Self::slot(words)];
            (known == words && marks & LENGTH == length).then_some(marks)
        })
    }

    fn add(&mut self, instruction: &Instruction, marks: Marks) {
        if marks & NOTABLE == 0 && marks & LENGTH <= 2 {
            let words = instruction.words().iter().rfold(0, |all, &it| all << 32 | u64::from(it));
            self.0[Self::slot(words)] = (words, marks);
        }
    }
}
