//! What is found, and what is not.

use gfxpatch::Target;
use gfxpatch::check::{self, Cure};
use gfxpatch_testkit::{Builder, call};

use crate::{findings, kernel, kinds};

const LOAD: &str = "global_load_b32 v1, v0, s[0:1]";
const USE: &str = "v_not_b32 v9, v1";
const NONE: [&str; 0] = [];

#[test]
fn a_finding_names_both_instructions_the_register_and_the_cure() {
    let text = format!("{LOAD}\n global_load_b32 v2, v0, s[0:1]\n {USE}\n {USE}");
    let [found] = &findings(&kernel("gfx1200", &text))[..] else { panic!("one wait cures both") };
    assert_eq!((found.kind, &*found.function), ("missing-wait", "k"));
    assert_eq!(found.register.as_deref(), Some("v1"));
    let other = found.other.unwrap();
    assert_eq!(other.instruction.unwrap().to_string(), LOAD);
    assert_eq!(found.at.address, other.address + 24);
    assert!(matches!(&found.cure, Cure::Insert(it) if it[0].to_string() == "s_wait_loadcnt 0x1"));
}

#[test]
fn every_example_of_a_checked_rule_is_found_exactly_if_it_changes() {
    let mut ran = 0;
    for target in Target::all() {
        let checked = target.rule_sets().iter().filter(|set| set.is_checked);
        let names: Vec<_> = checked.flat_map(|set| set.rules).collect();
        for rule in target.rules().filter(|rule| names.contains(&&rule.name)) {
            for example in rule.examples {
                let found = check::check(&kernel(target.name(), example.before)).unwrap().findings;
                let is_found = found.iter().any(|finding| finding.kind == rule.name);
                assert_eq!(
                    is_found,
                    example.after != Ok(example.before),
                    "{target:?}: {example:?}"
                );
                ran += 1;
            }
        }
    }
    assert!(ran > 0);
}

#[test]
fn a_count_must_hold_on_every_path() {
    let code = |count| {
        let maybe = "s_cbranch_scc0 join\n global_load_b32 v2, v0, s[0:1]\n join:";
        kernel("gfx1200", &format!("{LOAD}\n {maybe}\n s_wait_loadcnt {count}\n {USE}"))
    };
    assert_eq!(kinds(&code(1)), ["missing-wait"]);
    assert_eq!(kinds(&code(0)), NONE);
}

#[test]
fn a_load_is_followed_around_a_loop() {
    let text = format!("top:\n {USE}\n {LOAD}\n s_cbranch_scc0 top");
    assert_eq!(kinds(&kernel("gfx1200", &text)), ["missing-wait"]);
}

#[test]
fn only_instructions_of_the_same_queue_make_a_load_older() {
    let code = |between| {
        let text = format!("ds_load_b32 v1, v0\n {between}\n s_waitcnt lgkmcnt(1)\n {USE}");
        kinds(&kernel("gfx1100", &text))
    };
    assert_eq!(code("s_load_b32 s2, s[0:1], 0x0"), ["missing-wait"]);
    assert_eq!(code("s_load_b32 s2, s[0:1], 0x0\n ds_store_b32 v0, v0"), NONE);
}

#[test]
fn a_full_counter_proves_a_load_complete() {
    let code = |later| format!("ds_load_b32 v1, v0\n .fill {later}, ds_store_b32 v0, v0\n {USE}");
    assert_eq!(kinds(&kernel("gfx1200", &code(62))), ["missing-wait"]);
    assert_eq!(kinds(&kernel("gfx1200", &code(63))), NONE);
}

#[test]
fn loads_overwrite_in_order_only_before_gfx12() {
    let twice = format!("{LOAD}\n {LOAD}");
    assert_eq!(kinds(&kernel("gfx1100", &twice)), NONE);
    assert_eq!(kinds(&kernel("gfx1200", &twice)), ["missing-wait"]);
}

#[test]
fn a_callee_waits_at_its_entry_and_before_it_returns() {
    let waits = "s_wait_loadcnt_dscnt 0\n s_wait_kmcnt 0";
    let code = |callee: &str| {
        let caller = format!("{LOAD}\n {}\n {USE}\n s_endpgm", call("f"));
        let callee = format!("{callee}\n s_set_pc_i64 s[30:31]");
        findings(&Builder::named("gfx1250").kernel("k", caller).function("f", callee).build())
    };
    assert!(code(&format!("{waits}\n {USE}")).is_empty());
    let unwaited = code(USE);
    assert!(!unwaited.is_empty() && unwaited.iter().all(|finding| finding.is_across_call));
    assert_eq!(code(&format!("{waits}\n {LOAD}")).len(), 1);
}

#[test]
fn banks_decide_which_register_is_meant() {
    let text = format!("s_set_vgpr_msb 0x40\n ds_load_b32 v1, v0\n s_set_vgpr_msb 0x4001\n {USE}");
    let object = Builder::named("gfx1250").with(gfxpatch_testkit::kernel("k", text).vgprs(512));
    let [found] = &findings(&object.build())[..] else { panic!("v257 is pending") };
    assert_eq!(found.register.as_deref(), Some("v257"));
}

