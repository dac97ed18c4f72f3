//! What a kernel asks for when it is launched, and what a processor has to give.

use gfxpatch_isa::{Bits, WaveSize};

use super::{DescriptorFields, VectorFile};

/// The names of a descriptor's parts. Empty if the spec does not describe it.
pub struct DescriptorLayout {
    pub words: &'static [(&'static str, Bits)],
    pub fields: &'static [(&'static str, Bits)],
    pub roles: Option<DescriptorFields>,
}

/// The SIMDs over which one workgroup spreads.
pub struct Unit {
    pub simds: u16,
    /// In wave32 and in wave64.
    pub vector_files: [VectorFile; 2],
    /// The scalar registers of a SIMD, if its waves compete for them.
    pub scalars: Option<u16>,
    /// The size of the local data share.
    pub shared_bytes: u32,
}

impl Unit {
    pub fn vector_file(&self, wave: WaveSize) -> &VectorFile {
        &self.vector_files[wave as usize]
    }
}
