//! Offsets that are added to an address where the analysis cannot see it, or cannot follow it.

use gfxpatch_testkit::{address_of, function, kernel};

use crate::pointers::{
    END, INDEXED_LOAD, SITE, address, callee, is_rewritten, store_from, through_memory,
};
use crate::support::{gfx1250, patch};

/// A function that takes its section past 64 KiB.
fn large() -> String {
    let body = "v_not_b32 v8, v8\n".repeat(17_000);
    format!(".p2align 8\n.type large,@function\nlarge: {body} s_set_pc_i64 s[30:31]\n")
}

/// A function with a second entry 32 bytes in. `first` takes 4 bytes.
fn two_entries(first: &str) -> String {
    let step = format!("{SITE}\n v_add_nc_u32 v8, 0x1234, v8\n");
    format!(
        ".p2align 6\n.type steps,@function\nsteps: {first}\n {step} {} {step} s_set_pc_i64 s[30:31]\n",
        "v_not_b32 v8, v8\n".repeat(3)
    )
}

const OPENING_WAIT: &str = "s_wait_loadcnt_dscnt 0";

#[test]
fn any_arithmetic_may_index_a_function_in_a_large_section() {
    let (call, thunk) = callee("s_set_pc_i64 s[20:21]");
    let rest = format!("{thunk}{}{}", two_entries(OPENING_WAIT), large());
    for index in [
        "s_or_b32 s20, s20, 32",
        "s_add_co_i32 s20, s20, 32",
        "s_lshr_b64 s[22:23], s[20:21], 5\n s_or_b32 s22, s22, 1\n s_lshl_b32 s20, s22, 5",
        "v_lshl_add_u64 v[4:5], 4, 3, s[20:21]
         v_readfirstlane_b32 s20, v4\n v_readfirstlane_b32 s21, v5",
    ] {
        assert!(is_rewritten(&format!("{}\n {index}\n {call}\n {END}", address("steps")), &rest));
    }
}

#[test]
fn a_constant_may_be_added_to_a_pointer_that_a_relocation_stores() {
    let (call, thunk) = callee("s_set_pc_i64 s[20:21]");
    let kernel = format!(
        "{}\n s_load_b64 s[20:21], s[20:21], 0\n s_wait_kmcnt 0
         s_add_nc_u64 s[20:21], s[20:21], 32\n {call}\n {END}",
        address(".Lpointer")
    );
    let rest = format!("{thunk}{}.data\n.Lpointer: .quad steps", two_entries(OPENING_WAIT));
    assert!(is_rewritten(&kernel, &rest));
}

#[test]
fn anything_may_be_added_to_a_pointer_to_a_hand_written_function() {
    let (call, thunk) = callee("s_set_pc_i64 s[20:21]");
    let indexed = "s_and_b32 s8, s2, 8\n s_load_b64 s[20:21], s[20:21], s8\n s_wait_kmcnt 0";
    let in_vectors = "v_mov_b64 v[4:5], s[20:21]\n v_add_nc_u64 v[4:5], 32, v[4:5]
        v_readfirstlane_b32 s20, v4\n v_readfirstlane_b32 s21, v5\n s_swap_pc_i64 s[30:31], s[20:21]";
    for pointer in [
        format!("{}\n {indexed}", address(".Ltable")),
        format!("{}\n {}", address("steps"), through_memory(20)),
    ] {
        for jump in [&format!("s_add_co_i32 s20, s20, 32\n {call}"), in_vectors] {
            for more in [String::new(), large()] {
                let table = ".data\n.Ltable: .quad steps, steps";
                let rest = format!("{thunk}{}{more}{table}", two_entries("v_nop"));
                assert!(is_rewritten(&format!("{pointer}\n {jump}\n {END}"), &rest));
            }
        }
    }
}

