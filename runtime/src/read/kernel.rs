//! Kernels: their descriptors, their metadata, and what follows from the two.

use std::borrow::Cow;

use gfxpatch_isa::{Bits, WaveSize};
use gfxpatch_object::{self as object, metadata as keys};
use gfxpatch_targets::machine::DescriptorFields;

use super::Metadata;
use crate::Target;

/// The 64 bytes from which the hardware starts a kernel, with the names that the spec gives them.
#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub(super) raw: object::Descriptor<'a>,
    pub(super) target: &'static Target,
}

impl Descriptor<'_> {
    fn role(&self, pick: impl Fn(&DescriptorFields) -> Option<Bits>) -> Option<u32> {
        Some(self.raw.get(pick(self.target.descriptor.roles.as_ref()?)?))
    }

    /// Where it lies.
    pub fn address(&self) -> u64 {
        self.raw.address
    }

    /// Its content.
    pub fn bytes(&self) -> &[u8; 64] {
        &self.raw.bytes
    }

    /// Each named dword, by offset.
    pub fn words(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.target.descriptor.words.iter().map(|&(name, bits)| (name, self.raw.get(bits)))
    }

    /// Each named part of those, by position.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.target.descriptor.fields.iter().map(|&(name, bits)| (name, self.raw.get(bits)))
    }

    /// A word or a field, by its name in the target's `descriptor.ron`.
    pub fn get(&self, name: &str) -> Option<u32> {
        self.words().chain(self.fields()).find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The wave size that the kernel runs with.
    pub fn wave(&self) -> WaveSize {
        match self.role(|fields| fields.wave32) {
            Some(0) => WaveSize::Wave64,
            Some(_) => WaveSize::Wave32,
            None => self.target.default_wave(),
        }
    }

    /// How many VGPRs it asks for: its blocks times their size.
    pub fn vector_registers(&self) -> Option<u16> {
        let file = self.target.compute_unit.as_ref()?.vgpr_file(self.wave());
        Some(file.allocated(self.role(|fields| Some(fields.vector_blocks))?))
    }

    /// The bytes of private (scratch) memory per lane.
    pub fn private_bytes(&self) -> Option<u32> {
        self.role(|fields| Some(fields.private_size))
    }

    /// The bytes of LDS per workgroup, without those that a launch adds.
    pub fn shared_bytes(&self) -> Option<u32> {
        self.role(|fields| Some(fields.shared_size))
    }
}

/// An entry point that the host can launch.
#[derive(Clone)]
#[non_exhaustive]
pub struct Kernel<'a> {
    /// Its descriptor's symbol, without `.kd`.
    pub name: Cow<'a, str>,
    /// Its first instruction, for [`Object::function_at`](super::Object::function_at).
    pub entry: u64,
    /// What the hardware reads.
    pub descriptor: Descriptor<'a>,
    /// Its entry in `amdhsa.kernels`.
    pub metadata: Option<Metadata<'a>>,
}

/// One member of a kernel's argument block.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Argument<'a> {
    /// Its name in the source, if the compiler kept it.
    pub name: Option<&'a str>,
    /// Such as `global_buffer`, `by_value` or `hidden_block_count_x`.
    pub kind: Option<&'a str>,
    /// Where it lies in the block.
    pub offset: Option<u64>,
    /// How many bytes it takes.
    pub size: Option<u64>,
    /// All its keys.
    pub metadata: Metadata<'a>,
}

impl<'a> Argument<'a> {
    /// The arguments in a kernel's entry of the metadata.
    pub fn list(kernel: Option<Metadata<'a>>) -> impl Iterator<Item = Self> + use<'a> {
        let list = kernel.and_then(|entry| entry.get(".args"));
        list.into_iter().flat_map(Metadata::items).map(|metadata| Argument {
            name: metadata.get(".name").and_then(Metadata::text),
            kind: metadata.get(".value_kind").and_then(Metadata::text),
            offset: metadata.get(".offset").and_then(Metadata::integer),
            size: metadata.get(".size").and_then(Metadata::integer),
            metadata,
        })
    }
}

/// How many waves of a kernel one SIMD can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Occupancy {
    /// The number of waves.
    pub waves: u16,
    /// What runs out first.
    pub limit: Limit,
}

/// A resource that waves compete for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Limit {
    /// The SIMD holds no more, however small they are.
    WaveSlots,
    /// The VGPR file.
    VectorRegisters,
    /// The SGPR file.
    ScalarRegisters,
    /// The LDS.
    SharedMemory,
}

impl<'a> Kernel<'a> {
    /// A number of its metadata, by a key such as `.sgpr_spill_count`.
    pub fn number(&self, key: &str) -> Option<u64> {
        self.metadata?.get(key)?.integer()
    }

    /// Its arguments, the hidden ones included.
    pub fn arguments(&self) -> impl Iterator<Item = Argument<'a>> + use<'a> {
        Argument::list(self.metadata)
    }

    /// The bound that its registers and its fixed LDS set, with workgroups of the
    /// largest size that it allows. Absent if the spec does not give the processor's resources.
    pub fn occupancy(&self) -> Option<Occupancy> {
        let descriptor = &self.descriptor;
        let unit = descriptor.target.compute_unit.as_ref()?;
        let file = unit.vgpr_file(descriptor.wave());
        let scalars = || self.number(keys::SCALAR_COUNT);
        let by_scalars = unit.sgprs.and_then(|pool| u64::from(pool).checked_div(scalars()?));
        let by_shared = unit.shared_bytes.checked_div(descriptor.shared_bytes()?).map(|groups| {
            let size = self.number(keys::WORKGROUP_SIZE).unwrap_or(keys::LARGEST_WORKGROUP);
            let waves = size.div_ceil((file.lanes_per_round / unit.simds).into());
            waves.saturating_mul(groups.into()).div_ceil(unit.simds.into())
        });
        let bounds = [
            (Some(file.most_waves.into()), Limit::WaveSlots),
            (Some(file.waves(descriptor.vector_registers()?).into()), Limit::VectorRegisters),
            (by_scalars, Limit::ScalarRegisters),
            (by_shared, Limit::SharedMemory),
        ];
        let bound = |(waves, limit): (Option<u64>, _)| {
            Some(Occupancy { waves: waves?.try_into().ok()?, limit })
        };
        bounds.into_iter().filter_map(bound).min()
    }
}
