//! What one instruction does to the values, and what it uses them for.

use std::cmp::Ordering;
use std::ops::Range;

use gfxpatch_isa::table::Code;
use gfxpatch_isa::{Access, File, Instruction, Operand, Slot, Value};

use super::state::{ACTIVE, Place, State, tuple};
use super::value::{Atom, Known, MOST, Pair, Values, Wide, values, wide};
use crate::image::Symbol;
use crate::{Case, Role, WORD};

/// A value that the program depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// So many bytes are loaded from an address.
    Load(Pair, u16),
    /// It is compared, so it must keep its meaning, but no jump can come of it.
    Compare(Known),
    /// It is stored or passed on.
    Escape(Known),
    /// So is something that was computed from it, or that is loaded from.
    Indexed(Known),
}

impl Use {
    pub fn of(atom: Atom) -> Option<Self> {
        let known = atom.sensitive()?;
        Some(if let Atom::Derived(_) = atom { Self::Indexed(known) } else { Self::Escape(known) })
    }
}

/// An instruction of the old code, and its twin. They differ in a constant at most.
pub struct Step<'s> {
    pub case: &'s Case<'s>,
    pub old: &'s Instruction,
    pub new: &'s Instruction,
    /// The address after it.
    pub next: Pair,
    /// Whether to remember the constants that are the same in both programs.
    pub keeps_numbers: bool,
    /// Whether this is the second try, which follows all the arithmetic that it can.
    pub is_thorough: bool,
    pub state: &'s mut State,
    pub uses: &'s mut Vec<Use>,
}

impl Case<'_> {
    /// Merges the addresses that no rewrite can have harmed.
    pub fn simplified(&self, known: Known) -> Known {
        match known {
            Known::Address(at) if !at.differs() && !self.old.is_text(at.old) => Known::DATA,
            other => other,
        }
    }

    /// What is computed from a function's address and then stored or passed on may be a hash or a tagged
    /// pointer. In a large section, or without a symbol, it is taken to lead to nothing inside the function.
    pub fn handed_on(&self, used: Use) -> Use {
        const LARGE: usize = 1 << 16;
        let Use::Indexed(base @ Known::Address(Pair { old, .. })) = used else { return used };
        let is_large = self.old.locate(old).is_some_and(|it| self.old.texts[it.0].1.len() > LARGE);
        if is_large && self.old.starts_function(old) || self.has_lost_symbol(old) {
            Use::Escape(base)
        } else {
            used
        }
    }

    /// Whether words without a symbol start here as a compiled function does.
    fn has_lost_symbol(&self, address: u64) -> bool {
        let first = self.decode(&self.old, address, self.processor.isa.waves[0]);
        let function = self.old.function_at(address);
        function.is_some_and(|it| self.old.functions[it].symbol == Symbol::None)
            && first.is_some_and(|first| self.role(&first) == Some(Role::WaitsForCaller))
    }
}

