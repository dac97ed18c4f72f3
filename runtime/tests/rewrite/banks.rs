//! VGPR banks, which dataflow must find before a two-address store can be split.

use gfxpatch_testkit::{Object, call, kernel};

use crate::support::*;

/// The second value of `SITE` comes from bank 1.
const SECOND_IN_BANK_1: &str = "s_set_vgpr_msb 0x10";

fn with_all_banks(text: &str) -> Object {
    gfx1250().with(kernel("k", format!("{text}\n s_endpgm")).vgprs(1024).lanes(32)).build()
}

/// How many bank switches the rewrite adds.
fn switches(text: &str) -> usize {
    let Patched { before, after, .. } = patch_and_run(&with_all_banks(text));
    count(&after.code(), "s_set_vgpr_msb") - count(&before.code(), "s_set_vgpr_msb")
}

fn assert_unknown(text: &str) {
    let found = refusals(&with_all_banks(text));
    assert!(found.iter().all(|one| one.rule == "ds2" && one.reason.contains("bank")), "{found:?}");
}

#[test]
fn every_setting_of_the_banks_is_honoured() {
    for banks in 0..256 {
        let exchange = "ds_storexchg_2addr_rtn_b32 v[2:3], v0, v3, v5 offset1:3\n s_wait_dscnt 0";
        let added = switches(&format!("s_set_vgpr_msb {banks}\n {exchange}\n {}", note(1)));
        assert_eq!(added == 0, banks >> 2 & 3 == banks >> 4 & 3, "{banks:#x}");
    }
}

#[test]
fn overlaps_are_judged_on_physical_registers() {
    let load = "ds_load_2addr_b32 v[0:1], v0 offset0:1 offset1:2";
    for (banks, first) in [(0x00, "v1"), (0x40, "v0"), (0x01, "v0"), (0x41, "v1")] {
        let patched = patch_and_run(&with_all_banks(&format!("s_set_vgpr_msb {banks}\n {load}")));
        let line = patched.after.body("k")[1].to_string();
        assert!(line.starts_with(&format!("ds_load_b32 {first},")), "{banks:#x}: {line}");
    }
}

#[test]
fn a_tuple_may_cross_into_the_next_bank() {
    // `ds_load_2addr_b64 v[254:257], v0 offset1:1`
    let load = ".long 0xd9dc0100, 0xfe000000\n s_wait_dscnt 0";
    for banks in [0x00, 0x40, 0x80, 0x01] {
        assert_eq!(switches(&format!("s_set_vgpr_msb {banks}\n {load}\n {}", note(1))), 2);
    }
    let found = refusals(&with_all_banks(&format!("s_set_vgpr_msb 0xc0\n {load}")));
    assert_eq!(found[0].rule, "ds2");
}

#[test]
fn banks_follow_branches_and_not_addresses() {
    assert_eq!(
        switches(&format!("s_branch site\n {SECOND_IN_BANK_1}\n s_endpgm\n site: {SITE}")),
        0
    );
    let text =
        format!("s_branch set\n site: {SITE}\n s_endpgm\n set: {SECOND_IN_BANK_1}\n s_branch site");
    assert_eq!(switches(&text), 2);
}

#[test]
fn a_join_of_equal_banks_is_known() {
    let text = format!(
        "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 other\n {SECOND_IN_BANK_1}\n s_branch site
         other: {SECOND_IN_BANK_1}\n site: {SITE}"
    );
    assert_eq!(switches(&text), 2);
}

#[test]
fn a_join_of_unequal_banks_is_refused() {
    let join = format!("s_cbranch_scc1 site\n {SECOND_IN_BANK_1}\n site:");
    assert_unknown(&format!("{join} {SITE}"));
    assert_eq!(switches(&format!("{join} s_set_vgpr_msb 0\n {SITE}")), 0);
}

#[test]
fn a_loop_carries_its_banks_back() {
    let again = "s_add_co_u32 s0, s0, 1\n s_cmp_lt_u32 s0, 3\n s_cbranch_scc1 top";
    assert_unknown(&format!("top: {SITE}\n {SECOND_IN_BANK_1}\n {again}"));
    assert_eq!(
        switches(&format!("top: {SITE}\n {SECOND_IN_BANK_1}\n s_set_vgpr_msb 0x1000\n {again}")),
        0
    );
    assert_eq!(switches(&format!("{SECOND_IN_BANK_1}\n top: {SITE}\n {again}")), 2);
}

#[test]
fn an_immediate_write_to_mode_sets_the_banks_whichever_field_it_names() {
    let set =
        |literal: u32| format!("s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), {literal:#x}");
    assert_eq!(switches(&format!("{}\n {SITE}", set(0x40001))), 2);
    assert_eq!(switches(&format!("{}\n {SITE}", set(0x05001))), 0);
    assert_eq!(switches(&format!("{SECOND_IN_BANK_1}\n {}\n {SITE}", set(1))), 0);
}

#[test]
fn a_switch_never_directly_follows_a_write_to_mode() {
    // The address is the first destination, so the half in the next bank is loaded first.
    let text = "v_mov_b32 v254, v0
                s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1
                .long 0xd9dc0100, 0xfe0000fe ; ds_load_2addr_b64 v[254:257], v254 offset1:1";
    assert_eq!(switches(text), 2);
}

#[test]
fn a_switch_that_the_hardware_loses_is_not_trusted() {
    assert_unknown(&format!("{SET_MODE}\n {SECOND_IN_BANK_1}\n {SITE}"));
}

#[test]
fn a_write_to_the_bank_bits_from_a_register_is_refused() {
    for field in ["12, 8", "0, 32", "19, 1", "0, 13"] {
        assert_unknown(&format!("s_setreg_b32 hwreg(HW_REG_WAVE_MODE, {field}), s0\n {SITE}"));
    }
}

#[test]
fn other_hardware_registers_leave_the_banks() {
    let set = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), 0";
    assert_eq!(switches(&format!("{SECOND_IN_BANK_1}\n {set}\n {SITE}")), 2);
}

#[test]
fn banks_are_zero_at_the_entry_of_a_function_and_after_a_call() {
    let input = gfx1250()
        .function("earlier", format!("{SECOND_IN_BANK_1}\n s_endpgm"))
        .function("f", format!("{SITE}\n {RETURN}"))
        .kernel("k", format!("{}\n {SITE}\n s_endpgm", call("f")));
    assert_eq!(count(&patch_and_run(&input.build()).after.code(), "s_set_vgpr_msb"), 1);
}

#[test]
fn a_subroutine_that_shares_its_callers_banks_is_followed() {
    let call = "s_call_i64 s[30:31], inner";
    for text in [
        format!("{SECOND_IN_BANK_1}\n {call}\n s_endpgm\n inner: {SITE}\n {RETURN}"),
        format!("{SECOND_IN_BANK_1}\n {call}\n {SITE}\n s_endpgm\n inner: {RETURN}"),
        format!("{call}\n {SITE}\n s_endpgm\n inner: {SECOND_IN_BANK_1}\n {RETURN}"),
    ] {
        println!("{text}");
        patch_and_run(&with_all_banks(&text));
    }
}

#[test]
fn a_rule_without_vector_operands_needs_no_banks() {
    let text = format!("s_cbranch_scc1 site\n {SECOND_IN_BANK_1}\n site: {SET_MODE}\n {TENSOR}");
    assert_eq!(switches(&text), 0);
}
