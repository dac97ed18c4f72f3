//! Changing the operands of an instruction.

use gfxpatch::isa::{EncodeError, File, Register, Slot, Value};

use crate::assemble;

#[test]
fn a_source_gains_and_loses_its_literal() {
    let mut instruction = assemble("s_add_nc_u64 s[0:1], s[2:3], 1");
    for (number, words) in [(100, 2), (-100, 3), (0x8000_0000, 3), (-16, 1)] {
        instruction.set(Slot::Operand(2), Value::Immediate(number)).unwrap();
        assert_eq!(instruction.words().len(), words, "{instruction}");
        assert_eq!(instruction.get(Slot::Operand(2)).integer(), Some(number));
    }
    instruction.set(Slot::Operand(2), Value::Literal(1)).unwrap();
    assert_eq!(instruction.to_string(), "s_add_nc_u64 s[0:1], s[2:3], lit(0x1)");
}

#[test]
fn a_refused_value_changes_nothing() {
    let vector = |index, count| Value::Register(Register::new(File::Vector, index, count));
    let null = Value::Register(Register::new(File::Scalar, 124, 1));
    for (line, slot, value, error) in [
        ("s_branch 0", Slot::Operand(0), Value::Immediate(0x8000), EncodeError::OutOfRange),
        ("ds_load_b32 v0, v1", Slot::Modifier(0), Value::Immediate(-1), EncodeError::OutOfRange),
        ("ds_load_b32 v0, v1", Slot::Operand(2), vector(0, 1), EncodeError::NoSuchSlot),
        ("ds_load_b64 v[0:1], v1", Slot::Operand(0), vector(2, 1), EncodeError::WrongWidth(2)),
        ("v_mov_b16_e32 v0.l, v1.l", Slot::Operand(0), vector(128, 1), EncodeError::OutOfRange),
        (
            "v_fma_f32 v0, 100, v1, v2",
            Slot::Operand(2),
            Value::Literal(101),
            EncodeError::SecondLiteral,
        ),
        (
            "v_dual_mov_b32 v0, v4 :: v_dual_mov_b32 v1, v5",
            Slot::Operand(2),
            vector(2, 1),
            EncodeError::SameParity,
        ),
        ("s_load_b32 s0, s[2:3], s4", Slot::Operand(2), null, EncodeError::ChangesForm),
    ] {
        let mut instruction = assemble(line);
        assert_eq!(instruction.set(slot, value), Err(error), "{line}");
        assert_eq!(instruction, assemble(line));
    }
}

#[test]
fn the_parts_of_an_immediate_can_be_read() {
    let wait = assemble("s_wait_alu depctr_va_vdst(3)");
    let parts = ["depctr_va_vdst", "depctr_vm_vsrc", "vmcnt"].map(|name| wait.part(name));
    assert_eq!(parts, [Some(3), Some(7), None]);
}
