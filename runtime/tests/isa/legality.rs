//! What the assembler rejects although every operand fits, and what the disassembler leaves as data.

use gfxpatch::isa::{Illegal, Instruction, Isa, WaveSize, Words};

use crate::random::numbers;
use crate::{assemble, bytes, instruction_sets, isa};

fn assembled(processor: &str, line: &str) -> Result<Instruction, String> {
    let isa = isa(processor);
    isa.assemble(line, isa.waves[0]).map_err(|error| error.message)
}

/// llvm-mc 22 rejects the first line of each pair, and takes the second.
#[test]
fn each_limit_parts_two_similar_lines() {
    let cases = "
        gfx900  constant_bus     v_fma_f32 v0, s1, s2, v3 | v_fma_f32 v0, s1, s1, v3
        gfx900  constant_bus     v_cndmask_b32 v0, s1, v2, vcc | v_cndmask_b32 v0, 1, v2, vcc
        gfx900  constant_bus     v_madak_f32 v0, s1, v2, 0x99 | v_madak_f32 v0, 0x99, v2, 0x99
        gfx942  constant_bus     v_div_fmas_f32 v0, s1, v2, v3 | v_fma_f32 v0, s1, v2, v3
        gfx942  lane_bus         v_writelane_b32 v0, s1, s2 | v_writelane_b32 v0, s1, m0
        gfx942  matrix_overlap   v_mfma_f32_32x32x2_f32 a[0:15], v0, v1, a[2:17] | v_mfma_f32_32x32x2_f32 a[0:15], v0, v1, a[0:15]
        gfx1010 lds_direct       v_add_f32 v0, v1, lds_direct | v_add_f32 v0, lds_direct, v1
        gfx1100 constant_bus     v_fma_f32 v0, s1, s2, 0x99 | v_fma_f32 v0, s1, 0x99, 0x99
        gfx1100 shift_bus        v_lshlrev_b64 v[0:1], s2, s[4:5] | v_lshlrev_b64 v[0:1], 2, s[4:5]
        gfx1100 dual_banks       v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v6 | v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v7
        gfx1100 scalar_buffer_offset s_buffer_load_b32 s0, s[4:7], -4 | s_load_b32 s0, s[4:5], -4
        gfx1200 constant_bus     v_dual_cndmask_b32 v0, s2, v4 :: v_dual_mov_b32 v1, s3 | v_dual_cndmask_b32 v0, s2, v4 :: v_dual_mov_b32 v1, s2
        gfx1200 buffer_offset    buffer_load_b32 v0, off, s[4:7], s0 offset:-1 | global_load_b32 v0, v[2:3], off offset:-1
        gfx1250 constant_bus     v_fma_f32 v0, s1, s2, s3 | v_fma_f32 v0, s1, s2, null
        gfx1250 constant_bus     v_mad_co_u64_u32 v[0:1], null, s0, s5, s[0:1] | v_mad_co_u64_u32 v[0:1], null, src_scc, s5, src_scc
        gfx1250 dual_results     v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v0, v2 | v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v2, v2
        gfx1250 scaled_base      global_load_b32 v0, v[2:3], off scale_offset | global_load_b32 v0, v2, s[0:1] scale_offset
        gfx1251 wide_dpp         v_mov_b64 v[0:1], v[2:3] row_shl:1 | v_mov_b64 v[0:1], v[2:3] row_share:1
    ";
    for case in cases.trim().lines() {
        let (processor, rest) = case.trim().split_once(' ').unwrap();
        let (limit, lines) = rest.trim().split_once(' ').unwrap();
        let (bad, good) = lines.split_once('|').unwrap();
        assert!(assembled(processor, good).is_ok(), "{processor}: {good}");
        let isa = isa(processor);
        let found = isa.template(bad, isa.waves[0]).unwrap().instruction.check_legal();
        let Err(Illegal::Limit { name, reason }) = found else { panic!("{case}: {found:?}") };
        assert_eq!((name, assembled(processor, bad)), (limit, Err(reason.into())), "{case}");
    }
}

#[test]
fn a_dual_instruction_needs_wave32() {
    let line = "v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v3";
    assert!(isa("gfx1100").assemble(line, WaveSize::Wave32).is_ok());
    assert!(isa("gfx1100").assemble(line, WaveSize::Wave64).is_err());
}

