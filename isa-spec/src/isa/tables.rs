//! Flattens a description into the tables that the engine reads.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use gfxpatch_isa::table::{self, Form, Kind, Layout, Mnemonic, NONE, Opcode, OperandSpec, Role};
use gfxpatch_isa::{Bits, Isa, Words};

use super::chains::{self, Pattern};
use super::layout::{self, Shared, Slots};
use super::limits::{self, Limits};
use super::{Description, Encoding, Family, FamilyForm, Pool, Row, bits, shortcuts};
use crate::Diagnostics;

/// One opcode in one encoding, before it has an index.
struct Entry<'a> {
    family: &'a Family,
    form: &'a FamilyForm,
    encoding: &'a Encoding,
    row: &'a Row,
}

struct Builder<'a> {
    description: &'a Description,
    diagnostics: &'a mut Diagnostics,
    shared: Shared,
    operands: Pool<OperandSpec>,
    limits: Limits<'a>,
    blanks: Pool<Words>,
    layouts: Pool<Layout>,
    encodings: Pool<table::Encoding>,
    slots: Vec<u16>,
    slot_runs: HashMap<Vec<u16>, usize>,
    source_lists: HashMap<Vec<Bits>, &'static [Bits]>,
    /// By the addresses of a group and an encoding.
    laid_out: HashMap<(usize, usize), Rc<Slots>>,
    /// For the encoding of each second half, its opcode field and where its cells start.
    seconds: Vec<(&'static str, Role)>,
    cells: Vec<u16>,
    forms: Vec<Form>,
    patterns: Vec<Pattern>,
}

pub fn build(description: &Description, diagnostics: &mut Diagnostics) -> Isa {
    let entries = entries(description, diagnostics);
    let mut builder = Builder {
        description,
        diagnostics,
        shared: Shared { modifiers: description.syntaxes.parts.clone(), widths: Pool::default() },
        operands: Pool::default(),
        limits: Limits::new(description),
        blanks: Pool::default(),
        layouts: Pool::default(),
        encodings: Pool::default(),
        slots: Vec::new(),
        slot_runs: HashMap::new(),
        source_lists: HashMap::new(),
        laid_out: HashMap::new(),
        seconds: Vec::new(),
        cells: Vec::new(),
        forms: Vec::new(),
        patterns: Vec::new(),
    };
    builder.reserve_second_halves();
    let opcodes = (0..)
        .zip(entries.values())
        .map(|(index, entries)| builder.opcode(index, entries))
        .collect();
    builder.finish(opcodes)
}

/// The forms of each mnemonic.
fn entries<'a>(
    description: &'a Description,
    diagnostics: &mut Diagnostics,
) -> BTreeMap<&'static str, Vec<Entry<'a>>> {
    let mut entries = BTreeMap::<_, Vec<Entry>>::new();
    for family in &description.families {
        for rows in family.rows.chunk_by(|left, right| Rc::ptr_eq(&left.group, &right.group)) {
            layout::check_names(family, &rows[0], diagnostics);
        }
        for form in &family.forms {
            for row in family.rows.iter().filter(|row| row.has(form)) {
                let (name, known) = (row.mnemonic, entries.entry(row.mnemonic.0).or_default());
                if let Some(first) = known.iter().find(|entry| std::ptr::eq(entry.form, form)) {
                    diagnostics
                        .error(name.0, format!("opcode `{name}` is defined twice"))
                        .also(first.row.mnemonic.0, "first defined here")
                        .help("remove one, or share the forms out with `without`");
                    continue;
                }
                known.extend(form.encodings.iter().map(|encoding| Entry {
                    family,
                    form,
                    encoding,
                    row,
                }));
            }
        }
    }
    entries
}