#[test]
fn only_gfx1250_takes_the_banks_from_any_write_to_mode() {
    let is_pending = |target, field, value| {
        let write = format!("v_nop\n v_nop\n s_setreg_imm32_b32 hwreg(1, {field}), {value}");
        let text = format!("s_set_vgpr_msb 0x41\n ds_load_b32 v1, v0\n {write}\n {USE}");
        let object = Builder::named(target).with(gfxpatch_testkit::kernel("k", text).vgprs(512));
        kinds(&object.build()).contains(&"missing-wait")
    };
    assert!(!is_pending("gfx1250", "0, 4", 0));
    assert!(is_pending("gfx1251", "0, 4", 0));
    assert!(!is_pending("gfx1251", "12, 8", 0));
    assert!(is_pending("gfx1251", "12, 8", 4));
}

#[test]
fn what_cannot_be_decided_is_named() {
    let indexed = "ds_load_b32 v5, v0\n v_movrels_b32 v0, v1";
    let computed = "s_add_co_u32 s0, s0, s2\n s_setpc_b64 s[0:1]";
    for text in [indexed, computed, ".long 0xffffffff"] {
        assert_eq!(kinds(&kernel("gfx1200", text)), [check::UNCHECKED], "{text}");
    }
}

#[test]
fn a_kernel_must_allocate_what_it_and_its_callees_use() {
    let code = |count| {
        let caller = gfxpatch_testkit::kernel("k", format!("{}\n s_endpgm", call("f")));
        let callee = "s_wait_idle\n v_mov_b32 v32, 0\n s_set_pc_i64 s[30:31]";
        kinds(&Builder::named("gfx1250").with(caller.vgprs(count)).function("f", callee).build())
    };
    assert_eq!(code(32), [check::ALLOCATION]);
    assert_eq!(code(33), NONE);
}

#[test]
fn a_kernel_needs_nothing_for_code_that_only_lies_around_it() {
    let code = |text: &str| {
        let kernel = gfxpatch_testkit::kernel("k", text).vgprs(8);
        let far = "s_wait_idle\n v_mov_b32 v32, 0\n s_setpc_b64 s[30:31]";
        let start = Builder::named("gfx1200").function("near", "s_branch far");
        kinds(&start.with(kernel).function("far", far).build())
    };
    assert_eq!(code("s_endpgm"), NONE);
    assert_eq!(code("s_branch far"), [check::ALLOCATION]);
    assert_eq!(code("s_nop 0"), [check::ALLOCATION]);
}

#[test]
fn only_new_findings_count_against_a_rewrite() {
    let [clean, faulty] = ["s_wait_loadcnt 0", "s_nop 0"]
        .map(|between| kernel("gfx1200", &format!("{LOAD}\n {between}\n {USE}")));
    let added = |old, new| check::added(old, new).unwrap().findings.len();
    assert_eq!(
        [added(&clean, &faulty), added(&faulty, &faulty), added(&faulty, &clean)],
        [1, 0, 0]
    );
}

#[test]
fn an_index_reaches_only_from_the_operand_that_has_it() {
    let code = |moved| kinds(&kernel("gfx1200", &format!("ds_load_b32 v5, v0\n {moved}")));
    assert_eq!(code("v_movrels_b32 v1, v6"), NONE);
    assert_eq!(code("v_movreld_b32 v6, v1"), NONE);
    assert_eq!(code("v_movreld_b32 v1, v6"), [check::UNCHECKED]);
    assert_eq!(code("v_movrelsd_b32 v1, v6"), [check::UNCHECKED]);
}

#[test]
fn the_first_access_is_followed_over_branches() {
    let clause = format!("s_clause 1\n {LOAD}\n global_load_b32 v2, v0, s[0:1]");
    let code = |branch| {
        let store = "global_store_b32 v0, v0, s[0:1]";
        kinds(&kernel("gfx1250", &format!("{branch}\n {store}\n join:\n {clause}")))
    };
    assert_eq!(code("s_cbranch_scc0 join"), ["first-access"]);
    assert_eq!(code(""), NONE);
}

#[test]
fn each_processor_has_its_own_matrix_distances() {
    let code = |target, apart| {
        let product = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[8:15], v[16:23], v[0:7]";
        kinds(&kernel(target, &format!("{product}\n .fill {apart}, v_nop\n {USE}")))
    };
    assert_eq!(code("gfx1250", 0), ["matrix-overlap", "matrix-overlap-a0"]);
    assert_eq!(code("gfx1250-strict", 3), ["matrix-overlap-a0"]);
    assert_eq!(code("gfx1250", 4), NONE);
    for target in ["gfx1251", "gfx12-5-generic"] {
        assert_eq!(code(target, 7), ["matrix-overlap-slow"]);
        assert_eq!(code(target, 8), NONE);
    }
}

#[test]
fn images_make_clauses_of_their_own_on_gfx11() {
    let image = "image_load v2, v0, s[0:7] dmask:0x1 dim:SQ_RSRC_IMG_1D";
    let code = |target, first| kinds(&kernel(target, &format!("s_clause 1\n {first}\n {image}")));
    assert_eq!(code("gfx1100", LOAD), ["illegal-clause"]);
    assert_eq!(code("gfx1100", image), NONE);
    assert_eq!(code("gfx1200", LOAD), NONE);
}
