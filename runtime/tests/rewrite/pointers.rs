//! Addresses that pass through memory or through other functions on their way to a jump.

use gfxpatch_prove::Nans;
use gfxpatch_prove::whole::Original;
use gfxpatch_testkit::object_of;

pub const SITE: &str = "ds_store_2addr_b32 v0, v8, v2 offset1:1";
pub const END: &str = "global_store_b32 v3, v8, s[0:1]\n s_endpgm";
/// The kernel loads these words, which read as a clause. So those that no path reaches may be data.
const CONSTANT: &str = "s_get_pc_i64 s[40:41]
    s_add_nc_u64 s[40:41], s[40:41], .Lconstant@rel64+4
    s_load_b32 s42, s[40:41], 0
    s_wait_kmcnt 0
    v_add_nc_u32 v8, s42, v8
    s_branch .Lpast
    .Lconstant: .long 0xbf850001
    .Lpast:";
/// Loads one of `.Lconstants`, at a distance from the PC that is not known.
pub const INDEXED_LOAD: &str = "s_get_pc_i64 s[20:21]\n .Lbase: s_and_b32 s8, s2, 4
    s_add_co_u32 s8, s8, .Lconstants-.Lbase\n s_load_b32 s4, s[20:21], s8
    s_wait_kmcnt 0\n v_mov_b32 v8, s4";

pub fn address(label: &str) -> String {
    format!("s_get_pc_i64 s[20:21]\n s_add_nc_u64 s[20:21], s[20:21], {label}@rel64+4")
}

/// Saves the pair at `first` in private memory, and loads it again.
pub fn through_memory(first: u32) -> String {
    let second = first + 1;
    format!(
        "v_mov_b32 v4, s{first}\n v_mov_b32 v5, s{second}\n scratch_store_b64 off, v[4:5], off
         s_wait_xcnt 0\n s_mov_b64 s[{first}:{second}], 0\n scratch_load_b64 v[4:5], off, off
         s_wait_loadcnt 0\n v_readfirstlane_b32 s{first}, v4\n v_readfirstlane_b32 s{second}, v5"
    )
}

/// Whether a kernel and what follows it are rewritten. An output must pass the differential test.
#[track_caller]
pub fn is_rewritten(kernel: &str, rest: &str) -> bool {
    let source = format!(
        "; gfx1250\n.text\n.globl k\n.p2align 8\n.type k,@function\nk:\n{kernel}\n.size k, .-k\n{rest}
         .rodata\n.p2align 6\n.amdhsa_kernel k\n.amdhsa_next_free_vgpr 272\n.amdhsa_next_free_sgpr 64
         .amdhsa_private_segment_fixed_size 16\n.amdhsa_enable_private_segment 1\n.end_amdhsa_kernel"
    );
    let object = object_of(&source);
    match Original::new(&object, Nans::Exact).unwrap().test(&["b0-to-a0"]) {
        Ok(report) => report.changed,
        Err(failure) if failure.refusal().is_some() => false,
        Err(failure) => panic!("{failure}\n{source}"),
    }
}

#[test]
fn a_table_of_distances_whose_address_was_saved_may_lead_anywhere() {
    let scalar = "s_add_nc_u64 s[20:21], s[20:21], s[22:23]";
    let vector = "v_add_nc_u64 v[4:5], s[20:21], s[22:23]
        v_readfirstlane_b32 s20, v4\n v_readfirstlane_b32 s21, v5";
    for sum in [scalar, vector] {
        let kernel = format!(
            "{CONSTANT}\n {}\n {}\n s_load_b64 s[22:23], s[20:21], 0\n s_wait_kmcnt 0\n {sum}
             s_swap_pc_i64 s[30:31], s[20:21]\n {END}\n .Lcase: {SITE}\n s_set_pc_i64 s[30:31]",
            address(".Ltable"),
            through_memory(20)
        );
        assert!(!is_rewritten(&kernel, ".rodata\n.p2align 3\n.Ltable: .quad .Lcase-.Ltable"));
    }
}

