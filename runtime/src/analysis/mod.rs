//! Facts about one group of code. Each is worked out when a site first asks for it.

mod allocation;
mod bank_calls;
mod banks;
pub mod hazards;
mod liveness;
mod reading;
mod scratch;
mod sgprs;
mod vgprs;

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::sync::OnceLock;

use allocation::{Allocation, Launch};
use bank_calls::BankCalls;
use gfxpatch_targets::machine::{Banks, Role, SgprSet};
use liveness::Liveness;
pub use reading::read_program;
pub use scratch::{Lanes, Scratch, span};
use sgprs::SgprEffect;
use vgprs::{Named, VgprEffect};

use crate::ir::{
    BasicBlock, Cfg, Demand, Function, FunctionGroup, Kind, Program, slice_in, within,
};

/// What holds across all the groups of a program.
pub struct ModuleAnalyses<'p> {
    pub program: &'p Program<'p>,
    uses_banks: bool,
    may_be_in_expert_mode: bool,
    known: ModuleFacts,
}

/// The answers so far.
#[derive(Default)]
struct ModuleFacts {
    selects_banks: OnceLock<bool>,
    bank_calls: OnceLock<BankCalls>,
    read_by_callees: OnceLock<SgprSet>,
    live_after_calls: OnceLock<SgprSet>,
    /// One for each descriptor.
    launches: OnceLock<Vec<Launch>>,
    /// These three cover the groups that call or can be called.
    shared_allocation: OnceLock<Option<Allocation>>,
    shared_sgprs: OnceLock<SgprSet>,
    shared_vectors: OnceLock<Named>,
}

fn may_be_in_expert_mode(roles: &[(u64, Role)]) -> bool {
    roles.iter().any(|role| role.1 == Role::EntersExpertMode)
}

impl<'p> ModuleAnalyses<'p> {
    pub fn new(program: &'p Program<'p>) -> Self {
        Self {
            program,
            uses_banks: banks::leaves_zero(&program.roles),
            may_be_in_expert_mode: may_be_in_expert_mode(&program.roles),
            known: ModuleFacts::default(),
        }
    }

    pub fn analyse(&'p self, group: &'p FunctionGroup) -> Analysis<'p> {
        Analysis { module: self, program: self.program, group, known: GroupFacts::default() }
    }

    /// What each kernel must provide, by its entry, given what patches need in some groups.
    pub fn demands_by_kernel(
        &'p self,
        by_group: impl Iterator<Item = (usize, Demand)>,
    ) -> HashMap<u64, Demand> {
        let mut merged = HashMap::new();
        for (group, demand) in by_group.filter(|it| it.1 != Demand::default()) {
            demand.raise(merged.entry(group).or_default());
        }
        let (mut by_kernel, mut shared) = (HashMap::new(), Demand::default());
        for (group, demand) in merged {
            let analysis = self.analyse(&self.program.groups[group]);
            if analysis.is_entered_as_kernel() {
                by_kernel.extend(analysis.kernels().map(|kernel| (kernel.start, demand)));
            } else if analysis.allocation().is_some() {
                demand.raise(&mut shared);
            }
        }
        if shared != Demand::default() {
            self.callers().for_each(|it| shared.raise(by_kernel.entry(it.start).or_default()));
        }
        by_kernel
    }
}

/// How a group is entered and left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GroupKind {
    /// Kernels that call nothing outside the group.
    Alone,
    /// Kernels that do.
    Caller,
    /// Something can call it.
    Callee,
}

pub struct Analysis<'p> {
    pub module: &'p ModuleAnalyses<'p>,
    pub program: &'p Program<'p>,
    pub group: &'p FunctionGroup,
    known: GroupFacts,
}

