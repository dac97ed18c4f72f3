//! Turns the instructions of a unit into steps. Most repeat, and are then not even decoded.

use gfxpatch_isa::WaveSize;

use super::steps::{Pool, Step};
use crate::analysis::{Analysis, Block};
use crate::code::Memo;
use crate::machine::{Banks, WORD};

/// A pool that has grown beyond this is emptied before the next unit.
const LARGEST_POOL: usize = 1 << 19;

pub struct Reader {
    /// Indexes into `known`, for instructions of this wave size that run with the first banks.
    memo: Memo<u32, 65536>,
    known: Vec<Step>,
    wave: WaveSize,
    words: u64,
}

impl Reader {
    pub fn new(wave: WaveSize) -> Self {
        Self { memo: Memo::new(0), known: Vec::new(), wave, words: 0 }
    }

    /// The steps of earlier units must not be used after this.
    pub fn begin(&mut self, pool: &mut Pool, analysis: &Analysis) {
        let wave = analysis.function_at(analysis.unit.start).wave;
        if pool.size() + self.known.len() > LARGEST_POOL || wave != self.wave {
            pool.clear();
            *self = Self::new(wave);
        }
        self.words += (analysis.unit.end - analysis.unit.start) / WORD;
        // Growing forgets everything, so it happens in few steps.
        self.memo.expect(1 << (self.words.max(1).ilog2() / 4 * 4 + 6).min(20));
    }

    /// A word that does not decode ends the block.
    #[inline]
    pub fn read(
        &mut self,
        pool: &mut Pool,
        analysis: &Analysis,
        block: &Block,
        out: &mut Vec<Step>,
    ) {
        let (program, function) = (analysis.program, analysis.function_at(block.start));
        let (text, mut address) = (&program.texts[function.text], block.start);
        while address < block.end {
            let banks = analysis.banks_at(address);
            let mut add = || Some(pool.add(address, &program.decode(function, address)?, banks));
            let is_usual = |&(_, size): &(u128, u64)| {
                banks == Banks::ZERO
                    && function.wave == self.wave
                    && address + size <= function.limit
            };
            let known = text.instruction_key(address).filter(is_usual).and_then(|(key, size)| {
                self.memo.get(key, || {
                    self.known.push(add().filter(|step| u64::from(step.size) == size)?);
                    Some(self.known.len() as u32 - 1)
                })
            });
            let step = match known {
                Some(&index) => self.known[index as usize],
                None => {
                    let Some(step) = add() else { break };
                    step
                }
            };
            out.push(step.at(address));
            address += u64::from(step.size);
        }
    }
}
