//! The vector ALU.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use gfxpatch::isa::Instruction;

use super::float::{HALF, Rounding};
use super::registers::is_set;
use super::{Fault, LANES, Lanes, Semantics, Wave, per_lane};

pub fn find(mnemonic: &str) -> Option<Semantics> {
    Some(match mnemonic {
        "v_mov_b32" | "v_mov_b16" => |w, i| w.integer(i, |[a]| a),
        "v_not_b32" => |w, i| w.integer(i, |[a]| !a),
        "v_and_b32" => |w, i| w.integer(i, |[a, b]| a & b),
        "v_or_b32" => |w, i| w.integer(i, |[a, b]| a | b),
        "v_xor_b32" => |w, i| w.integer(i, |[a, b]| a ^ b),
        "v_or3_b32" => |w, i| w.integer(i, |[a, b, c]| a | b | c),
        "v_and_or_b32" => |w, i| w.integer(i, |[a, b, c]| a & b | c),
        "v_bfi_b32" => |w, i| w.integer(i, |[a, b, c]| a & b | !a & c),
        "v_lshlrev_b32" => |w, i| w.integer(i, |[a, b]| b << (a & 31)),
        "v_lshrrev_b32" => |w, i| w.integer(i, |[a, b]| b >> (a & 31)),
        "v_ashrrev_i32" => |w, i| w.integer(i, |[a, b]| (b as i32 >> (a & 31)) as u32),
        "v_lshl_or_b32" => |w, i| w.integer(i, |[a, b, c]| a << (b & 31) | c),
        "v_lshl_add_u32" => |w, i| w.integer(i, |[a, b, c]| (a << (b & 31)).wrapping_add(c)),
        "v_add_lshl_u32" => |w, i| w.integer(i, |[a, b, c]| a.wrapping_add(b) << (c & 31)),
        "v_bfe_u32" => |w, i| w.integer(i, |[a, b, c]| a >> (b & 31) & ((1 << (c & 31)) - 1)),
        "v_bfe_i32" => |w, i| w.integer(i, |[a, b, c]| signed_field(a, b & 31, c & 31)),
        "v_alignbit_b32" => |w, i| w.integer(i, |[a, b, c]| (join(a, b) >> (c & 31)) as u32),
        "v_perm_b32" => |w, i| w.integer(i, |[a, b, c]| permute(join(a, b), c)),
        "v_pack_b32_f16" => |w, i| w.integer(i, |[a, b]| a & 0xffff | b << 16),
        "v_clz_i32_u32" => |w, i| w.integer(i, |[a]| if a == 0 { !0 } else { a.leading_zeros() }),
        "v_add_nc_u32" => |w, i| w.clamped(i, |a, b| a + b),
        "v_sub_nc_u32" => |w, i| w.clamped(i, |a, b| a - b),
        "v_subrev_nc_u32" => |w, i| w.clamped(i, |a, b| b - a),
        "v_add3_u32" => |w, i| w.integer(i, |[a, b, c]| a.wrapping_add(b).wrapping_add(c)),
        "v_mul_lo_u32" => |w, i| w.integer(i, |[a, b]| a.wrapping_mul(b)),
        "v_mul_u32_u24" => |w, i| w.integer(i, |[a, b]| multiply_24(a, b)),
        "v_mad_u32_u24" => |w, i| w.integer(i, |[a, b, c]| multiply_24(a, b).wrapping_add(c)),
        "v_min_u32" => |w, i| w.integer(i, |[a, b]| a.min(b)),
        "v_max_u32" => |w, i| w.integer(i, |[a, b]| a.max(b)),
        "v_min_i32" => |w, i| w.integer(i, |[a, b]| (a as i32).min(b as i32) as u32),
        "v_max_i32" => |w, i| w.integer(i, |[a, b]| (a as i32).max(b as i32) as u32),
        "v_med3_u32" => |w, i| w.integer(i, median),
        "v_med3_i32" => |w, i| w.integer(i, |all| median(all.map(|one| one as i32)) as u32),
        "v_mov_b64" => |w, i| w.double(i, |[a]| a),
        "v_add_nc_u64" => |w, i| w.double(i, |[a, b]| a.wrapping_add(b)),
        "v_sub_nc_u64" => |w, i| w.double(i, |[a, b]| a.wrapping_sub(b)),
        "v_lshl_add_u64" => |w, i| w.double(i, |[a, b, c]| (a << (b & 7)).wrapping_add(c)),
        "v_mad_co_u64_u32" => Wave::multiply_wide,
        "v_lshrrev_b64" => |w, i| w.double(i, |[a, b]| b >> (a & 63)),

        "v_add_f32" => |w, i| w.float(i, |[a, b]| a + b),
        "v_sub_f32" => |w, i| w.float(i, |[a, b]| a - b),
        "v_mul_f32" => |w, i| w.float(i, |[a, b]| a * b),
        "v_pk_mul_f16" => Wave::multiply_halves,
        "v_fma_f32" => |w, i| w.float(i, |[a, b, c]| a.mul_add(b, c)),
        "v_ldexp_f32" => |w, i| w.float(i, |[a, b]| scale(a, b.to_bits() as i32)),
        "v_rndne_f32" => |w, i| w.float(i, |[a]| a.round_ties_even()),
        "v_floor_f32" => |w, i| w.float(i, |[a]| a.floor()),
        "v_trunc_f32" => |w, i| w.float(i, |[a]| a.trunc()),
        "v_maximum_f32" => |w, i| w.float(i, |all| extreme(all, Greater).unwrap_or(f32::NAN)),
        "v_minimum_f32" => |w, i| w.float(i, |all| extreme(all, Less).unwrap_or(f32::NAN)),
        "v_max_num_f32" => |w, i| w.float(i, |[a, b]| extreme([a, b], Greater).unwrap_or(a.max(b))),
        "v_min_num_f32" => |w, i| w.float(i, |[a, b]| extreme([a, b], Less).unwrap_or(a.min(b))),
        "v_cvt_f32_u32" => |w, i| w.integer(i, |[a]| (a as f32).to_bits()),
        "v_cvt_f32_i32" => |w, i| w.integer(i, |[a]| (a as i32 as f32).to_bits()),
        "v_cvt_u32_f32" => |w, i| w.integer(i, |[a]| f32::from_bits(a) as u32),
        "v_cvt_i32_f32" => |w, i| w.integer(i, |[a]| f32::from_bits(a) as i32 as u32),
        "v_cvt_f32_f16" => |w, i| w.integer(i, |[a]| HALF.decode(a & 0xffff).to_bits()),
        "v_cvt_f32_ubyte0" => |w, i| w.integer(i, |[a]| f32::from(a as u8).to_bits()),
        "v_cvt_f32_ubyte1" => |w, i| w.integer(i, |[a]| f32::from((a >> 8) as u8).to_bits()),
        "v_cvt_f32_ubyte2" => |w, i| w.integer(i, |[a]| f32::from((a >> 16) as u8).to_bits()),
        "v_cvt_f32_ubyte3" => |w, i| w.integer(i, |[a]| f32::from((a >> 24) as u8).to_bits()),

        "v_cndmask_b32" => |w, i| w.by_lane(i, |lane, [a, b, c]| [a, b][c as usize >> lane & 1]),
        "v_mbcnt_lo_u32_b32" => |w, i| w.by_lane(i, |lane, [a, b]| count_below(lane, a, b)),
        "v_mbcnt_hi_u32_b32" => |w, i| w.integer(i, |[_, b]| b),
        "v_readlane_b32" | "v_readfirstlane_b32" => Wave::read_lane,
        "v_writelane_b32" => Wave::write_lane,
        _ if comparison(mnemonic).is_some() => Wave::compare,
        _ => return None,
    })
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn signed_field(value: u32, shift: u32, width: u32) -> u32 {
    if width == 0 { 0 } else { (value as i32 >> shift << (32 - width) >> (32 - width)) as u32 }
}

fn permute(bytes: u64, selectors: u32) -> u32 {
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match selector {
        0..8 => (bytes >> (8 * selector)) as u8,
        8..12 => 0xff * (bytes >> (16 * (selector - 8) + 15) & 1) as u8,
        12 => 0,
        _ => 0xff,
    }))
}

