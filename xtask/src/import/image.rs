//! The widths of image operands.
//!
//! LLVM's disassembler shows them for only some dimensions, so they are worked out from what the
//! mnemonic says goes into the address. The oracle checks them against LLVM's assembler.

use gfxpatch_spec::isa::{Encoding, Type};

use super::form::Found;
use super::operand::Width;

/// By `dim`: the coordinates, and the derivatives in both directions.
const COORDINATES: [u8; 8] = [1, 2, 3, 3, 2, 3, 3, 4];
const DERIVATIVES: [u8; 8] = [2, 4, 6, 4, 2, 4, 4, 4];
const LONGEST_ADDRESS: u8 = 12;
/// What a ray's two directions save when they are packed into halves.
const DIRECTION: u8 = 3;

pub fn size(mut found: Found, encoding: &Encoding) -> Found {
    let Some(name) = found.mnemonic.clone().strip_prefix("image_").map(str::to_owned) else {
        return found;
    };
    let table = |name: &'static str, widths: Vec<u8>| Some(Width::Table(Type::Table(name, widths)));
    let Some(first) = found.operands.iter().position(|operand| operand.name.starts_with("vaddr"))
    else {
        return found;
    };
    let last = found
        .operands
        .iter()
        .rposition(|operand| operand.name.starts_with("vaddr"))
        .unwrap_or(first);
    let Some(Width::Dwords([shown, _])) = found.operands[last].width else { return found };
    if name.starts_with("bvh") {
        if ["bvh_intersect_ray", "bvh64_intersect_ray"].contains(&name.as_str()) {
            found.operands[last].width = table("a16", vec![shown, shown - DIRECTION]);
            found.modifiers.retain(|name| *name != "a16");
            found.modifiers.push("a16");
        }
        return found;
    }
    let has_dimensions =
        encoding.width_table("address").is_some_and(|table| table.key.width() != 0);
    found.operands.drain(first + 1..=last);
    found.operands[first].name = "vaddr";
    found.operands[first].width = table(
        "address",
        if has_dimensions { addresses(&name) } else { (shown..=LONGEST_ADDRESS).collect() },
    );
    let data = match found.modifiers.contains(&"d16") {
        _ if name.starts_with("gather4") || name == "msaa_load" => "gather",
        true => "texel",
        false => "texel32",
    };
    found.operands[0].width = table(data, Vec::new());
    found
}

/// The address registers for each dimension, then again with 16-bit addresses.
fn addresses(name: &str) -> Vec<u8> {
    let count = |words: &[&str]| name.split('_').filter(|word| words.contains(word)).count() as u8;
    let width = |dim: usize, is_packed: bool| {
        let coordinates =
            if name == "get_resinfo" { 1 } else { COORDINATES[dim] + count(&["l", "cl", "mip"]) };
        let derivatives = match count(&["g16"]) {
            0 => DERIVATIVES[dim],
            _ => (DERIVATIVES[dim] / 2).next_multiple_of(2),
        };
        count(&["o", "b", "c"])
            + count(&["d", "cd"]) * derivatives
            + coordinates.div_ceil(1 + u8::from(is_packed))
    };
    [false, true]
        .into_iter()
        .flat_map(|is_packed| (0..COORDINATES.len()).map(move |dim| width(dim, is_packed)))
        .collect()
}
