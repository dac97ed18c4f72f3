//! Equality of register values.

/// Which NaNs count as equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Nans {
    /// None: bits are compared.
    #[default]
    Exact,
    /// Those of 32 bits.
    F32,
    /// Those in each half of a register.
    F16,
}

impl Nans {
    /// The first lane in which two registers differ.
    pub fn first_difference(self, a: &[u32], b: &[u32]) -> Option<usize> {
        a.iter().zip(b).position(|(&a, &b)| a != b && self.canonical(a) != self.canonical(b))
    }

    fn canonical(self, word: u32) -> u32 {
        let half = |half: u32| if half & 0x7fff > 0x7c00 { 0x7fff } else { half };
        match self {
            Self::F32 if f32::from_bits(word).is_nan() => u32::MAX,
            Self::F16 => half(word >> 16) << 16 | half(word & 0xffff),
            _ => word,
        }
    }
}
