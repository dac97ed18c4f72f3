//! Updates values in the metadata notes.

use std::collections::HashMap;

use rmp::encode;

use super::Overwrites;
use crate::Error;
use crate::code::{Kind, Program};
use crate::object::CodeObject;
use crate::object::metadata::{Encoded, SCALAR_COUNT, SYMBOL, for_each_kernel};

/// Gives `key` the value `text` in every kernel that has it.
pub fn set_tag(
    object: &CodeObject,
    key: &str,
    text: &str,
    out: &mut Overwrites,
) -> Result<(), Error> {
    for_each_kernel(object, [key], |[value]| {
        let Some(value) = value else { return Ok(()) };
        let Some(old) = value.text().filter(|old| old.len() == text.len()) else {
            let length = text.len();
            return Err(Error::Malformed(format!("`{key}` is not a string of {length} bytes")));
        };
        if old != text.as_bytes() {
            out.push((object.range_of(old).start, text.into()));
        }
        Ok(())
    })
}

/// Raises the scalar register counts of the kernels in some units.
pub fn count_scalars(
    program: &Program,
    needs: &[(usize, u16)],
    out: &mut Overwrites,
) -> Result<(), Error> {
    let mut by_entry = HashMap::new();
    for &(unit, count) in needs {
        for member in
            program.members(&program.units[unit]).iter().filter(|m| m.kind == Kind::Kernel)
        {
            raise(&mut by_entry, member.start, count);
        }
    }
    if by_entry.is_empty() {
        return Ok(());
    }
    let mut by_name = HashMap::new();
    for descriptor in &program.object.descriptors {
        if let Some(&count) = by_entry.get(&descriptor.entry()) {
            raise(&mut by_name, descriptor.name, count);
        }
    }
    for_each_kernel(program.object, [SYMBOL, SCALAR_COUNT], |[symbol, value]| {
        let needed = symbol.and_then(Encoded::text).and_then(|name| by_name.get(name));
        let (Some(&needed), Some(value)) = (needed, value) else { return Ok(()) };
        if value.integer().is_some_and(|stated| stated < needed.into()) {
            out.push((program.object.range_of(value.0).start, integer_like(value, needed)?));
        }
        Ok(())
    })
}

fn raise<K: std::hash::Hash + Eq>(counts: &mut HashMap<K, u16>, key: K, count: u16) {
    let known = counts.entry(key).or_default();
    *known = count.max(*known);
}

/// `number`, encoded in as many bytes as `old` takes.
fn integer_like(old: Encoded, number: u16) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let _written_to_memory = match old.0.len() {
        2 if number <= u8::MAX.into() => encode::write_u8(&mut bytes, number as u8),
        3 => encode::write_u16(&mut bytes, number),
        5 => encode::write_u32(&mut bytes, number.into()),
        9 => encode::write_u64(&mut bytes, number.into()),
        _ => encode::write_uint(&mut bytes, number.into()).map(drop),
    };
    let fits = bytes.len() == old.0.len();
    fits.then_some(bytes).ok_or(Error::Unsupported("its metadata note would have to grow".into()))
}
