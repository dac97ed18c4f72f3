//! The state of the generator: randomness, labels, registers and the choice of statements.

use std::collections::BTreeSet;
use std::fmt;

use gfxpatch_testkit::Random;

use super::calls::Callee;

/// A statement leaves all but the pools as it found them, and ends at its last line.
type Statement<'a> = fn(&mut Writer<'a>) -> String;

const MOST_DEPTH: u32 = 3;
/// A set of registers has a bit for each pair of SGPRs, of VGPRs and of lanes of v6.
pub const SGPR_PAIRS: u128 = (1 << 51) - (1 << 8);
const VGPR_PAIRS: u128 = 0b111 << (64 + 5);
const LANE_PAIRS: u128 = 0xffff << 96;
/// The usual link, and the pair that an entry prologue overwrites.
const NEVER_KEPT: u128 = 1 << 15 | 1 << 32;

/// Two registers or lanes. It displays as an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pair(u32);

impl Pair {
    pub const LINK: Self = Self(15);

    pub fn all(set: u128) -> impl Iterator<Item = Self> {
        (0..128).filter(move |bit| set >> bit & 1 != 0).map(Self)
    }

    pub fn bit(self) -> u128 {
        1 << self.0
    }

    pub fn file_and_first(self) -> (&'static str, u32) {
        match self.0 {
            ..64 => ("s", 2 * self.0),
            64..96 => ("v", 2 * (self.0 - 64)),
            _ => ("", 2 * (self.0 - 96)),
        }
    }

    pub fn halves(self) -> [String; 2] {
        let (file, first) = self.file_and_first();
        [first, first + 1].map(|number| format!("{file}{number}"))
    }

    pub fn low(self) -> String {
        let [low, _] = self.halves();
        low
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, first) = self.file_and_first();
        write!(formatter, "{file}[{first}:{}]", first + 1)
    }
}

pub struct Writer<'a> {
    pub random: Random,
    left_out: &'a BTreeSet<u64>,
    pub parts: Vec<u64>,
    /// The statements with others inside that this program uses.
    compounds: Vec<Statement<'a>>,
    labels: u32,
    depth: u32,
    /// What statements may take. The other SGPRs are never named, or else `kept`.
    pub pool: u128,
    pub kept: u128,
    /// What the statements around this one still need.
    pub held: u128,
    /// What the current device function has taken so far.
    pub taken: u128,
    /// Whether more code than a short branch can cross lies within a kernel.
    pub is_large: bool,
    pub has_banks: bool,
    /// Whether the kernels need private memory.
    pub has_stack: bool,
    /// Whether a bank switch is in force.
    pub is_in_bank: bool,
    /// What follows the last instruction of the current function: inside its size, and outside.
    /// They grow at the front, so that what a subroutine puts there lies ahead of it.
    pub tails: [String; 2],
    pub callees: Vec<Callee>,
    pub data: String,
    pub shapes: BTreeSet<&'static str>,
    pub has_known_targets: bool,
}

impl<'a> Writer<'a> {
    pub fn new(seed: u64, left_out: &'a BTreeSet<u64>) -> Self {
        let mut random = Random::new(Random::new(seed).bits());
        let is_large = random.one_in(200);
        let mut compounds: Vec<Statement<'a>> = vec![
            Self::built_jump,
            Self::long_jump,
            Self::subroutine,
            Self::one_of_several_subroutines,
            Self::call,
            Self::call_with_pointer,
        ];
        // These can pin a function, and no trampoline can be reached from the middle of a large one.
        if !is_large {
            compounds.extend([Self::jump_table, Self::jump_past_guard, Self::constant]);
        }
        // With few kinds in each program, one kind seldom hides the fault of another.
        let odds = random.pick(&[2, 3, 5]);
        let sure = random.pick(&compounds);
        compounds.retain(|_| random.one_in(odds));
        compounds.extend([sure, Self::plain_compound]);

