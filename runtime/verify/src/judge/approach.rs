//! Follows each jump of the new code until it arrives where the old one did.
//!
//! On the way may lie islands, long jumps, padding, cures and a prologue.

use std::ops::RangeInclusive;

use gfxpatch_isa::{Flow as Next, Instruction, WaveSize};

use crate::code;
use crate::flow::state::State;
use crate::flow::step::Step;
use crate::flow::value::{Known, Pair, Wide};
use crate::flow::{Block, Flow, Way};
use crate::{Case, Fault, Kind};

/// More steps than this are a loop, or some other code.
const LONGEST: usize = 1 << 16;

/// New instructions that run just before a block, and stand for nothing in the old code.
pub struct Approach {
    pub block: usize,
    /// Whether they are the first that a wave runs.
    pub is_launch: bool,
    pub code: Vec<(u64, Instruction)>,
}

#[derive(Default)]
pub struct Approaches {
    pub list: Vec<Approach>,
    /// The new addresses that are entered other than from the instruction before, in order.
    entered: Vec<u64>,
    /// By function, the first old address that is entered so, other than by a launch.
    first_entered: Vec<u64>,
}

impl Approaches {
    pub fn follow_all(flow: &Flow) -> Result<Self, Fault> {
        let first_entered = vec![u64::MAX; flow.case.old.functions.len()];
        let mut all = Self { first_entered, ..Self::default() };
        for entry in &flow.entries {
            all.entered.push(entry.to.new);
            if !entry.is_launch {
                all.note_jump(&flow.blocks[entry.block]);
            }
            all.add(flow, entry.to.new, entry.block, entry.is_launch).ok_or_else(|| {
                let what = format!(
                    "{}, but its instruction now lies at {:#x}",
                    entry.why, flow.blocks[entry.block].new
                );
                Kind::Address.at(entry.to.old, entry.to.new, what)
            })?;
        }
        for edge in flow.blocks.iter().flat_map(|block| &block.edges) {
            if edge.way != Way::Next {
                all.entered.push(edge.to.new);
                all.note_jump(&flow.blocks[edge.block]);
            }
            all.add(flow, edge.to.new, edge.block, false).ok_or_else(|| {
                let Pair { old, new } = edge.to;
                let what = format!(
                    "execution went on at {old:#x}, which now lies at {:#x}, but it goes to {new:#x}",
                    flow.blocks[edge.block].new
                );
                let from = flow.block_at(edge.from - 1).and_then(|block| {
                    let range = block.start..edge.from;
                    flow.case.instructions(&flow.case.old, range, block.before.wave).last()
                });
                let from = from.map_or(old, |from| from.0);
                Kind::Address.at(from, flow.case.claim.start(from), what)
            })?;
        }
        all.entered.extend(flow.copies.iter().flat_map(|copy| flow.code.marked(copy, code::LABEL)));
        all.entered.sort_unstable();
        Ok(all)
    }

    /// Whether one of these new addresses is entered other than from the instruction before.
    pub fn enters(&self, range: RangeInclusive<u64>) -> bool {
        let first = self.entered.partition_point(|address| address < range.start());
        self.entered.get(first).is_some_and(|address| range.contains(address))
    }

    fn note_jump(&mut self, to: &Block) {
        self.first_entered[to.function] = to.start.min(self.first_entered[to.function]);
    }

    /// Whether the old code may jump to a block, or to an earlier one of its function.
    pub fn jumps_up_to(&self, block: &Block) -> bool {
        self.first_entered[block.function] <= block.start
    }

    fn add(&mut self, flow: &Flow, from: u64, index: usize, is_launch: bool) -> Option<()> {
        let block = &flow.blocks[index];
        if from == block.new {
            return Some(());
        }
        let goal = Pair { old: block.start, new: block.new };
        let code = flow.case.follow(from, goal, block.before.wave, &mut self.entered)?;
        self.list.extend((!code.is_empty()).then_some(Approach { block: index, is_launch, code }));
        Some(())
    }
}

impl Case<'_> {
    /// The instructions that lead from a new address to `goal`, less no-ops and short jumps. Adds
    /// the targets of all its jumps to `entered`.
    pub fn follow(
        &self,
        mut at: u64,
        goal: Pair,
        wave: WaveSize,
        entered: &mut Vec<u64>,
    ) -> Option<Vec<(u64, Instruction)>> {
        let (mut code, mut state) = (Vec::new(), State::unknown(wave));
        for _ in 0..LONGEST {
            if at == goal.new {
                return Some(code);
            }
            let instruction = &self.decode(&self.new, at, wave)?;
            let next = code::end(at, instruction);
            if instruction.flow() != Next::Jump && instruction.words() != [self.processor.no_op] {
                code.push((at, *instruction));
            }
            let mut step = Step {
                case: self,
                old: instruction,
                new: instruction,
                next: Pair::same(next),
                keeps_numbers: true,
                is_thorough: false,
                state: &mut state,
                uses: &mut Vec::new(),
            };
            at = match instruction.flow() {
                Next::Next if self.claim.is_inserted(goal.old, at) || is_scalar(instruction) => {
                    step.run(self.role(instruction));
                    next
                }
                Next::Jump | Next::OffsetJump => code::target(at, instruction)?,
                Next::IndirectJump => match step.read_wide(0)[..] {
                    [Wide::Exact(Known::Address(target))] => target.new,
                    _ => return None,
                },
                _ => return None,
            };
            entered.extend((instruction.flow() != Next::Next).then_some(at));
        }
        None
    }
}

fn is_scalar(instruction: &Instruction) -> bool {
    let mut is_scalar = !instruction.accesses_memory();
    instruction.for_each_vector(|_, _, _| is_scalar = false);
    is_scalar
}
