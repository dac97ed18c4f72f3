//! What instructions read and write. A wrong `Write` would let the rewriter take a live register.

use gfxpatch::isa::{Access, Flow};

use crate::{assemble, instruction_sets};

/// Each register as `name:access`, then `@bank` if it has a bank slot.
fn registers(line: &str) -> String {
    let (instruction, mut items) = (assemble(line), Vec::new());
    instruction.for_each_register(|register, access, bank| {
        let mut name = Vec::new();
        instruction.isa().registers.print(register, &mut name);
        let bank = bank.map(|bank| format!("@{bank}")).unwrap_or_default();
        items.push(format!(
            "{}:{}{bank}",
            String::from_utf8_lossy(&name),
            &format!("{access:?}")[..1]
        ));
    });
    items.join(" ")
}

#[test]
fn registers_are_reported_with_their_access_and_bank() {
    for (line, expected) in [
        ("s_add_co_ci_u32 s0, s1, 5", "s0:W s1:R scc:M"),
        ("s_mov_b32 null, src_scc", "scc:R"),
        ("s_and_saveexec_b32 s0, s1", "s0:W s1:R scc:W exec_lo:M"),
        ("s_cbranch_vccz 1", "vcc_lo:R"),
        ("v_fmac_f32 v0, s1, v2", "v0:M@3 s1:R v2:R@1 exec_lo:R"),
        ("v_fmamk_f32 v0, v1, 0x1234, v2", "v0:W@3 v1:R@0 v2:R@2 exec_lo:R"),
        (
            "v_add_co_ci_u32 v0, vcc_lo, v1, v2, vcc_lo",
            "v0:W@3 vcc_lo:W v1:R@0 v2:R@1 vcc_lo:R exec_lo:R",
        ),
        ("v_mov_b16 v0.h, v1.l", "v0.h:M@3 v1.l:R@0 exec_lo:R"),
        ("v_mov_b32 v0, v1 row_shl:1", "v0:M@3 v1:R@0 exec_lo:R"),
        (
            "v_dual_mov_b32 v0, v4 :: v_dual_cndmask_b32 v1, v5, v6",
            "v0:W@3 v4:R@0 v1:W@3 v5:R@0 v6:R@1 vcc_lo:R exec_lo:R",
        ),
        ("ds_store_2addr_b32 v0, v1, v2", "v0:R@0 v1:R@1 v2:R@2 exec_lo:R"),
        ("ds_load_addtid_b32 v0", "v0:W@3 exec_lo:R m0:R"),
        ("global_load_async_to_lds_b32 v0, v[2:3], off", "v0:R@3 v[2:3]:R@0 exec_lo:R"),
        ("buffer_atomic_add_u32 v0, off, s[0:3], null", "v0:R@3 s[0:3]:R exec_lo:R"),
        (
            "buffer_atomic_add_u32 v0, off, s[0:3], null th:TH_ATOMIC_RETURN",
            "v0:M@3 s[0:3]:R exec_lo:R",
        ),
    ] {
        assert_eq!(registers(line), expected, "{line}");
    }
}

#[test]
fn partial_and_conditional_writes_keep_the_old_value_on_every_target() {
    const KEEPING: [&str; 11] = [
        "s_cmov",
        "s_bitset",
        "s_addk",
        "s_mulk",
        "mac_",
        "movreld",
        "movrelsd",
        "writelane",
        "mixlo",
        "_d16_hi",
        "load_block",
    ];
    for (processor, isa) in instruction_sets() {
        let keeping: Vec<_> = isa
            .forms()
            .filter(|form| KEEPING.iter().any(|part| form.mnemonic().contains(part)))
            .collect();
        assert!(keeping.len() > KEEPING.len(), "{processor}");
        for form in keeping {
            assert_ne!(form.operand(0).unwrap().access, Access::Write, "{processor}: {form}");
        }
    }
}

#[test]
fn control_flow_is_classified() {
    for (line, flow) in [
        ("s_trap 2", Flow::Next),
        ("s_cbranch_execz 1", Flow::Branch),
        ("s_branch 1", Flow::Jump),
        ("s_call_i64 s[30:31], 1", Flow::Call),
        ("s_set_pc_i64 s[30:31]", Flow::IndirectJump),
        ("s_swap_pc_i64 s[30:31], s[0:1]", Flow::IndirectCall),
        ("s_add_pc_i64 8", Flow::OffsetJump),
        ("s_endpgm", Flow::End),
        ("s_code_end", Flow::Trap),
        ("v_illegal", Flow::Trap),
    ] {
        assert_eq!(assemble(line).flow(), flow, "{line}");
    }
}
