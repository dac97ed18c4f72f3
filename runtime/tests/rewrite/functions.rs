//! Device functions keep their addresses, whatever happens to their bodies.

use gfxpatch_testkit::{Builder, Function, address_of, call, function};

use crate::support::*;

fn growing() -> Function {
    function("f", format!("{}\n {}\n {RETURN}", sites(30), note(1)))
}

/// A device function without a site, which can neither move nor be jumped over by a short branch.
fn wall(name: &str) -> Function {
    function(name, format!("{}\n {RETURN}", work(REACH)))
}

/// Adds `k`, which keeps values in every SGPR but `clobbered` and the link around a call of `f`.
fn with_caller(builder: Builder, clobbered: &[u32]) -> Builder {
    let kept = || (1..106).filter(|one| !clobbered.contains(one) && ![30, 31].contains(one));
    let (set, read) = (set_scalars(kept()), note_scalars(kept().chain([0])));
    builder.kernel("k", format!("{set}{}\n {read} s_endpgm", call("f")))
}

#[test]
fn the_kernels_after_a_function_make_way_for_it() {
    let patched = patch_and_run(&with_caller(gfx1250().with(growing()), &[]).build());
    assert!(patched.keeps_address("f") && !patched.keeps_address("k"));
    assert!(patched.after.find_symbol("f.moved").is_none());
    assert_code(
        &patched.after.body("f"),
        &format!(".rept 30\n {SPLIT}\n .endr\n {}\n {RETURN}", note(1)),
    );
}

#[test]
fn a_function_that_cannot_grow_leaves_a_short_jump() {
    let input = with_caller(gfx1250().with(growing()).function("next", RETURN), &[]);
    let patched = patch_and_run(&input.build());
    assert!(patched.keeps_address("f") && patched.keeps_address("next"));
    let (stub, body) = (patched.after.symbol("f"), patched.after.symbol("f.moved"));
    assert_eq!(patched.after.line(stub.address).branch_target(), Some(body.address));
    assert!(body.is_function && !body.is_global);
    assert_eq!(body.size, 30 * 20 + 8);
    assert!(patched.after.dynamic_symbols.iter().all(|symbol| symbol.name != "f.moved"));
    assert_eq!(patched.report.trampolines, 0);
}

#[test]
fn a_function_far_from_free_space_leaves_a_long_jump_through_a_pair_that_it_overwrites() {
    let f = function("f", format!("{}\n s_mov_b64 s[12:13], 0\n {RETURN}", sites(30)));
    let input = gfx1250().with_all([wall("before"), f, wall("after")]);
    let patched = patch_and_run(&with_caller(input, &[12, 13]).build());
    assert!(patched.keeps_address("f"));
    let start = patched.after.symbol("f").address;
    let stub = listing(&patched.after.lines(start..start + 24));
    assert!(stub.contains(&"s_set_pc_i64 s[12:13]".into()), "{stub:?}");
    assert_eq!(patched.report.trampolines, 0);
}

#[test]
fn a_long_jump_does_not_take_an_argument() {
    let text = format!("{}{}\n {}{RETURN}", note_scalars(0..12), sites(30), set_scalars(0..14));
    let input = gfx1250().with_all([wall("before"), function("f", text), wall("after")]);
    patch_and_run(&with_caller(input, &[]).build());
}

#[test]
fn a_function_that_runs_into_the_next_moves_with_it() {
    let input = gfx1250()
        .function("f", format!("{}\n {}", sites(3), note(1)))
        .function("g", format!("{SITE}\n {}\n {RETURN}", note(2)))
        .function("next", RETURN)
        .kernel("k", format!("{}\n {}\n s_endpgm", call("f"), call("g")));
    let patched = patch_and_run(&input.build());
    assert!(patched.keeps_address("f") && patched.keeps_address("g"));
}

