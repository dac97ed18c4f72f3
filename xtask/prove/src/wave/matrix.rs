//! The dense matrix products with 8-bit and narrower floating-point inputs.

use gfxpatch::isa::{Instruction, Value};

use super::float::{BF6, BF8, FP4, FP6, FP8, Format, HALF, Rounding, UE5M3};
use super::registers::operand;
use super::{Fault, LANES, Lanes, Semantics, Wave, bits, per_lane};

const COLUMNS: usize = 16;

pub fn find(mnemonic: &str) -> Option<Semantics> {
    match mnemonic {
        "v_wmma_i32_16x16x64_iu8" | "v_swmmac_i32_16x16x128_iu8" => Some(Wave::mix_sources),
        _ => Shape::of(mnemonic).map(|_| Wave::multiply as Semantics),
    }
}

/// What the mnemonic of a product says.
pub struct Shape {
    /// How many elements share a scale, if it has a prefix.
    pub scale_block: Option<usize>,
    is_half: bool,
    rows: usize,
    depth: usize,
    /// Of A and B. Absent if the instruction's fields hold them.
    formats: Option<[Format; 2]>,
}

impl Shape {
    pub fn of(mnemonic: &str) -> Option<Self> {
        let name = mnemonic.strip_prefix("v_wmma_")?;
        let (scale_block, name) = match name.split_once('_')? {
            ("scale", rest) => (Some(32), rest),
            ("scale16", rest) => (Some(16), rest),
            _ => (None, name),
        };
        let (result, name) = name.split_once('_')?;
        let (sizes, inputs) = name.split_once('_')?;
        let (rows, depth) = sizes.split_once("x16x")?;
        let formats = match inputs {
            "fp8_fp8" => Some([FP8, FP8]),
            "fp8_bf8" => Some([FP8, BF8]),
            "bf8_fp8" => Some([BF8, FP8]),
            "bf8_bf8" => Some([BF8, BF8]),
            "f4" => Some([FP4, FP4]),
            "f8f6f4" => None,
            _ => return None,
        };
        let (rows, depth) = (rows.parse().ok()?, depth.parse().ok()?);
        Some(Self { scale_block, is_half: result == "f16", rows, depth, formats })
    }
}

/// The code of element `k` in row `n` of A, or in column `n` of B.
fn element(registers: &[Lanes], width: usize, n: usize, k: usize) -> u32 {
    let run = if width == 8 { 16 } else { 32 };
    let lane = n % 16 + 16 * (k / run % 2);
    let bit = 256 * (n / 16) + width * (run * (k / (2 * run)) + k % run);
    let word = |index: usize| registers.get(index).map_or(0, |register| u64::from(register[lane]));
    ((word(bit / 32 + 1) << 32 | word(bit / 32)) >> (bit % 32)) as u32 & ((1 << width) - 1)
}

fn scale_value(format: u32, byte: u8) -> f64 {
    match format {
        0 if byte == 0xff => f64::NAN,
        0 => 2f64.powi(i32::from(byte) - 127),
        1 => UE5M3.decode(byte.into()).into(),
        _ => FP8.decode(byte.into()).into(),
    }
}

impl Wave {
    fn multiply(&mut self, instruction: &Instruction) {
        let shape = Shape::of(instruction.mnemonic()).expect("`find` checked it");
        let body =
            |first, width| bits(instruction, instruction.words().len() * 32 - 64 + first, width);
        let codes = [body(11, 3), body(14, 1) << 2 | body(59, 2)];
        let [a, b] = codes.map(|code| [FP8, BF8, FP6, BF6, FP4].get(code as usize).copied());
        let Some(formats) = shape.formats.or(a.zip(b).map(Into::into)) else {
            return self.fail(Fault::Unimplemented("this matrix format"));
        };
        let [a, b] = [0, 1].map(|side| self.factor(instruction, &shape, side, formats[side]));
        let mut sums = self.accumulator(instruction, &shape);
        for (index, sums) in sums.iter_mut().enumerate() {
            for (lane, sum) in sums.iter_mut().enumerate() {
                let row = index % 8 + 8 * (lane / 16) + 16 * (index / 8);
                let start = if body(10, 1) == 1 { sum.abs() } else { *sum };
                let start = if body(63, 1) == 1 { -start } else { start };
                let products = a[row].iter().zip(&b[lane % COLUMNS]).map(|(a, b)| a * b);
                *sum = products.fold(f64::from(start), |sum, product| sum + product) as f32;
            }
        }
        let half = |sum| HALF.encode(sum, Rounding::NearestEven, self.saturates());
        let pack =
            |pair: &[[f32; LANES]]| per_lane(|at| half(pair[1][at]) << 16 | half(pair[0][at]));
        let result = match shape.is_half {
            true => sums.chunks(2).map(pack).collect(),
            false => sums.iter().map(|sums| sums.map(f32::to_bits)).collect(),
        };
        self.set_all_lanes(instruction, result);
    }

