//! Writes an abbreviation anew, so that entries of the same size can name several ranges.

use gimli::{Abbreviation, DwAt, Encoding};

use super::bytes::Append;

/// Vendor attributes that mean nothing, for bytes that have lost their use.
const UNUSED_HIGH: DwAt = gimli::DW_AT_hi_user;
const UNUSED_LOW: DwAt = DwAt(UNUSED_HIGH.0 - 1);

/// If it `is_listed`, its high address becomes a range list, and its low one its entry. That of a
/// unit stays, as the base of its lists.
pub fn write(table: &mut Vec<u8>, old: &Abbreviation, is_listed: bool, encoding: Encoding) {
    table.unsigned(old.code());
    table.unsigned(old.tag().0.into());
    table.push(old.has_children().into());
    let has_entry = old.attributes().iter().any(|other| other.name() == gimli::DW_AT_entry_pc);
    let is_unit = matches!(old.tag(), gimli::DW_TAG_compile_unit | gimli::DW_TAG_partial_unit);
    let word = encoding.format.word_size();
    let offset = match (encoding.version, word) {
        (4.., _) => gimli::DW_FORM_sec_offset,
        (_, 4) => gimli::DW_FORM_data4,
        _ => gimli::DW_FORM_data8,
    };
    for attribute in old.attributes() {
        let mut add = |name: gimli::DwAt, form: gimli::DwForm| {
            table.unsigned(name.0.into());
            table.unsigned(form.0.into());
        };
        match attribute.name() {
            gimli::DW_AT_low_pc if is_listed && !is_unit => {
                add(if has_entry { UNUSED_LOW } else { gimli::DW_AT_entry_pc }, attribute.form())
            }
            gimli::DW_AT_high_pc if is_listed => {
                add(gimli::DW_AT_ranges, offset);
                if word == 4 && attribute.form() != gimli::DW_FORM_data4 {
                    add(UNUSED_HIGH, gimli::DW_FORM_data4);
                }
            }
            name => add(name, attribute.form()),
        }
        attribute.implicit_const_value().into_iter().for_each(|value| table.signed(value));
    }
    table.extend([0, 0]);
}
