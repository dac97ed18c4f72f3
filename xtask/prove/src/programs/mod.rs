//! Random programs of the kinds that people and Tensile write, as assembly files in LLVM's syntax.
//!
//! | Registers | Hold |
//! |---|---|
//! | s[0:1], v3 | The address of every global access |
//! | s2, s3 | The arguments, which decide branches and run-time indexes |
//! | s[4:15] | A tensor descriptor, with its mask in s8 |
//! | s16 and up | Values that the kernel keeps, and a pool of pairs for statements |
//! | v0 to v2 | The operands of LDS accesses |
//! | v[4:5], v6 | Addresses: in the vector ALU, and parked in lanes |
//! | v8 | The sum of all that the program has seen, and so of the path that it took |
//! | v[10:15] | A pool of pairs for statements |
//!
//! No code address is ever part of a result, so a rewrite may move what it can.

mod addresses;
mod calls;
mod campaign;
mod constants;
mod functions;
mod jumps;
mod plain;
mod writer;

use std::collections::BTreeSet;

pub use campaign::{Campaign, Counts};

/// One random program.
pub struct Program {
    /// Its assembly.
    pub source: String,
    /// What it holds.
    pub shapes: BTreeSet<&'static str>,
    /// Whether no jump and no load from the code has an index or an offset from run time, no
    /// address passes through memory that can be written, and no function calls its argument.
    pub has_known_targets: bool,
    /// What identifies each part that could be left out, outer parts first.
    parts: Vec<u64>,
}

impl Program {
    /// The program of this seed.
    pub fn new(seed: u64) -> Self {
        Self::without(seed, &BTreeSet::new())
    }

    fn without(seed: u64, parts: &BTreeSet<u64>) -> Self {
        writer::Writer::new(seed, parts).program()
    }

    /// The program of this seed, less every part without which it still `fails`.
    pub fn shrunk(seed: u64, fails: impl Fn(&Self) -> bool) -> Self {
        let (mut best, mut left_out) = (Self::new(seed), BTreeSet::new());
        loop {
            let before = left_out.len();
            for part in best.parts.clone() {
                if best.parts.contains(&part) && left_out.insert(part) {
                    match Self::without(seed, &left_out) {
                        smaller if fails(&smaller) => best = smaller,
                        _ => drop(left_out.remove(&part)),
                    }
                }
            }
            if left_out.len() == before {
                return best;
            }
        }
    }
}
