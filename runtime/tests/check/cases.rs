//! Findings along paths that no compiler's habits describe. The files lie in `tests/cases`.

use gfxpatch::check::{ALLOCATION, UNCHECKED};
use gfxpatch_testkit::{Builder, call, object_of};

use crate::{findings, kernel, kinds};

macro_rules! case {
    ($name:literal) => {
        object_of(include_str!(concat!("../cases/", $name, ".s")))
    };
}

const LOAD: &str = "global_load_b32 v1, v0, s[0:1]";
const USE: &str = "v_mov_b32_e32 v2, v1";

/// Asserts that the one finding of this kind is at this instruction, and that all was followed.
#[track_caller]
fn assert_found(object: &[u8], kind: &str, instruction: &str) {
    let all = findings(object);
    let own = all.iter().filter(|finding| [kind, UNCHECKED].contains(&finding.kind));
    let found = own.map(|finding| (finding.kind, finding.at.instruction.unwrap().to_string()));
    assert_eq!(Vec::from_iter(found), [(kind, instruction.into())], "{all:#x?}");
}

/// The kinds that name or conflict with an instruction that begins so.
fn kinds_about(object: &[u8], stem: &str) -> Vec<&'static str> {
    let mut all = findings(object);
    all.retain(|finding| {
        let mut both = finding.other.iter().chain([&finding.at]).flat_map(|at| at.instruction);
        ![ALLOCATION, UNCHECKED].contains(&finding.kind)
            && both.any(|one| one.mnemonic().starts_with(stem))
    });
    all.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_hazard_is_followed_across_a_return() {
    assert_found(&case!("across-return"), "trans-use", "v_mov_b32_e32 v30, v0");
}

#[test]
fn a_load_is_followed_across_a_local_call() {
    assert_found(&case!("local-call"), "missing-wait", USE);
}

#[test]
fn a_load_is_followed_across_a_return_through_any_pair() {
    let all = findings(&case!("return-other-pair"));
    let [found] = &all[..] else { panic!("{all:#x?}") };
    assert_eq!((found.kind, found.register.as_deref()), ("missing-wait", Some("v1")));
}

#[test]
fn a_load_is_followed_into_a_subroutine() {
    assert_found(&case!("subroutine"), "missing-wait", "v_max_num_f32_e32 v5, 0, v4");
}

#[test]
fn a_load_is_followed_across_a_jump_through_a_table() {
    let all = findings(&case!("table-jump"));
    let is_the_use = |at: Option<_>| at.is_some_and(|at| format!("{at}") == USE);
    let mut waits = all.iter().filter(|finding| finding.kind == "missing-wait");
    assert!(waits.any(|finding| is_the_use(finding.at.instruction)), "{all:#x?}");
}

#[test]
fn loads_of_two_halves_through_different_queues_need_a_wait() {
    assert_found(&case!("halves-two-queues"), "missing-wait", "ds_load_u16_d16 v4, v2");
}

#[test]
fn a_dual_that_reads_the_last_vgpr_is_found() {
    assert_eq!(kinds_about(&case!("dual-last-vgpr"), "v_dual").len(), 1);
}

#[test]
fn a_packed_permutation_without_a_safe_successor_is_found() {
    assert_eq!(kinds_about(&case!("perm-pk16"), "v_perm_pk16").len(), 1);
}

#[test]
fn a_completed_copy_holds_no_register() {
    let found = kinds(&case!("async-completed"));
    assert!(!found.contains(&"expert-mode") && !found.contains(&UNCHECKED), "{found:?}");
}

#[test]
fn a_callee_has_the_wave_size_of_its_caller() {
    let callee = "; wave64
        s_waitcnt 0\n v_cndmask_b32 v0, v1, v2, s[2:3]\n s_mov_b64 s[2:3], 0\n s_not_b32 s4, s3
        s_setpc_b64 s[30:31]";
    let input = Builder::named("gfx1100")
        .kernel("narrow", "s_endpgm")
        .function("f", callee)
        .kernel("wide", "; wave64\n v_mov_b32 v2, 0\n s_call_b64 s[30:31], f\n s_endpgm");
    assert_found(&input.build(), "mask-write", "s_not_b32 s4, s3");
}

fn runs_on_after(ending: &str) -> Vec<u8> {
    let text = format!("{LOAD}\n {ending}");
    let input = Builder::named("gfx1250").function("stop", "s_endpgm").kernel("first", text);
    input.kernel("next", format!("{USE}\n s_endpgm")).build().bytes
}

#[test]
fn a_load_is_pending_in_the_next_kernel_only_if_the_first_gets_there() {
    for ending in ["", "s_cbranch_scc1 on\n s_endpgm\n on:"] {
        assert_found(&runs_on_after(ending), "missing-wait", USE);
    }
    for ending in [
        "s_endpgm\n v_nop",
        "s_trap 2",
        "again: s_branch again\n v_nop",
        "s_endpgm\n unreached: s_cbranch_scc1 unreached",
        "s_call_i64 s[30:31], stop",
        &call("stop"),
        "s_call_i64 s[4:5], sub\n s_endpgm\n sub: s_set_pc_i64 s[4:5]\n v_nop",
    ] {
        let mut found = findings(&runs_on_after(ending));
        found.retain(|finding| &*finding.function == "next" && finding.kind != "first-access");
        assert!(found.is_empty(), "after `{ending}`: {found:#x?}");
    }
}

