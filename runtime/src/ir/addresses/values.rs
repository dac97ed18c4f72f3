//! The addresses and constants that the analysis of one group has met, and what is done with them.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::{Index, RangeInclusive};

use foldhash::HashMap;
use gfxpatch_isa::Slot;

use super::content::{AddressId, Content};
use crate::ir::Part;

/// Where an address comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The instruction at this address read the PC.
    Pc(u64),
    /// The call at this address left it.
    Call(u64),
    /// A caller outside the group left it in the pair that starts at this SGPR.
    Caller(u16),
    /// It was loaded from where a relocation stores it, or from a table of distances, which was
    /// found from what this instruction read or left.
    Table(u64),
    /// A constant was added to another address.
    Sum(AddressId),
}

/// What an address names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    /// Something outside the code, which never moves.
    Data,
    /// The start of a function, or a place in an unknown caller. Code may pass it around freely.
    Function,
    /// Any other place in the code.
    Label,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    /// For a caller's, only what has been added.
    pub value: u64,
    pub origin: Origin,
    pub class: Class,
    /// For the first sum after a read of the PC, the operands that could give it another value.
    pub distance: Option<Distance>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Distance {
    pub low: (Immediate, Part),
    pub high: Option<Immediate>,
    /// Whether it must stay below zero, since its magnitude is subtracted.
    pub is_negative: bool,
    /// The additions.
    pub sums: [u64; 2],
}

/// The operand that a constant was written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Immediate {
    pub address: u64,
    pub slot: Slot,
    /// What its instruction adds to it.
    pub bias: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Constant {
    pub value: u32,
    /// Absent if it was loaded, or worked out from others.
    pub written: Option<Immediate>,
    /// Whether the operand has 64 bits, of which this is a half.
    pub is_half: bool,
    /// Whether this is the operand's negation.
    pub is_negated: bool,
    /// How many operations it took to work out.
    pub depth: u8,
}

impl Constant {
    pub fn new(value: u32, written: Option<Immediate>) -> Self {
        Self { value, written, is_half: false, is_negated: false, depth: 0 }
    }
}

/// The addition of a constant to the low half of an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sum {
    pub address: u64,
    pub from: AddressId,
    pub low: Constant,
    pub subtracts: bool,
}

/// What is done with an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// A jump or call goes there, and is followed inside the group.
    Branch,
    /// A jump or call goes there, and leaves the group.
    Call,
    /// So many bytes are loaded, at this offset from it.
    Load(i64, u16),
    /// Memory is accessed at this offset, plus one that is not known.
    LoadNear(i64),
    /// A jump or call goes to an offset that is not known.
    JumpNear,
    /// Something else depends on its value.
    Arithmetic,
    /// It goes where it cannot be followed.
    Escape,
    /// The result of arithmetic on it does.
    EscapeNear,
    /// A register still holds it when other code takes over.
    LeftOver,
    /// One holds the result of arithmetic on it then.
    LeftOverNear,
}

