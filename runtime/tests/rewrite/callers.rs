//! What a patch must leave alone for the code that calls its function, or that it calls.

use gfxpatch::isa::{Access, File};
use gfxpatch_testkit::{Line, address_of, call, function, kernel};

use crate::support::*;

const NEEDS_SGPR: &str = "cluster_load_b32 v1, v0, s[0:1]\n s_wait_loadcnt 0";
const NEEDS_VGPR: &str = "ds_store_addtid_b32 v1";
const STORE: &str = "global_store_b32 v0, v8, s[0:1]";

/// The numbers of the registers of one file that some code writes.
fn written(lines: &[Line], file: File) -> Vec<u16> {
    let mut all = Vec::new();
    for instruction in lines.iter().flat_map(|line| line.content) {
        instruction.for_each_register(|register, access, _| {
            all.extend((register.file == file && access != Access::Read).then_some(register.index));
        });
    }
    all
}

fn read_vectors(count: u32) -> String {
    let store = |first| format!("global_store_b128 v0, v[{first}:{}], s[0:1]\n", first + 3);
    (0..count).step_by(4).map(store).collect()
}

#[test]
fn a_load_that_a_callee_leaves_pending_is_waited_for() {
    let text = format!("s_mov_b32 m0, 0x50003\n {}\n {NEEDS_SGPR}\n {}", call("f"), note("m0"));
    let object = gfx1250().kernel("k", format!("{text}\n {STORE}\n s_endpgm"));
    patch_and_run(&object.function("f", format!("s_load_b32 s2, s[0:1], 0\n {RETURN}")).build());
}

#[test]
fn a_result_survives_however_its_function_returns() {
    let (result, read) = (format!("s_mov_b32 s2, 1234\n {NEEDS_SGPR}\n {RETURN}"), note("s2"));
    let jump = format!("{}\n s_set_pc_i64 s[28:29]", address_of(28, "g"));
    let rest = format!("{read}\n {STORE}\n s_endpgm");
    let through_a_thunk = gfx1250()
        .kernel("k", format!("s_call_i64 s[30:31], thunk\n {rest}"))
        .function("thunk", jump.clone());
    let to_another_function = gfx1250()
        .kernel("k", format!("{}\n {jump}", address_of(30, "next")))
        .function("next", rest);
    for object in [through_a_thunk, to_another_function] {
        patch_and_run(&object.function("g", result.clone()).build());
    }
}

#[test]
fn a_helper_of_an_exported_function_keeps_to_the_convention() {
    let jump = format!("{}\n s_set_pc_i64 s[28:29]", address_of(28, "helper"));
    let helper = function("helper", format!("{NEEDS_VGPR}\n {}{RETURN}", read_vectors(40)));
    for callee in ["other", "helper"] {
        let object = gfx1250()
            .with(kernel("k", format!("{}\n s_endpgm", call(callee))).vgprs(128))
            .with(function("other", RETURN).local())
            .function("api", jump.clone())
            .with(helper.clone().local());
        let patched = patch(&object.build());
        let vectors = written(&patched.after.body("helper"), File::Vector);
        assert!(!vectors.is_empty() && vectors.iter().all(|&it| it == 48), "{vectors:?}");
    }
}

#[test]
fn arguments_that_nothing_names_reach_a_callee_outside_the_object() {
    let load = "s_load_b64 s[28:29], s[0:1], 0\n s_wait_kmcnt 0";
    let text = format!("{NEEDS_VGPR}\n {load}\n s_swap_pc_i64 s[30:31], s[28:29]\n s_endpgm");
    let vectors = written(&patch(&one_kernel(text)).after.body("k"), File::Vector);
    assert!(!vectors.is_empty() && vectors.iter().all(|&it| it >= 32), "{vectors:?}");

    let tail_call = format!("{load}\n {NEEDS_SGPR}\n s_set_pc_i64 s[28:29]");
    let object = gfx1250().kernel("k", format!("{}\n s_endpgm", call("f")));
    let patched = patch(&object.function("f", tail_call).build());
    let scalars = written(&patched.after.body("f"), File::Scalar);
    assert!(scalars.len() > 1 && scalars.iter().all(|&it| it >= 28), "{scalars:?}");
}