/// The answers so far.
#[derive(Default)]
struct GroupFacts {
    cfg: OnceCell<Cfg>,
    kind: OnceCell<GroupKind>,
    reachable: OnceCell<Vec<bool>>,
    may_be_in_expert_mode: OnceCell<bool>,
    allocation: OnceCell<Option<Allocation>>,
    /// The banks from each address on at which they may change.
    banks: OnceCell<Vec<(u64, Banks)>>,
    /// The position among them of the last answer.
    last_banks: Cell<usize>,
    sgpr_liveness: OnceCell<Liveness<SgprEffect>>,
    named_sgprs: OnceCell<SgprSet>,
    named_vgprs: OnceCell<Box<Named>>,
    vgpr_liveness: OnceCell<Box<Liveness<VgprEffect>>>,
}

impl<'p> Analysis<'p> {
    pub fn members(&self) -> &'p [Function<'p>] {
        self.program.members(self.group)
    }

    /// The member that holds `address`.
    pub fn function_at(&self, address: u64) -> &'p Function<'p> {
        &self.members()[self.member_at(address)]
    }

    fn member_at(&self, address: u64) -> usize {
        self.members().partition_point(|member| member.start <= address).saturating_sub(1)
    }

    pub fn cfg(&self) -> &Cfg {
        self.known.cfg.get_or_init(|| Cfg::build(self.program, self.group))
    }

    /// Where execution can enter, and whether it then starts a kernel.
    pub fn entries(&self) -> impl Iterator<Item = (u64, bool)> {
        let named = self.members().iter().filter(|member| member.kind <= Kind::Device);
        let pointers = slice_in(&self.program.pointers, self.group.range(), |&address| address);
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

    /// Whether every register counts as live, since what the code does is not known well enough.
    fn keeps_all_registers(&self) -> bool {
        self.group.is_opaque || self.group.has_both_wave_sizes
    }

    fn kind(&self) -> GroupKind {
        let calls_out = |control| self.program.leaves(self.group, control);
        *self.known.kind.get_or_init(|| {
            if self.entries().next().is_none()
                || self.group.is_opaque
                || !self.entries().all(|(_, is_kernel)| is_kernel)
            {
                GroupKind::Callee
            } else if self.program.controls_in(self.group.range()).iter().any(calls_out) {
                GroupKind::Caller
            } else {
                GroupKind::Alone
            }
        })
    }

    /// Whether no other code shares the group's registers.
    pub fn stands_alone(&self) -> bool {
        self.kind() == GroupKind::Alone
    }

    fn is_entered_as_kernel(&self) -> bool {
        self.kind() != GroupKind::Callee
    }

    /// Whether the interlocks between vector and memory instructions may be off anywhere in the group.
    pub fn may_be_in_expert_mode(&self) -> bool {
        let own = || may_be_in_expert_mode(self.program.roles_in(self.group.range()));
        self.module.may_be_in_expert_mode
            && *self.known.may_be_in_expert_mode.get_or_init(|| !self.stands_alone() || own())
    }

    pub fn is_reachable(&self, address: u64) -> bool {
        #[cfg(test)]
        if crate::sabotage::Sabotage::Reachability.is_on() {
            return false;
        }
        self.known.reachable.get_or_init(|| self.find_reachable())[self.cfg().block_at(address)]
    }

    /// The way back from a trampoline counts only if the way there can be reached.
    fn find_reachable(&self) -> Vec<bool> {
        let (program, cfg) = (self.program, self.cfg());
        let possible = slice_in(&program.possible_entries, self.group.range(), |&address| address);
        let entries = self.entries().map(|entry| entry.0);
        let entries =
            entries.filter(|&it| !(self.is_only_detoured_to(it) && program.is_way_back(it)));
        let entries = entries.chain(possible.iter().copied()).map(|entry| cfg.block_at(entry));
        let (mut waiting, mut reached) = (Vec::from_iter(entries), vec![false; cfg.blocks.len()]);
        while let Some(block) = waiting.pop() {
            if !std::mem::replace(&mut reached[block], true) {
                let BasicBlock { control, leaves, .. } = cfg.blocks[block];
                let trampoline =
                    control.filter(|_| leaves).and_then(|it| program.trampoline_of(&it));
                waiting.extend(cfg.successors(block));
                waiting.extend(trampoline.map(|(_, back)| cfg.block_at(back)));
            }
        }
        reached
    }
}
