//! Facts about one unit of code. Each is worked out when a site first asks for it.

mod allocation;
mod bank_calls;
mod banks;
pub mod hazards;
mod liveness;
mod reading;
mod scratch;
mod vectors;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::OnceLock;

use allocation::{Allocation, Launch};
pub use allocation::{Demand, LARGEST_WORKGROUP};
use bank_calls::BankCalls;
use gfxpatch_isa::Instruction;
use gfxpatch_targets::machine::{Role, Scalars};
use liveness::Liveness;
pub use reading::read_program;
pub use scratch::{Lanes, Scratch, span};
use vectors::{Named, VectorLiveness};

use crate::ir::{Block, Function, Graph, Kind, Program, Unit, within};

/// What holds across all the units of a program.
pub struct Whole<'p> {
    pub program: &'p Program<'p>,
    uses_banks: bool,
    schedules_by_hand: bool,
    selects_banks: OnceLock<bool>,
    bank_calls: OnceLock<BankCalls>,
    read_by_callees: OnceLock<Scalars>,
    live_after_calls: OnceLock<Scalars>,
    /// One for each descriptor.
    launches: OnceLock<Vec<Launch>>,
    /// These three cover the units that call or can be called.
    shared_allocation: OnceLock<Option<Allocation>>,
    shared_scalars: OnceLock<Scalars>,
    shared_vectors: OnceLock<Named>,
}

fn schedules_by_hand(roles: &[(u64, Role)]) -> bool {
    roles.iter().any(|role| role.1 == Role::EntersExpertMode)
}

impl<'p> Whole<'p> {
    pub fn new(program: &'p Program<'p>) -> Self {
        Self {
            program,
            uses_banks: banks::leaves_zero(&program.roles),
            schedules_by_hand: schedules_by_hand(&program.roles),
            selects_banks: OnceLock::new(),
            read_by_callees: OnceLock::new(),
            bank_calls: OnceLock::new(),
            live_after_calls: OnceLock::new(),
            launches: OnceLock::new(),
            shared_allocation: OnceLock::new(),
            shared_scalars: OnceLock::new(),
            shared_vectors: OnceLock::new(),
        }
    }

    pub fn analyse(&'p self, unit: &'p Unit) -> Analysis<'p> {
        Analysis {
            whole: self,
            program: self.program,
            unit,
            graph: OnceCell::new(),
            kind: OnceCell::new(),
            reachable: OnceCell::new(),

            schedules_by_hand: OnceCell::new(),
            allocation: OnceCell::new(),
            banks: OnceCell::new(),
            liveness: OnceCell::new(),
            named_scalars: OnceCell::new(),
            named_vectors: OnceCell::new(),
            vector_ends: OnceCell::new(),
            vector_liveness: OnceCell::new(),
        }
    }

    fn units(&'p self) -> impl Iterator<Item = Analysis<'p>> {
        self.program.units.iter().map(|unit| self.analyse(unit))
    }

    /// What each kernel must provide, by its entry, given what patches need in some units.
    pub fn demands_by_kernel<'d>(
        &'p self,
        by_unit: impl Iterator<Item = &'d (usize, Demand)>,
    ) -> HashMap<u64, Demand> {
        let mut merged = std::collections::BTreeMap::<usize, Demand>::new();
        by_unit.for_each(|&(unit, demand)| {
            _ = merged.entry(unit).and_modify(|known| *known = known.max(demand)).or_insert(demand)
        });
        let (mut by_kernel, mut shared) = (HashMap::new(), Demand::default());
        for (unit, demand) in merged {
            let analysis = self.analyse(&self.program.units[unit]);
            if analysis.is_entered_as_kernel() {
                by_kernel.extend(analysis.kernels().map(|kernel| (kernel.start, demand)));
            } else if analysis.allocation().is_some() {
                shared = shared.max(demand);
            }
        }
        if shared != Demand::default() {
            for kernel in self.callers() {
                let known = by_kernel.entry(kernel.start).or_default();
                *known = shared.max(*known);
            }
        }
        by_kernel
    }
}

/// How a unit is entered and left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UnitKind {
    /// Kernels that call nothing outside the unit.
    Alone,
    /// Kernels that do.
    Caller,
    /// Something can call it.
    Callee,
}

pub struct Analysis<'p> {
    pub whole: &'p Whole<'p>,
    pub program: &'p Program<'p>,
    pub unit: &'p Unit,
    graph: OnceCell<Graph>,
    kind: OnceCell<UnitKind>,
    reachable: OnceCell<Vec<bool>>,

    schedules_by_hand: OnceCell<bool>,
    allocation: OnceCell<Option<Allocation>>,
    banks: OnceCell<banks::Timeline>,
    liveness: OnceCell<Liveness>,
    named_scalars: OnceCell<Scalars>,
    named_vectors: OnceCell<Box<Named>>,
    vector_ends: OnceCell<Vec<u16>>,
    vector_liveness: OnceCell<VectorLiveness>,
}

