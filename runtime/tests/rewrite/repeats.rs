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