#[test]
fn a_table_may_hold_keys_beside_its_distances() {
    let (call, thunk) = callee("s_set_pc_i64 s[20:21]");
    let entries = "7, steps+4-.Ltable, 9, steps+32-.Ltable";
    let rest = format!("{thunk}{}.rodata\n.Ltable: .long {entries}", two_entries(OPENING_WAIT));
    for load in ["s_load_b32 s23, s[20:21], s8 offset:4", "s_load_b64 s[22:23], s[20:21], s8"] {
        let kernel = format!(
            "{}\n s_and_b32 s8, s2, 8\n s_or_b32 s8, s8, 8\n {load}\n s_wait_kmcnt 0
             s_ashr_i32 s24, s23, 31\n s_add_co_u32 s20, s20, s23\n s_add_co_ci_u32 s21, s21, s24
             {call}\n {END}",
            address(".Ltable")
        );
        assert!(is_rewritten(&kernel, &rest));
    }
}

#[test]
fn indexed_constants_that_read_as_alignment_stay_in_a_large_section() {
    let function = format!(".p2align 8\n.type f,@function\nf: {SITE}\n s_set_pc_i64 s[30:31]");
    let rest = format!("{function}\n.size f, .-f\n.Lconstants: s_nop 0\n s_nop 0\n{}", large());
    assert!(is_rewritten(&format!("{INDEXED_LOAD}\n {END}"), &rest));
}

#[test]
fn a_helper_may_read_a_table_of_any_layout() {
    let lookup = "s_load_b32 s22, s[20:21], s8 offset:68\n s_wait_kmcnt 0\n s_mov_b32 s23, 0
        s_add_nc_u64 s[20:21], s[20:21], s[22:23]";
    let header = "0, ".repeat(16);
    let table = format!(".rodata\n.Ltable: .long {header}1, .Lfirst-.Ltable, 2, .Lsecond-.Ltable");
    let jump = "s_set_pc_i64 s[20:21]";
    for (in_helper, in_kernel) in [("s_set_pc_i64 s[30:31]", jump), (jump, "")] {
        let (call, helper) = callee(&format!("{OPENING_WAIT}\n {lookup}\n {in_helper}"));
        let kernel = format!(
            "{SITE}\n s_bitcmp1_b32 s3, 1\n s_cbranch_scc1 .Lfirst\n {}\n s_and_b32 s8, s2, 8
             {call}\n {in_kernel}\n .Lfirst: {SITE}\n v_not_b32 v8, v8\n .Lsecond: {SITE}\n {END}",
            address(".Ltable")
        );
        let other = ".p2align 8\n.type other,@function\nother: s_endpgm\n";
        assert!(is_rewritten(&kernel, &format!("{helper}{other}{}{table}", large())));
    }
}

#[test]
fn a_distance_in_data_may_lead_to_constants_that_read_as_padding() {
    let kernel = format!(
        "{SITE}\n {}\n s_load_b64 s[22:23], s[20:21], 0\n s_wait_kmcnt 0
         s_add_nc_u64 s[20:21], s[20:21], s[22:23]\n s_load_b64 s[4:5], s[20:21], 0
         s_wait_kmcnt 0\n v_mov_b32 v8, s4\n v_xor_b32 v8, s5, v8\n {END}",
        address(".Ltable")
    );
    for constants in ["0, 0", "0xbf800000, 0xbf800000", "0xbf800000, 0x3f000000"] {
        let table = ".rodata\n.p2align 3\n.Ltable: .quad .Lconstants-.Ltable";
        let rest = format!(".Lconstants: .long {constants}\n{}{table}", large());
        assert!(is_rewritten(&kernel, &rest));
    }
}

#[test]
fn a_compiled_function_still_moves_if_its_address_is_split_or_tagged() {
    for change in [
        "s_mov_b32 s8, 32\n s_lshr_b64 s[22:23], s[20:21], s8",
        "s_or_b32 s20, s20, 1",
        "s_mov_b64 s[8:9], 1\n s_or_b64 s[20:21], s[20:21], s[8:9]",
    ] {
        let call = "s_swap_pc_i64 s[30:31], s[0:1]\n s_endpgm";
        let object = gfx1250()
            .with(kernel("k", format!("{}\n {change}\n {call}", address_of(20, "f"))))
            .with(function("f", format!("{OPENING_WAIT}\n {SITE}\n s_set_pc_i64 s[30:31]")));
        assert_eq!(patch(&object.build()).report.trampolines, 0, "{change}");
    }
}

