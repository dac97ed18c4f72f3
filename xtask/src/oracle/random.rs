//! Fills a form with seeded random operands and modifiers.

use gfxpatch_isa::table::{Code, Kind, Modifier};
use gfxpatch_isa::{File, Half, Instruction, Register, Slot, SourceModifiers, Value};

/// How often a slot is offered a value before it keeps the one that it has.
const OFFERS: usize = 24;

/// SplitMix64, which keeps the stored vectors the same on every machine.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    fn one_in(&mut self, cases: u64) -> bool {
        self.below(cases) == 0
    }

    /// A random instance of `blank`. A `tame` one has few modifiers and constants, which makes
    /// it likelier to meet the rules that tie the fields of an instruction together.
    pub fn instance(&mut self, blank: Instruction, tame: bool) -> Instruction {
        let mut instruction = blank;
        // Modifiers and scalar bases decide the widths of other operands, so they go first.
        let stage = |slot: &Slot| match *slot {
            Slot::Modifier(_) => 0,
            Slot::Operand(index) => {
                1 + u8::from(blank.operand_spec(index).is_some_and(|spec| spec.widths.is_some()))
            }
        };
        let mut slots: Vec<_> = blank.slots().collect();
        slots.sort_by_key(stage);
        for slot in slots {
            let _ = (0..OFFERS).any(|_| {
                let value = self.value(&instruction, slot, tame);
                instruction.set(slot, value).is_ok()
            });
            if let (Slot::Operand(index), false) = (slot, tame) {
                let (neg, abs) = (self.one_in(3), self.one_in(3));
                let offers = [(neg, abs, false), (neg, false, false), (false, false, neg)];
                let _ = offers.into_iter().any(|(neg, abs, sext)| {
                    instruction
                        .set_source_modifiers(index, SourceModifiers { neg, abs, sext })
                        .is_ok()
                });
            }
        }
        instruction
    }

    /// An instance in which some operands hold named registers, or the same as another operand, or
    /// any bits at all. These are what limits are about.
    pub fn crowded(&mut self, blank: Instruction) -> Instruction {
        let tame = !self.one_in(4);
        let mut instruction = self.instance(blank, tame);
        let (isa, count) = (blank.isa(), blank.operands().count() as u64);
        for _ in 0..self.below(count + 1) {
            let [index, other] = [(); 2].map(|()| self.below(count) as u8);
            let dwords = instruction.operand_dwords(index);
            let named = isa.registers.named[self.below(isa.registers.named.len() as u64) as usize];
            let value = match (self.below(8), instruction.get(Slot::Operand(other))) {
                _ if dwords == 0 => continue,
                (0..=2, Value::Register(register)) => {
                    let index = register.index + [0, 0, 2, 4][self.below(4) as usize];
                    Value::Register(Register { index, count: dwords, ..register })
                }
                (0..=2, value) => value,
                (3, _) => {
                    let field = instruction.operand_spec(index).map(|spec| spec.bits);
                    instruction.put_raw(field.unwrap_or_default(), self.next() as u32);
                    let decoded = isa.decode_words(*instruction.padded_words(), blank.wave());
                    return decoded.unwrap_or(blank);
                }
                _ if isa.registers.codes[usize::from(named.code)] == Code::Special => {
                    Value::Special(named.code)
                }
                _ => Value::Register(Register::new(File::Scalar, named.code.into(), dwords)),
            };
            let _ = instruction.set(Slot::Operand(index), value);
        }
        instruction
    }

    fn value(&mut self, instruction: &Instruction, slot: Slot, tame: bool) -> Value {
        let (index, spec) = match (slot, instruction.immediate_spec(slot)) {
            (Slot::Operand(index), None) => (index, instruction.operand_spec(index)),
            (Slot::Modifier(_), Some(_)) if !self.one_in(if tame { 6 } else { 2 }) => {
                return instruction.get(slot);
            }
            (_, immediate) => {
                return immediate
                    .map_or(Value::Off, |immediate| self.immediate(instruction, immediate));
            }
        };
        let count = instruction.operand(index).map_or(1, |operand| operand.dwords);
        let is_literal =
            spec.is_some_and(|spec| matches!(spec.kind, Kind::Literal | Kind::Constant));
        let code = self.below(256) as u8;
        match self.below(if tame && !is_literal { 5 } else { 12 }) {
            _ if count == 0 => Value::Off,
            0..=3 => {
                let file = if self.one_in(4) { File::Accumulator } else { File::Vector };
                let half = [None, Some(Half::High)][self.below(2) as usize];
                Value::Register(Register {
                    file,
                    index: self.below(257 - u64::from(count)) as u16,
                    count,
                    half,
                })
            }
            4 | 5 => Value::Register(Register::new(
                File::Scalar,
                u16::from(code) / 2 / u16::from(count.min(4).next_power_of_two())
                    * u16::from(count.min(4).next_power_of_two()),
                count,
            )),
            6 | 7
                if instruction.isa().registers.codes[usize::from(code | 0x80)] == Code::Special =>
            {
                Value::Special(code | 0x80)
            }
            6 => Value::Inline(code | 0x80),
            7 => Value::Inline(0xf0 | code),
            8 => Value::Off,
            // The instruction's literal, if it has one, since there can be no second.
            9 => instruction
                .operands()
                .map(|operand| operand.value)
                .find(|value| matches!(value, Value::Literal(_)))
                .unwrap_or(Value::Literal64(self.next())),
            _ => Value::Immediate(self.next() as i64 >> [0, 32, 48, 56][self.below(4) as usize]),
        }
    }

    /// Mostly a value that has a name or is small, since few of the others are valid.
    fn immediate(&mut self, instruction: &Instruction, immediate: &Modifier) -> Value {
        let cases = instruction.isa().syntaxes[usize::from(immediate.syntax)];
        let case = cases[self.below(cases.len() as u64) as usize];
        let free = self.next() as u32 >> [0, 0, 16, 24, 28][self.below(5) as usize];
        let raw = (case.value | free & !case.mask) & immediate.field.max();
        Value::Immediate(immediate.field.extend(raw, immediate.signed))
    }
}
