//! Facts about one unit of code. Each is worked out when a site first asks for it.

mod banks;
mod graph;
mod jumps;
mod liveness;
mod scratch;

use std::cell::{Cell, OnceCell};

use gfxpatch_isa::Flow;

use crate::code::{Function, Kind, Program, Unit, within};
use crate::machine::{Banks, Scalars};
use graph::Graph;
use liveness::Liveness;
pub use scratch::Scratch;

/// What holds across all the units of a program.
pub struct Whole<'p> {
    pub program: &'p Program<'p>,
    uses_banks: bool,
    keeps_bank_convention: OnceCell<bool>,
    live_after_calls: OnceCell<Scalars>,
}

impl<'p> Whole<'p> {
    pub fn new(program: &'p Program<'p>) -> Self {
        Self {
            program,
            uses_banks: banks::leaves_zero(&program.roles),
            keeps_bank_convention: OnceCell::new(),
            live_after_calls: OnceCell::new(),
        }
    }

    pub fn analyse(&'p self, unit: &'p Unit) -> Analysis<'p> {
        Analysis {
            whole: self,
            program: self.program,
            unit,
            graph: OnceCell::new(),
            reachable: OnceCell::new(),
            banks: OnceCell::new(),
            liveness: OnceCell::new(),
            borrowed: Cell::new(Scalars::NONE),
        }
    }

    fn units(&'p self) -> impl Iterator<Item = Analysis<'p>> {
        self.program.units.iter().map(|unit| self.analyse(unit))
    }
}

pub struct Analysis<'p> {
    whole: &'p Whole<'p>,
    pub program: &'p Program<'p>,
    pub unit: &'p Unit,
    graph: OnceCell<Graph>,
    reachable: OnceCell<Vec<Option<()>>>,
    /// At the start of each block.
    banks: OnceCell<Vec<Banks>>,
    liveness: OnceCell<Liveness>,
    /// The scratch registers that have been handed out.
    borrowed: Cell<Scalars>,
}

impl<'p> Analysis<'p> {
    pub fn members(&self) -> &'p [Function<'p>] {
        self.program.members(self.unit)
    }

    /// The member that holds `address`.
    pub fn function_at(&self, address: u64) -> &'p Function<'p> {
        let members = self.members();
        &members[members.partition_point(|member| member.start <= address).saturating_sub(1)]
    }

    fn graph(&self) -> &Graph {
        self.graph.get_or_init(|| Graph::build(self.program, self.unit))
    }

    /// Where execution can enter, and whether it then starts a kernel.
    fn entries(&self) -> impl Iterator<Item = (u64, bool)> {
        let named = self.members().iter().filter(|member| member.kind <= Kind::Device);
        let pointers = &self.program.pointers;
        let pointers = &pointers[within(pointers, self.unit.range(), |&address| address)];
        let starts = named.map(|member| (member.start, member.kind == Kind::Kernel));
        starts.chain(pointers.iter().map(|&address| (address, false)))
    }

    /// Whether no other code shares the unit's registers: it calls nothing, and nothing calls it.
    fn stands_alone(&self) -> bool {
        let calls_out = self.program.controls_in(self.unit.range()).iter().any(|control| {
            let stays = control.target.is_some_and(|target| self.unit.range().contains(&target));
            let is_indirect =
                matches!(control.flow, Flow::IndirectCall | Flow::IndirectJump | Flow::OffsetJump);
            is_indirect && !stays
        });
        !calls_out && self.is_entered_as_kernel()
    }

    fn is_entered_as_kernel(&self) -> bool {
        self.entries().all(|(_, is_kernel)| is_kernel) && self.entries().next().is_some()
    }

    pub fn is_reachable(&self, address: u64) -> bool {
        let graph = self.graph();
        let reachable = self.reachable.get_or_init(|| {
            let entries = self.entries().map(|(address, _)| (graph.block_at(address), ()));
            graph.forward(entries, |_, ()| [(), ()], |(), ()| ())
        });
        reachable[graph.block_at(address)].is_some()
    }

    /// Why the unit's instructions must keep their addresses.
    pub fn pinned(&self) -> Option<&'static str> {
        let computed = || "it has a computed jump that is no return, long branch or tail call";
        let stated = self.members().iter().find_map(|member| member.pinned);
        stated.or_else(|| self.has_computed_jump().then(computed))
    }
}
