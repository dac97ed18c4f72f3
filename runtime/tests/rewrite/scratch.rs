//! Which SGPR keeps the mask of a tensor load.

use gfxpatch::isa::Value;
use gfxpatch_testkit::{Function, Line, call, kernel};

use crate::support::*;

/// The register in which `lines` save the mask.
fn saved_in(lines: &[Line]) -> Option<u32> {
    let clear = lines.iter().position(|line| line.mnemonic() == "s_pack_hh_b32_b16")?;
    let save = lines[..clear].last().filter(|line| line.to_string().ends_with(", s4"))?;
    match save.content.ok()?.operand(0)?.value {
        Value::Register(register) => Some(register.index.into()),
        _ => None,
    }
}

fn all_but(free: &[u32]) -> impl Iterator<Item = u32> {
    (0..106).filter(|number| !free.contains(number))
}

/// A kernel that names every SGPR, and reads all but `free` after `middle`.
fn crowded(middle: &str, free: &[u32]) -> gfxpatch_testkit::Object {
    one_kernel(format!(
        "{}{middle}\n {} s_endpgm",
        set_scalars(1..106),
        note_scalars(all_but(free))
    ))
}

#[test]
fn a_mask_that_is_dead_is_not_saved() {
    for after in ["", "s_wait_xcnt 0\n s_mov_b32 s4, 1\n v_mov_b32 v1, s4"] {
        let patched = patch_and_run(&one_kernel(format!("{TENSOR}\n {after}\n s_endpgm")));
        assert_eq!(saved_in(&patched.after.body("k")), None);
    }
}

#[test]
fn a_mask_is_live_on_any_path_that_reads_it() {
    let read = note("s4");
    for after in [
        format!("s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 skip\n s_mov_b32 s4, 1\n skip: {read}"),
        format!("s_wait_xcnt 0\n s_cmp_eq_u32 s0, 0\n s_cmov_b32 s4, 1\n {read}"),
        format!("s_mov_b64 s[20:21], s[4:5]\n {}", note("s20")),
        "s_wait_xcnt 0\n s_add_co_u32 s0, s0, 1\n s_cmp_lt_u32 s0, 3\n s_cbranch_scc1 top".into(),
    ] {
        let patched =
            patch_and_run(&one_kernel(format!("top: {read}\n {TENSOR}\n {after}\n s_endpgm")));
        assert!(saved_in(&patched.after.body("k")).is_some(), "{after}");
    }
}

#[test]
fn a_register_that_is_never_named_comes_first_and_needs_no_wait() {
    let named = (1..106).filter(|&number| number != 70);
    let text = format!("{}{TENSOR}\n {}\n s_endpgm", set_scalars(named), note("s4"));
    let body = patch_and_run(&one_kernel(text)).after.body("k");
    assert_eq!((saved_in(&body), count(&body, "s_wait_idle")), (Some(70), 0));
}

#[test]
fn a_dead_register_comes_next() {
    for free in [12, 57, 101, 105] {
        assert_eq!(saved_in(&patch_and_run(&crowded(TENSOR, &[free])).after.body("k")), Some(free));
    }
}

#[test]
fn a_dead_register_with_a_load_in_flight_is_waited_for() {
    patch_and_run(&crowded(&format!("s_load_b32 s57, s[20:21], 0\n {TENSOR}"), &[57]));
}

#[test]
fn a_dead_register_that_a_replay_may_read_is_waited_for() {
    patch_and_run(&crowded(&format!("global_store_b32 v0, v1, s[56:57]\n {TENSOR}"), &[57]));
}

#[test]
fn with_no_register_free_the_mask_is_parked_in_a_lane() {
    // Neither the load's own operands nor s102 and s103 will do.
    for free in [&[][..], &[0, 1, 2, 3, 5, 11], &[102, 103]] {
        let body = patch_and_run(&crowded(TENSOR, free)).after.body("k");
        assert_eq!(count(&body, "v_writelane_b32"), 1, "{free:?}");
        assert!(saved_in(&body).is_none_or(|number| !free.contains(&number)));
    }
}

#[test]
fn registers_that_only_an_index_reaches_are_kept() {
    let for_each = |label: &str, step: &str| {
        format!(
            "s_mov_b32 m0, 0\n {label}: {step}
             s_add_co_u32 m0, m0, 1\n s_cmp_lt_u32 m0, 94\n s_cbranch_scc1 {label}"
        )
    };
    let write = for_each("write", "s_movreld_b32 s12, m0");
    let read = for_each("read", &format!("s_movrels_b32 s1, s12\n {}", note("s1")));
    let text = format!("{write}\n {TENSOR}\n {}\n s_wait_xcnt 0\n {read}\n s_endpgm", note("s4"));
    patch_and_run(&gfx1250().with(kernel("k", text).sgprs(106)).build());
}

#[test]
fn a_register_indirect_write_ends_no_live_range() {
    patch_and_run(&crowded(&format!("s_mov_b32 m0, 1\n {TENSOR}\n s_movreld_b32 s57, s0"), &[]));
}

