//! Finds the next instruction that uses one of some VGPRs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::code::uses::Uses;
use crate::code::{Function, Program, within};
use crate::machine::{Banks, Vectors, for_each_vector};

/// A dataflow passes the same code many times, and few instructions name the VGPRs that it follows.
#[derive(Default)]
pub struct VectorSearch {
    /// By the start of a function: the VGPRs that were asked for, and the instructions that name them.
    suspects: BTreeMap<u64, (Vectors, Vec<u64>)>,
}

impl VectorSearch {
    /// The first instruction in `range` that may use one of `vectors`, or else the end. `banks` hold
    /// at its start.
    pub fn first(
        &mut self,
        (program, uses): (&Program, &mut Uses),
        function: &Function,
        range: Range<u64>,
        vectors: &Vectors,
        mut banks: Banks,
    ) -> u64 {
        let (asked, suspects) = self.suspects.entry(function.start).or_default();
        let wanted = vectors.or(asked);
        if wanted != *asked {
            (*asked, *suspects) = (wanted, uses.naming(function, &wanted));
        }
        let mut roles = program.roles_in(range.clone()).iter().peekable();
        let mut own = suspects[within(suspects, range.clone(), |&at| at)].iter().copied();
        let found = own.find(|&address| {
            while let Some((_, role)) = roles.next_if(|role| role.0 < address) {
                banks = role.banks().unwrap_or(banks);
            }
            program.decode(function, address).is_some_and(|found| {
                let mut meets = false;
                !for_each_vector(&found, banks, |tuple, _| meets |= vectors.meets(tuple)) || meets
            })
        });
        found.unwrap_or(range.end)
    }
}
