//! Finds the old code that may run, by following control flow and values together.
//!
//! Each value is followed in the old and in the new program at once, so every jump and every use of
//! an address comes with what it has become.

mod block;
pub mod state;
pub mod step;
pub mod value;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::rc::Rc;

use gfxpatch_isa::{Instruction, WaveSize};

use crate::banks::Banks;
use crate::code::{Code, PATCHED};
use crate::image::{Descriptor, Symbol};
use crate::names::Names;
use crate::{Case, Effort, Fault, Kind, Piece, WORD};
use state::{Place, State};
use step::Use;
use value::{Known, Pair};

const LAUNCH: &str = "its descriptor points here";

/// Instructions that are entered only at the first. Conditional branches may leave from the middle.
pub struct Block {
    pub start: u64,
    pub end: u64,
    /// Where its first instruction, or its patch, now lies.
    pub new: u64,
    pub function: usize,
    pub before: Rc<State>,
    /// In the order of their instructions.
    pub edges: Vec<Edge>,
    pub rare: Option<Box<Rare>>,
    names: OnceCell<Box<Names>>,
}

#[derive(Clone, Copy)]
pub struct Edge {
    /// The end of the old instruction that it leaves.
    pub from: u64,
    /// Where each program goes on.
    pub to: Pair,
    /// The index of the block there.
    pub block: usize,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Next,
    Jump,
    /// Into a function that is to return.
    Call,
    /// To where such a call returns.
    AfterCall,
}

/// What few blocks have.
#[derive(Default)]
pub struct Rare {
    /// Each with the address of its instruction.
    pub uses: Vec<(u64, Use)>,
    /// What the registers hold as it calls, returns or jumps to an unknown place.
    pub passed: Vec<(Place, Use)>,
    pub exits: Exits,
}

/// How a block leaves, other than by an edge.
#[derive(Default, Clone, Copy)]
pub struct Exits {
    /// To the caller.
    pub returns: bool,
    /// To some function's start, or to an address that was taken.
    pub is_unknown: bool,
    /// To any instruction of its own function.
    pub is_computed: bool,
    /// Whether the last two are calls.
    pub calls: bool,
}

/// A way into the code that no instruction shows.
pub struct Entry {
    pub to: Pair,
    pub block: usize,
    /// How that address comes to be entered, for a message.
    pub why: &'static str,
    pub is_launch: bool,
}

pub struct Kernel<'a> {
    pub name: &'a [u8],
    pub old: Descriptor<'a>,
    pub new: Descriptor<'a>,
    pub wave: WaveSize,
    /// `None` if it is among the [`Flow::copies`].
    pub block: Option<usize>,
}

/// What holds at every return from a function.
#[derive(Clone, Copy, PartialEq)]
struct Returned {
    banks: Banks,
    /// The SGPRs that it keeps or restores.
    intact: u128,
}

pub struct Flow<'a> {
    pub case: &'a Case<'a>,
    pub code: Code<'a>,
    pub effort: Effort,
    pub blocks: Vec<Block>,
    /// For each function, its blocks by their addresses and [`State::calls`].
    by_address: Vec<BTreeMap<(u64, Vec<u64>), usize>>,
    /// By their addresses. A block may be listed twice.
    pending: BinaryHeap<Reverse<(u64, usize)>>,
    returned: Vec<Option<Returned>>,
    /// For each function, the blocks that call it or lead into it from another.
    pub entered_by: Vec<BTreeSet<usize>>,
    /// In the order of their old entries.
    pub kernels: Vec<Kernel<'a>>,
    /// The code of the kernels that need not be followed, since they are [`Code::copied`].
    pub copies: Vec<Piece>,
    pub entries: Vec<Entry>,
    /// The blocks that a jump through an unknown value may reach.
    pub anywhere: Vec<usize>,
    /// The addresses inside functions that the program stores or passes on.
    pub taken: BTreeSet<Pair>,
    /// The addresses outside the code that it computes.
    pub data: BTreeSet<u64>,
    /// The functions with a jump that cannot be followed, and then the blocks that it may reach.
    pub opaque: BTreeMap<usize, Option<Vec<usize>>>,
    /// The words of the instructions that are seen to run, without counting such jumps.
    seen: BTreeMap<u64, u64>,
}

impl Block {
    pub fn exits(&self) -> Exits {
        self.rare.as_ref().map(|rare| rare.exits).unwrap_or_default()
    }

