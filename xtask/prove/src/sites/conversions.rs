//! Conversions to and from UE5M3.

use std::sync::LazyLock;

use gfxpatch_testkit::Random;

use super::Sweep;
use crate::Nans;
use crate::draft::{Draft, Role, Tuple};
use crate::wave::float::UE5M3;
use crate::wave::{LANES, SATURATE};

/// Values that lie between no two codes.
const EXTREMES: [f32; 7] =
    [f32::MIN_POSITIVE, 1.0 / 524_288.0, 122_880.0, 131_072.0, f32::MAX, f32::INFINITY, f32::NAN];
const BOUNDARY_COUNT: usize = 3 * (2 * 255 + EXTREMES.len());
const CHUNKS: usize = BOUNDARY_COUNT.div_ceil(LANES);

/// Every value of the format and every tie, each with the two f32 values beside it.
static BOUNDARIES: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let value = |code| if code == 0xff { 122_880.0 } else { UE5M3.decode(code) };
    let steps = (0..0xff).flat_map(|code| [value(code), value(code).midpoint(value(code + 1))]);
    let centres = steps.chain(EXTREMES).map(f32::to_bits);
    centres.flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]).collect()
});

/// Every boundary in both halves of the result, in both overflow modes.
pub const PACK_SWEEP: Sweep = Sweep {
    cases: 2 * CHUNKS,
    generate: |draft, case| {
        let [low, high] = [Role::Src0, Role::Src1].map(|role| sweep_source(draft, role, case));
        emit_pack(draft, &format!("{low}, {high}"));
    },
};

/// Every boundary with the least seed that rounds it up and the one below, in both overflow modes.
pub const ROUND_SWEEP: Sweep = Sweep {
    cases: 4 * CHUNKS,
    generate: |draft, case| {
        let values = sweep_source(draft, Role::Src0, case);
        let seeds = draft.vector(Role::Src1, 1);
        let below = (case / (2 * CHUNKS)) as u32;
        draft.state.vectors[seeds.first as usize] = draft.state.vectors[values.first as usize]
            .map(|value| least_seed_to_round_up(value).wrapping_sub(below));
        emit_round(draft, &format!("{values}, {seeds}"));
    },
};

/// Every code in every byte.
pub const WIDEN_SWEEP: Sweep = Sweep {
    cases: 4 * 256 / LANES,
    generate: |draft, case| {
        let (source, byte) = (draft.vector(Role::Src0, 1), case as u32 % 4);
        let mut codes = (case / 4 * LANES) as u32..;
        draft.fill(source, |random| {
            (random.word() << 8 | codes.next().unwrap_or(0)).rotate_left(8 * byte)
        });
        emit_widen(draft, &source.to_string(), byte);
    },
};

fn sweep_source(draft: &mut Draft, role: Role, case: usize) -> Tuple {
    draft.state.mode = draft.state.mode & !SATURATE | (SATURATE * (case as u32 % 2));
    let source = draft.vector(role, 1);
    let mut values = BOUNDARIES.iter().cycle().skip(case / 2 % CHUNKS * LANES);
    draft.fill(source, |random| values.next().unwrap_or(&0) ^ random.below(2) << 31);
    source
}

fn least_seed_to_round_up(bits: u32) -> u32 {
    let dropped = 133u32.saturating_sub(bits >> 23 & 0xff).clamp(20, 24);
    ((bits | 1 << 23) << (32 - dropped)).wrapping_neg()
}

fn any_value(random: &mut Random) -> u32 {
    let in_range = (106 + random.below(42)) << 23 | random.word() >> 9;
    let choices = [random.pick(&BOUNDARIES), in_range, in_range, random.word()];
    random.pick(&choices) ^ random.below(2) << 31
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// It has room for one literal.
    Plain { literal: u32 },
    /// It has none, and its first source is a VGPR.
    Dpp,
}

/// A source of any kind that the form can have.
fn source(draft: &mut Draft, role: Role, form: Form, value: fn(&mut Random) -> u32) -> String {
    let register = match (draft.random.below(8), form) {
        (_, Form::Dpp) if role == Role::Src0 => draft.vector(role, 1),
        (0, Form::Plain { literal }) => return format!("{literal:#x}"),
        (1, _) => return draft.random.pick(&["0", "1.0", "-4.0", "0.5", "-1", "60"]).into(),
        (2, _) => draft.scalar(1),
        _ => draft.vector(role, 1),
    };
    draft.fill(register, value);
    register.to_string()
}

