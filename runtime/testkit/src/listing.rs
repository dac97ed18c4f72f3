//! Code as a list of instructions.

use std::fmt;

use gfxpatch::Target;
use gfxpatch::isa::{Instruction, Value};

use crate::assembly::{default_wave, is_short_branch};

/// One instruction, or one word that does not decode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line {
    /// Where it lies.
    pub address: u64,
    /// The instruction, or the word.
    pub content: Result<Instruction, u32>,
}

/// Decodes `words`, the first of which lies at `start`.
pub fn disassemble(target: &Target, start: u64, words: &[u32]) -> Vec<Line> {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (mut lines, mut index) = (Vec::new(), 0);
    while let Some(&word) = words.get(index) {
        let content = target.isa().decode(&bytes[4 * index..], default_wave(target.isa()));
        let line = Line { address: start + 4 * index as u64, content: content.ok_or(word) };
        index += line.words().len();
        lines.push(line);
    }
    lines
}

impl Line {
    /// Its encoding.
    pub fn words(&self) -> &[u32] {
        self.content.as_ref().map_or_else(std::slice::from_ref, Instruction::words)
    }

    /// The address after it.
    pub fn end(&self) -> u64 {
        self.address + 4 * self.words().len() as u64
    }

    /// Its mnemonic, or `.long`.
    pub fn mnemonic(&self) -> &'static str {
        self.content.map_or(".long", |instruction| instruction.mnemonic())
    }

    /// Where it goes, if it is a short branch or call.
    pub fn branch_target(&self) -> Option<u64> {
        let Value::Immediate(words) =
            self.content.ok().filter(is_short_branch)?.operands().last()?.value
        else {
            return None;
        };
        Some(self.end().wrapping_add_signed(4 * i64::from(words as i16)))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.content {
            Ok(instruction) => instruction.fmt(formatter),
            Err(word) => write!(formatter, ".long {word:#010x}"),
        }
    }
}