/// A call of `f`, and its definition.
pub fn callee(body: &str) -> (&'static str, String) {
    let call = "s_get_pc_i64 s[28:29]\n s_add_nc_u64 s[28:29], s[28:29], f@rel64+4
        s_swap_pc_i64 s[30:31], s[28:29]";
    (call, format!(".type f,@function\nf: {body}\n.size f, .-f\n"))
}

#[test]
fn what_a_table_of_distances_leads_to_stays_in_its_place() {
    let index = "s_and_b32 s8, s2, 8\n s_mov_b32 s9, 0";
    let load = "s_load_b64 s[22:23], s[24:25], 0\n s_wait_kmcnt 0";
    let entry = format!("{index}\n s_add_nc_u64 s[24:25], s[20:21], s[8:9]\n {load}");
    let cases = format!(".La: {SITE}\n {END}\n .Lb: v_not_b32 v8, v8\n {SITE}\n {END}");
    for (base, table) in
        [("s[20:21]", ".La-.Ltable, .Lb-.Ltable"), ("s[24:25]", ".La-.Ltable, .Lb-.Ltable-8")]
    {
        let target = format!("{entry}\n s_add_nc_u64 s[20:21], {base}, s[22:23]");
        let (table, jump) = (format!(".rodata\n.Ltable: .quad {table}"), "s_set_pc_i64 s[20:21]");
        let (start, stored) = (address(".Ltable"), through_memory(20));
        let found = format!("{start}\n {target}\n s_set_pc_i64 s[30:31]");
        for (before, body, after) in [
            (format!("{start}\n {target}"), jump.to_owned(), String::new()),
            (start.clone(), format!("{target}\n {jump}"), String::new()),
            (String::new(), found.clone(), jump.to_owned()),
            (String::new(), found, format!("{stored}\n {jump}")),
        ] {
            let (call, callee) = callee(&body);
            let kernel = format!("{SITE}\n {before}\n {call}\n {after}\n s_endpgm\n {cases}");
            assert!(is_rewritten(&kernel, &(callee + &table)), "{kernel}");
        }
        let kernel = format!(
            "{start}\n {target}\n s_load_b32 s4, s[20:21], 0\n s_wait_kmcnt 0\n v_mov_b32 v8, s4
             {SITE}\n {END}\n .La: .long 0x3f800000\n .Lb: .long 0x40000000"
        );
        assert!(is_rewritten(&kernel, &table));
    }
}

#[test]
fn code_that_no_path_reaches_may_be_the_target_of_any_pointer() {
    let (call, callee) = callee(&format!(
        "{}\n s_and_b32 s8, s2, 8\n s_add_co_u32 s8, s8, 8\n s_load_b64 s[22:23], s[20:21], s8
         s_wait_kmcnt 0\n s_add_nc_u64 s[20:21], s[20:21], s[22:23]\n s_set_pc_i64 s[30:31]",
        address(".Ltable")
    ));
    let kernel = format!(
        "{SITE}\n {call}\n s_set_pc_i64 s[20:21]\n .La: {SITE}\n {END}\n .Lb: v_not_b32 v8, v8\n {END}"
    );
    assert!(is_rewritten(
        &kernel,
        &(callee + ".rodata\n.Ltable: .quad 0, .La-.Ltable, .Lb-.Ltable")
    ));
}

#[test]
fn a_subroutine_that_a_callee_calls_too_serves_both() {
    let (call, callee) = callee(
        "v_mov_b32 v0, 3\n v_mov_b32 v4, 4\n s_swap_pc_i64 s[26:27], s[20:21]
         v_add3_u32 v8, v0, v4, v8\n s_set_pc_i64 s[30:31]",
    );
    let kernel = format!(
        "s_mov_b32 m0, 0\n {}\n s_swap_pc_i64 s[26:27], s[20:21]\n v_mov_b32 v0, 0\n {call}\n {END}
         .Linner: ds_store_addtid_b32 v1\n s_wait_dscnt 0\n s_set_pc_i64 s[26:27]",
        address(".Linner")
    );
    assert!(is_rewritten(&kernel, &callee));
}

