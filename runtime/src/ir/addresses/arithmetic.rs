//! Constant arithmetic on addresses, and on the distances that are added to them.

use gfxpatch_isa::{File, Operand, Slot, Value};
use gfxpatch_targets::machine::{Role, WORD};

use super::content::Content;
use super::execute::Decoded;
use super::state::{Location, State};
use super::values::{Address, Class, Constant, Distance, Immediate, Origin, Sum};
use super::walk::{Precision, Walk};
use crate::ir::{Kind, Part};

/// An address that goes through more additions, as in a loop, is no longer followed exactly.
const MOST_SUMS: usize = 6;
/// The same for a constant, and how many values one register may have.
const DEEPEST_CONSTANT: u8 = 3;
const MOST_CONSTANTS: usize = 16;

/// An instruction that adds a constant to an address, or to one half of it.
struct Addition {
    address: u64,
    result: Operand,
    base: Operand,
    /// What each dword of the other source may be.
    constants: Vec<Vec<Constant>>,
    subtracts: bool,
}

impl Walk<'_> {
    /// Fails, with the state as it was, if the instruction cannot be followed.
    pub fn arithmetic(&mut self, decoded: &Decoded, state: &mut State) -> Option<()> {
        let role = decoded.role?;
        if let Some(addition) = self.addition(decoded, state) {
            return match role {
                Role::AddsLow | Role::SubtractsLow => self.add_low(addition, state),
                Role::AddsHigh | Role::SubtractsHigh => self.add_high(addition, state),
                _ => self.add_whole(addition, addend(decoded), state),
            };
        }
        match (role, &decoded.operands[..]) {
            (Role::ExtendsAddress, [result, source]) => {
                let mut contents = self.read(source, state).pop()?;
                for content in contents.iter_mut().filter(|it| !matches!(it, Content::High(_))) {
                    *content = self.blur(*content).unwrap_or(self.computed());
                }
                self.write(result, vec![contents], state)
            }
            _ if !self.follows_everything() => None,
            (Role::Adds | Role::Subtracts, [result, first, ..]) if is_scalar(first) => {
                let sum = shifted(&self.read(first, state).concat(), addend(decoded)?)?;
                self.values.mixed.insert(decoded.address);
                self.write(result, vec![sum; 2], state)
            }
            (Role::TakesMagnitude, [result, source]) => {
                let mut constants = self.constants_in(source, state)?;
                for constant in &mut constants {
                    let is_negative = !self.compare(*constant, 0);
                    constant.value = (constant.value as i32).unsigned_abs();
                    constant.is_negated ^= is_negative;
                }
                self.write_constants(result, &constants, state)
            }
            (Role::IsAtLeast | Role::IsLess, [source, bound]) => {
                let (constants, bound) =
                    (self.constants_in(source, state)?, bound.value.integer()?);
                let test = |constant| {
                    let is_at_least = self.compare(constant, bound as i32);
                    Content::Condition(is_at_least == (role == Role::IsAtLeast))
                };
                let results = constants.into_iter().map(test).collect();
                state.set(Location::SCC, results);
                Some(())
            }
            _ => self.fold(decoded, state),
        }
    }

    /// Whether an instruction that can tag an address does just that to a function's.
    pub fn tags_function(&mut self, operands: &[Operand], state: &State) -> bool {
        let sources = operands.iter().skip(1);
        let sources = Vec::from_iter(sources.map(|it| self.read(it, state).concat()));
        let is_tag = |value: i64| (-(WORD as i64)..WORD as i64).contains(&value);
        let are_tags = |all: Vec<Constant>| all.iter().all(|it| is_tag((it.value as i32).into()));
        sources.iter().flatten().any(|&it| self.values.is_function(it))
            && (operands.iter().any(|it| it.value.integer().is_some_and(is_tag))
                || self.require(Precision::Everything)
                    && sources.iter().filter_map(|it| self.constants(it)).any(are_tags))
    }

    /// Arithmetic on two constants.
    fn fold(&mut self, decoded: &Decoded, state: &mut State) -> Option<()> {
        let (address, role) = (decoded.address, decoded.role?);
        let [result, first, second] = &decoded.operands[..] else { return None };
        let operation = match role {
            Role::AddsLow | Role::AddsOffsets => u32::wrapping_add,
            Role::SubtractsLow => u32::wrapping_sub,
            Role::Multiplies => u32::wrapping_mul,
            Role::ShiftsLeft => u32::wrapping_shl,
            _ => return None,
        };
        let mut read = |operand, index| {
            let contents = self.read_at(operand, Some((address, index)), state);
            self.constants(&contents[0])
        };
        let (firsts, seconds, mut results) = (read(first, 1)?, read(second, 2)?, Vec::new());
        for (a, b) in firsts.iter().flat_map(|a| seconds.iter().map(move |b| (*a, *b))) {
            // Kernel generators write a distance as a label plus a number.
            let bias = second.value.integer().filter(|_| first.value.integer().is_some());
            let bias = bias.filter(|_| matches!(role, Role::AddsOffsets | Role::AddsLow));
            let written = bias.map(|bias| Immediate { address, slot: Slot::Operand(1), bias });
            if written.is_none() {
                [a, b].into_iter().for_each(|constant| self.values.fix(constant));
            }
            let depth = 1 + a.depth.max(b.depth);
            (depth <= DEEPEST_CONSTANT && results.len() < MOST_CONSTANTS).then_some(())?;
            results.push(Constant { depth, ..Constant::new(operation(a.value, b.value), written) });
        }
        self.values.mixed.insert(address);
        self.write_constants(result, &results, state)
    }

    fn constants_in(&self, operand: &Operand, state: &State) -> Option<Vec<Constant>> {
        self.constants(self.read(operand, state).last()?)
    }

    /// Fails if the dword may be anything else.
    fn constants(&self, contents: &[Content]) -> Option<Vec<Constant>> {
        let constant = |content: &Content| match *content {
            Content::Constant(id) => Some(self.values.constants[id]),
            _ => None,
        };
        contents.iter().map(constant).collect()
    }

    fn write_constants(&mut self, to: &Operand, all: &[Constant], state: &mut State) -> Option<()> {
        let ids = all.iter().map(|&constant| self.values.constants.add(constant));
        let contents = ids.map(Content::Constant).collect();
        self.write(to, vec![contents], state)?;
        state.set(Location::SCC, Vec::new());
        Some(())
    }

    /// Whether a constant is at least `bound`. A new value for it must give the same answer.
    fn compare(&mut self, constant: Constant, bound: i32) -> bool {
        let (is_at_least, bound) = (constant.value as i32 >= bound, i64::from(bound));
        match constant.written.filter(|_| !constant.is_half && !constant.is_negated) {
            Some(Immediate { address, .. }) => {
                let all = i32::MIN.into()..=i32::MAX.into();
                let range = self.values.bounds.entry(address).or_insert(all);
                *range = match is_at_least {
                    true => bound.max(*range.start())..=*range.end(),
                    false => *range.start()..=(bound - 1).min(*range.end()),
                };
            }
            None => self.values.fix(constant),
        }
        is_at_least
    }

    /// Fails unless it is a sum of which one source holds an address, and the other only constants.
    fn addition(&mut self, decoded: &Decoded, state: &State) -> Option<Addition> {
        let (address, operands) = (decoded.address, &decoded.operands);
        let subtracts = subtracts(decoded.role.filter(|role| role.is_sum())?);
        let mut sources = 1..operands.len().min(if subtracts { 2 } else { 3 });
        let (base, contents) = sources.find_map(|index| {
            let contents = self.read(&operands[index], state).concat();
            let is_address = |content: &_| matches!(content, Content::Low(_) | Content::High(_));
            contents.iter().any(is_address).then_some((index, contents))
        })?;
        let mut other = *operands.get(3 - base)?;
        // The 64-bit additions take a 32-bit literal as unsigned.
        if let Value::Literal(value) = other.value {
            other.value = Value::Literal64(value.into());
        }
        let dwords = self.read_at(&other, Some((address, 3 - base)), state);
        let constants: Option<Vec<_>> = dwords.iter().map(|it| self.constants(it)).collect();
        let mut classes = contents.iter().filter_map(|&content| self.values.class_in(content));
        if constants.is_none() && classes.any(|class| class != Class::Data) {
            self.require(Precision::Everything);
        }
        let constants = constants?;
        if contents.len() > constants.len() {
            constants.iter().flatten().for_each(|&constant| self.values.fix(constant));
        }
        Some(Addition { address, result: operands[0], base: operands[base], constants, subtracts })
    }

    /// What becomes of the other things that the source may hold. If it has any, the constants of
    /// this addition serve more than one address.
    fn blur_others(&mut self, address: u64, others: &[Content], sums: usize) -> Vec<Content> {
        if !others.is_empty() || sums > 1 {
            self.require(Precision::AllPaths);
            self.values.mixed.insert(address);
        }
        let mut blurred = Vec::from_iter(others.iter().filter_map(|&it| self.blur(it)));
        let is_plain = |other: &Content| {
            use Content::{Adjusted, Returned, Shifted, Unknown};
            matches!(other, Unknown | Returned | Shifted(_) | Adjusted)
        };
        blurred.extend(match others {
            [] => None,
            _ if others.iter().all(|&other| other == Content::Returned) => Some(Content::Returned),
            _ if others.iter().all(is_plain) => Some(Content::Adjusted),
            _ => Some(self.computed()),
        });
        blurred
    }

    /// `by` is the [`addend`], if it has one.
    fn add_whole(&mut self, addition: Addition, by: Option<i32>, state: &mut State) -> Option<()> {
        let Addition { address, result, base, constants, subtracts } = addition;
        let [lows, highs] = &constants[..] else { return None };
        let (addresses, others) = self.addresses_in(&base, state);
        let blurred = self.blur_others(address, &others, addresses.len());
        let mut dwords = vec![by.and_then(|by| shifted(&others, by)).unwrap_or(blurred); 2];
        // The halves of one operand belong together. Others may come in any pairing.
        let pairs = lows.iter().flat_map(|low| highs.iter().map(move |high| (*low, *high)));
        let pairs = pairs.filter(|(low, high)| {
            let has_own = |it: &Constant| it.is_half && it.written == low.written;
            !low.is_half || !highs.iter().any(has_own) || has_own(high)
        });
        for (low, high) in pairs {
            for &from in &addresses {
                let halves = self.sum(Sum { address, from, low, subtracts }, high, address);
                dwords.iter_mut().zip(halves).for_each(|(dword, half)| dword.push(half));
            }
        }
        self.write(&result, dwords, state)
    }

    fn add_low(&mut self, addition: Addition, state: &mut State) -> Option<()> {
        let Addition { address, result, base, mut constants, subtracts } = addition;
        let (lows, contents) = (constants.pop()?, self.read(&base, state).pop()?);
        let (halves, others): (Vec<_>, Vec<_>) =
            contents.into_iter().partition(|content| matches!(content, Content::Low(_)));
        let mut sums = self.blur_others(address, &others, halves.len());
        let mut carries = Vec::from_iter(others.first().map(|_| Content::Returned));
        for from in Vec::from_iter(halves.iter().filter_map(|&half| self.values.address_in(half))) {
            for &low in &lows {
                let sum = self.values.sums.add(Sum { address, from, low, subtracts });
                sums.push(Content::PartialSum(sum));
                carries.push(Content::Carry(sum));
            }
        }
        self.write(&result, vec![sums], state)?;
        state.set(Location::SCC, carries);
        Some(())
    }

    fn add_high(&mut self, addition: Addition, state: &mut State) -> Option<()> {
        let Addition { address, result, base, mut constants, subtracts } = addition;
        let (highs, mut others) = (constants.pop()?, self.read(&base, state).pop()?);
        let (mut contents, mut completed, mut unmatched) = (Vec::new(), Vec::new(), Vec::new());
        for carry in state.get(Location::SCC) {
            match carry {
                Content::Carry(id)
                    if self.values.sums[id].subtracts == subtracts
                        && others.contains(&Content::High(self.values.sums[id].from)) =>
                {
                    for &high in &highs {
                        let [low, high] = self.sum(self.values.sums[id], high, address);
                        completed.push((id, low));
                        contents.push(high);
                    }
                }
                other => unmatched.push(other),
            }
        }
        let count = others.len();
        others.retain(|&other| {
            !completed.iter().any(|it| other == Content::High(self.values.sums[it.0].from))
        });
        others.append(&mut unmatched);
        contents.extend(self.blur_others(address, &others, count));
        self.write(&result, vec![contents], state)?;
        state.set(Location::SCC, Vec::new());
        let is_completed =
            |content| completed.iter().any(|it| content == Content::PartialSum(it.0));
        let partial =
            Vec::from_iter(state.entries().iter().filter(|it| is_completed(it.1)).copied());
        for (location, _) in partial {
            let old = state.get(location);
            let lows = completed.iter().filter(|it| old.contains(&Content::PartialSum(it.0)));
            let kept = old.iter().copied().filter(|&content| !is_completed(content));
            state.set(location, kept.chain(lows.map(|it| it.1)).collect());
        }
        Some(())
    }

    /// The halves of an address plus a constant, of which the instruction at `last` adds the rest.
    fn sum(&mut self, sum: Sum, high: Constant, last: u64) -> [Content; 2] {
        let Sum { from, low, subtracts, .. } = sum;
        let base = self.values.addresses[from];
        let is_first = matches!(base.origin, Origin::Pc(_));
        let distance = is_first.then(|| distance(sum, high, last)).flatten();
        if distance.is_none() {
            [low, high].into_iter().for_each(|constant| self.values.fix(constant));
        } else if distance.is_some_and(|it| it.high.is_none()) && !low.is_half {
            self.values.fix(high);
        }
        let constant = u64::from(high.value) << 32 | u64::from(low.value);
        let value =
            base.value.wrapping_add(if subtracts { constant.wrapping_neg() } else { constant });
        let lineage = Vec::from_iter(self.values.lineage(from));
        if let Some(same) = lineage.iter().position(|&id| self.values.addresses[id].value == value)
        {
            // The constants on the way back to an earlier address must go on cancelling each other.
            let undone =
                lineage[..same].iter().filter_map(|&id| self.values.addresses[id].distance);
            let undone = Vec::from_iter(undone.chain(distance).flat_map(|it| it.sums));
            self.values.mixed.extend(undone);
            return [Content::Low(lineage[same]), Content::High(lineage[same])];
        } else if lineage.len() > MOST_SUMS {
            return [self.blur(Content::Low(from)).unwrap_or(self.computed()); 2];
        }
        let class = match self.values.root(from) {
            Origin::Caller(_) => Class::Function,
            _ => self.class_of(value),
        };
        let id = self.values.addresses.add(Address {
            value,
            origin: Origin::Sum(from),
            class,
            distance,
        });
        [Content::Low(id), Content::High(id)]
    }

    pub fn class_of(&self, address: u64) -> Class {
        match self.function_at(address) {
            Some(it) if it.start == address && it.kind <= Kind::Device => Class::Function,
            Some(_) => Class::Label,
            None => Class::Data,
        }
    }
}

