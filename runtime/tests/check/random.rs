//! Random programs that are full of hazards. One run must cure them all, the cures' own included.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use gfxpatch::{Error, Rewriter, Target};
use gfxpatch_testkit::{Builder, Random};

use crate::{cured, kinds};

/// `%` stands for a small number, `M` for a lane mask and `X` for EXEC.
const COMMON: &str =
    "v_mov_b32 v%, s%; v_add_f32 v%, v%, v%; v_add_f32 v%, v%, v%; v_rcp_f32 v%, v%
    v_cndmask_b32 v%, v%, v%, M; v_cmp_eq_u32 M, v%, v%; v_cmpx_eq_u32 0, v%; v_nop; s_nop 0
    v_permlane16_b32 v%, v%, s0, s1; v_readfirstlane_b32 s%, v%; s_mov_b32 s%, s%; s_mov_b32 X, s%
    ds_load_b32 v%, v%; global_load_b32 v%, v%, s[0:1]; global_store_b32 v%, v%, s[0:1]
    flat_load_b32 v%, v[0:1]; global_atomic_add_u32 v%, v%, s[0:1]; s_load_b32 s%, s[0:1], 0x0
    s_clause 1; s_cbranch_scc0 place%; s_cbranch_execz place%";
const DUAL: &str = "v_dual_add_f32 v0, v%, v% :: v_dual_mul_f32 v9, v%, v%";
const EXPORTS: &str = "exp mrt0 v%, v%, v%, v%; s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)";
const EXPERT: &str = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2";
const GFX1250: &str = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[8:15], v[16:23], v[0:7]
    v_wmma_f32_16x16x32_f16 v[8:15], v[0:7], v[16:23], v[8:15]; s_set_vgpr_msb 0
    s_setreg_imm32_b32 hwreg(1, 0, 1), 1; s_getreg_b32 s%, hwreg(2); s_mov_b32 s102, 0
    s_mov_b32 s%, src_flat_scratch_base_lo; ds_atomic_async_barrier_arrive_b64 v%
    tensor_load_to_lds s[0:3], s[4:11]; v_perm_pk16_b4_u4 v[0:1], v%, v%, v[4:5]
    v_dual_add_f64 v[0:1], v[4:5], v[8:9] :: v_dual_add_f32 v2, v31, v%";

fn program(random: &mut Random, menu: &[&str], is_wide: bool) -> String {
    let lines: Vec<_> = menu.iter().flat_map(|part| part.split([';', '\n'])).collect();
    let mut text = String::from(if is_wide { "; wave64\n" } else { "" });
    for place in 0..40 {
        if place % 7 == 0 {
            text += &format!("place{}:\n", place / 7);
        }
        for letter in random.pick(&lines).chars().chain(['\n']) {
            text += &match letter {
                '%' => random.below(6).to_string(),
                'M' if text.ends_with(' ') => if is_wide { "s[2:3]" } else { "s2" }.into(),
                'X' => "exec_lo".into(),
                other => other.into(),
            };
        }
    }
    text + "s_endpgm\n"
}

#[test]
fn one_run_cures_every_finding() {
    let cases: [(_, &[_], _); 7] = [
        ("gfx1100", &[COMMON, DUAL, EXPORTS], false),
        ("gfx1100", &[COMMON], true),
        ("gfx1151", &[COMMON, EXPORTS], true),
        ("gfx1200", &[COMMON, DUAL, EXPERT], false),
        ("gfx1200", &[COMMON, EXPERT], true),
        ("gfx1250", &[COMMON, DUAL, EXPERT, GFX1250], false),
        ("gfx1251", &[COMMON, GFX1250], false),
    ];
    let rounds = std::env::var("GFXPATCH_ROUNDS").map_or(40, |count| count.parse().unwrap());
    let (mut random, mut seen) = (Random::new(11), BTreeSet::new());
    let rewriter = Rewriter::new().rules(["hazards"]).unwrap();
    for (target, menu, is_wide) in cases.repeat(rounds) {
        let mut text = program(&mut random, menu, is_wide);
        // Reserved room takes the cures as trampolines.
        text += if random.one_in(3) { ".fill 400, s_nop 0" } else { "" };
        let object = Builder::named(target).kernel("k", text.clone()).build();
        seen.extend(kinds(&object));
        match rewriter.rewrite(&object) {
            Err(Error::Refused(all)) if all.iter().all(|it| it.reason.contains("go first")) => {}
            _ => assert!(catch_unwind(|| cured(&object)).is_ok(), "{target}:\n{text}"),
        }
    }
    let sets = Target::all().flat_map(Target::rule_sets).filter(|set| set.is_checked);
    let missing: BTreeSet<_> =
        sets.flat_map(|set| set.rules).filter(|it| !seen.contains(*it)).collect();
    assert!(missing.len() <= 6, "the programs are too tame: {missing:?}");
}
