//! The directives that emit words, and those that change none.

use gfxpatch_isa::SyntaxError;

use super::{Place, fault};

/// They speak only of symbols and source lines, so pasted compiler output may keep them.
const IGNORED: &[&str] = &[
    ".amdgcn_target",
    ".amdhsa_code_object_version",
    ".file",
    ".global",
    ".globl",
    ".hidden",
    ".loc",
    ".protected",
    ".size",
    ".text",
    ".type",
    ".weak",
];
/// Keeps a short text from asking for all memory.
const MOST_WORDS: i64 = 1 << 26;

/// What `statement`, a part of `line`, emits at `place`.
pub(super) fn words(line: &str, statement: &str, place: Place) -> Result<Vec<u32>, SyntaxError> {
    let (name, rest) =
        statement.split_at(statement.find(char::is_whitespace).unwrap_or(statement.len()));
    let arguments: Vec<_> = rest.split(',').map(str::trim).collect();
    let number = |text: &str, least: i64, most: i64| {
        integer(text).filter(|value| (least..=most).contains(value)).ok_or_else(|| {
            fault(line, text, format!("expected a number from {least} to {most}, found `{text}`"))
        })
    };
    let word = |text| number(text, i32::MIN.into(), u32::MAX.into()).map(|value| value as u32);
    let refuse = |message: &str| Err(fault(line, statement, message.into()));
    let repeat = |value, count: i64| match place.word as i64 + count {
        ..=MOST_WORDS => Ok(vec![value; count as usize]),
        _ => refuse("this makes more than 256 MiB of code"),
    };
    let padding = |power| {
        let alignment = (1 << number(power, 0, 16)?) / 4;
        Ok((-(place.word as i64)).rem_euclid(alignment.max(1)))
    };
    match (&*name.to_ascii_lowercase(), &arguments[..]) {
        (".long" | ".int" | ".4byte", values) => values.iter().copied().map(word).collect(),
        (".fill", &[count, "4", value]) => repeat(word(value)?, number(count, 0, MOST_WORDS)?),
        (".fill", _) => refuse("write `.fill COUNT, 4, WORD`"),
        (".p2align" | ".p2alignl", _) if place.gaps > 0 => {
            refuse("the padding is unknown, since a line before is bad")
        }
        (".p2alignl", &[power, value]) => repeat(word(value)?, padding(power)?),
        (".p2align", &[power]) if padding(power)? == 0 => Ok(Vec::new()),
        (".p2align" | ".p2alignl", _) => refuse("name the padding: `.p2alignl POWER, WORD`"),
        (known, _) if IGNORED.contains(&known) => Ok(Vec::new()),
        _ => Err(fault(line, name, format!("the directive `{name}` is not supported"))),
    }
}

fn integer(text: &str) -> Option<i64> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        [b'0', _, ..] => (8, text),
        _ => (10, text),
    };
    u32::from_str_radix(digits, radix).ok().map(|value| sign * i64::from(value))
}
