//! What one instruction does to the state, and what becomes of the values that are not followed.

use gfxpatch_isa::{Access, File, Instruction, Operand, Register, Slot, Value};
use gfxpatch_targets::machine::{Banks, Role, SgprSet, WORD, size_of};

use super::content::{AddressId, Content};
use super::memory::offset_slot;
use super::state::{Entry, Location, State};
use super::values::{Address, Class, Constant, Immediate, Origin, Use};
use super::walk::Walk;

/// The contents of each dword of an operand.
pub type Dwords = Vec<Vec<Content>>;

/// What is known of the result of an instruction that is not followed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Derivation {
    /// It is the sum of its sources.
    Total,
    /// If it comes from a function's address, it names no other instruction.
    SameFunction,
    Other,
}

/// A VGPR by its physical number. One in a bank that is not known is taken to be in the first.
fn physical(mut register: Register, slot: Option<u8>, banks: Banks) -> Register {
    if register.file == File::Vector {
        register.index += banks.first_vgpr(slot).unwrap_or(0);
    }
    register
}

pub fn locations(operand: &Operand, banks: Banks) -> Vec<Location> {
    match operand.value {
        Value::Register(register) => {
            Location::of(physical(register, operand.bank, banks)).collect()
        }
        _ => Vec::new(),
    }
}

