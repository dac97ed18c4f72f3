//! The ways in which editors save a text.

/// A text whose lines end with a line feed: with CRLF, with CR, with a byte-order mark, with tabs
/// for its spaces, and without its last line feed.
pub fn saved_forms(text: &str) -> [String; 5] {
    [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        text.replace(' ', "\t"),
        text.strip_suffix('\n').unwrap_or(text).into(),
    ]
}
