//! Sites in scalar code, and reads of the flat scratch base.

use crate::draft::Draft;

pub fn clause(draft: &mut Draft) {
    let (last, base) = (1 + draft.random.below(3), draft.scalar(2));
    draft.push(format!("s_clause {last}"));
    for index in 0..=last {
        let result = draft.scalar(1);
        draft.push(format!("s_load_b32 {result}, {base}, {}", 4 * index));
    }
    draft.push("s_wait_kmcnt 0");
}

pub fn mode_write(draft: &mut Draft) {
    let field = draft.random.pick(&["0, 4", "23, 1", "25, 1", "12, 8", "0, 32"]);
    let no_ops = draft.random.below(3);
    let bypass = draft.sometimes(3, "s_cbranch_scc1 write");
    let (opcode, value) = match draft.random.one_in(2) {
        true => ("s_setreg_b32", draft.scalar(1).to_string()),
        false => ("s_setreg_imm32_b32", format!("{:#x}", draft.random.word())),
    };
    draft.push(format!("{bypass}\n .fill {no_ops}, v_nop"));
    draft.push(format!("write: {opcode} hwreg(HW_REG_WAVE_MODE, {field}), {value}"));
}