fn multiply_24(a: u32, b: u32) -> u32 {
    (a & 0xff_ffff).wrapping_mul(b & 0xff_ffff)
}

fn count_below(lane: usize, mask: u32, start: u32) -> u32 {
    (mask & ((1 << lane) - 1)).count_ones().wrapping_add(start)
}

fn median<T: Ord + Copy>(mut values: [T; 3]) -> T {
    values.sort();
    values[1]
}

fn scale(value: f32, exponent: i32) -> f32 {
    (f64::from(value) * 2f64.powi(exponent.clamp(-400, 400))) as f32
}

/// The larger or the smaller of two numbers, of which -0 is less than 0.
fn extreme([a, b]: [f32; 2], wanted: Ordering) -> Option<f32> {
    (!a.is_nan() && !b.is_nan()).then(|| if a.total_cmp(&b) == wanted { a } else { b })
}

type Order = fn(u64, u64) -> Option<Ordering>;

/// How `v_cmp_RELATION_TYPE` orders its sources, and the orders for which it holds.
fn comparison(mnemonic: &str) -> Option<(Order, &'static [Option<Ordering>])> {
    let (relation, kind) = mnemonic.strip_prefix("v_cmp_")?.split_once('_')?;
    let order: Order = match kind {
        "u32" | "u64" => |a, b| a.partial_cmp(&b),
        "i32" => |a, b| (a as i32).partial_cmp(&(b as i32)),
        "f32" => |a, b| f32::from_bits(a as u32).partial_cmp(&f32::from_bits(b as u32)),
        _ => return None,
    };
    let orders: &[_] = match relation {
        "eq" => &[Some(Equal)],
        "ne" | "neq" => &[Some(Less), Some(Greater), None],
        "lt" => &[Some(Less)],
        "le" => &[Some(Less), Some(Equal)],
        "gt" => &[Some(Greater)],
        "ge" => &[Some(Greater), Some(Equal)],
        "nlt" => &[Some(Greater), Some(Equal), None],
        "nle" => &[Some(Greater), None],
        "ngt" => &[Some(Less), Some(Equal), None],
        "nge" => &[Some(Less), None],
        "o" => &[Some(Less), Some(Equal), Some(Greater)],
        "u" => &[None],
        _ => return None,
    };
    Some((order, orders))
}

