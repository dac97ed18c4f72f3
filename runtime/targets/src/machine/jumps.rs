//! Encodes short branches and long jumps.

use gfxpatch_isa::{Bits, File, MAX_WORDS, Register, Value, WaveSize};

use super::{Machine, Reason, Sequence, SgprSet, WORD};

impl Machine {
    /// The short `branch` at `from`, aimed at `to`. `None` if that is out of reach.
    #[inline]
    pub fn refit(&self, branch: u32, from: u64, to: u64) -> Option<u32> {
        let (distance, mut words) = (to.wrapping_sub(from + WORD) as i64, [branch; MAX_WORDS]);
        self.branch_offset.put(&mut words, (distance / WORD as i64) as u32);
        (-self.reach()..self.reach()).contains(&distance).then_some(words[0])
    }

    /// Where the short `branch` at `from` goes.
    #[inline]
    pub fn aim_of(&self, branch: u32, from: u64) -> u64 {
        let Bits { shift, width, .. } = self.branch_offset;
        let distance = (branch << (32 - shift - width)) as i32 >> (32 - width);
        (from + WORD).wrapping_add_signed(i64::from(distance) * WORD as i64)
    }

    /// An unconditional short branch.
    pub fn short_jump(&self, from: u64, to: u64) -> Option<u32> {
        self.refit(self.jump, from, to)
    }

    /// A short branch reaches `-reach..reach` bytes from its end.
    pub fn reach(&self) -> i64 {
        (WORD as i64) << (self.branch_offset.width - 1)
    }

    /// The most that [`Self::far_jump`] takes.
    pub fn far_jump_size(&self, needs_drain: bool) -> u64 {
        let pair = Register::new(File::Scalar, 0, 2);
        self.far_jump(pair, needs_drain, i32::MAX as u64 - 64, 0)
            .map_or(1, |words| words.len() as u64)
            * WORD
    }

    /// Whether a long jump would overwrite SCC while that is among the `live`.
    pub fn far_jump_harms(&self, live: impl Fn() -> SgprSet) -> bool {
        let mut sequence = Sequence::new(self.isa, WaveSize::Wave64);
        _ = (self.long_jump)(Value::Register(Register::new(File::Scalar, 0, 2)), 0, &mut sequence);
        let mut writes = sequence.items.iter().map(|item| SgprSet::used_by(&item.instruction).1);
        writes.any(|written| written.meets(SgprSet::SCC)) && live().meets(SgprSet::SCC)
    }

    /// A jump of any reach, that starts at `from`.
    pub fn far_jump(
        &self,
        pair: Register,
        needs_drain: bool,
        from: u64,
        to: u64,
    ) -> Result<Vec<u32>, Reason> {
        let mut sequence = Sequence::new(self.isa, WaveSize::Wave64);
        if needs_drain {
            (self.drain)(&mut sequence)?;
        }
        let start = from + sequence.words().count() as u64 * WORD;
        (self.long_jump)(Value::Register(pair), to.wrapping_sub(start) as i64, &mut sequence)?;
        Ok(sequence.words().collect())
    }
}
