//! Derives the scan tables by asking the decoder, so that the two cannot disagree.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use gfxpatch_isa::scan::{CELLS, Class, Flags, Lookup};
use gfxpatch_isa::table::{Code, ROOT_BITS, Sources};
use gfxpatch_isa::{Access, Bits, File, Flow, FormId, Instruction, Isa, Register, Value, Words};
use gfxpatch_spec::isa::opcode_window;
use gfxpatch_spec::rewriting::Rewriting;
use gfxpatch_spec::rewriting::rule::Trigger;
use proc_macro2::TokenStream;
use quote::quote;

use crate::isa::{hex, number};

const BELOW_ROOT: u32 = u32::MAX >> ROOT_BITS;

/// Defines `SCAN`.
pub fn tables(isa: &'static Isa, rewriting: &Rewriting) -> Result<TokenStream> {
    let mut builder = Builder::new(isa, rewriting);
    let forms: Vec<_> = isa.forms().collect();
    let roots =
        (0..1 << ROOT_BITS).map(|leading| builder.root(leading << (32 - ROOT_BITS), &forms));
    let roots: Vec<_> = roots.collect::<Result<_>>()?;
    ensure!(builder.cells.bytes.len() <= CELLS, "the scan table is too large");
    let roots = roots.iter().map(|root| hex(root.0));
    let eighths = halves(builder.eighths).map(hex);
    let cells = builder.cells.bytes.iter().map(|&byte| number(byte));
    let classes =
        builder.classes.iter().map(|class| class.0.map(hex)).map(|[a, b]| quote!([#a, #b]));
    Ok(quote! {
        use gfxpatch_isa::scan::{Class, Lookup, Scan, padded};

        pub static SCAN: Scan = Scan {
            roots: [#(Lookup(#roots)),*],
            cells: padded(&[#(#cells),*], 0),
            eighths: [#(#eighths),*],
            classes: padded(&[#(Class(#classes)),*], Class::UNKNOWN),
        };
    })
}

/// Runs of bytes, each stored once.
#[derive(Default)]
struct Pool {
    bytes: Vec<u8>,
    starts: HashMap<Vec<u8>, u16>,
}

impl Pool {
    /// A lookup that indexes `run` by the bits from `shift` on.
    fn add(&mut self, run: Vec<u8>, shift: u8) -> Lookup {
        let mask = (run.len() - 1) as u32;
        let start = self.starts.entry(run).or_insert_with_key(|run| {
            self.bytes.extend(run);
            (self.bytes.len() - run.len()) as u16
        });
        Lookup::new(*start, shift, mask)
    }
}

struct Builder {
    isa: &'static Isa,
    rule_forms: HashSet<FormId>,
    role_forms: HashSet<FormId>,
    /// The source codes that rules match.
    matched_codes: Vec<u8>,
    eighths: u64,
    cells: Pool,
    classes: Vec<Class>,
    /// The class of each list of forms that has been met, by their blank words.
    known: HashMap<Vec<Vec<u32>>, u8>,
}

impl Builder {
    fn new(isa: &'static Isa, rewriting: &Rewriting) -> Self {
        let (mut rule_forms, mut matched_codes) = (HashSet::new(), Vec::new());
        for matcher in rewriting.rules.iter().flat_map(|rule| &rule.matchers) {
            match &matcher.trigger {
                Trigger::Instruction(shape) => _ = rule_forms.insert(shape.form()),
                Trigger::Source { codes, .. } => matched_codes.extend(codes),
                Trigger::KernelEntry(_) => {}
            }
        }
        let roles = rewriting.machine.roles.iter().filter(|role| role.is_scanned);
        let role_forms = roles.map(|role| role.shape.form()).collect();
        let (cells, classes, known) = (Pool::default(), vec![Class::UNKNOWN], HashMap::new());
        Self {
            isa,
            rule_forms,
            role_forms,
            matched_codes,
            eighths: common_eighths(isa),
            cells,
            classes,
            known,
        }
    }

    fn root(&mut self, leading: u32, all: &[Instruction]) -> Result<Lookup> {
        let head = |form: &Instruction| (form.fixed_bits().0[0], form.fixed_bits().1[0]);
        let in_root =
            |form: &&Instruction| (leading ^ head(form).1) & head(form).0 & !BELOW_ROOT == 0;
        let forms: Vec<_> = all.iter().filter(in_root).collect();
        let Some(first) = forms.first() else { return Ok(self.cells.add(vec![0], 0)) };
        let always_fixed = forms.iter().fold(BELOW_ROOT, |bits, form| bits & head(form).0);
        let differing = forms.iter().fold(0, |bits, form| bits | head(form).1 ^ head(first).1);
        let Bits { shift, width, .. } =
            opcode_window(always_fixed, differing & always_fixed, Lookup::WIDEST);
        let window = ((1 << width) - 1) << shift;
        let mut by_cell: BTreeMap<u32, Vec<Instruction>> = BTreeMap::new();
        for form in forms {
            by_cell.entry((head(form).1 & window) >> shift).or_default().push(*form);
        }
        let mut cells = vec![0; 1 << width];
        for (cell, forms) in by_cell {
            cells[cell as usize] = self.class_number(&forms, window | !BELOW_ROOT)?;
        }
        Ok(self.cells.add(cells, shift))
    }

    fn class_number(&mut self, forms: &[Instruction], seen: u32) -> Result<u8> {
        let key: Vec<_> = forms.iter().map(|form| form.words().to_vec()).collect();
        if let Some(&number) = self.known.get(&key) {
            return Ok(number);
        }
        let class = self.class(forms, seen);
        let number = self.classes.iter().position(|known| *known == class).unwrap_or_else(|| {
            self.classes.push(class);
            self.classes.len() - 1
        });
        let number = u8::try_from(number).context("the scan table has more than 256 classes")?;
        self.known.insert(key, number);
        Ok(number)
    }

    /// The class of the forms that agree in the `seen` bits of their first dword.
    fn class(&mut self, forms: &[Instruction], seen: u32) -> Class {
        let flags = forms.iter().fold(0, |flags, form| flags | self.flags_of(form));
        let longest = forms.iter().map(|form| form.words().len()).max().unwrap_or(1);
        let unsure =
            Class::new(longest.min(Class::MOST_DWORDS), flags | Flags::UNSURE, Sources(0), false);
        let fixed_count =
            |form: &Instruction| form.fixed_bits().0.map(u32::count_ones).iter().sum::<u32>();
        let Some(base) = forms.iter().min_by_key(|form| fixed_count(form)) else {
            return Class::UNKNOWN;
        };
        let mut fields: Vec<Bits> = forms.iter().flat_map(source_fields).collect();
        fields.sort_by_key(|field| field.offset());
        fields.dedup();

        let mut visible = [seen, 0, 0, 0, 0];
        fields.iter().for_each(|field| field.put(&mut visible, u32::MAX));
        let hides_bits = |form: &Instruction| {
            form.fixed_bits().0.iter().zip(visible).any(|(fixed, visible)| fixed & !visible != 0)
        };
        let dwords = base.words().len();
        let Some(sources) = Sources::of(&fields) else { return unsure };
        if dwords > Class::MOST_DWORDS
            || sources.eighths() & !self.eighths != 0
            || hides_bits(base)
            || forms.iter().any(|form| form.words().len() != dwords && hides_bits(form))
        {
            return unsure;
        }
        let holds = |class: &Class| {
            fields
                .iter()
                .all(|&field| (0..=field.max()).all(|code| self.holds(*class, base, field, code)))
        };
        let classes =
            [true, false].map(|takes_literal| Class::new(dwords, flags, sources, takes_literal));
        classes.into_iter().find(holds).unwrap_or(unsure)
    }

    fn flags_of(&self, form: &Instruction) -> u8 {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        flag(form.flow() != Flow::Next, Flags::FLOW | Flags::SCALAR)
            | flag(uses_scalars(form), Flags::SCALAR)
            | flag(self.role_forms.contains(&form.form()) || form.is_indexed(), Flags::ROLE)
            | flag(self.rule_forms.contains(&form.form()), Flags::RULE)
    }

    /// Whether `class` tells the truth about `base` with `code` in a source field.
    fn holds(&self, class: Class, base: &Instruction, field: Bits, code: u32) -> bool {
        let mut words = Words::default();
        words[..base.words().len()].copy_from_slice(base.words());
        field.put(&mut words, code);
        let flags = class.flags(halves(self.eighths), words[0], words[1]);
        let meaning = self.isa.registers.codes.get(code as usize);
        let is_scalar = matches!(meaning, Some(Code::Scalar | Code::Special));
        let is_matched = self.matched_codes.iter().any(|&listed| u32::from(listed) == code);
        let length = || Some(self.isa.decode_words(words, self.isa.waves[0])?.words().len());
        flags.has(Flags::UNSURE)
            || !is_matched
                && (flags.has(Flags::SCALAR) || !is_scalar)
                && length() == Some(flags.dwords())
    }
}

fn source_fields(form: &Instruction) -> impl Iterator<Item = Bits> + use<> {
    form.operands().filter_map(|operand| operand.field.filter(|_| operand.is_source_code))
}

/// The eighth bits of the source fields that the scan reads. Of two that overlap, the rarer is left to
/// the decoder.
fn common_eighths(isa: &'static Isa) -> u64 {
    let mut counts = BTreeMap::<u64, usize>::new();
    for field in isa.forms().flat_map(|form| source_fields(&form)) {
        *counts.entry(Sources::of(&[field]).map_or(0, Sources::eighths)).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let spread = |eighths: u64| (0..8).fold(0, |bits, shift| bits | eighths >> shift);
    let apart = |all, (one, _)| if spread(all) & spread(one) == 0 { all | one } else { all };
    counts.into_iter().fold(0, apart)
}

fn halves(bits: u64) -> [u32; 2] {
    [bits as u32, (bits >> 32) as u32]
}

/// Whether a form can use scalar state other than through its source codes, or by reading the lane mask.
fn uses_scalars(form: &Instruction) -> bool {
    const LANE_MASK: u16 = 126;
    let is_scalar = |value| matches!(value, Value::Register(Register { file: File::Scalar, .. }));
    let (sources, others): (Vec<_>, Vec<_>) =
        form.operands().partition(|operand| operand.is_source_code);
    let mut scalars = 0;
    form.for_each_register(|register, access, _| {
        let reads_lanes =
            register.file == File::Scalar && register.index == LANE_MASK && access == Access::Read;
        scalars +=
            usize::from(matches!(register.file, File::Scalar | File::Condition) && !reads_lanes);
    });
    // An operand that is off or null in this instance can name a register in another.
    form.is_indexed()
        || others.iter().any(|operand| is_scalar(operand.value) || operand.value == Value::Off)
        || scalars > sources.iter().filter(|operand| is_scalar(operand.value)).count()
}
