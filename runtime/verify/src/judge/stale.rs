//! Liveness, asked forwards: may anything read a register before it is written again?
//!
//! One reader is enough to reject an output. So whatever a search has visited is known to be dead,
//! and all the searches together visit each block once for each register.

use std::fmt;

use foldhash::{HashMap, HashSet};
use gfxpatch_isa::{Access, File, Instruction, Slot};

use super::allocation::Launches;
use crate::banks::{BANK, Banks};
use crate::flow::state::{Place, bits, tuple};
use crate::flow::{Block, Exits, Flow, Way};
use crate::image::Symbol;
use crate::{Role, code};

/// A register that does not hold what it holds in the old program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stale {
    Scalar(u16),
    Condition,
    /// A VGPR, in the lanes that are active now.
    Active(u16),
    /// A VGPR, in lanes that a write may not reach.
    AnyLane(u16),
    /// One lane of a VGPR.
    Lane(u16, u8),
}

impl Stale {
    pub fn of(place: Place) -> Self {
        match place {
            Place::Scalar(code) => Self::Scalar(code),
            Place::Condition => Self::Condition,
            Place::Vector(number, None) => Self::Active(number),
            Place::Vector(number, Some(lane)) => Self::Lane(number, lane),
        }
    }

    /// The number of its VGPR.
    pub fn vector(self) -> Option<u16> {
        match self {
            Self::Scalar(_) | Self::Condition => None,
            Self::Active(number) | Self::AnyLane(number) | Self::Lane(number, _) => Some(number),
        }
    }

    /// The same, once EXEC may have changed.
    pub fn widened(self) -> Self {
        if let Self::Active(number) = self { Self::AnyLane(number) } else { self }
    }
}

impl fmt::Display for Stale {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(code) => write!(formatter, "scalar register {code}"),
            Self::Condition => write!(formatter, "SCC"),
            Self::Active(number) | Self::AnyLane(number) | Self::Lane(number, _) => {
                write!(formatter, "v{number}")
            }
        }
    }
}

pub enum Reader {
    At(u64, Instruction),
    Outside,
}

impl fmt::Display for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(address, reader) => write!(formatter, "`{reader}` at {address:#x}"),
            Self::Outside => write!(formatter, "code outside the object"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Block(usize),
    /// The return from a function.
    Return(usize),
    /// Every instruction of an opaque function.
    Inside(usize),
    /// Every place that an unknown jump may reach.
    Anywhere,
    /// A callee outside the object, which keeps to the calling convention.
    Outside,
    /// Every place to which an unknown call returns.
    AfterUnknownCall,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Visit {
    node: Node,
    stale: Stale,
    /// Whether the search came in through a call. A return then leads only back to such calls.
    is_in_call: bool,
}

/// How a function uses the SGPRs.
#[derive(Clone, Copy)]
pub struct Scalars {
    /// Those that it never names, if no other code runs after it. Patches prefer them.
    unnamed: u128,
    pub read_by_memory: u128,
}

pub struct Search<'a> {
    flow: &'a Flow<'a>,
    launches: &'a Launches<'a>,
    /// Whether a call through a pointer reads every register that may hold an argument.
    pub minds_arguments: bool,
    /// The answers of [`Self::scalars_of`].
    scalars: HashMap<usize, Scalars>,
    visited: HashSet<Visit>,
    pending: Vec<Visit>,
    /// Where to go on if a function that was called returns with this register stale.
    waiting: HashMap<(usize, Stale), Vec<(usize, bool)>>,
}

impl<'a> Search<'a> {
    pub fn new(flow: &'a Flow<'a>, launches: &'a Launches<'a>) -> Self {
        let (scalars, visited, pending, waiting) = Default::default();
        Self { flow, launches, minds_arguments: false, scalars, visited, pending, waiting }
    }

    /// Searches from the start of a block.
    pub fn reader_from_start(&mut self, block: usize, stale: Stale) -> Option<Reader> {
        self.push(Node::Block(block), stale, false);
        self.finish()
    }

    /// Searches from the end of a block.
    pub fn reader_from_end(&mut self, block: usize, stale: Stale) -> Option<Reader> {
        let block = &self.flow.blocks[block];
        self.leave(block, block.end, stale, false);
        self.finish()
    }

    /// Searches the code that the last instruction of a block hands its registers to.
    pub fn reader_from_exit(&mut self, block: usize, stale: Stale) -> Option<Reader> {
        let block = &self.flow.blocks[block];
        for call in block.edges.iter().filter(|edge| edge.way == Way::Call) {
            self.push(Node::Block(call.block), stale, true);
        }
        self.exit(block, stale, false);
        self.finish()
    }

    fn push(&mut self, node: Node, stale: Stale, is_in_call: bool) {
        let visit = Visit { node, stale, is_in_call };
        if self.visited.insert(visit) {
            self.pending.push(visit);
        }
    }

