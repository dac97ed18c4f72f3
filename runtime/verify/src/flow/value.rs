//! What a register may hold, in the old program and in the new one at once.

use std::rc::Rc;

/// Arithmetic on a larger set gives up, so that a loop cannot make new values for ever.
pub const MOST: usize = 16;

/// One quantity in both programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair {
    pub old: u64,
    pub new: u64,
}

impl Pair {
    pub fn same(value: u64) -> Self {
        Self { old: value, new: value }
    }

    pub fn differs(self) -> bool {
        self.old != self.new
    }

    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { old: change(self.old), new: change(self.new) }
    }

    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self { old: combine(self.old, other.old), new: combine(self.new, other.new) }
    }

    pub fn low(self) -> Self {
        self.map(|value| value as u32 as u64)
    }
}

/// A value that the code shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    Number(Pair),
    /// It counts from where the object is loaded, since it comes from the PC.
    Address(Pair),
}

impl Known {
    /// Stands for every address outside the code that is the same in both programs.
    pub const DATA: Self = Self::Address(Pair { old: u64::MAX, new: u64::MAX });

    pub fn pair(self) -> Pair {
        let (Self::Number(pair) | Self::Address(pair)) = self;
        pair
    }

    pub fn map(self, change: impl Fn(Pair) -> Pair) -> Self {
        match self {
            Self::Number(pair) => Self::Number(change(pair)),
            Self::Address(pair) => Self::Address(change(pair)),
        }
    }
}

/// One thing that 32 bits may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    /// It was loaded or passed in.
    Unknown,
    /// It was computed, from nothing that a rewrite changes.
    Computed,
    /// What this SGPR held when the function was called.
    Entry(u16),
    /// A half of something unknown, plus a constant. With an SGPR, it is that half of what its
    /// pair held then.
    Shifted(Option<u16>, i32),
    /// The low half of a value. The rest is cut off.
    Low(Known),
    /// The high half of this value.
    High(Known),
    /// In SCC: the carry from adding `addend` to the low half of an address.
    Carry { low: Pair, addend: Pair },
    /// It was computed from this value and from something unknown.
    Derived(Known),
}

impl Atom {
    pub fn number(pair: Pair) -> Self {
        Self::Low(Known::Number(pair.low()))
    }

    /// Its 32 bits, if it is part of a number.
    pub fn as_number(self) -> Option<Pair> {
        match self {
            Self::Low(Known::Number(pair)) => Some(pair),
            Self::High(Known::Number(pair)) => Some(pair.map(|value| value >> 32)),
            _ => None,
        }
    }

    pub fn is_plain_number(self) -> bool {
        self.as_number().is_some_and(|pair| !pair.differs())
    }

    /// The value behind it, if a rewrite may have changed that or its meaning.
    pub fn sensitive(self) -> Option<Known> {
        match self {
            _ if self.is_plain_number() => None,
            Self::Low(known) | Self::High(known) | Self::Derived(known) => Some(known),
            _ => None,
        }
    }
}

/// One thing that a register pair may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wide {
    Unknown,
    Computed,
    /// What the pair that starts at this SGPR held when the function was called.
    Entry(u16),
    /// That, or something unknown, plus a constant.
    Shifted(Option<u16>, i32),
    Exact(Known),
    Derived(Known),
}

impl Wide {
    /// Adds a constant to a value that the code does not show.
    pub fn shifted(self, more: u64) -> Option<Self> {
        let (first, by) = match self {
            Self::Unknown => (None, 0),
            Self::Entry(first) => (Some(first), 0),
            Self::Shifted(first, by) => (first, by),
            _ => return None,
        };
        let by = by.checked_add((more as i64).try_into().ok()?)?;
        Some(if by == 0 {
            first.map_or(Self::Unknown, Self::Entry)
        } else {
            Self::Shifted(first, by)
        })
    }

    pub fn halves(self) -> [Atom; 2] {
        match self {
            Self::Unknown => [Atom::Unknown; 2],
            Self::Computed => [Atom::Computed; 2],
            Self::Entry(first) => [Atom::Entry(first), Atom::Entry(first + 1)],
            Self::Shifted(first, by) => {
                [0, 1].map(|half| Atom::Shifted(first.map(|it| it + half), by))
            }
            Self::Exact(known) => [Atom::Low(known.map(Pair::low)), Atom::High(known)],
            Self::Derived(known) => [Atom::Derived(known); 2],
        }
    }
}

/// Everything that 32 bits may hold, in order.
pub type Values = Rc<[Atom]>;

pub fn values(atoms: impl IntoIterator<Item = Atom>) -> Values {
    let mut atoms = Vec::from_iter(atoms);
    atoms.sort_unstable();
    atoms.dedup();
    let numbers = atoms.iter().filter(|atom| atom.is_plain_number()).count();
    if numbers > MOST || numbers > 0 && atoms.contains(&Atom::Computed) {
        atoms.retain(|&atom| !atom.is_plain_number());
        return values(atoms.into_iter().chain([Atom::Computed]));
    }
    atoms.into()
}

/// Everything that a pair with these halves may hold. A half that lacks its other half counts as
/// computed.
pub fn wide(low: &[Atom], high: &[Atom]) -> Vec<Wide> {
    let mut all = Vec::new();
    let mut matched = vec![false; low.len()];
    let lone = |atom: Atom| match atom {
        Atom::Unknown | Atom::Entry(_) => Wide::Unknown,
        _ => atom.sensitive().map_or(Wide::Computed, Wide::Derived),
    };
    for &atom in high {
        let before = all.len();
        let whole = match atom {
            Atom::High(known) => Some(Wide::Exact(known)),
            Atom::Entry(second @ 1..) => Some(Wide::Entry(second - 1)),
            Atom::Shifted(second, by) => {
                Some(Wide::Shifted(second.map(|it| it.saturating_sub(1)), by))
            }
            _ => None,
        };
        if let Some(whole) = whole
            && let Ok(at) = low.binary_search(&whole.halves()[0])
        {
            matched[at] = true;
            all.push(whole);
        } else if let Some(upper) = atom.as_number() {
            for (lower, matched) in low.iter().zip(&mut matched) {
                let Some(lower) = lower.as_number() else { continue };
                *matched = true;
                all.push(Wide::Exact(Known::Number(upper.zip(lower, |up, low| up << 32 | low))));
            }
        }
        all.extend((all.len() == before).then(|| lone(atom)));
    }
    all.extend(low.iter().zip(matched).filter(|it| !it.1).map(|(&atom, _)| lone(atom)));
    all.sort_unstable();
    all.dedup();
    all
}
