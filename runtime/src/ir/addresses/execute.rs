//! What one instruction does to the state, and what becomes of the values that are not followed.

use gfxpatch_isa::{Access, File, Instruction, Operand, Register, Slot, Value};
use gfxpatch_targets::machine::{Banks, Role, SgprSet, size_of};

use super::content::{AddressId, Content};
use super::state::{Entry, Location, State};
use super::values::{Class, Constant, Immediate, Origin, Use};
use super::walk::Walk;

/// The contents of each dword of an operand.
pub type Dwords = Vec<Vec<Content>>;

/// An instruction that matters to the walk.
pub struct Decoded<'i> {
    pub address: u64,
    pub instruction: &'i Instruction,
    pub role: Option<Role>,
    pub operands: Vec<Operand>,
}

impl Decoded<'_> {
    pub fn offset_slot(&self) -> Option<Slot> {
        self.instruction.slots().find(|&slot| self.instruction.slot_name(slot) == Some("offset"))
    }
}

/// A VGPR by its physical number. One in a bank that is not known is taken to be in the first.
fn physical(mut register: Register, slot: Option<u8>, banks: Banks) -> Register {
    if register.file == File::Vector {
        register.index += banks.first_vgpr(slot).unwrap_or(0);
    }
    register
}

pub fn locations(operand: &Operand, banks: Banks) -> Vec<Location> {
    let Value::Register(register) = operand.value else { return Vec::new() };
    Location::of(physical(register, operand.bank, banks)).collect()
}

/// The contents of a pair that holds just this address.
pub fn halves(id: AddressId) -> Dwords {
    vec![vec![Content::Low(id)], vec![Content::High(id)]]
}