#[test]
fn a_pair_that_only_the_long_form_can_run_gets_that() {
    let pair = |last| assemble(&format!("v_dual_fmac_f32 v0, v2, v3 :: v_dual_{last}")).size();
    assert_eq!((pair("fmac_f32 v1, v3, v4"), pair("fmac_f32 v2, v3, v4")), (8, 12));
}

#[test]
fn a_template_is_illegal_only_if_no_filling_helps() {
    let is_legal =
        |line| isa("gfx1250").template(line, WaveSize::Wave32).unwrap().check_legal().is_ok();
    assert!(!is_legal("v_fma_f32 $to, s1, s2, s3"));
    assert!(!is_legal("buffer_load_b32 $to, off, s[4:7], s0 offset:-1"));
    assert!(is_legal("v_fma_f32 v0, s1, s2, $c"));
    assert!(is_legal("v_dual_add_f32 v0, $a, $b :: v_dual_mul_f32 v1, $c, $d"));
}

#[test]
fn a_half_must_agree_with_a_list_that_selects_any() {
    assert!(assembled("gfx1100", "v_add_f16 v0.l, v1.h, v2.h op_sel:[1,0,0]").is_err());
    assert!(assembled("gfx1100", "v_add_f16 v0.l, v1.h, v2.h op_sel:[1,1,0]").is_ok());
}

#[test]
fn an_atomic_with_a_result_must_ask_for_it() {
    let line = "global_atomic_add_u32 v0, v[2:3], v1, off";
    for (processor, modifier) in [("gfx1100", "glc"), ("gfx1250", "th:TH_ATOMIC_RETURN")] {
        assert!(assembled(processor, line).is_err());
        assert!(assembled(processor, &format!("{line} {modifier}")).is_ok());
    }
}

#[test]
fn only_older_generations_set_the_bit_for_bound_ctrl_0() {
    let word = |processor| {
        assembled(processor, "v_mov_b32 v0, v1 row_shr:1 bound_ctrl:0").unwrap().words()[1]
    };
    assert_eq!(["gfx900", "gfx942", "gfx1010"].map(word), [0xff09_1101; 3]);
    assert_eq!(["gfx1100", "gfx1200", "gfx1250"].map(word), [0xff01_1101; 3]);
}

#[test]
fn an_operand_that_the_opcode_cannot_take_is_illegal() {
    for (processor, words) in
        [("gfx1250", &[0x7fc2_0507][..]), ("gfx942", &[0xd3c0_0004, 0x2_0408])]
    {
        let isa = isa(processor);
        let decoded = isa.decode(&bytes(words), isa.waves[0]).unwrap();
        assert!(matches!(decoded.check_legal(), Err(Illegal::Operand(..))), "{decoded:?}");
        assert!(!decoded.assembles_back());
    }
}

fn really_assembles_back(isa: &'static Isa, instruction: &Instruction) -> bool {
    isa.assemble(&instruction.to_string(), instruction.wave()).is_ok_and(|again| {
        let mut words =
            instruction.words().iter().zip(again.words()).zip(instruction.ignored_bits());
        again.size() == instruction.size() && words.all(|((a, b), ignored)| (a ^ b) & !ignored == 0)
    })
}

#[test]
fn random_words_assemble_back_exactly_if_they_say_so() {
    let (mut next, mut wrong) = (numbers(), Vec::new());
    for (processor, isa) in instruction_sets() {
        let mut counts = [0; 2];
        for blank in isa.forms() {
            let (mask, value) = blank.fixed_bits();
            for round in 0..6 {
                // Few changes to a blank make legal instructions, and many make illegal ones.
                let words: Words = std::array::from_fn(|at| {
                    let flips = (0..round % 3).fold(next(), |flips, _| flips & next());
                    (blank.padded_words()[at] ^ flips) & !mask[at] | value[at]
                });
                let wave = isa.waves[next() as usize % isa.waves.len()];
                let Some(instruction) = isa.decode_words(words, wave) else { continue };
                let says = instruction.assembles_back();
                counts[usize::from(says)] += 1;
                if says != really_assembles_back(isa, &instruction) {
                    wrong.push(format!("{processor}: {says}: {instruction:?}"));
                }
            }
        }
        assert!(counts.iter().all(|&count| count > 1000), "{processor}: {counts:?}");
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
