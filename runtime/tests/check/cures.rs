//! Cures in the places that placement has to refit, and far jumps on each family.

use gfxpatch::{Error, Rewriter};
use gfxpatch_testkit::{Builder, Line, Loaded};

use crate::{cured, kernel};

fn body(object: &[u8]) -> Vec<Line> {
    Loaded::new(object).body("k")
}

fn mnemonics(lines: &[Line]) -> Vec<&'static str> {
    lines.iter().map(Line::mnemonic).collect()
}

#[test]
fn a_branch_to_a_cured_branch_lands_on_the_cure() {
    let text = "top:\n s_cbranch_vccz out\n s_load_b32 vcc_lo, s[0:1], 0x0\n s_branch top\n out:\n s_wait_idle";
    let lines = body(&cured(&kernel("gfx1200", text)));
    assert_eq!(
        mnemonics(&lines[..4]),
        ["s_wait_kmcnt", "s_cbranch_vccz", "s_load_b32", "s_branch"]
    );
    assert_eq!(lines[1].branch_target(), Some(lines[4].address));
    assert_eq!(lines[3].branch_target(), Some(lines[0].address));
}

#[test]
fn cures_inside_an_address_builder_keep_the_address() {
    let text = "
        v_mov_b32 v0, s4
        s_load_b32 s4, s[0:1], 0x0
        s_getpc_b64 s[4:5]
        base:
        s_add_co_u32 s4, s4, ${low(table - base)}
        s_add_co_ci_u32 s5, s5, ${high(table - base)}
        s_load_b32 s6, s[4:5], 0x0
        s_endpgm";
    let input = Builder::named("gfx1200").kernel("k", text).constant("table", &[7; 4]).build();
    let output = cured(&input);
    let lines = body(&output);
    assert_eq!(
        mnemonics(&lines[2..6]),
        ["s_wait_kmcnt", "s_getpc_b64", "s_wait_alu", "s_add_co_u32"]
    );
    let built = lines[3].end().wrapping_add_signed((lines[5].words()[1] as i32).into());
    assert_eq!(built, Loaded::new(&output).symbol("table").address);
}

/// A loop that its cures push out of a short branch's reach, in both directions.
fn long_loop(target: &str, after_label: &str) -> Vec<Line> {
    let text = format!(
        "top:\n {after_label}\n s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 out
        .rept 10000\n ds_load_b32 v1, v0\n v_not_b32 v0, v1\n .endr
        s_cbranch_scc0 top\n out:\n {after_label}"
    );
    body(&cured(&kernel(target, &text)))
}

#[test]
fn far_branches_become_long_jumps_that_can_be_followed() {
    for target in ["gfx1100", "gfx1200"] {
        let jumps = mnemonics(&long_loop(target, "")).into_iter().filter(|it| *it == "s_setpc_b64");
        assert_eq!(jumps.count(), 2, "{target}");
    }
}

#[test]
fn a_long_jump_that_writes_the_condition_code_gives_way_to_islands() {
    let has_long_jump =
        |target| mnemonics(&long_loop(target, "s_cselect_b32 s1, 1, 2")).contains(&"s_setpc_b64");
    assert!(!has_long_jump("gfx1100"));
    assert!(has_long_jump("gfx1200"));
}

#[test]
fn code_that_cannot_be_followed_is_refused() {
    let input = kernel("gfx1200", "s_add_co_u32 s0, s0, s2\n s_setpc_b64 s[0:1]");
    let rewriter = Rewriter::new().rules(["hazards"]).unwrap();
    assert!(matches!(rewriter.rewrite(&input), Err(Error::Refused(_))));
    assert_eq!(
        rewriter.allow(["missing-wait"]).unwrap().rewrite(&input).unwrap().report.allowed.len(),
        1
    );
}