    pub fn has_known_callee(&self) -> bool {
        self.edges.iter().any(|edge| edge.way == Way::Call)
    }

    pub fn uses(&self) -> &[(u64, Use)] {
        self.rare.as_ref().map_or(&[], |rare| &rare.uses)
    }

    pub fn passed(&self) -> &[(Place, Use)] {
        self.rare.as_ref().map_or(&[], |rare| &rare.passed)
    }
}

impl<'a> Flow<'a> {
    /// Follows the code from every kernel and device function.
    pub fn new(case: &'a Case<'a>, effort: Effort) -> Result<Self, Fault> {
        let count = case.old.functions.len();
        let mut flow = Self {
            case,
            code: Code::new(case),
            effort,
            blocks: Vec::with_capacity(2 * case.claim.patches.len()),
            by_address: vec![BTreeMap::new(); count],
            pending: BinaryHeap::new(),
            returned: vec![None; count],
            entered_by: vec![BTreeSet::new(); count],
            kernels: Vec::new(),
            copies: Vec::new(),
            entries: Vec::new(),
            anywhere: Vec::new(),
            taken: BTreeSet::new(),
            data: BTreeSet::new(),
            opaque: BTreeMap::new(),
            seen: BTreeMap::new(),
        };
        let named = case.old.functions.iter().filter(|it| it.symbol <= Symbol::Device);
        named.for_each(|function| flow.code.explore(function.range.start));
        for &(address, name) in &case.old.descriptors {
            let (Some(old), Some(new)) =
                (case.old.descriptor(address), case.new.descriptor(address))
            else {
                return Err(Kind::File.at(address, None, "a descriptor is gone"));
            };
            let is_wave32 = case.processor.descriptor.wave32.is_some_and(|it| old.get(it) == 1);
            let wave = if is_wave32 { WaveSize::Wave32 } else { WaveSize::Wave64 };
            let to = Pair { old: old.entry(), new: new.entry() };
            let copy = flow.code.copied(to.old, to.new).filter(|_| effort == Effort::Quick);
            let block =
                if copy.is_some() { None } else { flow.enter(to, State::unknown(wave), LAUNCH)? };
            let runs = copy.is_some() || block.is_some();
            flow.kernels.extend(runs.then_some(Kernel { name, old, new, wave, block }));
            flow.copies.extend(copy);
        }
        flow.kernels.sort_by_key(|kernel| kernel.old.entry());
        // Callees learn their wave size from the kernels first.
        flow.settle()?;
        for function in case.old.functions.iter().filter(|it| it.symbol == Symbol::Device) {
            flow.enter_as_callee(Pair::same(function.range.start), "a function starts here")?;
        }
        flow.settle()?;
        Ok(flow)
    }

    /// Adds the code that unknown and computed jumps may reach, given more addresses that are taken.
    pub fn close(&mut self, mut taken: Vec<Pair>) -> Result<(), Fault> {
        let case = self.case;
        let stored = case.old.pointers.iter().zip(&case.new.pointers);
        let stored = stored.filter_map(|(&old, &new)| Some(Pair { old: old?, new: new? }));
        let (mut stored, mut labels): (Vec<_>, Vec<_>) =
            stored.partition(|at| case.old.starts_function(at.old));
        loop {
            let (before, mut loaded, mut may_jump) = (self.entries.len(), BTreeSet::new(), false);
            for block in &self.blocks {
                may_jump |= block.exits().is_unknown;
                for &(_, used) in block.uses() {
                    match used {
                        Use::Escape(Known::Address(at)) => taken.push(at),
                        Use::Load(at, _) | Use::Indexed(Known::Address(at)) => {
                            loaded.insert(at.old);
                        }
                        _ => {}
                    }
                }
            }
            if may_jump {
                stored.append(&mut labels);
                stored.append(&mut taken);
            }
            for at in stored.drain(..) {
                let function = case.old.function_at(at.old).map(|it| &case.old.functions[it]);
                let is_code = function.is_some_and(|function| function.symbol != Symbol::Data)
                    && (self.block_at(at.old).is_some() || !self.starts_data(at.old, &loaded));
                if is_code && self.taken.insert(at) {
                    self.enter_as_callee(at, "this address is taken")?;
                }
            }
            self.settle()?;
            if self.entries.len() == before && !self.open_up()? {
                return Ok(());
            }
        }
    }

