//! A patch makes no illegal instruction.

use gfxpatch::isa::Value;
use gfxpatch_prove::target;

use crate::support::*;

const BASES: [&str; 2] = ["src_flat_scratch_base_lo", "src_flat_scratch_base_hi"];

/// Every legal line that fills `A` and `B` with 32-bit sources and `X` and `Y` with 64-bit ones.
fn mixes(shapes: &[&str]) -> Vec<String> {
    let narrow = [BASES[0], BASES[1], "s5", "0x1234", "7", "v4", "v10"];
    let wide = [BASES[0], BASES[1], "s[6:7]", "0x1234", "v[12:13]"];
    let mut lines = Vec::from_iter(shapes.iter().map(|&shape| shape.to_owned()));
    for (name, values) in [("A", &narrow[..]), ("B", &narrow), ("X", &wide), ("Y", &wide)] {
        let fill = |line: &String| Vec::from_iter(values.iter().map(|it| line.replace(name, it)));
        lines = lines.iter().flat_map(fill).collect();
        lines.dedup();
    }
    lines.retain(|line| target().isa().assemble(line, target().default_wave()).is_ok());
    lines
}

/// Rewrites the lines once with free scalar registers and once with none.
fn patched(lines: &[String]) -> [Patched; 2] {
    let noted = |line| format!("{line}\n{}\n{}\n", note("v4"), note("v5"));
    let body: String = lines.iter().map(noted).collect();
    [8, 106].map(|live| {
        let text = set_scalars(0..live) + &body + &note_scalars(0..live) + "s_endpgm";
        let patched = patch(&one_kernel(text));
        for instruction in patched.after.body("k").into_iter().flat_map(|line| line.content) {
            assert_eq!(instruction.check_legal(), Ok(()), "{instruction}");
            let mut wide = instruction.operands().filter(|operand| operand.dwords == 2);
            let reads_base = wide.any(|operand| matches!(operand.value, Value::Special(_)));
            assert!(!reads_base || instruction.encoding() == "SOP1", "{instruction}");
        }
        patched
    })
}

#[test]
fn every_mix_of_the_flat_scratch_base_with_other_scalars_is_rewritten() {
    let lines = mixes(&[
        "v_mad_co_u64_u32 v[4:5], null, A, B, X",
        "v_lshl_add_u64 v[4:5], X, A, Y",
        "v_lshrrev_b64 v[4:5], A, X",
        "v_add_nc_u64 v[4:5], X, Y",
    ]);
    assert!(lines.len() > 300);
    patched(&lines).iter().for_each(|patched| patched.assert_runs_alike("k"));
}

/// The interpreter does not run these.
#[test]
fn so_is_every_mix_in_a_dual_instruction_a_comparison_or_a_left_shift() {
    let lines = mixes(&[
        "v_dual_add_f64 v[4:5], X, v[2:3] :: v_dual_mul_f32 v7, A, v8",
        "v_dual_add_f64 v[4:5], X, v[2:3] :: v_dual_cndmask_b32 v7, A, v8, s5",
        "v_cmp_class_f64 s9, X, A",
        "v_lshlrev_b64 v[4:5], A, X",
    ]);
    assert!(lines.len() > 60);
    patched(&lines);
}

#[test]
fn a_site_whose_every_replacement_is_illegal_is_refused() {
    let found = refusals(&one_kernel(
        "v_wmma_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], v[0:7] neg_lo:[1,0,0]\n s_endpgm",
    ));
    assert!(found[0].reason.contains("would be illegal"), "{found:?}");
}

#[test]
fn an_illegal_instruction_that_no_rule_changes_is_kept() {
    let line = "v_fma_f32 v0, s1, s2, s3";
    let patched = patch(&one_kernel(format!("{line}\n {SITE}\n s_endpgm")));
    assert_eq!(patched.after.body("k")[0].to_string(), line);
}
