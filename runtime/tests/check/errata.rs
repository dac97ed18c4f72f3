//! The edges of single hazards: which forms have them, and what ends them.

use gfxpatch_testkit::{Builder, call};

use crate::{cured, kernel, kinds};

/// Whether the code has a finding of this kind. Whatever it has must be curable.
#[track_caller]
fn has(kind: &str, object: &[u8]) -> bool {
    cured(object);
    kinds(object).contains(&kind)
}

#[test]
fn loads_into_two_halves_need_a_wait_unless_they_complete_in_order() {
    let loads = [
        ("memory", "global_load_d16_b16 v4, v1, s[0:1]", "global_load_d16_hi_u8 v4, v1, s[0:1]"),
        ("memory", "scratch_load_d16_u8 v4, v1, off", "scratch_load_d16_hi_b16 v4, v1, off"),
        ("LDS", "ds_load_u16_d16 v4, v1", "ds_load_i8_d16_hi v4, v1"),
        ("either", "flat_load_d16_b16 v4, v[0:1]", "flat_load_d16_hi_b16 v4, v[0:1]"),
    ];
    for target in ["gfx1100", "gfx1151", "gfx1200", "gfx1250"] {
        for (one, other) in loads.iter().flat_map(|one| loads.iter().map(move |it| (one, it))) {
            for text in [[one.1, other.2], [one.2, other.1]].map(|pair| pair.join("\n")) {
                let is_in_order = one.0 == other.0 && one.0 != "either";
                let object = kernel(target, &text);
                assert_eq!(has("missing-wait", &object), !is_in_order, "{target}:\n{text}");
            }
        }
        let store = "global_load_d16_hi_b16 v4, v1, s[0:1]\n ds_store_b16 v1, v4";
        assert!(!has("missing-wait", &kernel(target, store)));
    }
}

#[test]
fn an_access_that_has_completed_on_any_counter_has_read_its_sources() {
    let accesses = [
        ("gfx1250", "global_load_async_to_lds_b32 v4, v[2:3], off", "s_wait_asynccnt"),
        ("gfx1250", "cluster_load_async_to_lds_b64 v2, v4, s[0:1]", "s_wait_asynccnt"),
        ("gfx1251", "global_store_async_from_lds_b32 v[2:3], v4, off", "s_wait_asynccnt"),
        (
            "gfx1200",
            "image_sample v8, v2, s[0:7], s[8:11] dmask:1 dim:SQ_RSRC_IMG_1D",
            "s_wait_samplecnt",
        ),
    ];
    for (target, access, wait) in accesses {
        let races = |between: &str| {
            let expert = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2";
            let text = format!("{expert}\n {access}\n {between}\n v_mov_b32 v2, 0");
            has("expert-mode", &kernel(target, &text))
        };
        assert!(races("") && races(&format!("{wait} 1")), "{access}");
        assert!(!races(&format!("{wait} 0")), "{access}");
        let later = access.replace("v8", "v9").replace("v[2:3]", "v[6:7]").replace("v2", "v6");
        assert!(!races(&format!("{later}\n {wait} 1")), "{access}");
    }
}

#[test]
fn an_async_store_does_not_vouch_for_an_async_load() {
    let text = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2
        global_load_async_to_lds_b32 v4, v[2:3], off
        global_store_async_from_lds_b32 v[6:7], v5, off
        s_wait_asynccnt 1
        v_mov_b32 v2, 0";
    assert!(has("expert-mode", &kernel("gfx1250", text)));
}

#[test]
fn an_async_arrival_does_not_count_as_an_lds_access() {
    let text = "ds_load_b32 v1, v0
        ds_atomic_async_barrier_arrive_b64 v0
        s_wait_dscnt 1
        v_not_b32 v2, v1";
    assert!(has("missing-wait", &kernel("gfx1250", text)));
}

