//! The registers on which windows are open, in one numbering.

use std::ops::Range;

use gfxpatch_isa::{Access, File, Register};
use gfxpatch_targets::machine::Banks;
use gfxpatch_targets::timing::{Touch, Window};

/// A window is open on *cells*: the SGPRs by their codes, then these.
pub mod cell {
    pub const SCC: u16 = 128;
    /// Stands for an instruction as a whole.
    pub const ITSELF: u16 = 129;
    /// Stands for every register.
    pub const EVERY: u16 = 130;
    /// Three planes follow: whole VGPRs, their low halves and their high halves.
    pub const VGPRS: u16 = 132;
    /// A tuple can run past the last register.
    pub const PLANE: u16 = super::Banks::REGISTERS + 256;
    pub const HALVES: u16 = VGPRS + PLANE;
    pub const COUNT: usize = (VGPRS + 3 * PLANE) as usize;
}

/// Registers that an instruction names or implies.
#[derive(Clone, Copy)]
pub struct Use {
    pub first: u16,
    pub count: u16,
    pub access: Access,
    /// What a memory instruction uses: 0 for whole registers, 1 for a low half and 2 for a high half.
    pub plane: u8,
    /// The same for the half that an operand names.
    pub half: u8,
    /// Its position, if some window asks for that.
    pub operand: u8,
    pub port: u8,
}

impl Use {
    /// Those of the whole registers.
    #[inline]
    pub fn cells(&self) -> Range<u16> {
        self.first..self.first + self.count
    }

    #[inline]
    pub fn cells_in(&self, plane: u8) -> Range<u16> {
        let first = self.first + u16::from(plane) * cell::PLANE;
        first..first + self.count
    }

    #[inline]
    pub fn plane(&self, window: &Window) -> u8 {
        if window.by_halves { self.half } else { self.plane }
    }

    pub fn overlaps(&self, other: &Self, window: &Window) -> bool {
        self.first < other.cells().end
            && other.first < self.cells().end
            && self.plane(window) ^ other.plane(window) != 3
    }

    pub fn is_vector(&self) -> bool {
        self.first >= cell::VGPRS
    }

    #[inline(always)]
    pub fn is(&self, touch: Touch) -> bool {
        touch.has(self.access)
            && match touch {
                Touch::Operands(positions) => positions.contains(&self.operand),
                Touch::Ports(ports) => ports.contains(&self.port),
                Touch::LastPair => self.count == 2 && !self.is_vector(),
                _ => true,
            }
    }
}

/// A register that one `half` of a VOPD instruction writes, and its other half uses in this way.
pub fn crossing(uses: &[Use], half: usize, touch: Touch) -> Option<u16> {
    let second = 1 + uses.iter().skip(1).position(|used| used.is(Touch::Writes))?;
    let halves = <[_; 2]>::from(uses.split_at(second));
    let mut cells = halves[1 - half].iter().filter(|used| used.is(touch)).flat_map(Use::cells);
    cells.find(|cell| halves[half][0].cells().contains(cell))
}

/// Whether a window is about a cell's register at all.
#[inline]
pub fn is_about(window: &Window, cell: u16) -> bool {
    match cell {
        ..cell::SCC => window.among.sgprs >> cell & 1 == 1,
        cell::SCC => window.among.scc,
        _ => window.among.vgprs,
    }
}

/// The register that a cell stands for.
pub fn register_of(cell: u16) -> Option<Register> {
    match cell {
        ..cell::SCC => Some(Register::new(File::Scalar, cell, 1)),
        cell::SCC => Some(Register::new(File::Condition, 0, 1)),
        cell::VGPRS.. => Some(Register::new(File::Vector, (cell - cell::VGPRS) % cell::PLANE, 1)),
        _ => None,
    }
}
