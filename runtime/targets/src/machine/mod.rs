//! The vocabulary in which the spec tells the engine how code is laid out on a GPU.

mod accessor;
mod banks;
mod jumps;
mod launch;
mod sequence;
mod sgprs;
mod vgprs;

use std::borrow::Cow;

pub use accessor::OperandAccessor;
pub use banks::Banks;
use gfxpatch_isa::scan::Scan;
pub use gfxpatch_isa::vocabulary::Role;
use gfxpatch_isa::{Bits, Instruction, Isa, Value, WaveSize};
pub use launch::{ComputeUnit, DescriptorLayout};
pub use sequence::{Planned, Sequence};
pub use sgprs::{EXEC, SgprSet};
pub use vgprs::{VgprSet, for_each_vector, names_vgpr};

/// Why something cannot be done at a site.
pub type Reason = Cow<'static, str>;

/// The size of a dword, of which every instruction is a whole number.
pub const WORD: u64 = 4;

type Template = fn(&mut Sequence) -> Result<(), Reason>;

/// What the engine needs to know of an instruction set, beyond its encodings.
pub struct Machine {
    pub isa: &'static Isa,
    pub scan: &'static Scan,
    pub descriptor: DescriptorFields,
    pub sgprs: SgprRoles,
    pub vgprs: VgprRoles,
    /// In wave32 and in wave64, on the smallest of its processors.
    pub vgpr_files: [VgprFile; 2],
    /// The size of an instruction cache line.
    pub line: u64,
    /// How far instruction fetch may run past the last line of code.
    pub end_padding: u64,
    pub no_op: u32,
    /// Fills space that holds no code.
    pub filler: u32,
    /// Follows a function that has no terminator.
    pub trap: u32,
    /// An unconditional short branch, to the next instruction.
    pub jump: u32,
    /// Where a short branch keeps its signed offset, in dwords from the next instruction.
    pub branch_offset: Bits,
    /// Jumps a distance from its own first byte, through a pair of SGPRs. It is longest
    /// when it goes far back.
    pub long_jump: fn(pair: Value, distance: i64, &mut Sequence) -> Result<(), Reason>,
    /// Waits for everything in flight, after which any dead register may be written.
    pub drain: Template,
    /// Changes the VGPR banks.
    pub switch_banks: fn(old: i64, new: i64, &mut Sequence) -> Result<(), Reason>,
    /// Inverts EXEC, and changes nothing else.
    pub invert_exec: Option<Template>,
    pub save: Transfers,
    pub restore: Transfers,
    pub role: fn(&Instruction) -> Result<Option<Role>, Reason>,
}

impl Machine {
    pub fn no_op_instruction(&self) -> Option<Instruction> {
        self.isa.decode(&self.no_op.to_le_bytes(), WaveSize::Wave64)
    }

    /// The instruction at the start of a patch's words.
    #[inline]
    pub fn decode(&self, words: &[u32], wave: WaveSize) -> Option<Instruction> {
        let padded = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        self.isa.decode_words(padded, wave).filter(|found| found.words().len() <= words.len())
    }

    pub fn vgpr_file(&self, wave: WaveSize) -> &VgprFile {
        &self.vgpr_files[wave as usize]
    }
}

/// Moves a live register out of the way of a patch, or back.
pub struct Transfers {
    /// Between an SGPR and one lane of a VGPR.
    pub scalar: fn(scalar: Value, vector: Value, lane: i64, &mut Sequence) -> Result<(), Reason>,
    /// Between a VGPR and private memory.
    pub vector: fn(vector: Value, offset: i64, &mut Sequence) -> Result<(), Reason>,
}

/// How the waves of a SIMD share its VGPRs.
#[derive(Debug, Clone, Copy)]
pub struct VgprFile {
    /// A descriptor counts blocks of this many.
    pub granule: u16,
    /// The hardware hands out blocks of this many.
    pub allocation: u16,
    /// How many there are in all.
    pub pool: u16,
    /// How many one wave can have.
    pub most: u16,
    pub most_waves: u16,
    /// How many lanes of a workgroup one wave on each of its SIMDs makes.
    pub lanes_per_round: u16,
    /// The same for a workgroup that stays on one CU.
    pub lanes_per_round_on_cu: u16,
}

impl VgprFile {
    pub fn allocated(&self, blocks_less_one: u32) -> u16 {
        (blocks_less_one as u16).saturating_add(1).saturating_mul(self.granule)
    }

    pub fn waves(&self, allocated: u16) -> u16 {
        (self.pool / self.allocation / allocated.div_ceil(self.allocation))
            .clamp(1, self.most_waves)
    }

    /// The largest allocation with which a whole workgroup still fits, or no fewer waves than now.
    pub fn limit(&self, allocated: u16, workgroup: u64, is_on_cu: bool) -> u16 {
        let lanes = if is_on_cu { self.lanes_per_round_on_cu } else { self.lanes_per_round };
        let waves = workgroup.div_ceil(lanes.into()).clamp(1, self.waves(allocated).into());
        let share = self.pool / waves as u16 / self.allocation * self.allocation;
        (share.min(self.most) / self.granule * self.granule).max(allocated)
    }
}

/// Where a kernel descriptor keeps what layout reads and updates.
pub struct DescriptorFields {
    /// How many cache lines are fetched before a wave starts.
    pub prefetch_lines: Option<Bits>,
    /// How many SGPRs hold arguments at the entry.
    pub user_scalars: Bits,
    /// Set in a kernel that runs 32 lanes. Without the field, all run 64.
    pub wave32: Option<Bits>,
    /// How many blocks of VGPRs a wave gets, less one.
    pub vector_blocks: Bits,
    /// Set if the program allocates them as it runs.
    pub dynamic_vectors: Option<Bits>,
    /// How many blocks of shared VGPRs follow a wave's own.
    pub shared_vectors: Option<Bits>,
    /// Set if a workgroup spreads over a WGP, and clear if it stays on one CU.
    pub wgp_mode: Option<Bits>,
    /// The bytes of LDS per workgroup.
    pub shared_size: Bits,
    /// The bytes of private memory per lane.
    pub private_size: Bits,
    /// Set if there is private memory at all.
    pub private_enabled: Bits,
    /// Set if the stack may grow past that size.
    pub dynamic_stack: Bits,
}

/// What the SGPRs may be used for.
pub struct SgprRoles {
    /// Every wave has these, and a patch may borrow a free one.
    pub scratch: SgprSet,
    /// The calling convention lets a callee overwrite these.
    pub call_clobbered: SgprSet,
    /// It may overwrite these too, and they hold neither arguments nor results.
    pub temporaries: SgprSet,
    /// Where the calling convention puts the return address.
    pub return_address: SgprSet,
    /// If any of these is used, a kernel's metadata counts all of them on top of the others.
    pub counted_apart: SgprSet,
}

impl SgprRoles {
    /// The first register of the return address.
    pub fn usual_pair(&self) -> Option<u16> {
        self.return_address.first_tuple(2).map(|pair| pair.index)
    }
}

/// What the calling convention says of the VGPRs.
pub struct VgprRoles {
    /// These may hold a callee's results.
    pub results: VgprSet,
    /// A callee may overwrite these, and they hold neither arguments nor results.
    pub call_clobbered: VgprSet,
}

/// The size of an instruction in bytes.
pub fn size_of(instruction: &Instruction) -> u64 {
    instruction.size() as u64
}