#[test]
fn m0_is_an_input_of_the_accesses_that_imply_it() {
    let accesses = [
        ("global_store_block v0, v[32:63], s[0:1]", true),
        ("scratch_load_block v[32:63], v0, off", true),
        ("cluster_load_b32 v1, v0, s[0:1]", true),
        ("global_load_b32 v1, v0, s[0:1]", false),
    ];
    for (access, reads_m0) in accesses {
        let object = kernel("gfx1250", &format!("{access}\n s_mov_b32 m0, 0"));
        assert_eq!(has("replay", &object), reads_m0, "{access}");
    }
}

#[test]
fn only_a_vector_instruction_of_one_cycle_may_follow_a_table_permutation() {
    let permutations = [
        "v_perm_pk16_b4_u4 v[0:1], v4, v5, v[6:7]",
        "v_perm_pk16_b6_u4 v[0:2], v4, v[4:5], v[6:7]",
        "v_perm_pk16_b8_u4 v[0:3], v[4:5], v[4:5], v[6:7]",
    ];
    let followers = [
        ("v_nop", true),
        ("next: v_add_f32 v8, v9, v9", true),
        ("v_exp_f32 v8, v9", true),
        ("v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[16:23], 0", true),
        ("", false),
        ("s_delay_alu 0\n v_nop", false),
        ("s_cbranch_scc0 next\n next: v_nop", false),
        ("ds_store_b32 v8, v9", false),
        ("v_s_exp_f32 s2, s3", false),
        ("v_add_f64 v[8:9], v[8:9], v[8:9]", false),
        ("v_mul_lo_u32 v8, v9, v9", false),
        ("v_mov_b32_dpp v8, v9 row_shr:1", false),
    ];
    for target in ["gfx1250", "gfx1251"] {
        for (first, (follower, is_safe)) in
            permutations.iter().flat_map(|first| followers.map(|follower| (first, follower)))
        {
            let text = format!("{first}\n {follower}");
            assert_eq!(has("perm-pk16", &kernel(target, &text)), !is_safe, "{target}:\n{text}");
        }
    }
}

#[test]
fn the_last_vgpr_is_that_of_the_allocation() {
    let is_found = |vgprs, banks: u8, second: &str| {
        let pair = format!("v_dual_fma_f64 v[0:1], v[4:5], v[8:9], v[12:13] :: v_dual_{second}");
        let text = format!("s_set_vgpr_msb {banks}\n {pair}\n s_endpgm");
        let k = gfxpatch_testkit::kernel("k", text).vgprs(vgprs);
        has("dual-last-vgpr", &Builder::named("gfx1250").with(k).build())
    };
    for second in ["mov_b32 v2, v31", "add_f32 v2, v6, v31", "fma_f32 v2, v6, v6, v31"] {
        assert!(is_found(32, 0, second) && !is_found(48, 0, second), "{second}");
    }
    assert!(is_found(32, 0, "fmac_f32 v31, v6, v6"));
    assert!(!is_found(32, 0, "mov_b32 v31, v15"));
    assert!(is_found(288, 1, "mov_b32 v2, v31") && !is_found(288, 4, "mov_b32 v2, v31"));
}

#[test]
fn the_last_vgpr_of_a_function_is_that_of_any_caller() {
    let is_found = |callers: &[u32]| {
        let pair = "v_dual_add_f64 v[0:1], v[4:5], v[8:9] :: v_dual_add_f32 v2, v47, v6";
        let body = format!("s_wait_idle\n {pair}\n s_set_pc_i64 s[30:31]");
        let caller = |&vgprs| {
            let text = format!("{}\n s_endpgm", call("f"));
            gfxpatch_testkit::kernel(format!("k{vgprs}"), text).vgprs(vgprs)
        };
        let callee = gfxpatch_testkit::function("f", body);
        let callee = if callers.is_empty() { callee } else { callee.local() };
        let builder = Builder::named("gfx1250").with(callee).with_all(callers.iter().map(caller));
        has("dual-last-vgpr", &builder.build())
    };
    assert!(is_found(&[48]) && is_found(&[48, 64]) && is_found(&[]));
    assert!(!is_found(&[64]) && !is_found(&[64, 96]));
}
