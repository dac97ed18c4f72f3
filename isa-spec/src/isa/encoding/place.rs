//! Where an operand can lie in an encoding.

use gfxpatch_isa::table::{Kind, Modifier, Number, OperandSpec};
use gfxpatch_isa::{Access, Bit, Bits, Field, MAX_WORDS, Words};

use super::Resolver;
use crate::isa::signature::parse_takes;
use crate::isa::{bits, model};
use crate::source::Name;

/// Where an operand can lie.
#[derive(Debug, Clone)]
pub struct Place {
    /// The operand with every bit and kind of value that the place offers.
    pub spec: OperandSpec,
    /// The immediate that it holds. The row in its `spec.kind` is not yet filled in.
    pub immediate: Option<Modifier>,
    /// The places over which it spreads a list of registers.
    pub spread: Vec<Name>,
    /// The tables that its width can come from.
    pub widths: Vec<Name>,
    /// Whether a result written here may keep some of the old value.
    pub merges: bool,
    /// Whether a source here is overwritten with a result.
    pub returns: bool,
}

impl Place {
    pub(super) fn new(kind: Kind, flags: u8) -> Self {
        let none = Bit::NONE;
        let spec = OperandSpec {
            kind,
            bits: Bits::default(),
            access: Access::Read,
            number: Number::B32,
            dwords: [1, 1],
            widths: None,
            bank: None,
            flags,
            neg: none,
            abs: none,
            sext: none,
            half: none,
            accumulator: none,
            switch: none,
        };
        Self {
            spec,
            immediate: None,
            spread: Vec::new(),
            widths: Vec::new(),
            merges: false,
            returns: false,
        }
    }

    /// The field that holds the operand's value.
    pub fn field(&self) -> Field {
        self.immediate.map_or(bits::join(&[self.spec.bits]), |immediate| immediate.field)
    }

    pub(super) fn mask(&self) -> Words {
        let spec = &self.spec;
        let single = [spec.neg, spec.abs, spec.sext, spec.half, spec.accumulator, spec.switch];
        bits::or(self.field().mask(), bits::of_bits(single))
    }
}

impl Resolver<'_> {
    /// Builds a place whose bits count from `base`. What it does not state comes from `old`.
    pub(super) fn place(
        &mut self,
        name: Name,
        operand: &model::Operand,
        old: Option<&Place>,
        base: u8,
    ) -> Place {
        use OperandSpec as Spec;
        let any = Spec::VECTOR | Spec::SCALAR | Spec::INLINE | Spec::LITERAL;
        let (written, kind, takes) = match operand {
            model::Operand::Vector(place) => (place, Kind::Vector, Spec::VECTOR),
            model::Operand::Opposite(place) => (place, Kind::Opposite, Spec::VECTOR),
            model::Operand::Source(place) => (place, Kind::Source, any),
            model::Operand::Scalar(place) => (
                place,
                place.off.map_or(Kind::Scalar(place.step.unwrap_or(1)), Kind::ScalarOrOff),
                Spec::SCALAR,
            ),
            model::Operand::Same(place) => (
                place,
                old.map_or(Kind::Source, |old| old.spec.kind),
                old.map_or(any, |old| old.spec.flags),
            ),
            model::Operand::Implied(register) => {
                return Place::new(
                    Kind::Implied(self.registers.scalar(*register, self.diagnostics).0),
                    Spec::SCALAR,
                );
            }
            model::Operand::Literal => return Place::new(Kind::Literal, 0),
            model::Operand::Constant => return Place::new(Kind::Constant, 0),
            model::Operand::Spread(parts) => {
                return Place { spread: parts.clone(), ..Place::new(Kind::Vector, Spec::VECTOR) };
            }
            model::Operand::Immediate(number) => {
                let field = bits::field(number.bits.unwrap_or(name.0), base, self.diagnostics);
                let immediate =
                    Some(self.syntaxes.number(name, number, field, true, self.diagnostics));
                return Place {
                    immediate,
                    ..Place::new(
                        Kind::Immediate(0),
                        if number.no_comma { Spec::NO_COMMA } else { 0 },
                    )
                };
            }
        };
        let mut place = old.cloned().unwrap_or(Place::new(kind, 0));
        let spec = &mut place.spec;
        spec.kind = kind;
        spec.flags = written.takes.map_or(takes, |text| parse_takes(text, self.diagnostics));
        if let Some(text) = written.bits {
            let half_is_inside = spec.half.0 == spec.bits.offset() + 7;
            spec.bits = bits::single_run(text, base, self.diagnostics);
            if half_is_inside {
                spec.half = Bit(spec.bits.offset() + 7);
            }
        } else if old.is_none() {
            self.diagnostics.error(name.0, format!("operand `{name}` has no `bits`"));
        }
        let slots = [
            &mut spec.neg,
            &mut spec.abs,
            &mut spec.sext,
            &mut spec.half,
            &mut spec.accumulator,
            &mut spec.switch,
        ];
        let offsets = [
            written.neg,
            written.abs,
            written.sext,
            written.half,
            written.accumulator,
            written.switch,
        ];
        for (slot, offset) in slots.into_iter().zip(offsets) {
            // An extension adds only the bits that the encoding lacks.
            if let Some(offset) = offset.filter(|_| base == 0 || !slot.exists()) {
                *slot = Bit(offset.saturating_add(base).min(MAX_WORDS as u8 * 32 - 1));
            }
        }
        if kind == Kind::Source && spec.bits.width < 9 && !spec.switch.exists() {
            spec.flags &= !Spec::VECTOR;
        }
        spec.bank = written.bank.map(|bank| bank as u8).or(spec.bank);
        place.widths.extend(&written.widths);
        place.returns |= written.returns;
        place
    }
}