#[test]
fn constants_stay_at_their_distance_from_a_function_whose_address_was_saved() {
    let (body, back) = (format!("{SITE}\n {SITE}"), "s_set_pc_i64 s[30:31]");
    for word in ["0xbf800000", "0", "0x3f000000"] {
        let constant = format!(".Lconstant: .long {word}");
        let skipped = format!("s_branch .Lpast\n {constant}\n .Lpast:");
        let places = [
            (String::new(), format!("{skipped} {body}\n {back}"), String::new()),
            (String::new(), format!("{body}\n {back}\n {constant}"), String::new()),
            (String::new(), format!("{body}\n {back}"), constant.clone()),
            (constant.clone(), format!("{body}\n {back}"), String::new()),
        ];
        for (before, inside, after) in places {
            let sum = "s_add_nc_u64 s[20:21], s[20:21], .Lconstant-g";
            let load = format!("{sum}\n {}", store_from("s[20:21]"));
            let kernel =
                format!("{SITE}\n {}\n {}\n {load}\n s_endpgm", address("g"), through_memory(20));
            let g = format!(".type g,@function\ng: {inside}\n.size g, .-g");
            assert!(is_rewritten(&kernel, &format!("{before}\n{g}\n{after}\n{}", large())));
        }
    }
}

#[test]
fn a_kernel_whose_address_is_in_a_table_stays_with_its_constants() {
    let load = store_from("s[20:21]").replacen(", 0\n", ", .Lconstant-k\n", 1);
    let kernel = format!(
        "{}{}\n s_and_b32 s8, s2, 8\n s_load_b64 s[20:21], s[20:21], s8\n s_wait_kmcnt 0\n {load}
         s_endpgm",
        format!("{SITE}\n").repeat(20),
        address(".Ltable")
    );
    for word in ["0xbf800000", "0x3f000000"] {
        assert!(is_rewritten(
            &kernel,
            &format!(".Lconstant: .long {word}\n.data\n.Ltable: .quad k, k")
        ));
    }
}

#[test]
fn the_address_of_one_pool_of_constants_may_lead_to_another() {
    let sum = "s_add_nc_u64 s[20:21], s[20:21], .Lsecond-.Lfirst";
    let kernel = format!(
        "{}\n {}\n {sum}\n {}\n s_endpgm\n .Lfirst: .long 1",
        address(".Lfirst"),
        through_memory(20),
        store_from("s[20:21]")
    );
    let pool = "s_branch .Lpast\n .Lsecond: .long 0x3f000000\n .Lpast:";
    let other = format!(".type g,@function\ng: {SITE}\n {pool}\n s_set_pc_i64 s[30:31]\n");
    assert!(is_rewritten(&kernel, &(other + &large())));
}

#[test]
fn a_large_hand_written_function_keeps_its_entries_and_those_of_others() {
    let (call, thunk) = callee("s_set_pc_i64 s[20:21]");
    let steps = two_entries("v_nop");
    let body = "v_not_b32 v8, v8\n".repeat(17_000);
    let saved = through_memory(20);
    for rest in [steps.replace("s_set_pc", &(body + "s_set_pc")), steps + &large()] {
        let other = if rest.contains("large:") { "large" } else { "steps" };
        let rest = format!("{thunk}{rest}.data\n.Lpointer: .quad {other}");
        for index in
            [format!("s_or_b32 s20, s20, 32\n {saved}"), format!("{saved}\n s_or_b32 s20, s20, 32")]
        {
            assert!(is_rewritten(
                &format!("{}\n {index}\n {call}\n {END}", address("steps")),
                &rest
            ));
        }
    }
}

#[test]
fn a_table_of_labels_that_nothing_reads_makes_no_data_of_them() {
    let kernel =
        format!("s_cmp_eq_u32 s2, 0\n s_cbranch_scc0 .Lend\n .Lcase: {SITE}\n .Lend: {END}");
    assert!(is_rewritten(&kernel, ".data\n.Ltable: .quad .Lcase, .Lend"));
}