    fn finish(&mut self) -> Option<Reader> {
        while let Some(visit) = self.pending.pop() {
            if let Err(reader) = self.visit(visit) {
                (self.visited, self.pending, self.waiting) = Default::default();
                return Some(reader);
            }
        }
        None
    }

    fn visit(&mut self, Visit { node, stale, is_in_call }: Visit) -> Result<(), Reader> {
        let (flow, is_argument) = (self.flow, self.is_argument(stale));
        let mut go_to = |blocks: &[usize]| {
            blocks.iter().for_each(|&block| self.push(Node::Block(block), stale, is_in_call));
            Ok(())
        };
        match node {
            Node::Inside(function) => {
                go_to(flow.opaque.get(&function).and_then(Option::as_deref).unwrap_or_default())
            }
            Node::Outside if is_argument => Err(Reader::Outside),
            Node::Outside => Ok(()),
            Node::Anywhere => go_to(&flow.anywhere),
            Node::AfterUnknownCall => {
                let calls =
                    flow.blocks.iter().filter(|it| it.exits().calls && it.exits().is_unknown);
                go_to(&Vec::from_iter(calls.filter_map(after_call)))
            }
            Node::Block(index) => self.run(index, stale, is_in_call),
            Node::Return(function) => self.go_back(function, stale, is_in_call),
        }
    }

    fn is_argument(&self, stale: Stale) -> bool {
        let processor = self.flow.case.processor;
        match stale {
            Stale::Scalar(code) => processor.call_clobbered & bits(code..code + 1) != 0,
            _ => stale.vector().is_some_and(|number| number < processor.argument_vectors),
        }
    }

    fn run(&mut self, index: usize, mut stale: Stale, is_in_call: bool) -> Result<(), Reader> {
        let (case, block) = (self.flow.case, &self.flow.blocks[index]);
        if let Stale::Scalar(code) = stale
            && self.scalars_of(block.function).unnamed & bits(code..code + 1) != 0
        {
            return Ok(());
        } else if !self.may_concern(index, stale) {
            for edges in block.edges.chunk_by(|a, b| a.from == b.from) {
                self.leave(block, edges[0].from, stale, is_in_call);
            }
            self.exit(block, stale, is_in_call);
            return Ok(());
        }
        let mut banks = block.before.banks;
        for (address, instruction) in
            case.instructions(&case.old, block.start..block.end, block.before.wave)
        {
            match self.after(index, &instruction, banks, stale) {
                Err(()) => return Err(Reader::At(address, instruction)),
                Ok(Some(left)) => stale = left,
                Ok(None) => return Ok(()),
            }
            banks = banks.after(case.role(&instruction));
            self.leave(block, code::end(address, &instruction), stale, is_in_call);
        }
        Ok(())
    }

    /// What is stale after an instruction. An error if it may read the register.
    fn after(
        &self,
        block: usize,
        instruction: &Instruction,
        banks: Banks,
        stale: Stale,
    ) -> Result<Option<Stale>, ()> {
        if let Stale::Lane(_, lane) = stale
            && let Some(role @ (Role::WritesLane | Role::ReadsLane)) =
                self.flow.case.role(instruction)
            && let Some(named) = instruction.get(Slot::Operand(2)).integer()
            && (role == Role::WritesLane
                || named as u8 % self.flow.blocks[block].before.wave.lanes() != lane)
        {
            return Ok(Some(stale));
        }
        let (exec, is_indexed) = (self.flow.case.processor.exec, instruction.is_indexed());
        let (mut reads, mut overwrites, mut writes_exec, mut has_vectors) = Default::default();
        instruction.for_each_register(|register, access, slot| {
            let tuple = tuple(register);
            let is_sure = banks.knows(slot) && !is_indexed;
            let is_named = match (register.file, stale, stale.vector()) {
                (File::Scalar, Stale::Scalar(code), _) => tuple.contains(&code),
                (File::Condition, Stale::Condition, _) => true,
                (File::Vector, _, Some(number)) if is_sure => {
                    banks.physical(register, slot).contains(&number)
                }
                // The old program cannot read past its own allocation.
                (File::Vector, _, Some(number)) => {
                    (is_indexed || [0, BANK].iter().any(|it| tuple.contains(&(number % BANK + it))))
                        && self.launches.had_allocated(block, number)
                }
                _ => false,
            };
            reads |= is_named && access != Access::Write;
            overwrites |=
                is_named && is_sure && !matches!(stale, Stale::AnyLane(_) | Stale::Lane(..));
            has_vectors |= register.file == File::Vector;
            writes_exec |=
                register.file == File::Scalar && access != Access::Read && tuple.end > exec;
        });
        let (reads, overwrites, writes_exec, has_vectors): (bool, bool, bool, bool) =
            (reads, overwrites, writes_exec, has_vectors);
        match stale {
            _ if reads => Err(()),
            Stale::Condition if self.flow.case.role(instruction) == Some(Role::ReadsCondition) => {
                Err(())
            }
            Stale::Scalar(_) if is_indexed && !has_vectors => Err(()),
            _ if overwrites => Ok(None),
            _ => Ok(Some(if writes_exec { stale.widened() } else { stale })),
        }
    }