impl Step<'_> {
    /// Does all but the change in control flow.
    pub fn run(&mut self, role: Option<Role>) {
        self.state.banks = self.state.banks.after(role);
        match role {
            Some(Role::ReadsPc) => self.write_wide(vec![Wide::Exact(Known::Address(self.next))]),
            Some(Role::PrefetchesCode) => {}
            Some(_) if self.is_idle() => self.other(),
            Some(Role::Adds { negates, .. }) if self.old.operand_dwords(0) == 2 => {
                self.add_wide(negates)
            }
            Some(Role::Adds { negates, reads_carry, writes_carry }) => {
                self.add(negates, reads_carry, writes_carry)
            }
            Some(Role::TakesMagnitude) => self.fold(1, |number, _| (number as i32).unsigned_abs()),
            Some(Role::Multiplies) => self.fold(2, u32::wrapping_mul),
            Some(Role::ShiftsLeft) => self.fold(2, u32::wrapping_shl),
            Some(Role::Compares(results)) => self.compare(results),
            Some(Role::Loads) => self.load(),
            Some(Role::ExtendsAddress) => {
                let is_kept = |atom| matches!(atom, Atom::High(Known::Address(_)) | Atom::Unknown);
                let source = self.read(1, 0);
                let results = source.iter().map(|&it| if is_kept(it) { it } else { self.blur(it) });
                self.write(0, values(results));
            }
            Some(Role::Copies) => self.copy(),
            Some(Role::WritesLane) => self.write_lane(),
            Some(Role::ReadsLane) => self.read_lane(),
            _ => self.other(),
        }
        if self.is_thorough {
            self.old.for_each_scalar(|register, access| {
                let is_exec =
                    register.file == File::Scalar && tuple(register).end > self.case.processor.exec;
                if is_exec && access != Access::Read {
                    self.state.forget_active_lanes();
                }
            });
        }
    }

    /// Whether only constants that need not be remembered are at stake.
    fn is_idle(&self) -> bool {
        let mut reads_listed = false;
        if !self.keeps_numbers {
            self.old.for_each_register(|register, access, slot| {
                let places = Place::range(register, slot, self.state.banks);
                reads_listed |=
                    access != Access::Write && self.state.within(&places).next().is_some();
            });
        }
        !self.keeps_numbers && !reads_listed && self.old == self.new
    }

    /// The place of one dword of an operand.
    fn place(&self, index: u8, dword: u16) -> Option<Place> {
        let Operand { value: Value::Register(register), bank, .. } = self.old.operand(index)?
        else {
            return None;
        };
        let codes = self.case.processor.isa.registers.codes;
        match Place::range(register, bank, self.state.banks).start {
            Place::Scalar(code) if codes[usize::from(code as u8)] == Code::Null => None,
            Place::Scalar(code) => Some(Place::Scalar(code + dword)),
            Place::Vector(number, _) => Some(Place::Vector(number + dword, None)),
            Place::Condition => None,
        }
    }

    fn read(&self, index: u8, dword: u16) -> Values {
        let constant = |of: &Instruction| match of.get(Slot::Operand(index)) {
            Value::Register(_) => Some(0),
            other => other.integer().map(|value| value as u64),
        };
        match (self.place(index, dword), constant(self.old).zip(constant(self.new))) {
            (Some(whole @ Place::Vector(number, _)), _) => {
                let active = self.state.get(Place::Vector(number, ACTIVE));
                if !active.contains(&Atom::Unknown) && self.keeps_to_active_lanes() {
                    return active;
                }
                let lanes = self.state.within(&(whole..Place::Vector(number + 1, None)));
                values(self.state.get(whole).iter().copied().chain(lanes))
            }
            (Some(place), _) => self.state.get(place),
            (None, Some((old, new))) => {
                let halves = Wide::Exact(Known::Number(Pair { old, new })).halves();
                [halves[usize::from(dword % 2)]].into()
            }
            (None, None) => [Atom::Unknown].into(),
        }
    }

    /// Whether its result comes from nothing but whole dwords of the active lanes.
    fn keeps_to_active_lanes(&self) -> bool {
        let is_plain =
            |slot| matches!(slot, Slot::Operand(_)) || self.old.get(slot).integer() == Some(0);
        self.is_thorough
            && matches!(self.case.role(self.old), Some(Role::Copies | Role::Adds { .. }))
            && self.old.slots().all(is_plain)
    }

    pub fn read_wide(&self, index: u8) -> Vec<Wide> {
        wide(&self.read(index, 0), &self.read(index, 1))
    }

    /// Writes one dword of the first operand. A whole VGPR keeps only what a rewrite may change.
    fn write(&mut self, dword: u16, atoms: Values) {
        match self.place(0, dword) {
            Some(whole @ Place::Vector(number, _)) => {
                self.state.forget(&(whole..Place::Vector(number + 1, None)), false);
                let kept = atoms.iter().copied().filter(|atom| atom.sensitive().is_some());
                self.state.set(whole, values(kept.chain([Atom::Unknown])));
                if self.keeps_to_active_lanes() {
                    self.state.set(Place::Vector(number, ACTIVE), atoms);
                }
            }
            Some(place) => self.state.set(place, atoms),
            None => {}
        }
    }

    pub fn write_wide(&mut self, all: Vec<Wide>) {
        for dword in 0..2 {
            self.write(dword, values(all.iter().map(|wide| wide.halves()[usize::from(dword)])));
        }
    }

    /// What is left of a value after arithmetic that is not followed.
    fn blur(&self, atom: Atom) -> Atom {
        atom.sensitive().map_or(Atom::Computed, |it| Atom::Derived(self.case.simplified(it)))
    }

    /// Arithmetic is followed on small sets. On plain numbers alone it must have one result in
    /// the first try, or each loop counter would go round [`MOST`] times.
    fn follows(&self, sets: &[&[Atom]]) -> bool {
        let are_plain = sets.iter().all(|set| set.iter().all(|atom| atom.sensitive().is_none()));
        sets.iter().all(|set| set.len() <= if are_plain && !self.is_thorough { 1 } else { MOST })
    }

    fn add_wide(&mut self, negates: bool) {
        let [a, b] = [1, 2].map(|index| self.read_wide(index));
        let follows = self.follows(&[&self.read(1, 0), &self.read(2, 0)]);
        let combine = if negates { u64::wrapping_sub } else { u64::wrapping_add };
        let mut sums = Vec::new();
        let is_small = a.len().max(b.len()) <= MOST;
        for (&a, &b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))).filter(|_| is_small) {
            use Known::{Address, Number};
            let sum = match (a, b) {
                (Wide::Exact(a), Wide::Exact(b)) if follows => {
                    let sum = a.pair().zip(b.pair(), combine);
                    match (a, b, negates) {
                        (Number(_), Number(_), _) | (Address(_), Address(_), true) => {
                            Some(Number(sum))
                        }
                        (Address(_), Number(_), _) | (Number(_), Address(_), false) => {
                            Some(Address(sum))
                        }
                        _ => None,
                    }
                }
                _ => None,
            };
            let shifted = match b {
                Wide::Exact(Number(by)) if follows && self.is_thorough && !by.differs() => {
                    a.shifted(combine(0, by.old))
                }
                _ => None,
            };
            match sum.map(Wide::Exact).or(shifted) {
                Some(sum) => sums.push(sum.halves()),
                None => sums.extend([a, b].map(|it| [self.blur(it.halves()[1]); 2])),
            }
        }
        let rest = a.iter().chain(&b).filter(|_| !is_small);
        sums.extend(rest.map(|it| [self.blur(it.halves()[1]); 2]));
        for dword in 0..2 {
            self.write(dword, values(sums.iter().map(|sum| sum[usize::from(dword)])));
        }
    }

    fn add(&mut self, negates: bool, reads_carry: bool, writes_carry: bool) {
        let (a, b) = (self.read(1, 0), self.read(2, 0));
        let none = || [Atom::number(Pair::same(0))].into();
        let carries = if reads_carry { self.state.get(Place::Condition) } else { none() };
        self.uses.extend(
            carries.iter().copied().filter(|it| matches!(it, Atom::Derived(_))).filter_map(Use::of),
        );
        let signed = |pair: Pair| if negates { pair.map(u64::wrapping_neg) } else { pair };
        let (mut sums, mut carries_out) = (Vec::new(), Vec::new());
        if !self.follows(&[&a, &b, &carries]) {
            self.write(0, values(a.iter().chain(&*b).map(|&atom| self.blur(atom))));
            return self.state.set(Place::Condition, [Atom::Unknown].into());
        }
        for (&a, &b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))) {
            let (a, b) = if a.as_number().is_some() && !negates { (b, a) } else { (a, b) };
            let before = sums.len();
            for &carry in carries.iter() {
                let Some(addend) = b.as_number().map(signed) else { continue };
                match (a, a.as_number().zip(carry.as_number()), carry) {
                    (_, Some((a, carry)), _) => {
                        let sum = a.zip(addend, u64::wrapping_add);
                        let sum = sum.zip(signed(carry), u64::wrapping_add);
                        sums.push(Atom::number(sum));
                        carries_out.push(Atom::number(sum.map(|sum| (sum >> 32 != 0).into())));
                    }
                    (Atom::Low(Known::Address(low)), ..) if !reads_carry => {
                        let sum = low.zip(addend, u64::wrapping_add).low();
                        sums.push(Atom::Low(Known::Address(sum)));
                        carries_out.push(Atom::Carry { low, addend });
                    }
                    (Atom::High(Known::Address(at)), _, Atom::Carry { low, addend: lower })
                        if at.low() == low =>
                    {
                        let by = addend.zip(lower, |high, low| (high << 32).wrapping_add(low));
                        sums.push(Atom::High(Known::Address(at.zip(by, u64::wrapping_add))));
                        carries_out.push(Atom::Unknown);
                    }
                    _ => {}
                }
            }
            let is_open = carries.iter().any(|it| matches!(it, Atom::Unknown | Atom::Computed));
            if sums.len() == before || is_open {
                sums.extend([a, b].map(|atom| self.blur(atom)));
                carries_out.push(Atom::Unknown);
            }
        }
        self.write(0, values(sums));
        carries_out.retain(|_| writes_carry);
        self.state.set(Place::Condition, values(carries_out));
    }

    /// Arithmetic that is followed only on numbers. `second` is the index of the last source.
    fn fold(&mut self, second: u8, result: fn(u32, u32) -> u32) {
        let sets = [self.read(1, 0), self.read(second, 0)];
        let (Some(a), Some(b)) = (self.numbers(1), self.numbers(second)) else {
            return self.other();
        };
        let follows = self.follows(&[&sets[0], &sets[1]]);
        self.other();
        if follows {
            let result = |a, b| result(a as u32, b as u32).into();
            let all = a.iter().flat_map(|a| b.iter().map(|&b| Atom::number(a.zip(b, result))));
            self.write(0, values(all));
        }
    }

    /// What an operand may hold, if that is nothing but numbers.
    fn numbers(&self, index: u8) -> Option<Vec<Pair>> {
        self.read(index, 0).iter().map(|atom| atom.as_number()).collect()
    }

    fn compare(&mut self, results: [bool; 3]) {
        let (Some(a), Some(b)) = (self.numbers(0), self.numbers(1)) else { return self.other() };
        let result = |a: u64, b: u64| {
            let order = (a as i32).cmp(&(b as i32));
            u64::from(results[(order as i8 - Ordering::Less as i8) as usize])
        };
        let all = a.iter().flat_map(|a| b.iter().map(|&b| Atom::number(a.zip(b, result))));
        self.state.set(Place::Condition, values(all));
    }

    fn copy(&mut self) {
        let dwords = self.old.operand_dwords(0);
        if let (Some(Place::Vector(to, _)), Some(Place::Vector(from, _)), None) =
            (self.place(0, 0), self.place(1, 0), self.old.operand(2))
        {
            self.state.copy_vectors(from, to, dwords.into());
            if !self.keeps_to_active_lanes() {
                self.state.forget_active_lanes();
            }
            return;
        }
        let sources = (1..).zip(self.old.operands().skip(1)).filter(|it| it.1.dwords == dwords);
        // An SGPR after two sources of a vector instruction is the mask that selects between them.
        let sources = Vec::from_iter(sources.map(|it| it.0).take(2));
        if sources.len() > 1 {
            self.uses.extend(self.state.get(Place::Condition).iter().copied().filter_map(Use::of));
        }
        let copy = |dword| values(sources.iter().flat_map(|&it| self.read(it, dword).to_vec()));
        let copies = Vec::from_iter((0..dwords.into()).map(copy));
        (0..).zip(copies).for_each(|(dword, atoms)| self.write(dword, atoms));
    }

    fn lane(&self) -> Option<u8> {
        let [only] = *self.read(2, 0) else { return None };
        let lane = only.as_number().filter(|lane| !lane.differs())?;
        Some(lane.old as u8 % self.state.wave.lanes())
    }

    fn write_lane(&mut self) {
        let Some(whole @ Place::Vector(number, _)) = self.place(0, 0) else { return self.other() };
        let atoms = self.read(1, 0);
        self.state.set(Place::Vector(number, ACTIVE), values([]));
        match self.lane() {
            lane @ Some(_) => self.state.set(Place::Vector(number, lane), atoms),
            None => self.state.set(whole, values([atoms, self.state.get(whole)].concat())),
        }
    }

    fn read_lane(&mut self) {
        let atoms = match (self.place(1, 0), self.lane()) {
            (Some(whole @ Place::Vector(number, _)), lane @ Some(_)) => {
                let in_any = self.state.get(whole);
                let in_any = in_any.iter().copied().filter(|&atom| atom != Atom::Unknown);
                values(self.state.get(Place::Vector(number, lane)).iter().copied().chain(in_any))
            }
            _ => self.read(1, 0),
        };
        self.write(0, atoms);
    }

    /// Whether it shifts a source to the right, or changes only the bits below a dword's.
    fn splits_or_tags(&self) -> bool {
        let is_tag = |number: &Pair| (-4..4).contains(&(number.old as i32)) && !number.differs();
        let holds_tag = |index| self.numbers(index).is_some_and(|all| all.iter().all(is_tag));
        match self.case.role(self.old) {
            Some(Role::TagsAddress) => holds_tag(1) || holds_tag(2),
            role => role == Some(Role::SplitsAddress),
        }
    }

    /// Any other instruction. Its results are derived from its sources, unless they are loaded.
    fn other(&mut self) {
        let (is_memory, is_dual) = (self.old.accesses_memory(), self.old.second_opcode().is_some());
        let base = is_memory.then(|| self.access()).flatten();
        // Each half of a dual instruction starts with its result, and has its own sources.
        let (mut sources, mut results, mut names_vector) = (Vec::new(), 0, false);
        let mut sets_condition = false;
        self.old.for_each_register(|register, access, slot| {
            let places = Place::range(register, slot, self.state.banks);
            results += usize::from(access != Access::Read && register.file != File::Condition);
            sets_condition |= register.file == File::Condition && access != Access::Read;
            names_vector |= register.file == File::Vector;
            if access != Access::Write && base.as_ref().is_none_or(|base| base.0 != places) {
                let read = self.state.within(&places).filter(|atom| atom.sensitive().is_some());
                sources.extend(read.map(|atom| (if is_dual { results } else { 0 }, atom)));
            }
        });
        self.uses.extend(base.into_iter().flat_map(|base| base.1));
        let (compares, mut outcome) = (sets_condition && !is_memory, Vec::new());
        sources.retain_mut(|(_, atom)| {
            // Compilers compare function pointers in VGPRs, and move them with dual instructions.
            let is_pointer = matches!(Use::of(*atom), Some(Use::Escape(Known::Address(at)))
                if (names_vector || self.splits_or_tags())
                    && (self.case.old.starts_function(at.old) || self.case.has_lost_symbol(at.old)));
            let has_result = !is_memory && results > 0;
            let used = Use::of(*atom).filter(|_| is_pointer || !has_result);
            match used {
                // A number that has changed does harm only if something reads the outcome.
                Some(Use::Escape(known @ Known::Number(_))) if compares => {
                    outcome.push(Atom::Derived(known))
                }
                Some(Use::Escape(known)) if compares => self.uses.push(Use::Compare(known)),
                Some(used) if is_memory && results == 0 => {
                    self.uses.push(self.case.handed_on(used))
                }
                other => self.uses.extend(other),
            }
            if is_pointer {
                *atom = Atom::Derived(Known::DATA);
            }
            has_result && !(is_pointer && is_dual)
        });
        let mut half = 0;
        self.old.for_each_register(|register, access, slot| {
            if access == Access::Read {
                return;
            }
            let places = Place::range(register, slot, self.state.banks);
            self.state.forget(&places, !is_memory);
            half += usize::from(is_dual);
            if sources.is_empty() {
                return;
            }
            let own = sources.iter().filter(|source| source.0 == half);
            let derived = values(own.map(|source| self.blur(source.1)));
            for dword in 0..register.count.into() {
                match places.start {
                    Place::Scalar(code) => {
                        self.state.set(Place::Scalar(code + dword), derived.clone())
                    }
                    Place::Vector(number, _) => {
                        self.state.set(Place::Vector(number + dword, None), derived.clone())
                    }
                    Place::Condition => {}
                }
            }
        });
        if !outcome.is_empty() {
            self.state.set(Place::Condition, values(outcome));
        }
    }

    /// A scalar load. From a known place that nothing can write, it gives a known value.
    fn load(&mut self) {
        let is_exact = |base: &Wide| matches!(base, Wide::Exact(Known::Address(_)));
        let has_others = !self.read_wide(1).iter().all(is_exact);
        let loads = self.access().map_or(Vec::new(), |access| access.1);
        let exact = |used: &Use| if let Use::Load(at, _) = *used { Some(at) } else { None };
        let all = Vec::from_iter(loads.iter().filter_map(exact));
        self.other();
        if all.is_empty() || !self.keeps_numbers {
            return;
        }
        let case = self.case;
        for dword in 0..self.old.operand_dwords(0).into() {
            let stored = |at: &Pair| {
                let at = at.map(|at| at.wrapping_add(u64::from(dword) * WORD));
                let both = case.old.constant(at.old).zip(case.new.constant(at.new));
                let pointer = [0, 1].into_iter().find_map(|half| {
                    let at = at.map(|at| at.wrapping_sub(half * WORD));
                    let (old, new) =
                        case.old.constant_pointer(at.old).zip(case.new.constant_pointer(at.new))?;
                    Some(Wide::Exact(Known::Address(Pair { old, new })).halves()[half as usize])
                });
                both.map(|(old, new)| Atom::number(Pair { old, new }))
                    .or(pointer)
                    .unwrap_or(Atom::Unknown)
            };
            let others = has_others.then_some(Atom::Unknown);
            self.write(dword, values(all.iter().map(stored).chain(others)));
        }
    }

    /// The SGPR pair from which a memory instruction takes its address, and what it does there.
    fn access(&self) -> Option<(Range<Place>, Vec<Use>)> {
        if self.state.held.is_empty() {
            return None;
        }
        let (mut base, mut offset, mut size) = (None, Some(vec![offset(self.old) as u64]), 0);
        for (index, operand) in (0..).zip(self.old.operands()) {
            match (self.place(index, 0), operand.access, operand.dwords) {
                (None, ..) => {}
                (_, Access::Write, dwords) => size += u16::from(dwords) * WORD as u16,
                (Some(Place::Scalar(code)), _, 2) if base.is_none() => base = Some((index, code)),
                (Some(Place::Scalar(_)), _, 1) if !is_scaled(self.old) => {
                    let numbers =
                        self.numbers(index).filter(|all| !all.iter().any(|it| it.differs()));
                    offset = offset.zip(numbers).map(|(sums, more)| {
                        sums.iter()
                            .flat_map(|sum| more.iter().map(|it| sum.wrapping_add(it.old)))
                            .collect()
                    });
                }
                _ => offset = None,
            }
        }
        let (index, code) = base?;
        let places = Place::Scalar(code)..Place::Scalar(code + 2);
        self.state.within(&places).find_map(Atom::sensitive)?;
        let mut uses = Vec::new();
        for base in self.read_wide(index) {
            match (base, &offset) {
                (Wide::Exact(Known::Address(at)), Some(offsets)) => {
                    uses.extend(
                        offsets.iter().map(|&by| Use::Load(at.map(|at| at.wrapping_add(by)), size)),
                    );
                }
                (Wide::Exact(Known::Address(at)), None) => {
                    let first = at.map(|at| at.wrapping_add_signed(self::offset(self.old)));
                    uses.push(Use::Indexed(Known::Address(first)));
                }
                _ => uses.extend(base.halves().into_iter().rev().find_map(Use::of)),
            }
        }
        Some((places, uses))
    }
}

/// The constant that a memory instruction adds to its address.
pub fn offset(instruction: &Instruction) -> i64 {
    let slot = instruction.slots().find(|&slot| instruction.slot_name(slot) == Some("offset"));
    slot.and_then(|slot| instruction.get(slot).integer()).unwrap_or(0)
}

/// Whether it multiplies the offset that it takes from a register.
fn is_scaled(instruction: &Instruction) -> bool {
    instruction.modifier("scale_offset").is_some_and(|it| instruction.get(it).integer() != Some(0))
}
