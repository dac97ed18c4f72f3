//! Constructors that keep each row of a generated table on one line.

use super::*;

/// A [`Root`].
pub const fn root(
    start: u16,
    shift: u8,
    mask: u8,
    dwords: u8,
    is_dual: bool,
    sources: u64,
) -> Root {
    Root { start, shift, mask, dwords, is_dual, sources: Sources(sources) }
}

/// A [`Form`].
pub const fn form(head: u32, opcode: u16, layout: u16, next: u16, encoding: u8, flags: u8) -> Form {
    Form { head, opcode, layout, next, encoding, flags }
}

/// An [`Opcode`], with its flags, reads and writes in `masks`.
pub const fn opcode(
    name: &str,
    first_form: u16,
    form_count: u8,
    flow: Flow,
    masks: [u8; 3],
) -> Opcode {
    let [flags, reads, writes] = masks;
    Opcode { name: Mnemonic::new(name), first_form, form_count, flow, flags, reads, writes }
}

/// A [`Layout`], with the numbers of its operands, modifiers and limits in `counts`.
pub const fn layout(start: u16, counts: [u8; 3], blank: u16, suffixed: bool) -> Layout {
    let [operands, modifiers, limits] = counts;
    Layout { start, operands, modifiers, limits, blank, suffixed }
}

/// A [`Test`].
pub const fn test(subject: Subject, among: &'static [(u32, u32)], negated: bool) -> Test {
    Test { subject, among, negated }
}

/// An [`OperandSpec`]. `shape` holds the field's offset and width, the two widths in
/// registers and the flags. `extra` holds the bank, the row of widths and the six single bits,
/// each plus one; 0 or a missing entry stands for none.
pub const fn operand(
    kind: Kind,
    access: Access,
    number: Number,
    shape: [u8; 5],
    extra: &[u8],
) -> OperandSpec {
    const fn entry(extra: &[u8], index: usize) -> Option<u8> {
        if index < extra.len() { extra[index].checked_sub(1) } else { None }
    }
    const fn bit(extra: &[u8], index: usize) -> Bit {
        match entry(extra, index) {
            Some(offset) => Bit(offset),
            None => Bit::NONE,
        }
    }
    let [offset, width, wave32, wave64, flags] = shape;
    OperandSpec {
        kind,
        bits: Bits::at(offset, width),
        access,
        number,
        dwords: [wave32, wave64],
        flags,
        bank: entry(extra, 0),
        widths: entry(extra, 1),
        neg: bit(extra, 2),
        abs: bit(extra, 3),
        half: bit(extra, 4),
        sext: bit(extra, 5),
        accumulator: bit(extra, 6),
        switch: bit(extra, 7),
    }
}

/// A [`Case`].
pub const fn case(mask: u32, value: u32, start: u32, end: u32) -> Case {
    Case { mask, value, pieces: Span(start, end) }
}

/// A [`Numeral`].
pub const fn numeral(hex_from: u32, signed: bool, wraps: bool, bias: u8, minimum: u8) -> Numeral {
    Numeral { hex_from, signed, wraps, bias, minimum }
}

/// A [`Named`].
pub const fn named(name: &'static str, code: u8, count: u8, reads: u8) -> Named {
    Named { name, code, count, reads }
}
