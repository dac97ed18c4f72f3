//! Breaks the engine's analyses on purpose. The walk shares them, so it agrees with the rewrite.

use gfxpatch_testkit::{Builder, address_of, kernel, object_of};

use crate::sabotage::{CHOSEN, Sabotage};
use crate::{Error, Rewriter, Verifier};

impl Sabotage {
    /// The sound engine's output must pass. The broken one's must fail with this in its message.
    #[track_caller]
    fn assert_is_caught(self, input: &[u8], rules: &str, part: &str) {
        let rewriter = Rewriter::new().rules([rules]).unwrap();
        let verdict = || Verifier::from(&rewriter).verify(input, &rewriter.rewrite(input)?.bytes);
        verdict().unwrap();
        CHOSEN.set(Some(self));
        let broken = verdict();
        CHOSEN.set(None);
        match broken {
            Err(Error::Unfaithful(mismatch)) => assert!(mismatch.what.contains(part), "{mismatch}"),
            other => panic!("{other:?}"),
        }
    }
}

const TENSOR: &str = "tensor_load_to_lds s[0:3], s[4:11]";
const CLOBBERED: &str = "the new code leaves another value in";

/// A kernel that keeps so many VGPRs live across a site.
fn with_live_vgprs(count: u32, site: &str) -> String {
    let each = |line: fn(u32) -> String| (0..count).map(line).collect::<String>();
    let stores = each(|number| format!("global_store_b32 v0, v{number}, s[0:1]\n"));
    each(|number| format!("v_mov_b32 v{number}, 1\n")) + site + "\n" + &stores + "s_endpgm"
}

#[test]
fn a_live_sgpr_is_missed() {
    let read = "v_mov_b32 v0, s4\n s_endpgm";
    let call = "s_get_pc_i64 s[20:21]\n s_add_nc_u64 s[20:21], s[20:21], ${wide(f - .)}
                s_swap_pc_i64 s[30:31], s[20:21]";
    let object = || Builder::named("gfx1250");
    for input in [
        object().kernel("k", format!("{TENSOR}\n {read}")),
        object()
            .kernel("k", format!("{TENSOR}\n s_cbranch_scc1 on\n s_mov_b32 s4, 0\n on: {read}")),
        object().kernel("k", format!("again: {TENSOR}\n s_cbranch_scc1 again\n s_endpgm")),
        object().kernel("k", format!("{TENSOR}\n {call}\n s_endpgm")).function("f", read),
        (object().kernel("k", format!("{call}\n {read}")))
            .function("f", format!("{TENSOR}\n s_set_pc_i64 s[30:31]")),
    ] {
        let part = format!("{CLOBBERED} scalar register 4");
        Sabotage::SgprLiveness.assert_is_caught(&input.build(), "tensor", &part);
    }
}

#[test]
fn a_table_of_distances_is_missed() {
    let input = object_of(
        "; gfx1250\n.text\n.globl k\n.p2align 8\n.type k,@function
         k: s_get_pc_i64 s[20:21]\n s_add_nc_u64 s[20:21], s[20:21], .Ltable@rel64+4
         s_load_b64 s[22:23], s[20:21], s2\n s_wait_kmcnt 0
         s_add_nc_u64 s[20:21], s[20:21], s[22:23]\n s_load_b32 s4, s[20:21], 0
         ds_store_2addr_b32 v0, v1, v2 offset1:1\n s_branch .Lpast\n .Lconstant: .long 0x7e000000
         .Lpast: s_endpgm\n.size k, .-k\n.rodata\n.Ltable: .quad .Lconstant-.Ltable\n.p2align 6\n.amdhsa_kernel k
         .amdhsa_next_free_vgpr 16\n.amdhsa_next_free_sgpr 32\n.end_amdhsa_kernel",
    );
    Sabotage::Tables.assert_is_caught(&input, "ds2", "in a table, the address");
}

#[test]
fn an_index_into_a_function_is_missed() {
    let site = "ds_store_2addr_b32 v0, v1, v2 offset1:1";
    let text = format!(
        "{}\n s_add_nc_u64 s[20:21], s[20:21], s[2:3]\n {}\n s_swap_pc_i64 s[30:31], s[22:23]\n s_endpgm",
        address_of(20, "steps"),
        address_of(22, "thunk")
    );
    let input = Builder::named("gfx1250")
        .kernel("k", text)
        .function("thunk", "s_set_pc_i64 s[20:21]")
        .function(
            "steps",
            format!("s_wait_loadcnt_dscnt 0\n {site}\n {site}\n s_set_pc_i64 s[30:31]"),
        );
    Sabotage::Indexes.assert_is_caught(&input.build(), "ds2", "may land here");
}

#[test]
fn a_callback_takes_a_register_of_its_caller() {
    let text =
        format!("{}\n s_swap_pc_i64 s[30:31], s[0:1]\n s_endpgm", address_of(12, "callback"));
    let input = Builder::named("gfx1250")
        .kernel("k", text)
        .function("callback", format!("{TENSOR}\n s_set_pc_i64 s[30:31]"));
    Sabotage::Callbacks.assert_is_caught(&input.build(), "tensor", "code outside the object");
}

#[test]
fn a_live_vgpr_is_missed() {
    let site = "ds_store_addtid_b32 v0";
    // The lanes that are off at the second write still hold the patch's address.
    let partly = format!("{site}\n s_mov_b32 exec_lo, 1\n v_mov_b32 v1, 0\n s_mov_b32 exec_lo, -1");
    for site in [site, &partly] {
        let input = Builder::named("gfx1250").kernel("k", with_live_vgprs(16, site)).build();
        Sabotage::VgprLiveness.assert_is_caught(&input, "addtid", &format!("{CLOBBERED} v1,"));
    }
}

#[test]
fn a_site_is_taken_for_data() {
    let text = format!(
        "s_get_pc_i64 s[20:21]\n here: s_load_b32 s12, s[20:21], ${{constant - here}}
         {TENSOR}\n s_endpgm\n constant: .long 0x3f800000"
    );
    let input = Builder::named("gfx1250").kernel("k", text).build();
    Sabotage::Reachability.assert_is_caught(&input, "tensor", "a site of `tensor` may run");
}

#[test]
fn a_guard_can_be_bypassed() {
    let computed = "s_get_pc_i64 s[20:21]\n s_add_nc_u64 s[20:21], s[20:21], s[12:13]
                    s_set_pc_i64 s[20:21]";
    for jump in ["s_cbranch_scc1 load", computed] {
        let text = format!("{jump}\n s_pack_hh_b32_b16 s4, 0, s4\n load: {TENSOR}\n s_endpgm");
        let input = Builder::named("gfx1250").kernel("k", text).build();
        Sabotage::Entries.assert_is_caught(&input, "tensor", "execution may bypass its guard");
    }
}

#[test]
fn an_allocation_outgrows_its_workgroup() {
    let text = with_live_vgprs(96, "v_mad_u64_u32 v[2:3], null, v3, v4, 0");
    let input = Builder::named("gfx1100").with(kernel("k", text).lanes(1024).cu_mode()).build();
    Sabotage::Allocation.assert_is_caught(
        &input,
        "mad-overlap",
        "too many for a workgroup of 1024",
    );
}

#[test]
fn a_spill_lands_in_the_kernels_own_memory() {
    let text = with_live_vgprs(256, "v_mad_u64_u32 v[2:3], null, v3, v4, 0");
    let input = Builder::named("gfx1100").with(kernel("k", text).private_bytes(16)).build();
    Sabotage::Allocation.assert_is_caught(&input, "mad-overlap", "has not set aside");
}
