//! The modifiers that an encoding offers its opcodes.

use gfxpatch_isa::table::Modifier;

use super::Resolver;
use crate::isa::{bits, model};
use crate::source::Name;

/// A modifier that an encoding offers.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// Whether opcodes have it without listing it.
    pub common: bool,
    /// The operand without which a common modifier is left out.
    pub with: Option<Name>,
    /// The operands that each give it one bit, if they are present.
    each: Vec<Name>,
    /// The modifier for every subset of `each`.
    variants: Vec<Modifier>,
}

impl Candidate {
    /// Whether an opcode has it without listing it, if its operands are those for which `has` holds.
    pub fn is_implied(&self, has: impl Fn(&str) -> bool) -> bool {
        self.common && self.with.is_none_or(|operand| has(&operand))
    }

    /// The modifier for an opcode whose operands are those for which `has` holds.
    pub fn for_operands(&self, has: impl Fn(&str) -> bool) -> Modifier {
        let subset =
            self.each.iter().rev().fold(0, |subset, name| subset << 1 | usize::from(has(name)));
        self.variants[subset]
    }
}

impl Resolver<'_> {
    /// Builds a modifier whose bits count from `base`, or from `selector` if they start with `code`.
    pub(super) fn candidate(
        &mut self,
        name: Name,
        number: &model::Number,
        base: u8,
        selector: u8,
    ) -> Candidate {
        let each = &number.each[..number.each.len().min(6)];
        let variants = (0..1 << each.len()).map(|subset| {
            let mut runs = Vec::new();
            let present = each.iter().enumerate().filter(|(index, _)| subset >> index & 1 != 0);
            present.for_each(|(_, (_, offset))| {
                bits::push_bit(&mut runs, offset.saturating_add(base))
            });
            let text = number.bits.unwrap_or(name.0);
            let field = match text.strip_prefix("code ") {
                _ if !each.is_empty() => bits::join(&runs),
                Some(text) => bits::field(text, selector, self.diagnostics),
                None => bits::field(text, base, self.diagnostics),
            };
            self.syntaxes.number(name, number, field, false, self.diagnostics)
        });
        let (common, with) = (number.common || number.with.is_some(), number.with);
        Candidate {
            variants: variants.collect(),
            each: each.iter().map(|(name, _)| *name).collect(),
            common,
            with,
        }
    }
}
