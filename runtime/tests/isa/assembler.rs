//! The spellings that the assembler takes, its errors, and templates.

use gfxpatch::isa::{Slot, WaveSize};

use crate::{assemble, isa};

#[test]
fn other_spellings_give_the_usual_text() {
    for (written, printed) in [
        ("v_add_f32 v0, v1, v2", "v_add_f32_e32 v0, v1, v2"),
        ("v_add_f32 v0, v1, s2", "v_add_f32_e64 v0, v1, s2"),
        ("V_FMA_F32_E64 V0,NEG(V1),ABS(V2),1.5 ; comment\r", "v_fma_f32 v0, -v1, |v2|, 0x3fc00000"),
        ("v_mov_b32 v1 /*v257*/, 0x3f800000 // one", "v_mov_b32_e32 v1, 1.0"),
        ("v_mov_b32 v1, v2 row_shl:1", "v_mov_b32_dpp v1, v2 row_shl:1 row_mask:0xf bank_mask:0xf"),
        (
            "v_add_f16 v200, v1, v2 op_sel:[0,1,1]",
            "v_add_f16_e64 v200.h, v1.l, v2.h op_sel:[0,1,1]",
        ),
        ("s_mov_b64 s[0:1], -100", "s_mov_b64 s[0:1], 0xffffffffffffff9c"),
        ("s_mov_b32 s0, lit(1)", "s_mov_b32 s0, lit(0x1)"),
        ("s_movk_i32 s0, -2", "s_movk_i32 s0, 0xfffe"),
        ("s_getpc_b64 s[0:1]", "s_get_pc_i64 s[0:1]"),
        ("ds_read_b32 v0, v1", "ds_load_b32 v0, v1"),
        ("s_max_f32 s0, s1, s2", "s_max_num_f32 s0, s1, s2"),
        ("v_add3_nc_u32 v0, v1, v2, v3", "v_add3_u32 v0, v1, v2, v3"),
        ("v_dot4_i32_i8 v0, v1, v2, v3", "v_dot4_i32_iu8 v0, v1, v2, v3"),
        ("s_branch -1", "s_branch 65535"),
        ("s_load_b32 s0, s[2:3]", "s_load_b32 s0, s[2:3], 0x0"),
        (
            "s_wait_alu depctr_va_vcc(0) & depctr_sa_sdst(0)",
            "s_wait_alu depctr_sa_sdst(0) depctr_va_vcc(0)",
        ),
        ("s_getreg_b32 s0, hwreg(1,0,32)", "s_getreg_b32 s0, hwreg(HW_REG_WAVE_MODE)"),
        (
            "ds_load_2addr_b32 v[2:3], v0 offset1:0x10 offset0:1",
            "ds_load_2addr_b32 v[2:3], v0 offset0:1 offset1:16",
        ),
    ] {
        assert_eq!(assemble(written).to_string(), printed);
    }
}

#[test]
fn an_error_points_at_what_does_not_fit() {
    for (line, culprit, message) in [
        ("v_ad_f32 v0, v1, v2", "v_ad_f32", "unknown instruction"),
        ("s_nop_e64 0", "s_nop_e64", "no form"),
        ("v_add_f32 v0, v1", "", "expected another operand"),
        ("v_add_f32 v256, v1, v2", "v256", "does not fit"),
        ("v_add_f64 v[0:1], v2, v[4:5]", "v2", "takes 2 registers"),
        ("v_add_f64 v[1:2], v[2:3], v[4:5]", "v[1:2]", "multiple of 2"),
        ("v_add_f32 v0, 0x100000000, v2", "0x100000000", "does not fit"),
        ("v_add_f16 v0.l, 1e10, v2.l", "1e10", "does not fit"),
        ("v_fma_f32 v0, 100, v1, 101", "101", "only one literal"),
        ("v_and_b32 v0, -v1, v2", "-v1", "source modifier"),
        ("s_mov_b32 s106, 0", "s106", "does not fit"),
        ("s_mov_b32 s0, v0", "v0", "kind of value"),
        ("s_movk_i32 s0, 0x10000", "0x10000", "does not fit"),
        ("ds_load_b32 v0, v1 offset:65536", "65536", "does not fit"),
        ("ds_load_b32 v0, v1 offset:1 offset:2", "offset:2", "twice"),
        ("ds_load_b32 v0, v1 ofset:1", "ofset:1", "not valid"),
        ("global_load_b32 v0, v1, off", "v1", "takes 2 registers"),
        ("s_delay_alu instid0(SOON)", "SOON", "not valid"),
    ] {
        let error = isa("gfx1250").assemble(line, WaveSize::Wave32).expect_err(line);
        assert_eq!(&line[error.span], culprit, "{line}: {}", error.message);
        assert!(error.message.contains(message), "{line}: {}", error.message);
    }
}

