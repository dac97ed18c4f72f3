//! Patches that lie where their sites did.

use gfxpatch_testkit::{Padding, kernel};

use crate::support::*;

#[test]
fn an_edit_of_the_same_size_changes_only_its_own_word() {
    let loads = "s_load_b32 s2, s[0:1], 0\n s_load_b32 s3, s[0:1], 8\n s_endpgm";
    let input = one_kernel(format!("s_clause 1\n {loads}"));
    let patched = patch_and_run(&input);
    assert_code(&patched.after.body("k"), &format!("s_nop 0\n {loads}"));
    assert_eq!(patched.bytes.len(), input.len());
    assert_eq!(patched.bytes.chunks(4).zip(input.chunks(4)).filter(|(a, b)| a != b).count(), 1);
    assert_eq!((patched.report.moved_functions, patched.report.trampolines), (0, 0));
}

#[test]
fn patches_add_no_branch_and_no_wait_beyond_their_own() {
    let text = |set_mode: &str, site: &str| {
        format!("{set_mode}\n {site}\n {site}\n s_wait_dscnt 1\n {}\n {site}\n s_endpgm", note(1))
    };
    let patched = patch_and_run(&one_kernel(text(SET_MODE, SITE)));
    assert_code(&patched.after.body("k"), &text(&format!("v_nop\n v_nop\n {SET_MODE}"), SPLIT));
    assert_eq!(patched.report.trampolines, 0);
}

#[test]
fn a_branch_to_a_site_lands_on_the_start_of_its_replacement() {
    let replacements = [
        (SITE, SPLIT.to_owned()),
        (SET_MODE, format!("v_nop\n v_nop\n {SET_MODE}")),
        (TENSOR, format!("s_wait_xcnt 0\n s_pack_hh_b32_b16 s4, 0, s4\n {TENSOR}")),
    ];
    for (site, replacement) in replacements {
        let text = |site: &str| {
            let other_path = note(1);
            format!(
                "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 site\n {other_path}\n site: {site}\n s_endpgm"
            )
        };
        assert_code(&patch_and_run(&one_kernel(text(site))).after.body("k"), &text(&replacement));
    }
}

#[test]
fn a_branch_to_the_instruction_after_a_site_skips_the_whole_replacement() {
    let text = |site| format!("s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 end\n {site}\n end: s_endpgm");
    assert_code(&patch_and_run(&one_kernel(text(SITE))).after.body("k"), &text(SPLIT));
}

#[test]
fn loops_are_refitted() {
    let text = |site: &str| {
        format!(
            "outer: {site}
             inner: {site}
             s_add_co_u32 s0, s0, 1
             s_bitcmp1_b32 s0, 0
             s_cbranch_scc1 inner
             spin: s_cbranch_execz spin
             s_cmp_lt_u32 s0, 6
             s_cbranch_scc1 outer
             s_endpgm"
        )
    };
    assert_code(&patch_and_run(&one_kernel(text(SITE))).after.body("k"), &text(SPLIT));
}

#[test]
fn literals_that_look_like_sites_or_branches_are_left_alone() {
    let text = |site| {
        format!(
            "s_mov_b32 s2, 0xbf850001 ; s_clause
             s_mov_b32 s3, 0xbfa00002 ; s_branch
             {site}
             s_mov_b64 s[4:5], 0xd8380100d8380100 ; two-address stores
             s_mov_b32 s6, 0xbe804700 ; s_get_pc_i64
             s_endpgm"
        )
    };
    assert_code(&patch(&one_kernel(text(SITE))).after.body("k"), &text(SPLIT));
}

#[test]
fn a_site_at_every_offset_of_a_long_function_is_found() {
    let text = |site: &str| {
        format!(".rept 3000\n {site}\n s_mov_b32 s2, 0xbf850001\n {}\n .endr\n s_endpgm", work(1))
    };
    let patched = patch(&one_kernel(text(SITE)));
    assert_code(&patched.after.body("k"), &text(SPLIT));
    assert_eq!(patched.report.sites, [("ds2", 3000)]);
}

#[test]
fn a_zero_word_ends_control_flow_and_stays_a_trap() {
    let body = kernel("k", SET_MODE);
    let input = gfx1250().padding(Padding::Zeros).with_all([body.clone(), body.renamed("next")]);
    let patched = patch(&input.end_padding(Some(Padding::Zeros)).build());
    for name in ["k", "next"] {
        let entry = patched.after.descriptor(name).entry;
        let expected = format!("v_nop\n v_nop\n {SET_MODE}\n .long 0");
        assert_code(&patched.after.lines(entry..entry + 20), &expected);
    }
}

#[test]
fn a_function_that_runs_to_the_end_of_its_section_is_followed_by_a_trap() {
    let patched = patch(&gfx1250().kernel("k", SITE).end_padding(None).build());
    let entry = patched.after.descriptor("k").entry;
    assert_code(&patched.after.lines(entry..entry + 20), SPLIT);
    assert_eq!(patched.after.line(entry + 20).mnemonic(), "v_illegal");
}

#[test]
fn a_grown_function_without_terminator_does_not_run_into_the_next() {
    // Once patched, it is exactly as long as the distance to the next kernel.
    let first = format!("{}\n {SET_MODE}", work(60));
    let input = gfx1250().padding(Padding::Zeros).kernel("k", first).kernel("next", "s_endpgm");
    let patched = patch(&input.build());
    let end = patched.after.descriptor("k").entry + 256;
    assert_eq!(patched.after.line(end).mnemonic(), "v_illegal");
    assert_code(&patched.after.body("next"), "s_endpgm");
}

#[test]
fn a_tensor_load_that_llvm_cannot_decode_keeps_its_bytes() {
    let load = ".long 0xd0310000, 0x7c000000, 0x7c7c0400";
    let patched = patch_and_run(&one_kernel(format!("{load}\n s_endpgm")));
    assert_code(
        &patched.after.body("k"),
        &format!("s_wait_xcnt 0\n s_pack_hh_b32_b16 s4, 0, s4\n {load}\n s_endpgm"),
    );
}

#[test]
fn every_executable_section_is_patched() {
    let text = format!("{}\n s_endpgm", sites(40));
    let input = gfx1250().kernel("k", &*text).text_section(".text.more").kernel("other", &*text);
    let patched = patch_and_run(&input.build());
    patched.assert_runs_alike("other");
    assert_eq!(count(&patched.after.code(), "ds_store_2addr_b32"), 0);
}

#[test]
fn code_without_a_symbol_is_patched() {
    let text = format!("{}\n s_endpgm", sites(40));
    let input = gfx1250().with(kernel("k", &*text).without_symbol()).kernel("next", &*text);
    let patched = patch_and_run(&input.build());
    patched.assert_runs_alike("next");
    assert_eq!(patched.report.sites, [("ds2", 80)]);
}
