//! Functions that cannot be laid out again. They stay, and their patches lie in trampolines.

use gfxpatch::Rewriter;
use gfxpatch_testkit::{Builder, Pointer, address_of, call, function};

use crate::support::*;

/// Each is an object whose kernel `k` runs `site` in a pinned function.
const REASONS: [fn(&str) -> Builder; 8] = [
    pointer_into_the_middle,
    address_of_the_middle,
    pc_as_a_number,
    pc_with_a_variable_offset,
    computed_jump,
    constant_among_the_code,
    offset_from_a_return_address,
    no_register_for_a_jump,
];

fn with_two_entries(site: &str) -> Builder {
    let text = format!("{site}\n {}\n middle: {site}\n {}\n {RETURN}", note(1), note(2));
    gfx1250().function("f", text).function("next", RETURN)
}

fn pointer_into_the_middle(site: &str) -> Builder {
    let text = format!(
        "{}\n s_load_b64 s[20:21], s[20:21], 0\n s_wait_kmcnt 0
         s_swap_pc_i64 s[30:31], s[20:21]\n s_endpgm",
        address_of(20, "pointer")
    );
    with_two_entries(site).kernel("k", text).pointer("pointer", Pointer::Relative, "f.middle")
}

fn address_of_the_middle(site: &str) -> Builder {
    with_two_entries(site).kernel("k", format!("{}\n s_endpgm", call("f.middle")))
}

fn pc_as_a_number(site: &str) -> Builder {
    let distance = "s_sub_co_u32 s2, s22, s20";
    let text = format!("s_get_pc_i64 s[20:21]\n {site}\n s_get_pc_i64 s[22:23]\n {distance}");
    gfx1250().kernel("k", format!("{text}\n {}\n s_endpgm", note("s2")))
}

/// Jumps to the first or the second of two cases, from the address in s[20:21].
fn switch(site: &str) -> String {
    format!(
        "s_mul_i32 s22, s0, ${{second - first}}
         s_mov_b32 s23, 0
         s_add_nc_u64 s[20:21], s[20:21], s[22:23]
         s_set_pc_i64 s[20:21]
         first: {site}\n {}
         second: {}\n s_endpgm",
        note(1),
        note(2),
    )
}

fn pc_with_a_variable_offset(site: &str) -> Builder {
    let start = "s_mov_b64 s[22:23], ${wide(first - got)}\n s_get_pc_i64 s[20:21]
                 got: s_add_nc_u64 s[20:21], s[20:21], s[22:23]";
    gfx1250().kernel("k", format!("{start}\n {}", switch(site)))
}

fn computed_jump(site: &str) -> Builder {
    gfx1250().kernel("k", format!("{}\n {}", address_of(20, "first"), switch(site)))
}

fn constant_among_the_code(site: &str) -> Builder {
    let text = format!(
        "{}\n s_load_b32 s2, s[20:21], 8\n s_wait_kmcnt 0\n {}
         anchor: {site}\n .long 0x7e000000, 0x7e000000\n s_endpgm",
        address_of(20, "anchor"),
        note("s2"),
    );
    gfx1250().kernel("k", text)
}

fn offset_from_a_return_address(site: &str) -> Builder {
    let text = format!(
        "s_call_i64 s[20:21], helper\n back: {site}\n {}\n skipped: {}\n s_endpgm
         helper: s_add_nc_u64 s[20:21], s[20:21], ${{skipped - back}}\n s_set_pc_i64 s[20:21]",
        note(1),
        note(2),
    );
    gfx1250().kernel("k", text)
}

fn no_register_for_a_jump(site: &str) -> Builder {
    let wall = function("before", format!("{}\n {RETURN}", work(REACH)));
    let kept = || (1..30).chain(32..106);
    let (set, read) = (set_scalars(kept()), note_scalars(kept().chain([0])));
    gfx1250()
        .with(wall.clone())
        .function("f", format!("{site}\n {}\n {RETURN}", work(100)))
        .function("next", RETURN)
        // The gap before it holds a trampoline, but not the whole of `f`.
        .with(wall.renamed("after").aligned(256))
        .kernel("k", format!("{set}{}\n {read} s_endpgm", call("f")))
}

#[test]
fn a_patch_that_needs_room_gets_a_trampoline() {
    for (index, build) in REASONS.iter().enumerate() {
        println!("reason {index}");
        assert!(patch_and_run(&build(SITE).build()).report.trampolines > 0);
    }
}

#[test]
fn a_site_out_of_reach_of_all_free_space_is_right_or_refused_by_name() {
    let far = work(REACH);
    let text = format!(
        "s_get_pc_i64 s[20:21]\n {far}\n site: {SITE}\n {far}\n {}\n s_endpgm",
        note("s20")
    );
    let input = one_kernel(text);
    match try_patch(&Rewriter::new(), &input) {
        Ok(patched) => patched.assert_runs_alike("k"),
        Err(refusals) => {
            let found: Vec<_> = refusals.iter().map(|one| (one.address, one.rule)).collect();
            assert_eq!(found, [(input.address("k.site"), "ds2")]);
        }
    }
}

#[test]
fn an_edit_of_the_same_size_is_made() {
    for (index, build) in REASONS.iter().enumerate() {
        println!("reason {index}");
        assert!(patch_and_run(&build("s_clause 1\n s_nop 0").build()).report.changed);
    }
}

#[test]
fn a_pinned_function_without_sites_stays_while_others_grow() {
    for (index, build) in REASONS.iter().enumerate() {
        println!("reason {index}");
        let grows = format!("{}\n s_endpgm", sites(100));
        let patched = patch_and_run(&build(&work(2)).kernel("last", grows).build());
        patched.assert_runs_alike("last");
    }
}

#[test]
fn a_pinned_kernel_is_not_evicted() {
    let reads_pc = format!("s_get_pc_i64 s[20:21]\n {}\n s_endpgm", note("s20"));
    let input = gfx1250().function("f", format!("{}\n {RETURN}", sites(30))).kernel("k", reads_pc);
    assert!(patch_and_run(&input.build()).keeps_address("k"));
}

#[test]
fn reserved_room_serves_a_pinned_function() {
    let text =
        format!("s_get_pc_i64 s[20:21]\n {SITE}\n {}\n s_endpgm\n .fill 8, s_nop 0", note("s20"));
    assert_eq!(patch_and_run(&one_kernel(text)).report.trampolines, 1);
}
