//! `inspect --json`. The document is written one object at a time, since it can be large.

use std::collections::BTreeMap;

use anyhow::Result;
use gfxpatch::read::{Descriptor, Metadata, MetadataValue};
use serde::{Serialize, Serializer};

pub const OPENING: &str = "{\"objects\":[\n";
/// Real metadata is three levels deep.
const DEEPEST: u8 = 16;

#[derive(Serialize)]
pub struct Failure {
    pub path: String,
    pub error: String,
}

pub fn closing(errors: &[Failure]) -> Result<String> {
    Ok(format!("\n],\"errors\":{}}}\n", text(&errors)?))
}

/// JSON in printable ASCII, so that no name can act on a terminal.
pub fn text(value: &impl Serialize) -> Result<String> {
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

pub fn descriptor<S: Serializer>(
    descriptor: &Option<Descriptor>,
    out: S,
) -> Result<S::Ok, S::Error> {
    descriptor.map(|it| BTreeMap::from_iter(it.words().chain(it.fields()))).serialize(out)
}

pub fn metadata<S: Serializer>(metadata: &Option<Metadata>, out: S) -> Result<S::Ok, S::Error> {
    metadata.map(|entry| Nested(entry, 0)).serialize(out)
}

struct Nested<'a>(Metadata<'a>, u8);

impl Serialize for Nested<'_> {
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
