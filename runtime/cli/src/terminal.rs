//! Prints text that may come from a file, to streams that may be closed.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};

/// `text` on one line, with everything that a terminal would act on escaped.
pub fn printable(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            ' '..='~' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Writes one line to stderr. If that fails, there is nowhere left to say so.
pub fn message(line: impl Display) {
    let _ = io::stderr().write_all((printable(line) + "\n").as_bytes());
}

/// Writes text that is already [`printable`] to stdout. A reader that has left is no error.
pub fn result(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}