fn float_source(draft: &mut Draft, role: Role, form: Form) -> String {
    let text = source(draft, role, form, any_value);
    match draft.random.below(6) {
        0 if text.starts_with(['v', 's']) => format!("-{text}"),
        1 if text.starts_with(['v', 's']) => format!("|{text}|"),
        _ => text,
    }
}

fn dpp_controls(draft: &mut Draft) -> String {
    let fetches_inactive = draft.sometimes(2, "fi:1");
    let mut lanes = |count| {
        let lanes = (0..count).map(|_| draft.random.below(count).to_string());
        Vec::from_iter(lanes).join(",")
    };
    let (quad, eight) = (lanes(4), lanes(8));
    if draft.random.one_in(4) {
        return format!("dpp8:[{eight}] {fetches_inactive}");
    }
    let step = 1 + draft.random.below(15);
    let control = match draft.random.below(8) {
        0 => format!("quad_perm:[{quad}]"),
        1 => draft.random.pick(&["row_mirror", "row_half_mirror"]).into(),
        _ => format!("row_{}:{step}", draft.random.pick(&["shl", "shr", "ror", "share", "xmask"])),
    };
    let [rows, banks] = [(); 2].map(|()| draft.random.below(32).min(15));
    let bounded = draft.sometimes(2, "bound_ctrl:1");
    format!("{control} row_mask:{rows} bank_mask:{banks} {bounded} {fetches_inactive}")
}

/// Has `convert` add an instruction, and sometimes makes that a DPP form.
fn in_any_form(draft: &mut Draft, convert: fn(&mut Draft, Form)) {
    let literal = any_value(&mut draft.random);
    if !draft.random.one_in(3) {
        return convert(draft, Form::Plain { literal });
    }
    convert(draft, Form::Dpp);
    let (line, controls) = (draft.lines.pop().expect("it added one"), dpp_controls(draft));
    draft.push(format!("{} {controls}", line.replace("_e64", "").replacen(' ', "_e64_dpp ", 1)));
    draft.vgprs.needed += 2;
}

pub fn pack(draft: &mut Draft) {
    in_any_form(draft, |draft, form| {
        let [low, high] = [Role::Src0, Role::Src1].map(|role| float_source(draft, role, form));
        emit_pack(draft, &format!("{low}, {high}"));
    });
}

pub fn round(draft: &mut Draft) {
    in_any_form(draft, |draft, form| {
        let seed = source(draft, Role::Src1, form, Random::word);
        let value = float_source(draft, Role::Src0, form);
        emit_round(draft, &format!("{value}, {seed}"));
    });
}

pub fn widen(draft: &mut Draft) {
    in_any_form(draft, |draft, form| {
        let (source, byte) = (source(draft, Role::Src0, form, Random::word), draft.random.below(4));
        emit_widen(draft, &source, byte);
    });
}

fn emit_pack(draft: &mut Draft, sources: &str) {
    let (result, half) = (draft.vector(Role::Dst, 1), draft.random.pick(&['l', 'h']));
    emit(draft, format!("v_cvt_pk_fp8_f32 {result}.{half}, {sources}"));
}

fn emit_round(draft: &mut Draft, sources: &str) {
    let (result, byte) = (draft.vector(Role::Dst, 1), draft.random.below(4));
    emit(draft, format!("v_cvt_sr_fp8_f32 {result}, {sources} byte_sel:{byte}"));
}

fn emit_widen(draft: &mut Draft, source: &str, byte: u32) {
    let result = draft.vector(Role::Dst, 1);
    draft.nans = Nans::F32;
    emit(draft, format!("v_cvt_f32_fp8_e64 {result}, {source} byte_sel:{byte}"));
}

fn emit(draft: &mut Draft, line: String) {
    (draft.vgprs.needed, draft.sgprs.needed) = (5, 5);
    draft.push(line + " clamp");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wave::float::Rounding;

    #[test]
    fn the_sweeps_cover_every_boundary() {
        assert_eq!(BOUNDARIES.len(), BOUNDARY_COUNT);
    }

    #[test]
    fn the_two_seeds_of_a_value_round_it_apart() {
        let is_in_range =
            |bits: &u32| (0.5f32.powi(18)..114_688.0).contains(&f32::from_bits(*bits));
        for bits in BOUNDARIES.iter().copied().filter(is_in_range) {
            let encode =
                |seed| UE5M3.encode(f32::from_bits(bits), Rounding::Stochastic(seed), false);
            let seed = least_seed_to_round_up(bits);
            let is_exact = UE5M3.decode(encode(0)).to_bits() == bits;
            assert_eq!(
                encode(seed) - encode(seed.wrapping_sub(1)),
                u32::from(!is_exact),
                "{bits:#x}"
            );
        }
    }
}
