//! Works out the words that depend on the final addresses.

use super::body::lead_in;
use super::jumps::{rebuild_step, refit};
use super::map::Content;
use super::{Obstacle, Placement};
use crate::analysis::{Scratch, Whole};
use crate::code::{Control, Program};
use crate::machine::{Reason, WORD};
use crate::object::LE;

pub enum Failure {
    /// These builders need longer constants.
    Narrow(Vec<usize>),
    Obstacles(Vec<Obstacle>),
}

impl Failure {
    pub fn into_obstacles(self, program: &Program) -> Vec<Obstacle> {
        let reason =
            "the address that this builds needs a longer constant, for which there is no room";
        match self {
            Self::Narrow(builders) => builders
                .iter()
                .map(|&at| Obstacle::new(program.builders[at].address, reason))
                .collect(),
            Self::Obstacles(obstacles) => obstacles,
        }
    }
}

impl<'p> Placement<'p> {
    pub(super) fn link(mut self, whole: &'p Whole<'p>, wide: &[bool]) -> Result<Self, Failure> {
        let narrow = self.link_builders(wide);
        if !narrow.is_empty() {
            return Err(Failure::Narrow(narrow));
        }
        let mut obstacles = self.lost_references();
        let mut links = Vec::new();
        for &(control, pair) in self.bodies.iter().flat_map(|body| &body.relaxed) {
            match self.relaxed_branch(&control, pair) {
                Ok(words) => links.push((self.map().start(control.address), words)),
                Err(reason) => obstacles.push(Obstacle::new(control.address, reason)),
            }
        }
        let mut forwarded = std::mem::take(&mut self.forwarded);
        let mut analysis = None;
        for (function, size) in &mut forwarded {
            let start = self.program.functions[*function].start;
            let pair = || {
                let units = &self.program.units;
                let unit = &units[units.partition_point(|unit| unit.limit <= start)];
                analysis.take_if(|(known, _)| *known != unit.start);
                let (_, analysis) =
                    analysis.get_or_insert_with(|| (unit.start, whole.analyse(unit)));
                analysis.borrow_scalars(2, analysis.live_before(start))
            };
            match self.forwarding_jump(start, *size, pair) {
                Ok(words) => {
                    *size = words.len() as u64 * WORD;
                    links.push((start, words));
                }
                Err(reason) => obstacles.push(Obstacle::new(start, reason)),
            }
        }
        self.forwarded = forwarded;
        self.links.append(&mut links);
        if obstacles.is_empty() { Ok(self) } else { Err(Failure::Obstacles(obstacles)) }
    }

    /// Gives the builders whose constants do not fit.
    fn link_builders(&mut self, wide: &[bool]) -> Vec<usize> {
        let mut narrow = Vec::new();
        for (index, builder) in self.program.builders.iter().enumerate() {
            let base = self.map().start(builder.address) + (builder.base - builder.address);
            let distance = self.pointer(builder.target).wrapping_sub(base);
            if distance == builder.target.wrapping_sub(builder.base) && !wide[index] {
                continue;
            }
            for step in &builder.steps {
                let Some(instruction) = rebuild_step(step, distance as i64, wide[index]) else {
                    narrow.push(index);
                    break;
                };
                self.links.push((self.map().start(step.address), instruction.words().to_vec()));
            }
        }
        narrow
    }

    /// Places where an edit has replaced something that must be updated.
    fn lost_references(&self) -> Vec<Obstacle> {
        let program = self.program;
        let relocated = program.object.relocations.iter().map(|found| found.entry.r_offset.get(LE));
        let builders = program.builders.iter().flat_map(|builder| {
            builder.steps.iter().map(|step| step.address).chain([builder.address])
        });
        let map = self.map();
        let pieces = relocated.chain(builders).filter_map(|address| map.piece(address));
        let edited = pieces.filter(|piece| matches!(piece.content, Content::Edited(_)));
        let reason = "the instruction holds an address, which its replacement would lose";
        edited.map(|piece| Obstacle::new(piece.old, reason)).collect()
    }

    fn relaxed_branch(&self, control: &Control, pair: Scratch) -> Result<Vec<u32>, Reason> {
        let (program, map) = (self.program, self.map());
        let (start, end) = (map.start(control.address), map.end(control.end()));
        let target = map.start(control.target.unwrap_or(control.end()));
        let jump = start + lead_in(control);
        let mut words = Vec::new();
        if jump > start {
            let function = program.function_at(control.address).map(|at| &program.functions[at]);
            let branch = function.and_then(|function| program.decode(function, control.address));
            let branch = branch.and_then(|branch| refit(branch, (jump - start) as i64));
            let (branch, skip) = branch
                .zip(program.machine.short_jump(jump - WORD, end))
                .ok_or("this branch cannot be made a long one")?;
            words.extend(branch.words().iter().chain([&skip]));
        }
        words.extend(program.machine.far_jump(pair, jump, target)?);
        Ok(words)
    }

    fn forwarding_jump(
        &self,
        from: u64,
        room: u64,
        pair: impl FnOnce() -> Option<Scratch>,
    ) -> Result<Vec<u32>, Reason> {
        let (machine, to) = (self.program.machine, self.map().start(from));
        if let Some(word) = machine.short_jump(from, to) {
            return Ok(vec![word]);
        }
        let pair =
            pair().ok_or("the function must move far, and no register pair is free for a jump")?;
        let words = machine.far_jump(pair, from, to)?;
        match words.len() as u64 * WORD <= room {
            true => Ok(words),
            false => Err("the function must move far, and is too short to leave a jump".into()),
        }
    }
}
