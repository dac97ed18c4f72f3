//! Loads and stores through the addresses that are followed.

use gfxpatch_isa::{Instruction, Operand, Slot, Value};
use gfxpatch_targets::machine::WORD;

use super::content::{AddressId, Content};
use super::state::State;
use super::values::{Address, Class, Constant, Use};
use super::walk::{Precision, Walk};

pub fn offset_slot(instruction: &Instruction) -> Option<Slot> {
    instruction.slots().find(|&slot| instruction.slot_name(slot) == Some("offset"))
}

impl Walk<'_> {
    /// A scalar load. From a known place, it has known bounds and may give a known value.
    pub fn load(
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
        let is_table = |id| self.table_targets(id, offset).next().is_some();
        if addresses
            .iter()
            .any(|&id| self.values.addresses[id].class == Class::Label || is_table(id))
        {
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
            let is_known = slack == 0 && self.values.caller_in(Content::Low(id)).is_none();
            for (contents, at) in
                result.iter_mut().zip((0..).map(|it| from.wrapping_add(it * WORD)))
            {
                contents.extend(
                    if is_known && (self.follows_everything() || self.stores_function(at)) {
                        self.stored_at(at, id)
                    } else {
                        vec![Content::Unknown]
                    },
                );
            }
        }
        if !others.is_empty() {
            others.iter().for_each(|&content| self.access_near(content, offset));
            let mut loaded = vec![Content::Unknown];
            others.iter().for_each(|&content| self.load_from(content, offset, &mut loaded));
            result.iter_mut().for_each(|contents| contents.extend(&loaded));
        }
        self.write(data, result, state)
    }

    /// The instructions that the data at `offset` from an address leads to, if it is read as distances.
    pub fn table_targets(&self, id: AddressId, offset: i64) -> impl Iterator<Item = u64> {
        let (program, Address { value, class, .. }) = (self.program, self.values.addresses[id]);
        let all = (class == Class::Data)
            .then(|| program.table_targets(value, value.wrapping_add_signed(offset)));
        let is_landing = move |&target: &u64| {
            self.function_at(target).is_some_and(|it| program.is_landing(it, target))
        };
        all.into_iter().flatten().filter(is_landing)
    }

    /// Whether the dword at `address` is half of a pointer to a function, as in the GOT.
    fn stores_function(&self, address: u64) -> bool {
        let pointer = self.program.relocation_over(address).and_then(|it| it.pointer());
        pointer.is_some_and(|(_, value)| self.class_of(value) == Class::Function)
    }

    /// What the loaded object holds in the dword at `address`, which is read through `base`.
    fn stored_at(&mut self, address: u64, base: AddressId) -> Vec<Content> {
        let (is_constant, bytes) = self.program.section_at(address).unwrap_or_default();
        let word = bytes.first_chunk().copied().map(u32::from_le_bytes);
        let content = match self.program.relocation_over(address) {
            Some(relocation) => relocation.pointer().and_then(|(place, value)| {
                let (class, origin) = (self.class_of(value), self.values.loaded_through(base));
                let id =
                    self.values.addresses.add(Address { value, origin, class, distance: None });
                let halves = [(place, Content::Low(id)), (place + WORD, Content::High(id))];
                halves.iter().find(|half| half.0 == address).map(|half| half.1)
            }),
            None => word.filter(|_| is_constant).map(|word| {
                Content::Constant(self.values.constants.add(Constant::new(word, None)))
            }),
        };
        let may_differ = content.is_none() || !is_constant;
        content.into_iter().chain(may_differ.then_some(Content::Unknown)).collect()
    }

    /// Notes a load from a place that depends on a dword. It may give an entry of a table.
    pub fn load_from(&mut self, content: Content, offset: i64, loaded: &mut Vec<Content>) {
        if let Content::Low(id) | Content::Offset(id) = content
            && self.table_targets(id, offset).next().is_some()
        {
            loaded.push(Content::Distance(id));
        }
        self.outcome.loads_through_table |= content == Content::TableEntry;
        let is_own = matches!(content, Content::Low(_) | Content::Offset(_) | Content::Derived);
        loaded.extend((is_own && self.inputs.has_stored_labels).then_some(Content::TableEntry));
    }

    /// A memory instruction adds `offset` to a dword, and something that is not known.
    pub fn access_near(&mut self, content: Content, offset: i64) {
        let Some(id) = self.values.address_in(content) else { return self.escape(content) };
        if self.values.is_label(content) {
            self.require(Precision::Everything);
        }
        self.values.uses.insert((id, Use::LoadNear(offset)));
    }

    /// A memory instruction that loads `size` bytes reads a VGPR, which may also be its data.
    pub fn access_through_vgpr(&mut self, content: Content, offset: i64, size: u16) {
        // What is stored may be loaded through later.
        self.outcome.loads_through_table |= content == Content::TableEntry;
        let id = self.values.address_in(content).filter(|_| size > 0);
        if let Some(id) = id {
            self.access_near(content, offset);
            self.values
                .uses
                .extend((content == Content::Low(id)).then_some((id, Use::Load(offset, size))));
        }
        match id {
            None => self.escape(content),
            Some(_) if self.values.is_label(content) => {}
            Some(id) => _ = self.values.uses.insert((id, Use::Escape)),
        }
    }
}
