//! Divides text into lines, however an editor has saved it.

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