#[test]
fn a_distance_that_other_code_reads_keeps_its_value() {
    let jump = format!(
        "s_mov_b32 s9, .Lto-.Lfrom\n s_get_pc_i64 s[20:21]\n .Lfrom: s_add_co_u32 s20, s20, s9
         s_add_co_ci_u32 s21, s21, 0\n s_set_pc_i64 s[20:21]\n .Lbefore: {SITE}\n s_branch .Lpast
         .Lto: s_branch .Lbefore\n .Lpast:"
    );
    let read = "v_mov_b32 v8, s9";
    for (before, body, after) in [(jump.as_str(), read, ""), ("", &jump, read)] {
        let (call, callee) = callee(&format!("{body}\n s_set_pc_i64 s[30:31]"));
        assert!(is_rewritten(&format!("{before}\n {call}\n {after}\n {END}"), &callee));
    }
}

#[test]
fn constants_that_each_lane_finds_from_the_start_of_a_function_are_kept() {
    let kernel = format!(
        "{}\n v_and_b32 v4, 4, v0\n v_add_nc_u32 v4, .Lconstants-k, v4\n v_mov_b32 v5, 0
         v_add_nc_u64 v[4:5], s[20:21], v[4:5]\n global_load_b32 v8, v[4:5], off\n s_wait_loadcnt 0
         {SITE}\n {END}\n .Lconstants: .long 0xbf850001, 0xbf850002",
        address("k")
    );
    assert!(is_rewritten(&kernel, ""));
}

#[test]
fn a_table_with_the_symbol_of_a_function_is_not_patched() {
    let load = "s_and_b32 s8, s2, 4\n s_load_b32 s4, s[20:21], s8\n s_wait_kmcnt 0";
    let kernel = format!("{}\n {load}\n v_mov_b32 v8, s4\n {END}", address("f"));
    // The last float, -1.375, reads as the end of a program.
    for table in [".long 0xbf850001, 0xbf850002", ".long 0x3f800000, 0xbf851eb8, 0xbfb00000"] {
        assert!(!is_rewritten(&kernel, &callee(table).1), "{table}");
    }
}

#[test]
fn the_address_that_a_call_leaves_still_serves_its_caller() {
    for (body, pair) in [("", "s[30:31]"), ("s_mov_b64 s[22:23], s[30:31]", "s[22:23]")] {
        let (call, callee) = callee(&format!("{body}\n s_set_pc_i64 s[30:31]"));
        let start = format!("{call}\n .Lback: s_add_nc_u64 s[20:21], {pair}, .Lto-.Lback");
        let load = "s_load_b32 s4, s[20:21], 0\n s_wait_kmcnt 0\n v_mov_b32 v8, s4";
        for rest in [
            format!("{load}\n {SITE}\n {END}\n .Lto: .long 0x111"),
            format!("s_set_pc_i64 s[20:21]\n {SITE}\n .Lto: v_not_b32 v8, v8\n {END}"),
        ] {
            assert!(is_rewritten(&format!("{start}\n {rest}"), &callee));
        }
    }
}

#[test]
fn a_callee_finds_its_constants_from_the_address_that_it_was_called_through() {
    let (call, callee) = callee(&format!(
        "{SITE}\n s_add_nc_u64 s[20:21], s[28:29], .Lconstant-f\n s_load_b32 s4, s[20:21], 0
         s_wait_kmcnt 0\n v_mov_b32 v8, s4\n s_set_pc_i64 s[30:31]\n .Lconstant: .long 0x111"
    ));
    assert!(is_rewritten(&format!("{call}\n {END}"), &callee));
}

#[test]
fn a_callee_that_leaves_the_banks_alone_returns_with_those_of_each_caller() {
    let (far, callee) = callee("s_set_pc_i64 s[30:31]");
    for call in [far, "s_call_i64 s[30:31], .Linner"] {
        let kernel = format!(
            "{call}\n {SITE}\n s_set_vgpr_msb 0x10\n {call}\n {SITE}\n s_set_vgpr_msb 0x1000\n {END}
             .Linner: s_set_pc_i64 s[30:31]"
        );
        assert!(is_rewritten(&kernel, &callee));
    }
}