#[test]
fn functions_joined_by_short_branches_and_calls_stay_joined() {
    let input = gfx1250()
        .function("f", format!("{}\n s_cmp_eq_u32 s0, 0\n s_cbranch_scc1 g\n {RETURN}", sites(3)))
        .function("between", RETURN)
        .function("g", format!("{SITE}\n {}\n {RETURN}", note(2)))
        .kernel("k", format!("{SITE}\n s_call_i64 s[30:31], f\n {}\n s_endpgm", call("g")));
    let patched = patch_and_run(&input.build());
    assert!(["f", "between", "g"].iter().all(|name| patched.keeps_address(name)));
}

#[test]
fn tail_calls_and_nested_calls_pin_nothing() {
    let tail_call = gfxpatch_testkit::address_of(20, "leaf");
    let input = gfx1250()
        .function("leaf", format!("{SITE}\n {}\n {RETURN}", note(1)))
        .function("tail", format!("{SITE}\n {tail_call}\n s_set_pc_i64 s[20:21]"))
        .function(
            "f",
            format!(
                "v_writelane_b32 v6, s30, 0\n v_writelane_b32 v6, s31, 1
                 {SITE}\n {}\n {SITE}
                 v_readlane_b32 s30, v6, 0\n v_readlane_b32 s31, v6, 1
                 v_mov_b32 v6, 0\n {RETURN}",
                call("tail")
            ),
        )
        .kernel("k", format!("{}\n {}\n s_endpgm", call("f"), note(3)));
    assert_eq!(patch_and_run(&input.build()).report.trampolines, 0);
}

#[test]
fn an_indirect_call_is_never_a_refusal() {
    let input = one_kernel(format!("{SITE}\n s_swap_pc_i64 s[30:31], s[0:1]\n {SITE}\n s_endpgm"));
    assert_eq!(patch(&input).report.sites, [("ds2", 2)]);
}

#[test]
fn symbols_of_size_zero_and_aliases_stay_on_the_jump() {
    let input =
        gfx1250().with(growing().without_size()).function("next", RETURN).alias("same", "f");
    let patched = patch_and_run(&with_caller(input, &[]).build());
    assert!(patched.keeps_address("f") && patched.keeps_address("same"));
    assert_eq!((patched.after.symbol("f").size, patched.after.symbol("same").size), (0, 0));
}

#[test]
fn a_function_that_only_a_builder_names_stays_callable() {
    let input = gfx1250().kernel("first", format!("{}\n s_endpgm", sites(30)));
    let hidden = input.with(growing().without_symbol()).function("next", RETURN);
    let stripped =
        gfx1250().with(growing().local()).with(growing().renamed("g").local()).stripped();
    for input in [hidden, stripped] {
        patch_and_run(&with_caller(input, &[]).build());
    }
}

#[test]
fn an_object_without_kernels_is_rewritten() {
    let patched = patch(&gfx1250().with_all([growing(), growing().renamed("g")]).build());
    assert!(patched.keeps_address("f") && patched.keeps_address("g"));
    assert_eq!(count(&patched.after.code(), "ds_store_b32"), 120);
}

#[test]
fn the_jump_that_a_compiled_function_leaves_is_not_taken_for_hand_written_code() {
    let pointer_call = "v_readfirstlane_b32 s20, v1\n v_readfirstlane_b32 s21, v2
        s_swap_pc_i64 s[30:31], s[20:21]\n s_endpgm";
    for next in [function("next", RETURN), wall("next")] {
        let f = function("f", format!("s_wait_loadcnt_dscnt 0\n {}\n {RETURN}", sites(30)));
        let input = gfx1250().with_all([wall("before"), f, next]);
        let input = input.kernel("k", format!("{}\n {pointer_call}", address_of(4, "f"))).build();
        let patched = patch(&input);
        assert!(patched.after.symbol("f.moved").is_function);
        let found = gfxpatch::check::check(&patched.bytes).unwrap().findings;
        assert!(found.iter().all(|finding| finding.kind != "unchecked"), "{found:#?}");
    }
}
