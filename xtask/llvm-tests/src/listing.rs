//! The output of `llvm-objdump -d`.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result};

pub const WORD: u64 = 4;

/// One instruction, or one word that LLVM does not know.
pub struct Line {
    pub address: u64,
    pub text: String,
    pub words: Vec<u32>,
}

impl Line {
    fn parse(line: &str) -> Option<Self> {
        let (text, comment) = line.split_once("// ")?;
        let (address, words) = comment.split_once(": ")?;
        let words = words.split(' ').map_while(|word| u32::from_str_radix(word, 16).ok()).collect();
        Some(Self { address: hex(address)?, text: text.trim().to_owned(), words })
    }

    pub fn end(&self) -> u64 {
        self.address + self.words.len() as u64 * WORD
    }

    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    /// Operands and modifiers alike.
    pub fn operands(&self) -> Vec<&str> {
        self.text.split(' ').skip(1).map(|operand| operand.trim_end_matches(',')).collect()
    }

    pub fn is_unknown(&self) -> bool {
        self.text.starts_with('.') || self.text.starts_with('<') || self.text.contains("/*")
    }

    pub fn branch_target(&self) -> Option<u64> {
        let is_branch =
            ["s_branch ", "s_cbranch_", "s_call_"].iter().any(|name| self.text.starts_with(name));
        is_branch
            .then(|| self.end().wrapping_add_signed(i64::from(self.words[0] as i16) * WORD as i64))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` at {:#x}", self.text, self.address)
    }
}

/// All executable sections, in address order.
pub struct Listing(pub Vec<Line>);

impl Listing {
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| line.starts_with('\t'));
        let lines =
            lines.map(|line| Line::parse(line).with_context(|| format!("cannot read {line:?}")));
        let mut lines = lines.collect::<Result<Vec<_>>>()?;
        lines.sort_by_key(|line| line.address);
        Ok(Self(lines))
    }

    /// The lines that start in a range.
    pub fn within(&self, range: Range<u64>) -> &[Line] {
        let index = |address| self.0.partition_point(|line| line.address < address);
        &self.0[index(range.start)..index(range.end)]
    }

    pub fn at(&self, address: u64) -> Option<&Line> {
        self.within(address..address + 1).first()
    }
}

pub fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
}

/// The number of the first register of `v3` or `s[4:11]`.
pub fn first_register(operand: &str) -> Option<u32> {
    operand.strip_prefix(['s', 'v'])?.trim_start_matches('[').split(':').next()?.parse().ok()
}