impl Wave {
    fn sources<const N: usize>(&mut self, instruction: &Instruction) -> [Lanes; N] {
        std::array::from_fn(|index| self.source(instruction, index as u8 + 1))
    }

    fn by_lane<const N: usize>(
        &mut self,
        instruction: &Instruction,
        operation: impl Fn(usize, [u32; N]) -> u32,
    ) {
        if is_set(instruction, "clamp") || is_set(instruction, "omod") {
            self.fail(Fault::Unimplemented("this output modifier"));
        }
        let sources = self.sources(instruction);
        let result = per_lane(|lane| operation(lane, sources.map(|source| source[lane])));
        self.set_result(instruction, &[result]);
    }

    pub(super) fn integer<const N: usize>(
        &mut self,
        instruction: &Instruction,
        operation: impl Fn([u32; N]) -> u32,
    ) {
        self.by_lane(instruction, |_, sources| operation(sources));
    }

    fn float<const N: usize>(&mut self, instruction: &Instruction, operation: fn([f32; N]) -> f32) {
        self.integer(instruction, |sources| operation(sources.map(f32::from_bits)).to_bits());
    }

    /// The exact result wraps, or saturates if the instruction asks for it.
    fn clamped(&mut self, instruction: &Instruction, operation: fn(i64, i64) -> i64) {
        let ([a, b], saturates) = (self.sources(instruction), is_set(instruction, "clamp"));
        let exact = per_lane(|lane| operation(a[lane].into(), b[lane].into()));
        let narrow = |exact: i64| if saturates { exact.clamp(0, u32::MAX.into()) } else { exact };
        self.set_result(instruction, &[exact.map(|exact| narrow(exact) as u32)]);
    }

    fn double<const N: usize>(
        &mut self,
        instruction: &Instruction,
        operation: fn([u64; N]) -> u64,
    ) {
        let sources: [_; N] = std::array::from_fn(|index| self.wide(instruction, index as u8 + 1));
        let result = per_lane(|lane| operation(sources.map(|source| source[lane])));
        self.set_result(instruction, &[0, 32].map(|shift| result.map(|one| (one >> shift) as u32)));
    }

    fn multiply_wide(&mut self, instruction: &Instruction) {
        let [a, b, c] = [2, 3, 4].map(|index| self.wide(instruction, index));
        let sums = per_lane(|lane| (a[lane] * b[lane]).overflowing_add(c[lane]));
        self.set_result(instruction, &[0, 32].map(|shift| sums.map(|sum| (sum.0 >> shift) as u32)));
        let carries = self.active_lanes().map(|lane| u64::from(sums[lane].1) << lane).sum();
        self.set_uniform(instruction, 1, carries);
    }

    fn multiply_halves(&mut self, instruction: &Instruction) {
        if instruction.to_string().contains(':') {
            self.fail(Fault::Unimplemented("the modifiers of a packed operation"));
        }
        let product = |a: u32, b: u32| {
            HALF.encode(HALF.decode(a) * HALF.decode(b), Rounding::NearestEven, false)
        };
        self.integer(instruction, |[a, b]| {
            product(a >> 16, b >> 16) << 16 | product(a & 0xffff, b & 0xffff)
        });
    }

    fn compare(&mut self, instruction: &Instruction) {
        let (order, orders) = comparison(instruction.mnemonic()).expect("`find` checked it");
        let [a, b] = [1, 2].map(|index| match instruction.mnemonic().ends_with("64") {
            true => self.wide(instruction, index),
            false => self.source(instruction, index).map(u64::from),
        });
        let lanes = self.active_lanes().filter(|&lane| orders.contains(&order(a[lane], b[lane])));
        self.set_uniform(instruction, 0, lanes.map(|lane| 1 << lane).sum());
    }

    fn read_lane(&mut self, instruction: &Instruction) {
        let lane = match instruction.operand(2) {
            Some(_) => self.uniform(instruction, 2) as usize % LANES,
            None => self.active_lanes().next().unwrap_or(0),
        };
        let value = self.source(instruction, 1)[lane];
        self.set_uniform(instruction, 0, value.into());
    }

    fn write_lane(&mut self, instruction: &Instruction) {
        let [value, lane] = self.sources(instruction);
        self.set_vgpr(self.destination(instruction), value, 1 << (lane[0] & 31), u32::MAX);
    }
}
