//! Instructions, reduced to what the dataflow asks of them.

use std::collections::HashMap;
use std::ops::Range;

use gfxpatch_isa::scan::positions;
use gfxpatch_isa::{Access, File, FormId, Half, Instruction, Register, Value};
use gfxpatch_targets::machine::{Banks, size_of};
use gfxpatch_targets::timing::{Classes, Timing, Touch, Window};

use super::masks::{Behaviour, Masks};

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
    first: u16,
    count: u16,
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

#[derive(Clone, Copy)]
pub struct Step {
    pub address: u64,
    /// The windows for which it has something to hold.
    pub opens: u64,
    /// Those that it closes.
    pub ends: u64,
    first_use: u32,
    first_wait: u32,
    behaviour: u32,
    /// One more than the highest VGPR that it names, or 0 if there is none or it is vague.
    pub vgprs_end: u16,
    pub size: u8,
    uses: u8,
    waits: u8,
    /// Whether its uses cover all that it may touch, because an index or a bank is not known.
    pub is_vague: bool,
    /// Whether code outside the graph runs after it.
    pub leaves: bool,
}

impl Step {
    /// The same instruction elsewhere.
    #[inline]
    pub fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }
}

/// Holds what steps refer to.
pub struct Pool {
    pub timing: &'static Timing,
    pub masks: Masks,
    behaviours: Vec<Behaviour>,
    by_classes: HashMap<Classes, u32>,
    /// The behaviour that each form had last, which is nearly always the one that it has next.
    by_form: Vec<u32>,
    /// For the few forms that patches hold.
    opened_by_forms: Vec<(FormId, u64)>,
    uses: Vec<Use>,
    /// Counters and counts.
    waits: Vec<(u8, u8)>,
}

impl Pool {
    pub fn new(timing: &'static Timing) -> Self {
        let (behaviours, by_classes, opened_by_forms, uses, waits) = Default::default();
        let by_form = vec![0; timing.isa.forms.len()];
        Self {
            timing,
            masks: Masks::new(timing),
            behaviours,
            by_classes,
            by_form,
            opened_by_forms,
            uses,
            waits,
        }
    }

    /// How many uses it holds.
    pub fn size(&self) -> usize {
        self.uses.len() + self.waits.len()
    }

    /// Forgets all steps.
    pub fn clear(&mut self) {
        self.uses.clear();
        self.waits.clear();
    }

    #[inline]
    pub fn behaviour(&self, step: &Step) -> &Behaviour {
        &self.behaviours[step.behaviour as usize]
    }

    #[inline]
    pub fn uses(&self, step: &Step) -> &[Use] {
        &self.uses[step.first_use as usize..][..step.uses.into()]
    }

    #[inline]
    pub fn waits(&self, step: &Step) -> &[(u8, u8)] {
        &self.waits[step.first_wait as usize..][..step.waits.into()]
    }

    /// The windows of which instructions of a form may be the first.
    #[inline]
    pub fn opened_by(&mut self, form: FormId) -> u64 {
        if let Some(known) = self.opened_by_forms.iter().find(|known| known.0 == form) {
            return known.1;
        }
        let sample = self.timing.isa.forms().find(|sample| sample.form() == form);
        let behaviour = sample.map(|sample| self.behaviour_of(&sample));
        let opens = behaviour.map_or(u64::MAX, |it| self.behaviours[it as usize].opens);
        self.opened_by_forms.push((form, opens));
        opens
    }

    #[inline]
    fn behaviour_of(&mut self, instruction: &Instruction) -> u32 {
        let classes = self.timing.classes_of(instruction);
        let last = &mut self.by_form[usize::from(instruction.form().0)];
        if self.behaviours.get(*last as usize).is_none_or(|known| known.classes != classes) {
            *last = *self.by_classes.entry(classes).or_insert_with(|| {
                self.behaviours.push(Behaviour::new(self.timing, classes));
                self.behaviours.len() as u32 - 1
            });
        }
        *last
    }

