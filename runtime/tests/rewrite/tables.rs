//! Addresses in the code that may not mean code.

use gfxpatch_testkit::{Builder, address_of, function};

use crate::support::*;

/// -1.0390625 as a float, and a clause as an instruction.
const LOOKALIKE: &str = ".long 0xbf850000";

fn with_table(words: &str, reader: &str) -> Builder {
    let kernel = format!("{SITE}\n {}\n {reader}\n s_endpgm", address_of(20, "table"));
    gfx1250().kernel("k", kernel).with(function("table", words).without_symbol().aligned(4))
}

#[test]
fn a_table_that_is_loaded_from_is_kept_even_if_it_starts_with_zeros() {
    let reader =
        format!("s_load_b64 s[22:23], s[20:21], 0\n s_wait_kmcnt 0\n {}", note_scalars(22..24));
    let patched = patch_and_run(&with_table(&format!(".long 0\n {LOOKALIKE}"), &reader).build());
    assert_eq!(patched.report.sites, [("ds2", 1)]);
}

#[test]
fn what_may_be_a_table_is_refused_only_if_it_would_be_patched() {
    let found = refusals(&with_table(LOOKALIKE, "v_mov_b32 v1, s20").build());
    assert!(matches!(&found[..], [only] if only.reason.contains("may be data")), "{found:?}");
    patch_and_run(&with_table(".long 0xffffffff", "v_mov_b32 v1, s20").build());
}

#[test]
fn a_base_that_happens_to_lie_in_the_code_keeps_its_value() {
    for place in ["k", "k + 1", "k + 4"] {
        let text =
            format!("{SITE}\n {}\n {}\n s_endpgm", address_of(20, place), note_scalars(20..22));
        let first = format!("{}\n s_endpgm", sites(100));
        patch_and_run(&gfx1250().kernel("first", first).kernel("k", text).build());
    }
}

#[test]
fn an_address_that_goes_into_a_lane_is_recomputed() {
    let text = format!(
        "{}\n {}\n v_writelane_b32 v9, s20, 0\n s_endpgm",
        sites(100),
        address_of(20, "table")
    );
    patch_and_run(&gfx1250().constant("table", &[1; 4]).kernel("k", text).build());
}

#[test]
fn code_without_a_symbol_stays_if_an_address_cannot_be_followed() {
    let kernel = "s_xor_b32 s4, ${helper - got}, 0
        s_mov_b32 s5, 0
        s_get_pc_i64 s[20:21]
        got: s_add_nc_u64 s[20:21], s[20:21], s[4:5]
        s_swap_pc_i64 s[30:31], s[20:21]
        s_endpgm";
    let helper = function("helper", format!("{}\n {RETURN}", sites(100))).without_symbol();
    assert_eq!(
        patch_and_run(&gfx1250().kernel("k", kernel).with(helper).build()).report.trampolines,
        100
    );
}

#[test]
fn a_function_that_loads_mode_does_not_hide_the_banks_of_others() {
    let loader = format!("s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 0, 23), s0\n {RETURN}");
    let input = gfx1250().function("loader", loader).function("f", format!("{SITE}\n {RETURN}"));
    assert_eq!(patch(&input.build()).report.sites, [("ds2", 1), ("setreg", 1)]);
}

#[test]
fn reserved_room_does_not_keep_a_far_jump_from_growing() {
    let room = "s_nop 0\n".repeat(16);
    let text =
        format!("s_add_pc_i64 {}\n {}\n {SITE}\n s_endpgm\n {room}", 4 * 40_000, work(40_000));
    assert_eq!(patch_and_run(&one_kernel(text)).report.relaxed_branches, 1);
}
