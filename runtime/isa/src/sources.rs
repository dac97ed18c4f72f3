//! Tells what kinds of code an instruction's sources hold, for all of them at once and with no
//! branch. The tables rely on it only where their builder has seen that the spec agrees.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Shr, Sub};

use fearless_simd::{Simd, u32x8};

use crate::Bits;

/// Some source fields in the first two dwords, as the bits of each from its eighth up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Sources(pub u64);

/// For each kind of code, the eighth bit of every field that holds one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kinds<T> {
    /// Below 128: the scalar registers.
    pub scalar: T,
    /// 255: the literal.
    pub literal: T,
    /// 224 to 239 and 248 to 254: specials, and whatever else lengthens an instruction.
    pub unusual: T,
}

impl Sources {
    /// Nothing if a field lies further on, or has neither 8 nor 9 bits.
    pub fn of(fields: &[Bits]) -> Option<Self> {
        fields.iter().try_fold(Self(0), |all, field| {
            let fits = field.word < 2 && matches!(field.width, 8 | 9);
            fits.then(|| Self(all.0 | u64::from(field.max() & !0x7f) << field.offset()))
        })
    }

    /// What the fields hold in these two dwords.
    #[inline(always)]
    pub fn kinds(self, words: u64) -> Kinds<u64> {
        Kinds::of(self.0, self.eighths(), words)
    }

    /// The eighth bit of each field.
    #[inline(always)]
    pub const fn eighths(self) -> u64 {
        self.0 & !(self.0 << 1)
    }
}

/// A number, or a vector of them.
pub(crate) trait Lanes:
    Copy
    + Not<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shr<u32, Output = Self>
{
}

impl Lanes for u32 {}
impl Lanes for u64 {}
impl<S: Simd> Lanes for u32x8<S> {}

impl<T> Kinds<T> {
    /// For one dword or two, with their part of some [`Sources`]. `eighths` has the eighth bit of
    /// each of those fields, and may have that of others that lie apart from them.
    #[inline(always)]
    pub(crate) fn of(sources: T, eighths: T, words: T) -> Self
    where
        T: Lanes,
    {
        let names_vector = (words & sources) >> 1;
        let fields = sources & eighths & !names_vector;
        // What is added to the low seven bits of a code carries into its eighth.
        let (one, sixteen, eight) = (eighths >> 7, eighths >> 3, eighths >> 4);
        let (low, high) = (words & (eighths - one), fields & words);
        let literal = high & (low + one);
        let lengthens = high & ((low ^ sixteen) + (sixteen | eight));
        Self { scalar: fields & !words, literal, unusual: lengthens ^ literal }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_has_its_kind_whatever_surrounds_it() {
        for field in [Bits::at(0, 8), Bits::at(8, 8), Bits::at(41, 9), Bits::at(56, 8)] {
            let sources = Sources::of(&[field]).unwrap();
            for (code, around) in (0..=field.max()).flat_map(|code| [(code, 0), (code, u32::MAX)]) {
                let mut words = [around; 5];
                field.put(&mut words, code);
                let bit = |is_set: bool| u64::from(is_set) << (field.offset() + 7);
                let expected = Kinds {
                    scalar: bit(code < 128),
                    literal: bit(code == 255),
                    unusual: bit(matches!(code, 224..240 | 248..255)),
                };
                let head = u64::from(words[1]) << 32 | u64::from(words[0]);
                assert_eq!(sources.kinds(head), expected, "{code}");
            }
        }
    }
}
