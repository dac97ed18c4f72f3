//! Words that do not decode are a refusal if execution can reach them.

use gfxpatch_testkit::{Builder, Pointer, address_of};

use crate::support::*;

#[track_caller]
fn assert_refused_at(input: Builder, place: &str) {
    let input = input.build();
    let found: Vec<_> = refusals(&input).iter().map(|one| (one.address, one.rule)).collect();
    assert_eq!(found, [(input.address(place), "decode")]);
}

#[test]
fn a_reachable_word_is_refused_even_without_a_site() {
    for way in [
        "s_nop 0".to_owned(),
        "s_cbranch_scc1 bad\n s_endpgm".to_owned(),
        "s_call_i64 s[30:31], bad\n s_endpgm".to_owned(),
        "s_swap_pc_i64 s[30:31], s[0:1]".to_owned(),
        format!("{}\n s_set_pc_i64 s[2:3]", address_of(2, "bad")),
    ] {
        assert_refused_at(
            gfx1250().kernel("k", format!("{way}\n bad: {UNDECODABLE}\n s_endpgm")),
            "k.bad",
        );
    }
}

#[test]
fn a_device_function_counts_as_reachable() {
    assert_refused_at(gfx1250().function("f", format!("{UNDECODABLE}\n {RETURN}")), "f");
}

#[test]
fn a_word_that_a_pointer_reaches_is_refused() {
    let input = gfx1250().function("f", format!("{RETURN}\n bad: {UNDECODABLE}\n {RETURN}"));
    assert_refused_at(input.pointer("p", Pointer::Relative, "f.bad"), "f.bad");
}

#[test]
fn an_instruction_that_its_section_cuts_short_is_refused() {
    let input = gfx1250().kernel("k", "s_nop 0\n cut: .long 0xd8380100").end_padding(None);
    assert_refused_at(input, "k.cut");
}

#[test]
fn an_unreachable_word_is_no_refusal() {
    for end in ["s_endpgm", "s_branch end"] {
        let text = format!("{SITE}\n {end}\n {UNDECODABLE}\n .fill 4, s_nop 0\n end: s_endpgm");
        assert_eq!(patch_and_run(&one_kernel(text)).report.sites, [("ds2", 1)]);
    }
    patch(&one_kernel(format!("{SITE}\n .long 0\n {UNDECODABLE}")));
}

#[test]
fn an_unreachable_word_cannot_hide_the_site_after_it() {
    // `s_mov_b32 s0, LITERAL` without its literal would swallow the site.
    let half = ".long 0xbe8000ff";
    let hidden = one_kernel(format!("s_branch site\n {half}\n site: s_clause 1\n s_endpgm"));
    assert_eq!(patch_and_run(&hidden).report.sites, [("clause", 1)]);
    let input = gfx1250().function("f", format!("{RETURN}\n {}\n {half}", work(62)));
    patch_and_run(&input.kernel("k", "s_clause 1\n s_endpgm").build());
}

#[test]
fn a_branch_into_the_middle_of_an_instruction_is_refused() {
    let text = format!(
        "s_cbranch_scc1 ${{hidden + 4}}\n {SITE}\n hidden: s_mov_b32 s2, 0xbf850001\n s_endpgm"
    );
    assert_refused_by("decode", &one_kernel(text));
}