#[test]
fn a_cure_may_need_a_cure_of_its_own() {
    // The copy that parts the two instructions overwrites an input of the store.
    let text = "v_cmpx_eq_u32 0, v0\n global_store_b32 v0, v1, s[0:1]\n v_permlane64_b32 v2, v1";
    let lines = mnemonics(&body(&cured(&kernel("gfx1250", text))));
    assert!(
        lines.ends_with(&["s_wait_xcnt", "v_mov_b32", "v_permlane64_b32", "s_endpgm"]),
        "{lines:?}"
    );
}

#[test]
fn an_empty_kernel_may_end_the_code() {
    let text = "ds_load_b32 v1, v0\n v_not_b32 v0, v1\n s_endpgm";
    let both = Builder::named("gfx1200").kernel("k", text).kernel("never", "");
    let input = both.end_padding(None).build().bytes;
    assert_ne!(cured(&input), input);
}

/// A kernel that uses its PC as a number, and so cannot be laid out again.
fn pinned(text: &str) -> Vec<u8> {
    let pin = "s_get_pc_i64 s[20:21]\n s_mul_i32 s22, s20, s21";
    kernel("gfx1250", &format!("{pin}\n {text}"))
}

#[test]
fn in_a_pinned_function_the_instruction_before_a_branch_carries_its_cure() {
    let input = pinned("s_load_b32 vcc_lo, s[0:1], 0x0\n s_cbranch_vccz out\n s_nop 1\n out:");
    let (old, new) = (body(&input), body(&cured(&input)));
    assert_eq!(mnemonics(&new[2..5]), ["s_branch", "s_nop", "s_cbranch_vccz"]);
    assert_eq!(new[4].address, old[3].address);
}

#[test]
fn no_instruction_carries_a_cure_that_a_branch_would_skip() {
    let input = pinned("s_load_b32 vcc_lo, s[0:1], 0x0\n top:\n s_cbranch_vccz top");
    let result = Rewriter::new().rules(["hazards"]).unwrap().rewrite(&input);
    assert!(matches!(result, Err(Error::Refused(_))));
}

#[test]
fn a_trampoline_parts_no_clause_or_arrival_from_what_follows() {
    let loads = "global_load_b32 v1, v0, s[0:1]\n global_load_b32 v2, v0, s[0:1]";
    cured(&pinned(&format!("s_clause 1\n {loads}")));
    let arrival = "ds_atomic_async_barrier_arrive_b64 v0\n v_mov_b32 v1, 0";
    let with_room = format!("{arrival}\n s_endpgm\n .fill 40, s_nop 0");
    cured(&Builder::named("gfx1250").kernel("k", with_room).build());
    let result = Rewriter::new().rules(["hazards"]).unwrap().rewrite(&pinned(arrival)).map(drop);
    assert!(matches!(result, Err(Error::Refused(_))));
}

#[test]
fn the_jump_that_a_moved_function_leaves_needs_no_cure() {
    for (target, jump, wait) in [
        ("gfx1100", "s_setpc_b64", "s_waitcnt 0"),
        ("gfx1200", "s_setpc_b64", "s_wait_idle"),
        ("gfx1250", "s_set_pc_i64", "s_wait_idle"),
    ] {
        // Either some pair is never named, or the jump must take a dead one.
        for named in [0, 106] {
            let set = String::from_iter((0..named).map(|at| format!("s_mov_b32 s{at}, 0\n")));
            let grows = ".rept 30\n ds_load_b32 v1, v0\n v_not_b32 v0, v1\n .endr";
            let leave = format!("{wait}\n {jump} s[30:31]");
            let call = jump.replace("set", "swap") + " s[30:31], s[2:3]";
            let input = Builder::named(target)
                .function("f", format!("{wait}\n s_and_b64 s[8:9], 0, 0\n {grows}\n {leave}"))
                .function("wall", format!("{wait}\n .fill 40000, s_nop 1\n {leave}"))
                .kernel("k", format!("{set}{call}\n s_endpgm"));
            let output = Loaded::new(&cured(&input.build().bytes));
            let old = output.symbol("f");
            let stub = output.lines(old.address..old.address + old.size);
            assert!(mnemonics(&stub).contains(&jump), "{target}: {:?}", mnemonics(&stub));
        }
    }
}
