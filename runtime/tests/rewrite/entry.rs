//! The prologue that the `entry` set puts at the start of each kernel.

use gfxpatch::Rewriter;
use gfxpatch_testkit::{call, kernel};

use crate::support::*;

const PROLOGUE: &str =
    "s_mov_b64 s[64:65], 0\n v_nop\n global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE";
const STORE: &str = "global_store_b32 v0, v1, s[0:1]";

fn with_entry(input: &[u8]) -> Patched {
    let patched = patch_with(&Rewriter::new().rules(["entry", "b0-to-a0"]).unwrap(), input);
    patched.assert_runs_alike("k");
    patched
}

fn prologues_run(patched: &Patched) -> [usize; 2] {
    [0, 1].map(|argument| count(&patched.trace("k", argument), "global_prefetch_b8"))
}

#[test]
fn a_branch_to_the_first_instruction_lands_after_the_prologue() {
    let text = |site| {
        format!(
            "top: {site}\n s_add_co_u32 s0, s0, 1\n s_cmp_lt_u32 s0, 3\n s_cbranch_scc1 top\n s_endpgm"
        )
    };
    let patched = with_entry(&one_kernel(text(SITE)));
    assert_code(&patched.after.body("k"), &format!("{PROLOGUE}\n {}", text(SPLIT)));
}

#[test]
fn it_follows_a_version_and_a_patched_write_to_mode() {
    let patched = with_entry(&one_kernel(format!("s_version 0\n {SET_MODE}\n {STORE}\n s_endpgm")));
    let expected =
        format!("s_version 0\n v_nop\n v_nop\n {SET_MODE}\n {PROLOGUE}\n {STORE}\n s_endpgm");
    assert_code(&patched.after.body("k"), &expected);
}

#[test]
fn a_prologue_that_one_path_skips_does_not_count() {
    let text = format!(
        "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 late\n global_wb\n v_nop\n late: {STORE}\n s_endpgm"
    );
    assert_eq!(prologues_run(&with_entry(&one_kernel(text))), [1, 1]);
}

#[test]
fn a_prologue_counts_however_much_scalar_work_precedes_it() {
    let text = format!("{}{PROLOGUE}\n {STORE}\n s_endpgm", set_scalars(2..60));
    assert!(!with_entry(&one_kernel(text)).report.changed);
}

#[test]
fn a_kernel_with_reserved_room_gets_one_prologue() {
    for first in [SITE, SET_MODE, "s_version 0", "s_nop 0"] {
        println!("{first}");
        let text = format!("{first}\n {SITE}\n {STORE}\n s_endpgm\n .fill 60, s_nop 0");
        assert_eq!(prologues_run(&with_entry(&one_kernel(text))), [1, 1]);
    }
}

#[test]
fn a_pinned_kernel_gets_one_prologue() {
    let text = format!("s_get_pc_i64 s[20:21]\n {}\n {STORE}\n s_endpgm", note("s20"));
    assert_eq!(prologues_run(&with_entry(&one_kernel(text))), [1, 1]);
}

#[test]
fn device_functions_get_none_and_the_metadata_counts_its_registers() {
    let input =
        gfx1250().function("f", RETURN).with(kernel("k", format!("{}\n s_endpgm", call("f"))));
    let patched = with_entry(&input.build());
    assert_eq!(prologues_run(&patched), [1, 1]);
    assert_eq!(patched.after.metadata("k")[".sgpr_count"].as_u64(), Some(66));
}

#[test]
fn code_that_runs_on_into_a_kernel_skips_its_prologue() {
    for first in ["s_nop 0", SET_MODE, SITE] {
        let next = format!("{first}\n {}\n {STORE}\n s_endpgm", note("s64"));
        let before = format!("{STORE}\n s_mov_b32 s64, 7");
        let patched = with_entry(&gfx1250().kernel("k", before).kernel("next", next).build());
        assert_eq!(prologues_run(&patched), [1, 1], "{first}");
        assert_eq!(count(&patched.trace("next", 0), "global_prefetch_b8"), 1, "{first}");
    }
}

#[test]
fn a_kernel_whose_prologue_lies_apart_waits_for_no_caller() {
    let text = format!("s_get_pc_i64 s[20:21]\n {}\n {STORE}\n s_endpgm", note("s20"));
    let rewriter = Rewriter::new().rules(["entry", "hazards"]).unwrap();
    let output = rewriter.rewrite(&one_kernel(text)).unwrap().bytes.into_owned();
    let findings = gfxpatch::check::check(&output).unwrap().findings;
    assert!(findings.is_empty(), "{findings:#x?}");
}

#[test]
fn the_report_lists_a_prologue_once() {
    let rewriter = Rewriter::new().rules(["entry", "b0-to-a0"]).unwrap().record_patches(true);
    let patches =
        patch_with(&rewriter, &one_kernel(format!("{SET_MODE}\n s_endpgm"))).report.patches;
    let lengths = Vec::from_iter(patches.iter().map(|patch| (patch.rule, patch.after.len())));
    assert_eq!(lengths, [("setreg", 3), ("entry", 3)]);
}
