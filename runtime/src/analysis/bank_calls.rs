//! The VGPR banks where control passes from one group to another.

use std::collections::{BTreeSet, HashMap, HashSet};

use gfxpatch_targets::machine::Banks;

use super::{Analysis, ModuleAnalyses};
use crate::ir::{Control, Exit};

pub struct BankCalls {
    /// By the address that is entered.
    entries: HashMap<u64, Banks>,
    /// By the index of the group that returns, itself or through a tail call.
    returns: HashMap<usize, Banks>,
    /// The groups that return with the banks that they were called with.
    keeping: HashSet<usize>,
    /// At every return and every jump through a pointer. It also covers code outside the object,
    /// which keeps to the calling convention.
    pub anywhere: Banks,
}

/// False if that adds nothing.
fn join<K: std::hash::Hash + Eq>(all: &mut HashMap<K, Banks>, key: K, banks: Banks) -> bool {
    let joined = all.get(&key).map_or(banks, |known| known.join(banks));
    all.insert(key, joined) != Some(joined)
}

impl BankCalls {
    pub fn solve<'p>(module: &'p ModuleAnalyses<'p>) -> Self {
        let (program, (entries, returns, keeping)) = (module.program, Default::default());
        let mut all = Self { entries, returns, keeping, anywhere: Banks::ZERO };
        if !module.sharing().any(|analysis| analysis.switches_banks()) {
            return all;
        }
        let sharing = Vec::from_iter(module.sharing().map(|it| program.group_at(it.group.start)));
        let keeps = |&group: &usize| module.analyse(&program.groups[group]).keeps_banks();
        all.keeping = sharing.iter().copied().filter(keeps).collect();
        let mut callers = HashMap::<usize, BTreeSet<usize>>::new();
        let (mut waiting, mut assumed) = (BTreeSet::from_iter(sharing.clone()), all.anywhere);
        while let Some(index) = waiting.pop_first() {
            let (analysis, mut has_returned) = (module.analyse(&program.groups[index]), false);
            for (control, banks) in analysis.banks_at_exits(&all) {
                for callee in program.callees(&control).flatten() {
                    let group = program.group_at(callee);
                    callers.entry(group).or_default().insert(index);
                    waiting.extend(join(&mut all.entries, callee, banks).then_some(group));
                }
                let exit = program.exit_of(&control);
                if exit != Exit::Nowhere {
                    all.anywhere = all.anywhere.join(banks);
                }
                let own = (exit != Exit::Nowhere).then_some(banks);
                let returned =
                    own.into_iter().chain(all.left_by_callees(&analysis, &control, banks));
                if let Some(banks) = returned.reduce(Banks::join).filter(|_| !control.is_call()) {
                    has_returned |= join(&mut all.returns, index, banks);
                }
            }
            if has_returned {
                waiting.extend(callers.get(&index).into_iter().flatten().chain([&index]));
            }
            if waiting.is_empty() && std::mem::replace(&mut assumed, all.anywhere) != all.anywhere {
                waiting.extend(&sharing);
            }
        }
        all
    }

    /// `None` if nothing is seen to come there.
    pub fn at_entry(&self, analysis: &Analysis, address: u64) -> Option<Banks> {
        let (function, known) = (analysis.function_at(address), self.entries.get(&address));
        let is_only_called = analysis.is_only_detoured_to(address)
            || function.start == address
                && !(function.is_address_taken || analysis.group.has_outside_callers)
                && analysis.group.is_run_by_kernel
                && (function.is_called || !analysis.program.has_pointer_jump);
        let others = (!is_only_called).then_some(self.anywhere);
        known.copied().into_iter().chain(others).reduce(Banks::join)
    }

    /// Where code outside the group returns from a call. `None` if none is seen to.
    pub fn after_call(&self, analysis: &Analysis, call: &Control, banks: Banks) -> Option<Banks> {
        let program = analysis.program;
        let is_local = program.transfer(call).is_some_and(|it| it.targets != it.callees);
        let own = self.returns.get(&program.group_at(call.address)).filter(|_| is_local);
        self.left_by_callees(analysis, call, banks).chain(own.copied()).reduce(Banks::join)
    }

    fn left_by_callees(
        &self,
        caller: &Analysis,
        call: &Control,
        banks: Banks,
    ) -> impl Iterator<Item = Banks> {
        let program = caller.program;
        program.callees(call).filter_map(move |callee| match callee {
            Some(callee) if self.keeping.contains(&program.group_at(callee)) => Some(banks),
            Some(callee) => self.returns.get(&program.group_at(callee)).copied(),
            None => Some(self.anywhere),
        })
    }
}
