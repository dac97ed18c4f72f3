//! What each generation allows in a dual instruction, and the instructions that replace one.

use gfxpatch::check::Cure;
use gfxpatch_testkit::Builder;

use crate::{cured, findings, kernel, kinds};

#[test]
fn later_generations_allow_one_source_twice_and_any_two_moves() {
    let pairs = [
        "v_dual_add_f32 v0, v2, v3 :: v_dual_mul_f32 v1, v2, v4",
        "v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v6",
    ];
    for pair in pairs {
        assert_eq!(kinds(&kernel("gfx1100", pair)), ["dual-banks"], "{pair}");
        assert!(kinds(&kernel("gfx1200", pair)).is_empty(), "{pair}");
        assert!(kinds(&kernel("gfx1250", pair)).is_empty(), "{pair}");
    }
}

/// The kind of the one finding on gfx1250, and what replaces the pair.
fn split(first: &str, second: &str) -> Option<(&'static str, String)> {
    let object = kernel("gfx1250", &format!("v_dual_{first} :: v_dual_{second}"));
    let found = findings(&object).pop()?;
    let Cure::Replace(singles) = found.cure else { return Some((found.kind, "refused".into())) };
    cured(&object);
    Some((found.kind, format!("{}; {}", singles[0], singles[1])))
}

#[test]
fn the_long_form_has_banks_and_limits_of_its_own() {
    let kind = |first, second| split(first, second).map(|found| found.0);
    let (sum, wide) = ("fma_f32 v0, v2, v3, v4", "add_f64 v[0:1], v[2:3], v[4:5]");
    assert_eq!(kind(sum, "fma_f32 v6, v3, v4, v8"), Some("dual-banks"));
    assert_eq!(kind(sum, "fmac_f32 v8, v3, v4"), Some("dual-banks"));
    assert_eq!(kind(sum, "fma_f32 v6, v3, v4, v10"), None);
    assert_eq!(kind(sum, "fma_f32 v6, v3, v4, v4"), None);
    assert_eq!(kind(wide, "add_f32 v10, v7, v6"), Some("dual-banks"));
    assert_eq!(kind(wide, "add_f32 v10, v8, v6"), None);
    let choice = "cndmask_b32 v0, s1, v4, s2";
    assert_eq!(kind(choice, "cndmask_b32 v2, s3, v5, s2"), Some("dual-limits"));
    assert_eq!(kind(choice, "cndmask_b32 v2, s1, v5, s2"), None);
    assert_eq!(split(wide, "add_f32 v1, v8, v6"), Some(("dual-limits", "refused".into())));
}

#[test]
fn a_split_keeps_operands_and_modifiers() {
    let singles = |first, second| split(first, second).unwrap().1;
    assert_eq!(
        singles("fma_f64 v[10:11], v[18:19], v[2:3], -v[12:13]", "cndmask_b32 v14, 0, v10, s7"),
        "v_cndmask_b32_e64 v14, 0, v10, s7; v_fma_f64 v[10:11], v[18:19], v[2:3], -v[12:13]"
    );
    assert_eq!(
        singles("lshlrev_b32 v0, 3, v0", "bitop2_b32 v3, -4, v0 bitop3:0x40"),
        "v_bitop3_b32 v3, -4, v0, 0 bitop3:0x40; v_lshlrev_b32_e64 v0, 3, v0"
    );
}

#[test]
fn every_half_becomes_the_instruction_of_its_name() {
    let halves = "add_f32 sub_f32 subrev_f32 mul_f32 mul_dx9_zero_f32 fmac_f32 max_num_f32 \
        min_num_f32 add_nc_u32 sub_nc_u32 lshlrev_b32 lshrrev_b32 ashrrev_i32 max_i32 min_i32";
    for name in halves.split(' ') {
        let (_, singles) = split("add_f32 v0, v2, v3", &format!("{name} v1, v6, v4")).unwrap();
        assert_eq!(singles, format!("v_add_f32_e64 v0, v2, v3; v_{name}_e64 v1, v6, v4"));
    }
    for name in ["add_f64", "mul_f64", "max_num_f64", "min_num_f64"] {
        let operands = "v[0:1], v[2:3], v[4:5]";
        let (_, singles) = split(&format!("{name} {operands}"), "mov_b32 v9, v1").unwrap();
        assert_eq!(singles, format!("v_mov_b32_e32 v9, v1; v_{name}_e64 {operands}"));
    }
}

#[test]
fn a_destination_in_another_bank_is_no_source() {
    let text = "s_set_vgpr_msb 0x40\n v_dual_add_f32 v0, v2, v3 :: v_dual_mul_f32 v1, v2, v0";
    let object = Builder::named("gfx1250").kernel("k", text).build();
    assert!(kinds(&object).is_empty());
}
