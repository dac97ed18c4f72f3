//! What is known of all the registers at one point.

use std::ops::Range;

use gfxpatch_isa::{File, Instruction, Register, WaveSize};

use super::value::{Atom, Values, values};
use crate::banks::Banks;
use crate::names::Names;

/// Something that holds 32 bits, or SCC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// By operand code.
    Scalar(u16),
    Condition,
    /// A VGPR by its physical number: one lane of it, or else any.
    Vector(u16, Option<u8>),
}

/// Stands for all the active lanes, of a VGPR that was written since EXEC last was.
pub const ACTIVE: Option<u8> = Some(u8::MAX);

impl Place {
    /// The places of a register operand.
    pub fn range(register: Register, slot: Option<u8>, banks: Banks) -> Range<Self> {
        match register.file {
            File::Scalar => {
                let end = register.index + u16::from(register.count);
                Self::Scalar(register.index)..Self::Scalar(end)
            }
            File::Condition => Self::Condition..Self::Vector(0, None),
            File::Vector => {
                let tuple = banks.physical(register, slot);
                Self::Vector(tuple.start, None)..Self::Vector(tuple.end, None)
            }
            File::Accumulator => Self::Condition..Self::Condition,
        }
    }
}

/// The numbers that a register operand names, without any bank.
#[inline]
pub fn tuple(register: Register) -> Range<u16> {
    register.index..register.index + u16::from(register.count)
}

/// A bit for each of some scalar registers.
#[inline]
pub fn bits(codes: Range<u16>) -> u128 {
    let below = |end: u16| !u128::MAX.unbounded_shl(end.into());
    below(codes.end) & !below(codes.start)
}

#[derive(Clone, PartialEq)]
pub struct State {
    pub banks: Banks,
    pub wave: WaveSize,
    /// Where the calls of subroutines that lead here return to. Each such chain has its own blocks.
    pub calls: Vec<u64>,
    /// In order. A place that is not listed here, or in a mask, holds [`Atom::Unknown`].
    pub held: Vec<(Place, Values)>,
    /// The SGPRs that hold just what they held when the function was called.
    pub intact: u128,
    /// Those that may hold [`Atom::Computed`].
    pub computed: u128,
    /// The first SGPR of the pair in which every known caller leaves its return address. All bits
    /// are set if there is no known caller.
    pub links: u128,
}

impl State {
    pub fn unknown(wave: WaveSize) -> Self {
        Self {
            banks: Banks::ZERO,
            wave,
            calls: Vec::new(),
            held: Vec::new(),
            intact: 0,
            computed: 0,
            links: u128::MAX,
        }
    }

    #[inline]
    fn indexes(&self, places: &Range<Place>) -> Range<usize> {
        let start = self.held.partition_point(|it| it.0 < places.start);
        start..start + self.held[start..].iter().take_while(|it| it.0 < places.end).count()
    }

