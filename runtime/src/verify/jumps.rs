//! Reads jumps out of the new code.

use gfxpatch_isa::{Bits, Flow, Instruction, Register, Value, WaveSize};
use gfxpatch_targets::machine::{Machine, Sequence, WORD, size_of};

use crate::ir::TextSection;

/// No spec's long jump has more instructions.
const LONGEST: usize = 16;

pub struct Jumps {
    machine: &'static Machine,
    /// Where every short branch holds its offset.
    offset: Bits,
    drain: Vec<u32>,
}

/// An unconditional jump.
pub struct Jump {
    pub end: u64,
    pub target: u64,
    pub long: Option<Long>,
}

pub struct Long {
    /// The registers that it overwrites.
    pub pair: Register,
    /// Whether it first waits for everything in flight.
    pub drains: bool,
    /// Where it would end in its longest form.
    pub latest_end: u64,
}

impl Jumps {
    pub fn new(machine: &'static Machine) -> Self {
        let jump = machine.isa.decode(&machine.jump.to_le_bytes(), machine.isa.waves[0]);
        let offset = jump.and_then(|jump| jump.operand(0)?.field).unwrap_or_default();
        let mut drain = sequence(machine);
        let drain = (machine.drain)(&mut drain).map_or(Vec::new(), |()| drain.words().collect());
        Self { machine, offset, drain }
    }

    /// Where the word at `address` goes, if it is the short branch `like` with any offset.
    pub fn branch(&self, text: &TextSection, address: u64, like: u32) -> Option<u64> {
        let (word, Bits { shift, width, .. }) = (text.word(address)?, self.offset);
        let words = (word << (32 - shift - width)) as i32 >> (32 - width);
        ((word ^ like) & !(self.offset.max() << shift) == 0)
            .then(|| (address + WORD).wrapping_add_signed(i64::from(words) * WORD as i64))
    }

    /// Where the word at `address` goes, if it is an unconditional short branch.
    pub fn short(&self, text: &TextSection, address: u64) -> Option<u64> {
        self.branch(text, address, self.machine.jump)
    }

    pub fn any(&self, text: &TextSection, address: u64) -> Option<Jump> {
        match self.short(text, address) {
            Some(target) => Some(Jump { end: address + WORD, target, long: None }),
            None => self.long(text, address),
        }
    }

    /// The spec's long jump, word for word. Its constant suggests the distance.
    pub fn long(&self, text: &TextSection, address: u64) -> Option<Jump> {
        let drains = holds(text, address, &self.drain);
        let start = address + if drains { self.drain.len() as u64 * WORD } else { 0 };
        let mut at = start;
        let mut code = std::iter::from_fn(|| {
            let instruction = self.decode(text, at)?;
            at += size_of(&instruction);
            Some(instruction)
        });
        let read = code.next()?;
        let Value::Register(pair) = read.operand(0)?.value else { return None };
        let base = size_of(&read) as i64;
        let words_for = |distance| {
            let mut jump = sequence(self.machine);
            (self.machine.long_jump)(Value::Register(pair), distance, &mut jump).ok()?;
            Some(jump.words().collect::<Vec<_>>())
        };
        let constants = code
            .take(LONGEST)
            .take_while(|instruction| instruction.flow() == Flow::Next)
            .filter_map(|instruction| instruction.operand(2)?.value.integer());
        let (distance, words) = constants
            .flat_map(|constant| {
                let low_half = i64::from(constant as i32);
                [base.checked_add(constant), base.checked_sub(constant), Some(base + low_half)]
            })
            .flatten()
            .filter(|&distance| distance.unsigned_abs() < 1 << 62)
            .filter_map(|distance| Some((distance, words_for(distance)?)))
            .find(|(_, words)| holds(text, start, words))?;
        let latest_end = start + words_for(i32::MIN as i64 + 64)?.len() as u64 * WORD;
        Some(Jump {
            end: start + words.len() as u64 * WORD,
            target: start.wrapping_add_signed(distance),
            long: Some(Long { pair, drains, latest_end }),
        })
    }

    pub fn decode(&self, text: &TextSection, address: u64) -> Option<Instruction> {
        let isa = self.machine.isa;
        isa.decode(text.bytes(address..text.end()), isa.waves[0])
    }

    /// The end of the no-ops from `address` on, or `limit` if they reach it.
    pub fn past_no_ops(&self, text: &TextSection, address: u64, limit: u64) -> u64 {
        let words = text.words(address..limit.min(text.end()));
        address + words.take_while(|&word| word == self.machine.no_op).count() as u64 * WORD
    }
}

fn sequence(machine: &Machine) -> Sequence {
    // Only scalar instructions go into it.
    Sequence::new(machine.isa, WaveSize::Wave64)
}

/// Whether `words` lie at `address`.
pub fn holds(text: &TextSection, address: u64, words: &[u32]) -> bool {
    text.words(address..address + words.len() as u64 * WORD).eq(words.iter().copied())
}