    /// Whether some word is `loaded` at or after an address, before the next that is seen to run.
    fn starts_data(&self, address: u64, loaded: &BTreeSet<u64>) -> bool {
        let (old, next) = (&self.case.old, loaded.range(address..).next().copied());
        let Some(next) = next.filter(|&it| old.function_at(it) == old.function_at(address)) else {
            return false;
        };
        let own = old.function_at(address).map(|function| &self.by_address[function]);
        let between = (address, Vec::new())..(next, Vec::new());
        let ends = |(at, it): (u64, Instruction)| match it.flow() {
            // A float can read as a branch, but seldom as one that passes over the loaded word.
            gfxpatch_isa::Flow::Jump => crate::code::target(at, &it)
                .is_some_and(|to| to > next && old.function_at(to) == old.function_at(address)),
            flow => flow == gfxpatch_isa::Flow::IndirectJump,
        };
        own.is_some_and(|blocks| blocks.range(between).next().is_none())
            && !self.case.instructions(old, address..next, self.default_wave()).any(ends)
    }

    /// Enters every instruction of each opaque function. False if there is no new one.
    fn open_up(&mut self) -> Result<bool, Fault> {
        let (case, mut fresh) = (self.case, BTreeSet::new());
        fresh.extend(self.opaque.iter().filter(|it| it.1.is_none()).map(|it| *it.0));
        for &function in &fresh {
            let own = self.blocks_of(function).map(|block| &self.blocks[block]);
            let ranges = Vec::from_iter(own.clone().map(|block| (block.start, block.end)));
            let first = own.clone().next().map(|block| &*block.before);
            let wave = first.map_or(self.default_wave(), |state| state.wave);
            // The jump may come from any of its blocks, with the banks that hold there.
            let banks = own.fold(Banks::ZERO, |banks, block| {
                let code = case.instructions(&case.old, block.start..block.end, wave);
                code.fold(banks.join(block.before.banks), |banks, (_, instruction)| {
                    banks.join(banks.after(case.role(&instruction)))
                })
            });
            let (range, mut starts) = (case.old.functions[function].range.clone(), Vec::new());
            let mut address = range.start;
            while address < range.end {
                let size = case.decode(&case.old, address, wave).map(|it| it.size() as u64);
                let next = address + size.unwrap_or(WORD);
                // A word that reads as a longer instruction must not hide a known one.
                let known = self.by_address[function]
                    .range((address + 1, Vec::new())..(next, Vec::new()))
                    .next();
                let is_code = size.is_some() && known.is_none();
                starts.extend(case.claim.moved(address).filter(|_| is_code).map(|_| address));
                address = known.map_or(next, |known| known.0.0);
            }
            self.seen.extend(ranges);
            starts.iter().for_each(|&start| self.code.explore(start));
            let (state, mut blocks) = (State { banks, ..State::unknown(wave) }, Vec::new());
            for start in starts {
                let why = "a jump that cannot be followed may land here";
                blocks.extend(self.enter(Pair::same(start), state.clone(), why)?);
            }
            self.opaque.insert(function, Some(blocks));
        }
        self.settle()?;
        Ok(!fresh.is_empty())
    }

    fn default_wave(&self) -> WaveSize {
        self.kernels.first().map_or(self.case.processor.isa.waves[0], |kernel| kernel.wave)
    }

    fn enter_as_callee(&mut self, to: Pair, why: &'static str) -> Result<(), Fault> {
        let intact = if self.case.old.starts_function(to.old) { u128::MAX } else { 0 };
        // The convention's banks stand in only for callers that are not seen.
        let known = self.block_at(to.old).filter(|block| block.start == to.old);
        let banks = known.map_or(Banks::ZERO, |block| block.before.banks);
        let state = State { intact, banks, ..State::unknown(self.default_wave()) };
        let block = self.enter(to, state, why)?;
        self.anywhere.extend(block);
        Ok(())
    }

    fn enter(&mut self, to: Pair, state: State, why: &'static str) -> Result<Option<usize>, Fault> {
        let block = self.reach(to.old, &Rc::new(state))?;
        self.entries.extend(block.map(|block| Entry { to, block, why, is_launch: why == LAUNCH }));
        Ok(block)
    }