#[test]
fn a_callee_may_load_through_a_return_address_that_it_has_saved() {
    let (saved, back) = (through_memory(30), "s_set_pc_i64 s[30:31]");
    let load = store_from("s[30:31]");
    let (call, _) = callee("");
    for first in ["", OPENING_WAIT] {
        let far = load.replacen(", 0\n", ", 12\n", 1);
        let (_, far) = callee(&format!("{first}\n {saved}\n {far}\n {back}"));
        assert!(is_rewritten(&format!("{call}\n {SITE}\n s_endpgm\n .long 0x40200000"), &far));
    }

    let skips = format!("{saved}\n {load}\n s_add_nc_u64 s[30:31], s[30:31], 4\n {back}");
    let rest = format!(".long 0xbf850001\n {END}");
    assert!(!is_rewritten(&format!("{call}\n {rest}"), &callee(&skips).1));
    assert!(!is_rewritten(&format!("s_call_i64 s[30:31], .Lsub\n {rest}\n .Lsub: {skips}"), ""));
}

/// More kernels, each of which grows and is launched too.
fn kernels(names: &[&str]) -> String {
    let body = format!("{SITE}\n").repeat(20);
    let one = |name| {
        format!(
            ".text\n.globl {name}\n.p2align 8\n.type {name},@function\n{name}: {body} {END}
             .size {name}, .-{name}\n.rodata\n.p2align 6\n.amdhsa_kernel {name}
             .amdhsa_next_free_vgpr 16\n.amdhsa_next_free_sgpr 64\n.end_amdhsa_kernel\n.text\n"
        )
    };
    names.iter().map(one).collect()
}

#[test]
fn a_constant_that_seems_to_run_on_into_a_kernel_does_not_move_with_it() {
    let sum = "s_add_nc_u64 s[20:21], s[20:21], .Lconstant-.Lbase";
    let (saved, load) = (through_memory(20), store_from("s[20:21]"));
    let kernel = format!("s_get_pc_i64 s[20:21]\n .Lbase: {saved}\n {sum}\n {load}\n s_endpgm");
    assert!(is_rewritten(&kernel, &format!(".Lconstant: .long 0x3f001234\n{}", kernels(&["z"]))));
}

#[test]
fn an_index_may_lead_from_one_kernel_to_the_next() {
    let jump = "s_and_b32 s8, s2, 256\n s_or_b32 s8, s8, 256\n s_add_co_u32 s20, s20, s8
        s_add_co_ci_u32 s21, s21, 0\n s_set_pc_i64 s[20:21]";
    for saved in [String::new(), through_memory(20)] {
        let kernel = format!("{}\n {saved}\n {jump}", address("first"));
        assert!(is_rewritten(&kernel, &(large() + &kernels(&["first", "second"]))));
    }
}

#[test]
fn a_hand_written_callee_may_add_to_an_address_that_its_caller_holds() {
    let adds =
        |pair: &str, by| format!("s_add_nc_u64 {pair}, {pair}, {by}\n s_set_pc_i64 s[30:31]");
    let (call, helper) = callee(&adds("s[20:21]", 32));
    let kernel =
        format!("{}\n {call}\n s_swap_pc_i64 s[30:31], s[20:21]\n {END}", address("steps"));
    assert!(is_rewritten(&kernel, &(helper + &two_entries("v_nop"))));

    let (call_inner, call_outer) = (call.replace("f@", "inner@"), call);
    for first in ["", OPENING_WAIT] {
        let outer = callee(&format!(
            "{first}\n s_mov_b64 s[34:35], s[30:31]\n {call_inner}\n s_set_pc_i64 s[34:35]"
        ));
        let inner = format!(".type inner,@function\ninner: {first}\n {}", adds("s[34:35]", 12));
        let kernel = format!("{call_outer}\n {SITE}\n v_not_b32 v8, v8\n {END}");
        assert!(is_rewritten(&kernel, &(outer.1 + &inner)));
    }
}

#[test]
fn a_jump_to_a_sum_in_vgprs_may_land_in_any_function() {
    for sum in ["v_add_nc_u32 v4, 32, v4", "v_lshl_add_u64 v[4:5], 4, 3, v[4:5]"] {
        let kernel = format!(
            "{}\n {}\n {sum}\n v_readfirstlane_b32 s20, v4\n s_swap_pc_i64 s[30:31], s[20:21]\n {END}",
            address("steps"),
            through_memory(20)
        );
        assert!(is_rewritten(&kernel, &two_entries(OPENING_WAIT)));
    }
}