#[test]
fn a_return_address_is_followed_through_the_banks_of_its_caller() {
    let (call, callee) = callee(
        "v_writelane_b32 v14, s30, 0\n v_writelane_b32 v14, s31, 1\n s_set_vgpr_msb 0x4001
         v_readlane_b32 s22, v14, 0\n v_readlane_b32 s23, v14, 1\n s_set_vgpr_msb 0x100
         s_add_nc_u64 s[22:23], s[22:23], 8\n s_set_pc_i64 s[22:23]",
    );
    let skipped = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 0, 2), 0";
    assert!(is_rewritten(&format!("s_set_vgpr_msb 0x40\n {call}\n {skipped}\n {END}"), &callee));
}

#[test]
fn a_trampoline_right_after_a_kernel_that_others_run_into_leads_back() {
    let kernel = format!(
        "s_get_pc_i64 s[20:21]\n s_cmp_eq_u32 s20, 0\n {SITE}\n s_cbranch_scc0 .Lon\n s_endpgm
         .long 0xbe8000ff\n .Lon: global_store_b32 v3, v8, s[0:1]\n s_wait_xcnt 0"
    );
    let rest = format!(".type g,@function\ng: {END}\n.size g, .-g\n.rept 96\ns_code_end\n.endr\n");
    assert!(is_rewritten(&kernel, &rest));
}

#[test]
fn a_return_through_memory_is_followed() {
    let kernel = format!(
        "{}\n s_call_i64 s[22:23], .Linner\n {SITE}\n {END}
         .Linner: {}\n s_set_pc_i64 s[22:23]",
        CONSTANT.replace("0xbf850001", "0x3f800000"),
        through_memory(22)
    );
    assert!(is_rewritten(&kernel, ""));
}

#[test]
fn what_is_added_to_an_address_after_such_a_return_may_lead_anywhere() {
    let kernel = format!(
        "s_call_i64 s[16:17], .Louter\n .long 0x7e000000, 0x7e000000\n {SITE}\n {END}
         .Louter: s_load_b64 s[40:41], s[16:17], 0\n s_wait_kmcnt 0\n s_call_i64 s[22:23], .Linner
         s_add_nc_u64 s[16:17], s[16:17], 8\n s_set_pc_i64 s[16:17]
         .Linner: {}\n s_set_pc_i64 s[22:23]",
        through_memory(22)
    );
    assert!(is_rewritten(&kernel, ""));
}

#[test]
fn a_callback_that_follows_data_is_found() {
    let kernel = format!(
        "{CONSTANT}\n {}\n s_get_pc_i64 s[24:25]\n s_add_nc_u64 s[24:25], s[24:25], f@rel64+4
         s_swap_pc_i64 s[30:31], s[24:25]\n {END}
         .long 0xbe8000ff\n .Lcallback: v_not_b32 v8, v8\n {SITE}\n s_set_pc_i64 s[26:27]",
        address(".Lcallback")
    );
    let callee = ".type f,@function\nf: s_swap_pc_i64 s[26:27], s[20:21]\n s_set_pc_i64 s[30:31]";
    assert!(is_rewritten(&kernel, callee));
}

#[test]
fn a_table_in_the_padding_between_two_functions_keeps_its_relocations() {
    let kernel = format!("{SITE}\n s_call_i64 s[30:31], f\n s_call_i64 s[30:31], g\n {END}");
    let functions = format!(
        ".type f,@function\nf: {}\n s_load_b64 s[20:21], s[20:21], 8\n s_wait_kmcnt 0
         s_set_pc_i64 s[20:21]\n .La: v_not_b32 v8, v8\n .Lb: s_set_pc_i64 s[30:31]
         .Ltable: .quad .La, .Lb\n.type g,@function\ng: s_set_pc_i64 s[30:31]",
        address(".Ltable")
    );
    assert!(is_rewritten(&kernel, &functions));
}

