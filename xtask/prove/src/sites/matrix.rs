//! Matrix products.

use gfxpatch_testkit::Random;

use crate::Nans;
use crate::draft::{Draft, Role, Tuple};

const BYTE_PAIRS: [&str; 4] = ["fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"];
/// With their sizes in VGPRs.
const FORMATS: [(&str, u32); 5] = [("FP8", 16), ("BF8", 16), ("FP6", 12), ("BF6", 12), ("FP4", 8)];
/// Inline constants. The last four are other numbers in f16 than in f32.
const CONSTANTS: [&str; 9] = ["0", "0", "0.5", "1.0", "-4.0", "0.15915494", "1", "64", "-3"];
/// Bits 58:50 of a scale prefix.
const UNUSED_SOURCE: u32 = 0x1ff << 18;
/// The manual requires this of every product. A patch that moves the result through the vector ALU
/// relies on it.
const ALL_LANES: u32 = u32::MAX;

struct Product {
    result: Tuple,
    factors: [Tuple; 2],
    /// Absent if it is a constant.
    accumulator: Option<Tuple>,
    operands: String,
}

/// Picks D, A, B and C. One NaN would hide a whole row, so they are rare.
fn product(draft: &mut Draft, result_size: u32, sizes: [u32; 2]) -> Product {
    let is_half = result_size == 4;
    let accumulator = (!draft.random.one_in(4)).then(|| draft.vector(Role::Src2, result_size));
    let result = draft.vector(Role::Dst, result_size);
    let factors = [draft.vector(Role::Src0, sizes[0]), draft.vector(Role::Src1, sizes[1])];
    let (kept, set) = if is_half { (0xdbff_dbff, 0) } else { (0x83ff_ffff, 0x4000_0000) };
    accumulator.iter().for_each(|&all| draft.fill(all, |random| mostly(random, kept) | set));
    // The second mask lets sums overflow an f16.
    let kept = draft.random.pick(&[0xbfbf_bfbf, 0xbfbf_bfbf, 0xf7f7_f7f7]);
    factors.iter().for_each(|&all| draft.fill(all, |random| mostly(random, kept)));
    let constant = draft.random.pick(&CONSTANTS);
    let start = accumulator.map_or(constant.to_owned(), |all| all.to_string());
    draft.nans = if is_half { Nans::F16 } else { Nans::F32 };
    let operands = format!("{result}, {}, {}, {start}", factors[0], factors[1]);
    Product { result, factors, accumulator, operands }
}

fn mostly(random: &mut Random, kept: u32) -> u32 {
    if random.one_in(400) { random.word() } else { random.word() & kept }
}

fn accumulator_modifiers(draft: &mut Draft) -> String {
    [draft.sometimes(3, "neg_lo:[0,0,1]"), draft.sometimes(3, "neg_hi:[0,0,1]")].join(" ")
}

fn reuse_hints(draft: &mut Draft) -> String {
    [draft.sometimes(3, "matrix_a_reuse"), draft.sometimes(3, "matrix_b_reuse")].join(" ")
}

/// The operands of a mixed-format product, and the modifiers that name its formats.
fn mixed(draft: &mut Draft) -> (String, String) {
    let [a, b] = [(); 2].map(|()| draft.random.pick(&FORMATS));
    let formats = format!("matrix_a_fmt:MATRIX_FMT_{} matrix_b_fmt:MATRIX_FMT_{}", a.0, b.0);
    (product(draft, 8, [a.1, b.1]).operands, formats)
}

/// Adds a product with either prefix, and returns the registers that hold its scales.
fn push_scaled(draft: &mut Draft, shape: &str, operands: &str, formats: &str) -> Vec<Tuple> {
    let (prefix, dwords) = draft.random.pick(&[("scale", 1), ("scale16", 2)]);
    let (mut registers, mut sources, mut modifiers) = (Vec::new(), Vec::new(), Vec::new());
    for side in ['a', 'b'] {
        let source = match draft.random.below(6) {
            0 => None,
            1 => Some(draft.scalar(dwords)),
            _ => Some(draft.vector(Role::Unbanked, dwords)),
        };
        // These bytes are finite and near 1 or above, in each of the formats.
        let scales = |random: &mut Random| random.word() & 0x0b0b_0b0b | 0x7070_7070;
        source.iter().for_each(|&all| draft.fill(all, scales));
        sources.push(source.map_or("0".into(), |all| all.to_string()));
        registers.extend(source);
        let (row, format) =
            (draft.random.below(2), draft.random.pick(&["E8", "E8", "E5M3", "E4M3"]));
        modifiers.push(format!("matrix_{side}_scale:MATRIX_SCALE_ROW{row}"));
        modifiers.push(format!("matrix_{side}_scale_fmt:MATRIX_SCALE_FMT_{format}"));
    }
    modifiers.extend([reuse_hints(draft), accumulator_modifiers(draft)]);
    let (sources, modifiers) = (sources.join(", "), modifiers.join(" "));
    let line = format!("v_wmma_{prefix}_f32_{shape} {operands}, {sources} {formats} {modifiers}");
    let unused = draft.random.pick(&[0, 0, 0x100, 0x80, 0x1ff]);
    draft.push_edited(&line, |words| words[1] = words[1] & !UNUSED_SOURCE | unused << 18);
    registers
}

