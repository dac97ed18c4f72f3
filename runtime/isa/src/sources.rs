//! Tells what kinds of code an instruction's sources hold, for all of them at once and with no
//! branch. The tables rely on it only where their builder has seen that the spec agrees.

use crate::Bits;

/// Some source fields in the first two dwords, as the bits of each from its eighth up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Sources(pub u64);

/// For each kind of code, the eighth bit of every field that holds one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kinds {
    /// Below 128: the scalar registers.
    pub scalar: u64,
    /// 255: the literal.
    pub literal: u64,
    /// 224 to 239 and 248 to 254: specials, and whatever else lengthens an instruction.
    pub unusual: u64,
}

impl Sources {
    /// The bits that no field can claim.
    pub(crate) const SPARE: u64 = 0x7f << 32 | 0x7f;

    /// Nothing if a field lies further on, or has neither 8 nor 9 bits.
    pub fn of(fields: &[Bits]) -> Option<Self> {
        fields.iter().try_fold(Self(0), |all, field| {
            let fits = field.word < 2 && matches!(field.width, 8 | 9);
            fits.then(|| Self(all.0 | u64::from(field.max() & !0x7f) << field.offset()))
        })
    }

    /// What the fields hold in these two dwords.
    #[inline(always)]
    pub fn kinds(self, words: u64) -> Kinds {
        let names_vector = (words & self.0) >> 1;
        let fields = self.0 & !(self.0 << 1) & !names_vector;
        // Each bit of these says that it starts a run of so many ones, downwards.
        let two = words & words << 1;
        let (three, four) = (two & words << 2, two & two << 2);
        let (five, eight) = (four & words << 4, four & four << 4);
        Kinds {
            scalar: fields & !words,
            literal: fields & eight,
            unusual: fields & (three ^ four ^ five ^ eight),
        }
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