impl<'p> Analysis<'p> {
    pub fn members(&self) -> &'p [Function<'p>] {
        self.program.members(self.unit)
    }

    /// The member that holds `address`.
    pub fn function_at(&self, address: u64) -> &'p Function<'p> {
        &self.members()[self.member_at(address)]
    }

    fn member_at(&self, address: u64) -> usize {
        self.members().partition_point(|member| member.start <= address).saturating_sub(1)
    }

    pub fn graph(&self) -> &Graph {
        self.graph.get_or_init(|| Graph::build(self.program, self.unit))
    }

    /// Where execution can enter, and whether it then starts a kernel.
    pub fn entries(&self) -> impl Iterator<Item = (u64, bool)> {
        let named = self.members().iter().filter(|member| member.kind <= Kind::Device);
        let pointers = &self.program.pointers;
        let pointers = &pointers[within(pointers, self.unit.range(), |&address| address)];
        let starts = named.map(|member| (member.start, member.kind == Kind::Kernel));
        starts.chain(pointers.iter().map(|&address| (address, false)))
    }

    /// Whether an entry has no symbol, descriptor or pointer, but for detours.
    pub fn is_only_detoured_to(&self, address: u64) -> bool {
        let (program, function) = (self.program, self.function_at(address));
        let pointers = within(&program.pointers, address..address + 1, |&pointer| pointer).len();
        let is_named = function.name().is_some() || function.kind == Kind::Kernel;
        pointers > 0
            && pointers == program.detours_to(address)
            && !(is_named && function.start == address)
    }

    fn instructions_of(&self, block: &Block) -> impl Iterator<Item = (u64, Instruction)> + use<'p> {
        let (code, end) =
            (self.program.instructions(self.function_at(block.start), block.start), block.end);
        code.take_while(move |(address, _)| *address < end)
    }

    fn kind(&self) -> UnitKind {
        let calls_out = |control| self.program.leaves(self.unit, control);
        *self.kind.get_or_init(|| {
            if self.entries().next().is_none()
                || self.unit.is_opaque
                || !self.entries().all(|(_, is_kernel)| is_kernel)
            {
                UnitKind::Callee
            } else if self.program.controls_in(self.unit.range()).iter().any(calls_out) {
                UnitKind::Caller
            } else {
                UnitKind::Alone
            }
        })
    }

    /// Whether no other code shares the unit's registers.
    pub fn stands_alone(&self) -> bool {
        self.kind() == UnitKind::Alone
    }

    fn is_entered_as_kernel(&self) -> bool {
        self.kind() != UnitKind::Callee
    }

    /// Whether the interlocks between vector and memory instructions may be off anywhere in the unit.
    pub fn schedules_by_hand(&self) -> bool {
        let own = || schedules_by_hand(self.program.roles_in(self.unit.range()));
        self.whole.schedules_by_hand
            && *self.schedules_by_hand.get_or_init(|| !self.stands_alone() || own())
    }

    pub fn is_reachable(&self, address: u64) -> bool {
        #[cfg(test)]
        if crate::sabotage::Sabotage::Reachability.is_on() {
            return false;
        }
        self.reachable.get_or_init(|| self.find_reachable())[self.graph().block_at(address)]
    }

    /// The way back from a trampoline counts only if the way there can be reached.
    fn find_reachable(&self) -> Vec<bool> {
        let (program, graph) = (self.program, self.graph());
        let possible = &program.possible_entries;
        let possible = &possible[within(possible, self.unit.range(), |&address| address)];
        let entries = self.entries().map(|entry| entry.0);
        let entries =
            entries.filter(|&it| !(self.is_only_detoured_to(it) && program.is_way_back(it)));
        let entries = entries.chain(possible.iter().copied()).map(|entry| graph.block_at(entry));
        let (mut waiting, mut reached) = (Vec::from_iter(entries), vec![false; graph.blocks.len()]);
        while let Some(block) = waiting.pop() {
            if !std::mem::replace(&mut reached[block], true) {
                let Block { control, leaves, .. } = graph.blocks[block];
                let trampoline =
                    control.filter(|_| leaves).and_then(|it| program.trampoline_of(&it));
                waiting.extend(graph.successors(block));
                waiting.extend(trampoline.map(|(_, back)| graph.block_at(back)));
            }
        }
        reached
    }

    /// Why the unit's instructions must keep their addresses.
    pub fn pinned(&self) -> Option<&'static str> {
        self.members().iter().find_map(|member| member.pinned)
    }
}