#[test]
fn a_function_that_has_moved_still_returns_through_its_own_pair() {
    let kernel = format!("{}\n s_swap_pc_i64 s[50:51], s[20:21]\n {END}", address("f"));
    let callee = format!(
        ".type f,@function\nf: s_add_nc_u64 s[50:51], s[50:51], 8\n {SITE}
         s_sub_nc_u64 s[50:51], s[50:51], 8\n s_set_pc_i64 s[50:51]"
    );
    assert!(is_rewritten(&kernel, &callee));
}

#[test]
fn a_number_that_is_computed_from_a_function_pointer_may_be_stored() {
    let kernel = format!(
        "{}\n s_swap_pc_i64 s[30:31], s[20:21]\n v_add_nc_u64 v[4:5], s[20:21], v[0:1]
         scratch_store_b64 off, v[4:5], off\n {END}",
        address("f")
    );
    assert!(is_rewritten(
        &kernel,
        &format!(".type f,@function\nf: {SITE}\n s_set_pc_i64 s[30:31]")
    ));
}

/// Adds the word to v8 that the pointer at `.Lpointer` leads to.
fn load_through_pointer() -> String {
    let load = |to| format!("s_load_{to}, s[20:21], 0\n s_wait_kmcnt 0");
    let (pointer, word) = (load("b64 s[20:21]"), load("b32 s4"));
    let (start, hidden) = (address(".Lpointer"), through_memory(20));
    format!("{start}\n {pointer}\n {hidden}\n {word}\n v_add_nc_u32 v8, s4, v8")
}

const POINTER: &str = ".data\n.p2align 3\n.Lpointer: .quad .Lpool\n";

#[test]
fn a_constant_that_a_pointer_in_data_leads_to_is_not_taken_for_the_code_after_it() {
    let load = load_through_pointer();
    for (word, is_harmless) in [("0xbf850001", false), ("0x3f800000", true)] {
        let kernel =
            format!("{load}\n {SITE}\n s_branch .Lpast\n .Lpool: .long {word}\n .Lpast: {END}");
        assert_eq!(is_rewritten(&kernel, POINTER), is_harmless);
    }
}

#[test]
fn a_constant_without_a_symbol_is_not_taken_for_the_function_after_it() {
    let kernel = format!("{}\n s_call_i64 s[30:31], .Lf\n {END}", load_through_pointer());
    for (word, is_harmless) in [("0xbf850001", false), ("0x3f800000", true)] {
        let rest =
            format!(".Lpool: .long {word}\n .Lf: {SITE}\n s_set_pc_i64 s[30:31]\n {POINTER}");
        assert_eq!(is_rewritten(&kernel, &rest), is_harmless);
    }
}

#[test]
fn data_at_the_end_of_a_kernel_stays_where_a_table_of_distances_may_find_it() {
    let kernel = format!(
        "{}\n s_and_b32 s8, s2, 4\n s_load_b32 s22, s[20:21], s8\n s_wait_kmcnt 0
         s_ashr_i32 s23, s22, 31\n s_add_nc_u64 s[20:21], s[20:21], s[22:23]
         s_load_b32 s4, s[20:21], 0\n s_wait_kmcnt 0\n v_mov_b32 v8, s4\n {SITE}\n {END}
         .La: .long 0x111\n .Lb: .long 0x222",
        address(".Ltable")
    );
    assert!(is_rewritten(&kernel, ".rodata\n.Ltable: .long .La-.Ltable, .Lb-.Ltable"));
}

#[test]
fn an_entry_of_a_table_that_no_jump_takes_causes_no_refusal() {
    let kernel = format!(
        "{}\n s_load_b64 s[20:21], s[20:21], 0\n s_wait_kmcnt 0\n s_set_pc_i64 s[20:21]
         .Lother: {SITE}\n .Ltaken: {SITE}\n {END}\n .p2align 3\n .Ltable: .quad .Ltaken, .Lother",
        address(".Ltable")
    );
    assert!(is_rewritten(&kernel, ""));
}