#[test]
fn a_lane_mask_is_as_wide_as_the_wave() {
    let line = "v_cmp_eq_u32_e64 s[2:3], v0, v1";
    let wide = isa("gfx1200").assemble(line, WaveSize::Wave64).unwrap();
    assert!(isa("gfx1200").assemble(line, WaveSize::Wave32).is_err());
    let narrow = isa("gfx1200").instruction(wide.form(), wide.words(), WaveSize::Wave32);
    assert_eq!(narrow.to_string(), "v_cmp_eq_u32_e64 s2, v0, v1");
}

#[test]
fn a_template_names_the_slots_of_its_holes() {
    let line = "ds_load_b32 ${dst[0]}, $address offset:${a * 4}";
    let template = isa("gfx1250").template(line, WaveSize::Wave32).unwrap();
    let holes: Vec<_> = template.holes.iter().map(|hole| (hole.slot, hole.text)).collect();
    let offset = template.instruction.modifier("offset").unwrap();
    assert_eq!(
        holes,
        [(Slot::Operand(0), "dst[0]"), (Slot::Operand(1), "address"), (offset, "a * 4")]
    );
    assert!(isa("gfx1250").assemble(line, WaveSize::Wave32).is_err());
}

#[test]
fn constants_and_hints_get_the_right_words() {
    let cases: [(&str, &str, &[u32]); 10] = [
        ("gfx1100", "v_add_nc_u16 v0, 1.5, v1", &[0xd703_0000, 0x0002_02ff, 0x3fc0_0000]),
        ("gfx1100", "v_add_f16 v0, lit(-1), v1", &[0x6400_02ff, 0xffff]),
        ("gfx1100", "v_fmaak_f16 v0, v0, v1, 0xffffc200", &[0x7000_0300, 0xffff_c200]),
        ("gfx1100", "s_cmpk_eq_u32 s0, 0xffff", &[0xb480_ffff]),
        ("gfx1250", "s_cmp_ngt_f16 s2, 1.5", &[0xbf5b_ff02, 0x3e00]),
        ("gfx1250", "s_mov_b64 s[0:1], lit(0x80000000)", &[0xbe80_01fe, 0x8000_0000, 0]),
        ("gfx1250", "s_mov_b64 s[0:1], lit(-1)", &[0xbe80_01fe, 0xffff_ffff, 0]),
        (
            "gfx1250",
            "s_load_b32 s0, s[0:1], 0 th:TH_LOAD_LU scope:SCOPE_DEV",
            &[0xf5c0_0000, 0xf800_0000],
        ),
        (
            "gfx1250",
            "s_load_b32 s0, s[0:1], 0 th:TH_LOAD_BYPASS scope:SCOPE_SYS",
            &[0xf5e0_0000, 0xf800_0000],
        ),
        (
            "gfx1250",
            "global_atomic_add_u32 v[0:1], v0, off th:TH_ATOMIC_CASCADE_RT",
            &[0xee0d_407c, 0x0040_0000, 0],
        ),
    ];
    for (processor, line, words) in cases {
        let instruction = isa(processor).assemble(line, WaveSize::Wave32).expect(line);
        assert_eq!(instruction.words(), words, "{line}");
        assert!(instruction.assembles_back(), "{line}");
    }
}

#[test]
fn constants_that_do_not_fit_and_wrong_hints_are_rejected() {
    for (processor, line) in [
        ("gfx1100", "v_fmaak_f16 v0, v1, v2, 0x12345"),
        ("gfx1100", "v_add_f16 v0, lit(0x12345), v1"),
        ("gfx1100", "v_add_f16 v0, 1e-6, v1"),
        ("gfx1100", "v_add_f64 v[0:1], 0x100000000, v[2:3]"),
        ("gfx1100", "s_cmpk_eq_u32 s0, -1"),
        ("gfx1100", "s_version 0x10000"),
        ("gfx1250", "s_mov_b64 s[0:1], -0.0"),
        ("gfx1250", "s_mov_b64 s[0:1], lit64(1.5)"),
        ("gfx1250", "s_load_b32 s0, s[0:1], 0 th:TH_LOAD_BYPASS"),
        ("gfx1250", "global_load_b32 v0, v[0:1], off th:TH_LOAD_BYPASS scope:SCOPE_DEV"),
        ("gfx1250", "global_load_b32 v0, v[0:1], off th:TH_LOAD_LU scope:SCOPE_SYS"),
        ("gfx1250", "global_store_b32 v[0:1], v0, off th:TH_STORE_WB scope:SCOPE_SYS"),
        ("gfx1250", "global_atomic_add_u32 v[0:1], v0, off th:TH_ATOMIC_0x4"),
    ] {
        assert!(isa(processor).assemble(line, WaveSize::Wave32).is_err(), "{line}");
    }
}