#[test]
fn overlapping_loops_are_followed() {
    const LOOPS: usize = 250;
    for overlap in [2, 8, LOOPS] {
        let step = |at: usize| {
            let load = format!("l{at}: global_load_b32 v{}, v0, s[0:1]\n", at + 1);
            let back = at.checked_sub(overlap).map(|to| format!("s_cbranch_scc1 l{to}\n"));
            String::from_iter((at < LOOPS).then_some(load).into_iter().chain(back))
        };
        let loops = String::from_iter((0..LOOPS + overlap).map(step));
        let object = kernel("gfx1100", &format!("{loops} v_mov_b32 v0, v{LOOPS}"));
        assert_found(&object, "missing-wait", &format!("v_mov_b32_e32 v0, v{LOOPS}"));
    }
}

#[test]
fn a_shared_subroutine_does_not_pass_one_callers_registers_to_another() {
    let caller = |name, highest: u32| {
        let code = format!("s_call_i64 s[20:21], helper\n v_mov_b32 v{highest}, 0\n s_endpgm");
        gfxpatch_testkit::kernel(name, code).vgprs((highest + 1) as _)
    };
    let kernels = Builder::named("gfx1250").with(caller("small", 15)).with(caller("big", 63));
    let found = kinds(&kernels.function("helper", "s_wait_idle\n s_set_pc_i64 s[20:21]").build());
    assert!(!found.contains(&ALLOCATION), "{found:?}");
}

#[test]
fn code_that_only_a_computed_jump_reaches_is_checked() {
    let jump = "s_add_co_u32 s0, s0, s2\n s_setpc_b64 s[0:1]";
    let mut found = kinds(&kernel("gfx1200", &format!("{jump}\n {LOAD}\n {USE}")));
    found.sort_unstable();
    assert_eq!(found, ["missing-wait", UNCHECKED]);
}

#[test]
fn only_a_wait_on_the_same_barrier_brings_scc() {
    for target in ["gfx1200", "gfx1250"] {
        for (signalled, awaited, is_found) in
            [("-1", "-1", false), ("-1", "-3", true), ("-2", "-1", true), ("m0", "-1", true)]
        {
            let text = format!(
                "s_barrier_signal_isfirst {signalled}
                 s_barrier_wait {awaited}
                 s_cselect_b32 s2, -1, 0"
            );
            let found = kinds(&kernel(target, &text));
            assert_eq!(found.contains(&"missing-wait"), is_found, "{target}: {text}");
        }
    }
}

/// A kernel that calls `f` and then reads v1, with these functions.
fn calling(functions: &[(&str, String)]) -> Builder {
    let caller = Builder::named("gfx1250").kernel("k", format!("{}\n {USE}\n s_endpgm", call("f")));
    let add = |all: Builder, (name, text): &(&str, String)| {
        all.function(name, format!("s_wait_idle\n {text}"))
    };
    functions.iter().fold(caller, add)
}

fn finds_use(object: &[u8]) -> bool {
    let is_use =
        |at: &gfxpatch::check::Located| at.instruction.is_some_and(|it| it.to_string() == USE);
    findings(object).iter().any(|finding| finding.kind == "missing-wait" && is_use(&finding.at))
}

#[test]
fn a_load_is_followed_across_a_return_that_is_a_call() {
    for (wait, is_found) in [("", true), ("s_wait_idle", false)] {
        let callee = format!("{LOAD}\n {wait}\n s_swap_pc_i64 s[40:41], s[30:31]\n s_endpgm");
        assert_eq!(finds_use(&calling(&[("f", callee)]).build()), is_found);
    }
}

#[test]
fn a_load_is_followed_across_a_return_past_a_caller() {
    let outer = format!(
        "s_mov_b64 s[40:41], s[30:31]\n {}\n s_wait_idle\n s_set_pc_i64 s[40:41]",
        call("g")
    );
    let inner = format!("{LOAD}\n s_set_pc_i64 s[40:41]");
    assert!(finds_use(&calling(&[("f", outer), ("g", inner)]).build()));
}

#[test]
fn a_callee_without_a_symbol_may_open_its_section_with_a_no_op() {
    let callee = "s_nop 0\n s_wait_idle\n s_set_pc_i64 s[30:31]";
    let caller = format!("{}\n {LOAD}\n {USE}\n s_endpgm", call("f"));
    let object = Builder::named("gfx1250").kernel("k", caller).text_section(".cold");
    let callee = gfxpatch_testkit::function("f", callee).without_symbol();
    assert!(finds_use(&object.with(callee).build()));
}
