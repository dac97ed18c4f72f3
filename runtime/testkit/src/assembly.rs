//! Assembles the text of one function.

use std::collections::HashMap;

use gfxpatch::Target;
use gfxpatch::isa::{Flow, Instruction, Isa, Slot, Value, WaveSize};

use crate::expression::{self, is_name_part};

/// The words of `text`, whose labels must all be its own.
pub fn assemble(target: &Target, text: &str) -> Vec<u32> {
    let code = Code::new(target.isa(), text);
    let mut words = code.words.clone();
    for (index, instruction) in code.resolve(0, |name| panic!("no label `{name}`")) {
        words[index..][..instruction.words().len()].copy_from_slice(instruction.words());
    }
    words
}

/// Code that can be put at any address, any number of times.
#[derive(Default)]
pub struct Code {
    pub words: Vec<u32>,
    /// Offsets in bytes.
    pub labels: HashMap<String, u64>,
    fixups: Vec<Fixup>,
}

/// An instruction that depends on addresses.
#[derive(Clone)]
struct Fixup {
    index: usize,
    instruction: Instruction,
    slot: Slot,
    expression: String,
}

impl Code {
    pub fn new(isa: &'static Isa, text: &str) -> Self {
        let mut code = Self::default();
        let (mut repeats, wave) = (Vec::new(), wave_of(isa, text));
        for line in text.lines() {
            let line = code.take_labels(line.split(';').next().unwrap_or_default().trim());
            let count = |text| expression::number(text).expect("a count is a number") as usize;
            match line.split_once(' ').unwrap_or((line, "")) {
                ("", _) => {}
                (".rept", times) => repeats.push((code.words.len(), count(times))),
                (".endr", _) => {
                    let (start, times) = repeats.pop().expect(".endr follows .rept");
                    code.repeat(start, times);
                }
                (".align", bytes) => {
                    while !code.words.len().is_multiple_of(count(bytes) / 4) {
                        code.push(isa, wave, "s_nop 0");
                    }
                }
                (".fill", rest) => {
                    let (times, line) = rest.split_once(',').expect(".fill COUNT, LINE");
                    let start = code.words.len();
                    code.push(isa, wave, line.trim());
                    code.repeat(start, count(times));
                }
                _ => code.push(isa, wave, line),
            }
        }
        assert!(repeats.is_empty(), ".rept without .endr");
        code
    }

    pub fn size(&self) -> u64 {
        4 * self.words.len() as u64
    }

    /// The instructions that depend on addresses, by word index, for code that lies at `start`.
    pub fn resolve(
        &self,
        start: u64,
        symbol: impl Fn(&str) -> u64,
    ) -> impl Iterator<Item = (usize, Instruction)> {
        self.fixups.iter().map(move |Fixup { index, instruction, slot, expression }| {
            let here = start + 4 * *index as u64;
            let address_of = |name: &str| match self.labels.get(name) {
                Some(offset) => start + offset,
                None if name == "." => here,
                None => symbol(name),
            };
            let value = if is_short_branch(instruction) {
                let words = (expression::sum(expression, address_of) - here as i64 - 4) / 4;
                assert!(i16::try_from(words).is_ok(), "`{expression}` is out of reach");
                Value::Immediate(words)
            } else {
                expression::literal(expression, address_of)
            };
            (*index, with(*instruction, *slot, value))
        })
    }

    fn take_labels<'a>(&mut self, mut line: &'a str) -> &'a str {
        while let Some((name, rest)) = line.split_once(':').filter(|(name, _)| is_name(name)) {
            let earlier = self.labels.insert(name.to_owned(), self.size());
            assert!(earlier.is_none(), "the label `{name}` is defined twice");
            line = rest.trim();
        }
        line
    }

    fn push(&mut self, isa: &'static Isa, wave: WaveSize, line: &str) {
        if let Some(words) = line.strip_prefix(".long ") {
            let word = |text| expression::number(text).expect(".long takes numbers") as u32;
            return self.words.extend(words.split(',').map(word));
        }
        let marked;
        let template = match (isa.template(line, wave), line.rsplit_once(' ')) {
            (Err(error), Some((head, label))) if is_name(label) => {
                marked = format!("{head} ${{{label}}}");
                let branch = isa.template(&marked, wave).ok();
                branch.filter(|branch| is_short_branch(&branch.instruction)).ok_or(error)
            }
            (result, _) => result,
        };
        let template = template.unwrap_or_else(|error| panic!("`{line}`: {error}"));
        let mut instruction = template.instruction;
        assert!(template.holes.len() <= 1, "`{line}` has more than one expression");
        if let Some(hole) = template.holes.first() {
            if !is_short_branch(&instruction) {
                instruction = with(instruction, hole.slot, expression::placeholder(hole.text));
            }
            let (index, expression) = (self.words.len(), hole.text.to_owned());
            self.fixups.push(Fixup { index, instruction, slot: hole.slot, expression });
        }
        self.words.extend(instruction.words());
    }

    /// Makes what was assembled since `start` occur `times` times.
    fn repeat(&mut self, start: usize, times: usize) {
        let words = self.words.split_off(start);
        let fixups = self.fixups.split_off(self.fixups.partition_point(|fix| fix.index < start));
        for round in 0..times {
            self.words.extend(&words);
            let shifted =
                |fix: &Fixup| Fixup { index: fix.index + round * words.len(), ..fix.clone() };
            self.fixups.extend(fixups.iter().map(shifted));
        }
    }
}

pub fn default_wave(isa: &Isa) -> WaveSize {
    isa.waves[0]
}

/// Text that starts with the comment `; wave64` is for that wave size.
pub fn wave_of(isa: &Isa, text: &str) -> WaveSize {
    if text.trim_start().starts_with("; wave64") { WaveSize::Wave64 } else { default_wave(isa) }
}

pub fn is_short_branch(instruction: &Instruction) -> bool {
    matches!(instruction.flow(), Flow::Branch | Flow::Jump | Flow::Call)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_part)
}

fn with(mut instruction: Instruction, slot: Slot, value: Value) -> Instruction {
    let result = instruction.set(slot, value);
    result.unwrap_or_else(|error| panic!("{value:?} in `{instruction}`: {error}"));
    instruction
}
