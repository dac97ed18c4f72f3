//! Code objects.

use std::hint::black_box;

use gfxpatch::read::{Metadata, MetadataValue, Object};
use gfxpatch::{Rewriter, Target, Verifier, check};
use rmpv::ValueRef;

use super::accepted;
use crate::seeds;

/// The last byte of ELF's identification, which is padding.
pub const CHOICE_AT: usize = 15;

/// All of an object can be read and checked, and its instructions tile its functions.
pub fn read(input: &[u8]) -> bool {
    let Some(object) = accepted(Object::parse(input)) else { return false };
    assert!(object.symbols().is_sorted_by_key(|symbol| symbol.address));
    assert!(object.functions().is_sorted_by(|a, b| a.extent().end <= b.address));
    for function in object.functions() {
        let end = function.instructions_and_padding().fold(function.address, |address, line| {
            assert_eq!(line.address, address);
            black_box(line.branch_target());
            line.end()
        });
        assert_eq!(end, function.extent().end);
    }
    let kernels = accepted(object.kernels());
    for kernel in kernels.iter().flatten() {
        black_box((kernel.occupancy(), kernel.arguments().count()));
        black_box((kernel.descriptor.fields().count(), object.instruction_at(kernel.entry)));
    }
    black_box(check::source_lines(input, object.functions().iter().map(|it| it.address)));
    accepted(check::check(input)).is_some() && kernels.is_some()
}

/// The input is an error, or gives an output that `verify` accepts and a second run leaves alone.
pub fn rewrite(input: &[u8]) -> bool {
    rewrite_by(input.get(CHOICE_AT).copied().unwrap_or(0), input)
}

/// Each low bit of `choice` switches one of the target's rule sets away from its default.
fn rewrite_by(choice: u8, input: &[u8]) -> bool {
    let sets = Target::of(input).map_or(&[][..], Target::rule_sets).iter().zip(0..);
    let sets = sets.filter(|(set, bit)| set.is_default != (u64::from(choice) >> bit & 1 != 0));
    let names: Vec<_> = sets.map(|(set, _)| set.name).collect();
    let rewriter = Rewriter::new().rules(&names).expect("the sets exist");
    let records = choice >> 7 != 0;
    let rewriter = rewriter.record_patches(records).record_addresses(records);
    let Some(output) = accepted(rewriter.rewrite(input)) else { return false };
    assert_eq!(output.report.changed, *output.bytes != *input);
    let verifier = Verifier::from(&rewriter).record_changes(records);
    let fault = match verifier.verify(input, &output.bytes).map(|_| rewriter.rewrite(&output.bytes))
    {
        Err(error) => format!("verify rejects the output: {error}"),
        Ok(Err(error)) => format!("a second run fails: {error}"),
        Ok(Ok(again)) if again.report.changed => "a second run changes the output".into(),
        Ok(Ok(_)) => return true,
    };
    // The input may be only a part of the object, which no command can read.
    let saved = [("old", input), ("new", &output.bytes)].map(|(name, bytes)| {
        let path = std::env::temp_dir().join(format!("gfxpatch-fault-{name}.co"));
        std::fs::write(&path, bytes).map(|()| path).expect("the temporary folder is writable")
    });
    panic!("{fault}\nwith {}: {saved:?}", names.join(","))
}

/// The same for any words in a well-formed file.
pub fn program(input: &[u8]) -> bool {
    let Some((choice, object)) = seeds::around_program(input) else { return false };
    accepted(check::check(&object));
    rewrite_by(choice, &object)
}

/// The same for any metadata, which must also read as `rmpv` reads it.
pub fn metadata(input: &[u8]) -> bool {
    let file = seeds::around_note(input);
    let notes = accepted(Object::parse(&file).expect("only the note can be bad").metadata());
    if let (Some(notes), Ok(expected)) = (notes, rmpv::decode::read_value_ref(&mut { input })) {
        assert_same(notes[0], &expected);
    }
    read(&file) & rewrite(&file)
}

fn assert_same(found: Metadata, expected: &ValueRef) {
    let simple = match expected {
        ValueRef::Array(items) => {
            assert_eq!(found.items().count(), items.len());
            found.items().zip(items).for_each(|(found, item)| assert_same(found, item));
            MetadataValue::List
        }
        ValueRef::Map(entries) => {
            let mut named = found.entries();
            for (key, value) in entries {
                let ValueRef::String(key) = key else { continue };
                let Some(key) = key.as_str() else { continue };
                let (name, found) = named.next().expect("an entry is missing");
                assert_eq!(name, key);
                assert_same(found, value);
            }
            MetadataValue::Map
        }
        ValueRef::Boolean(flag) => MetadataValue::Flag(*flag),
        ValueRef::Integer(number) => {
            let wide = number.as_i64().map(i128::from).or(number.as_u64().map(i128::from));
            MetadataValue::Integer(wide.expect("it is signed or unsigned"))
        }
        ValueRef::String(text) => text.as_str().map_or(MetadataValue::Other, MetadataValue::Text),
        _ => MetadataValue::Other,
    };
    assert_eq!(found.value(), simple);
}