pub fn scaled(draft: &mut Draft) {
    let (operands, formats) = mixed(draft);
    push_scaled(draft, "16x16x128_f8f6f4", &operands, &formats);
}

pub fn bare(draft: &mut Draft) {
    let ((operands, formats), modifiers) = (mixed(draft), accumulator_modifiers(draft));
    draft.push(format!("v_wmma_f32_16x16x128_f8f6f4 {operands} {formats} {modifiers}"));
}

fn push_bytes(draft: &mut Draft, result: &str, depth: u32) {
    let product = product(draft, if result == "f16" { 4 } else { 8 }, [depth / 8; 2]);
    let (inputs, operands) = (draft.random.pick(&BYTE_PAIRS), &product.operands);
    let modifiers = [reuse_hints(draft), accumulator_modifiers(draft)].join(" ");
    draft.push(format!("v_wmma_{result}_16x16x{depth}_{inputs} {operands} {modifiers}"));
}

pub fn deep(draft: &mut Draft, result: &str) {
    push_bytes(draft, result, 128);
    if result == "f16" {
        (draft.vgprs.needed, draft.sgprs.needed, draft.exec) = (9, 2, ALL_LANES);
    }
}

pub fn tall(draft: &mut Draft) {
    let Product { result, factors: [a, b], accumulator, operands } = product(draft, 16, [16, 8]);
    let mut read_last = vec![a.half(1), b];
    read_last.extend(accumulator.map(|all| all.half(1)));
    if draft.random.one_in(3) {
        let modifiers = accumulator_modifiers(draft);
        draft.push(format!("v_wmma_f32_32x16x128_f4 {operands} {modifiers}"));
    } else {
        read_last.extend(push_scaled(draft, "32x16x128_f4", &operands, ""));
    }
    if read_last.iter().any(|one| one.overlaps(result.half(0))) {
        (draft.vgprs.needed, draft.exec) = (8, ALL_LANES);
    }
}

pub fn integer(draft: &mut Draft) {
    let line = if draft.random.one_in(2) {
        format!("v_wmma_i32_16x16x64_iu8 {}", product(draft, 8, [8, 8]).operands)
    } else {
        let operands = [(Role::Dst, 8), (Role::Src0, 8), (Role::Src1, 16), (Role::Src2, 2)];
        let operands = operands.map(|(role, size)| draft.vector(role, size).to_string());
        format!("v_swmmac_i32_16x16x128_iu8 {}", operands.join(", "))
    };
    for _ in 0..=draft.random.below(2) {
        let (gap, no_ops) = (draft.sometimes(4, "s_nop 0"), draft.random.below(11));
        draft.push(format!("{line}\n {gap}\n .fill {no_ops}, v_nop"));
    }
}

/// Products in a row, which may depend on each other, with what can share a wait between them.
pub fn chain(draft: &mut Draft) {
    for index in 0..=draft.random.below(3) {
        match draft.random.below(4) {
            0 => scaled(draft),
            1 => push_bytes(draft, "f16", 64),
            _ => push_bytes(draft, "f32", 64),
        }
        let between = draft.random.pick(&[
            "",
            "",
            "s_wait_xcnt 0",
            "s_wait_alu depctr_va_vdst(0)",
            "s_wait_alu depctr_va_vdst(1)",
            "s_wait_alu 0",
            "s_nop 0\n s_wait_alu 0",
            "s_cbranch_scc1 LABEL\n s_wait_alu 0\n LABEL:",
        ]);
        draft.push(between.replace("LABEL", &format!("after{index}")));
    }
}
