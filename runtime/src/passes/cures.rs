//! Puts the cures that the wait dataflow asks for among the instructions of a site.

use gfxpatch_isa::{Flow, Instruction};
use gfxpatch_targets::machine::{Planned, Role};

use super::clauses::opens_clause;
use super::origin::Origin;
use super::rules::{Refused, Settler};
use crate::analysis::hazards::{Found, Remedy};
use crate::ir::{EditMode, Function, Program};

/// Whether the instruction depends on its own address, and therefore cannot become part of an edit.
fn holds_address(program: &Program, address: u64, instruction: &Instruction) -> bool {
    matches!(instruction.flow(), Flow::Branch | Flow::Jump | Flow::Call | Flow::OffsetJump)
        || program.role(instruction) == Some(Role::ReadsPc)
        || program.is_step(address)
}

/// Whether an instruction must stay out of the edit that holds its cures. A clause does, so that a
/// cure among its members can still remove it.
pub(super) fn needs_insertion(
    program: &Program,
    function: &Function,
    instruction: &Instruction,
    cures: &[Found],
    mode: EditMode,
) -> bool {
    let Some(first) = cures.first() else { return false };
    let only_inserts = || cures.iter().all(|cure| matches!(cure.remedy, Remedy::Insert(_)));
    holds_address(program, first.address, instruction)
        || match mode {
            EditMode::OutOfLine => match instruction.flow() {
                // From there it would leave another address.
                Flow::IndirectCall => true,
                // There it is harder to follow.
                Flow::IndirectJump if host_of(program, function, cures).is_some() => true,
                _ => cures.iter().any(|cure| cure.is_tied),
            },
            EditMode::Inline => opens_clause(program, instruction) && only_inserts(),
        }
}

/// The instruction before the site of these cures, if its patch can end with them.
pub(super) fn host_of(program: &Program, function: &Function, cures: &[Found]) -> Option<u64> {
    let address = cures.first().filter(|_| !cures.iter().any(|cure| cure.is_tied))?.address;
    let text = &program.texts[function.text];
    let host = text.instruction_before(address).filter(|&at| at >= function.start)?;
    let instruction = program.decode(function, host)?;
    let is_plain = instruction.flow() == Flow::Next && !holds_address(program, host, &instruction);
    (is_plain && !program.may_be_entered(function, address)).then_some(host)
}

impl Settler {
    /// Settles the cures, and after them the `instruction` that they are for.
    #[inline(always)]
    pub fn settle_cured(
        &mut self,
        origin: &Origin,
        cures: &[Found],
        instruction: Option<&Instruction>,
    ) -> Result<(), Refused> {
        let mut instruction = instruction.copied();
        for Found { rule, remedy, .. } in cures {
            match remedy {
                Remedy::Insert(items) => self.stream.pending.extend(items),
                Remedy::Replace(items) => {
                    self.stream.pending.extend(items);
                    instruction = None;
                }
                Remedy::Remove => instruction = self.selection.book.machine.no_op_instruction(),
                Remedy::None(reason) => {
                    self.refuse(*rule, reason.clone())?;
                    continue;
                }
            }
            self.outcome.change(*rule);
        }
        if let Some(instruction) = instruction {
            self.stream.pending.push(Planned { instruction, banks: None });
        }
        self.settle(origin)
    }
}
