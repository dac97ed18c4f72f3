//! What one instruction does to the state: copies, lanes, loads, and all that is not followed.

use gfxpatch_isa::{Access, File, Instruction, Operand, Register, Slot, Value, WaveSize};
use object::elf;
use object::read::elf::SectionHeader;

use super::state::{Content, Entry, Location, State};
use super::values::{Address, AddressId, Class, Constant, Immediate, Origin, Use};
use super::walk::{Precision, Walk};
use crate::machine::{Banks, Role, Scalars, WORD, size_of};
use crate::object::{LE, has_flag};

/// The contents of each dword of an operand.
pub type Dwords = Vec<Vec<Content>>;

/// A VGPR by its physical number. One in a bank that is not known is taken to be in the first.
fn physical(mut register: Register, slot: Option<u8>, banks: Banks) -> Register {
    if register.file == File::Vector {
        register.index += Banks::SIZE * slot.and_then(|slot| banks.get(slot)).unwrap_or(0);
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

fn offset_slot(instruction: &Instruction) -> Option<Slot> {
    instruction.slots().find(|&slot| instruction.slot_name(slot) == Some("offset"))
}

impl Walk<'_> {
    pub fn execute(&mut self, address: u64, instruction: &Instruction, state: &mut State) {
        let role = self.program.role(instruction);
        if role == Some(Role::ReadsPc) || self.matters(address, instruction, state) {
            self.apply(address, instruction, role, state);
        }
        // Other lanes may now be on, of which a VGPR's last write has not reached all.
        if !state.in_vectors().is_empty() && Scalars::used_by(instruction).1.meets(Scalars::LANES) {
            let mut wholes = Vec::from_iter(state.in_vectors().iter().map(|entry| entry.0.whole()));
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
                let contents = source.map(|source| lanes(source, Some(lane), state));
                contents.and_then(|contents| self.write(scalar, vec![contents], state))
            }
            (Some(Role::PrefetchesCode), _) => Some(()),
            (Some(Role::Loads), [data, base, ..]) => {
                self.load(address, instruction, [data, base], state)
            }
            (Some(role), _) => self.arithmetic(address, role, &operands, state),
            (None, _) => None,
        };
        if is_followed.is_none() {
            let is_sum = matches!(role, Some(role) if role.is_sum());
            self.values.mixed.extend(is_sum.then_some(address));
            let sources = operands.iter().skip(1).take(2);
            let is_total = matches!(role, Some(Role::Adds | Role::AddsLow))
                && sources.clone().all(|source| source.value.integer().is_none());
            self.execute_unknown(instruction, is_total && self.follows_everything(), state);
        }
    }

    /// Whether an instruction can change the state, or use anything in it.
    fn matters(&mut self, address: u64, instruction: &Instruction, state: &mut State) -> bool {
        let (mut matters, mut is_vague) = (false, instruction.is_indexed());
        instruction.for_each_register(|register, _, slot| {
            is_vague |= slot.is_some_and(|slot| state.banks.get(slot).is_none());
            matters |= match register.file {
                File::Vector => state.in_vectors().iter().any(|entry| {
                    let first = physical(register, slot, state.banks).index;
                    entry
                        .0
                        .vector()
                        .is_some_and(|at| at.wrapping_sub(first) < register.count.into())
                }),
                _ => state.scalars.meets(Scalars::of_register(register)),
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
        let is_scalar = Scalars::used_by(instruction).0 == Scalars::ALL;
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

    fn write_all(&mut self, results: Vec<(Location, Vec<Entry>)>, state: &mut State) {
        for (location, entries) in results {
            self.write_register(location, entries, state);
        }
    }

    fn write_register(&mut self, location: Location, mut entries: Vec<Entry>, state: &mut State) {
        if !location.is_vector() {
            return state.set(location, entries.into_iter().map(|entry| entry.1).collect());
        }
        if self.follows_everything() {
            state.written |= location.vector_bit();
        }
        for (part, content) in &mut entries {
            if !self.is_kept_in_vector(*content, part.is_lane()) {
                *content = Content::Unknown;
            }
        }
        let is_plain = |entry: &Entry| {
            matches!(entry.1, Content::Unknown | Content::Inherited | Content::Missed)
                || entry.1 == Content::Returned && !self.follows_everything()
        };
        if entries.iter().all(is_plain) {
            entries.clear();
        }
        // The lanes that are off keep what they had, unless that was written with the same lanes on.
        let is_covered = !state.get(location).contains(&Content::Missed);
        let old = state.in_register(location).iter().filter(|it| !(is_covered && it.0 == location));
        let labels = old.filter(|entry| self.values.is_label(entry.1));
        entries.extend(labels.map(|&(part, content)| (part.overwritten(), content)));
        state.set_register(location, entries);
    }

    fn is_kept_in_vector(&mut self, content: Content, is_lane: bool) -> bool {
        match content {
            Content::Constant(id) if !is_lane => {
                self.values.fix(self.values.constants[id]);
                false
            }
            // If nothing is seen to use it, it may be a result.
            Content::Low(id) | Content::High(id) if !is_lane && self.values.is_label(content) => {
                self.values.uses.insert((id, Use::LeftOver));
                self.require(Precision::Lanes)
            }
            _ if self.values.is_label(content)
                || is_lane && self.values.caller_in(content).is_some() =>
            {
                self.require(Precision::Lanes)
            }
            // A load may go through it.
            Content::Low(id) | Content::High(id)
                if !is_lane && self.values.addresses[id].class == Class::Function =>
            {
                self.escape_unless_followed(content);
                self.require(Precision::Lanes)
            }
            Content::Unknown | Content::Returned | Content::Inherited | Content::Missed => true,
            // What is read from a VGPR counts as adjusted in any case.
            Content::Computed | Content::Shifted(_) | Content::Adjusted => false,
            _ => {
                self.escape_unless_followed(content);
                self.follows_everything()
            }
        }
    }

    fn escape_unless_followed(&mut self, content: Content) {
        if !self.follows_everything() {
            self.escape(content);
        }
    }

    /// The new entries for each register that a copy or a selection writes.
    fn copy(
        &mut self,
        address: u64,
        operands: &[Operand],
        state: &State,
    ) -> Option<Vec<(Location, Vec<Entry>)>> {
        let (result, sources) = operands.split_first()?;
        let mut results =
            Vec::from_iter(locations(result, state.banks).iter().map(|&at| (at, vec![])));
        // A third source is the mask that selects.
        let sources = &sources[..sources.len().min(2)];
        let is_plain = |source: &Operand| source.modifiers == Default::default();
        (results.len() == result.dwords.into() && sources.iter().all(is_plain)).then_some(())?;
        for (index, source) in (1..).zip(sources) {
            let from = locations(source, state.banks);
            if from.first().is_some_and(|first| first.is_vector()) {
                for ((to, entries), &from) in results.iter_mut().zip(&from) {
                    // With a kept old value, as in DPP, a lane may come from any other.
                    if to.is_vector() && result.access == Access::Write {
                        let parts = state.in_register(from).iter();
                        entries.extend(parts.map(|&(part, content)| (part.moved_to(*to), content)));
                    } else {
                        entries.extend(
                            lanes(from, (result.access != Access::Write).then_some(None), state)
                                .iter()
                                .map(|&it| (*to, it)),
                        );
                    }
                }
                continue;
            }
            let slot = self.follows_everything().then_some((address, index));
            for ((to, entries), contents) in results.iter_mut().zip(self.read(source, slot, state))
            {
                let copy = |content| if to.is_vector() { copied(content) } else { content };
                entries.extend(contents.into_iter().map(|content| (*to, copy(content))));
            }
        }
        Some(results)
    }

    /// Both halves of a VOPD instruction read before either writes.
    fn dual(
        &mut self,
        address: u64,
        instruction: &Instruction,
        operands: &[Operand],
        state: &mut State,
    ) -> Option<()> {
        let (program, second) = (self.program, instruction.second_opcode()?);
        let copies = |instruction: &Instruction| program.role(instruction) == Some(Role::Copies);
        let known = self.second_halves.iter().find(|known| known.0 == second).copied();
        let (_, second_copies) = known.unwrap_or_else(|| {
            let first = program.machine.isa.forms().find(|form| form.opcode() == second);
            self.second_halves.push((second, first.is_some_and(|first| copies(&first))));
            self.second_halves[self.second_halves.len() - 1]
        });
        let middle = 1 + operands.get(1..)?.iter().position(|it| it.access != Access::Read)?;
        let (halves, mut results) = (operands.split_at(middle), Vec::new());
        for (half, copies) in [(halves.0, copies(instruction)), (halves.1, second_copies)] {
            let copied = copies.then(|| self.copy(address, half, state)).flatten();
            results.extend(copied.unwrap_or_else(|| {
                let sources = half.iter().filter(|operand| operand.access != Access::Write);
                let sources = Vec::from_iter(sources.flat_map(|it| locations(it, state.banks)));
                let contents = self.blur_all(&sources, true, state);
                let entries = |at| (at, contents.iter().map(|&content| (at, content)).collect());
                locations(&half[0], state.banks).into_iter().map(entries).collect()
            }));
        }
        self.write_all(results, state);
        Some(())
    }

    /// The hardware takes only as many bits of it as the wave has lanes.
    fn lane_number(&self, address: u64, lane: &Operand) -> Option<u32> {
        match (lane.value.integer()? as u32 % u64::BITS, self.function_at(address)?.wave) {
            (32.., _) if self.unit.has_both_wave_sizes => None,
            (lane, WaveSize::Wave32) => Some(lane % 32),
            (lane, _) => Some(lane),
        }
    }

    fn write_lane(
        &mut self,
        address: u64,
        [vector, scalar, lane]: [&Operand; 3],
        state: &mut State,
    ) -> Option<()> {
        let vector = locations(vector, state.banks).pop()?;
        let slot = self.follows_everything().then_some((address, 1));
        let mut contents = self.read(scalar, slot, state).pop()?;
        for content in &mut contents {
            if self.follows_everything() {
                *content = copied(*content);
            }
            if !self.is_kept_in_vector(*content, true) {
                state.written |= if self.follows_everything() { vector.vector_bit() } else { 0 };
                *content = Content::Unknown;
            }
        }
        match self.lane_number(address, lane) {
            _ if self.precision < Precision::Lanes => {}
            _ if contents.iter().all(|&it| it == Content::Unknown)
                && state.in_register(vector).is_empty() => {}
            Some(lane) => state.set(vector.lane(lane), contents),
            None => (0..u64::BITS).for_each(|lane| state.add(vector.lane(lane), &contents)),
        }
        Some(())
    }

    /// A scalar load. From a known place, it has known bounds and may give a known value.
    fn load(
        &mut self,
        address: u64,
        instruction: &Instruction,
        [data, base]: [&Operand; 2],
        state: &mut State,
    ) -> Option<()> {
        let immediate = offset_slot(instruction);
        let mut offset = instruction.get(immediate?).integer()?;
        let register = instruction.operand(2).filter(|it| matches!(it.value, Value::Register(_)));
        let (addresses, others) = self.addresses_in(base, state);
        if addresses.iter().any(|&id| self.values.addresses[id].class == Class::Label) {
            self.require(Precision::Everything);
        }
        if let Some(register) = register {
            let [Content::Constant(id)] = self.read(&register, Some((address, 2)), state)[0][..]
            else {
                return None;
            };
            // A modifier may scale it.
            let mut modifiers = instruction.slots().filter(|&it| matches!(it, Slot::Modifier(_)));
            modifiers
                .all(|it| Some(it) == immediate || instruction.get(it).integer() == Some(0))
                .then_some(())?;
            self.values.fix(self.values.constants[id]);
            offset += i64::from(self.values.constants[id].value);
        }
        // The hardware ignores the low bits, so both dwords around an odd address count.
        let size = u16::from(data.dwords) * WORD as u16;
        let mut result = vec![Vec::new(); data.dwords.into()];
        for &id in &addresses {
            let from = self.values.addresses[id].value.wrapping_add_signed(offset);
            let slack = (from % WORD != 0 || offset % WORD as i64 != 0) as u16 * 2 * WORD as u16;
            self.values.uses.insert((id, Use::Load(offset - i64::from(slack), size + 2 * slack)));
            let is_known = self.follows_everything()
                && slack == 0
                && self.values.caller_in(Content::Low(id)).is_none();
            for (contents, at) in
                result.iter_mut().zip((0..).map(|it| from.wrapping_add(it * WORD)))
            {
                contents.extend(if is_known { self.stored_at(at) } else { vec![Content::Unknown] });
            }
        }
        if !others.is_empty() {
            others.iter().for_each(|&content| self.access_near(content, offset));
            result.iter_mut().for_each(|contents| contents.push(Content::Unknown));
        }
        self.write(data, result, state)
    }

    /// What the loaded object holds in the dword at `address`.
    fn stored_at(&mut self, address: u64) -> Vec<Content> {
        let object = self.program.object;
        let mut sections = object.sections.iter().filter(|it| has_flag(it, elf::SHF_ALLOC));
        let section = sections.find(|it| address.wrapping_sub(it.sh_addr(LE)) < it.sh_size(LE));
        let is_constant = section.is_some_and(|section| !has_flag(section, elf::SHF_WRITE));
        let content = match self.program.relocation_over(address) {
            Some(relocation) => relocation.pointer().and_then(|(place, value)| {
                let (class, origin) = (self.class_of(value), Origin::Relocation);
                let id =
                    self.values.addresses.add(Address { value, origin, class, distance: None });
                let halves = [(place, Content::Low(id)), (place + WORD, Content::High(id))];
                halves.iter().find(|half| half.0 == address).map(|half| half.1)
            }),
            None => section.filter(|_| is_constant).and_then(|section| {
                let bytes = section.data(LE, object.bytes).ok()?;
                let bytes = bytes.get((address - section.sh_addr(LE)) as usize..)?.first_chunk()?;
                let value = u32::from_le_bytes(*bytes);
                let loaded = Constant::new(value, None);
                Some(Content::Constant(self.values.constants.add(loaded)))
            }),
        };
        let may_differ = content.is_none() || !is_constant;
        content.into_iter().chain(may_differ.then_some(Content::Unknown)).collect()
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
    fn execute_unknown(&mut self, instruction: &Instruction, is_total: bool, state: &mut State) {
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
            for source in sources {
                for content in current(source, state) {
                    match source.is_vector() {
                        true => self.access_through_vector(content, offset, size),
                        false => self.access_near(content, offset),
                    }
                }
            }
            vec![Content::Unknown]
        } else {
            let mut contents = self.blur_all(&sources, is_vector, state);
            contents.extend(is_total.then_some(Content::Total));
            // It may go into EXEC or a hardware register.
            if results.is_empty() {
                contents.iter().for_each(|&content| self.escape(content));
            }
            contents
        };
        for result in results {
            let own = if result == Location::SCC { &[][..] } else { &contents };
            self.write_register(result, own.iter().map(|&it| (result, it)).collect(), state);
        }
    }

    fn blur_all(&mut self, sources: &[Location], is_vector: bool, state: &State) -> Vec<Content> {
        let contents = sources.iter().flat_map(|&source| current(source, state));
        let mut blurred = Vec::from_iter(contents.filter_map(|it| self.blur(it, is_vector)));
        blurred.push(self.computed());
        blurred
    }

    pub fn computed(&self) -> Content {
        if self.follows_everything() { Content::Computed } else { Content::Unknown }
    }

    /// What is left of a dword in the result of arithmetic that is not followed.
    pub fn blur(&mut self, content: Content, is_vector: bool) -> Option<Content> {
        let derived = self.follows_everything().then_some(Content::Derived);
        if let Content::Constant(id) = content {
            self.values.fix(self.values.constants[id]);
        }
        let Some(id) = self.values.address_in(content) else {
            return derived.filter(|_| content == Content::Derived);
        };
        self.values.uses.insert((id, Use::Arithmetic));
        match self.values.addresses[id].class {
            Class::Data => derived,
            // Compilers compare function pointers, and the lane mask is no address.
            Class::Function if is_vector => derived,
            _ => Some(Content::Offset(id)),
        }
    }

    /// A memory instruction adds `offset` to a dword, and something that is not known.
    fn access_near(&mut self, content: Content, offset: i64) {
        let Some(id) = self.values.address_in(content) else { return self.escape(content) };
        if self.values.is_label(content) {
            self.require(Precision::Everything);
        }
        self.values.uses.insert((id, Use::LoadNear(offset)));
    }

    /// A memory instruction that loads `size` bytes reads a VGPR, which may also be its data.
    fn access_through_vector(&mut self, content: Content, offset: i64, size: u16) {
        let id = self.values.address_in(content).filter(|_| size > 0);
        if let Some(id) = id {
            self.access_near(content, offset);
            self.values
                .uses
                .extend((content == Content::Low(id)).then_some((id, Use::Load(offset, size))));
        }
        if id.is_none() || !self.values.is_label(content) {
            self.escape(content);
        }
    }

    pub fn escape(&mut self, content: Content) {
        let is_exact = matches!(content, Content::Low(_) | Content::High(_));
        if let Content::Constant(id) = content {
            self.values.fix(self.values.constants[id]);
        } else if let Some(id) = self.values.address_in(content) {
            self.values.uses.insert((id, if is_exact { Use::Escape } else { Use::EscapeNear }));
        }
    }
}

/// What an SGPR's content is in a VGPR, where an unknown one may be the result of any arithmetic.
fn copied(content: Content) -> Content {
    if content == Content::Unknown { Content::Returned } else { content }
}

/// What a VGPR may hold: in the lanes that are on, or else in one lane or in any.
fn lanes(vector: Location, lane: Option<Option<u32>>, state: &State) -> Vec<Content> {
    let mut contents = match lane.flatten() {
        Some(lane) => state.get(vector.lane(lane)),
        None => vec![Content::Inherited],
    };
    if contents.contains(&Content::Inherited) {
        let whole = state.get(vector);
        let is_covered = lane.is_none() && !whole.contains(&Content::Missed);
        let is_known = is_covered && !whole.contains(&Content::Unknown);
        let is_meant = |part: Location| match lane.flatten() {
            Some(lane) => !part.is_lane() || part == vector.lane(lane).overwritten(),
            None => !(is_covered && part.is_overwritten()),
        };
        let parts = state.in_register(vector).iter().filter(|entry| is_meant(entry.0));
        contents.extend(parts.map(|entry| entry.1).chain((!is_known).then_some(Content::Unknown)));
        contents.retain(|content| !matches!(content, Content::Inherited | Content::Missed));
        contents
            .iter_mut()
            .filter(|it| **it == Content::Unknown && state.written & vector.vector_bit() != 0)
            .for_each(|it| *it = Content::Adjusted);
    }
    contents
}

/// What an instruction finds in a register, in the lanes that were written last.
fn current(register: Location, state: &State) -> Vec<Content> {
    let entries = state.in_register(register).iter().filter(|entry| !entry.0.is_overwritten());
    entries.map(|entry| entry.1).collect()
}
