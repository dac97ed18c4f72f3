//! Tells whether the text of an instruction stands for its words.

use crate::table::Number;
use crate::{Instruction, Value};

impl Instruction {
    /// Whether [`Isa::assemble`](crate::Isa::assemble) turns its text into the same words, apart
    /// from [the bits that mean nothing](Self::ignored_bits). That fails if it is illegal, or if
    /// its text is also that of an encoding which the assembler prefers.
    pub fn assembles_back(&self) -> bool {
        self.check_legal().is_ok() && (self.has_unique_text() || self.is_assembled_from_text())
    }

    /// Whether no earlier form can take its text, and no other literal is spelt like its own.
    fn has_unique_text(&self) -> bool {
        let (isa, form) = (self.isa, self.first());
        let earlier = &isa.forms[isa.opcode_of(form).first_form.into()..self.form.into()];
        let (encoding, is_suffixed) = (isa.encoding(form), isa.layout(form).suffixed);
        let has_plain_literal = |spec| match self.value(spec) {
            Value::Literal(_) => spec.number == Number::B32,
            value => !matches!(value, Value::Literal64(_)),
        };
        earlier.iter().all(|other| is_suffixed && isa.encoding(other).suffix != encoding.suffix)
            && (self.length == encoding.dwords || self.operand_specs().all(has_plain_literal))
    }

    #[inline(never)]
    fn is_assembled_from_text(&self) -> bool {
        let mut text = Vec::with_capacity(256);
        self.print(&mut text);
        let text = str::from_utf8(&text).unwrap_or_default();
        self.isa.assemble(text, self.wave).is_ok_and(|again| {
            let differs_in_nothing = || {
                let mut words = self.words().iter().zip(again.words()).zip(self.ignored_bits());
                words.all(|((own, other), ignored)| (own ^ other) & !ignored == 0)
            };
            again == *self || (again.length == self.length && differs_in_nothing())
        })
    }
}