#[test]
fn words_after_a_kernels_end_do_not_make_an_exported_function_its_own() {
    let exported = function("f", format!("v_cvt_pk_fp8_f32 v40, v33, v43 clamp\n {RETURN}"));
    let taken = |tail: &str| {
        let object = gfx1250().with(kernel("k", format!("s_endpgm\n {tail}")).vgprs(64));
        written(&patch(&object.with(exported.clone()).build()).after.body("f"), File::Vector)
    };
    // The caller may read any result register.
    let plain = taken("");
    assert!(plain.iter().any(|&it| it != 40) && plain.iter().all(|&it| it >= 32), "{plain:?}");
    assert_eq!(taken(".long 0x3f800000"), plain);
    assert_eq!(taken(&format!("{}\n s_endpgm", call("f"))), plain);
}

#[test]
fn a_callee_has_the_banks_of_its_callers() {
    let caller = |name, switch: &str, callee| {
        kernel(name, format!("{switch}\n {}\n s_endpgm", call(callee))).vgprs(512)
    };
    let callee =
        |name| function(name, format!("ds_store_2addr_b32 v0, v1, v2 offset1:1\n {RETURN}"));
    let object = gfx1250().with_all([callee("f"), callee("g"), caller("plain", "", "g")]);
    let patched = patch(&object.with(caller("k", "s_set_vgpr_msb 0x10", "f")).build());
    assert_eq!(["f", "g"].map(|it| count(&patched.after.body(it), "s_set_vgpr_msb")), [2, 0]);
    patched.assert_runs_alike("k");

    let unknown = caller("k", "s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 12, 8), s0", "f");
    assert_refused_by("ds2", &gfx1250().with_all([callee("f"), unknown]).build());
}

#[test]
fn a_site_that_changes_exec_takes_no_register_that_only_its_own_lanes_overwrite() {
    let text = format!(
        "v_cmp_lt_u64_e64 exec_lo, src_flat_scratch_base_lo, v[2:3]
         v_mov_b32 v4, 1\n v_mov_b32 v5, 1\n s_mov_b32 exec_lo, -1\n {}{}s_endpgm",
        read_vectors(128),
        note_scalars(0..106),
    );
    assert_refused_by("flatbase", &gfx1250().with(kernel("k", text).lanes(1024)).build());
}

#[test]
fn with_every_register_live_an_sgpr_waits_in_a_spilled_vgpr() {
    for lanes in ["-1", "0xfffe", "0"] {
        let text = format!(
            "{}s_mov_b32 exec_lo, {lanes}\n s_cmp_eq_u32 s2, s2\n {TENSOR}\n s_wait_xcnt 0
             s_cselect_b32 s3, 5, 9\n s_mov_b32 exec_lo, -1\n {}{}s_endpgm",
            set_scalars(1..106),
            note_scalars(0..106),
            read_vectors(128),
        );
        let patched = patch_and_run(&gfx1250().with(kernel("k", text).lanes(1024)).build());
        assert_eq!(count(&patched.after.body("k"), "scratch_store_b32"), 2);
    }
}

#[test]
fn scc_is_live_where_a_hardware_register_shows_it() {
    let text = |field| {
        let read = format!("s_getreg_b32 s2, hwreg(HW_REG_WAVE_STATE_PRIV, {field})");
        one_kernel(format!("s_barrier_signal_isfirst -3\n s_wait_kmcnt 0\n {read}\n s_endpgm"))
    };
    assert_refused_by("isfirst", &text("9, 1"));
    assert_eq!(patch(&text("10, 2")).report.sites, [("isfirst", 1)]);
}

#[test]
fn a_callback_takes_only_what_the_convention_gives_up() {
    let load = "s_load_b64 s[28:29], s[0:1], 0\n s_wait_kmcnt 0";
    let text = format!("{}\n {load}\n s_swap_pc_i64 s[30:31], s[28:29]", address_of(4, "back"));
    let back = format!("s_wait_loadcnt_dscnt 0\n {NEEDS_SGPR}\n {NEEDS_VGPR}\n {RETURN}");
    let object = gfx1250()
        .with(kernel("k", format!("{text}\n {}s_endpgm", read_vectors(40))).vgprs(64))
        .with(function("back", back).local());
    let body = patch(&object.build()).after.body("back");
    assert!(written(&body, File::Scalar).contains(&40), "{:#?}", listing(&body));
    assert!(written(&body, File::Vector).contains(&48), "{:#?}", listing(&body));
}
