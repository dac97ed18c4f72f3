//! The comments, labels and names of assembly text.

use std::borrow::Cow;

use crate::assembly::lines::lines;

pub const UNCLOSED: &str = "this comment is never closed";

#[inline]
pub fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'.') | (byte == b'$')
}

/// Whether `name` can be a label with no quotes around it.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().fold(true, |all, byte| all & is_in_name(byte))
}

/// Splits `name: rest` or `"any text": rest`.
pub fn split_label(text: &str) -> Option<(&str, &str)> {
    memchr::memchr(b':', text.as_bytes())?;
    let (name, rest) = match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => text.split_at(text.bytes().position(|byte| !is_in_name(byte))?),
    };
    Some((name, rest.trim_ascii_start().strip_prefix(':').filter(|_| !name.is_empty())?))
}

/// Splits a statement before the name that it ends with.
pub fn split_last_name(statement: &str) -> Option<(&str, &str)> {
    let code = without_comment(statement);
    if let Some(quote) = code.find('"') {
        let (name, rest) = statement[quote + 1..].split_once('"')?;
        return without_comment(rest).is_empty().then_some((&statement[..quote], name));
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
        let (bytes, mut at, mut is_quoted) = (line.as_bytes(), 0, false);
        let mut copied = 0;
        if open.is_none() && line.trim_start().starts_with('#') {
            at = line.len();
        }
        while at < line.len() {
            if open.is_some() {
                let mut stars = (at..line.len()).filter(|&at| bytes[at..].starts_with(b"*/"));
                let end = stars.next().inspect(|_| open = None);
                at = end.map_or(line.len(), |end| end + 2);
                plain.extend(std::iter::repeat_n(' ', at - copied));
                copied = at;
                continue;
            }
            let Some(skipped) = memchr::memchr3(b'/', b';', b'"', &bytes[at..]) else { break };
            at += skipped;
            match &bytes[at..] {
                [b'"', ..] => {
                    let escapes = bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\');
                    is_quoted = !is_quoted || escapes.count() % 2 == 1;
                }
                _ if is_quoted => {}
                [b'/', b'*', ..] => {
                    plain.push_str(&line[copied..at]);
                    (open, copied) = (Some((number, at)), at);
                    at += 1;
                }
                [b';', ..] | [b'/', b'/', ..] => break,
                _ => {}
            }
            at += 1;
        }
        match open {
            Some(_) => plain.extend(std::iter::repeat_n(' ', line.len() - copied)),
            None => plain.push_str(&line[copied..]),
        }
        plain.push('\n');
    }
    (plain.into(), open)
}
