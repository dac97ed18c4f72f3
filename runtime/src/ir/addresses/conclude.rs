//! Turns what a walk has seen done with each address into what layout must keep true.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use super::content::AddressId;
use super::values::{Address, Class, Distance, Immediate, Origin, Use};
use super::walk::Walk;
use super::{Exit, OffsetUse, Outcome, Transfer};
use crate::ir::references::Reference;
use crate::ir::{Aim, Part, PcRelativeAddress, Step};

impl Walk<'_> {
    pub fn conclude(mut self) -> Outcome {
        // Unless a callee's own walk sees where it goes, that is through a pointer.
        for &(jump, id) in &self.foreign_jumps {
            let own = self.outcome.transfers.get(&jump).filter(|own| own.exit != Exit::Unknown);
            let is_ours = self.values.source(id).is_none_or(|at| self.group.range().contains(&at));
            let target = self.values.addresses[id].value;
            if is_ours && !own.is_some_and(|own| own.targets.contains(&target)) {
                self.values.uses.extend([(id, Use::Call), (id, Use::Escape)]);
            }
        }
        let count = self.values.addresses.all().len();
        let mut uses = vec![Vec::new(); count];
        self.values.uses.iter().for_each(|&(id, usage)| uses[id as usize].push(usage));
        // A constant must also stay if two sums share it, or if other code can read it.
        let mut seen = BTreeSet::new();
        let shared = Vec::from_iter(self.values.distance_operands().filter(|&at| !seen.insert(at)));
        self.values.fixed.extend(shared.iter().chain(&self.values.left_over));
        // For each address, the labels that jumps reach by adding to it, and whether more than that
        // depends on what is added to it.
        let mut further = vec![(BTreeSet::new(), false); count];
        // A sum comes after the address that it was made from.
        for id in (0..count).rev() {
            let (address, own) = (self.values.addresses.all()[id], std::mem::take(&mut uses[id]));
            let (mut labels, mut is_fixed) = std::mem::take(&mut further[id]);
            let has_sums = is_fixed || !labels.is_empty();
            // A prefetch is no use, so an address that serves nothing else may go stale.
            if own.is_empty()
                && !has_sums
                && (address.class == Class::Label || address.distance.is_none())
            {
                continue;
            }
            match self.values.root(id as AddressId) {
                Origin::Caller(pair) => {
                    let loads = own.iter().any(|it| matches!(it, Use::Load(..) | Use::LoadNear(_)));
                    let is_lost =
                        |it: &Use| matches!(it, Use::Arithmetic | Use::Escape | Use::EscapeNear);
                    let jumps = own.contains(&Use::JumpNear)
                        || own.iter().any(is_lost) && !self.outcome.computed_jumps.is_empty();
                    let usage = if loads { OffsetUse::Load } else { OffsetUse::Jump };
                    self.outcome.offset_returns.extend((loads || jumps).then_some((pair, usage)));
                    if own.contains(&Use::Escape) {
                        let may_skip = self.has_computed_return();
                        self.outcome.offset_returns.insert((pair, OffsetUse::Stored(may_skip)));
                    }
                    continue;
                }
                // It is a callee's own.
                Origin::Pc(at) | Origin::Call(at) if !self.group.range().contains(&at) => continue,
                _ => {}
            }
            is_fixed |= !self.refer(id as AddressId, &own);
            let Origin::Sum(from) = address.origin else {
                // An address that was read or left here moves with its instruction, and no sum follows.
                self.keep(labels.into_iter().chain(has_sums.then_some(address.value)));
                continue;
            };
            labels.extend(own.contains(&Use::Branch).then_some(address.value));
            // What served to build another address may be seen by other code. If it was built itself,
            // a jump through a pointer may go there.
            let base = self.values.addresses[from];
            if base.class != Class::Data {
                let own = &mut uses[from as usize];
                let is_table = own.iter().any(|usage| matches!(usage, Use::Load(..)));
                if let Some(left) = own.iter_mut().find(|usage| **usage == Use::LeftOver) {
                    *left = Use::Arithmetic;
                    let is_target = matches!(base.origin, Origin::Sum(_)) && !is_table;
                    let left = (base.value, Reference::LeftOver { is_called: true });
                    self.outcome.references.extend(is_target.then_some(left));
                }
            }
            let Some(pc_relative) = self.pc_relative(base, address) else {
                // A kernel is the one thing that an address can follow without a jump in its group.
                self.keep(is_fixed.then_some(address.value));
                further[from as usize].0.extend(labels);
                further[from as usize].1 |= is_fixed;
                continue;
            };
            let aim = match labels.first() {
                Some(&label) if !is_fixed && labels.len() == 1 => Aim::Label(label),
                _ => {
                    self.keep(labels);
                    self.keep((has_sums && !own.is_empty()).then_some(address.value));
                    if has_sums { Aim::Number } else { Aim::Pointer }
                }
            };
            self.outcome.pc_relatives.push(PcRelativeAddress { aim, ..pc_relative });
        }
        let program = self.program;
        let controls = program.controls_in(self.group.range()).iter();
        for control in controls.filter(|control| control.needs_analysis()) {
            if let Entry::Vacant(dead) = self.outcome.transfers.entry(control.address) {
                // No path comes here, so only the words after a call can tell whether it would return.
                let resumes = control.is_call() && program.is_followed_by_instructions(control);
                dead.insert(Transfer { resumes, ..Transfer::default() });
                self.outcome.dead_calls.extend(control.is_call().then_some(*control));
            }
        }
        self.outcome
    }

    /// Notes that these addresses must keep their values.
    fn keep(&mut self, addresses: impl IntoIterator<Item = u64>) {
        self.outcome.references.extend(addresses.into_iter().map(|it| (it, Reference::Number)));
    }

    /// Records the uses of an address. True if it may move with the instruction that it names.
    fn refer(&mut self, id: AddressId, uses: &[Use]) -> bool {
        let Address { value, origin, class, .. } = self.values.addresses[id];
        let (is_spent, mut moves_along) = (self.values.is_spent(id), true);
        for &usage in uses {
            let is_exact = matches!(usage, Use::Load(..)) || usage == Use::LeftOver && is_spent;
            self.outcome.indexed_data.extend((class == Class::Data && !is_exact).then_some(value));
            if class == Class::Data && !matches!(usage, Use::Load(..) | Use::Arithmetic) {
                let offset = if let Use::LoadNear(offset) = usage { offset } else { 0 };
                let first = value.wrapping_add_signed(offset);
                let is_table = self.program.table_targets(value, first).next().is_some();
                let table = is_table.then_some((value, Reference::Table { first }));
                self.outcome.references.extend(table);
            }
            let reference = match usage {
                Use::Branch => Reference::Branch,
                Use::Call => Reference::Call,
                Use::Load(offset, size) => {
                    let loaded = (value.wrapping_add_signed(offset), Reference::Load(size));
                    self.outcome.references.push(loaded);
                    Reference::Number
                }
                Use::LoadNear(offset) => {
                    let near = (value.wrapping_add_signed(offset), Reference::LoadNear);
                    self.outcome.references.extend((offset != 0).then_some(near));
                    let is_block = class == Class::Label && !self.is_plain_pc(id);
                    self.outcome
                        .references
                        .extend(is_block.then_some((near.0, Reference::LoadBlock)));
                    Reference::LoadNear
                }
                Use::JumpNear => Reference::JumpNear,
                Use::Arithmetic => Reference::Number,
                Use::LeftOver
                    if uses.contains(&Use::Branch) && self.values.passed.contains(&id) =>
                {
                    let is_called = self.values.called.contains(&id);
                    self.outcome.references.push((value, Reference::LeftOver { is_called }));
                    continue;
                }
                #[cfg(test)]
                Use::LeftOverNear if crate::sabotage::Sabotage::Indexes.is_on() => {
                    Reference::Escape
                }
                // It may mean a place in that function, or in the next.
                Use::EscapeNear | Use::LeftOverNear
                    if class == Class::Function && self.values.indexed.contains(&id) =>
                {
                    Reference::EscapeNear
                }
                Use::LeftOver | Use::LeftOverNear if is_spent => {
                    // A table can start with data, and code can be read before it is run.
                    if matches!(origin, Origin::Sum(_) | Origin::Table(_))
                        && self.values.passed_to_pointer.contains(&id)
                        && self.values.is_only_loaded(id)
                    {
                        self.outcome.references.push((value, Reference::LeftAfterLoad));
                    }
                    continue;
                }
                // As in a callee of another group, it is stored only to be returned to.
                Use::Escape
                    if matches!(origin, Origin::Call(_))
                        && (self.has_pointer_goto || self.is_returned_to(id)) =>
                {
                    let may_skip = self.has_computed_return();
                    self.outcome.references.push((value, Reference::StoredLink { may_skip }));
                    Reference::Call
                }
                Use::EscapeNear | Use::LeftOverNear if class == Class::Label => {
                    Reference::EscapeNear
                }
                Use::EscapeNear | Use::LeftOverNear
                    if class == Class::Function && uses.contains(&Use::Arithmetic) =>
                {
                    Reference::EscapeAltered
                }
                Use::Escape | Use::EscapeNear | Use::LeftOver | Use::LeftOverNear => {
                    Reference::Escape
                }
            };
            let is_own = class == Class::Function && self.group.range().contains(&value);
            match reference {
                Reference::Escape if is_own => self.outcome.own_starts.push(value),
                Reference::JumpNear | Reference::EscapeNear
                    if class == Class::Function && !is_own =>
                {
                    self.outcome.references.push((value, Reference::Escape))
                }
                _ => {}
            }
            moves_along &= reference == Reference::Branch;
            self.outcome.references.push((value, reference));
        }
        moves_along
    }

    /// Whether a jump that is no call goes to the result of arithmetic that is not followed.
    fn has_computed_return(&self) -> bool {
        self.outcome.computed_jumps.iter().any(|&jump| !self.program.is_call_at(jump))
    }

    /// How layout can give a sum another distance, unless something else depends on its constants.
    fn pc_relative(&self, from: Address, sum: Address) -> Option<PcRelativeAddress> {
        let Distance { low, mut high, is_negative, sums } = sum.distance?;
        let Address { origin: Origin::Pc(address), value: base, .. } = from else { return None };
        let is_taken = |operand: &Immediate| {
            self.values.fixed.contains(&operand.address)
                || *operand != low.0 && self.values.bounds.contains_key(&operand.address)
        };
        let is_mixed = sums.iter().any(|sum| self.values.mixed.contains(sum));
        (!is_taken(&low.0) && !is_mixed).then_some(())?;

        let distance = sum.value.wrapping_sub(base) as i64;
        let keeps_sign = is_negative || high.take_if(|high| is_taken(high)).is_some();
        let mut reach = match (keeps_sign, distance < 0) {
            (false, _) => i64::MIN..=i64::MAX,
            (true, false) => 0..=i32::MAX.into(),
            (true, true) => -i64::from(i32::MAX)..=-1,
        };
        if let Some(bounds) = self.values.bounds.get(&low.0.address) {
            (low.1 == Part::Low).then_some(())?;
            reach = *reach.start().max(bounds.start())..=*reach.end().min(bounds.end());
        }
        let function = self.function_at(address)?;
        let step = |(Immediate { address, slot, bias }, part)| {
            (function.start..function.end).contains(&address).then_some(())?;
            let instruction = self.program.decode(function, address)?;
            Some(Step { address, instruction, slot, part, bias })
        };
        let steps = [low].into_iter().chain(high.map(|high| (high, Part::High))).map(step);
        let steps = steps.collect::<Option<_>>().filter(|_| reach.contains(&distance))?;
        Some(PcRelativeAddress { address, base, target: sum.value, steps, reach, aim: Aim::Number })
    }
}