    /// Brings a state to an address. `None` if execution traps there.
    fn reach(&mut self, mut address: u64, state: &Rc<State>) -> Result<Option<usize>, Fault> {
        let case = self.case;
        let new = loop {
            let is_patched = self.code.has(address, PATCHED);
            match if is_patched { case.claim.start(address) } else { case.claim.moved(address) } {
                Some(new) => break new,
                // Padding need not keep its size.
                None if case.old.word(address) == Some(case.processor.no_op) => address += WORD,
                None => {
                    let found = case.decode(&case.old, address, state.wave);
                    let is_code = found.is_some_and(|it| it.flow() != gfxpatch_isa::Flow::Trap);
                    return match is_code && address.is_multiple_of(WORD) {
                        true => Err(Kind::Claim.at(address, None, "this may run, but it is gone")),
                        false => Ok(None),
                    };
                }
            }
        };
        let function = case.old.function_at(address).filter(|_| address.is_multiple_of(WORD));
        let Some(function) = function else { return Ok(None) };
        let index = *self.by_address[function]
            .entry((address, state.calls.clone()))
            .or_insert(self.blocks.len());
        if let Some(block) = self.blocks.get_mut(index) {
            let joined = (block.before != *state).then(|| block.before.join(state));
            let Some(joined) = joined.filter(|joined| *joined != *block.before) else {
                return Ok(Some(index));
            };
            block.before = Rc::new(joined);
        } else {
            let (before, edges, rare) = (state.clone(), Vec::new(), None);
            self.blocks.push(Block {
                start: address,
                end: address,
                new,
                function,
                before,
                edges,
                rare,
                names: OnceCell::new(),
            });
            self.code.explore(address);
        }
        self.pending.push(Reverse((address, index)));
        Ok(Some(index))
    }

    fn settle(&mut self) -> Result<(), Fault> {
        while let Some(next @ Reverse((_, index))) = self.pending.pop() {
            if self.pending.peek() != Some(&next) {
                self.run(index)?;
            }
        }
        Ok(())
    }

    /// Notes one more way in which a function returns.
    fn add_return(&mut self, function: usize, more: Returned) {
        let joined = self.returned[function].map_or(more, |known| Returned {
            banks: known.banks.join(more.banks),
            intact: known.intact & more.intact,
        });
        if self.returned[function].replace(joined) != Some(joined) {
            let waiting = self.entered_by[function].iter();
            self.pending.extend(waiting.map(|&block| Reverse((self.blocks[block].start, block))));
        }
    }

    pub fn blocks_of(&self, function: usize) -> impl Iterator<Item = usize> + Clone + use<'_> {
        self.by_address[function].values().copied()
    }

    /// The patch of a block's one instruction.
    pub fn patch_of(&self, block: &Block) -> Option<&'a Piece> {
        self.code.has(block.start, PATCHED).then(|| self.case.claim.patch(block.start)).flatten()
    }

    pub fn kernels_at(&self, entry: u64) -> &[Kernel<'a>] {
        let rest = &self.kernels[self.kernels.partition_point(|it| it.old.entry() < entry)..];
        &rest[..rest.partition_point(|kernel| kernel.old.entry() == entry)]
    }

    pub fn names(&self, block: usize) -> &Names {
        let block = &self.blocks[block];
        let names = || self.code.names(block.start..block.end, block.before.wave).into();
        block.names.get_or_init(names)
    }

    /// The SGPRs that a function names, and those of them that its memory instructions read.
    pub fn scalars_of(&self, function: usize) -> [u128; 2] {
        let exec = !0 << self.case.processor.exec;
        let blocks = self.blocks_of(function).map(|block| &self.blocks[block]);
        let names = blocks.map(|it| self.code.scalar_names(it.start..it.end, it.before.wave));
        names.fold([exec; 2], |all, it| [all[0] | it.scalars, all[1] | it.read_by_memory])
    }

    /// The last block that starts at or before an address, if it holds that address.
    pub fn block_at(&self, address: u64) -> Option<&Block> {
        let own = &self.by_address[self.case.old.function_at(address)?];
        Some(&self.blocks[*own.range(..(address + 1, Vec::new())).next_back()?.1])
            .filter(|it| address < it.end)
    }

    /// Whether a word is seen to run. In an opaque function the others may run too.
    pub fn is_seen_to_run(&self, address: u64) -> bool {
        match self.case.old.function_at(address).is_some_and(|it| self.opaque.contains_key(&it)) {
            true => self.seen.range(..=address).next_back().is_some_and(|it| address < *it.1),
            false => self.block_at(address).is_some(),
        }
    }
}
