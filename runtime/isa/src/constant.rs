//! Chooses between inline constants and literals.

use crate::table::{Float, Number, Registers};
use crate::{EncodeError, Value};

const ZERO: u8 = 128;
const LARGEST: u8 = 64;
const MOST_NEGATIVE: u8 = 16;

/// The integer that an inline code stands for. These codes are the same in every generation.
pub(crate) fn inline_integer(code: u8) -> Option<i64> {
    let step = code.checked_sub(ZERO).filter(|&step| step <= LARGEST + MOST_NEGATIVE)?;
    Some(if step <= LARGEST { step.into() } else { -i64::from(step - LARGEST) })
}

fn integer_code(value: i64) -> Option<u8> {
    let magnitude = u8::try_from(value.unsigned_abs()).ok()?;
    match value >= 0 {
        true => (magnitude <= LARGEST).then(|| ZERO + magnitude),
        false => (magnitude <= MOST_NEGATIVE).then(|| ZERO + LARGEST + magnitude),
    }
}

impl Number {
    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::B64 | Self::F64)
    }

    fn float_bits(self, float: &Float) -> u64 {
        let [half, bfloat, single, double] = float.bits;
        match self {
            Self::F16 | Self::F16x2 => half,
            Self::Bf16 | Self::Bf16x2 => bfloat,
            Self::B16 | Self::B32 => single,
            Self::B64 | Self::F64 => double,
        }
    }

    /// The bits of `value` in an operand of this type, unless it would lose some.
    pub(crate) fn narrow(self, value: i64) -> Option<u64> {
        let fits = |bits: u32| (-(1 << (bits - 1))..1 << bits).contains(&value);
        match self {
            Self::B64 | Self::F64 => Some(value as u64),
            Self::F16 | Self::Bf16 => fits(16).then_some((value as u16).into()),
            Self::B16 => fits(16).then_some((value as u32).into()),
            _ => fits(32).then_some((value as u32).into()),
        }
    }

    /// The bits of `value` rounded to this type, unless it is too large or too small for it.
    pub(crate) fn round(self, value: f64) -> Option<u64> {
        match self {
            Self::B64 | Self::F64 => Some(value.to_bits()),
            Self::B32 => round(value, 8, 23),
            // Like its inline floats this is a single, though it must lie in the range of a half.
            Self::B16 => round(value, 5, 10).and(round(value, 8, 23)),
            Self::F16 | Self::F16x2 => round(value, 5, 10),
            Self::Bf16 | Self::Bf16x2 => round(value, 8, 7),
        }
    }
}

/// Rounds to the nearest number of a narrower format, and to the even one on a tie. A subnormal
/// must be exact.
fn round(value: f64, exponent_bits: i32, fraction_bits: i32) -> Option<u64> {
    let sign = u64::from(value.is_sign_negative()) << (exponent_bits + fraction_bits);
    let lowest = 2 - (1 << (exponent_bits - 1));
    let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(lowest);
    let scaled = value.abs() * 2f64.powi(fraction_bits - exponent);
    let significand = scaled.round_ties_even() as u64;
    let magnitude = (((exponent - lowest) as u64) << fraction_bits).saturating_add(significand);
    let infinity = ((1 << exponent_bits) - 1) << fraction_bits;
    let underflows = magnitude >> fraction_bits == 0 && significand as f64 != scaled;
    (magnitude < infinity && !underflows).then_some(sign | magnitude)
}

impl Registers {
    /// The inline constant that gives an operand of type `number` these bits.
    #[inline]
    pub(crate) fn inline_code(&self, number: Number, bits: u64) -> Option<u8> {
        let integer = match number {
            Number::B64 | Number::F64 => bits as i64,
            Number::F16 | Number::Bf16 => (bits as i16).into(),
            _ => (bits as i32).into(),
        };
        integer_code(integer).or_else(|| {
            let float = self.floats.iter().find(|float| number.float_bits(float) == bits)?;
            Some(float.code)
        })
    }

    /// The bits that an inline constant gives an operand of type `number`.
    pub(crate) fn inline_bits(&self, number: Number, code: u8) -> Option<u64> {
        match inline_integer(code) {
            Some(integer) => number.narrow(integer),
            None => self.float(code).map(|float| number.float_bits(float)),
        }
    }

    pub(crate) fn float(&self, code: u8) -> Option<&'static Float> {
        self.floats.iter().find(|float| float.code == code)
    }

    /// The shortest encoding that gives an operand of type `number` exactly these bits.
    #[inline]
    pub(crate) fn shortest(&self, number: Number, bits: u64) -> Result<Value, EncodeError> {
        if let Some(code) = self.inline_code(number, bits) {
            return Ok(Value::Inline(code));
        }
        let has_wide_literal = self.literals[1].is_some();
        // Opcodes differ in how they extend a 32-bit literal, so its top bit is avoided if possible.
        let largest = if has_wide_literal { i32::MAX as u32 } else { u32::MAX };
        match number {
            Number::F64 if bits as u32 == 0 => Ok(Value::Literal((bits >> 32) as u32)),
            Number::B64 if bits <= largest.into() => Ok(Value::Literal(bits as u32)),
            Number::B64 | Number::F64 if has_wide_literal => Ok(Value::Literal64(bits)),
            Number::B64 | Number::F64 => Err(EncodeError::OutOfRange),
            _ => Ok(Value::Literal(bits as u32)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_codes_are_inverse() {
        let codes: Vec<_> =
            (-300..300).filter_map(|value| Some((value, integer_code(value)?))).collect();
        assert_eq!(codes.len(), 81);
        assert!(codes.iter().all(|&(value, code)| inline_integer(code) == Some(value)));
        assert_eq!((integer_code(-1), inline_integer(209)), (Some(193), None));
    }

    #[test]
    fn rounding_agrees_with_the_hardware_formats() {
        for value in [0.0, -0.0, 0.1, 1.0, -1.5, 3.0e38, 2f64.powi(-140), 16_777_217.0] {
            assert_eq!(Number::B32.round(value), Some((value as f32).to_bits().into()));
        }
        assert_eq!(Number::F16.round(65504.0), Some(0x7bff));
        assert_eq!(Number::F16.round(65520.0), None);
        assert_eq!(Number::F16.round(1.0e-9), None);
        assert_eq!(Number::Bf16.round(-2.5), Some(0xc020));
    }
}
