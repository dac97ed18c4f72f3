//! Updates values in the metadata notes.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gfxpatch_object::metadata::{self as keys, for_each_kernel};
use gfxpatch_object::{CodeObject, Image, LE, Metadata, Section};
use object::elf;
use object::read::elf::SectionHeader;

use super::Writer;
use super::tail::Tail;
use crate::Error;
use crate::ir::Demand;

/// The place of a value in the file, and its new encoding.
pub type NewValue = (Range<usize>, Rc<[u8]>);

/// Writing to memory does not fail.
fn encoded<R>(write: impl FnOnce(&mut Vec<u8>) -> R) -> Rc<[u8]> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes.into()
}

impl Writer<'_> {
    /// The values that change, in file order. A kernel that lacks a key does not gain it.
    pub(super) fn metadata(&self) -> Result<Vec<NewValue>, Error> {
        let (object, mut values) = (self.program.object, Vec::new());
        for &(key, text) in self.changes.tags {
            let new = encoded(|bytes| rmp::encode::write_str(bytes, text));
            for_each_kernel(object, [key], |[value]| {
                let Some(value) = value else { return Ok(()) };
                let malformed = || Error::Malformed(format!("`{key}` is not a string"));
                if value.bytes().ok_or_else(malformed)? != text.as_bytes() {
                    values.push((object.range_of(value.0), new.clone()));
                }
                Ok(())
            })?;
        }
        if !self.changes.demands.is_empty() {
            self.raise_counts(&mut values)?;
        }
        values.sort_by_key(|value| value.0.start);
        Ok(values)
    }

    fn raise_counts(&self, values: &mut Vec<NewValue>) -> Result<(), Error> {
        let (object, mut by_name) = (self.program.object, HashMap::<_, Demand>::new());
        for descriptor in &object.descriptors {
            if let Some(&demand) = self.changes.demands.get(&descriptor.entry()) {
                demand.raise(by_name.entry(descriptor.name).or_default());
            }
        }
        let keys = [keys::SYMBOL, keys::SCALAR_COUNT, keys::VECTOR_COUNT, keys::PRIVATE_SIZE];
        for_each_kernel(object, keys, |[symbol, counts @ ..]| {
            let demand = symbol.and_then(Metadata::bytes).and_then(|name| by_name.get(name));
            let Demand { sgprs, vgprs, private } = demand.copied().unwrap_or_default();
            let needs = [sgprs.into(), vgprs.into(), private.into()];
            for (value, needed) in counts.into_iter().zip(needs) {
                let low = value.filter(|it| it.integer().is_some_and(|stated| stated < needed));
                let new = || encoded(|bytes| rmp::encode::write_uint(bytes, needed));
                values.extend(low.map(|old| (object.range_of(old.0), new())));
            }
            Ok(())
        })
    }
}

/// Puts the values into `file`. If one changes length, the notes are written anew.
pub fn write(
    object: &CodeObject,
    values: Vec<NewValue>,
    file: &mut Image,
    tail: &mut Tail,
) -> Result<(), Error> {
    if values.iter().all(|(old, new)| old.len() == new.len() && old.end <= file.size()) {
        values.into_iter().for_each(|(old, new)| file.overwrite(old.start, &new));
        return Ok(());
    }
    for (index, section) in object.sections.enumerate() {
        if section.sh_type(LE) == elf::SHT_NOTE {
            tail.replace_note(index, spliced(object, section, &values)?, file);
        }
    }
    Ok(())
}

fn spliced(object: &CodeObject, section: &Section, values: &[NewValue]) -> Result<Vec<u8>, Error> {
    let (mut content, alignment) = (Vec::new(), if section.sh_addralign(LE) == 8 { 8 } else { 4 });
    for note in section.notes(LE, object.bytes)?.into_iter().flatten() {
        let note = note?;
        let (mut old, mut payload) =
            (if note.desc().is_empty() { 0..0 } else { object.range_of(note.desc()) }, Vec::new());
        let first = values.partition_point(|value| value.0.start < old.start);
        for (place, new) in values[first..].iter().take_while(move |value| value.0.end <= old.end) {
            payload.extend([&object.bytes[old.start..place.start], &new[..]].concat());
            old.start = place.end;
        }
        payload.extend(&object.bytes[old]);
        let header = [note.n_namesz(LE), payload.len() as u32, note.n_type(LE).0];
        content.extend(header.into_iter().flat_map(u32::to_le_bytes));
        for part in [note.name_bytes(), &payload] {
            content.extend(part);
            content.resize(content.len().next_multiple_of(alignment), 0);
        }
    }
    Ok(content)
}
