//! The hazards of wave64 on gfx11, at their bounds and over branches.

use crate::{cured, findings, kernel, kinds};

/// `A` and `B` write the two sources, `E` changes EXEC, `.` is unrelated vector work, and braces
/// can be skipped.
fn has_partial_forwarding(sequence: &str) -> bool {
    let lines = sequence.chars().map(|letter| match letter {
        'A' => "v_mov_b32 v0, 0",
        'B' => "v_mov_b32 v1, 0",
        'E' => "s_or_b64 exec, exec, s[2:3]",
        '.' => "v_mov_b32 v9, 0",
        's' => "s_mov_b32 s4, 0",
        'm' => "ds_store_b32 v8, v8",
        'w' => "s_waitcnt_depctr depctr_va_vdst(0)",
        '{' => "s_cbranch_execz join",
        '|' => "s_branch end\n join:",
        '}' if sequence.contains('|') => "end:",
        _ => "join:",
    });
    let text = format!("; wave64\n{}\n v_add_f32 v2, v0, v1", Vec::from_iter(lines).join("\n"));
    let object = kernel("gfx1151", &text);
    cured(&object);
    kinds(&object) == ["partial-forwarding"]
}

#[test]
fn partial_forwarding_has_two_bounds() {
    for sequence in ["AEB", "BEA", "A..EB", "A.E.B", "AE..B....", "AsssEsssBsss", "AEBE"] {
        assert!(has_partial_forwarding(sequence), "{sequence}");
    }
    for sequence in ["A...EB", "A..E.B", "AEB.....", "EAB", "ABE", "AEAB", "AmEB", "AwEB", "AEBm"] {
        assert!(!has_partial_forwarding(sequence), "{sequence}");
    }
}

#[test]
fn partial_forwarding_needs_all_its_parts_on_one_path() {
    assert!(has_partial_forwarding("A{...}EB"));
    assert!(has_partial_forwarding("A{m|E}B"));
    assert!(!has_partial_forwarding("{A|E}B"));
    assert!(!has_partial_forwarding("{AE...B|EB}"));
}

#[test]
fn a_rewritten_mask_is_found_across_a_loop_and_once() {
    let text = "; wave64
        top:
        s_mov_b64 s[2:3], -1
        s_mov_b64 s[2:3], 0
        v_cndmask_b32 v0, v1, v2, s[2:3]
        s_cbranch_scc0 top";
    let object = kernel("gfx1100", text);
    let [found] = &findings(&object)[..] else { panic!("one wait cures both halves") };
    assert_eq!(found.kind, "mask-write");
    cured(&object);
}

#[test]
fn a_long_jump_may_take_a_pair_that_was_a_mask() {
    let masks: String = (0..52)
        .map(|pair| format!("v_cndmask_b32 v3, v3, v4, s[{}:{}]\n", 2 * pair, 2 * pair + 1))
        .collect();
    let text = format!(
        "; wave64\n {masks} s_cbranch_execz out
        .rept 10000\n ds_load_b32 v1, v0\n v_not_b32 v0, v1\n .endr\n out:"
    );
    cured(&kernel("gfx1100", &text));
}
