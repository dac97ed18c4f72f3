//! What counts as a site that has been patched already.

use crate::support::*;

const CLEAR: &str = "s_pack_hh_b32_b16 s4, 0, s4";

fn is_changed(text: &str) -> bool {
    patch_and_run(&one_kernel(format!("{text}\n s_endpgm"))).report.changed
}

#[test]
fn markers_directly_before_a_site_count() {
    assert!(!is_changed(&format!("v_nop\n v_nop\n {SET_MODE}")));
    assert!(!is_changed(&format!("v_nop\n v_nop\n v_nop\n {SET_MODE}")));
    assert!(!is_changed(&format!("{CLEAR}\n {TENSOR}")));
}

#[test]
fn markers_that_a_branch_can_bypass_do_not() {
    let branch = "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 late";
    assert!(is_changed(&format!("{branch}\n v_nop\n v_nop\n late: {SET_MODE}")));
    assert!(is_changed(&format!("{branch}\n v_nop\n late: v_nop\n {SET_MODE}")));
    assert!(is_changed(&format!("{branch}\n {CLEAR}\n late: {TENSOR}")));
    assert!(!is_changed(&format!("{branch}\n {}\n late: v_nop\n v_nop\n {SET_MODE}", note(1))));
}

#[test]
fn markers_that_a_backward_branch_can_bypass_do_not() {
    let again = "s_add_co_u32 s0, s0, 1\n s_cmp_lt_u32 s0, 3\n s_cbranch_scc1 top";
    assert!(is_changed(&format!("v_nop\n v_nop\n top: {SET_MODE}\n {again}")));
}

#[test]
fn markers_that_a_long_branch_can_bypass_do_not() {
    let jump = gfxpatch_testkit::address_of(20, "late");
    let text = format!("{jump}\n s_set_pc_i64 s[20:21]\n v_nop\n v_nop\n late: {SET_MODE}");
    assert!(is_changed(&text));
}

#[test]
fn a_literal_cannot_imitate_a_marker() {
    assert!(is_changed(&format!("s_mov_b64 s[2:3], 0x7e0000007e000000\n {SET_MODE}")));
    assert!(is_changed(&format!("s_mov_b32 s2, 0x9a040480\n {TENSOR}")));
}

#[test]
fn other_instructions_are_no_substitute() {
    assert!(is_changed(&format!("s_nop 0\n s_nop 0\n {SET_MODE}")));
    assert!(is_changed(&format!("v_nop\n v_nop\n s_nop 0\n {SET_MODE}")));
    assert!(is_changed(&format!("v_nop_e64\n v_nop_e64\n {SET_MODE}")));
    assert!(is_changed(&format!("s_pack_hh_b32_b16 s4, 0, s5\n {TENSOR}")));
    assert!(is_changed(&format!("s_pack_hh_b32_b16 s5, 0, s5\n {TENSOR}")));
}

#[test]
fn a_marker_serves_one_site() {
    assert!(is_changed(&format!("v_nop\n v_nop\n {SET_MODE}\n {SET_MODE}")));
    assert!(is_changed(&format!("{CLEAR}\n {TENSOR}\n {TENSOR}")));
}

#[test]
fn the_end_of_one_function_is_no_marker_for_the_next() {
    let caller = format!("{}\n s_endpgm", gfxpatch_testkit::call("f"));
    let input = gfx1250()
        .function("earlier", format!("{RETURN}\n v_nop\n v_nop"))
        .function("f", format!("{SET_MODE}\n {RETURN}"))
        .kernel("k", caller);
    assert_eq!(patch_and_run(&input.build()).report.sites, [("setreg", 1)]);
}
