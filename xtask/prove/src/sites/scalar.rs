//! Sites in scalar code, and reads of the flat scratch base.

use crate::draft::{Draft, Role};
use crate::wave::M0;

pub fn clause(draft: &mut Draft) {
    let (last, base) = (1 + draft.random.below(3), draft.scalar(2));
    draft.push(format!("s_clause {last}"));
    for index in 0..=last {
        let result = draft.scalar(1);
        draft.push(format!("s_load_b32 {result}, {base}, {}", 4 * index));
    }
    draft.push("s_wait_kmcnt 0");
}

pub fn first_at_barrier(draft: &mut Draft) {
    draft.state.scalars[M0] = draft.random.below(16);
    let barrier = draft.random.pick(&["-3", "-3", "-3", "-1", "m0"]);
    draft.push(format!("s_barrier_signal_isfirst {barrier}\n s_wait_kmcnt 0"));
    draft.is_hopeless = barrier == "-3" && draft.is_scc_live;
}

pub fn sleep(draft: &mut Draft) {
    let time = draft.random.below(128) | draft.random.below(2) << 15;
    draft.push(format!("s_monitor_sleep {time:#x}"));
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

pub fn flat_base(draft: &mut Draft) {
    let [base, other] = [(); 2]
        .map(|()| draft.random.pick(&["src_flat_scratch_base_lo", "src_flat_scratch_base_hi"]));
    let (pair, mask) = (draft.scalar(2), draft.scalar(1));
    let roles = [Role::Dst, Role::Src0, Role::Src1, Role::Src2];
    let [result, a, b, c] = roles.map(|role| draft.vector(role, 2));
    let line = draft.random.pick(&[
        format!("s_mov_b64 {pair}, {base}"),
        format!("s_add_nc_u64 {pair}, {pair}, {base}"),
        format!("s_xor_b64 {pair}, {base}, {other}"),
        format!("s_cmp_eq_u64 {base}, {other}"),
        format!("s_lshr_b64 {pair}, {base}, {other}"),
        format!("v_mov_b64 {result}, {base}"),
        format!("v_add_nc_u64 {result}, {base}, {b}"),
        format!("v_add_nc_u64_e64 {result}, {a}, {base}"),
        format!("v_add_nc_u64_e64 {result}, {pair}, {base}"),
        format!("v_add_nc_u64_e64 {result}, {base}, {other}"),
        format!("v_lshl_add_u64 {result}, {base}, 2, {c}"),
        format!("v_lshl_add_u64 {result}, {a}, {mask}, {base}"),
        format!("v_lshrrev_b64 {result}, {other}, {base}"),
        format!("v_cmp_lt_u64_e32 vcc_lo, {base}, {b}"),
        format!("v_cmp_eq_u64_e64 {mask}, {base}, {other}"),
    ]);
    draft.sgprs.needed = if line.starts_with('v') { 2 } else { 0 };
    draft.push(line);
}

pub fn offset_jump(draft: &mut Draft) {
    const SHORT_REACH: u32 = 1 << 15;
    let is_far = draft.random.one_in(30);
    let length = draft.random.below(8) + SHORT_REACH * u32::from(is_far);
    // It grows, so the distance changes. It never runs.
    let skipped = format!("ds_store_2addr_b32 v0, v0, v0 offset1:1\n .fill {length}, s_trap 2");
    let counter = draft.scalar(1);
    let count = format!("s_mul_i32 {counter}, {counter}, 3");
    let forms = [
        format!("s_add_pc_i64 ${{to - from}}\n from: {skipped}\n to: {count}"),
        format!("s_add_pc_i64 ${{wide(to - from)}}\n from: {skipped}\n to: {count}"),
        format!("s_add_pc_i64 {}\n {skipped}\n {count}", 8 + 4 * length),
        format!(
            "s_add_pc_i64 ${{down - to}}\n to: {count}
             s_add_pc_i64 ${{wide(end - from)}}\n from: {skipped}
             down: s_add_pc_i64 ${{wide(to - end)}}\n end:"
        ),
    ];
    let text = draft.random.pick(&forms);
    draft.push(text);
    draft.sgprs.needed = 2 * u32::from(is_far);
}