    /// The scaled rows of A (side 0), or columns of B (side 1).
    fn factor(
        &mut self,
        instruction: &Instruction,
        shape: &Shape,
        side: usize,
        format: Format,
    ) -> Vec<Vec<f64>> {
        let registers = self.tuple(instruction, 1 + side as u8);
        let values: Vec<f64> =
            (0..1 << format.width).map(|code| format.decode(code).into()).collect();
        let (count, block) =
            ([shape.rows, COLUMNS][side], shape.scale_block.unwrap_or(shape.depth));
        let scales =
            shape.scale_block.map_or([[1.0; 8]; LANES], |_| self.scales(instruction, side));
        let first_lane = if count == LANES { 0 } else { 16 * bits(instruction, [11, 59][side], 1) };
        let scaled = |n: usize, k: usize| {
            let value = values[element(&registers, format.width as usize, n, k) as usize];
            value * scales[first_lane as usize + n][k / block]
        };
        (0..count).map(|n| (0..shape.depth).map(|k| scaled(n, k)).collect()).collect()
    }

    /// By lane, the scale of each block.
    fn scales(&mut self, instruction: &Instruction, side: usize) -> [[f64; 8]; LANES] {
        let (index, format) = (4 + side as u8, bits(instruction, [61, 8][side], 2));
        let source = operand(instruction, index);
        if matches!(source.value, Value::Inline(_)) && source.value.integer() == Some(0) {
            return [[1.0; 8]; LANES];
        }
        let is_vector = self.physical(&source).is_some();
        let bytes = |all: u64| if is_vector { all.to_le_bytes() } else { [all as u8; 8] };
        self.wide(instruction, index).map(|all| bytes(all).map(|byte| scale_value(format, byte)))
    }

    /// C, with one element of each lane in each entry.
    fn accumulator(&mut self, instruction: &Instruction, shape: &Shape) -> Vec<[f32; LANES]> {
        let is_vector = self.physical(&operand(instruction, 3)).is_some();
        let entry = |index: usize| {
            let position = index * usize::from(is_vector);
            let half = |word: u32| HALF.decode(word >> (16 * (position % 2)) & 0xffff);
            match shape.is_half {
                true => self.dword(instruction, 3, position / 2).map(half),
                false => self.dword(instruction, 3, position).map(f32::from_bits),
            }
        };
        (0..shape.rows / 2).map(entry).collect()
    }

    /// Stands in for the integer products, which rules only space out. It is not their arithmetic,
    /// but it depends on every source, so a source that has changed shows.
    fn mix_sources(&mut self, instruction: &Instruction) {
        let indexes = 1..instruction.operands().count() as u8;
        let is_vector = |&index: &u8| self.physical(&operand(instruction, index)).is_some();
        let indexes: Vec<_> = indexes.filter(is_vector).collect();
        let sources: Vec<_> = indexes.iter().flat_map(|&at| self.tuple(instruction, at)).collect();
        let mix = |start, lane: usize| {
            sources.iter().fold(start, |hash: u32, source| hash.wrapping_mul(31) ^ source[lane])
        };
        let dwords = 0..operand(instruction, 0).dwords.into();
        self.set_all_lanes(instruction, dwords.map(|at| per_lane(|lane| mix(at, lane))).collect());
    }

    fn set_all_lanes(&mut self, instruction: &Instruction, result: Vec<Lanes>) {
        for (number, values) in (self.destination(instruction)..).zip(result) {
            self.set_vgpr(number, values, u32::MAX, u32::MAX);
        }
    }
}