#[test]
fn what_is_added_to_a_relocated_operand_still_finds_its_constant() {
    // `s_mov_b64 s[20:21], k@abs64`.
    let kernel = format!(
        "{SITE}\n .long 0xbe9401fe\n .quad k\n s_add_nc_u64 s[20:21], s[20:21], .Lconstant-k
         s_load_b32 s4, s[20:21], 0\n s_wait_kmcnt 0\n v_mov_b32 v8, s4\n {END}\n .Lconstant: .long 77"
    );
    assert!(is_rewritten(&kernel, ""));
}

#[test]
fn a_site_that_data_hides_from_the_scan_of_an_opaque_function_is_refused() {
    let kernel = |hidden: &str| {
        format!(
            "s_and_b32 s8, s2, 4\n s_get_pc_i64 s[20:21]\n .Lfrom: s_add_co_i32 s8, s8, .Lto-.Lfrom
             s_add_co_u32 s20, s20, s8\n s_add_co_ci_u32 s21, s21, 0\n s_set_pc_i64 s[20:21]
             .long 0x3e0000ff\n .Lto: {hidden}\n {SITE}\n {END}"
        )
    };
    assert!(!is_rewritten(&kernel("s_clause 1"), ""));
    assert!(is_rewritten(&kernel("v_not_b32 v8, v8"), ""));
}

#[test]
fn floats_that_read_as_a_site_and_an_end_are_not_taken_for_a_case() {
    let (call, callee) = callee("s_set_pc_i64 s[30:31]");
    let call = call.replace("s_swap", &format!("{}\n s_swap", through_memory(28)));
    let kernel = format!(
        "{}\n s_and_b32 s8, s2, 8\n s_load_b64 s[20:21], s[20:21], s8\n s_wait_kmcnt 0
         s_load_b32 s4, s[20:21], 0\n s_wait_kmcnt 0\n v_mov_b32 v8, s4\n {call}\n {END}
         .La: .long 0xbf850001, 0xbfb00000\n .Lb: .long 0xbf850002, 0xbfb00000",
        address(".Ltable")
    );
    assert!(!is_rewritten(&kernel, &(callee + ".data\n.Ltable: .quad .La, .Lb")));
}

#[test]
fn words_just_before_a_function_stay_with_its_address() {
    let kernel = format!(
        "{}\n s_and_b32 s8, s2, 8\n s_load_b64 s[20:21], s[20:21], s8\n s_wait_kmcnt 0
         s_load_b32 s4, s[20:21], -4\n s_wait_kmcnt 0\n v_mov_b32 v8, s4
         s_swap_pc_i64 s[30:31], s[20:21]\n {END}",
        address(".Ltable")
    );
    let callee = callee(&format!("{SITE}\n s_set_pc_i64 s[30:31]")).1;
    let rest = format!(
        ".long 0x7e000000\n{callee}.type g,@function\ng: s_set_pc_i64 s[30:31]\n.data\n.Ltable: .quad f, f"
    );
    assert!(is_rewritten(&kernel, &rest));
}

/// Stores the word that a pair points at.
pub fn store_from(pair: &str) -> String {
    format!(
        "s_load_b32 s4, {pair}, 0\n s_wait_kmcnt 0\n v_mov_b32 v8, s4\n global_store_b32 v3, v8, s[0:1]"
    )
}

#[test]
fn the_constant_that_a_call_passes_over_is_not_taken_for_code() {
    let over = format!("{SITE}\n s_call_i64 s[22:23], .Lover\n .long 0xbf850001\n .Lover:");
    let load = store_from("s[22:23]");
    let (call, callee) = callee(&format!("{load}\n s_set_pc_i64 s[30:31]"));
    assert!(is_rewritten(&format!("{over}\n {call}\n s_endpgm"), &callee));
    assert!(!is_rewritten(&format!("{over}\n {}\n {load}\n s_endpgm", through_memory(22)), ""));
}

#[test]
fn a_callee_that_never_returns_may_read_what_follows_its_call() {
    let (call, callee) = callee(&format!("{}\n s_endpgm", store_from("s[30:31]")));
    assert!(is_rewritten(&format!("{SITE}\n {call}\n .long 0xbf850001"), &callee));
}

