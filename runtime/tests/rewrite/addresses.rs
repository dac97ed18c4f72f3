//! Addresses that code builds from its PC, and pointers in data.

use gfxpatch_testkit::{Builder, Pointer, address_in_halves, address_of, call, function};

use crate::support::*;

/// Data on both sides of the code, and a kernel that pushes the later ones away.
fn with_data() -> Builder {
    gfx1250()
        .constant("table", &[1, 2, 3, 4, 5, 6, 7, 8])
        .variable("counter", &[9, 10, 11, 12])
        .kernel("first", format!("{}\n s_endpgm", sites(100)))
}

/// Notes the address in s[20:21] and the word there.
fn read_through() -> String {
    format!("s_load_b32 s22, s[20:21], 0\n s_wait_kmcnt 0\n {}", note_scalars(20..23))
}

#[test]
fn both_builder_forms_reach_the_same_data_from_a_new_place() {
    for build in [address_of, address_in_halves] {
        for place in ["table + 4", "counter"] {
            let text = format!("{SITE}\n {}\n {}\n s_endpgm", build(20, place), read_through());
            patch_and_run(&with_data().kernel("k", text).build());
        }
    }
}

#[test]
fn a_kernel_that_is_only_evicted_has_its_builders_recomputed() {
    let text = format!("{}\n {}\n s_endpgm", address_of(20, "table"), read_through());
    let caller = format!("{}\n {RETURN}", sites(100));
    let input = gfx1250().constant("table", &[1; 4]).function("f", caller).kernel("k", text);
    assert!(!patch_and_run(&input.build()).keeps_address("k"));
}

#[test]
fn a_site_may_lie_between_the_steps_of_a_builder() {
    let builders = [
        format!("got: {SITE}\n s_add_nc_u64 s[20:21], s[20:21], ${{wide(table - got)}}"),
        format!("got: {SITE}\n s_add_nc_u64 s[20:21], ${{counter - got}}, s[20:21]"),
        format!(
            "got: {SITE}\n s_add_co_u32 s20, s20, ${{low(table - got)}}
             {SITE}\n s_add_co_ci_u32 s21, s21, ${{high(table - got)}}"
        ),
        format!(
            "got: s_sext_i32_i16 s21, s21\n s_add_co_u32 s20, s20, ${{low(table - got)}}
             s_wait_kmcnt 0\n {SITE}\n s_add_co_ci_u32 s21, s21, ${{high(table - got)}}"
        ),
    ];
    for builder in builders {
        let text = format!("s_get_pc_i64 s[20:21]\n {builder}\n {}\n s_endpgm", read_through());
        patch_and_run(&with_data().kernel("k", text).build());
    }
}

/// Larger than the gap before the data, so that the kernel must move past `counter`.
fn moved_past_the_data(builder: &str) -> Patched {
    let text = format!(
        "s_get_pc_i64 s[20:21]\n got: {builder}\n {}\n {}\n s_endpgm",
        read_through(),
        sites(2000)
    );
    let patched = patch_and_run(&with_data().kernel("k", text).build());
    assert!(patched.after.symbol("k").address > patched.after.symbol("counter").address);
    patched
}

#[test]
fn a_32_bit_literal_grows_when_the_distance_turns_negative() {
    let patched = moved_past_the_data("s_add_nc_u64 s[20:21], s[20:21], ${counter - got}");
    assert_eq!(patched.after.body("k")[1].words().len(), 3);
}

#[test]
fn an_inline_high_half_changes_when_the_distance_turns_negative() {
    moved_past_the_data("s_add_co_u32 s20, s20, ${counter - got}\n s_add_co_ci_u32 s21, s21, 0");
}

#[test]
fn an_inline_distance_grows_into_a_literal() {
    let text = format!(
        "s_get_pc_i64 s[20:21]
         s_add_nc_u64 s[20:21], s[20:21], 56
         s_set_pc_i64 s[20:21]
         {}
         {}
         s_endpgm",
        sites(6),
        note(1),
    );
    assert_eq!(patch_and_run(&one_kernel(text)).report.trampolines, 0);
}

#[test]
fn a_get_pc_that_feeds_only_prefetches_pins_nothing() {
    let text = |site| {
        format!(
            "s_get_pc_i64 s[20:21]
             s_prefetch_inst s[20:21], 0x7000, null, 31
             {site}
             s_prefetch_inst s[20:21], 0x8000, null, 31
             s_prefetch_inst_pc_rel 0x40000, null, 3
             s_endpgm"
        )
    };
    let patched = patch_and_run(&with_data().kernel("k", text(SITE)).build());
    assert_code(&patched.after.body("k"), &text(SPLIT));
}

#[test]
fn pointers_in_data_stay_valid_and_compare_equal() {
    for kind in [Pointer::Relative, Pointer::Absolute] {
        let text = format!(
            "{}
             s_load_b64 s[20:21], s[20:21], 0
             s_wait_kmcnt 0
             {}
             s_cmp_eq_u64 s[20:21], s[22:23]
             s_cselect_b32 s2, 1, 2
             {}
             s_swap_pc_i64 s[30:31], s[20:21]
             s_endpgm",
            address_of(20, "pointer"),
            address_of(22, "f"),
            note_scalars([2, 20, 21]),
        );
        let f = function("f", format!("{}\n {}\n {RETURN}", sites(8), note(9)));
        let input = gfx1250().with_all([f.clone(), f.renamed("g")]).kernel("k", text);
        let input = input.pointer("pointer", kind, "f").build();
        assert_eq!(patch_and_run(&input).after.pointer("pointer"), input.address("f"));
    }
}

#[test]
fn a_pointer_from_outside_the_object_stays_valid() {
    // The interpreter loads every object at one address, so a constant stands for an argument.
    let build = |address: u64| {
        let f = function("f", format!("{}\n {}\n {RETURN}", sites(8), note(9))).local();
        let text = format!(
            "s_mov_b64 s[20:21], {address:#x}\n s_swap_pc_i64 s[30:31], s[20:21]\n s_endpgm"
        );
        with_data().with_all([f.clone(), f.renamed("g")]).kernel("k", text).build()
    };
    let base = gfxpatch_prove::wave::LOAD_ADDRESS;
    patch_and_run(&build(base + build(base).address("f")));
}

#[test]
fn a_pointer_to_a_kernel_entry_stays_on_that_kernel() {
    for kind in [Pointer::Relative, Pointer::Absolute] {
        let text = format!("{}\n {}\n s_endpgm", sites(40), call("f"));
        let input = with_data().kernel("k", text).function("f", RETURN).pointer("p", kind, "k");
        let after = patch_and_run(&input.build()).after;
        let first = after.line(after.pointer("p"));
        let reached = first.branch_target().unwrap_or(first.address);
        assert_eq!(reached, after.descriptor("k").entry, "{kind:?}");
    }
}
