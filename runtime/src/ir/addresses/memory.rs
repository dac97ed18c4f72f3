//! Loads and stores through the addresses that are followed.

use gfxpatch_isa::{Slot, Value};
use gfxpatch_targets::machine::WORD;

use super::content::{AddressId, Content};
use super::execute::Decoded;
use super::state::{Entry, State};
use super::values::{Address, Class, Constant, Use};
use super::walk::{Precision, Walk};

impl Walk<'_> {
    /// A scalar load. From a known place, it has known bounds and may give a known value.
    pub fn load(&mut self, decoded: &Decoded, state: &mut State) -> Option<()> {
        let &Decoded { address, instruction, .. } = decoded;
        let [data, base, ..] = &decoded.operands[..] else { return None };
        let immediate = decoded.offset_slot();
        let mut offset = instruction.get(immediate?).integer()?;
        let register = instruction.operand(2).filter(|it| matches!(it.value, Value::Register(_)));
        let (addresses, others) = self.addresses_in(base, state);
        let is_label = |id| self.values.addresses[id].class == Class::Label;
        if addresses.iter().any(|&id| is_label(id) || self.is_table(id, offset)) {
            self.require(Precision::Everything);
        }
        if let Some(register) = register {
            let [Content::Constant(id)] = self.read_at(&register, Some((address, 2)), state)[0][..]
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
            for (index, contents) in (0..).zip(&mut result) {
                let at = from.wrapping_add(index * WORD);
                match is_known && (self.follows_everything() || self.stores_function(at)) {
                    true => contents.extend(self.stored_at(at, id)),
                    false => contents.push(Content::Unknown),
                }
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
        let Address { value, class, .. } = self.values.addresses[id];
        let first = value.wrapping_add_signed(offset);
        let all = (class == Class::Data).then(|| self.program.table_targets(value, first));
        all.into_iter().flatten().filter(|&target| self.is_landing(target))
    }

    pub fn is_table(&self, id: AddressId, offset: i64) -> bool {
        self.table_targets(id, offset).next().is_some()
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
                let id = self.values.add_root(origin, value, class);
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
    fn load_from(&mut self, content: Content, offset: i64, loaded: &mut Vec<Content>) {
        if let Content::Low(id) | Content::Offset(id) = content
            && self.is_table(id, offset)
        {
            loaded.push(Content::Distance(id));
        }
        self.outcome.loads_through_table |= content == Content::TableEntry;
        let is_own = matches!(content, Content::Low(_) | Content::Offset(_) | Content::Derived);
        loaded.extend((is_own && self.program.has_stored_labels).then_some(Content::TableEntry));
    }

    /// A memory instruction adds `offset` to a dword, and something that is not known.
    fn access_near(&mut self, content: Content, offset: i64) {
        let Some(id) = self.values.address_in(content) else { return self.escape(content) };
        if self.values.is_label(content) {
            self.require(Precision::Everything);
        }
        self.values.uses.insert((id, Use::LoadNear(offset)));
    }

    /// What any other memory instruction loads, if it has results of so many `dwords`.
    pub fn access(&mut self, decoded: &Decoded, sources: &[Entry], dwords: usize) -> Vec<Content> {
        let offset = decoded.offset_slot().and_then(|it| decoded.instruction.get(it).integer());
        let (offset, size) = (offset.unwrap_or(0), dwords as u16 * WORD as u16);
        let mut loaded = vec![Content::Unknown];
        for &(source, content) in sources {
            if size > 0 {
                self.load_from(content, offset, &mut loaded);
            }
            match self.values.address_in(content) {
                _ if !source.is_vector() => self.access_near(content, offset),
                // A VGPR may be the address, and it may also be the data.
                Some(id) if size > 0 => {
                    self.access_near(content, offset);
                    let (is_low, is_label) =
                        (content == Content::Low(id), self.values.is_label(content));
                    self.values.uses.extend(is_low.then_some((id, Use::Load(offset, size))));
                    self.values.uses.extend((!is_label).then_some((id, Use::Escape)));
                }
                _ => {
                    // What is stored may be loaded through later.
                    self.outcome.loads_through_table |= content == Content::TableEntry;
                    self.escape(content);
                }
            }
        }
        loaded
    }
}
