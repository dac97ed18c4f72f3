//! Works out which limits hold for a form, in terms of its operands and fields.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use gfxpatch_isa::table::{self, Code, Kind, Rule, Subject, Test};
use gfxpatch_isa::{Bits, Field, Isa, Words};

use super::layout::Slots;
use super::model::{Limit, Text};
use super::{Description, Pool, bits};
use crate::Diagnostics;
use crate::source::fits;

/// The words for whole kinds of value.
const KINDS: [(&str, &[Code]); 4] = [
    ("scalar", &[Code::Scalar]),
    ("special", &[Code::Special]),
    ("inline", &[Code::Inline]),
    ("literal", &[Code::Literal, Code::Literal64]),
];
const FILES: [(&str, (u32, u32)); 3] = [
    ("vector", (Subject::VECTORS, Subject::ACCUMULATORS - 1)),
    ("accumulator", (Subject::ACCUMULATORS, Subject::OFF - 1)),
    ("off", (Subject::OFF, Subject::OFF)),
];

type Ranges = &'static [(u32, u32)];

/// A form as the limits see it.
pub struct Form<'a> {
    /// Its mnemonic, its encoding, and the words of its name in its family.
    pub names: &'a [&'static str],
    pub slots: &'a Slots,
    /// The implicit registers that it reads.
    pub reads: u8,
    /// Whether it is half of a dual instruction.
    pub is_half: bool,
    /// The row of each of its operands.
    pub operands: &'a [u16],
    /// The rows that immediates refer to.
    pub modifiers: &'a [table::Modifier],
}

impl Form<'_> {
    fn operand(&self, name: &str) -> Option<usize> {
        self.slots.operand_names.iter().position(|known| *known == name)
    }

    /// The immediate operand or the modifier with this key or name.
    fn immediate(&self, name: &str) -> Option<table::Modifier> {
        if let Some(index) = self.operand(name) {
            let Kind::Immediate(row) = self.slots.operands[index].kind else { return None };
            return Some(self.modifiers[usize::from(row)]);
        }
        let mut modifiers = self.slots.modifier_names.iter().zip(&self.slots.modifiers);
        modifiers.find(|(key, modifier)| [**key, modifier.name].contains(&name)).map(|it| *it.1)
    }
}

/// Turns the limits of a folder into rows.
pub struct Limits<'a> {
    description: &'a Description,
    syntaxes: OnceCell<&'static Isa>,
    pub rows: Pool<table::Limit>,
    values: HashMap<Text, Ranges>,
    named: HashMap<table::Modifier, Ranges>,
    /// The addresses of the terms and slot names that have met a form.
    met: HashSet<usize>,
}

impl<'a> Limits<'a> {
    pub fn new(description: &'a Description) -> Self {
        let (syntaxes, rows, values, named, met) = Default::default();
        Self { description, syntaxes, rows, values, named, met }
    }

    /// The rows that hold for `form`.
    pub fn of(&mut self, form: &Form, diagnostics: &mut Diagnostics) -> Vec<u16> {
        let mut rows = Vec::new();
        for (name, limit) in &self.description.limits {
            if !self.selects(limit.on, form) {
                continue;
            }
            let when =
                limit.when.iter().map(|&(slot, values)| self.test(slot, values, form, diagnostics));
            let Some(when) = when.collect::<Option<Vec<_>>>() else { continue };
            for (test, rule) in self.rules(limit, form, diagnostics) {
                let when = when.iter().copied().chain(test).collect::<Vec<_>>().leak();
                let row = table::Limit { name: name.0, reason: limit.because, when, rule };
                rows.push(self.rows.add(row) as u16);
            }
        }
        rows
    }

