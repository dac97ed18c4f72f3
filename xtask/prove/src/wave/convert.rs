//! Conversions to and from narrow floating-point formats.

use gfxpatch::isa::Instruction;

use super::float::{FP8, Format, HALF, Rounding, UE5M3};
use super::{Lanes, SATURATE, Semantics, Stepping, Wave, bits, per_lane};

pub fn find(mnemonic: &str) -> Option<Semantics> {
    Some(match mnemonic {
        "v_cvt_f16_f32" => |w, i| w.integer(i, w.half_packer::<1>()),
        "v_cvt_pk_f16_f32" => |w, i| w.integer(i, w.half_packer::<2>()),
        "v_cvt_pk_fp8_f32" => Wave::pack_bytes,
        "v_cvt_sr_fp8_f32" => Wave::round_byte,
        "v_cvt_f32_fp8" => Wave::widen_byte,
        _ => return None,
    })
}

/// A field that only the 8-byte form has.
fn long_form_bits(instruction: &Instruction, first: usize, width: u32) -> u32 {
    const VOP3: u32 = 0x35;
    if bits(instruction, 26, 6) == VOP3 { bits(instruction, first, width) } else { 0 }
}

impl Wave {
    pub(super) fn saturates(&self) -> bool {
        self.state.mode & SATURATE != 0
    }

    /// Unlike a matrix instruction, a conversion keeps an infinity when it saturates.
    fn half_packer<const N: usize>(&self) -> impl Fn([u32; N]) -> u32 + use<N> {
        let saturates = self.saturates();
        let half =
            move |one: f32| HALF.encode(one, Rounding::NearestEven, saturates && one.is_finite());
        move |sources| sources.iter().rfold(0, |high, &low| high << 16 | half(f32::from_bits(low)))
    }

    fn byte_format(&self, instruction: &Instruction) -> Format {
        let has_clamp = long_form_bits(instruction, 15, 1) == 1;
        if has_clamp && self.stepping != Stepping::A0 { UE5M3 } else { FP8 }
    }

    fn narrow(&mut self, instruction: &Instruction, index: u8, seeds: Option<Lanes>) -> Lanes {
        let format = self.byte_format(instruction);
        let values = self.source(instruction, index).map(f32::from_bits);
        let rounding = |lane: usize| {
            seeds.map_or(Rounding::NearestEven, |seeds| Rounding::Stochastic(seeds[lane]))
        };
        per_lane(|lane| format.encode(values[lane], rounding(lane), self.saturates()))
    }

    fn merge(&mut self, instruction: &Instruction, values: Lanes, mask: u32, shift: u32) {
        let (number, lanes) = (self.destination(instruction), self.written_lanes());
        self.set_vgpr(number, values.map(|value| value << shift), lanes, mask << shift);
    }

    fn pack_bytes(&mut self, instruction: &Instruction) {
        let [low, high] = [1, 2].map(|index| self.narrow(instruction, index, None));
        let pairs = per_lane(|lane| high[lane] << 8 | low[lane]);
        self.merge(instruction, pairs, 0xffff, 16 * bits(instruction, 14, 1));
    }

    fn round_byte(&mut self, instruction: &Instruction) {
        let seeds = self.dword(instruction, 2, 0);
        let bytes = self.narrow(instruction, 1, Some(seeds));
        self.merge(instruction, bytes, 0xff, 8 * bits(instruction, 13, 2));
    }

    fn widen_byte(&mut self, instruction: &Instruction) {
        let format = self.byte_format(instruction);
        let byte = 2 * long_form_bits(instruction, 11, 1) + long_form_bits(instruction, 12, 1);
        let codes = self.dword(instruction, 1, 0).map(|word| word >> (8 * byte) & 0xff);
        self.set_result(instruction, &[codes.map(|code| format.decode(code).to_bits())]);
    }
}
