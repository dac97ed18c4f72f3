//! Work that is still under way when the next instruction starts.
//!
//! Every instruction takes effect at once here. A program that could tell the difference on
//! hardware, because it lacks a wait, is stopped.

use std::collections::BTreeSet;

use gfxpatch::isa::{Flow, Instruction};

use super::{EXEC, Fault, Wave};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    Scalar(usize),
    Vector(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counter {
    Load,
    /// Stores, and copies to LDS: no register waits for these.
    Store,
    Ds,
    Scalar,
    /// Memory instructions that a page fault may still replay.
    Replay,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Unit {
    #[default]
    Control,
    Vector,
    Memory(Counter),
}

#[derive(Default)]
pub struct Hazards {
    /// Whether software tracks dependencies between the vector unit and memory instructions.
    pub is_expert: bool,
    unit: Unit,
    /// By counter, the registers that each operation holds, oldest first.
    queues: [Vec<Vec<Location>>; 5],
    /// The counter of each operation in the queue of [`Counter::Replay`].
    replayed: Vec<Counter>,
    vector_reads: BTreeSet<Location>,
    vector_writes: BTreeSet<Location>,
    /// The VGPRs that memory instructions have yet to read.
    memory_reads: Vec<(Counter, Location)>,
}

impl Hazards {
    pub fn begin(&mut self, instruction: &Instruction) {
        const DRAINS_REPLAY: [&str; 4] = ["s_set_vgpr_msb", "s_getreg", "s_setreg", "s_barrier"];
        let name = instruction.mnemonic();
        if instruction.flow() != Flow::Next || DRAINS_REPLAY.iter().any(|one| name.starts_with(one))
        {
            self.wait(Counter::Replay, 0);
        }
        self.unit = match name.split('_').next() {
            Some("v") => Unit::Vector,
            Some("ds") => Unit::Memory(Counter::Ds),
            Some("s") if name.starts_with("s_load") => Unit::Memory(Counter::Scalar),
            Some("s") => Unit::Control,
            _ if name.contains("prefetch") || name == "global_wb" => Unit::Control,
            // Compilers guard no tensor descriptor. Only for a load is a replay known to matter.
            _ if name == "tensor_store_from_lds" => Unit::Control,
            _ if name.contains("_load_b") => Unit::Memory(Counter::Load),
            _ => Unit::Memory(Counter::Store),
        };
        if let Unit::Memory(counter) = self.unit {
            self.queues[counter as usize].push(Vec::new());
            if counter != Counter::Ds {
                let uses_exec = counter != Counter::Scalar && !name.starts_with("tensor");
                let inputs = uses_exec.then_some(Location::Scalar(EXEC));
                self.queues[Counter::Replay as usize].push(inputs.into_iter().collect());
                self.replayed.push(counter);
            }
        }
    }

    /// Waits until at most `left` operations are under way.
    pub fn wait(&mut self, counter: Counter, left: u32) {
        // Scalar loads return in any order.
        if counter != Counter::Scalar || left == 0 {
            let queue = &mut self.queues[counter as usize];
            queue.drain(..queue.len().saturating_sub(left as usize));
        }
        if left == 0 {
            self.memory_reads.retain(|read| read.0 != counter);
        }
        // A load that has returned is not replayed.
        let is_done = |kind| left == 0 && kind == counter && counter != Counter::Store;
        let replays = &mut self.queues[Counter::Replay as usize];
        self.replayed.drain(..self.replayed.len() - replays.len());
        let mut kinds = self.replayed.iter();
        replays.retain(|_| !kinds.next().is_some_and(|&kind| is_done(kind)));
        self.replayed.retain(|&kind| !is_done(kind));
    }

    /// `s_wait_alu`, of which only the counts of 0 are trusted.
    pub fn wait_for_alu(&mut self, fields: u32) {
        if fields >> 12 == 0 {
            self.vector_reads.clear();
            self.vector_writes.clear();
        }
        if fields >> 2 & 7 == 0 {
            self.memory_reads.clear();
        }
    }

    pub fn wait_for_all(&mut self) {
        *self = Self { is_expert: self.is_expert, ..Self::default() };
    }

    fn holds(&self, counter: Counter, location: Location) -> bool {
        let queue = &self.queues[counter as usize];
        let is_own = self.unit == Unit::Memory(counter);
        queue[..queue.len() - usize::from(is_own)].iter().any(|held| held.contains(&location))
    }

    fn hold(&mut self, counter: Counter, location: Location) {
        self.queues[counter as usize].last_mut().expect("`begin` added it").push(location);
    }

    fn any_use(&self, location: Location) -> Result<(), &'static str> {
        let loads = [Counter::Load, Counter::Ds, Counter::Scalar];
        if loads.into_iter().any(|counter| self.holds(counter, location)) {
            return Err("is the target of a load in flight");
        }
        if self.unit != Unit::Vector && self.vector_writes.contains(&location) {
            return Err("is still being written by the vector unit, in expert mode");
        }
        Ok(())
    }

    fn is_tracked_by_software(&self, location: Location) -> bool {
        self.is_expert && matches!(location, Location::Vector(_))
    }

    fn read(&mut self, location: Location) -> Result<(), &'static str> {
        self.any_use(location)?;
        if let Unit::Memory(Counter::Load | Counter::Store | Counter::Scalar) = self.unit {
            self.hold(Counter::Replay, location);
        }
        match self.unit {
            _ if !self.is_tracked_by_software(location) => {}
            Unit::Memory(counter) => self.memory_reads.push((counter, location)),
            _ => drop(self.vector_reads.insert(location)),
        }
        Ok(())
    }

    fn write(&mut self, location: Location, changes: bool) -> Result<(), &'static str> {
        self.any_use(location)?;
        let is_in_order = matches!(self.unit, Unit::Memory(Counter::Load | Counter::Scalar));
        if changes && !is_in_order && self.holds(Counter::Replay, location) {
            return Err("is an input of a memory instruction that may be replayed");
        }
        if let Unit::Memory(counter) = self.unit {
            self.hold(counter, location);
            if self.vector_reads.contains(&location) {
                return Err("is still being read by the vector unit, in expert mode");
            }
        } else if self.is_tracked_by_software(location) {
            self.vector_writes.insert(location);
            if self.memory_reads.iter().any(|read| read.1 == location) {
                return Err("is still being read by a memory instruction, in expert mode");
            }
        }
        Ok(())
    }
}

impl Wave {
    pub(super) fn note_read(&mut self, location: Location) {
        let result = self.hazards.read(location);
        self.report(location, result);
    }

    pub(super) fn note_write(&mut self, location: Location, changes: bool) {
        let result = self.hazards.write(location, changes);
        self.report(location, result);
    }

    fn report(&mut self, location: Location, result: Result<(), &'static str>) {
        let Err(problem) = result else { return };
        let register = match location {
            Location::Scalar(code) => format!("s{code}"),
            Location::Vector(number) => format!("v{number}"),
        };
        self.fail(Fault::Race { register, problem });
    }
}
