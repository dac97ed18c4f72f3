//! Turns the instructions of a group into steps. Most repeat, and are then not even decoded.

use gfxpatch_memo::InContext;
use gfxpatch_targets::machine::Banks;

use super::dataflow::Dataflow;
use super::steps::Step;
use crate::analysis::Analysis;

impl Dataflow {
    /// Lists the steps of a group, and those of each block.
    #[inline(never)]
    pub(super) fn read_steps(&mut self, analysis: &Analysis) {
        self.restart();
        let Self { pool, known, steps, blocks, .. } = self;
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
                let mut add =
                    || Some(pool.add(address, &program.decode(function, address)?, banks));
                // The next look-up does not wait for this one, since the size comes from the scan.
                if let Some((words, size)) = text.instruction_key(address, function.end)
                    && let Some(mode) = banks.mode()
                    && let key = InContext::new(words, [size as u8, function.wave as u8, mode])
                    && let Some(step) = known.get(key, || add().filter(|it| it.size == size as u8))
                {
                    steps.push(Step { address, ..*step });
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
