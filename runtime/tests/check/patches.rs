//! No patch adds a finding: sites among instructions that have only just the waits they need.

use std::collections::BTreeSet;

use gfxpatch::{Error, Rewriter, RuleSet, Target};
use gfxpatch_testkit::{Builder, Function, Random, call, kernel};

use crate::findings;

/// `%` is a small number, `Pn` a tuple of n VGPRs and `Qn` one of n SGPRs, where `G` is 16. `|` joins
/// the lines of one entry.
const SITES: &str = "ds_load_2addr_b32 P2, v% offset1:1; ds_store_2addr_b32 v%, v%, v% offset1:1
    ds_load_2addr_stride64_b64 P4, v% offset1:200; ds_store_2addr_stride64_b64 v%, P2, P2 offset1:200
    ds_storexchg_2addr_rtn_b32 P2, v%, v%, v% offset1:1; ds_storexchg_2addr_rtn_b32 v[0:1], v0, v1, v0 offset1:1
    ds_storexchg_2addr_stride64_rtn_b64 P4, v%, P2, P2 offset1:200
    ds_load_addtid_b32 v%; ds_store_addtid_b32 v%; tensor_load_to_lds s[12:15], Q8; tensor_load_to_lds Q4, Q8, Q4, Q4
    cluster_load_b32 v%, v%, Q2; cluster_load_b32 v%, P2, off; cluster_load_async_to_lds_b32 v%, v%, Q2
    s_barrier_signal_isfirst -3|s_wait_kmcnt 0|s_cmp_eq_u32 0, 0; s_setreg_imm32_b32 hwreg(1, 25, 1), 1
    v_add_nc_u64 P2, src_flat_scratch_base_lo, P2; v_rcp_f64 P2, src_flat_scratch_base_lo
    s_mov_b64 Q2, src_flat_scratch_base_hi; s_monitor_sleep 0x8000; s_add_pc_i64 0
    v_cvt_pk_fp8_f32 v%.h, v%, s% clamp; v_cvt_sr_fp8_f32 v%, v%, v% clamp; v_cvt_f32_fp8_e64 v%, v% clamp
    v_cvt_pk_fp8_f32_e64_dpp v%.l, v%, v% clamp row_shr:1; v_cvt_f32_fp8_e64_dpp v%, v% clamp row_shr:1
    v_cvt_sr_fp8_f32_e64_dpp v%, v%, s% clamp dpp8:[1,0,3,2,5,4,7,6]
    v_wmma_f32_16x16x128_fp8_bf8 P8, PG, PG, P8; v_wmma_f32_16x16x128_f8f6f4 P8, PG, PG, P8
    v_wmma_f16_16x16x128_fp8_fp8 P4, PG, PG, P4; v_wmma_f16_16x16x128_fp8_fp8 P4, PG, PG, 1.0
    v_wmma_f16_16x16x128_fp8_fp8 P4, PG, PG, 1; v_wmma_scale_f32_32x16x128_f4 PG, PG, P8, PG, v%, s%
    v_wmma_i32_16x16x64_iu8 P8, P8, P8, P8; v_wmma_f32_16x16x64_fp8_fp8 P8, P8, P8, P8
    s_clause 1|global_load_b32 v6, v%, Q2|global_load_b32 v7, v%, Q2";
const NEIGHBOURS: &str = "v_mov_b32 v%, s%; v_add_f32 v%, v%, v%; v_exp_f32 v%, v%; v_exp_f32 v%, v%
    v_s_exp_f32 s%, s%; v_add_f64 P2, P2, P2; v_wmma_f32_16x16x32_f16 P8, P8, P8, P8
    v_perm_pk16_b4_u4 P2, v%, v%, P2; v_cmpx_eq_u32 0, v%; v_permlane16_b32 v%, v%, s0, s1
    v_dual_add_f64 v[0:1], v[4:5], v[8:9] :: v_dual_add_f32 v2, v31, v6; v_readfirstlane_b32 s%, v%
    s_mov_b32 s%, s%; s_mov_b32 m0, s%; s_mov_b32 s102, 0; s_cselect_b32 s%, 1, 0; s_getreg_b32 s%, hwreg(2)
    ds_load_b32 v%, v%; ds_store_b32 v%, v%; global_load_b32 v%, v%, Q2; global_store_b32 v%, v%, Q2
    global_store_block v%, v[0:31], Q2; buffer_store_b32 v%, off, Q4, m0; flat_load_b32 v%, P2
    global_atomic_add_u32 v%, v%, Q2; global_load_async_to_lds_b32 v%, v%, Q2; s_load_b32 s%, Q2, 0x0
    tensor_store_from_lds Q4, Q8; s_barrier_signal_isfirst -1; ds_atomic_async_barrier_arrive_b64 v%
    s_cbranch_scc0 place%";
const EXPERT: &str = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2";

fn entries(menu: &str) -> Vec<&str> {
    menu.split([';', '\n']).collect()
}

