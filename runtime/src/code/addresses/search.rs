//! Finds the next instruction that uses one of some VGPRs.

use std::collections::BTreeMap;
use std::ops::Range;

use gfxpatch_isa::Instruction;

use crate::code::{Function, Program};
use crate::machine::{Banks, Vectors, WORD, for_each_vector};

/// A dataflow passes the same code many times, so each instruction is decoded once for a summary.
#[derive(Default)]
pub struct VectorSearch {
    /// By the start of a function, and then by the word: the [groups] that its instruction names.
    summaries: BTreeMap<u64, Vec<Option<u32>>>,
}

/// A bit for every eight VGPRs, in whichever bank.
fn groups(tuple: Range<u16>) -> u32 {
    let (first, count) = (tuple.start / 8, tuple.end.div_ceil(8) - tuple.start / 8);
    (!u32::MAX.unbounded_shl(count.into())).rotate_left(first.into())
}

fn summary(instruction: &Instruction) -> u32 {
    let mut all = 0;
    let is_complete = for_each_vector(instruction, Banks::ZERO, |tuple, _| all |= groups(tuple));
    if is_complete { all } else { u32::MAX }
}

impl VectorSearch {
    /// The first instruction in `range` that may use one of `vectors`, or else the end. `banks` hold
    /// at its start.
    pub fn first(
        &mut self,
        program: &Program,
        function: &Function,
        range: Range<u64>,
        vectors: &Vectors,
        mut banks: Banks,
    ) -> u64 {
        let words = ((function.end - function.start) / WORD) as usize;
        let summaries = self.summaries.entry(function.start).or_insert_with(|| vec![None; words]);
        let wanted = vectors.members().fold(0, |all, number| all | groups(number..number + 1));
        let mut roles = program.roles_in(range.clone()).iter().peekable();
        let found = program.texts[function.text].instructions(range.clone()).find(|&at| {
            let decode = || program.decode(function, at);
            let Some(known) = summaries.get_mut(((at - function.start) / WORD) as usize) else {
                return true;
            };
            if *known.get_or_insert_with(|| decode().as_ref().map_or(0, summary)) & wanted == 0 {
                return false;
            }
            while let Some((_, role)) = roles.next_if(|role| role.0 < at) {
                banks = role.banks().unwrap_or(banks);
            }
            decode().is_some_and(|instruction| {
                let mut meets = false;
                !for_each_vector(&instruction, banks, |it, _| meets |= vectors.meets(it)) || meets
            })
        });
        found.unwrap_or(range.end)
    }
}