impl Walk<'_> {
    pub fn execute(&mut self, address: u64, instruction: &Instruction, state: &mut State) {
        let role = self.program.role(instruction);
        if role == Some(Role::ReadsPc) || self.matters(address, instruction, state) {
            self.apply(address, instruction, role, state);
        }
        // Other lanes may now be on, of which a VGPR's last write has not reached all.
        if !state.in_vgprs().is_empty() && SgprSet::used_by(instruction).1.meets(SgprSet::EXEC) {
            let mut wholes = Vec::from_iter(state.in_vgprs().iter().map(|entry| entry.0.whole()));
            wholes.dedup();
            for whole in wholes {
                // Compiled code leaves sums in the lanes that a pointer then does not reach.
                let kept = state
                    .get(whole)
                    .into_iter()
                    .map(|it| if it == Content::Total { Content::Unknown } else { it });
                state.set(whole, kept.chain([Content::Missed]).collect());
            }
        }
    }

    fn apply(
        &mut self,
        address: u64,
        instruction: &Instruction,
        role: Option<Role>,
        state: &mut State,
    ) {
        if role == Some(Role::PrefetchesCode) {
            return;
        }
        let operands = Vec::from_iter(instruction.operands());
        let is_followed = match (role, &operands[..]) {
            _ if instruction.second_opcode().is_some() => {
                self.dual(address, instruction, &operands, state)
            }
            (Some(Role::ReadsPc), [pair]) => {
                self.outcome.reads.insert(address);
                let read = self.label(Origin::Pc(address), address + size_of(instruction));
                self.write_address(pair, read, state)
            }
            (Some(Role::Copies), _) => {
                let result = self.copy(address, &operands, state);
                result.map(|result| self.write_all(result, state))
            }
            (Some(Role::WritesLane), [vector, scalar, lane]) => {
                self.write_lane(address, [vector, scalar, lane], state)
            }
            (Some(Role::ReadsLane), [scalar, vector, lane]) => {
                let lane = self.lane_number(address, lane);
                let source = locations(vector, state.banks).pop();
                let contents = source.map(|source| self.lanes(source, Some(lane), state));
                contents.and_then(|contents| self.write(scalar, vec![contents], state))
            }
            (Some(Role::Loads), [data, base, ..]) => {
                self.load(address, instruction, [data, base], state)
            }
            (Some(role), _) => self.arithmetic(address, role, &operands, state),
            (None, _) => None,
        };
        if is_followed.is_none() {
            let is_sum = matches!(role, Some(role) if role.is_sum());
            if is_sum {
                self.values.mixed.insert(address);
                let sources = operands.iter().filter(|it| it.access != Access::Write);
                let sources = sources.flat_map(|it| locations(it, state.banks));
                for content in sources.flat_map(|source| current(source, state)) {
                    self.values.indexed.extend(self.values.place_in(content));
                }
            }
            let result = match role {
                Some(Role::Adds | Role::AddsLow | Role::SubtractsLow) => Derivation::Total,
                Some(role @ (Role::SplitsAddress | Role::TagsAddress))
                    if self.stays_at_start(role, &operands, state) =>
                {
                    Derivation::SameFunction
                }
                _ => Derivation::Other,
            };
            self.execute_unknown(instruction, result, state);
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

    pub fn label(&mut self, origin: Origin, value: u64) -> AddressId {
        self.values.addresses.add(Address { value, origin, class: Class::Label, distance: None })
    }

    pub fn write_address(
        &mut self,
        pair: &Operand,
        id: AddressId,
        state: &mut State,
    ) -> Option<()> {
        self.write(pair, vec![vec![Content::Low(id)], vec![Content::High(id)]], state)
    }

    /// What a scalar operand or a constant holds. A constant is followed only if `slot` is given.
    pub fn read(&mut self, operand: &Operand, slot: Option<(u64, usize)>, state: &State) -> Dwords {
        let dwords = usize::from(operand.dwords.max(1));
        // How a 32-bit literal is extended depends on the opcode.
        let is_open =
            dwords > 1 && matches!(operand.value, Value::Literal(bits) if bits >> 31 == 1);
        if let Some(value) = operand.value.integer().filter(|_| !is_open)
            && let Some((address, index)) = slot
        {
            let written = Some(Immediate { address, slot: Slot::Operand(index as u8), bias: 0 });
            let half = |half: usize| {
                let value = (value >> (32 * half.min(1))) as u32;
                let constant = Constant { is_half: dwords > 1, ..Constant::new(value, written) };
                vec![Content::Constant(self.values.constants.add(constant))]
            };
            return (0..dwords).map(half).collect();
        }
        let mut all =
            Vec::from_iter(locations(operand, state.banks).iter().map(|&at| state.get(at)));
        all.resize(dwords, vec![Content::Unknown]);
        all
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
    pub fn addresses_in(
        &mut self,
        pair: &Operand,
        state: &State,
    ) -> (Vec<AddressId>, Vec<Content>) {
        let dwords = self.read(pair, None, state);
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
    fn execute_unknown(
        &mut self,
        instruction: &Instruction,
        derivation: Derivation,
        state: &mut State,
    ) {
        let (mut sources, mut results, mut is_vector) = (Vec::new(), Vec::new(), false);
        instruction.for_each_register(|register, access, slot| {
            let register = physical(register, slot, state.banks);
            is_vector |= register.file == File::Vector;
            sources.extend(Location::of(register).filter(|_| access != Access::Write));
            results.extend(Location::of(register).filter(|_| access != Access::Read));
        });
        let contents = if instruction.accesses_memory() {
            let offset = offset_slot(instruction).and_then(|it| instruction.get(it).integer());
            let (offset, size) = (offset.unwrap_or(0), results.len() as u16 * WORD as u16);
            let mut loaded = vec![Content::Unknown];
            for source in sources {
                for content in current(source, state) {
                    if size > 0 {
                        self.load_from(content, offset, &mut loaded);
                    }
                    match source.is_vector() {
                        true => self.access_through_vgpr(content, offset, size),
                        false => self.access_near(content, offset),
                    }
                }
            }
            loaded
        } else {
            let mut contents = vec![self.computed()];
            let is_total = derivation == Derivation::Total && self.follows_everything();
            contents.extend(is_total.then_some(Content::Total));
            let read = Vec::from_iter(sources.iter().flat_map(|&source| current(source, state)));
            for &content in &read {
                // Blurring would record arithmetic, which may lead anywhere in the function.
                let is_same =
                    derivation == Derivation::SameFunction && self.values.is_function(content);
                contents.extend(match is_same {
                    true => self.values.address_in(content).map(Content::Offset),
                    false => self.blur(content),
                });
                // A table plus one of its own entries is an address of code, wherever that is used.
                if let Content::Distance(id) = content
                    && (read.contains(&Content::Low(id)) || read.contains(&Content::Offset(id)))
                {
                    for target in Vec::from_iter(self.table_targets(id, 0)) {
                        let origin = self.values.loaded_through(id);
                        contents.push(Content::Offset(self.label(origin, target)));
                    }
                }
            }
            // It may go into EXEC or a hardware register.
            if results.is_empty() {
                contents.retain(|&content| !(is_vector && self.values.is_function(content)));
                contents.iter().for_each(|&content| self.escape(content));
            }
            contents
        };
        for result in results {
            // Compilers compare function pointers, and the lane mask is no address.
            let is_mask = is_vector && !result.is_vector();
            let own = contents.iter().filter(|&&content| {
                result != Location::SCC && !(is_mask && self.values.is_function(content))
            });
            self.write_register(result, own.map(|&it| (result, it)).collect(), state);
        }
    }

    pub fn blur_all(&mut self, sources: &[Location], state: &State) -> Vec<Content> {
        let contents = sources.iter().flat_map(|&source| current(source, state));
        let mut blurred = Vec::from_iter(contents.filter_map(|it| self.blur(it)));
        blurred.push(self.computed());
        blurred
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
            Class::Data if self.table_targets(id, 0).next().is_none() => derived,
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

/// What an instruction finds in a register, in the lanes that were written last.
fn current(register: Location, state: &State) -> Vec<Content> {
    let entries = state.in_register(register).iter().filter(|entry| !entry.0.is_overwritten());
    entries.map(|entry| entry.1).collect()
}
