//! What a kernel asks for when it is launched, and what a processor has to give.

use gfxpatch_isa::{Bits, WaveSize};

use super::{DescriptorFields, VgprFile};

/// The names of a descriptor's parts. Empty if the spec does not describe it.
pub struct DescriptorLayout {
    pub words: &'static [(&'static str, Bits)],
    pub fields: &'static [(&'static str, Bits)],
    pub roles: Option<DescriptorFields>,
}

/// The SIMDs over which one workgroup spreads.
pub struct ComputeUnit {
    pub simds: u16,
    /// In wave32 and in wave64.
    pub vgpr_files: [VgprFile; 2],
    /// The SGPRs of a SIMD, if its waves compete for them.
    pub sgprs: Option<u16>,
    /// The size of the LDS.
    pub shared_bytes: u32,
}

impl ComputeUnit {
    pub fn vgpr_file(&self, wave: WaveSize) -> &VgprFile {
        &self.vgpr_files[wave as usize]
    }
}
