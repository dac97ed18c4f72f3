//! Short branches at the edge of their reach, and past it.

use gfxpatch_testkit::address_of;

use crate::support::*;

/// The words of `SITE` once it is patched.
const PATCHED: usize = 5;
const BRANCHES: [&str; 7] = [
    "s_branch",
    "s_cbranch_scc0",
    "s_cbranch_scc1",
    "s_cbranch_vccz",
    "s_cbranch_vccnz",
    "s_cbranch_execz",
    "s_cbranch_execnz",
];

/// A branch that must skip `distance` words once the kernel is patched. Its condition depends on
/// s0, and SCC and VCC are read on both paths.
fn forward(branch: &str, distance: usize, epilogue: &str) -> String {
    format!(
        "s_cmp_eq_u32 s0, 0
         s_mov_b32 vcc_lo, s0
         s_mov_b32 exec_lo, s0
         {branch} far
         s_mov_b32 exec_lo, -1
         {SITE}
         {}
         far: s_mov_b32 exec_lo, -1
         s_cselect_b32 s2, 3, 5
         {}
         {}
         {epilogue}
         s_endpgm",
        work(distance - PATCHED - 1),
        note("s2"),
        note("vcc_lo"),
    )
}

/// A loop whose branch must go back `distance` words once the kernel is patched.
fn backward(distance: usize) -> String {
    let count = format!("{}\n s_add_co_u32 s0, s0, 1\n s_cmp_lt_u32 s0, 3", note(1));
    format!(
        "top: {SITE}\n {}\n {count}\n s_cbranch_scc1 top\n s_endpgm",
        work(distance - PATCHED - 4)
    )
}

fn relaxed(text: String) -> usize {
    let patched = patch_and_run(&one_kernel(text));
    assert_eq!(count(&patched.after.code(), "s_add_pc_i64"), 0);
    patched.report.relaxed_branches
}

#[test]
fn a_branch_that_just_reaches_stays_short() {
    assert_eq!(relaxed(forward("s_cbranch_scc1", REACH - 1, "")), 0);
    assert_eq!(relaxed(backward(REACH)), 0);
}

#[test]
fn every_kind_of_forward_branch_is_relaxed_one_word_further() {
    for branch in BRANCHES {
        assert_eq!(relaxed(forward(branch, REACH, "")), 1, "{branch}");
    }
}

#[test]
fn a_backward_branch_is_relaxed_one_word_further() {
    assert_eq!(relaxed(backward(REACH + 1)), 1);
}

#[test]
fn relaxing_one_branch_can_put_another_out_of_reach() {
    let text = format!(
        "s_cmp_eq_u32 s0, 0
         s_cbranch_scc1 near
         s_cbranch_scc0 far
         {}
         near: {SITE}
         {}
         far: s_endpgm",
        work(REACH - 4),
        note(1),
    );
    assert_eq!(relaxed(text), 2);
}

#[test]
fn a_relaxed_branch_takes_the_only_free_pair() {
    let live = || (0..106).filter(|number| ![40, 41].contains(number));
    let text = forward("s_cbranch_scc1", REACH, &note_scalars(live()));
    assert_eq!(relaxed(format!("{}{text}", set_scalars(1..106))), 1);
}

#[test]
fn a_relaxed_branch_never_takes_a_live_register() {
    for step in [1, 2] {
        let text = forward("s_cbranch_scc1", REACH, &note_scalars((0..106).step_by(step)));
        patch_and_run(&one_kernel(format!("{}{text}", set_scalars(1..106))));
    }
}

#[test]
fn a_relaxed_branch_never_takes_a_register_with_a_load_in_flight() {
    let live = note_scalars((0..106).filter(|number| ![40, 41].contains(number)));
    let text = forward("s_cbranch_scc1", REACH, &live);
    let load = "s_load_b64 s[40:41], s[10:11], 0";
    patch_and_run(&one_kernel(format!("{}{load}\n {text}", set_scalars(1..106))));
}

#[test]
fn a_short_call_is_refitted_or_relaxed() {
    for (distance, expected) in [(100, 0), (REACH - 1, 0), (REACH, 1)] {
        let text = format!(
            "s_call_i64 s[30:31], callee\n {}\n {SITE}\n {}\n s_endpgm\n callee: {}\n {RETURN}",
            note(1),
            work(distance - PATCHED - 2),
            note(2),
        );
        assert_eq!(relaxed(text), expected);
    }
}

#[test]
fn a_long_branch_inside_a_kernel_follows_its_target() {
    let text = format!(
        "top: {SITE}
         {}
         s_add_co_u32 s0, s0, 1
         s_cmp_lt_u32 s0, 3
         s_cbranch_scc0 done
         {}
         s_set_pc_i64 s[20:21]
         done: {}
         s_set_pc_i64 s[22:23]
         {SITE}
         end: {SET_MODE}
         s_endpgm",
        note(1),
        address_of(20, "top"),
        gfxpatch_testkit::address_in_halves(22, "end"),
    );
    assert_eq!(patch_and_run(&one_kernel(text)).report.trampolines, 0);
}

/// Long branches as kernel generators write them, with the distance in a register of its own.
fn generated_jump(to: &str, arithmetic: &str) -> String {
    format!(
        "s_get_pc_i64 s[20:21]
         s_add_co_i32 s22, ${{low({to} - . - 4)}}, 4
         {arithmetic}
         s_set_pc_i64 s[20:21]"
    )
}

const ADD: &str = "s_add_co_u32 s20, s20, s22\n s_add_co_ci_u32 s21, s21, 0";
const SUBTRACT: &str =
    "s_abs_i32 s22, s22\n s_sub_co_u32 s20, s20, s22\n s_sub_co_ci_u32 s21, s21, 0";

/// A loop of three rounds, with sites between each jump and its target.
fn generated_loop(back: &str, out: &str) -> Patched {
    let text = format!(
        "top: {SITE}\n {}\n s_add_co_u32 s0, s0, 1\n s_cmp_lt_u32 s0, 3\n s_cbranch_scc0 done
         {}\n done: {}\n {}\n {}\n end: {SITE}\n {}\n s_endpgm",
        note(1),
        generated_jump("top", back),
        generated_jump("end", out),
        sites(20),
        note(2),
        note(3),
    );
    patch_and_run(&one_kernel(text))
}

#[test]
fn a_generators_long_branches_follow_their_targets_both_ways() {
    assert_eq!(generated_loop(SUBTRACT, ADD).report.trampolines, 0);
}

#[test]
fn a_generators_long_branch_that_tests_its_sign_moves_with_its_kernel() {
    let either = |label: &str| {
        format!(
            "s_cmp_ge_i32 s22, 0\n s_cbranch_scc1 {label}\n {SUBTRACT}\n s_set_pc_i64 s[20:21]
             {label}: {ADD}"
        )
    };
    assert_eq!(generated_loop(&either("first"), &either("second")).report.trampolines, 0);
}