    /// Takes the ways out of a block from the instruction that ends at `from`.
    fn leave(&mut self, block: &Block, from: u64, stale: Stale, is_in_call: bool) {
        let edges = &block.edges[block.edges.partition_point(|edge| edge.from < from)..];
        for edge in edges.iter().take_while(|edge| edge.from == from) {
            match edge.way {
                Way::Next | Way::Jump => self.push(Node::Block(edge.block), stale, is_in_call),
                Way::AfterCall if block.exits().is_unknown || block.exits().is_computed => {
                    self.push(Node::Block(edge.block), stale.widened(), is_in_call);
                }
                Way::AfterCall => {}
                Way::Call => {
                    self.push(Node::Block(edge.block), stale, true);
                    let callee = self.flow.blocks[edge.block].function;
                    let Some(next) = after_call(block) else { continue };
                    for stale in [stale, stale.widened()] {
                        self.waiting.entry((callee, stale)).or_default().push((next, is_in_call));
                        let node = Node::Return(callee);
                        if self.visited.contains(&Visit { node, stale, is_in_call: true }) {
                            self.push(Node::Block(next), stale, is_in_call);
                        }
                    }
                }
            }
        }
        if from == block.end {
            self.exit(block, stale, is_in_call);
        }
    }

    fn exit(&mut self, block: &Block, stale: Stale, is_in_call: bool) {
        let exits = block.exits();
        if exits.is_computed {
            self.push(Node::Inside(block.function), stale, is_in_call);
        }
        if exits.is_unknown {
            self.push(Node::Anywhere, stale, true);
        }
        let has_target =
            block.edges.iter().any(|it| it.from == block.end && it.way != Way::AfterCall);
        if exits.is_unknown && exits.calls && !has_target && self.minds_arguments {
            self.push(Node::Outside, stale, true);
        }
        if exits.returns {
            self.push(Node::Return(block.function), stale, is_in_call);
        }
        if !exits.calls && (exits.is_unknown || exits.is_computed) {
            self.push(Node::Return(block.function), stale.widened(), is_in_call);
        }
    }

    fn go_back(&mut self, function: usize, stale: Stale, is_in_call: bool) -> Result<(), Reader> {
        let flow = self.flow;
        for caller in flow.entered_by[function].iter().map(|&block| &flow.blocks[block]) {
            let into = caller.edges.iter().filter(|it| flow.blocks[it.block].function == function);
            for edge in into {
                match (edge.way, after_call(caller)) {
                    (Way::Call, Some(next)) if !is_in_call => {
                        self.push(Node::Block(next), stale, false)
                    }
                    (Way::Call, _) => {}
                    _ => self.push(Node::Return(caller.function), stale, is_in_call),
                }
            }
        }
        if is_in_call {
            for (next, is_in_call) in self.waiting.remove(&(function, stale)).unwrap_or_default() {
                self.push(Node::Block(next), stale, is_in_call);
            }
        } else if flow.case.old.functions[function].symbol != Symbol::Kernel {
            self.push(Node::AfterUnknownCall, stale, false);
            let processor = flow.case.processor;
            let is_given_up = match stale {
                Stale::Scalar(code) => {
                    (processor.call_clobbered | processor.spare_scalars) & bits(code..code + 1) != 0
                }
                Stale::Condition => true,
                _ => stale.vector().is_some_and(|number| processor.spare_vectors.contains(&number)),
            };
            let is_kept = self.launches.has_outside_callers(function)
                || !self.is_argument(stale) && self.launches.is_callback(function);
            if !is_given_up && is_kept {
                return Err(Reader::Outside);
            }
        }
        Ok(())
    }

    pub fn scalars_of(&mut self, function: usize) -> Scalars {
        let flow = self.flow;
        *self.scalars.entry(function).or_insert_with(|| {
            let stays = |block: &Block| {
                let Exits { returns, is_unknown, is_computed, .. } = block.exits();
                !(returns || is_unknown || is_computed)
                    && block.edges.iter().all(|edge| flow.blocks[edge.block].function == function)
            };
            let is_closed = flow.blocks_of(function).all(|block| stays(&flow.blocks[block]));
            let [named, read_by_memory] = flow.scalars_of(function);
            Scalars { unnamed: if is_closed { !named } else { 0 }, read_by_memory }
        })
    }

    /// If not, a search can pass over the block without decoding it.
    fn may_concern(&self, index: usize, stale: Stale) -> bool {
        let names = self.flow.names(index);
        match (stale, stale.vector()) {
            (Stale::Scalar(code), _) => names.scalars & bits(code..code + 1) != 0,
            (_, Some(number)) => {
                names.vectors >> (number % 128) & 1 == 1
                    || names.writes_exec && stale != stale.widened()
            }
            _ => names.condition,
        }
    }
}

fn after_call(block: &Block) -> Option<usize> {
    block.edges.last().filter(|edge| edge.way == Way::AfterCall).map(|edge| edge.block)
}
