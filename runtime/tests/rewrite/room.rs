//! Trampolines in the no-ops that a function reserves after its end.

use gfxpatch_testkit::kernel;

use crate::support::*;

/// The words of one trampoline for `SITE`: its replacement and the branch back.
const TRAMPOLINE: usize = 6;

fn with_room(body: &str, words: usize) -> String {
    format!("{body}\n s_endpgm\n .fill {words}, s_nop 0")
}

#[test]
fn each_site_gets_its_own_trampoline_and_nothing_moves() {
    let body = format!("{SITE}\n {SITE}\n kept: s_wait_dscnt 0\n {}", note(1));
    let input = one_kernel(with_room(&body, 64));
    let patched = patch_and_run(&input);
    assert_eq!((patched.report.trampolines, patched.report.moved_functions), (2, 0));
    assert_eq!(patched.after.symbols, patched.before.symbols);
    assert_eq!(patched.bytes.len(), input.len());
    let kept = input.address("k.kept");
    assert_eq!(patched.after.lines(kept..kept + 12), patched.before.lines(kept..kept + 12));
    for site in [input.address("k"), input.address("k + 8")] {
        let start = patched.after.line(site).branch_target().expect("the site is a branch");
        assert!(start >= kept + 12 && start + 24 <= kept + 12 + 4 * 64);
        assert_code(&patched.after.lines(start..start + 20), SPLIT);
    }
}

#[test]
fn room_is_used_only_if_it_holds_every_patch() {
    let trampolines =
        |words| patch_and_run(&one_kernel(with_room(&sites(3), words))).report.trampolines;
    assert_eq!(trampolines(3 * TRAMPOLINE), 3);
    assert_eq!(trampolines(3 * TRAMPOLINE - 1), 0);
}

#[test]
fn an_edit_of_the_same_size_needs_no_trampoline() {
    let body = format!("s_clause 1\n {SITE}\n {SITE}");
    let patched = patch_and_run(&one_kernel(with_room(&body, 2 * TRAMPOLINE)));
    assert_eq!(patched.report.trampolines, 2);
    assert_code(&patched.after.body("k")[..1], "s_nop 0");
}

#[test]
fn no_ops_that_a_branch_enters_are_not_room() {
    let text = format!(
        "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 inside\n {SITE}\n s_endpgm
         s_nop 0\n inside: .fill 40, s_nop 0\n {}\n s_endpgm",
        note(1)
    );
    assert_eq!(patch_and_run(&one_kernel(text)).report.trampolines, 0);
}

#[test]
fn no_ops_that_lead_into_the_next_function_are_not_room() {
    let text = format!(
        "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 inside\n {SITE}\n s_endpgm
                        s_nop 0\n inside: .fill 40, s_nop 0"
    );
    let input = gfx1250().kernel("k", text).function("tail", format!("{}\n s_endpgm", note(1)));
    assert_eq!(patch_and_run(&input.build()).report.trampolines, 0);
}

#[test]
fn no_ops_after_a_conditional_branch_are_not_room() {
    let text = format!("top: {SITE}\n s_cbranch_execz top\n .fill 40, s_nop 0");
    let input = gfx1250().kernel("k", text).function("tail", "s_endpgm");
    assert_eq!(patch_and_run(&input.build()).report.trampolines, 0);
}

#[test]
fn no_ops_outside_the_declared_size_are_not_room() {
    let padded = gfx1250().kernel("k", with_room(SITE, 0)).kernel("next", "s_endpgm");
    let lacks_size = gfx1250().with(kernel("k", with_room(SITE, 40)).without_size());
    for input in [padded, lacks_size] {
        assert_eq!(patch_and_run(&input.build()).report.trampolines, 0);
    }
}

#[test]
fn room_out_of_reach_is_not_used() {
    let body = format!("{SITE}\n {}", work(REACH));
    assert_eq!(patch_and_run(&one_kernel(with_room(&body, 40))).report.trampolines, 0);
}

#[test]
fn room_at_the_edge_of_reach_is_used_both_ways_or_not_at_all() {
    for words in REACH - 10..REACH {
        patch_and_run(&one_kernel(with_room(&format!("{SITE}\n {}", work(words)), 40)));
    }
}

#[test]
fn a_trampoline_takes_no_credit_for_a_v_nop_outside_its_body() {
    let patched = patch_and_run(&one_kernel(with_room(&format!("v_nop\n {SET_MODE}"), 40)));
    assert_eq!(patched.report.trampolines, 1);
    let trace = patched.trace("k", 0);
    assert_eq!(trace[1].mnemonic(), "s_branch");
    assert_code(&trace[2..5], &format!("v_nop\n v_nop\n {SET_MODE}"));
}

#[test]
fn a_site_of_one_word_can_have_a_trampoline() {
    let body = format!("s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), s0\n {}", note(1));
    assert_eq!(patch_and_run(&one_kernel(with_room(&body, 4))).report.trampolines, 1);
}

#[test]
fn a_second_tensor_load_of_one_descriptor_gets_its_own_clear() {
    let body = format!("{TENSOR}\n {TENSOR}\n {}", note("s4"));
    let patched = patch_and_run(&one_kernel(with_room(&body, 64)));
    assert_eq!(patched.report.trampolines, 2);
    assert_eq!(count(&patched.after.body("k"), "s_pack_hh_b32_b16"), 2);
}

#[test]
fn a_function_with_trampolines_can_still_be_moved() {
    let grows = format!("{}\n s_endpgm", sites(30));
    let input = gfx1250().kernel("first", grows).kernel("k", with_room(&sites(2), 40));
    let patched = patch_and_run(&input.build());
    patched.assert_runs_alike("first");
    assert_eq!(patched.report.trampolines, 2);
}

#[test]
fn room_follows_a_return_too() {
    let input = gfx1250()
        .function("f", format!("{SITE}\n {RETURN}\n .fill 40, s_nop 0"))
        .kernel("k", format!("{}\n s_endpgm", gfxpatch_testkit::call("f")));
    assert_eq!(patch_and_run(&input.build()).report.trampolines, 1);
}
