//! Hand-written code whose true rewrite passes only if the independent analysis follows it exactly.

use gfxpatch_testkit::Builder;

use crate::{Rewriter, Verifier};

/// Its patch grows, and needs a free SGPR.
const SITE: &str = "tensor_load_to_lds s[4:7], s[8:15]\n s_wait_tensorcnt 0";

/// Verifies the rewrite of a kernel that calls `f`, which links through `s[28:29]`.
#[track_caller]
fn assert_passes(before: &str, after: &str, callee: &str) {
    let call = "s_get_pc_i64 s[20:21]\n s_add_nc_u64 s[20:21], s[20:21], ${wide(f - .)}
                s_swap_pc_i64 s[28:29], s[20:21]";
    let input = Builder::named("gfx1250")
        .kernel("k", format!("{before}\n {call}\n {SITE}\n s_endpgm\n {after}"))
        .function("f", format!("{callee}\n s_set_pc_i64 s[28:29]"))
        .build();
    let output = Rewriter::new().rewrite(&input).unwrap();
    assert!(Verifier::new().verify(&input, &output.bytes).unwrap().sites > 0);
}

#[test]
fn a_return_address_is_changed_and_changed_back() {
    let [add, subtract] = ["add", "sub"].map(|it| format!("s_{it}_nc_u64 s[28:29], s[28:29], 8"));
    assert_passes("", "", &format!("{add}\n {SITE}\n {subtract}"));
}

#[test]
fn a_return_address_passes_through_vgprs() {
    let trip = "v_mov_b32 v4, s28\n v_mov_b32 v5, s29\n s_mov_b64 s[28:29], 0
                v_readfirstlane_b32 s28, v4\n v_readfirstlane_b32 s29, v5";
    assert_passes("", "", &format!("{SITE}\n {trip}"));
}

#[test]
fn a_callee_loads_a_constant_that_reads_as_a_site() {
    assert_passes(
        "s_get_pc_i64 s[22:23]\n s_add_nc_u64 s[22:23], s[22:23], ${wide(constant - .)}",
        "constant: .long 0xd8380100, 0x00020100",
        "s_mov_b64 s[24:25], s[22:23]\n s_load_b64 s[26:27], s[24:25], 0\n s_wait_kmcnt 0",
    );
}