/// Fills in the entry's registers. `choose` gives a number below its argument.
fn spell(entry: &str, choose: &mut dyn FnMut(u32) -> u32) -> String {
    let (mut text, mut letters) = (String::new(), entry.chars().chain(['\n']));
    while let Some(letter) = letters.next() {
        text += &match letter {
            '%' => choose(6).to_string(),
            'P' | 'Q' => {
                let (file, alignment) = if letter == 'P' { ('v', 8) } else { ('s', 4) };
                let count = letters.next().unwrap().to_digit(17).unwrap();
                let first = choose(3) * count.min(alignment);
                format!("{file}[{first}:{}]", first + count - 1)
            }
            '|' => "\n".into(),
            other => other.into(),
        };
    }
    text
}

/// Reads the registers from some number up, so that a patch must take the few dead ones, or spill.
fn readout(random: &mut Random) -> String {
    let pairs = (random.pick(&[0, 8, 106])..106).step_by(2);
    let pairs = pairs.map(|first| format!("s_cmp_eq_u64 s[{first}:{}], 0\n", first + 1));
    let quads = (random.pick(&[0, 4, 32, 256])..256).step_by(4);
    let quads = quads.map(|first| format!("ds_store_b128 v255, v[{first}:{}]\n", first + 3));
    pairs.chain(quads).collect()
}

fn random_program(random: &mut Random) -> (Vec<u8>, String) {
    let menus = [SITES, NEIGHBOURS, NEIGHBOURS].map(entries);
    let mut body = format!("{}\n", if random.one_in(3) { EXPERT } else { "" });
    for place in 0..6 {
        body += &format!("place{place}:\n");
        for menu in &menus {
            body += &spell(random.pick(menu), &mut |limit| random.below(limit));
        }
    }
    let readout = readout(random);
    let room = if random.one_in(4) { ".fill 900, s_nop 0" } else { "" };
    let builder = Builder::named("gfx1250");
    let (builder, text) = match random.one_in(4) {
        true => {
            let callee = format!("s_wait_idle\n{body}{readout}s_set_pc_i64 s[30:31]\n{room}");
            (builder.function("f", callee), format!("{}\n s_endpgm", call("f")))
        }
        false => (builder, format!("{body}{readout}s_endpgm\n{room}")),
    };
    (builder.with(kernel("k", text).vgprs(256).lanes(512)).build().bytes, body)
}

/// Applies each set to the cured input, and together with the cures to the raw one. Gives the rules
/// that changed something.
fn assert_no_set_adds(raw: &[u8], context: &str) -> Result<Vec<&'static str>, Error> {
    let mut patched = Vec::new();
    let mut rewrite = |input: &[u8], names: &[&str]| {
        let output = Rewriter::new().rules(names)?.rewrite(input)?;
        patched.extend(output.report.sites.iter().map(|site| site.0));
        let added = Vec::from_iter(findings(&output.bytes).into_iter().map(|found| {
            let both = found.other.iter().chain([&found.at]).flat_map(|at| at.instruction);
            format!("{}: {:?}", found.kind, Vec::from_iter(both.map(|one| one.to_string())))
        }));
        assert!(added.is_empty(), "{names:?} adds {added:#?} to\n{context}");
        Ok::<_, Error>(output.bytes.into_owned())
    };
    let clean = rewrite(raw, &["hazards"])?;
    for set in unchecked_sets() {
        rewrite(&clean, &[set.name])?;
        rewrite(raw, &[set.name, "hazards"])?;
    }
    Ok(patched)
}

fn unchecked_sets() -> impl Iterator<Item = &'static RuleSet> {
    Target::named("gfx1250").unwrap().rule_sets().iter().copied().filter(|set| !set.is_checked)
}

#[test]
fn no_patch_conflicts_with_a_neighbour_that_has_the_same_registers() {
    let mut patched = BTreeSet::new();
    for site in entries(SITES) {
        let around = |(number, (mode, neighbour)): (usize, (&str, &str))| -> Function {
            let lines = [mode, neighbour, site, neighbour, site].map(|it| spell(it, &mut |_| 0));
            kernel(format!("k{number}"), format!("{}place0: s_endpgm", lines.concat()))
        };
        let settings = entries(NEIGHBOURS).into_iter().flat_map(|it| [("", it), (EXPERT, it)]);
        let object = Builder::named("gfx1250").with_all(settings.enumerate().map(around)).build();
        patched.extend(assert_no_set_adds(&object, site).unwrap());
    }
    let rules = unchecked_sets().flat_map(|set| set.rules);
    let idle = Vec::from_iter(rules.filter(|rule| !patched.contains(*rule)));
    // The first changes unused bits, and the others only refuse.
    assert_eq!(idle, [&"src2", &"barrier-state", &"sethalt", &"scale-sel"]);
}

#[test]
fn no_set_adds_a_finding_to_random_programs() {
    let rounds = std::env::var("GFXPATCH_ROUNDS").map_or(100, |count| count.parse().unwrap());
    let (mut random, mut refused) = (Random::new(5), 0);
    for _ in 0..rounds {
        let (object, text) = random_program(&mut random);
        match assert_no_set_adds(&object, &text) {
            // With every register live, some patches have nowhere to keep an SGPR.
            Err(Error::Refused(_)) => refused += 1,
            other => drop(other.unwrap()),
        }
    }
    assert!(3 * refused < rounds, "{refused} of {rounds} were refused");
}