impl Builder<'_> {
    fn reserve_second_halves(&mut self) {
        let encodings = || {
            self.description
                .families
                .iter()
                .flat_map(|family| &family.forms)
                .flat_map(|form| &form.encodings)
        };
        for name in encodings().filter_map(|encoding| encoding.second) {
            let Some(second) = encodings().find(|encoding| encoding.name == name.0) else {
                self.diagnostics.error(name.0, format!("no family has a form in `{name}`"));
                continue;
            };
            let opcode = second.opcode.0[0];
            self.seconds.push((name.0, Role::First { opcode, start: self.cells.len() as u16 }));
            self.cells.extend((0..=opcode.max()).map(|_| NONE));
        }
    }

    fn opcode(&mut self, index: u16, entries: &[Entry]) -> Opcode {
        let name = entries[0].row.mnemonic;
        if name.len() > Mnemonic::CAPACITY || name.contains(char::is_uppercase) {
            self.diagnostics.error(
                name.0,
                format!(
                    "a mnemonic is in lower case and has at most {} letters",
                    Mnemonic::CAPACITY
                ),
            );
        }
        let first_form = self.forms.len() as u16;
        let mut opcode = table::row::opcode(
            &name,
            first_form,
            entries.len() as u8,
            entries[0].row.group.flow,
            [0; 3],
        );
        for entry in entries {
            let (registers, group) = (&self.description.registers, &entry.row.group);
            opcode.reads |= registers.implicit_mask(&entry.family.reads, self.diagnostics);
            opcode.reads |= registers.implicit_mask(&group.reads, self.diagnostics);
            opcode.writes |= registers.implicit_mask(&group.writes, self.diagnostics);
            opcode.flags |= if group.memory || entry.family.memory { Opcode::MEMORY } else { 0 };
            opcode.flags |= if group.indexed { Opcode::INDEXED } else { 0 };
        }
        entries.iter().for_each(|entry| self.form(index, opcode.reads, entry));
        opcode
    }

    fn form(&mut self, opcode: u16, reads: u8, &Entry { family, form, encoding, row }: &Entry) {
        let key = (Rc::as_ptr(&row.group).addr(), std::ptr::from_ref(encoding).addr());
        let slots = self
            .laid_out
            .entry(key)
            .or_insert_with(|| {
                Rc::new(layout::lay_out(row, encoding, &mut self.shared, self.diagnostics))
            })
            .clone();
        let mask = bits::or(bits::or(encoding.mask, encoding.opcode.mask()), slots.required);
        let mut value = bits::or(encoding.value, bits::and(slots.blank, slots.required));
        let number = row.number.saturating_add(form.base);
        if !family.numbers.iter().any(|range| range.contains(&row.number))
            || number > encoding.opcode.max()
        {
            self.diagnostics.error(
                row.mnemonic.0,
                format!("opcode number {:#x} is out of range in `{}`", row.number, encoding.name),
            );
        }
        encoding.opcode.put(&mut value, number);

        let is_source = |spec: &OperandSpec| spec.kind == Kind::Source && !spec.switch.exists();
        let used: Vec<_> =
            slots.operands.iter().filter(|spec| is_source(spec)).map(|spec| spec.bits).collect();
        let literals = slots
            .operands
            .iter()
            .filter(|spec| matches!(spec.kind, Kind::Literal | Kind::Constant));
        let literal = literals.map(|spec| spec.dwords[0].min(2)).max().unwrap_or(0);

        let role_of_first = |name: &str| {
            self.seconds.iter().find(|(second, _)| *second == name).map(|(_, role)| *role)
        };
        let mut role =
            encoding.second.and_then(|second| role_of_first(&second)).unwrap_or(Role::Whole);
        if let Some(Role::First { opcode, start }) = role_of_first(encoding.name) {
            self.cells[usize::from(start) + opcode.get(&value) as usize] = self.forms.len() as u16;
            role = Role::Second;
        }
        let [head, tail @ .., _] = value;
        let row_of_encoding = self.encodings.add(table::Encoding {
            mask: [mask[0], mask[1], mask[2], mask[3]],
            tail,

            sources: self.source_lists.entry(used.clone()).or_insert_with(|| used.clone().leak()),
            dwords: encoding.dwords,
            literal_dwords: encoding.literal,
            fixed_literal_dwords: literal,
            role,
            name: encoding.name,
            suffix: form.suffix,
        });
        let is_listed = |list: &[crate::source::Name]| list.contains(&form.name);
        let suffixed = !form.suffix.is_empty()
            && (is_listed(&row.group.suffixed) || !(form.bare || is_listed(&row.group.bare)));
        let names = [&[row.mnemonic.0, encoding.name], &form.words[..]].concat();
        let operands =
            Vec::from_iter(slots.operands.iter().map(|&it| self.operands.add(it) as u16));
        let limited = limits::Form {
            names: &names,
            slots: &slots,
            reads,
            is_half: role != Role::Whole,
            operands: &operands,
            modifiers: &self.shared.modifiers.items,
        };
        let limits = self.limits.of(&limited, self.diagnostics);
        let layout = self.layout(&slots, operands, limits, suffixed);
        self.forms.push(table::row::form(head, opcode, layout, NONE, row_of_encoding as u8, 0));
        self.patterns.push(Pattern {
            mask,
            value,
            sources: used,
            second: (role == Role::Second).then_some(encoding.name),
            mnemonic: row.mnemonic.0,
        });
    }

    fn layout(
        &mut self,
        slots: &Slots,
        operands: Vec<u16>,
        limits: Vec<u16>,
        suffixed: bool,
    ) -> u16 {
        let pool = &mut self.shared.modifiers;
        let modifiers = Vec::from_iter(slots.modifiers.iter().map(|&it| pool.add(it) as u16));
        let parts = [operands, modifiers, limits];
        let (counts, run) = (parts.each_ref().map(|rows| rows.len() as u8), parts.concat());
        let start = *self.slot_runs.entry(run).or_insert_with_key(|run| {
            self.slots.extend(run);
            self.slots.len() - run.len()
        });
        let blank = self.blanks.add(slots.blank) as u16;
        let layout = table::row::layout(start as u16, counts, blank, suffixed);
        self.layouts.add(layout) as u16
    }

    fn finish(mut self, opcodes: Vec<Opcode>) -> Isa {
        let registers = self.description.registers.table;
        let mut roots = chains::link(
            &self.patterns,
            &mut self.forms,
            &mut self.cells,
            &registers,
            self.diagnostics,
        );
        let tables = shortcuts::Tables {
            cells: &self.cells,
            forms: &self.forms,
            encodings: &self.encodings.items,
        };
        let shortcuts = tables.shortcuts(&mut roots, &registers);
        let aliases = self.aliases(&opcodes);
        self.limits.check_names(self.diagnostics);
        let narrow = [self.encodings.items.len(), self.shared.widths.items.len() + 1];
        if narrow.iter().any(|&rows| rows > u8::MAX.into())
            || [self.forms.len(), self.slots.len(), self.cells.len()]
                .iter()
                .any(|&rows| rows >= NONE.into())
        {
            self.diagnostics.error("", "the instruction set outgrows the indexes of its tables");
        }
        let names =
            opcodes.iter().map(|opcode| &opcode.name).chain(aliases.iter().map(|(name, _)| name));
        Isa {
            waves: self.description.registers.waves,
            registers,
            roots: Box::leak(Box::new(roots)),
            cells: self.cells.leak(),
            shortcuts: shortcuts.leak(),
            forms: self.forms.leak(),
            by_name: hash_table(&names.collect::<Vec<_>>()).leak(),
            opcodes: opcodes.leak(),
            aliases: aliases.leak(),
            encodings: self.encodings.items.leak(),
            layouts: self.layouts.items.leak(),
            slots: self.slots.leak(),
            blanks: self.blanks.items.leak(),
            operands: self.operands.items.leak(),
            modifiers: self.shared.modifiers.items.leak(),
            limits: self.limits.rows.items.leak(),
            widths: self.shared.widths.items.leak(),
            syntaxes: self.description.syntaxes.cases.items.clone().leak(),
            pieces: self.description.syntaxes.pieces.clone().leak(),
            texts: self.description.syntaxes.texts.clone().leak(),
        }
    }

    /// An alias lapses in a folder that uses its name for an opcode or has removed its opcode.
    fn aliases(&mut self, opcodes: &[Opcode]) -> Vec<(Mnemonic, u16)> {
        let find =
            |name: &str| opcodes.binary_search_by_key(&name, |opcode| opcode.name.as_str()).ok();
        let mut aliases = Vec::new();
        for (alias, target) in
            self.description.aliases.iter().filter(|(alias, _)| find(alias).is_none())
        {
            match find(target) {
                Some(index) => aliases.push((Mnemonic::new(alias), index as u16)),
                None if self.description.ever_defined.contains(target) => {}
                None => self.diagnostics.unknown(
                    "opcode",
                    target.0,
                    opcodes.iter().map(|opcode| opcode.name.as_str()),
                ),
            }
        }
        aliases
    }
}

fn hash_table(names: &[&Mnemonic]) -> Vec<u16> {
    let mut table = vec![NONE; (names.len() * 3 / 2).next_power_of_two()];
    for (index, name) in (0..).zip(names) {
        let start = Mnemonic::hash(name.as_str().as_bytes());
        let free = (start..)
            .map(|slot| slot % table.len())
            .take(table.len())
            .find(|&slot| table[slot] == NONE);
        free.into_iter().for_each(|slot| table[slot] = index);
    }
    table
}
