//! Puts the cures that the wait dataflow asks for among the instructions of a site.

use gfxpatch_isa::{Flow, Instruction};
use gfxpatch_targets::machine::{Planned, Role, size_of};

use super::settle::{Refused, Settler};
use crate::analysis::Analysis;
use crate::analysis::hazards::{Found, Remedy};
use crate::ir::{Edits, Function, Program, Unreached};

/// Whether layout has to refit the instruction, which therefore cannot become part of an edit.
fn holds_address(program: &Program, address: u64, instruction: &Instruction) -> bool {
    matches!(instruction.flow(), Flow::Branch | Flow::Jump | Flow::Call | Flow::OffsetJump)
        || program.role(instruction) == Some(Role::ReadsPc)
        || program.is_step(address)
}

pub(super) fn opens_clause(program: &Program, instruction: &Instruction) -> bool {
    matches!(program.role(instruction), Some(Role::OpensClause(_)))
}

/// Removes each clause that covers an edit of the function, since an inserted instruction may be
/// illegal in it. Those edits start at `first`.
pub(super) fn open_clauses(
    analysis: &Analysis,
    function: &Function,
    edits: &mut Edits,
    first: usize,
) {
    let program = analysis.program;
    let mut roles = program.roles_in(function.start..function.end).iter();
    if !roles.any(|&(at, role)| matches!(role, Role::OpensClause(_)) && !edits.touches(at)) {
        return;
    }
    let is_code =
        |&start: &u64| function.unreached == Unreached::Code || analysis.is_reachable(start);
    for edit in edits.list.split_off(first) {
        let only = program.machine.decode(edits.words(&edit), function.wave);
        let is_lone = !edit.resizes() && only.is_some_and(|only| size_of(&only) == edit.size());
        let clause = || program.clause_over(function, edit.address, |start| edits.touches(start));
        if let Some(start) = (!is_lone).then(clause).flatten().filter(is_code) {
            edits.insert(start, program.machine.no_op);
        }
        edits.list.push(edit);
    }
}

/// Whether an instruction must stay out of the edit that holds its cures. A clause does, so that a
/// cure among its members can still remove it.
pub(super) fn needs_lead(
    program: &Program,
    function: &Function,
    instruction: &Instruction,
    cures: &[Found],
    for_trampolines: bool,
) -> bool {
    let Some(first) = cures.first() else { return false };
    let only_inserts = || cures.iter().all(|cure| matches!(cure.remedy, Remedy::Insert(_)));
    holds_address(program, first.address, instruction)
        || match for_trampolines {
            true => match instruction.flow() {
                // From there it would leave another address.
                Flow::IndirectCall => true,
                // There it is harder to follow.
                Flow::IndirectJump if carrier_of(program, function, cures).is_some() => true,
                _ => cures.iter().any(|cure| cure.is_tied),
            },
            false => opens_clause(program, instruction) && only_inserts(),
        }
}

/// The instruction before the site of these cures, if a trampoline for it can take them along.
pub(super) fn carrier_of(program: &Program, function: &Function, cures: &[Found]) -> Option<u64> {
    let address = cures.first().filter(|_| !cures.iter().any(|cure| cure.is_tied))?.address;
    let text = &program.texts[function.text];
    let carrier = text.instruction_before(address).filter(|&at| at >= function.start)?;
    let instruction = program.decode(function, carrier)?;
    let is_plain =
        instruction.flow() == Flow::Next && !holds_address(program, carrier, &instruction);
    (is_plain && !program.may_be_entered(function, address)).then_some(carrier)
}

impl Settler<'_> {
    /// Settles the cures, and after them the `instruction` that they are for.
    #[inline(always)]
    pub fn settle_cured(
        &mut self,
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
        if let Some(instruction) = instruction {
            self.stream.pending.push(Planned { instruction, banks: None });
        }
        self.settle()
    }
}
