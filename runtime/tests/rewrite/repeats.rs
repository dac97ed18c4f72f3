//! Sites with the words of another, which may still need a patch of their own.

use gfxpatch::Rewriter;
use gfxpatch_testkit::kernel;

use crate::support::*;

/// A rewriter that lists its patches works each one out anew.
#[track_caller]
fn patch_both_ways(text: &str) -> Patched {
    let input =
        gfx1250().with(kernel("k", format!("{text}\n s_endpgm")).vgprs(1024).lanes(32)).build();
    let (patched, listed) =
        (patch(&input), patch_with(&Rewriter::new().record_patches(true), &input));
    assert!(patched.bytes == listed.bytes);
    assert_eq!(patched.report.sites, listed.report.sites);
    patched
}

#[test]
fn each_gets_the_switches_for_its_own_banks() {
    let under = |banks| format!("s_set_vgpr_msb {banks}\n {SITE}\n");
    let patched = patch_both_ways(&[0, 0x10, 0, 0x20, 0x10].map(under).concat());
    assert_eq!(count(&patched.after.code(), "s_set_vgpr_msb"), 5 + 3 * 2);
    patched.assert_runs_alike("k");
}

#[test]
fn one_inside_a_block_sees_what_comes_before_it() {
    let at_label = "s_cbranch_scc1 late\n v_nop\n v_nop\n late:";
    let text = format!("v_nop\n v_nop\n {SET_MODE}\n v_nop\n {SET_MODE}\n {at_label} {SET_MODE}");
    assert_eq!(count(&patch_both_ways(&text).after.code(), "v_nop"), 5 + 1 + 2);
}

#[test]
fn more_kinds_than_are_remembered_stay_apart() {
    let site =
        |n| format!("ds_store_2addr_b32 v0, v1, v2 offset0:{} offset1:{}\n", n % 50, 50 + n / 50);
    let text: String = (0..3000).chain(0..3000).map(site).collect();
    assert_eq!(patch_both_ways(&text).report.sites, [("ds2", 6000)]);
}

#[test]
fn one_with_other_instructions_after_it_gets_its_own_wait() {
    // The second reads the result of the first, and the third does so only in some banks.
    let lines = [
        "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[16:23], v[24:31], v[0:7]",
        "v_wmma_f32_16x16x64_fp8_fp8 v[8:15], v[0:7], v[24:31], v[8:15]",
        "v_wmma_f32_16x16x64_fp8_fp8 v[32:39], v[16:23], v[8:15], v[32:39]",
        "v_wmma_f32_32x16x128_f4 v[40:55], v[56:71], v[0:7], v[40:55]",
        "s_set_vgpr_msb 0",
        "s_set_vgpr_msb 4",
        "s_wait_alu depctr_va_vdst(0)",
        "s_wait_alu depctr_va_vdst(1)",
        "s_wait_xcnt 0",
        "v_nop",
        "s_cbranch_scc1 0",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let some = random.choose_multiple(lines, 6);
        let text = Vec::from_iter((0..3000).map(|_| some[random.usize(..some.len())]));
        patch_both_ways(&text.join("\n"));
    }
}

#[test]
fn an_earlier_object_in_another_scheduling_mode_changes_nothing() {
    let plain = "ds_load_addtid_b32 v1 offset:64";
    let expert = format!("s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n {plain}");
    let waits = |text: &str| count(&patch_both_ways(text).after.code(), "s_wait_alu");
    assert_eq!([plain, &expert, plain, &expert].map(waits), [0, 2, 0, 2]);
}
