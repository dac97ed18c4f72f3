//! Decodes the old code once, from each entry along its branches, and marks what it meets.

use gfxpatch_isa::{Flow, Instruction, Value, WaveSize};

use crate::image::Image;
use crate::{Case, Role, WORD};

/// The dwords of the instruction that starts at a word. Zero if none has been seen to.
const LENGTH: u8 = 7;
/// A basic block starts here.
pub const LABEL: u8 = 8;
/// The instruction does not go on to the next, or reads the PC, or sets the banks.
pub const NOTABLE: u8 = 16;
/// A rule looks at the instruction.
pub const RULE: u8 = 32;
/// The instruction has a patch.
pub const PATCHED: u8 = 64;

pub struct Code<'a> {
    case: &'a Case<'a>,
    /// For each executable section, a byte for each word.
    marks: Vec<Vec<u8>>,
    /// For each function, whether it jumps or calls through a register.
    pub jumps_indirectly: Vec<bool>,
}

/// The size of the instruction with these marks.
pub fn size(marks: u8) -> u64 {
    u64::from(marks & LENGTH) * WORD
}

pub fn end(address: u64, instruction: &Instruction) -> u64 {
    address + instruction.size() as u64
}

/// Where a branch at `address` goes, if it holds its distance.
pub fn target(address: u64, instruction: &Instruction) -> Option<u64> {
    let mut values = instruction.operands().map(|operand| operand.value);
    let distance = match instruction.flow() {
        Flow::Branch | Flow::Jump | Flow::Call => values.find_map(|value| match value {
            Value::Immediate(dwords) => Some(dwords * WORD as i64),
            _ => None,
        })?,
        Flow::OffsetJump => match values.next()? {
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
        range: std::ops::Range<u64>,
        wave: WaveSize,
    ) -> impl Iterator<Item = (u64, Instruction)> + use<'i> {
        let (isa, mut bytes, mut next) = (self.processor.isa, image.code(range.start), range.start);
        std::iter::from_fn(move || {
            let instruction = isa.decode(bytes, wave).filter(|_| next < range.end)?;
            let address = next;
            (bytes, next) = (&bytes[instruction.size()..], end(address, &instruction));
            Some((address, instruction))
        })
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
        let mut code =
            Self { case, marks, jumps_indirectly: vec![false; case.old.functions.len()] };
        // So a block is one patched instruction, or lies within one run and one function.
        for run in &case.claim.runs {
            code.mark(run.old.start, LABEL);
            code.mark(run.old.end, LABEL);
        }
        for patch in &case.claim.patches {
            code.mark(patch.old.start, LABEL | PATCHED);
            code.mark(patch.old.end, LABEL);
        }
        case.old.functions.iter().for_each(|function| code.mark(function.range.start, LABEL));
        code
    }

    /// The marks of the words from an address to the end of its section.
    #[inline]
    pub fn marks(&self, address: u64) -> &[u8] {
        let found = self.case.old.locate(address);
        found.map_or(&[], |(text, offset)| &self.marks[text][offset / WORD as usize..])
    }

    pub fn mark(&mut self, address: u64, mark: u8) {
        if let Some((text, offset)) = self.case.old.locate(address) {
            self.marks[text][offset / WORD as usize] |= mark;
        }
    }

    /// Marks all that execution can reach from an address without an indirect jump.
    pub fn explore(&mut self, entry: u64) {
        let (case, mut pending) = (self.case, vec![entry]);
        self.mark(entry, LABEL);
        while let Some(start) = pending.pop() {
            let Some((text, offset)) = case.old.locate(start) else { continue };
            let mut word = offset / WORD as usize;
            // The wave size changes no length.
            for (address, instruction) in
                case.instructions(&case.old, start..u64::MAX, WaveSize::Wave64)
            {
                let marks = &mut self.marks[text][word];
                if *marks & LENGTH != 0 {
                    *marks |= LABEL;
                    break;
                }
                let (flow, role) = (instruction.flow(), case.facts.role(&instruction));
                let is_notable = flow != Flow::Next
                    || matches!(role, Some(Role::ReadsPc | Role::SetsBanks(_) | Role::Aborts));
                *marks |= instruction.words().len() as u8
                    | if is_notable { NOTABLE } else { 0 }
                    | if case.facts.may_trigger(&instruction) { RULE } else { 0 };
                word += instruction.words().len();
                if matches!(flow, Flow::Next) {
                    continue;
                }
                match (target(address, &instruction), case.old.function_at(address)) {
                    (Some(target), _) => {
                        self.mark(target, LABEL);
                        pending.push(target);
                    }
                    (None, Some(function)) if !matches!(flow, Flow::End | Flow::Trap) => {
                        self.jumps_indirectly[function] = true;
                    }
                    _ => {}
                }
                if !matches!(flow, Flow::Branch | Flow::Call | Flow::IndirectCall) {
                    break;
                }
            }
        }
    }
}
