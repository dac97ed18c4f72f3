//! Turns the instructions of a group into steps. Most repeat, and are then not even decoded.

use std::ops::Range;

use gfxpatch_memo::{InContext, Memo};
use gfxpatch_targets::machine::Banks;

use super::steps::{Pool, Step};
use crate::analysis::Analysis;
use crate::ir::{Function, Program};

/// A pool that has grown beyond this is emptied before the next group.
const LARGEST_POOL: usize = 1 << 18;
const MOST_KNOWN: usize = 1 << 16;

pub struct Reader {
    known: Memo<Step, InContext>,
}

impl Reader {
    pub fn new() -> Self {
        Self { known: Memo::new(MOST_KNOWN) }
    }

    pub fn clear_if_large(&mut self, pool: &mut Pool) {
        if pool.size() > LARGEST_POOL {
            pool.clear();
            self.known.clear();
        }
    }

    /// Gives the steps of a group, and those of each block. Earlier steps must not be used after this.
    #[inline(never)]
    pub fn read(
        &mut self,
        pool: &mut Pool,
        analysis: &Analysis,
        steps: &mut Vec<Step>,
        blocks: &mut Vec<Range<usize>>,
    ) {
        self.clear_if_large(pool);
        steps.clear();
        blocks.clear();
        let roles = analysis.program.roles_in(analysis.group.range()).iter();
        let mut switches = roles.filter(|role| Banks::set_by(role.1).is_some()).map(|role| role.0);
        let (program, mut next_switch) = (analysis.program, 0);
        for block in &analysis.cfg().blocks {
            let (function, first) = (analysis.function_at(block.start), steps.len());
            let (text, mut address) = (&program.texts[function.text], block.start);
            let mut banks = analysis.banks_at(address);
            while address < block.end {
                if next_switch < address {
                    next_switch = switches.find(|&at| at >= address).unwrap_or(u64::MAX);
                    banks = analysis.banks_at(address);
                }
                let mut add = || add(pool, program, function, address, banks);
                // The next look-up does not wait for this one, since the size comes from the scan.
                if let Some((words, size)) = text.instruction_key(address)
                    && let Some(mode) = banks.mode().filter(|_| address + size <= function.limit)
                    && let key = InContext::new(words, [size as u8, function.wave as u8, mode])
                    && let Some(step) =
                        self.known.get(key, || add().filter(|it| it.size == size as u8))
                {
                    steps.push(step.at(address));
                    address += size;
                } else {
                    // A word that does not decode ends the block.
                    let Some(step) = add() else { break };
                    steps.push(step);
                    address += u64::from(step.size);
                }
            }
            if let Some(last) = steps[first..].last_mut() {
                last.leaves = block.leaves;
            }
            blocks.push(first..steps.len());
        }
    }
}

#[inline(never)]
fn add(
    pool: &mut Pool,
    program: &Program,
    function: &Function,
    address: u64,
    banks: Banks,
) -> Option<Step> {
    Some(pool.add(address, &program.decode(function, address)?, banks))
}
