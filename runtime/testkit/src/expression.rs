//! Sums of labels and numbers.

use gfxpatch::isa::Value;

/// The literal that an expression such as `low(a - b + 4)` stands for.
pub fn literal(text: &str, address_of: impl Fn(&str) -> u64) -> Value {
    let (part, inner) = split(text);
    let value = sum(inner, address_of);
    match part {
        "wide" => Value::Literal64(value as u64),
        "low" => Value::Literal(value as u32),
        "high" => Value::Literal((value >> 32) as u32),
        "" => Value::Literal(i32::try_from(value).expect("a literal fits in 32 bits") as u32),
        other => panic!("unknown function `{other}` in `{text}`"),
    }
}

/// A literal of the size that [`literal`] will give, which no inline constant could replace.
pub fn placeholder(text: &str) -> Value {
    if split(text).0 == "wide" { Value::Literal64(1 << 40) } else { Value::Literal(1 << 20) }
}

fn split(text: &str) -> (&str, &str) {
    let call = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
    call.unwrap_or(("", text))
}

pub fn sum(text: &str, address_of: impl Fn(&str) -> u64) -> i64 {
    let value = |term: &str| number(term).unwrap_or_else(|| address_of(term) as i64);
    let difference = |terms: &str| {
        let mut terms = terms.split('-').map(str::trim);
        let first = terms.next().filter(|term| !term.is_empty()).map_or(0, value);
        terms.fold(first, |total, term| total - value(term))
    };
    text.split('+').map(difference).sum()
}

pub fn number(text: &str) -> Option<i64> {
    match text.trim().strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

pub fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.".contains(character)
}
