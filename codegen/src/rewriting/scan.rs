//! Derives the scan tables by asking the decoder, so that the two cannot disagree.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use gfxpatch_isa::scan::{CELLS, CODES, Class, Flags, Lookup, PROBES};
use gfxpatch_isa::table::{Code, ROOT_BITS};
use gfxpatch_isa::{Access, Bits, File, Flow, FormId, Instruction, Isa, Register, Value, Words};
use gfxpatch_spec::rewriting::Rewriting;
use gfxpatch_spec::rewriting::rule::Trigger;
use proc_macro2::{Literal, TokenStream};
use quote::quote;

const BELOW_ROOT: u32 = u32::MAX >> ROOT_BITS;
/// An opcode field is narrower. Any further fixed bits are left to the decoder.
const WIDEST_WINDOW: u32 = 12;

/// Defines `SCAN`.
pub fn tables(isa: &'static Isa, rewriting: &Rewriting) -> Result<TokenStream> {
    let mut builder = Builder::new(isa, rewriting);
    let forms: Vec<_> = isa.forms().collect();
    let roots =
        (0..1 << ROOT_BITS).map(|leading| builder.root(leading << (32 - ROOT_BITS), &forms));
    let roots: Vec<_> = roots.collect::<Result<_>>()?;
    ensure!(
        builder.cells.bytes.len() <= CELLS && builder.codes.bytes.len() <= CODES,
        "the scan tables are too large"
    );
    let number = |number: u32| Literal::u32_unsuffixed(number);
    let lookup = |&Lookup { start, shift, mask }: &Lookup| {
        let [start, shift, mask] = [start, shift, mask].map(number);
        quote!(Lookup::new(#start, #shift, #mask))
    };
    let classes = builder.classes.iter().map(|class| {
        let [dwords, flags] = [class.dwords.into(), class.flags.into()].map(number);
        let probes = class.probes.iter().map(lookup);
        quote!(Class::new(#dwords, #flags, [#(#probes),*]))
    });
    let roots = roots.iter().map(lookup);
    let [cells, codes] = [&builder.cells, &builder.codes]
        .map(|pool| pool.bytes.iter().map(|&byte| number(byte.into())));
    Ok(quote! {
        use gfxpatch_isa::scan::{Class, Lookup, Scan, padded};

        pub static SCAN: Scan = Scan {
            roots: [#(#roots),*],
            cells: padded(&[#(#cells),*], 0),
            classes: padded(&[#(#classes),*], Class::UNKNOWN),
            codes: padded(&[#(#codes),*], 0),
        };
    })
}

/// Runs of bytes, each stored once.
#[derive(Default)]
struct Pool {
    bytes: Vec<u8>,
    starts: HashMap<Vec<u8>, u32>,
}

impl Pool {
    /// A lookup that indexes `run` by the bits from `shift` on.
    fn add(&mut self, run: Vec<u8>, shift: u8) -> Lookup {
        let mask = (run.len() - 1) as u32;
        let start = self.starts.entry(run).or_insert_with_key(|run| {
            self.bytes.extend(run);
            (self.bytes.len() - run.len()) as u32
        });
        Lookup::new(*start, shift.into(), mask)
    }
}

struct Builder<'r> {
    isa: &'static Isa,
    rule_forms: HashSet<FormId>,
    role_forms: HashSet<FormId>,
    /// The widths and codes of the source operands that rules match.
    sources: Vec<(u8, &'r [u8])>,
    cells: Pool,
    codes: Pool,
    classes: Vec<Class>,
    /// The class of each list of forms that has been met, by their blank words.
    known: HashMap<Vec<Vec<u32>>, u8>,
}

impl<'r> Builder<'r> {
    fn new(isa: &'static Isa, rewriting: &'r Rewriting) -> Self {
        let (mut rule_forms, mut sources) = (HashSet::new(), Vec::new());
        for matcher in rewriting.rules.iter().flat_map(|rule| &rule.matchers) {
            match &matcher.trigger {
                Trigger::Instruction(shape) => _ = rule_forms.insert(shape.form()),
                Trigger::Source { dwords, codes, .. } => sources.push((*dwords, &codes[..])),
                Trigger::KernelEntry(_) => {}
            }
        }
        let roles = rewriting.machine.roles.iter().filter(|role| role.is_scanned);
        let role_forms = roles.map(|role| role.shape.form()).collect();
        let mut codes = Pool::default();
        // The default lookup, which an unused probe keeps, reads this entry.
        codes.add(vec![0], 0);
        let (cells, classes, known) = (Pool::default(), vec![Class::UNKNOWN], HashMap::new());
        Self { isa, rule_forms, role_forms, sources, cells, codes, classes, known }
    }

    fn root(&mut self, leading: u32, all: &[Instruction]) -> Result<Lookup> {
        let head = |form: &Instruction| (form.fixed_bits().0[0], form.fixed_bits().1[0]);
        let in_root =
            |form: &&Instruction| (leading ^ head(form).1) & head(form).0 & !BELOW_ROOT == 0;
        let forms: Vec<_> = all.iter().filter(in_root).collect();
        let Some(first) = forms.first() else { return Ok(self.cells.add(vec![0], 0)) };
        let always_fixed = forms.iter().fold(BELOW_ROOT, |bits, form| bits & head(form).0);
        let differing = forms.iter().fold(0, |bits, form| bits | head(form).1 ^ head(first).1);
        let (shift, width) = window(always_fixed, differing & always_fixed);
        let window = ((1 << width) - 1) << shift;
        let mut by_cell: BTreeMap<u32, Vec<Instruction>> = BTreeMap::new();
        for form in forms {
            by_cell.entry((head(form).1 & window) >> shift).or_default().push(*form);
        }
        let mut cells = vec![0; 1 << width];
        for (cell, forms) in by_cell {
            cells[cell as usize] = self.class_number(&forms, window | !BELOW_ROOT)?;
        }
        Ok(self.cells.add(cells, shift as u8))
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
        let unsure = Class { flags: flags | Class::UNKNOWN.flags | Flags::RULE, ..Class::UNKNOWN };
        let fixed_count =
            |form: &Instruction| form.fixed_bits().0.map(u32::count_ones).iter().sum::<u32>();
        let Some(base) = forms.iter().min_by_key(|form| fixed_count(form)) else {
            return Class::UNKNOWN;
        };
        let operands = forms.iter().flat_map(Instruction::operands);
        let sources =
            operands.filter_map(|operand| operand.field.filter(|_| operand.is_source_code));
        let mut fields: Vec<Bits> = sources.collect();
        fields.sort_by_key(|field| field.offset());
        fields.dedup();

        let mut visible = [seen, 0, 0, 0, 0];
        fields.iter().for_each(|field| field.put(&mut visible, u32::MAX));
        let hides_bits = |form: &Instruction| {
            form.fixed_bits().0.iter().zip(visible).any(|(fixed, visible)| fixed & !visible != 0)
        };
        let dwords = base.words().len();
        if fields.len() > PROBES
            || fields.iter().any(|field| field.word > 1)
            || hides_bits(base)
            || forms.iter().any(|form| form.words().len() != dwords && hides_bits(form))
        {
            return unsure;
        }
        let mut probes = [Lookup::default(); PROBES];
        for (probe, field) in probes.iter_mut().zip(fields) {
            let run = (0..=field.max()).map(|code| self.flags_with(base, field, code)).collect();
            *probe = self.codes.add(run, field.offset());
        }
        Class::new(dwords as u8, flags, probes)
    }

    fn flags_of(&self, form: &Instruction) -> u8 {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        flag(form.flow() != Flow::Next, Flags::FLOW | Flags::SCALAR)
            | flag(uses_scalars(form), Flags::SCALAR)
            | flag(self.role_forms.contains(&form.form()), Flags::ROLE)
            | flag(self.rule_forms.contains(&form.form()), Flags::RULE)
    }

    /// What putting `code` into a source field of `base` adds.
    fn flags_with(&self, base: &Instruction, field: Bits, code: u32) -> u8 {
        let mut words = Words::default();
        words[..base.words().len()].copy_from_slice(base.words());
        field.put(&mut words, code);
        let bytes = words.map(u32::to_le_bytes);
        let Some(found) = self.isa.decode(bytes.as_flattened(), self.isa.waves[0]) else {
            return Class::UNKNOWN.flags;
        };
        let is_matched = !self.sources.is_empty()
            && self
                .sources
                .iter()
                .any(|(_, codes)| codes.iter().any(|&listed| u32::from(listed) == code))
            && found.operands().any(|operand| {
                let matches = |&(dwords, codes): &(u8, &[u8])| {
                    dwords == operand.dwords
                        && codes.iter().any(|&code| operand.value == Value::Special(code))
                };
                self.sources.iter().any(matches)
            });
        let length = match found.words().len().checked_sub(base.words().len()) {
            Some(0) => 0,
            Some(1) => Flags::LONGER,
            _ => Flags::UNSURE,
        };
        let meaning = self.isa.registers.codes.get(code as usize);
        let is_scalar = matches!(meaning, Some(Code::Scalar | Code::Special));
        length
            | if is_matched { Flags::RULE } else { 0 }
            | if is_scalar { Flags::SCALAR } else { 0 }
    }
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

/// The shift and width of the run of `fixed` bits that holds the highest `differing` one, or else
/// the highest run.
fn window(fixed: u32, differing: u32) -> (u32, u32) {
    let Some(inside) = differing.checked_ilog2().or(fixed.checked_ilog2()) else { return (0, 0) };
    let end = inside + (fixed >> inside).trailing_ones();
    let width = (fixed << (32 - end)).leading_ones().min(WIDEST_WINDOW);
    (end - width, width)
}