    /// What is listed for some places.
    #[inline]
    pub fn within(&self, places: &Range<Place>) -> impl Iterator<Item = Atom> + use<'_> {
        self.held[self.indexes(places)].iter().flat_map(|it| it.1.iter().copied())
    }

    /// The SGPRs that are listed.
    #[inline]
    pub fn listed(&self) -> u128 {
        let codes = self
            .held
            .iter()
            .map_while(|it| if let Place::Scalar(code) = it.0 { Some(code) } else { None });
        codes.fold(0, |all, code| all | bits(code..code + 1))
    }

    /// The registers that are.
    pub fn names(&self) -> Names {
        self.held.iter().fold(Names::default(), |mut names, (place, _)| {
            match *place {
                Place::Scalar(code) => names.scalars |= bits(code..code + 1),
                Place::Condition => names.condition = true,
                Place::Vector(number, _) => names.vectors |= 1 << (number % 128),
            }
            names
        })
    }

    /// Whether an instruction reads or writes a place that is listed, given the SGPRs that are.
    #[inline]
    pub fn is_named_by(&self, instruction: &Instruction, listed: u128) -> bool {
        let Some(&(last, _)) = self.held.last() else { return false };
        let is_listed =
            |register, slot| !self.indexes(&Place::range(register, slot, self.banks)).is_empty();
        let mut is_named = false;
        instruction.for_each_scalar(|register, _| match register.file {
            File::Scalar => is_named |= listed & bits(tuple(register)) != 0,
            _ => is_named |= last >= Place::Condition && is_listed(register, None),
        });
        if last > Place::Condition {
            instruction.for_each_vector(|register, _, slot| is_named |= is_listed(register, slot));
        }
        is_named
    }

    pub fn get(&self, place: Place) -> Values {
        match (self.held.binary_search_by_key(&place, |it| it.0), place) {
            (Ok(index), _) => self.held[index].1.clone(),
            (_, Place::Scalar(code)) if self.intact & bits(code..code + 1) != 0 => {
                [Atom::Entry(code)].into()
            }
            (_, Place::Scalar(code)) if self.computed & bits(code..code + 1) != 0 => {
                [Atom::Computed].into()
            }
            _ => [Atom::Unknown].into(),
        }
    }

    #[inline]
    pub fn forget(&mut self, places: &Range<Place>, is_computed: bool) {
        let indexes = self.indexes(places);
        if !indexes.is_empty() {
            self.held.drain(indexes);
        }
        if let (Place::Scalar(start), Place::Scalar(end)) = (places.start, places.end) {
            let mask = bits(start..end);
            self.intact &= !mask;
            self.computed = self.computed & !mask | if is_computed { mask } else { 0 };
        }
    }

    /// EXEC may have changed.
    pub fn forget_active_lanes(&mut self) {
        self.held.retain(|it| !matches!(it.0, Place::Vector(_, ACTIVE)));
    }

    pub fn set(&mut self, place: Place, atoms: Values) {
        let is_listed = atoms.iter().any(|atom| !matches!(atom, Atom::Unknown | Atom::Computed));
        let mut is_intact = false;
        if let Place::Scalar(code) = place {
            let is_computed = !is_listed && atoms.contains(&Atom::Computed);
            self.forget(&(place..Place::Scalar(code + 1)), is_computed);
            is_intact = *atoms == [Atom::Entry(code)];
            self.intact |= if is_intact { bits(code..code + 1) } else { 0 };
        }
        match (self.held.binary_search_by_key(&place, |it| it.0), is_listed && !is_intact) {
            (Ok(index), true) => self.held[index].1 = atoms,
            (Ok(index), false) => _ = self.held.remove(index),
            (Err(index), true) => self.held.insert(index, (place, atoms)),
            (Err(_), false) => {}
        }
    }

    /// Copies whole VGPRs, with what their lanes hold.
    pub fn copy_vectors(&mut self, from: u16, to: u16, count: u16) {
        let places = |first| Place::Vector(first, None)..Place::Vector(first + count, None);
        let copied = self.held[self.indexes(&places(from))].to_vec();
        self.forget(&places(to), false);
        for (place, atoms) in copied {
            let Place::Vector(number, lane) = place else { continue };
            self.set(Place::Vector(number - from + to, lane), atoms);
        }
    }

    /// What holds where two paths meet. The wave size is that of the first caller.
    pub fn join(&self, other: &Self) -> Self {
        let mut joined = Self {
            banks: self.banks.join(other.banks),
            wave: self.wave,
            calls: self.calls.clone(),
            held: Vec::with_capacity(self.held.len()),
            intact: self.intact & other.intact,
            computed: self.computed | other.computed,
            links: self.links & other.links,
        };
        let mut places = Vec::from_iter(self.held.iter().chain(&other.held).map(|it| it.0));
        places.sort();
        places.dedup();
        for place in places {
            let (own, others) = (self.get(place), other.get(place));
            let is_same = own == others;
            joined.set(place, if is_same { own } else { values([own, others].concat()) });
        }
        joined
    }
}
