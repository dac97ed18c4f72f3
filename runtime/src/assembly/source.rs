//! The lines, comments, labels and names of assembly text.

use std::borrow::Cow;

pub const UNCLOSED: &str = "this comment is never closed";

/// The lines of `text`, whichever way they end, without a byte-order mark.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    with_endings(text.trim_start_matches('\u{feff}')).map(|(line, _)| line)
}

/// Each line, and what ends it. Together they are all of `text`.
pub fn with_endings(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let end = memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len());
        let (line, after) = (!text.is_empty()).then(|| text.split_at(end))?;
        let ending;
        (ending, text) =
            after.split_at(if after.starts_with("\r\n") { 2 } else { after.len().min(1) });
        Some((line, ending))
    })
}

#[inline]
pub fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'.') | (byte == b'$')
}

/// Whether `name` can be a label with no quotes around it.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().fold(true, |all, byte| all & is_in_name(byte))
}

/// A line without block comments, taken apart.
pub struct Statement<'t> {
    pub labels: Vec<&'t str>,
    /// All that follows them.
    pub rest: &'t str,
    /// The same without its comment.
    pub code: &'t str,
}

impl<'t> Statement<'t> {
    pub fn of(line: &'t str) -> Self {
        let (mut labels, mut rest) = (Vec::new(), line.trim_start());
        while let Some((label, after)) = split_label(rest) {
            labels.push(label);
            rest = after.trim_start();
        }
        Self { labels, rest, code: if rest.starts_with('#') { "" } else { without_comment(rest) } }
    }
}

/// Splits `name: rest` or `"any text": rest`.
fn split_label(text: &str) -> Option<(&str, &str)> {
    memchr::memchr(b':', text.as_bytes())?;
    let (name, rest) = match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => text.split_at(text.bytes().position(|byte| !is_in_name(byte))?),
    };
    Some((name, rest.trim_ascii_start().strip_prefix(':').filter(|_| !name.is_empty())?))
}

/// Splits a statement before the name that it ends with.
pub fn split_last_name<'t>(
    &Statement { code, rest, .. }: &Statement<'t>,
) -> Option<(&'t str, &'t str)> {
    if let Some(quote) = code.find('"') {
        let (name, after) = rest[quote + 1..].split_once('"')?;
        return without_comment(after).is_empty().then_some((&code[..quote], name));
    }
    let (head, name) = code.split_at(code.rfind([' ', '\t', ','])? + 1);
    is_plain_name(name).then_some((head, name))
}

pub fn without_comment(line: &str) -> &str {
    let bytes = line.as_bytes();
    let starts_comment = |&at: &usize| bytes[at] == b';' || bytes.get(at + 1) == Some(&b'/');
    let end = memchr::memchr2_iter(b';', b'/', bytes).find(starts_comment);
    line[..end.unwrap_or(line.len())].trim_ascii_end()
}

/// `text` with spaces for its `/* */` comments, so that everything else keeps its place, and the
/// line and the offset in it of one that is never closed.
pub fn without_block_comments(text: &str) -> (Cow<'_, str>, Option<(usize, usize)>) {
    if memchr::memmem::find(text.as_bytes(), b"/*").is_none() {
        return (text.into(), None);
    }
    let (mut plain, mut open) = (String::with_capacity(text.len() + 1), None);
    for (number, line) in (1..).zip(lines(text)) {
        let (mut rest, is_comment) = (line, open.is_none() && line.trim_start().starts_with('#'));
        while !rest.is_empty() {
            if open.is_some() {
                let end = rest.find("*/").inspect(|_| open = None).map_or(rest.len(), |at| at + 2);
                plain.extend(std::iter::repeat_n(' ', end));
                rest = &rest[end..];
            } else if !is_comment && let Some(start) = find_block_comment(rest) {
                open = Some((number, line.len() - rest.len() + start));
                plain.extend([&rest[..start], "  "]);
                rest = &rest[start + 2..];
            } else {
                plain += std::mem::take(&mut rest);
            }
        }
        plain.push('\n');
    }
    (plain.into(), open)
}

/// The first `/*` that is neither quoted nor in a comment of another kind.
fn find_block_comment(line: &str) -> Option<usize> {
    let (bytes, mut is_quoted) = (line.as_bytes(), false);
    for at in memchr::memchr3_iter(b'/', b';', b'"', bytes) {
        match &bytes[at..] {
            [b'"', ..] => {
                let escapes = bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\');
                is_quoted = !is_quoted || escapes.count() % 2 == 1;
            }
            [b'/', b'*', ..] if !is_quoted => return Some(at),
            [b';', ..] | [b'/', b'/', ..] if !is_quoted => break,
            _ => {}
        }
    }
    None
}