    /// Reports the words of the folder's own limits that no form has. An inherited limit may
    /// name what this folder lacks.
    pub fn check_names(&self, diagnostics: &mut Diagnostics) {
        let Description { limits, own_limits, .. } = self.description;
        for (name, limit) in limits.iter().filter(|(name, _)| own_limits.contains(name)) {
            if limit.because.is_empty() && !limit.on.is_empty() {
                diagnostics.error(name.0, format!("`{name}` needs a `because` for its messages"));
            }
            let terms = limit.on.split_whitespace().filter(|&term| term != "&");
            let keys =
                [&limit.when, &limit.only, &limit.never].into_iter().flat_map(|it| it.iter());
            let slots = keys.flat_map(|key| key.0.split_whitespace());
            let slots = slots.chain(limit.same_or_apart.iter().flat_map(|(a, b)| [a.0, b.0]));
            for word in terms.chain(slots).filter(|word| !self.met.contains(&word.as_ptr().addr()))
            {
                diagnostics.error(word, format!("`{word}` fits no form that `{name}` could limit"));
            }
        }
    }

    /// Terms apply from left to right: each adds, or with `-` takes away, or after `&` narrows.
    fn selects(&mut self, terms: Text, form: &Form) -> bool {
        let (mut is_in, mut narrows) = (false, false);
        for term in terms.split_whitespace() {
            let is_met = form.names.iter().any(|name| fits(term.trim_start_matches('-'), name));
            self.met.extend(is_met.then_some(term.as_ptr().addr()));
            is_in = match term.as_bytes() {
                b"&" => is_in,
                [b'-', ..] => is_in && !is_met,
                _ if narrows => is_in && is_met,
                _ => is_in || is_met,
            };
            narrows = term == "&";
        }
        is_in
    }

    /// What `limit` demands of `form`, each with the last test under which it does.
    fn rules(
        &mut self,
        limit: &Limit,
        form: &Form,
        diagnostics: &mut Diagnostics,
    ) -> Vec<(Option<Test>, Rule)> {
        let bus = limit.constant_bus.as_ref().and_then(|bus| {
            let free = bus.free.iter().flat_map(|name| self.values(name.0, diagnostics));
            let free = free.map(|&(code, _)| code as u8).collect::<Vec<_>>().leak();
            let implicit = self.description.registers.implicit_mask(&bus.implicit, diagnostics);
            let named = form.slots.operands.iter().filter(|spec| spec.may_use_bus()).count();
            let sources = named + (form.reads & implicit).count_ones() as usize;
            // Most forms have too few sources to break it, and need not pay for the test.
            (form.is_half || sources > bus.most.into()).then_some(Rule::ConstantBus {
                most: bus.most,
                implicit,
                free,
            })
        });
        let banks = limit.banks.as_ref();
        let banks =
            banks.map(|it| Rule::Banks { banks: it.by_source.into(), may_share: it.may_share });
        let apart = limit.same_or_apart.and_then(|(a, b)| {
            match (self.subject(a.0, form, diagnostics)?, self.subject(b.0, form, diagnostics)?) {
                (Subject::Operand(a), Subject::Operand(b)) => Some(Rule::SameOrApart([a, b])),
                _ => None,
            }
        });
        let results = limit.distinct_results.then_some(Rule::DistinctResults);
        let whole = [limit.wave.map(Rule::Wave), bus, banks, results, apart];
        let mut rules = Vec::from_iter(whole.into_iter().flatten().map(|rule| (None, rule)));
        for (keys, is_only) in [(&limit.only, true), (&limit.never, false)] {
            for &(slots, values) in keys.iter() {
                for slot in slots.split_whitespace() {
                    let Some(test) = self.test(slot, values, form, diagnostics) else { continue };
                    rules.push((
                        Some(Test { negated: test.negated != is_only, ..test }),
                        Rule::Never,
                    ));
                }
            }
        }
        rules
    }

    fn test(
        &mut self,
        slot: Text,
        values: Text,
        form: &Form,
        diagnostics: &mut Diagnostics,
    ) -> Option<Test> {
        let subject = self.subject(slot, form, diagnostics)?;
        let others = values.strip_prefix("not ");
        let among = match (others.unwrap_or(values), form.immediate(slot)) {
            ("named", Some(modifier)) => self.named(modifier),
            (values, _) => self.values(values, diagnostics),
        };
        Some(Test { subject, among, negated: others.is_some() })
    }