impl Walk<'_> {
    pub fn execute(&mut self, address: u64, instruction: &Instruction, state: &mut State) {
        let role = self.program.role(instruction);
        let matters = role == Some(Role::ReadsPc) || self.matters(address, instruction, state);
        if matters && role != Some(Role::PrefetchesCode) {
            let decoded =
                Decoded { address, instruction, role, operands: instruction.operands().collect() };
            self.apply(&decoded, state).unwrap_or_else(|| self.apply_unknown(&decoded, state));
        }
        // Other lanes may now be on, of which a VGPR's last write has not reached all.
        if !state.in_vgprs().is_empty() && SgprSet::used_by(instruction).1.meets(SgprSet::EXEC) {
            let mut wholes = Vec::from_iter(state.in_vgprs().iter().map(|entry| entry.0.whole()));
            wholes.dedup();
            for whole in wholes {
                // Compiled code leaves sums in the lanes that a pointer then does not reach.
                let keep = |it| if it == Content::Total { Content::Unknown } else { it };
                let kept = state.get(whole).into_iter().map(keep);
                state.set(whole, kept.chain([Content::Missed]).collect());
            }
        }
    }

    /// Fails, with the state as it was, if the instruction cannot be followed.
    fn apply(&mut self, decoded: &Decoded, state: &mut State) -> Option<()> {
        let &Decoded { address, instruction, role, .. } = decoded;
        match (role, &decoded.operands[..]) {
            _ if instruction.second_opcode().is_some() => self.dual(decoded, state),
            (Some(Role::ReadsPc), [pair]) => {
                self.outcome.reads.insert(address);
                let next = address + size_of(instruction);
                let read = self.values.add_root(Origin::Pc(address), next, Class::Label);
                self.write(pair, halves(read), state)
            }
            (Some(Role::Copies), operands) => {
                self.copy(address, operands, state).map(|results| self.write_all(results, state))
            }
            (Some(Role::WritesLane), _) => self.write_lane(decoded, state),
            (Some(Role::ReadsLane), [scalar, vector, lane]) => {
                let vector = locations(vector, state.banks).pop()?;
                let contents = self.lanes(vector, Some(self.lane_number(address, lane)), state);
                self.write(scalar, vec![contents], state)
            }
            (Some(Role::Loads), _) => self.load(decoded, state),
            _ => self.arithmetic(decoded, state),
        }
    }

    /// Whether an instruction can change the state, or use anything in it.
    fn matters(&mut self, address: u64, instruction: &Instruction, state: &mut State) -> bool {
        let (mut matters, mut is_vague) = (false, instruction.is_indexed());
        instruction.for_each_register(|register, _, slot| {
            is_vague |= slot.is_some_and(|slot| state.banks.get(slot).is_none());
            matters |= match register.file {
                File::Vector => Location::of(physical(register, slot, state.banks))
                    .any(|it| !state.in_register(it).is_empty()),
                _ => state.sgprs.meets(SgprSet::of_register(register)),
            };
        });
        if is_vague {
            self.use_any_register(instruction, state);
        }
        matters || self.follows_everything() || self.watched.binary_search(&address).is_ok()
    }

    /// A run-time index or an unknown bank hides which registers an instruction names. An index is
    /// taken to stay off a return address.
    #[cold]
    fn use_any_register(&mut self, instruction: &Instruction, state: &mut State) {
        let is_scalar = SgprSet::used_by(instruction).0 == SgprSet::ALL;
        let mut read = Vec::new();
        instruction.for_each_scalar(|register, _| read.extend(Location::of(register)));
        state.update(|location, contents| {
            let is_hidden = location.is_vector() != is_scalar;
            if (is_hidden || read.contains(&location))
                && contents.iter().all(|&content| self.values.caller_in(content).is_none())
            {
                contents.iter().for_each(|&content| self.escape(content));
                contents.extend(is_hidden.then_some(Content::Computed));
            }
        });
    }

    /// What a scalar operand holds.
    pub fn read(&self, operand: &Operand, state: &State) -> Dwords {
        let mut all =
            Vec::from_iter(locations(operand, state.banks).iter().map(|&at| state.get(at)));
        all.resize(operand.dwords.max(1).into(), vec![Content::Unknown]);
        all
    }

    /// The same, but it also follows a constant, given its instruction's address and its own index.
    pub fn read_at(&mut self, source: &Operand, at: Option<(u64, usize)>, state: &State) -> Dwords {
        let dwords = usize::from(source.dwords.max(1));
        // How a 32-bit literal is extended depends on the opcode.
        let is_open = dwords > 1 && matches!(source.value, Value::Literal(bits) if bits >> 31 == 1);
        let constant = source.value.integer().filter(|_| !is_open).zip(at);
        let Some((value, (address, index))) = constant else { return self.read(source, state) };
        let written = Some(Immediate { address, slot: Slot::Operand(index as u8), bias: 0 });
        let half = |half: usize| {
            let value = (value >> (32 * half.min(1))) as u32;
            let constant = Constant { is_half: dwords > 1, ..Constant::new(value, written) };
            vec![Content::Constant(self.values.constants.add(constant))]
        };
        (0..dwords).map(half).collect()
    }

    /// Fails if the operand is no register that is followed.
    pub fn write(&mut self, operand: &Operand, dwords: Dwords, state: &mut State) -> Option<()> {
        let locations = locations(operand, state.banks);
        (locations.len() == dwords.len()).then_some(())?;
        for (location, contents) in locations.into_iter().zip(dwords) {
            let entries = contents.into_iter().map(|content| (location, content));
            self.write_register(location, entries.collect(), state);
        }
        Some(())
    }

    pub fn write_all(&mut self, results: Vec<(Location, Vec<Entry>)>, state: &mut State) {
        for (location, entries) in results {
            self.write_register(location, entries, state);
        }
    }

    /// The addresses that a pair may hold, and whatever else either half may hold.
    pub fn addresses_in(&self, pair: &Operand, state: &State) -> (Vec<AddressId>, Vec<Content>) {
        let dwords = self.read(pair, state);
        let [low, high] = &dwords[..] else { return (Vec::new(), dwords.concat()) };
        let whole = |&content: &Content| match content {
            Content::Low(id) if high.contains(&Content::High(id)) => Some(id),
            _ => None,
        };
        let addresses = Vec::from_iter(low.iter().filter_map(whole));
        let low = low.iter().filter(|content| whole(content).is_none());
        let high =
            high.iter().filter(|it| !matches!(it, Content::High(id) if addresses.contains(id)));
        let others = low.chain(high).copied().collect();
        (addresses, others)
    }

    /// An instruction that is not followed makes something unknown of all that it reads.
    fn apply_unknown(&mut self, decoded: &Decoded, state: &mut State) {
        let &Decoded { address, instruction, role, .. } = decoded;
        if role.is_some_and(Role::is_sum) {
            self.values.mixed.insert(address);
            for content in read_by(&decoded.operands, state) {
                self.values.indexed.extend(self.values.place_in(content));
            }
        }
        let (mut sources, mut results, mut is_vector) = (Vec::new(), Vec::new(), false);
        instruction.for_each_register(|register, access, slot| {
            let register = physical(register, slot, state.banks);
            is_vector |= register.file == File::Vector;
            let read = Location::of(register).filter(|_| access != Access::Write);
            sources.extend(read.flat_map(|source| state.current(source)));
            results.extend(Location::of(register).filter(|_| access != Access::Read));
        });
        let contents = match instruction.accesses_memory() {
            true => self.access(decoded, &sources, results.len()),
            false => self.derive(decoded, &sources, state),
        };
        // Compilers compare function pointers, and the lane mask is no address.
        let mut in_sgprs = contents.clone();
        in_sgprs.retain(|&content| !(is_vector && self.values.is_function(content)));
        // It may go into EXEC or a hardware register.
        if results.is_empty() {
            in_sgprs.iter().for_each(|&content| self.escape(content));
        }
        for result in results {
            let own = if result.is_vector() { &contents } else { &in_sgprs };
            let own = own.iter().filter(|_| result != Location::SCC);
            self.write_register(result, own.map(|&it| (result, it)).collect(), state);
        }
    }

    /// What the result of arithmetic that is not followed may be.
    fn derive(&mut self, decoded: &Decoded, sources: &[Entry], state: &State) -> Vec<Content> {
        let mut contents = vec![self.computed()];
        let is_total =
            matches!(decoded.role, Some(Role::Adds | Role::AddsLow | Role::SubtractsLow));
        contents.extend((is_total && self.follows_everything()).then_some(Content::Total));
        // Blurring would record arithmetic, which may lead anywhere in a function.
        let stays_at_start = decoded.role == Some(Role::SplitsAddress)
            || decoded.role == Some(Role::TagsAddress)
                && self.tags_function(&decoded.operands, state);
        for &(_, content) in sources {
            contents.extend(match stays_at_start && self.values.is_function(content) {
                true => self.values.address_in(content).map(Content::Offset),
                false => self.blur(content),
            });
            // A table plus one of its own entries is an address of code, wherever that is used.
            if let Content::Distance(id) = content
                && sources.iter().any(|it| it.1 == Content::Low(id) || it.1 == Content::Offset(id))
            {
                let origin = self.values.loaded_through(id);
                for target in Vec::from_iter(self.table_targets(id, 0)) {
                    contents.push(Content::Offset(self.values.add_root(
                        origin,
                        target,
                        Class::Label,
                    )));
                }
            }
        }
        contents
    }

    pub fn computed(&self) -> Content {
        if self.follows_everything() { Content::Computed } else { Content::Unknown }
    }

    /// What is left of a dword in the result of arithmetic that is not followed.
    pub fn blur(&mut self, content: Content) -> Option<Content> {
        let derived = self.follows_everything().then_some(Content::Derived);
        if let Content::Constant(id) = content {
            self.values.fix(self.values.constants[id]);
        }
        let Some(id) = self.values.place_in(content) else {
            return matches!(content, Content::Derived | Content::TableEntry).then_some(content);
        };
        self.values.uses.insert((id, Use::Arithmetic));
        match self.values.addresses[id].class {
            Class::Data if !self.is_table(id, 0) => derived,
            _ => Some(Content::Offset(id)),
        }
    }

    pub fn escape(&mut self, content: Content) {
        let is_exact = matches!(content, Content::Low(_) | Content::High(_));
        if let Content::Constant(id) = content {
            self.values.fix(self.values.constants[id]);
        } else if let Some(id) = self.values.place_in(content) {
            self.values.uses.insert((id, if is_exact { Use::Escape } else { Use::EscapeNear }));
        }
    }
}

/// What the registers hold that these operands read.
pub fn read_by(operands: &[Operand], state: &State) -> Vec<Content> {
    let sources = operands.iter().filter(|operand| operand.access != Access::Write);
    let sources = sources.flat_map(|source| locations(source, state.banks));
    sources.flat_map(|source| state.current(source)).map(|entry| entry.1).collect()
}