#[test]
fn any_callee_may_add_to_the_return_address_of_its_caller() {
    let (call, _) = callee("");
    let call_of = |name: &str| call.replace("f@", &format!("{name}@"));
    let (add, back) = ("s_add_nc_u64 s[34:35], s[34:35], 12", "s_set_pc_i64 s[30:31]");
    let (park, fetch) = (
        "v_writelane_b32 v14, s34, 0\n v_writelane_b32 v14, s35, 1",
        "v_readlane_b32 s34, v14, 0\n v_readlane_b32 s35, v14, 1",
    );
    let deeper = format!(
        "s_mov_b64 s[36:37], s[30:31]\n {}\n s_set_pc_i64 s[36:37]
         .type deepest,@function\ndeepest: {OPENING_WAIT}\n {add}\n {back}",
        call_of("deepest")
    );
    for (before, inner, after) in [
        ("", format!("s_branch .Ladd\n s_mov_b64 s[34:35], 0\n .Ladd: {add}\n {back}"), ""),
        ("", deeper, ""),
        ("", format!("{park}\n {fetch}\n {add}\n {back}"), ""),
        (
            &format!("{park}\n s_mov_b64 s[34:35], 0"),
            format!("{fetch}\n {add}\n {park}\n {back}"),
            fetch,
        ),
    ] {
        let (_, outer) = callee(&format!(
            "s_mov_b64 s[34:35], s[30:31]\n {before}\n {}\n {after}\n s_set_pc_i64 s[34:35]",
            call_of("inner")
        ));
        let rest = format!("{outer}.type inner,@function\ninner: {OPENING_WAIT}\n {inner}");
        assert!(is_rewritten(&format!("{call}\n {SITE}\n v_not_b32 v8, v8\n {END}"), &rest));
    }
}

#[test]
fn an_address_that_is_the_base_of_another_may_be_returned_too() {
    let (call, _) = callee("");
    let rest = format!(
        "f: {OPENING_WAIT}\n {}\n s_cmp_eq_u32 s3, 0\n s_cbranch_scc1 .Lback
         s_add_nc_u64 s[20:21], s[20:21], .Lsecond-.Lfirst\n .Lback: s_set_pc_i64 s[30:31]
         .Lfirst: {SITE}\n v_not_b32 v8, v8\n .Lsecond: {SITE}\n s_set_pc_i64 s[30:31]",
        address(".Lfirst")
    );
    assert!(!is_rewritten(&format!("{call}\n s_swap_pc_i64 s[30:31], s[20:21]\n {END}"), &rest));
}

#[test]
fn constants_that_a_local_function_returns_are_no_code_for_what_follows_them() {
    let (call, _) = callee("");
    let rest = format!(
        "f: {}\n s_set_pc_i64 s[30:31]\n .Lconstants: {SITE}\n v_nop\n s_set_pc_i64 s[30:31]",
        address(".Lconstants")
    );
    assert!(!is_rewritten(&format!("{call}\n {}\n s_endpgm", store_from("s[20:21]")), &rest));
}

#[test]
fn the_last_case_of_a_switch_with_distances_may_run_on_into_the_join() {
    let wide = "v_add3_u32 v8, 0x1234, v8, v2";
    let kernel = format!(
        "{}\n s_and_b32 s8, s2, 4\n s_load_b32 s22, s[20:21], s8\n s_wait_kmcnt 0
         s_ashr_i32 s23, s22, 31\n s_add_nc_u64 s[20:21], s[20:21], s[22:23]\n s_set_pc_i64 s[20:21]
         .Lfirst: {SITE}\n s_branch .Ljoin\n .Llast: {wide}\n {SITE}\n .Ljoin: {END}",
        address(".Ltable")
    );
    let table = ".rodata\n.p2align 3\n.Ltable: .long .Lfirst-.Ltable, .Llast-.Ltable";
    assert!(is_rewritten(&kernel, table));
}
