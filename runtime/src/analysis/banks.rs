//! Which VGPR banks are selected at each instruction.

use gfxpatch_targets::machine::{Banks, Role};

use super::{Analysis, BankCalls, ModuleAnalyses};
use crate::ir::{BasicBlock, Control, within};

/// Whether any of these instructions may select a bank other than the first.
pub fn leaves_zero(roles: &[(u64, Role)]) -> bool {
    roles.iter().any(|&(_, role)| Banks::set_by(role).is_some_and(|banks| banks != Banks::ZERO))
}

impl<'p> ModuleAnalyses<'p> {
    /// The places where code is entered or resumes after a call with other banks than zero.
    pub(super) fn unusual_banks(&'p self) -> Vec<(u64, Banks)> {
        let mut all = Vec::new();
        for analysis in self.sharing().take_while(|_| self.uses_banks) {
            let calls = self.program.controls_in(analysis.group.range()).iter();
            let ends = calls.filter(|control| control.is_call()).map(Control::end);
            let places = analysis.entries().map(|entry| entry.0).chain(ends);
            let banks = places.map(|place| (place, analysis.banks_at(place)));
            all.extend(banks.filter(|it| it.1.mode().is_some_and(|mode| mode != 0)));
        }
        all.sort_by_key(|it| it.0);
        all
    }
}

