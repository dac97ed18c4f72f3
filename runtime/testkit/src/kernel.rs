//! Kernel descriptors and metadata.

use gfxpatch::Target;
use gfxpatch::isa::{File, WaveSize};
use rmpv::Value;

use crate::assembly::wave_of;
use crate::elf::Fields;
use crate::{Function, disassemble};

pub const DESCRIPTOR_SIZE: usize = 64;
pub const ENTRY_OFFSET_AT: usize = 16;
const VCC: [u16; 2] = [106, 107];
/// Round to nearest even, and keep subnormals.
const FLOAT_MODES: u32 = 0xf0 << 12;
const WGP_MODE: u32 = 1 << 29;
const WAVE32: u32 = 1 << 10;
const DYNAMIC_STACK: u32 = 1 << 11;

/// What the hardware reads before it starts a kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Descriptor {
    /// The address of the descriptor itself.
    pub address: u64,
    /// The address of the first instruction.
    pub entry: u64,
    /// How many VGPRs a wave is given.
    pub vgprs: u32,
    /// How many SGPRs hold arguments.
    pub user_sgprs: u32,
    /// INST_PREF_SIZE.
    pub prefetch_lines: u32,
    /// The size of each lane's private segment.
    pub private_bytes: u32,
    /// Whether the wave is given that segment.
    pub has_private_segment: bool,
    /// All of it.
    pub bytes: [u8; DESCRIPTOR_SIZE],
}

impl Descriptor {
    pub(crate) fn read(target: &Target, address: u64, bytes: &[u8]) -> Self {
        let word = |at: usize| Fields(&bytes[at..]).u32();
        let prefetch_mask = if target.name().starts_with("gfx11") { 0x3f } else { 0xff };
        Self {
            address,
            entry: address.wrapping_add(Fields(&bytes[ENTRY_OFFSET_AT..]).u64()),
            vgprs: ((word(48) & 0x3f) + 1) * granule(target, word(56) & WAVE32 != 0),
            user_sgprs: word(52) >> 1 & if has_banks(target) { 0x3f } else { 0x1f },
            prefetch_lines: word(44) >> 4 & prefetch_mask,
            private_bytes: word(4),
            has_private_segment: word(52) & 1 != 0,
            bytes: *bytes.first_chunk().expect("a descriptor lies inside its section"),
        }
    }
}

fn has_banks(target: &Target) -> bool {
    target.isa().registers.vector_count > 256
}

fn granule(target: &Target, is_wave32: bool) -> u32 {
    4 << u32::from(is_wave32) << u32::from(has_banks(target))
}

fn is_wave32(target: &Target, kernel: &Function) -> bool {
    wave_of(target.isa(), &kernel.text) == WaveSize::Wave32
}

/// How many registers some code names, as a compiler would count them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    vgprs: u32,
    sgprs: u32,
    uses_vcc: bool,
}

impl Usage {
    /// Banks are followed in address order, which is enough for a default.
    pub fn of(target: &Target, words: &[u32]) -> Self {
        let (mut usage, mut banks) = (Self::default(), 0);
        for instruction in disassemble(target, 0, words).iter().flat_map(|line| line.content) {
            if instruction.mnemonic() == "s_set_vgpr_msb" {
                banks = instruction.words()[0];
            }
            instruction.for_each_register(|register, _, slot| {
                let end = u32::from(register.index) + u32::from(register.count);
                let bank = slot.map_or(0, |slot| banks >> (2 * slot) & 3);
                match register.file {
                    File::Vector => usage.vgprs = usage.vgprs.max(256 * bank + end),
                    File::Scalar if register.index < VCC[0] => usage.sgprs = usage.sgprs.max(end),
                    File::Scalar => usage.uses_vcc |= VCC.contains(&register.index),
                    _ => {}
                }
            });
        }
        usage
    }

    fn vgpr_count(self, kernel: &Function) -> u32 {
        kernel.vgprs.unwrap_or(self.vgprs.clamp(1, 1024))
    }

    fn sgpr_count(self, kernel: &Function) -> u32 {
        kernel.sgprs.unwrap_or(self.sgprs.max(kernel.user_sgprs) + 2 * u32::from(self.uses_vcc))
    }
}

/// The descriptor of `kernel`, less its entry offset.
pub fn descriptor(target: &Target, kernel: &Function, usage: Usage) -> Vec<u8> {
    let is_wave32 = is_wave32(target, kernel);
    let blocks = usage.vgpr_count(kernel).div_ceil(granule(target, is_wave32)).saturating_sub(1);
    let has_private_segment = kernel.private_bytes > 0 || kernel.has_dynamic_stack;
    let mut words = [0; DESCRIPTOR_SIZE / 4];
    words[1] = kernel.private_bytes;
    words[11] = kernel.prefetch_lines << 4;
    let has_wgps = target.isa().waves.contains(&WaveSize::Wave32) && !has_banks(target);
    words[12] = blocks | FLOAT_MODES | (u32::from(has_wgps && !kernel.is_in_cu_mode) * WGP_MODE);
    words[13] = u32::from(has_private_segment) | kernel.user_sgprs << 1;
    words[14] = u32::from(is_wave32) * WAVE32 + u32::from(kernel.has_dynamic_stack) * DYNAMIC_STACK;
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The entry of `kernel` in the metadata.
pub fn metadata(target: &Target, kernel: &Function, usage: Usage) -> Value {
    let mut entries = vec![
        (".group_segment_fixed_size", 0.into()),
        (".kernarg_segment_align", 8.into()),
        (".kernarg_segment_size", 0.into()),
        (".max_flat_workgroup_size", kernel.lanes.into()),
        (".name", kernel.name.as_str().into()),
        (".private_segment_fixed_size", kernel.private_bytes.into()),
        (".sgpr_count", usage.sgpr_count(kernel).into()),
        (".symbol", format!("{}.kd", kernel.name).into()),
        (".uses_dynamic_stack", kernel.has_dynamic_stack.into()),
        (".vgpr_count", usage.vgpr_count(kernel).into()),
        (".wavefront_size", if is_wave32(target, kernel) { 32 } else { 64 }.into()),
    ];
    entries.extend(kernel.cluster.map(|sizes| (".cluster_dims", Value::from_iter(sizes))));
    entries.extend(kernel.revision.as_deref().map(|text| (".gfx1250_revision", text.into())));
    map(entries)
}

/// The payload of the metadata note.
pub fn document(target: &Target, kernels: Vec<Value>) -> Vec<u8> {
    let document = map(vec![
        ("amdhsa.kernels", Value::Array(kernels)),
        ("amdhsa.target", format!("amdgcn-amd-amdhsa--{}", target.name()).into()),
        ("amdhsa.version", Value::from_iter([1, 2])),
    ]);
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &document).expect("a vector takes any bytes");
    bytes
}

fn map(mut entries: Vec<(&str, Value)>) -> Value {
    entries.sort_by_key(|entry| entry.0);
    Value::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}
