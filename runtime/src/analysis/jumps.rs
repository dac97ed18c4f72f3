//! Finds jumps whose target is computed, and so may be any instruction.

use gfxpatch_isa::Flow;

use super::Analysis;
use crate::code::{Control, within};
use crate::machine::{Role, Scalars};

impl Analysis<'_> {
    /// A return or a tail call jumps to an address that was passed in, loaded or built, and then at
    /// most copied. Any other arithmetic on the way makes a computed jump.
    pub fn has_computed_jump(&self) -> bool {
        let jumps = within(&self.program.open_jumps, self.unit.range(), |&address| address);
        let is_computed = || {
            self.may_compute(&self.program.open_jumps[jumps.clone()]) && self.find_computed_jump()
        };
        !jumps.is_empty() && *self.whole.computed_jumps[jumps.start].get_or_init(is_computed)
    }

    /// Whether anything at all computes the registers that these jumps use. In a function that only
    /// returns nothing does, which spares it the dataflow.
    fn may_compute(&self, jumps: &[u64]) -> bool {
        let mut through = Scalars::NONE;
        for &address in jumps {
            match self.program.decode(self.function_at(address), address) {
                Some(jump) if jump.flow() == Flow::IndirectJump => {
                    through |= Scalars::used_by(&jump).0
                }
                _ => return true,
            }
        }
        let mut computes = false;
        self.for_each_use(|address, used| {
            if used.writes.meets(through) && !used.is_late {
                let is_call =
                    self.program.controls_in(address..address + 1).iter().any(Control::is_call);
                computes |= !is_call;
            }
        });
        computes
    }

    fn find_computed_jump(&self) -> bool {
        let graph = self.graph();
        let entries = (0..graph.blocks.len()).map(|block| (block, Scalars::NONE));
        let transfer = |block, computed| [self.computed_after(block, computed); 2];
        let states = graph.forward(entries, transfer, |a, b| a | b);
        graph.blocks.iter().zip(states).enumerate().any(|(index, (block, state))| {
            let Some(control) = block.control.filter(Control::is_open_jump) else { return false };
            let jump = self.program.decode(self.function_at(control.address), control.address);
            let through = jump.map_or(Scalars::ALL, |jump| Scalars::used_by(&jump).0);
            control.flow == Flow::OffsetJump
                || self
                    .computed_after(index, state.unwrap_or_default())
                    .meets(through - Scalars::CONDITION)
        })
    }

    /// The registers that hold a computed value at the end of a block.
    fn computed_after(&self, block: usize, mut computed: Scalars) -> Scalars {
        let (program, block) = (self.program, &self.graph().blocks[block]);
        let builders = within(&program.builders, block.start..block.end, |builder| builder.address);
        let mut built: Vec<_> = program.builders[builders].iter().collect();
        built.sort_by_key(|builder| std::cmp::Reverse(builder.end));
        for (address, instruction) in self.scalar_instructions_of(block) {
            while let Some(builder) = built.pop_if(|builder| builder.end <= address) {
                computed = computed - builder.registers;
            }
            let (reads, writes) = Scalars::used_by(&instruction);
            let is_plain = instruction.accesses_memory()
                || instruction.flow() != Flow::Next
                || matches!(program.role(&instruction), Some(Role::Copies | Role::ReadsLane))
                    && !reads.meets(computed - Scalars::CONDITION - Scalars::LANES);
            computed = if is_plain { computed - writes } else { computed | writes };
        }
        built.iter().fold(computed, |computed, builder| computed - builder.registers)
    }
}
