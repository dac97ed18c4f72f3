//! A case in the making: the generator of a rule picks its operands and their values here.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use gfxpatch_testkit::Random;

use crate::Nans;
use crate::wave::{EXEC, M0, SATURATE, SGPRS, State, VCC};

const BANK: u32 = 256;
const SPARE_VGPRS: u32 = 32;
const SPARE_SGPRS: u32 = 12;
/// The return address of a device function.
pub const LINK: Range<u32> = 30..32;

/// What chooses the bank of a vector operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Src0,
    Src1,
    Src2,
    Dst,
    /// The operand always lies in bank 0.
    Unbanked,
}

/// How many registers of one file a patch could borrow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Supply {
    /// A run of them is never named, or in a device function is dead.
    Plenty,
    /// All are named, and some are dead.
    Few,
    /// All but some of the site's own operands are live.
    None,
}

/// Consecutive registers. It displays as an operand, so without its bank.
#[derive(Debug, Clone, Copy)]
pub struct Tuple {
    file: char,
    pub first: u32,
    pub count: u32,
}

impl Tuple {
    pub fn vector(first: u32, count: u32) -> Self {
        Self { file: 'v', first, count }
    }

    pub fn numbers(self) -> Range<u32> {
        self.first..self.first + self.count
    }

    pub fn half(self, index: u32) -> Self {
        Self { first: self.first + index * self.count / 2, count: self.count / 2, ..self }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.file == other.file && self.numbers().any(|number| other.numbers().contains(&number))
    }
}

impl fmt::Display for Tuple {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, field) = (self.file, self.first % BANK);
        match self.count {
            1 => write!(formatter, "{file}{field}"),
            count => write!(formatter, "{file}[{field}:{}]", field + count - 1),
        }
    }
}

/// One register file, as the site uses it.
pub struct Registers {
    pub count: u32,
    pub supply: Supply,
    /// Kept clear of operands. It is empty unless the supply is plenty.
    pub spare: Range<u32>,
    pub operands: BTreeSet<u32>,
    /// How many a patch may need. Where the supply falls short, a refusal is in order.
    pub needed: u32,
}

impl Registers {
    fn new(count: u32, supply: Supply, spare: Range<u32>) -> Self {
        let spare = if supply == Supply::Plenty { spare } else { 0..0 };
        Self { count, supply, spare, operands: BTreeSet::new(), needed: 0 }
    }

    fn take(&mut self, tuple: Tuple) -> bool {
        let fits =
            tuple.numbers().all(|number| number < self.count && !self.spare.contains(&number));
        self.operands.extend(tuple.numbers().filter(|_| fits));
        fits
    }
}

pub struct Draft {
    pub random: Random,
    /// Keeps to the simplest setting, so that every lane of every operand is checked.
    pub is_plain: bool,
    pub state: State,
    pub vgprs: Registers,
    pub sgprs: Registers,
    /// The immediate of the bank switch before the site.
    pub banks: u32,
    pub exec: u32,
    pub is_in_function: bool,
    pub is_scc_live: bool,
    /// Code that opens the kernel. With it, only the arguments are defined at the entry.
    pub head: Option<String>,
    /// The site, with the waits that it needs on B0.
    pub lines: Vec<String>,
    pub cluster_dimensions: Option<[u32; 3]>,
    pub cluster: u32,
    pub nans: Nans,
    /// Whether the site is of a form that no known patch fixes.
    pub is_hopeless: bool,
    last_field: u32,
}