#[test]
fn constants_inside_a_kernel_stay_whatever_the_layout_of_their_table() {
    let kernel = format!(
        "{SITE}\n {}\n s_and_b32 s8, s2, 8\n s_add_co_u32 s8, s8, 8\n s_load_b64 s[22:23], s[20:21], s8
         s_wait_kmcnt 0\n s_add_nc_u64 s[22:23], s[22:23], s[20:21]\n {}\n s_branch .Lend
         .La: .long 1\n .Lb: .long 2\n .Lend: s_endpgm",
        address(".Ltable"),
        store_from("s[22:23]")
    );
    let table = ".rodata\n.Ltable: .quad 0, .La-.Ltable, .Lb-.Ltable";
    let large = format!(".type f,@function\nf: {}s_endpgm\n", "v_nop\n".repeat(17_000));
    assert!(is_rewritten(&kernel, table));
    assert!(is_rewritten(&kernel, &(large + table)));
    let long = kernel.replace(".Lend:", &format!(".Lend: {}", "v_nop\n".repeat(17_000)));
    assert!(is_rewritten(&long, table));
}

#[test]
fn code_that_is_read_and_then_handed_on_still_runs() {
    let (call, callee) = callee(
        "s_add_nc_u64 s[20:21], s[20:21], 4\n s_swap_pc_i64 s[26:27], s[20:21]\n s_set_pc_i64 s[30:31]",
    );
    let kernel = format!(
        "{}\n {}\n {call}\n {END}\n .Lheader: .long 1\n {SITE}\n s_set_pc_i64 s[26:27]",
        address(".Lheader"),
        store_from("s[20:21]")
    );
    assert!(is_rewritten(&kernel, &callee));
}

#[test]
fn indexed_constants_are_not_patched_where_execution_only_seems_to_fall_into_them() {
    let kernel = format!(
        "{}\n s_and_b32 s8, s2, 4\n s_load_b32 s4, s[20:21], s8\n s_wait_kmcnt 0\n v_mov_b32 v8, s4
         s_cbranch_execnz .Lpast\n .Lconstants: .long 0xbf850001, 0xbf850002\n .Lpast: {END}",
        address(".Lconstants")
    );
    assert!(!is_rewritten(&kernel, ""));
}

#[test]
fn a_call_of_the_next_instruction_gives_a_callee_its_base() {
    let load =
        format!("s_add_nc_u64 s[22:23], s[22:23], .Lconstant-.Lbase\n {}", store_from("s[22:23]"));
    let (call, callee) = callee(&format!("{load}\n s_set_pc_i64 s[30:31]"));
    let kernel = format!(
        "s_call_i64 s[22:23], .Lbase\n .Lbase: {SITE}\n {call}\n s_endpgm\n .Lconstant: .long 1"
    );
    assert!(is_rewritten(&kernel, &callee));
}

#[test]
fn a_constant_after_two_opposite_branches_is_kept_if_its_address_is_saved() {
    let kernel = format!(
        "{}\n {}\n {}\n s_cbranch_scc0 .Lpast\n s_cbranch_scc1 .Lpast
         .Lconstant: .long 0xbf850001\n .Lpast: s_endpgm",
        address(".Lconstant"),
        through_memory(20),
        store_from("s[20:21]")
    );
    assert!(!is_rewritten(&kernel, ""));
}

#[test]
fn a_function_plus_an_index_stays_true_when_it_is_passed_on() {
    let (call, thunk) = callee("s_set_pc_i64 s[20:21]");
    let steps = format!("{SITE}\n v_add_nc_u32 v8, 0x1234, v8\n").repeat(2);
    let rest =
        format!("{thunk}\n.p2align 5\n.type steps,@function\nsteps: {steps} s_set_pc_i64 s[30:31]");
    for index in
        ["s_add_co_u32 s20, s20, s8\n s_add_co_ci_u32 s21, s21, 0", "s_or_b32 s20, s20, s8"]
    {
        let kernel =
            format!("{}\n s_and_b32 s8, s2, 16\n {index}\n {call}\n {END}", address("steps"));
        assert!(is_rewritten(&kernel, &rest));
    }
}

