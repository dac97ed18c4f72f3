//! Puts the cures that the wait dataflow asks for among the instructions of a site.

use gfxpatch_isa::{Flow, Instruction};

use super::settle::{Refused, Settler};
use crate::code::{Program, within};
use crate::machine::{Planned, Role};
use crate::waits::{Found, Remedy};

/// The parts of an address builder lie within this many bytes of its start.
const BUILDER_SPAN: u64 = 2048;

/// Whether placement has to refit the instruction, which therefore cannot become part of an edit.
pub(super) fn holds_address(program: &Program, address: u64, instruction: &Instruction) -> bool {
    let near =
        within(&program.builders, address.saturating_sub(BUILDER_SPAN)..address, |it| it.address);
    let mut steps = program.builders[near].iter().flat_map(|builder| &builder.steps);
    matches!(instruction.flow(), Flow::Branch | Flow::Jump | Flow::Call | Flow::OffsetJump)
        || program.role(instruction) == Some(Role::ReadsPc)
        || steps.any(|step| step.address == address)
}

impl Settler<'_> {
    /// Makes the cures pending, and after them the `instruction` that they are for.
    pub fn offer_cures(
        &mut self,
        cures: &[Found],
        mut instruction: Option<Instruction>,
    ) -> Result<(), Refused> {
        for Found { rule, remedy, .. } in cures {
            match remedy {
                Remedy::Insert(items) => self.stream.pending.extend(items),
                Remedy::Remove => instruction = self.book.machine.no_op_instruction(),
                Remedy::None(reason) if self.selection.allowed >> rule & 1 == 0 => {
                    return Err((*rule, reason.clone()));
                }
                Remedy::None(reason) => {
                    self.outcome.allowed.push((*rule, reason.clone()));
                    continue;
                }
            }
            self.outcome.changed_by |= 1 << rule;
            self.outcome.first.get_or_insert(*rule);
        }
        self.stream
            .pending
            .extend(instruction.map(|instruction| Planned { instruction, banks: None }));
        Ok(())
    }
}