    /// Reads `name`, or `name[high:low]` for some bits of its field, if the form has such a slot.
    fn subject(
        &mut self,
        slot: Text,
        form: &Form,
        diagnostics: &mut Diagnostics,
    ) -> Option<Subject> {
        let part = slot.strip_suffix(']').and_then(|slot| slot.split_once('['));
        let name = part.map_or(slot, |(name, _)| name);
        let (field, whole) = match form.immediate(name) {
            Some(modifier) => (modifier.field, Subject::Field(modifier.field)),
            None => {
                let index = form.operand(name)?;
                let field = bits::join(&[form.slots.operands[index].bits]);
                (field, Subject::Operand(form.operands[index]))
            }
        };
        self.met.insert(slot.as_ptr().addr());
        Some(part.map_or(whole, |(_, part)| {
            Subject::Field(part_of(field, bits::field(part, 0, diagnostics)))
        }))
    }

    /// The values that the syntax of `modifier` has a text for.
    fn named(&mut self, modifier: table::Modifier) -> Ranges {
        let syntaxes = self.syntaxes.get_or_init(|| self.description.syntax_tables());
        self.named.entry(modifier).or_insert_with(|| {
            let has_text = |&value: &u32| {
                let mut words = Words::default();
                modifier.field.put(&mut words, value);
                syntaxes.print_number(&modifier, &words, &mut Vec::new())
            };
            joined((0..=modifier.field.max()).filter(has_text).map(|it| (it, it)).collect())
        })
    }

    /// Reads a list of numbers, ranges, register names and kinds of value.
    fn values(&mut self, text: Text, diagnostics: &mut Diagnostics) -> Ranges {
        let (set, registers) = (&self.description.registers, &self.description.registers.table);
        self.values.entry(text).or_insert_with(|| {
            let mut ranges = Vec::new();
            for word in text.split_whitespace() {
                let before = ranges.len();
                let (first, last) = word.split_once("..=").unwrap_or((word, word));
                ranges.extend(number(first).zip(number(last)));
                ranges.extend(FILES.iter().filter(|file| file.0 == word).map(|file| file.1));
                let is_of_kind =
                    |class| KINDS.iter().any(|it| it.0 == word && it.1.contains(class));
                let kinds = (0..).zip(registers.codes).filter(|(_, class)| is_of_kind(*class));
                let named = registers.named.iter().filter(|named| fits(word, named.name));
                let codes = kinds.map(|(code, _)| code).chain(named.map(|named| named.code.into()));
                ranges.extend(codes.map(|code| (code, code)));
                let files = registers.numbered.iter().filter(|file| file.prefix == word);
                ranges.extend(
                    files.map(|it| (it.first.into(), u32::from(it.first + (it.count - 1)))),
                );
                if ranges.len() == before && !set.was_removed(word) {
                    let known = registers.named.iter().map(|named| named.name);
                    let known = known.chain(KINDS.map(|it| it.0)).chain(FILES.map(|it| it.0));
                    diagnostics.unknown("register or kind of value", word, known);
                }
            }
            joined(ranges)
        })
    }
}

fn joined(mut ranges: Vec<(u32, u32)>) -> Ranges {
    ranges.sort_unstable();
    ranges.dedup_by(|later, earlier| {
        let touches = later.0 <= earlier.1.saturating_add(1);
        earlier.1 = if touches { earlier.1.max(later.1) } else { earlier.1 };
        touches
    });
    ranges.leak()
}

fn number(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or(text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}

/// The bits of an instruction that hold `part` of the number in `field`.
fn part_of(field: Field, part: Field) -> Field {
    let offsets = |field: Field| {
        Vec::from_iter(field.runs().flat_map(|run: Bits| run.offset()..run.offset() + run.width))
    };
    let (all, mut runs) = (offsets(field), Vec::new());
    let chosen = offsets(part).into_iter().filter_map(|index| all.get(usize::from(index)));
    chosen.for_each(|&offset| bits::push_bit(&mut runs, offset));
    bits::join(&runs)
}
