//! What some new instructions leave changed, beyond what the old one changed.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use foldhash::{HashMap, HashMapExt};
use gfxpatch_isa::{Access, File, Instruction, Operand, Slot, Value};

use super::stale::Stale;
use crate::banks::Banks;
use crate::flow::step::offset;
use crate::{Case, Role, WORD};

/// Few patches write more.
const USUAL_CELLS: usize = 24;

/// Something that a patch can write, or save a register in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cell {
    Scalar(u16),
    Condition,
    Vector(u16, Lanes),
    /// Private memory, by base register and offset.
    Memory(Option<u16>, i64, Lanes),
}

impl Hash for Cell {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_i64(match *self {
            Self::Scalar(number) | Self::Vector(number, _) => number.into(),
            Self::Condition => 0,
            Self::Memory(_, offset, _) => offset,
        });
    }
}

/// Lanes, by the EXEC mask with which the patch starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Lanes {
    Active,
    Inactive,
    One(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Content {
    /// What this cell held before the patch.
    Of(Cell),
    /// One of two numbers, by the SCC from before the patch.
    Selected,
    /// The complement of what this cell held.
    Inverse(Cell),
    Other,
}

pub struct Effect<'a> {
    case: &'a Case<'a>,
    pub banks: Banks,
    /// Each cell that has been written, with the number of writes before its last one.
    cells: HashMap<Cell, (Content, usize)>,
    writes: usize,
    /// One more than the highest VGPR that is named.
    pub vectors: u16,
    /// The bytes of private memory that it saves registers in, apart from those on the stack.
    pub spilled: Option<Range<i64>>,
    /// Whether it has waited for every memory instruction that could be replayed.
    has_waited: bool,
    /// What it writes without having done so.
    unguarded: Vec<Cell>,
    /// The VGPRs that it writes in a bank that is not known.
    in_unknown_bank: Vec<u16>,
}

impl<'a> Effect<'a> {
    pub fn new(case: &'a Case<'a>, banks: Banks) -> Self {
        let (unguarded, in_unknown_bank) = Default::default();
        Self {
            case,
            banks,
            cells: HashMap::with_capacity(USUAL_CELLS),
            writes: 0,
            vectors: 0,
            spilled: None,
            has_waited: false,
            unguarded,
            in_unknown_bank,
        }
    }

    fn get(&self, cell: Cell) -> Content {
        let listed = self.cells.get(&cell).map(|it| it.0);
        listed.unwrap_or_else(|| match cell {
            Cell::Memory(..) => Content::Other,
            Cell::Vector(number, Lanes::One(_))
                if !self.is_intact(Cell::Vector(number, Lanes::Active)) =>
            {
                Content::Other
            }
            _ => Content::Of(cell),
        })
    }

    fn is_intact(&self, cell: Cell) -> bool {
        self.get(cell) == Content::Of(cell)
    }

    fn set(&mut self, cell: Cell, content: Content) {
        // Writes to the active lanes and then to the others replace what single ones held.
        if let Cell::Vector(number, Lanes::Inactive) = cell {
            let active = self.cells.get(&Cell::Vector(number, Lanes::Active)).map_or(0, |it| it.1);
            let is_one = |other| matches!(other, Cell::Vector(it, Lanes::One(_)) if it == number);
            self.cells.retain(|&other, written| !(is_one(other) && written.1 < active));
        }
        self.cells.insert(cell, (content, self.writes));
        self.writes += 1;
        self.unguarded.extend((!self.has_waited).then_some(cell));
    }

