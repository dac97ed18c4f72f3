//! Floating-point formats of 16 bits and fewer.

/// A format whose codes grow with their magnitudes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub width: u32,
    is_signed: bool,
    mantissa_bits: u32,
    bias: i32,
    /// The code of the largest finite value. Those above it are not numbers.
    largest: u32,
    /// Whether the first of those is an infinity.
    has_infinity: bool,
}

const fn signed(width: u32, mantissa_bits: u32, bias: i32, largest: u32) -> Format {
    Format { width, is_signed: true, mantissa_bits, bias, largest, has_infinity: false }
}

pub const HALF: Format = Format { has_infinity: true, ..signed(16, 10, 15, 0x7bff) };
pub const FP8: Format = signed(8, 3, 7, 0x7e);
pub const BF8: Format = Format { has_infinity: true, ..signed(8, 2, 15, 0x7b) };
pub const FP6: Format = signed(6, 3, 1, 0x1f);
pub const BF6: Format = signed(6, 2, 3, 0x1f);
pub const FP4: Format = signed(4, 1, 1, 0x7);
pub const UE5M3: Format = Format { is_signed: false, ..signed(8, 3, 15, 0xfe) };

#[derive(Debug, Clone, Copy)]
pub enum Rounding {
    NearestEven,
    /// Adds the top bits of this seed to the bits that are dropped.
    Stochastic(u32),
}

impl Format {
    fn sign(&self) -> u32 {
        u32::from(self.is_signed) << (self.width - 1)
    }

    pub fn decode(&self, code: u32) -> f32 {
        let (magnitude, one) = (code & !self.sign(), 1 << self.mantissa_bits);
        let (exponent, mantissa) = ((magnitude / one) as i32, magnitude % one);
        let value = match magnitude.checked_sub(self.largest + 1) {
            Some(0) if self.has_infinity => f32::INFINITY,
            Some(_) => f32::NAN,
            None => {
                let significand = mantissa + if exponent == 0 { 0 } else { one };
                significand as f32 * 2f32.powi(exponent.max(1) - self.bias) / one as f32
            }
        };
        if code & self.sign() != 0 { -value } else { value }
    }

    /// With `saturates`, what is too large becomes the largest finite value. Infinity does too.
    pub fn encode(&self, value: f32, rounding: Rounding, saturates: bool) -> u32 {
        let magnitude = match value.is_nan() {
            true => (self.largest + 1) | 1 << (self.mantissa_bits - 1),
            false => self.round(value.abs(), rounding).min(self.largest + u32::from(!saturates)),
        };
        magnitude | (self.sign() * u32::from(value.is_sign_negative()))
    }

    fn round(&self, magnitude: f32, rounding: Rounding) -> u32 {
        let bits = magnitude.to_bits();
        let binades_above_subnormal = (bits >> 23) as i32 - 127 + self.bias - 1;
        let dropped = 23 - self.mantissa_bits + (-binades_above_subnormal).max(0) as u32;
        if dropped > 24 {
            return 0;
        }
        let significand = bits & 0x7f_ffff | 0x80_0000;
        let increment = match rounding {
            Rounding::NearestEven => (1 << (dropped - 1)) - 1 + (significand >> dropped & 1),
            Rounding::Stochastic(seed) => seed >> (32 - dropped),
        };
        let base = (binades_above_subnormal.max(0) as u32) << self.mantissa_bits;
        base + ((significand + increment) >> dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_finite_code_survives_a_round_trip() {
        for format in [HALF, FP8, BF8, FP6, BF6, FP4, UE5M3] {
            for code in (0..1 << format.width).filter(|&code| format.decode(code).is_finite()) {
                assert_eq!(format.encode(format.decode(code), Rounding::NearestEven, false), code);
            }
        }
    }

    #[test]
    fn ue5m3_overflows_by_the_mode() {
        let encode = |value, saturates| UE5M3.encode(value, Rounding::NearestEven, saturates);
        assert_eq!([encode(118_784.0, false), encode(118_785.0, false)], [0xfe, 0xff]);
        assert_eq!([encode(118_785.0, true), encode(f32::INFINITY, true)], [0xfe, 0xfe]);
        assert_eq!(encode(f32::NAN, true), 0xff);
    }
}
