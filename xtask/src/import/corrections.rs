//! What LLVM's MC layer does not say, or says wrongly. Only this part of the importer knows names.

use gfxpatch_isa::Access;
use gfxpatch_isa::Flow;
use gfxpatch_spec::isa::{Element, Family, Type};
use gfxpatch_spec::source::Name;

use super::merge::Row;

/// Lines whose second internal operand is a single and a double.
pub const FLOAT_SOURCES: [&str; 2] = ["v_cvt_i32_f32_e32 v0, 1.0", "v_cvt_i32_f64_e32 v0, 1.0"];

/// How a lane mask is printed where the encoding implies it.
pub const IMPLIED_MASKS: [&str; 2] = ["vcc", "vcc_lo"];

/// The register that holds indexes and masks for other instructions.
pub const INDEX: &str = "m0";

/// The opcode number and the operands of the move in a dual instruction.
pub const DUAL_MOVE: u32 = 8;
pub const MOVE_OPERANDS: [&str; 2] = ["vdst", "src0"];

/// Settings that LLVM needs for ray tracing, a scale prefix, a compare-and-swap with an address
/// list, and 64-bit DPP.
pub const SEEDS: [&[(&str, u32)]; 4] = [
    &[("dmask", 15), ("r128", 1), ("unorm", 1)],
    &[("src2", 256), ("op_sel_hi", 0)],
    &[("dmask", 3), ("dim", 1)],
    &[("dpp_ctrl", 0x151)],
];

/// The only register that some scalar operands take.
pub const NULL: &str = "null";

/// By the start of a mnemonic. Any other opcode with a `target` is a conditional branch.
const FLOWS: [(&str, Flow); 13] = [
    ("s_branch", Flow::Jump),
    ("s_call_", Flow::Call),
    ("s_setpc_", Flow::IndirectJump),
    ("s_set_pc_", Flow::IndirectJump),
    ("s_rfe_", Flow::IndirectJump),
    ("s_cbranch_g_fork", Flow::IndirectJump),
    ("s_cbranch_join", Flow::IndirectJump),
    ("s_swappc_", Flow::IndirectCall),
    ("s_swap_pc_", Flow::IndirectCall),
    ("s_add_pc_", Flow::OffsetJump),
    ("s_endpgm", Flow::End),
    ("s_code_end", Flow::Trap),
    ("v_illegal", Flow::Trap),
];

/// Opcodes whose first operand keeps some or all of its value, which LLVM leaves unsaid.
const KEEPS_DESTINATION: &[&str] = &[
    "s_cmov",
    "s_bitset",
    "mac_",
    "load_block",
    "movreld",
    "movrelsd",
    "swaprel",
    "s_subvector_",
    "_d16",
    "mixlo",
    "mixhi",
    "pkaccum",
    "v_writelane",
    "v_ashr_pk_",
];

/// Opcodes outside the memory families whose result arrives late.
const LATE: [&str; 3] = ["s_sendmsg_rtn", "s_get_barrier_state", "s_barrier_signal_isfirst"];

/// The LDS opcodes that still read M0 now that it no longer bounds their addresses.
const LDS_WITH_M0: [&str; 5] = ["addtid", "append", "consume", "gws", "ordered"];

/// Whether the assembler's `message` is about other fields than the operand that was changed.
pub fn blames_other_fields(message: &str) -> bool {
    message.contains("op_sel") || message.contains("constant bus")
}

/// Whether 16-bit sources come in pairs, for forms in which no literal can show it.
pub fn packs_sources(mnemonic: &str) -> bool {
    ["v_pk_", "v_dot2", "v_dual_dot2"].iter().any(|start| mnemonic.starts_with(start))
}

pub fn apply(mnemonic: &str, family: &Family, row: &mut Row) {
    let mentions = |parts: &[&str]| parts.iter().any(|part| mnemonic.contains(part));
    let (operands, group) = (&mut row.signature.0, &mut row.group);
    let has_target =
        family.name.starts_with("sop") && operands.iter().any(|operand| operand.name == "target");
    let flow = FLOWS.iter().find(|(start, _)| mnemonic.starts_with(start));
    group.flow = flow.map_or(if has_target { Flow::Branch } else { Flow::Next }, |(_, flow)| *flow);
    group.memory = mentions(&LATE);
    group.indexed = mentions(&["movrel", "swaprel", "s_set_gpr_idx_on"]);
    let m0 = Name(INDEX);
    if family.name.0 == "ds" && !mentions(&LDS_WITH_M0) && !group.modifiers.contains(&Name("gds")) {
        group.reads.retain(|name| *name != m0);
    }
    if (group.indexed || (family.name.0 == "ds" && mentions(&LDS_WITH_M0)))
        && !group.reads.contains(&m0)
    {
        group.reads.push(m0);
    }
    for operand in operands.iter_mut() {
        match operand.name {
            "imm16" if mnemonic.ends_with("_i32") => operand.name = "simm16",
            "imm16" if mnemonic.ends_with("_u32") => operand.name = "uimm16",
            "ssrc0" | "ssrc1" if mnemonic.starts_with("s_cmp_") && mnemonic.ends_with("_f16") => {
                operand.ty = Some(Type::Elements(Element::F16, [1, 1]))
            }
            "src1" if mentions(&["fmamk", "madmk"]) => operand.name = "addend",

            "src2" if mnemonic.starts_with("v_smfmac") => operand.name = "index",
            "vdata" | "sdata" if mentions(&["image_atomic", "s_atomic", "s_buffer_atomic"]) => {
                operand.access = Access::Modify
            }
            _ => {}
        }
    }
    let Some(first) = operands.first_mut() else { return };
    let is_result = first.access == Access::Write || mentions(&["movreld", "movrelsd", "swaprel"]);
    let is_whole = first.ty == Some(Type::Elements(Element::B32, [1, 1]));
    let writes_half = first.name == "vdst"
        && (is_whole || mnemonic.starts_with("v_wmma"))
        && has_narrow_result(mnemonic, &group.modifiers);
    let is_half = first.ty.as_ref().is_some_and(Type::is_half);
    if is_result && !is_half && (mentions(KEEPS_DESTINATION) || writes_half) {
        first.access = Access::Modify;
    }
}

/// Whether the result fills only half of each register. The first type in a mnemonic is its own.
fn has_narrow_result(mnemonic: &str, modifiers: &[Name]) -> bool {
    let is_type = |word: &&str| {
        word.trim_start_matches(['b', 'f', 'i', 'u', 'p']).parse::<u8>().is_ok()
            && word.len() > 1
            && !word.starts_with('p')
    };
    let is_narrow =
        mnemonic.split('_').find(is_type).is_some_and(|ty| ty.ends_with("16") || ty.ends_with('8'));
    let is_packed = ["_pk", "v_pack_", "v_sad_", "v_msad_", "v_lerp_"]
        .iter()
        .any(|part| mnemonic.contains(part))
        && !mentions_bytes(mnemonic);
    let selects_half = !mnemonic.starts_with("v_wmma") || modifiers.contains(&Name("op_sel"));
    mnemonic.starts_with("v_")
        && !mnemonic.starts_with("v_swmmac")
        && is_narrow
        && !is_packed
        && selects_half
}

/// Whether a packed result is two bytes.
fn mentions_bytes(mnemonic: &str) -> bool {
    ["v_sat_pk", "_pk_fp8", "_pk_bf8"].iter().any(|part| mnemonic.contains(part))
}
