//! Spec files in memory, and the RON building blocks that keep their place in them.
//!
//! File text is leaked, and the model borrows from it. Any `&'static str` of the model is thus its
//! own span: [`Diagnostics`] finds the file and line from its address.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::Path;

use ron::extensions::Extensions;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use crate::Diagnostics;

/// One RON file.
#[derive(Debug, Clone, Copy)]
pub struct SourceFile {
    /// The path to show in messages.
    pub path: &'static str,
    /// The content.
    pub text: &'static str,
}

impl SourceFile {
    /// Reads a file and makes it known to `diagnostics`.
    pub fn read(path: &Path, diagnostics: &mut Diagnostics) -> Option<Self> {
        match std::fs::read_to_string(path) {
            Ok(text) => Some(Self::new(path.display().to_string(), text, diagnostics)),
            Err(error) => {
                diagnostics.error("", format!("cannot read {}: {error}", path.display()));
                None
            }
        }
    }

    /// Takes a file's content from memory, and makes it known to `diagnostics`.
    pub fn new(path: String, text: String, diagnostics: &mut Diagnostics) -> Self {
        // RON ends a comment only at a line feed.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let file = Self { path: path.leak(), text: text.leak().trim_start_matches('\u{feff}') };
        diagnostics.add_file(file);
        file
    }

    /// Parses the file. `Some(..)` may be left out, and so may the inner parentheses of a variant
    /// that wraps a struct.
    pub fn parse<T: Deserialize<'static>>(&self, diagnostics: &mut Diagnostics) -> Option<T> {
        let extensions = Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES;
        let parsed = ron::Options::default().with_default_extension(extensions).from_str(self.text);
        parsed.map_err(|error| self.report(&error, diagnostics)).ok()
    }

    /// The first line that is no comment, at which to report what the file lacks.
    pub(crate) fn head(&self) -> &'static str {
        let mut lines = self.text.lines().map(str::trim);
        lines.find(|line| !line.is_empty() && !line.starts_with("//")).unwrap_or(self.text)
    }

    fn report(&self, error: &ron::error::SpannedError, diagnostics: &mut Diagnostics) {
        let start = self.offset(error.span.start);
        let at = self.text[start..self.offset(error.span.end).max(start)].trim_start();
        let diagnostic = diagnostics.error(at, error.code.to_string());
        if let ron::Error::NoSuchStructField { expected, found, .. }
        | ron::Error::NoSuchEnumVariant { expected, found, .. } = &error.code
        {
            diagnostic.suggest(found, expected.iter().copied());
        }
    }

    fn offset(&self, position: ron::error::Position) -> usize {
        let lines = self.text.split_inclusive('\n').take(position.line.saturating_sub(1));
        let line_start: usize = lines.map(str::len).sum();
        let columns = self.text[line_start..].chars().take(position.col.saturating_sub(1));
        line_start + columns.map(char::len_utf8).sum::<usize>()
    }
}

/// A bare identifier, such as `v_add_f32`. One with `-` or `.` in it is written `r#b0-to-a0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub &'static str);

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Deserialize<'static> for Name {
    fn deserialize<D: Deserializer<'static>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameVisitor;
        impl Visitor<'static> for NameVisitor {
            type Value = Name;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a name")
            }

            fn visit_borrowed_str<E: de::Error>(self, text: &'static str) -> Result<Name, E> {
                Ok(Name(text))
            }
        }
        deserializer.deserialize_identifier(NameVisitor)
    }
}

/// A RON map in written order. Unlike a `BTreeMap` it keeps repeated keys, so they can be reported.
#[derive(Debug, Clone)]
pub struct Pairs<K, V>(pub Vec<(K, V)>);

impl<K, V> Default for Pairs<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K, V> Deref for Pairs<K, V> {
    type Target = [(K, V)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Pairs<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PairsVisitor<K, V>(PhantomData<(K, V)>);
        impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for PairsVisitor<K, V> {
            type Value = Pairs<K, V>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                entries.collect::<Result<_, _>>().map(Pairs)
            }
        }
        deserializer.deserialize_map(PairsVisitor(PhantomData))
    }
}

/// Whether `name` fits a pattern in which `*` stands for any text.
pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(head).is_some_and(|rest| (0..=rest.len()).any(|at| fits(tail, &rest[at..])))
}