/// Gives equal values one number.
pub struct Interner<T> {
    values: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: Copy + Eq + Hash> Interner<T> {
    pub fn add(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }

    pub fn all(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

#[derive(Default)]
pub struct Values {
    pub addresses: Interner<Address>,
    pub constants: Interner<Constant>,
    pub sums: Interner<Sum>,
    pub uses: BTreeSet<(AddressId, Use)>,
    /// The instructions whose constants must stay, since more than a distance depends on them.
    pub fixed: BTreeSet<u64>,
    /// Those whose constants a register still holds when other code takes over.
    pub left_over: BTreeSet<u64>,
    /// The addresses that one does.
    pub passed: BTreeSet<AddressId>,
    /// Those of them that a call through a pointer gets.
    pub passed_to_pointer: BTreeSet<AddressId>,
    /// Those of them that a call left.
    pub passed_links: BTreeSet<AddressId>,
    /// The addresses of the group's own subroutines.
    pub called: BTreeSet<AddressId>,
    /// The addresses to which something is added that is not known.
    pub indexed: BTreeSet<AddressId>,
    /// The additions that meet more than one address, or something else on another path.
    pub mixed: BTreeSet<u64>,
    /// The values that the constants of some instructions can take without turning a branch.
    pub bounds: HashMap<u64, RangeInclusive<i64>>,
}

impl Values {
    /// An address that is no sum.
    pub fn add_root(&mut self, origin: Origin, value: u64, class: Class) -> AddressId {
        self.addresses.add(Address { value, origin, class, distance: None })
    }

    /// The address that a dword is a part of, or was made from.
    pub fn address_in(&self, content: Content) -> Option<AddressId> {
        match content {
            Content::Low(id) | Content::High(id) | Content::Offset(id) => Some(id),
            Content::PartialSum(sum) | Content::Carry(sum) => Some(self.sums[sum].from),
            _ => None,
        }
    }

    /// The same, unless it is the high half of what a call left. That tells no place from another, and
    /// compilers read it where an operand's high half does not matter.
    pub fn place_in(&self, content: Content) -> Option<AddressId> {
        let is_link = |id: AddressId| matches!(self.addresses[id].origin, Origin::Call(_));
        self.address_in(content).filter(|&id| content != Content::High(id) || !is_link(id))
    }

    pub fn class_in(&self, content: Content) -> Option<Class> {
        self.address_in(content).map(|id| self.addresses[id].class)
    }

    pub fn is_label(&self, content: Content) -> bool {
        self.class_in(content) == Some(Class::Label)
    }

    pub fn is_function(&self, content: Content) -> bool {
        self.class_in(content) == Some(Class::Function)
    }

    /// An address and those that it was added up from.
    pub fn lineage(&self, id: AddressId) -> impl Iterator<Item = AddressId> {
        std::iter::successors(Some(id), |&id| match self.addresses[id].origin {
            Origin::Sum(from) => Some(from),
            _ => None,
        })
    }

    pub fn root(&self, id: AddressId) -> Origin {
        self.addresses[self.lineage(id).last().unwrap_or(id)].origin
    }

    /// The instruction that an address goes back to, unless a caller left it.
    pub fn source(&self, id: AddressId) -> Option<u64> {
        match self.root(id) {
            Origin::Pc(at) | Origin::Call(at) | Origin::Table(at) => Some(at),
            _ => None,
        }
    }

    /// The origin of what is loaded through an address.
    pub fn loaded_through(&self, id: AddressId) -> Origin {
        Origin::Table(self.source(id).unwrap_or_default())
    }

    pub fn is_return_address(&self, id: AddressId) -> bool {
        matches!(self.root(id), Origin::Caller(_) | Origin::Call(_))
    }

    /// Whether an address is that of a label, and comes from no call.
    pub fn is_built_label(&self, id: AddressId) -> bool {
        self.addresses[id].class == Class::Label && !self.is_return_address(id)
    }

    /// The pair in which a caller left the return address that a dword belongs to.
    pub fn caller_in(&self, content: Content) -> Option<u16> {
        match self.root(self.address_in(content)?) {
            Origin::Caller(pair) => Some(pair),
            _ => None,
        }
    }

    /// Whether an address has been run or loaded from. A register may hold it for that reason alone.
    pub fn is_spent(&self, id: AddressId) -> bool {
        let mut uses = self.uses.range((id, Use::Branch)..(id + 1, Use::Branch));
        uses.any(|it| !matches!(it.1, Use::LeftOver | Use::LeftOverNear | Use::Arithmetic))
    }

    /// Whether an address has served loads, and no jump or call.
    pub fn is_only_loaded(&self, id: AddressId) -> bool {
        let uses = self.uses.range((id, Use::Branch)..(id + 1, Use::Branch)).map(|it| it.1);
        uses.clone().any(|it| matches!(it, Use::Load(..) | Use::LoadNear(_)))
            && !uses.clone().any(|it| matches!(it, Use::Branch | Use::Call | Use::JumpNear))
    }

    /// Whether other code may get an address among the code that has served no jump here.
    pub fn hands_label_on(&self) -> bool {
        let left = self.uses.iter().filter(|it| matches!(it.1, Use::LeftOver | Use::LeftOverNear));
        let is_open =
            |id| !self.is_spent(id) || self.passed.contains(&id) && self.is_only_loaded(id);
        left.map(|it| it.0).any(|id| self.addresses[id].class == Class::Label && is_open(id))
    }

    /// The instruction of each constant of each distance.
    pub fn distance_operands(&self) -> impl Iterator<Item = u64> {
        let distances = self.addresses.all().iter().filter_map(|address| address.distance);
        distances.flat_map(|it| [Some(it.low.0), it.high]).flatten().map(|it| it.address)
    }

    /// Notes that something depends on the value of a constant.
    pub fn fix(&mut self, constant: Constant) {
        self.fixed.extend(constant.written.map(|immediate| immediate.address));
    }
}