fn subtracts(role: Role) -> bool {
    matches!(role, Role::Subtracts | Role::SubtractsLow | Role::SubtractsHigh)
}

/// What a sum adds to its first source, if the second is a constant in the instruction.
fn addend(sum: &Decoded) -> Option<i32> {
    let by = i32::try_from(sum.operands.get(2)?.value.integer()?).ok()?;
    if subtracts(sum.role?) { by.checked_neg() } else { Some(by) }
}

fn is_scalar(operand: &Operand) -> bool {
    matches!(operand.value, Value::Register(register) if register.file == File::Scalar)
}

/// What becomes of unknown values when a constant is added. `None` if some are of another kind.
fn shifted(contents: &[Content], by: i32) -> Option<Vec<Content>> {
    let shift = |content: &Content| match *content {
        Content::Unknown => Some(Content::Shifted(by)),
        Content::Shifted(earlier) if earlier.checked_add(by) == Some(0) => Some(Content::Unknown),
        Content::Returned => Some(Content::Returned),
        _ => None,
    };
    contents.iter().map(shift).collect()
}

/// The operands in which layout can put another distance, if the arithmetic has such a form.
fn distance(sum: Sum, high: Constant, last: u64) -> Option<Distance> {
    let Sum { address, low, subtracts, .. } = sum;
    let (written, is_whole) = (low.written?, low.is_half && high.written == low.written);
    let is_short = high.value == 0 && low.value as i32 > 0;
    let (part, high) = match (subtracts, low.is_negated) {
        _ if high.is_negated || !is_whole && (low.is_half || high.is_half) => return None,
        (false, false) if is_whole => (Part::Whole, None),
        (false, false) => (Part::Low, Some(high.written.filter(|it| it.bias == 0)?)),
        (true, false) if is_short && written.bias == 0 => (Part::Negated, None),
        (true, true) if is_short && !is_whole => (Part::Low, None),
        _ => return None,
    };
    Some(Distance { low: (written, part), high, is_negative: subtracts, sums: [address, last] })
}
