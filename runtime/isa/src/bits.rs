//! Bit fields over the words of an instruction.

/// The length of the longest instruction, in dwords.
pub const MAX_WORDS: usize = 5;

/// The words of an instruction, or a mask over them.
pub type Words = [u32; MAX_WORDS];

/// A run of bits inside one dword.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Bits {
    /// Which dword holds the run.
    pub word: u8,
    /// The lowest bit, counted within that dword.
    pub shift: u8,
    /// The number of bits. An empty run reads as zero.
    pub width: u8,
}

impl Bits {
    /// The `width` bits from `offset`, counted from the start of the instruction.
    pub const fn at(offset: u8, width: u8) -> Self {
        Self { word: offset / 32, shift: offset % 32, width }
    }

    /// The lowest bit, counted from the start of the instruction.
    pub const fn offset(self) -> u8 {
        self.word.wrapping_mul(32).wrapping_add(self.shift)
    }

    /// The largest value that fits.
    #[inline]
    pub const fn max(self) -> u32 {
        const MAXIMA: [u32; 256] = {
            let (mut maxima, mut width) = ([u32::MAX; 256], 0);
            while width < 32 {
                maxima[width] = (1 << width) - 1;
                width += 1;
            }
            maxima
        };
        MAXIMA[self.width as usize]
    }

    /// Reads the run.
    #[inline]
    pub fn get(self, words: &Words) -> u32 {
        words[self.index()].wrapping_shr(self.shift.into()) & self.max()
    }

    /// Overwrites the run with the low bits of `value`.
    #[inline]
    pub fn put(self, words: &mut Words, value: u32) {
        let shift = u32::from(self.shift);
        let word = &mut words[self.index()];
        *word = *word & !self.max().wrapping_shl(shift) | (value & self.max()).wrapping_shl(shift);
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.word).min(MAX_WORDS - 1)
    }
}

/// One optional bit, counted from the start of the instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bit(pub u8);

impl Bit {
    /// No bit: it reads as clear and ignores writes.
    pub const NONE: Self = Self(u8::MAX);

    /// Whether there is such a bit.
    #[inline]
    pub fn exists(self) -> bool {
        self != Self::NONE
    }

    /// Reads the bit.
    #[inline]
    pub fn get(self, words: &Words) -> bool {
        self.exists() && Bits::at(self.0, 1).get(words) != 0
    }

    /// Writes the bit.
    #[inline]
    pub fn put(self, words: &mut Words, value: bool) {
        if self.exists() {
            Bits::at(self.0, 1).put(words, value.into());
        }
    }
}

/// A number of up to 32 bits, joined from runs that are listed from its low end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Field(pub [Bits; Field::MAX_RUNS]);

impl Field {
    /// How many runs a field can join.
    pub const MAX_RUNS: usize = 4;

    /// Joins `(offset, width)` runs. Any beyond [`Self::MAX_RUNS`] are dropped.
    pub const fn new(runs: &[(u8, u8)]) -> Self {
        let mut joined = [Bits::at(0, 0); Self::MAX_RUNS];
        let mut index = 0;
        while index < runs.len() && index < Self::MAX_RUNS {
            joined[index] = Bits::at(runs[index].0, runs[index].1);
            index += 1;
        }
        Self(joined)
    }

    /// The runs that are in use.
    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = Bits> {
        self.0.iter().copied().take_while(|run| run.width != 0)
    }

    /// The number of bits.
    #[inline]
    pub fn width(&self) -> u8 {
        self.0.iter().fold(0, |sum, run| sum.wrapping_add(run.width))
    }

    /// The largest unsigned value that fits.
    #[inline]
    pub fn max(&self) -> u32 {
        Bits::at(0, self.width()).max()
    }

    /// Reads the field.
    #[inline]
    pub fn get(&self, words: &Words) -> u32 {
        let (mut value, mut shift) = (self.0[0].get(words), u32::from(self.0[0].width));
        for run in self.0[1..].iter().take_while(|run| run.width != 0) {
            value |= run.get(words).wrapping_shl(shift);
            shift += u32::from(run.width);
        }
        value
    }

    /// Overwrites the field with the low bits of `value`.
    #[inline]
    pub fn put(&self, words: &mut Words, mut value: u32) {
        for run in self.runs() {
            run.put(words, value);
            value = value.wrapping_shr(run.width.into());
        }
    }

    /// The bits that the field occupies.
    pub fn mask(&self) -> Words {
        let mut mask = Words::default();
        self.put(&mut mask, u32::MAX);
        mask
    }

    /// The number that the raw `value` of this field stands for.
    #[inline]
    pub fn extend(&self, value: u32, signed: bool) -> i64 {
        let sign = if signed { i64::from(self.max() / 2) + 1 } else { 0 };
        (i64::from(value) ^ sign) - sign
    }

    /// The raw value for `number`, if it fits.
    #[inline]
    pub fn narrow(&self, number: i64, signed: bool) -> Option<u32> {
        let raw = number as u32 & self.max();
        (self.extend(raw, signed) == number).then_some(raw)
    }
}

/// Puts a lone number where fields can be read from it.
#[inline]
pub(crate) fn lone(value: u32) -> Words {
    [value, 0, 0, 0, 0]
}

#[inline]
pub(crate) fn union(left: Words, right: Words) -> Words {
    std::array::from_fn(|index| left[index] | right[index])
}
