//! Which vector register banks are selected at each instruction.

use std::cell::Cell;

use super::graph::{Block, Graph};
use super::{Analysis, Whole};
use crate::code::{Unit, within};
use crate::machine::{Banks, Role};

/// Whether any of these instructions may select a bank other than the first.
pub fn leaves_zero(roles: &[(u64, Role)]) -> bool {
    roles.iter().any(|&(_, role)| role.banks().is_some_and(|banks| banks != Banks::ZERO))
}

impl<'p> Whole<'p> {
    /// The banks at a device function's entry and after a call. The calling convention makes them
    /// zero, which counts only if every call and return in the object keeps to it.
    fn banks_by_convention(&'p self) -> Banks {
        let kept = self.keeps_bank_convention.get_or_init(|| {
            // Compiled code that loads MODE from a register counts on the banks staying zero.
            let selects = |&(_, role): &(u64, Role)| {
                role.banks().and_then(Banks::mode).is_some_and(|mode| mode != 0)
            };
            let (program, detours) = (self.program, &self.program.detours);
            let may_select = |unit: &Unit| {
                program.roles_in(unit.range()).iter().any(selects)
                    || !within(detours, unit.range(), |detour| detour.0).is_empty()
            };
            self.units().filter(|analysis| may_select(analysis.unit)).all(|analysis| {
                let states = analysis.solve_banks(|| Banks::ZERO);
                let after = analysis.banks_set_by_blocks().into_iter().zip(states);
                analysis.graph().blocks.iter().zip(after).all(|(block, (set, state))| {
                    !block.leaves
                        || set.unwrap_or(state) == Banks::ZERO
                        || block.control.is_some_and(|jump| self.is_followed(jump))
                })
            })
        });
        if *kept { Banks::ZERO } else { Banks::OPEN }
    }
}

/// The banks of a unit, from each address on at which they may change.
pub struct Timeline {
    changes: Vec<(u64, Banks)>,
    /// The entry that was found last. Sites are visited in order, so the next is near it.
    last: Cell<usize>,
}

impl Timeline {
    #[inline]
    fn at(&self, address: u64) -> Banks {
        const NEAR: usize = 8;
        let (changes, mut index) = (&self.changes[..], self.last.get());
        for _ in 0..NEAR {
            match changes.get(index..) {
                Some([own, ..]) if own.0 > address => index = index.wrapping_sub(1),
                Some([_, next, ..]) if next.0 <= address => index += 1,
                Some([own, ..]) => {
                    self.last.set(index);
                    return own.1;
                }
                _ => break,
            }
        }
        self.last.set(changes.partition_point(|change| change.0 <= address).saturating_sub(1));
        changes.get(self.last.get()).map_or(Banks::OPEN, |change| change.1)
    }
}

fn ends_in_call(block: &Block) -> bool {
    block.control.is_some_and(|control| control.is_call())
}

/// The banks for the block after a block and for its targets, from those at its start.
pub(super) fn transfer(
    graph: &Graph,
    set_last: &[Option<Banks>],
    by_convention: impl Fn() -> Banks + Copy,
) -> impl Fn(usize, Banks) -> [Banks; 2] + Copy {
    move |index, state| {
        let after = set_last[index].unwrap_or(state);
        [if ends_in_call(&graph.blocks[index]) { by_convention() } else { after }, after]
    }
}

impl Analysis<'_> {
    /// The banks just before the instruction at `address`.
    #[inline]
    pub fn banks_at(&self, address: u64) -> Banks {
        if !self.whole.uses_banks {
            return Banks::ZERO;
        }
        self.banks.get_or_init(|| self.timeline()).at(address)
    }

    fn timeline(&self) -> Timeline {
        let states = self.solve_banks(|| self.whole.banks_by_convention());
        let mut changes =
            Vec::with_capacity(states.len() + self.program.roles_in(self.unit.range()).len());
        for ((block, roles), state) in self.roles_by_block().zip(states) {
            changes.push((block.start, state));
            changes.extend(
                roles.iter().filter_map(|&(at, role)| Some((at + 1, self.banks_after(role)?))),
            );
        }
        Timeline { changes, last: Cell::new(0) }
    }

    /// The banks after an instruction with this role, if it writes them.
    #[inline]
    pub(super) fn banks_after(&self, role: Role) -> Option<Banks> {
        match role {
            Role::LosesBanks if self.has_one_bank() => Some(Banks::ZERO),
            other => other.banks(),
        }
    }

    /// Whether only the first bank has registers, so that a value which is loaded into the banks
    /// must be zero. Unknown callers are taken to have no other if the object never selects one.
    fn has_one_bank(&self) -> bool {
        let program = self.program;
        let selects = |&(address, _): &(u64, Role)| {
            let function = program.function_at(address).map(|index| &program.functions[index]);
            let role = function.and_then(|it| program.role(&program.decode(it, address)?));
            role.and_then(|role| role.banks()?.mode()).is_some_and(|mode| mode != 0)
        };
        match self.allocation() {
            Some(allocation) => allocation.most_allocated <= Banks::SIZE,
            None => !*self.whole.selects_banks.get_or_init(|| program.roles.iter().any(selects)),
        }
    }

    fn switches_banks(&self) -> bool {
        let mut roles = self.program.roles_in(self.unit.range()).iter();
        roles.any(|&(_, role)| self.banks_after(role).is_some_and(|banks| banks != Banks::ZERO))
    }

    fn roles_by_block(&self) -> impl Iterator<Item = (&Block, &[(u64, Role)])> {
        let mut roles = self.program.roles_in(self.unit.range());
        self.graph().blocks.iter().map(move |block| {
            let own = within(roles, 0..block.end, |role| role.0).end;
            (block, roles.split_off(..own).unwrap_or_default())
        })
    }

    /// What the last switch of each block selects.
    pub(super) fn banks_set_by_blocks(&self) -> Vec<Option<Banks>> {
        let last = |roles: &[(u64, Role)]| {
            roles.iter().rev().find_map(|&(_, role)| self.banks_after(role))
        };
        self.roles_by_block().map(|(_, roles)| last(roles)).collect()
    }

    fn solve_banks(&self, by_convention: impl Fn() -> Banks) -> Vec<Banks> {
        let graph = self.graph();
        let switches = self.switches_banks();
        if switches && self.unit.is_opaque {
            return vec![Banks::OPEN; graph.blocks.len()];
        }
        let entries = self.entries().map(|(address, is_kernel)| {
            let usual = if is_kernel { Banks::ZERO } else { by_convention() };
            let arriving = (!is_kernel).then(|| self.whole.banks_after_detour(address, usual));
            (graph.block_at(address), arriving.flatten().unwrap_or(usual))
        });
        let set_last = self.banks_set_by_blocks();
        let transfer = transfer(graph, &set_last, &by_convention);
        // A block that nothing is seen to reach may be a function that has lost its symbol.
        let states = graph.forward(entries, transfer, Banks::join);
        let mut unreached = Banks::OPEN;
        let complete = states.into_iter().enumerate().map(|(index, state)| {
            let falls_in = index > 0 && graph.blocks[index - 1].next.is_some();
            let state = state.unwrap_or_else(|| match falls_in {
                true => unreached,
                false if graph.blocks[index].start == graph.blocks[index].end => Banks::OPEN,
                false => by_convention(),
            });
            unreached = transfer(index, state)[0];
            state
        });
        complete.collect()
    }
}
