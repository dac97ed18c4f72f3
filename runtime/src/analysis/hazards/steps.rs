//! Instructions, reduced to what the dataflow asks of them.

use foldhash::HashMap;

use gfxpatch_isa::scan::positions;
use gfxpatch_isa::{Access, File, Half, Instruction, Value};
use gfxpatch_targets::machine::{Banks, size_of};
use gfxpatch_targets::timing::{Classes, Timing, Touch, Window};

use super::cells::{Use, cell, is_about};
use super::masks::{Behaviour, Masks};

#[derive(Clone, Copy)]
pub struct Step {
    pub address: u64,
    /// The windows for which it has something to hold.
    pub opens: u64,
    /// Those that it closes.
    pub ends: u64,
    pub first_use: u32,
    pub first_wait: u32,
    pub behaviour: u32,
    /// One more than the highest VGPR that it names, or 0 if there is none or it is vague.
    pub vgprs_end: u16,
    pub size: u8,
    pub uses: u8,
    pub waits: u8,
    /// Whether its uses cover all that it may touch, because an index or a bank is not known.
    pub is_vague: bool,
    /// Whether code outside the graph runs after it.
    pub leaves: bool,
}

/// Holds what steps refer to.
pub struct Pool {
    pub timing: &'static Timing,
    pub masks: Masks,
    behaviours: Vec<Behaviour>,
    by_classes: HashMap<Classes, u32>,
    uses: Vec<Use>,
    /// Counters and counts.
    waits: Vec<(u8, u8)>,
}

impl Pool {
    pub fn new(timing: &'static Timing) -> Self {
        let (behaviours, by_classes, uses, waits) = Default::default();
        let masks = Masks::new(timing);
        Self { timing, masks, behaviours, by_classes, uses, waits }
    }

    /// Forgets all steps if it holds more than so many uses, and tells whether it did.
    pub fn clear_if_above(&mut self, most: usize) -> bool {
        let is_large = self.uses.len() + self.waits.len() > most;
        if is_large {
            (self.uses, self.waits) = Default::default();
        }
        is_large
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

    #[inline]
    fn behaviour_of(&mut self, instruction: &Instruction) -> u32 {
        let classes = self.timing.classes_of(instruction);
        *self.by_classes.entry(classes).or_insert_with(|| {
            self.behaviours.push(Behaviour::new(self.timing, classes));
            self.behaviours.len() as u32 - 1
        })
    }

    #[inline]
    pub fn add(&mut self, address: u64, instruction: &Instruction, banks: Banks) -> Step {
        let (first_use, first_wait) = (self.uses.len(), self.waits.len());
        let behaviour = self.behaviour_of(instruction);
        let Behaviour { classes, names_operands, half, opens, ref ending, .. } =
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
                    match banks.first_vgpr(slot) {
                        Some(bank) => first += bank,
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
            ended |= ending.of(used, ending.all) & among;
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