        let mut others = Vec::from_iter(Pair::all(SGPR_PAIRS & !NEVER_KEPT));
        let mut take = |count: usize, random: &mut Random| -> u128 {
            let one = |_| others.swap_remove(random.below(others.len() as u32) as usize).bit();
            (0..count).map(one).sum()
        };
        let pool = NEVER_KEPT | take(13, &mut random);
        let kept = if random.one_in(4) { SGPR_PAIRS & !pool } else { take(2, &mut random) };
        Self {
            has_banks: random.one_in(12),
            random,
            left_out,
            parts: Vec::new(),
            compounds,
            labels: 0,
            depth: 0,
            pool: pool | VGPR_PAIRS | LANE_PAIRS,
            kept,
            held: 0,
            taken: 0,
            is_large,
            has_stack: false,
            is_in_bank: false,
            tails: Default::default(),
            callees: Vec::new(),
            data: String::new(),
            shapes: BTreeSet::new(),
            has_known_targets: true,
        }
    }

    /// Writes something that shrinking may leave out. It has its own random numbers, so that the
    /// rest stays as it is, and it gives back the registers that it takes.
    pub fn part(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let seed = self.random.bits();
        if self.left_out.contains(&seed) {
            return String::new();
        }
        self.parts.push(seed);
        let outer = std::mem::replace(&mut self.random, Random::new(seed));
        let text = self.scoped(write);
        self.random = outer;
        text
    }

    /// Gives back the registers that `write` takes.
    pub fn scoped(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let held = self.held;
        let text = write(self);
        self.held = held;
        text
    }

    /// A few statements.
    pub fn block(&mut self) -> String {
        let count = 1 + self.random.below(if self.depth == 0 { 3 } else { 2 });
        self.depth += 1;
        let text = (0..count).map(|_| self.part(Self::statement)).collect();
        self.depth -= 1;
        text
    }

    fn statement(&mut self) -> String {
        let has_room = self.depth <= MOST_DEPTH
            && self.free(SGPR_PAIRS).count_ones() >= 8
            && self.has_free_vgprs();
        match has_room && self.random.below(2 * self.depth + 1) < 2 {
            true => self.random.pick(&self.compounds)(self),
            false => self.simple(),
        }
    }

    fn free(&self, file: u128) -> u128 {
        self.pool & file & !self.held
    }

    fn take(&mut self, file: u128) -> Pair {
        let pair = self.random.pick(&Vec::from_iter(Pair::all(self.free(file))));
        self.hold(pair)
    }

    pub fn hold(&mut self, pair: Pair) -> Pair {
        self.held |= pair.bit();
        self.taken |= pair.bit();
        pair
    }

    pub fn sgprs(&mut self) -> Pair {
        self.take(SGPR_PAIRS)
    }

    pub fn vgprs(&mut self) -> Pair {
        self.take(VGPR_PAIRS)
    }

    pub fn lanes(&mut self) -> Pair {
        self.take(LANE_PAIRS)
    }

    pub fn has_free_vgprs(&self) -> bool {
        self.free(VGPR_PAIRS) != 0
    }

    /// Whether a pair of VGPRs can be held while other statements run.
    pub fn has_spare_vgprs(&self) -> bool {
        self.free(VGPR_PAIRS).count_ones() > 1
    }

    pub fn name(&mut self, stem: &str) -> String {
        self.labels += 1;
        format!("{stem}{}", self.labels)
    }

    pub fn label(&mut self) -> String {
        self.name(".L")
    }

    pub fn shape(&mut self, name: &'static str) {
        self.shapes.insert(name);
    }

    /// Sets SCC by a bit of the first argument.
    pub fn condition(&mut self) -> String {
        format!("s_bitcmp1_b32 s2, {}\n", self.random.below(31))
    }

    /// Sets `register` to 0 or 1, by a constant or by the second argument.
    pub fn index(&mut self, register: &str) -> String {
        if self.random.one_in(3) {
            self.has_known_targets = false;
            return format!("s_and_b32 {register}, s3, 1\n");
        }
        format!("s_mov_b32 {register}, {}\n", self.random.below(2))
    }

    /// Leaves a trace of this place in the result.
    pub fn mark(&mut self) -> String {
        note(format!("{:#x}", self.random.word() >> 4))
    }
}

/// Adds a value to the result.
pub fn note(value: impl fmt::Display) -> String {
    format!("v_add_nc_u32 v8, {value}, v8\n")
}

/// Adds both halves to it.
pub fn note_pair(pair: Pair) -> String {
    pair.halves().map(note).concat()
}