    #[inline]
    pub fn add(&mut self, address: u64, instruction: &Instruction, banks: Banks) -> Step {
        let (first_use, first_wait) = (self.uses.len(), self.waits.len());
        let behaviour = self.behaviour_of(instruction);
        let Behaviour { classes, names_operands, half, opens, may_end, ref ending, .. } =
            self.behaviours[behaviour as usize];
        if classes & self.timing.waiting != 0 {
            let waits = &mut self.waits;
            self.timing
                .for_each_wait(instruction, |counter, count| waits.push((counter as u8, count)));
        }
        let mut is_vague = instruction.is_indexed();
        instruction.for_each_register(|register, mut access, slot| {
            let (mut first, mut count) = (register.index, u16::from(register.count));
            match register.file {
                File::Scalar => count = count.min(cell::SCC.saturating_sub(first)),
                File::Condition => (first, count) = (cell::SCC, 1),
                File::Vector | File::Accumulator => {
                    match slot.map_or(Some(0), |slot| banks.get(slot)) {
                        Some(bank) => first += bank * Banks::SIZE,
                        None => (count, is_vague) = (count + Banks::REGISTERS - Banks::SIZE, true),
                    }
                    first += cell::VGPRS;
                }
            }
            let half = register.half.map_or(0, |half| 1 + u8::from(half == Half::High));
            if half != 0 && access == Access::Modify && classes & self.timing.half_writers != 0 {
                access = Access::Write;
            }
            let port = slot.unwrap_or(u8::MAX);
            self.uses.push(Use { first, count, access, plane: 0, half, operand: u8::MAX, port });
        });
        let uses = &mut self.uses[first_use..];
        if names_operands {
            number_operands(instruction, half, uses);
        }
        if instruction.is_indexed() {
            let Timing { indexes_only_source, indexes_only_result, .. } = self.timing;
            widen(instruction, uses, |access| match access {
                Access::Read => classes & indexes_only_result == 0,
                _ => classes & indexes_only_source == 0,
            });
        }
        let (mut end, mut held, mut ended) = (0, self.masks.holding.whole, ending.whole);
        for used in &*uses {
            let among = self.masks.among_any(used);
            held |= self.masks.holding.of(used, opens) & among;
            ended |= ending.of(used, may_end) & among;
            end = end.max(used.cells().end);
        }
        let ends = |window: &Window| {
            let is_among = |used: &Use| used.cells().any(|cell| is_about(window, cell));
            window.ends.iter().filter(|end| end.0 & classes != 0).any(|&(_, touch)| {
                matches!(touch, Touch::Itself) || uses.iter().any(|it| it.is(touch) && is_among(it))
            })
        };
        let spared =
            positions(ended & ending.inexact).filter(|&it| !ends(&self.timing.windows[it]));
        Step {
            address,
            opens: opens & held,
            ends: spared.fold(ended, |all, index| all ^ 1 << index),
            vgprs_end: if is_vague { 0 } else { end.saturating_sub(cell::VGPRS) },
            size: size_of(instruction) as u8,
            first_use: first_use as u32,
            first_wait: first_wait as u32,
            behaviour,
            uses: uses.len() as u8,
            waits: (self.waits.len() - first_wait) as u8,
            is_vague,
            leaves: false,
        }
    }
}

fn number_operands(instruction: &Instruction, half: Option<(u8, u8)>, uses: &mut [Use]) {
    let vgprs = (0..).zip(instruction.operands()).filter(|(_, operand)| {
        matches!(operand.value, Value::Register(register) if register.file != File::Scalar)
    });
    for (used, (position, _)) in uses.iter_mut().filter(|used| used.is_vector()).zip(vgprs) {
        used.operand = position;
        if let Some((_, plane)) = half.filter(|half| half.0 == position) {
            used.plane = plane;
            // It counts as modifying the register only because it keeps the other half.
            if used.access == Access::Modify {
                used.access = Access::Write;
            }
        }
    }
}

/// The encoding shows only the base, to which a run-time index is added.
fn widen(instruction: &Instruction, uses: &mut [Use], is_indexed: impl Fn(Access) -> bool) {
    let indexes_vgprs = uses.iter().any(Use::is_vector);
    let files = instruction.isa().registers.numbered.iter();
    let sgprs = files.map(|file| u16::from(file.count)).max().unwrap_or(0);
    let end = if indexes_vgprs { cell::VGPRS + Banks::REGISTERS } else { sgprs };
    for used in
        uses.iter_mut().filter(|used| used.is_vector() == indexes_vgprs && is_indexed(used.access))
    {
        used.count = used.count.max(end.saturating_sub(used.first));
    }
}
