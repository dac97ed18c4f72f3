//! What the instructions just before a jump or call show of where its pointer comes from.

use gfxpatch_isa::{Access, File, Flow, Instruction, Operand, Register, Value};
use gfxpatch_targets::machine::{Role, SgprSet, WORD};

use super::walk::Walk;
use crate::ir::Control;

/// So many instructions are searched.
const NEAREST: usize = 32;

fn register(operand: &Operand) -> Option<Register> {
    if let Value::Register(register) = operand.value { Some(register) } else { None }
}

impl Walk<'_> {
    /// The instructions before a control, nearest first. A label ends them, unless it `passes_labels`.
    fn before(&self, control: &Control, passes_labels: bool) -> impl Iterator<Item = Instruction> {
        let (program, last) = (self.program, control.address);
        self.function_at(last).into_iter().flat_map(move |function| {
            let text = &program.texts[function.text];
            let before = move |&at: &u64| {
                text.instruction_before(at).filter(|_| passes_labels || !text.is_label(at))
            };
            let earlier = std::iter::successors(before(&last), before).take(NEAREST);
            let earlier = earlier.take_while(|&at| at >= function.start);
            earlier.map_while(|at| program.decode(function, at))
        })
    }

    /// Whether a scalar load gives a call its pointer, with no label or branch in between.
    pub fn is_just_loaded(&self, call: &Control, source: &Operand) -> bool {
        let (pair, mut code) = (SgprSet::of(source.value), self.before(call, false));
        let last = code.find(|it| it.flow() != Flow::Next || SgprSet::used_by(it).1.meets(pair));
        last.is_some_and(|last| {
            self.program.role(&last) == Some(Role::Loads)
                && (pair - SgprSet::used_by(&last).1).is_empty()
        })
    }

    /// Whether the low half of the pointer is a copy of a sum in a VGPR. To follow all such sums
    /// would be slow, since nearly all of them are addresses of data.
    pub fn is_vgpr_sum(&self, jump: &Control, source: &Operand) -> bool {
        let Some(Register { mut file, mut index, .. }) = register(source) else { return false };
        for found in self.before(jump, true).take_while(|it| it.flow() != Flow::IndirectCall) {
            let mut is_writer = false;
            found.for_each_register(|it, access, _| {
                let holds = it.file == file && index.wrapping_sub(it.index) < it.count.into();
                is_writer |= holds && access != Access::Read;
            });
            let is_tag = |it: Operand| {
                it.value.integer().is_some_and(|it| (1..WORD).contains(&it.unsigned_abs()))
            };
            match (self.program.role(&found), found.operand(1).as_ref().and_then(register)) {
                _ if !is_writer => {}
                _ if found.second_opcode().is_some() => break,
                (Some(Role::Copies | Role::ReadsLane), Some(from)) => {
                    (file, index) = (from.file, from.index)
                }
                (Some(Role::Adds), _) => {
                    return file == File::Vector && !found.operands().any(is_tag);
                }
                (role, _) => return role == Some(Role::AddsIndex),
            }
        }
        false
    }
}