#[test]
fn indexed_constants_that_read_as_padding_stay() {
    let function = format!(".type f,@function\nf: {SITE}\n s_set_pc_i64 s[30:31]");
    for constants in [
        ".size f, .-f\n.Lconstants: .long 0, 0, 0, 0, 1",
        ".size f, .-f\n.Lconstants: s_nop 0\n s_nop 0\n.p2align 8\n.type g,@function\ng: s_endpgm",
        ".size f, .-f\n.Lconstants: .long 0xbf800000, 0xbf800000, 1",
        ".size f, .-f\n.Lconstants: .long 0, 0, 0, 0, 0, 0, 0, 0",
        &format!(".Lconstants: {}.size f, .-f", "s_nop 0\n".repeat(16)),
    ] {
        assert!(is_rewritten(
            &format!("{INDEXED_LOAD}\n {END}"),
            &format!("{function}\n{constants}")
        ));
    }
}

#[test]
fn a_table_under_a_symbol_without_a_type_is_not_patched() {
    let load = "s_and_b32 s8, s2, 4\n s_load_b32 s4, s[20:21], s8\n s_wait_kmcnt 0";
    let kernel = format!("{}\n {load}\n v_mov_b32 v8, s4\n {END}", address("table"));
    // The first reads as a clause, and the second as a trap or a branch.
    for second in ["0", "0xbfa00000"] {
        let table = format!(".globl table\n.protected table\ntable: .long 0xbf850001, {second}, 1");
        assert!(!is_rewritten(&kernel, &table));
    }
}

#[test]
fn the_cases_of_a_switch_may_run_on() {
    for end_of_first in ["s_branch .Ljoin", ""] {
        let kernel = format!(
            "{}\n s_and_b32 s8, s2, 8\n s_load_b64 s[22:23], s[20:21], s8\n s_wait_kmcnt 0
             s_set_pc_i64 s[22:23]\n .Lfirst: {SITE}\n v_not_b32 v8, v8\n {end_of_first}
             .Lsecond: {SITE}\n .Ljoin: {END}",
            address(".Ltable")
        );
        assert!(is_rewritten(&kernel, ".data\n.Ltable: .quad .Lfirst, .Lsecond"));
    }
}

#[test]
fn constants_among_the_cases_of_a_switch_are_not_taken_for_one() {
    let (wait, load) = ("s_wait_kmcnt 0", store_from("s[26:27]"));
    let [indexed, exact] =
        ["s8 offset:8", "8"].map(|at| format!("s_load_b64 s[26:27], s[20:21], {at}\n {wait}"));
    let saved = format!("{exact}\n {}", through_memory(26));
    for (before, after) in [(&*indexed, ""), ("", &*indexed), (&*saved, "")] {
        let kernel = format!(
            "{}\n s_and_b32 s8, s2, 16\n s_load_b64 s[22:23], s[20:21], s8\n {wait}\n {before}
             s_set_pc_i64 s[22:23]\n .Lcase: {SITE}\n s_branch .Ljoin
             .Lconstant: .long 0xbf850001\n .Ljoin: {after}\n {load}\n s_endpgm",
            address(".Ltable")
        );
        let table = ".data\n.Ltable: .quad .Lcase, .Lconstant, .Lcase, .Lconstant";
        assert!(!is_rewritten(&kernel, table));
    }
}

#[test]
fn a_callee_finds_the_constant_after_its_end() {
    let call = format!("{}\n s_swap_pc_i64 s[30:31], s[20:21]\n s_endpgm", address("f"));
    let load = store_from("s[20:21]").replacen(", 0\n", ", .Lconstant-f\n", 1);
    let rest = format!(
        ".type f,@function\nf: {SITE}\n {load}\n s_set_pc_i64 s[30:31]\n.size f, .-f
         .Lconstant: .long 0x3f800000\n.p2align 8\n.type g,@function\ng: s_set_pc_i64 s[30:31]"
    );
    assert!(is_rewritten(&call, &rest));
}
