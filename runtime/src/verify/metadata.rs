//! Proves that the notes are the same, but for the values that a rewrite must set.

use std::collections::HashMap;
use std::ops::Range;

use gfxpatch_object::Metadata;
use gfxpatch_object::metadata::{self, for_each_kernel};
use gfxpatch_object::{CodeObject, Header, LE};
use object::read::elf::{Note, SectionHeader};
use rmp::decode;

use super::Mismatch;
use super::case::Case;
use crate::Error;
use crate::ir::Demand;

/// A value of the old metadata, and what it must now be.
struct Expected<'a> {
    /// Where it lies in the old file.
    place: Range<usize>,
    key: &'a str,
    value: Value<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Value<'a> {
    TextSection(&'a str),
    Count(u64),
}

impl Value<'_> {
    /// Takes this value, in any encoding, from the front of `bytes`.
    fn strip(self, mut bytes: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Count(count) => {
                (decode::read_int(&mut bytes).ok() == Some(count)).then_some(bytes)
            }
            Self::TextSection(text) => {
                decode::read_str_len(&mut bytes)
                    .ok()
                    .filter(|&size| size as usize == text.len())?;
                bytes.strip_prefix(text.as_bytes())
            }
        }
    }
}

fn notes<'a>(object: &CodeObject<'a>) -> Result<Vec<Note<'a, Header>>, object::read::Error> {
    let mut all = Vec::new();
    for section in object.sections.iter() {
        for note in section.notes(LE, object.bytes)?.into_iter().flatten() {
            all.push(note?);
        }
    }
    Ok(all)
}

impl Case<'_> {
    /// `tags` holds the keys that get a text. `demands` goes by each kernel's old entry.
    pub fn check_metadata(
        &self,
        tags: &[(&str, &str)],
        demands: &HashMap<u64, Demand>,
    ) -> Result<(), Error> {
        let fault = |what: String| Error::from(Mismatch::of_file(what));
        let (object, expected) = (self.old.object, self.expected_values(tags, demands)?);
        let old_notes = notes(object)?;
        let new_notes = notes(self.new.object).ok().filter(|new| new.len() == old_notes.len());
        let new_notes = new_notes.ok_or_else(|| fault("a note is lost, added or cut".into()))?;
        for (number, (old, new)) in (1..).zip(old_notes.iter().zip(new_notes)) {
            let changed = || fault(format!("note {number} has changed"));
            if (old.name_bytes(), old.n_type(LE)) != (new.name_bytes(), new.n_type(LE)) {
                return Err(changed());
            }
            let mut left = if old.desc().is_empty() { 0..0 } else { object.range_of(old.desc()) };
            let (mut rest, end) = (new.desc(), left.end);
            let first = expected.partition_point(|value| value.place.start < left.start);
            for Expected { place, key, value } in
                expected[first..].iter().take_while(|value| value.place.end <= end)
            {
                rest = rest
                    .strip_prefix(&object.bytes[left.start..place.start])
                    .ok_or_else(changed)?;
                rest = value.strip(rest).ok_or_else(|| self.untrue_value(place, key, *value))?;
                left.start = place.end;
            }
            if rest != &object.bytes[left] {
                return Err(changed());
            }
        }
        Ok(())
    }

    fn untrue_value(&self, place: &Range<usize>, key: &str, value: Value) -> Error {
        let (object, mut function) = (self.old.object, None);
        let _ = for_each_kernel(object, [metadata::SYMBOL, key], |[symbol, found]| {
            if found.is_some_and(|found| object.range_of(found.0) == *place) {
                let name = symbol.and_then(Metadata::bytes);
                function = name.map(|name| String::from_utf8_lossy(name).into());
            }
            Ok(())
        });
        let what = match value {
            Value::TextSection(text) => format!("its metadata's `{key}` must be {text:?}"),
            Value::Count(count) => format!("its metadata's `{key}` must be {count}"),
        };
        Mismatch::of_file(what).at(function, None, None).into()
    }

    /// In file order.
    fn expected_values<'t>(
        &self,
        tags: &[(&'t str, &'t str)],
        demands: &HashMap<u64, Demand>,
    ) -> Result<Vec<Expected<'t>>, Error> {
        let (object, mut all) = (self.old.object, Vec::new());
        let mut expect = |old: Metadata, key, value| {
            all.push(Expected { place: object.range_of(old.0), key, value });
        };
        for &(key, text) in tags {
            for_each_kernel(object, [key], |[old]| {
                old.into_iter().for_each(|old| expect(old, key, Value::TextSection(text)));
                Ok(())
            })?;
        }
        // Several kernels may go by one name, and the metadata cannot tell them apart.
        let mut by_name = HashMap::<_, Demand>::new();
        for descriptor in object.descriptors.iter().filter(|_| !demands.is_empty()) {
            if let Some(&demand) = demands.get(&descriptor.entry()) {
                demand.raise(by_name.entry(descriptor.name).or_default());
            }
        }
        let keys = [
            metadata::SYMBOL,
            metadata::SCALAR_COUNT,
            metadata::VECTOR_COUNT,
            metadata::PRIVATE_SIZE,
        ];
        if !by_name.is_empty() {
            for_each_kernel(object, keys, |[symbol, counts @ ..]| {
                let demand = symbol.and_then(Metadata::bytes).and_then(|name| by_name.get(name));
                let Demand { sgprs, vgprs, private } = demand.copied().unwrap_or_default();
                let needs = [sgprs.into(), vgprs.into(), u64::from(private)];
                for ((old, &key), needed) in counts.into_iter().zip(&keys[1..]).zip(needs) {
                    let low = old.filter(|old| old.integer().is_some_and(|stated| stated < needed));
                    low.into_iter().for_each(|old| expect(old, key, Value::Count(needed)));
                }
                Ok(())
            })?;
        }
        all.sort_by_key(|value| value.place.start);
        Ok(all)
    }
}
