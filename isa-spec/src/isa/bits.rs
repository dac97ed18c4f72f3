//! Reads bit positions, and works on masks over whole instructions.

use gfxpatch_isa::{Bit, Bits, Field, MAX_WORDS, Words};

use crate::Diagnostics;

const INSTRUCTION_BITS: usize = MAX_WORDS * 32;

/// The runs of a list such as `"14, 60:59"`, moved up by `base`, from the low end of the value.
/// A run is cut where it crosses into the next dword.
pub fn runs(text: &'static str, base: u8, diagnostics: &mut Diagnostics) -> Vec<Bits> {
    let mut runs = Vec::new();
    for item in text.rsplit(',').map(str::trim) {
        let (high, low) = item.split_once(':').unwrap_or((item, item));
        let position = |text: &str| Some(usize::from(text.parse::<u8>().ok()?) + usize::from(base));
        match (position(high), position(low)) {
            (Some(high), Some(low)) if low <= high && high < INSTRUCTION_BITS => {
                (low..=high).for_each(|offset| push_bit(&mut runs, offset as u8));
            }
            _ => {
                diagnostics
                    .error(item, format!("`{item}` is no range of bits"))
                    .help(format!("write `HIGH:LOW` or one bit, below {INSTRUCTION_BITS}"));
            }
        }
    }
    runs
}

/// Adds a bit at the high end of a value.
pub fn push_bit(runs: &mut Vec<Bits>, offset: u8) {
    match runs.last_mut() {
        Some(run) if run.offset() + run.width == offset && !offset.is_multiple_of(32) => {
            run.width += 1
        }
        _ => runs.push(Bits::at(offset, 1)),
    }
}

pub fn join(runs: &[Bits]) -> Field {
    Field(std::array::from_fn(|index| runs.get(index).copied().unwrap_or_default()))
}

pub fn field(text: &'static str, base: u8, diagnostics: &mut Diagnostics) -> Field {
    let runs = runs(text, base, diagnostics);
    if runs.len() > Field::MAX_RUNS || runs.iter().map(|run| u32::from(run.width)).sum::<u32>() > 32
    {
        diagnostics.error(text, format!("a field has at most 32 bits in {} runs", Field::MAX_RUNS));
        return Field::default();
    }
    join(&runs)
}

pub fn single_run(text: &'static str, base: u8, diagnostics: &mut Diagnostics) -> Bits {
    let runs = runs(text, base, diagnostics);
    if runs.len() > 1 {
        diagnostics.error(text, "this field must be one run of bits inside one dword");
    }
    runs.first().copied().unwrap_or_default()
}

/// Writes `value` into `field`, and reports it at `at` if it does not fit.
pub fn put(
    field: Field,
    value: u32,
    words: &mut Words,
    at: &'static str,
    diagnostics: &mut Diagnostics,
) {
    if value > field.max() && field.width() != 0 {
        diagnostics.error(at, format!("{value:#x} does not fit in {} bits", field.width()));
    }
    field.put(words, value);
}

pub fn mask(runs: impl IntoIterator<Item = Bits>) -> Words {
    let mut mask = Words::default();
    runs.into_iter().for_each(|run| run.put(&mut mask, u32::MAX));
    mask
}

pub fn of_bits(bits: impl IntoIterator<Item = Bit>) -> Words {
    mask(bits.into_iter().filter(|bit| bit.exists()).map(|bit| Bits::at(bit.0, 1)))
}

pub fn or(left: Words, right: Words) -> Words {
    std::array::from_fn(|index| left[index] | right[index])
}

pub fn and(left: Words, right: Words) -> Words {
    std::array::from_fn(|index| left[index] & right[index])
}

pub fn and_not(left: Words, right: Words) -> Words {
    and(left, right.map(|word| !word))
}

pub fn is_empty(mask: Words) -> bool {
    mask == Words::default()
}

/// Writes `mask` the way that the spec does.
pub fn describe(mask: Words) -> String {
    let mut runs = Vec::new();
    (0..INSTRUCTION_BITS as u8)
        .filter(|&offset| Bit(offset).get(&mask))
        .for_each(|offset| push_bit(&mut runs, offset));
    let texts = runs.iter().rev().map(|run| match run.width {
        1 => run.offset().to_string(),
        width => format!("{}:{}", run.offset() + width - 1, run.offset()),
    });
    texts.collect::<Vec<_>>().join(", ")
}