impl Draft {
    pub fn new(mut random: Random, is_plain: bool) -> Self {
        let supplies = [Supply::Plenty, Supply::Plenty, Supply::Few, Supply::Few, Supply::None];
        let supplies = &supplies[..if is_plain { 1 } else { supplies.len() }];
        let count = random.pick(&[112, 128, 256, 256, 512, 1024]);
        let first = 8 + 8 * random.below((count.min(BANK) - SPARE_VGPRS) / 8);
        let vgprs = Registers::new(count, random.pick(supplies), first..first + SPARE_VGPRS);
        let first = LINK.end + 4 * random.below(15);
        let sgprs = Registers::new(SGPRS as u32, random.pick(supplies), first..first + SPARE_SGPRS);
        let mut bank = || random.below(count.div_ceil(BANK));
        let banks = (0..4).map(|role| bank() << (2 * role)).sum();
        let masks = [u32::MAX, u32::MAX, random.word(), random.word(), 1 << random.below(32), 0];
        Self {
            is_plain,
            state: random_state(&mut random, count),
            vgprs,
            sgprs,
            banks,
            exec: if is_plain { u32::MAX } else { random.pick(&masks) },
            is_in_function: !is_plain && random.one_in(3),
            is_scc_live: random.one_in(2),
            head: None,
            lines: Vec::new(),
            cluster_dimensions: None,
            cluster: 0,
            nans: Nans::Exact,
            is_hopeless: false,
            last_field: 0,
            random,
        }
    }

    /// VGPRs that often overlap the last ones, or run into the next bank.
    pub fn vector(&mut self, role: Role, count: u32) -> Tuple {
        let bank = if role == Role::Unbanked { 0 } else { self.banks >> (2 * role as u32) & 3 };
        loop {
            let field = match self.random.below(6) {
                0 => self.last_field,
                1 | 2 => (self.last_field + self.random.below(2 * count + 1)).wrapping_sub(count),
                3 => BANK - 1 - self.random.below(count),
                _ => self.random.below(BANK),
            };
            let field = field % BANK / count.min(2) * count.min(2);
            let tuple = Tuple::vector(BANK * bank + field, count);
            let is_taken = tuple.numbers().any(|number| self.vgprs.operands.contains(&number));
            if !(self.is_plain && is_taken) && self.vgprs.take(tuple) {
                self.last_field = field;
                return tuple;
            }
        }
    }

    /// SGPRs that no other operand has.
    pub fn scalar(&mut self, count: u32) -> Tuple {
        loop {
            let first = self.random.below(SGPRS as u32) / count.min(4) * count.min(4);
            let tuple = Tuple { file: 's', first, count };
            let is_taken = |number| LINK.contains(&number) || self.sgprs.operands.contains(&number);
            if !tuple.numbers().any(is_taken) && self.sgprs.take(tuple) {
                return tuple;
            }
        }
    }

    /// Sets what each lane of each register holds when the wave starts.
    pub fn fill(&mut self, tuple: Tuple, mut value: impl FnMut(&mut Random) -> u32) {
        for number in tuple.numbers().map(|number| number as usize) {
            match tuple.file {
                'v' => self.state.vectors[number].fill_with(|| value(&mut self.random)),
                _ => self.state.scalars[number] = value(&mut self.random),
            }
        }
    }

    /// `text` once in `times`, and otherwise nothing.
    pub fn sometimes<'a>(&mut self, times: u32, text: &'a str) -> &'a str {
        if self.random.one_in(times) { text } else { "" }
    }

    pub fn push(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    /// Adds an instruction whose words `edit` changes in a way that assembly cannot express.
    pub fn push_edited(&mut self, line: &str, edit: impl FnOnce(&mut [u32])) {
        let mut words = gfxpatch_testkit::assemble(crate::target(), line);
        edit(&mut words);
        let words: Vec<_> = words.iter().map(|word| format!("{word:#x}")).collect();
        self.push(format!(".long {} ; from {line}", words.join(", ")));
    }
}

fn random_state(random: &mut Random, vgprs: u32) -> State {
    let mut state = State::default();
    state.vectors[..vgprs as usize].as_flattened_mut().fill_with(|| random.word());
    state.scalars[..=VCC].fill_with(|| random.word());
    (state.scalars[M0], state.scalars[EXEC]) = (random.word(), u32::MAX);
    state.scc = random.one_in(2);
    state.mode |= SATURATE * random.below(2);
    state
}
