//! Turns what a walk has seen done with each address into what layout must keep true.

use std::collections::BTreeMap;

use super::values::{Address, AddressId, Class, Distance, Immediate, Origin, Use};
use super::walk::Walk;
use super::{Outcome, Transfer};
use crate::code::references::Reference;
use crate::code::{Builder, Part, Step};

impl Walk<'_> {
    pub fn conclude(mut self) -> Outcome {
        let count = self.values.addresses.all().len();
        let mut uses = vec![Vec::new(); count];
        self.values.uses.iter().for_each(|&(id, usage)| uses[id as usize].push(usage));
        let mut shared = BTreeMap::<u64, usize>::new();
        for address in self.values.addresses.all() {
            let operands = address.distance.iter().flat_map(|it| [Some(it.low.0), it.high]);
            for operand in operands.flatten() {
                *shared.entry(operand.address).or_default() += 1;
            }
        }
        // A sum comes after the address that it was made from.
        for id in (0..count).rev() {
            let (address, own) = (self.values.addresses.all()[id], std::mem::take(&mut uses[id]));
            // A prefetch is no use, so its address may go stale. One of data is always kept true.
            if own.is_empty() && address.class == Class::Label {
                continue;
            }
            if let Origin::Caller(pair) = self.values.root(id as AddressId) {
                let loads = own.iter().any(|it| matches!(it, Use::Load(..) | Use::LoadNear));
                let jumps = own.contains(&Use::JumpNear)
                    || own.contains(&Use::Arithmetic) && !self.outcome.computed.is_empty();
                self.outcome.offset_returns.extend((loads || jumps).then_some((pair, loads)));
                continue;
            }
            let moves_along = self.refer(address, &own);
            let Origin::Sum(from) = address.origin else { continue };
            let is_shared = |operand: &Immediate| shared[&operand.address] > 1;
            let builder = self.builder(address, is_shared);
            let is_branch = moves_along && own.contains(&Use::Branch);
            let earlier = &mut uses[from as usize];
            // What served to build another address is not meant for other code, but may be seen there.
            earlier
                .iter_mut()
                .filter(|it| **it == Use::LeftOver)
                .for_each(|it| *it = Use::Arithmetic);
            if builder.is_none() {
                earlier.push(Use::Arithmetic);
                self.outcome.references.push((address.value, Reference::Number));
            }
            self.outcome.builders.extend(builder.map(|it| Builder { is_branch, ..it }));
        }
        let controls = self.program.controls_in(self.unit.range()).iter();
        for control in controls.filter(|control| control.needs_analysis()) {
            // No path comes here.
            let dead = || Transfer { resumes: control.is_call(), ..Transfer::default() };
            self.outcome.transfers.entry(control.address).or_insert_with(dead);
        }
        self.outcome
    }

    /// Records the uses of an address. True if it may move with the instruction that it names.
    fn refer(&mut self, address: Address, uses: &[Use]) -> bool {
        // What has served its purpose here stays in its register, and is not meant for other code.
        let is_spent = uses
            .iter()
            .any(|it| !matches!(it, Use::LeftOver | Use::LeftOverNear | Use::Arithmetic));
        let (value, mut moves_along) = (address.value, true);
        for &usage in uses {
            let reference = match usage {
                Use::Branch => Reference::Branch,
                Use::Call => Reference::Call,
                Use::Load(offset, size) => {
                    let loaded = (value.wrapping_add_signed(offset), Reference::Load(size));
                    self.outcome.references.push(loaded);
                    Reference::Number
                }
                Use::LoadNear => Reference::LoadNear,
                Use::JumpNear => Reference::JumpNear,
                Use::Arithmetic => Reference::Number,
                Use::LeftOver | Use::LeftOverNear if is_spent => continue,
                Use::EscapeNear | Use::LeftOverNear if address.class == Class::Label => {
                    Reference::EscapeNear
                }
                Use::Escape | Use::EscapeNear | Use::LeftOver | Use::LeftOverNear => {
                    Reference::Escape
                }
            };
            moves_along &= reference == Reference::Branch;
            self.outcome.references.push((value, reference));
        }
        moves_along
    }

    /// How layout can give a sum another distance, unless something else depends on its constants.
    fn builder(&self, sum: Address, is_shared: impl Fn(&Immediate) -> bool) -> Option<Builder> {
        let (Origin::Sum(from), Distance { low, mut high, is_negative, sums }) =
            (sum.origin, sum.distance?)
        else {
            return None;
        };
        let Address { origin: Origin::Pc(address), value: base, .. } = self.values.addresses[from]
        else {
            return None;
        };
        let is_taken = |operand: &Immediate| {
            is_shared(operand)
                || self.values.fixed.contains(&operand.address)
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
        Some(Builder { address, base, target: sum.value, steps, reach, is_branch: false })
    }
}