fn with_callee(body: &str, caller_frees: &[u32]) -> gfxpatch_testkit::Object {
    let free = [caller_frees, &[30, 31]].concat();
    let text =
        format!("{}{}\n {} s_endpgm", set_scalars(1..106), call("f"), note_scalars(all_but(&free)));
    gfx1250().function("f", format!("{body}\n {RETURN}")).kernel("k", text).build()
}

#[test]
fn a_callee_takes_no_register_that_it_does_not_overwrite() {
    patch_and_run(&with_callee(TENSOR, &[]));
}

#[test]
fn a_callee_takes_a_register_that_it_overwrites_on_every_path() {
    let patched = patch_and_run(&with_callee(&format!("{TENSOR}\n s_mov_b32 s20, 0"), &[]));
    assert_eq!(saved_in(&patched.after.body("f")), Some(20));
    let sometimes = "s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 skip\n s_mov_b32 s20, 0\n skip:";
    patch_and_run(&with_callee(&format!("{TENSOR}\n {sometimes}"), &[]));
}

#[test]
fn a_callee_keeps_its_results() {
    patch_and_run(&with_callee(&format!("s_mov_b32 s20, 0\n {TENSOR}"), &[]));
}

#[test]
fn a_caller_keeps_what_only_its_callee_names() {
    // The first callee leaves values that the second reads.
    let input = gfx1250()
        .function("set", format!("{}{RETURN}", set_scalars(all_but(&[0, 30, 31]))))
        .function("read", format!("{}{RETURN}", note_scalars(all_but(&[30, 31]))))
        .kernel("k", format!("{}\n {TENSOR}\n {}\n s_endpgm", call("set"), call("read")));
    patch_and_run(&input.build());
}

fn declared_scalars(patched: &Patched) -> u32 {
    patched.after.metadata("k")[".sgpr_count"].as_u64().unwrap() as u32
}

#[test]
fn the_metadata_counts_a_new_register_and_vcc_on_top() {
    for (uses_vcc, on_top) in [("", 0), ("s_mov_b32 vcc_lo, 0", 2)] {
        let text = format!("{uses_vcc}\n {TENSOR}\n {}\n s_endpgm", note("s4"));
        let patched = patch_and_run(&one_kernel(text));
        let saved = saved_in(&patched.after.body("k")).unwrap();
        assert_eq!(declared_scalars(&patched), saved + 1 + on_top);
    }
}

#[test]
fn the_metadata_count_is_never_lowered_and_never_believed() {
    let text = format!("{}{TENSOR}\n {} s_endpgm", set_scalars(1..40), note_scalars(0..40));
    for (declared, expected) in [(108, 108), (16, 41)] {
        let input = gfx1250().with(kernel("k", &*text).sgprs(declared)).build();
        assert_eq!(declared_scalars(&patch_and_run(&input)), expected);
    }
}

#[test]
fn a_function_with_unknown_callers_takes_what_the_convention_leaves_it() {
    let site = "v_cvt_f32_fp8_e64 v1, v2 clamp";
    let alone = |text: &str| gfx1250().function("f", format!("{text}\n {RETURN}")).build();
    let body = patch(&alone(site)).after.body("f");
    assert_eq!(count(&body, "v_bfe_u32"), 1);
    assert!(body.iter().any(|it| it.to_string().starts_with("v_bfe_u32 v32, v2")), "{body:?}");

    let full = String::from_iter((32..248).map(|at| format!("v_mov_b32 v{at}, 0\n")));
    let reason = &refusals(&alone(&format!("{full} {site}")))[0].reason;
    assert!(
        reason.contains("too few") && reason.contains("outside the object may call"),
        "{reason}"
    );
}

/// `f` names only the operands of its site. One caller has all the VGPRs that its workgroup allows.
fn with_full_caller(full: impl Fn(Function) -> Function) -> gfxpatch_testkit::Object {
    let each =
        |text: &str| String::from_iter((16..128).map(|at| text.replace('N', &at.to_string())));
    let (set, read) = (each("v_mov_b32 vN, N\n"), each("v_add_nc_u32 v1, vN, v1\n"));
    let site = "v_cvt_f32_fp8_e64 v1, v2 clamp";
    let product = "v_wmma_f16_16x16x128_fp8_fp8 v[0:3], v[0:15], v[0:15], 0";
    let low = String::from_iter((0..16).map(|at| format!("v_mov_b32 v{at}, 0\n")));
    gfx1250()
        .function("f", format!("{product}\n {site}\n {RETURN}"))
        .with(kernel("small", format!("{}\n s_endpgm", call("f"))).vgprs(16))
        .with(full(
            kernel("k", format!("{low}{set}{}\n {read} s_endpgm", call("f")))
                .vgprs(128)
                .lanes(1024),
        ))
        .build()
}

#[test]
fn a_small_caller_grows_to_have_registers_that_can_be_saved() {
    let patched = patch_and_run(&with_full_caller(|full| full));
    assert!(count(&patched.after.code(), "scratch_store_b32") > 0);
    assert!(patched.after.metadata("small")[".vgpr_count"].as_u64().unwrap() > 16);
}

#[test]
fn a_refusal_says_when_a_dynamic_stack_leaves_no_place_to_save() {
    let reason = &refusals(&with_full_caller(Function::dynamic_stack))[0].reason;
    assert!(reason.contains("too few") && reason.contains("dynamic stack"), "{reason}");
}