impl Analysis<'_> {
    /// The banks just before the instruction at `address`.
    #[inline]
    pub fn banks_at(&self, address: u64) -> Banks {
        if !self.module.uses_banks {
            return Banks::ZERO;
        }
        let changes = self.known.banks.get_or_init(|| self.bank_changes());
        let last = &self.known.last_banks;
        // Sites are visited last first, so the answer is mostly just before the last one.
        let mut near = (0..=last.get()).rev().take(8);
        let holds = |&at: &usize| matches!(changes[at..], [own, next, ..] if (own.0..next.0).contains(&address));
        let search = || changes.partition_point(|change| change.0 <= address).saturating_sub(1);
        last.set(near.find(holds).unwrap_or_else(search));
        changes[last.get()].1
    }

    /// The banks from each address on at which they may change.
    fn bank_changes(&self) -> Vec<(u64, Banks)> {
        let calls = || self.module.known.bank_calls.get_or_init(|| BankCalls::solve(self.module));
        let solved = self.solve_banks(calls, &self.banks_set_by_blocks());
        let most = self.program.roles_in(self.group.range()).len() + solved.len();
        let (mut changes, mut falling_in) = (Vec::with_capacity(most), None);
        for ((block, roles), seen) in self.roles_by_block().zip(solved) {
            // A block that nothing is seen to reach may be a function that has lost its symbol.
            let unseen = || if block.start == block.end { Banks::OPEN } else { calls().anywhere };
            changes.push((block.start, seen.or(falling_in).unwrap_or_else(unseen)));
            changes.extend(roles.iter().filter_map(|it| Some((it.0 + 1, self.banks_after(it.1)?))));
            let goes_on = block.next.is_some() && !block.control.is_some_and(|it| it.is_call());
            falling_in = changes.last().filter(|_| goes_on).map(|last| last.1);
        }
        changes
    }

    /// The banks after an instruction with this role, if it writes them.
    #[inline]
    pub(super) fn banks_after(&self, role: Role) -> Option<Banks> {
        match role {
            Role::LosesBanks if self.has_one_bank() => Some(Banks::ZERO),
            other => Banks::set_by(other),
        }
    }

    /// Whether only the first bank has registers, so that a value which is loaded into the banks
    /// must be zero. Unknown callers are taken to have no other if the object never selects one.
    fn has_one_bank(&self) -> bool {
        let program = self.program;
        let selects = |&(address, _): &(u64, Role)| {
            let role = program.decode_at(address).and_then(|it| program.role(&it));
            role.and_then(|role| Banks::set_by(role)?.mode()).is_some_and(|mode| mode != 0)
        };
        match self.allocation() {
            Some(allocation) => allocation.most_allocated <= Banks::SIZE,
            None => {
                !*self.module.known.selects_banks.get_or_init(|| program.roles.iter().any(selects))
            }
        }
    }

    pub(super) fn switches_banks(&self) -> bool {
        let mut roles = self.program.roles_in(self.group.range()).iter();
        roles.any(|&(_, role)| self.banks_after(role).is_some_and(|banks| banks != Banks::ZERO))
    }

    /// Whether the group neither writes the banks, nor hands control to any code but its caller.
    pub(super) fn keeps_banks(&self) -> bool {
        let (program, range) = (self.program, self.group.range());
        program.roles_in(range.clone()).iter().all(|role| Banks::set_by(role.1).is_none())
            && program.controls_in(range).iter().all(|control| {
                !program.leaves(self.group, control) || program.callees(control).next().is_none()
            })
    }

    fn roles_by_block(&self) -> impl Iterator<Item = (&BasicBlock, &[(u64, Role)])> {
        let mut roles = self.program.roles_in(self.group.range());
        self.cfg().blocks.iter().map(move |block| {
            let own = within(roles, 0..block.end, |role| role.0).end;
            (block, roles.split_off(..own).unwrap_or_default())
        })
    }

    /// What the last switch of each block selects.
    fn banks_set_by_blocks(&self) -> Vec<Option<Banks>> {
        let last = |roles: &[(u64, Role)]| {
            roles.iter().rev().find_map(|&(_, role)| self.banks_after(role))
        };
        self.roles_by_block().map(|(_, roles)| last(roles)).collect()
    }

    /// The banks at the start of each block that is seen to run.
    fn solve_banks<'c>(
        &self,
        calls: impl Fn() -> &'c BankCalls,
        set_last: &[Option<Banks>],
    ) -> Vec<Option<Banks>> {
        let plain = self.cfg();
        if self.group.is_opaque && self.switches_banks() {
            return vec![Some(Banks::OPEN); plain.blocks.len()];
        }
        let cfg = plain.with_subroutines_copied(self.program.edges_in(self.group));
        let entries = self.entries().map(|(address, is_kernel)| {
            let banks = if is_kernel { Some(Banks::ZERO) } else { calls().at_entry(self, address) };
            (plain.block_at(address), banks)
        });
        let opaque = 0..if self.group.is_opaque { cfg.blocks.len() } else { 0 };
        let entries = entries.chain(opaque.map(|block| (block, Some(calls().anywhere))));
        let join = |a: Option<Banks>, b| a.into_iter().chain(b).reduce(Banks::join);
        let transfer = |index: usize, before: Option<Banks>| {
            let after = before.map(|before| set_last[cfg.original(index)].unwrap_or(before));
            let BasicBlock { control, next, leaves, .. } = cfg.blocks[index];
            let Some(call) = control.filter(|it| it.is_call() && (leaves || next.is_some())) else {
                return [after; 2];
            };
            // A callee may return to another place than the next instruction.
            let returned = after.and_then(|banks| calls().after_call(self, &call, banks));
            [returned, if leaves { join(after, returned) } else { after }]
        };
        let mut all = vec![None; plain.blocks.len()];
        for (index, banks) in cfg.forward(entries, transfer, join).into_iter().enumerate() {
            all[cfg.original(index)] = join(all[cfg.original(index)], banks.flatten());
        }
        all
    }

    /// Each control that may leave the group, with the banks that it hands on.
    pub(super) fn banks_at_exits(&self, calls: &BankCalls) -> Vec<(Control, Banks)> {
        let set_last = self.banks_set_by_blocks();
        let states = self.solve_banks(|| calls, &set_last).into_iter().zip(set_last);
        let blocks = self.cfg().blocks.iter().zip(states).filter(|(block, _)| block.leaves);
        let exit = |(block, (before, set)): (&BasicBlock, (Option<Banks>, Option<Banks>))| {
            Some((block.control?, set.unwrap_or(before?)))
        };
        blocks.filter_map(exit).collect()
    }
}
