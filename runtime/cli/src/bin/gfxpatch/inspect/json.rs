//! `inspect --json`. The document is written one object at a time, since it can be large.

use std::collections::BTreeMap;

use anyhow::Result;
use gfxpatch::read::{Kernel, Metadata, MetadataValue};
use serde::ser::{SerializeMap, Serializer};

pub const OPENING: &str = "{\"objects\":[\n";
/// Real metadata is three levels deep.
const DEEPEST: u8 = 16;

#[derive(serde::Serialize)]
pub struct Failure {
    pub path: String,
    pub error: String,
}

pub fn closing(errors: &[Failure]) -> Result<String> {
    Ok(format!("\n],\"errors\":{}}}\n", text(&errors)?))
}

/// JSON in printable ASCII, so that no name can act on a terminal.
pub fn text(value: &impl serde::Serialize) -> Result<String> {
    Ok(in_ascii(serde_json::to_string(value)?))
}

/// The same for JSON that is already written.
pub fn in_ascii(json: String) -> String {
    if json.bytes().all(|byte| byte <= b'~') {
        return json;
    }
    let escape = |unit| match u8::try_from(unit) {
        Ok(byte @ ..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

pub fn descriptor_and_metadata<S: Serializer>(kernel: &Kernel, out: S) -> Result<S::Ok, S::Error> {
    let fields = kernel.descriptor.words().chain(kernel.descriptor.fields());
    let mut map = out.serialize_map(None)?;
    map.serialize_entry("descriptor", &fields.collect::<BTreeMap<_, _>>())?;
    map.serialize_entry("metadata", &kernel.metadata.map(|entry| Nested(entry, 0)))?;
    map.end()
}

struct Nested<'a>(Metadata<'a>, u8);

impl serde::Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (&Self(metadata, depth), inner) = (self, |value| Self(value, self.1 + 1));
        match metadata.value() {
            MetadataValue::Flag(flag) => out.serialize_bool(flag),
            MetadataValue::Integer(number) => out.serialize_i128(number),
            MetadataValue::Text(text) => out.serialize_str(text),
            MetadataValue::List if depth < DEEPEST => out.collect_seq(metadata.items().map(inner)),
            MetadataValue::Map if depth < DEEPEST => {
                out.collect_map(metadata.entries().map(|(key, value)| (key, inner(value))))
            }
            _ => out.serialize_none(),
        }
    }
}
