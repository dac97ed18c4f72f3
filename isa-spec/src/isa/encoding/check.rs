//! Checks a resolved encoding.

use gfxpatch_isa::{MAX_WORDS, Words};

use super::{Encoding, Resolver};
use crate::isa::{bits, model, require};
use crate::source::Name;

impl Resolver<'_> {
    /// Checks that every bit is accounted for, and that the names inside the encoding exist.
    pub(super) fn check(&mut self, encoding: &Encoding) {
        let name = encoding.name;
        if usize::from(encoding.dwords.saturating_add(encoding.literal)) > MAX_WORDS
            || encoding.dwords == 0
            || encoding.mask[4] != 0
        {
            self.diagnostics.error(
                name,
                format!(
                    "an instruction has 1 to {MAX_WORDS} dwords, with fixed bits in the first 4"
                ),
            );
        }
        let is_first = |other: &model::Encoding| other.second == Some(Name(name));
        let first = self.merged.encodings.iter().find(|(_, layers)| layers.iter().any(is_first));
        let other_half =
            encoding.second.or(first.map(|(name, _)| *name)).and_then(|name| self.encoding(name));
        let halves = std::iter::once(encoding).chain(&other_half);
        let accounted = halves
            .map(|half| bits::or(half.meaningful(), half.ignored))
            .fold(Words::default(), bits::or);
        let all =
            std::array::from_fn(|index| if index < encoding.dwords.into() { u32::MAX } else { 0 });
        let (missing, outside) = (bits::and_not(all, accounted), bits::and_not(accounted, all));
        if !bits::is_empty(missing) {
            self.diagnostics
                .error(
                    name,
                    format!("bits {} of `{name}` are not accounted for", bits::describe(missing)),
                )
                .help("make them fixed, give them to a field, or list them under `ignored`");
        }
        if !bits::is_empty(outside) {
            self.diagnostics
                .error(
                    name,
                    format!("bits {} lie past the end of `{name}`", bits::describe(outside)),
                )
                .help("raise `dwords`");
        }
        for (field, mask) in encoding.fields().map(|(name, field)| (name, field.mask())) {
            if !bits::is_empty(bits::and(mask, encoding.opcode.mask())) {
                self.diagnostics
                    .error(field.0, format!("`{field}` overlaps the opcode of `{name}`"));
            }
        }
        for (_, place) in &encoding.places {
            place.spread.iter().for_each(|part| {
                _ = require("operand", &encoding.places, part.0, self.diagnostics)
            });
            place.widths.iter().for_each(|table| {
                _ = require("table of widths", &encoding.widths, table.0, self.diagnostics)
            });
        }
    }
}