    /// The lanes that a vector instruction reaches. A patch changes EXEC only to reach the others.
    fn lanes(&self) -> &'static [Lanes] {
        match self.get(Cell::Scalar(self.case.processor.exec)) {
            Content::Of(Cell::Scalar(code)) if code == self.case.processor.exec => &[Lanes::Active],
            Content::Inverse(_) => &[Lanes::Inactive],
            _ => &[Lanes::Active, Lanes::Inactive],
        }
    }

    /// One dword of a register operand.
    fn cell(&self, operand: Option<Operand>, dword: u16, lanes: Lanes) -> Option<Cell> {
        let Operand { value: Value::Register(register), bank, .. } = operand? else { return None };
        match register.file {
            File::Scalar => Some(Cell::Scalar(register.index + dword)),
            _ => Some(Cell::Vector(self.banks.physical(register, bank).start + dword, lanes)),
        }
    }

    /// Adds an instruction that is taken to destroy all that it writes.
    fn overwrite(&mut self, instruction: &Instruction, lanes: &[Lanes]) {
        instruction.for_each_register(|register, access, slot| {
            let tuple = self.banks.physical(register, slot);
            if register.file == File::Vector {
                self.vectors = self.vectors.max(tuple.end);
            }
            for number in tuple.filter(|_| access != Access::Read) {
                match register.file {
                    File::Scalar => self.set(Cell::Scalar(number), Content::Other),
                    File::Condition => self.set(Cell::Condition, Content::Other),
                    _ => {
                        lanes
                            .iter()
                            .for_each(|&it| self.set(Cell::Vector(number, it), Content::Other));
                        self.in_unknown_bank.extend((!self.banks.knows(slot)).then_some(number));
                    }
                }
            }
        });
        self.banks = self.banks.after(self.case.role(instruction));
        self.has_waited &= !instruction.accesses_memory();
        self.has_waited |= self.case.processor.replay_waits.contains(&instruction.words()[0]);
    }

    /// Adds the old instruction.
    pub fn add_site(&mut self, instruction: &Instruction) {
        self.overwrite(instruction, &[Lanes::Active]);
    }

    /// Adds a new one, which may save or restore a register.
    pub fn add(&mut self, instruction: &Instruction) {
        let (role, lanes) = (self.case.role(instruction), self.lanes());
        let moves = self.moves(instruction, role);
        let is_one_lane = matches!(moves[..], [(Cell::Vector(_, Lanes::One(_)), _)]);
        let reached = match role {
            Some(Role::WritesLane) if is_one_lane => &[][..],
            Some(Role::WritesLane) => &[Lanes::Active, Lanes::Inactive],
            _ => lanes,
        };
        self.overwrite(instruction, reached);
        for (cell, content) in moves {
            if let Cell::Memory(None, offset, _) = cell {
                let Range { start, end } = self.spilled.take().unwrap_or(offset..offset);
                self.spilled = Some(start.min(offset)..end.max(offset + WORD as i64));
            }
            self.set(cell, content);
        }
    }

    /// The cells that it writes with a known content.
    fn moves(&self, instruction: &Instruction, role: Option<Role>) -> Vec<(Cell, Content)> {
        let operand = |index| instruction.operand(index);
        let constant = |index| instruction.get(Slot::Operand(index)).integer();
        let copy = |to: Option<Cell>, from: Option<Cell>| Some((to?, self.get(from?)));
        let each_lane = |between: &dyn Fn(Lanes) -> Option<(Cell, Content)>| {
            Vec::from_iter(self.lanes().iter().filter_map(|&lanes| between(lanes)))
        };
        let spill =
            self.case.processor.spill.iter().flatten().position(|&it| it == instruction.opcode());
        if let Some(direction) = spill {
            let in_file = |file| {
                let mut operands = instruction.operands();
                operands.find(|it| matches!(it.value, Value::Register(it) if it.file == file))
            };
            let base = match self.cell(in_file(File::Scalar), 0, Lanes::Active) {
                Some(cell @ Cell::Scalar(code)) if self.is_intact(cell) => Some(code),
                Some(_) => return Vec::new(),
                None => None,
            };
            return each_lane(&|lanes| {
                let memory = Some(Cell::Memory(base, offset(instruction), lanes));
                let vector = self.cell(in_file(File::Vector), 0, lanes);
                if direction == 0 { copy(memory, vector) } else { copy(vector, memory) }
            });
        }
        match role {
            Some(Role::WritesLane | Role::ReadsLane) => {
                Vec::from_iter(constant(2).and_then(|lane| {
                    let [to, from] =
                        [0, 1].map(|index| self.cell(operand(index), 0, Lanes::One(lane)));
                    Some((to?, from.map_or(Content::Other, |from| self.get(from))))
                }))
            }
            Some(Role::Adds { negates: true, reads_carry: false, .. })
                if constant(1) == Some(-1) =>
            {
                let inverse = |dword| {
                    let [to, from] = [0, 2].map(|it| self.cell(operand(it), dword, Lanes::Active));
                    match self.get(from.filter(|_| from == to)?) {
                        Content::Of(cell) if Some(cell) == to => {
                            Some((cell, Content::Inverse(cell)))
                        }
                        Content::Inverse(cell) => Some((to?, Content::Of(cell))),
                        _ => None,
                    }
                };
                (0..instruction.operand_dwords(0).into()).filter_map(inverse).collect()
            }
            Some(Role::Copies) if operand(2).is_none() => {
                let dwords = 0..instruction.operand_dwords(0).into();
                let each = dwords.flat_map(|dword| {
                    each_lane(&|lanes| {
                        copy(
                            self.cell(operand(0), dword, lanes),
                            self.cell(operand(1), dword, lanes),
                        )
                    })
                });
                each.collect()
            }
            Some(Role::Copies) if self.is_intact(Cell::Condition) => {
                let selected = constant(1).zip(constant(2)).filter(|(set, clear)| set != clear);
                let selected = selected.map(|_| Content::Selected);
                Vec::from_iter(self.cell(operand(0), 0, Lanes::Active).zip(selected))
            }
            // A test of that number brings SCC back. Its sense is a matter for the rule's own tests.
            _ if self.cell(operand(0), 0, Lanes::Active).map(|it| self.get(it))
                == Some(Content::Selected)
                && instruction.operands().all(|operand| operand.access == Access::Read) =>
            {
                let mut writes = false;
                instruction.for_each_scalar(|it, access| {
                    writes |= it.file == File::Condition && access == Access::Write
                });
                Vec::from_iter(writes.then_some((Cell::Condition, Content::Of(Cell::Condition))))
            }
            _ => Vec::new(),
        }
    }

    /// The registers that it writes while a replay may still read them, and `site` does not write.
    pub fn unguarded(&self, site: &Self) -> Vec<Stale> {
        let can_replay = !self.case.processor.replay_waits.is_empty();
        let own = self.unguarded.iter().filter(|&&cell| can_replay && site.is_intact(cell));
        own.filter_map(|&cell| stale(cell)).collect()
    }

    /// The registers in which it ends up differing from `site`.
    pub fn differences(&self, site: &Self) -> Vec<Stale> {
        let cells = self.cells.keys().chain(site.cells.keys()).copied();
        let differing = cells.filter(|&cell| self.is_intact(cell) != site.is_intact(cell));
        let keeps_lanes = site.is_intact(Cell::Scalar(self.case.processor.exec));
        let all = differing.filter_map(stale).map(|it| if keeps_lanes { it } else { it.widened() });
        let mut all = Vec::from_iter(all);
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Whether it writes a VGPR of its own choice in a bank that is not known.
    pub fn writes_blindly(&self, site: &Self) -> bool {
        self.in_unknown_bank.iter().any(|&it| site.is_intact(Cell::Vector(it, Lanes::Active)))
    }
}

fn stale(cell: Cell) -> Option<Stale> {
    match cell {
        Cell::Scalar(code) => Some(Stale::Scalar(code)),
        Cell::Condition => Some(Stale::Condition),
        Cell::Vector(number, Lanes::Active) => Some(Stale::Active(number)),
        Cell::Vector(number, _) => Some(Stale::AnyLane(number)),
        Cell::Memory(..) => None,
    }
}
