//! `waits.ron`: counters, the queues that complete in order on them, and async marks. With the
//! windows of the rules, it says when one instruction must keep away from another.

mod class;
pub mod window;

use gfxpatch_isa::{Instruction, Isa, OpcodeId};
use serde::Deserialize;

use crate::rewriting::Rewriting;
use crate::rewriting::expression::{Expression, Scope, Type};
use crate::rewriting::pattern::Shape;
use crate::rewriting::template::Step;
use crate::source::{Name, Pairs};
use crate::{Diagnostics, Folder};
pub use class::{Class, Condition, Members};
use class::{Classes, Definition, Guarded};
use window::Window;

/// The runtime keeps a bit for each clock, and for each counter, in one integer.
const MOST_CLOCKS: usize = 32;

/// A folder states only the entries in which it differs from its parent. An entry that nothing
/// uses is not checked, so an inherited one may name what the target lacks.
#[derive(Default, Deserialize)]
#[serde(rename = "Waits", deny_unknown_fields, default)]
struct Written {
    #[serde(borrow)]
    classes: Pairs<Name, &'static str>,
    guarded: Pairs<Name, Guarded>,
    counters: Pairs<Name, WrittenCounter>,
    queues: Pairs<Name, WrittenQueue>,
    halves: Option<Vec<WrittenHalves>>,
    half_writers: Option<&'static str>,
    indexed: Option<WrittenIndexed>,
    singles: Pairs<Name, &'static str>,
    marks: Option<WrittenMarks>,
    unchecked: Option<Vec<&'static str>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCounter {
    bits: u8,
    wait: &'static str,
    waited_by: Pairs<&'static str, &'static str>,
    #[serde(default)]
    drained_by_calls: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenQueue {
    counter: Name,
    members: &'static str,
    #[serde(default)]
    twice: &'static str,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenHalves {
    operand: u8,
    low: &'static str,
    high: &'static str,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenIndexed {
    only_source: &'static str,
    only_result: &'static str,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenMarks {
    cap: u8,
    #[serde(borrow)]
    operations: Pairs<Name, &'static str>,
}

/// A hardware counter.
pub struct Counter {
    name: &'static str,
    /// Its largest value.
    pub most: u8,
    /// Waits until it is at most `count`.
    pub wait: Vec<Step>,
    /// The instructions that wait on it, and for which count.
    pub waited_by: Vec<(Shape, Expression)>,
    /// Whether it is 0 after a call.
    pub drained_by_calls: bool,
}

/// Counts the instructions of a class.
#[derive(PartialEq)]
pub struct Clock {
    /// The class.
    pub ticks: Class,
    /// Those of them that count twice.
    pub twice: Class,
    /// The counter on which they complete in order, if this is a queue.
    pub counter: Option<usize>,
}

/// The checked content of `waits.ron`, and of the rules' windows.
#[derive(Default)]
pub struct Waits {
    /// The members of each class, by its bit.
    pub classes: Vec<Members>,
    /// The counters that something uses.
    pub counters: Vec<Counter>,
    /// The instructions that wait on any of them.
    pub waiting: Class,
    /// Queues and distances.
    pub clocks: Vec<Clock>,
    /// In the order of their rules.
    pub windows: Vec<Window>,
    /// An operand's position, and the instructions that use only its low or its high half.
    pub halves: Vec<(u8, Class, Class)>,
    /// The instructions that do not read a 16-bit destination, though they keep its other half.
    pub half_writers: Class,
    /// The opcode of a dual instruction's half, and an instruction that does the same alone.
    pub singles: Vec<(OpcodeId, Instruction)>,
    /// The instructions that index only their source, and those that index only their result.
    pub indexed: [Class; 2],
    /// The rule about clauses, the kinds of member, and what may stand between them.
    pub clause: Option<(usize, Vec<Class>, Class)>,
    /// How many marks a join keeps, and the async operations of each queue.
    pub marks: Option<(u8, Vec<(usize, Class)>)>,
    /// The known hazards that no rule describes.
    pub unchecked: Vec<&'static str>,
}

struct Lowering<'d> {
    /// Nearest first.
    layers: &'d [Written],
    classes: Classes,
    waits: Waits,
    diagnostics: &'d mut Diagnostics,
}

impl Waits {
    /// `None` if the folder has neither windows nor marks.
    pub(crate) fn lower(
        folder: &Folder,
        isa: &'static Isa,
        rewriting: Option<&Rewriting>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let files = folder.layers("waits.ron").into_iter().flatten().rev();
        let layers: Vec<Written> =
            files.map(|file| file.parse(diagnostics)).collect::<Option<_>>()?;
        let mut definitions = Vec::new();
        for layer in &layers {
            let first = definitions.len();
            definitions.extend(layer.classes.iter().map(|c| (c.0.0, Definition::Terms(c.1))));
            definitions.extend(layer.guarded.iter().map(|c| (c.0.0, Definition::Guarded(c.1))));
            diagnostics.require_unique("class", definitions[first..].iter().map(|class| class.0));
            diagnostics.require_unique("counter", layer.counters.iter().map(|entry| entry.0.0));
            diagnostics.require_unique("queue", layer.queues.iter().map(|entry| entry.0.0));
        }
        let (classes, waits) = (Classes::new(isa, definitions), Self::default());
        let mut lowering = Lowering { layers: &layers, classes, waits, diagnostics };
        for (index, rule) in rewriting.iter().flat_map(|all| &all.rules).enumerate() {
            lowering.add_windows(index, rule.name, &rule.windows);
            if let Some(clause) = &rule.clause {
                let kinds = clause.kinds.iter().map(|terms| lowering.class(terms)).collect();
                lowering.waits.clause = Some((index, kinds, lowering.class(clause.fillers)));
            }
        }
        lowering.finish()
    }
}

impl Lowering<'_> {
    fn finish(mut self) -> Option<Waits> {
        let layers = self.layers;
        if let Some(marks) = layers.iter().find_map(|layer| layer.marks.as_ref()) {
            let operations = marks.operations.iter();
            let operations =
                operations.filter_map(|op| Some((self.queue(op.0.0)?, self.class(op.1))));
            self.waits.marks = Some((marks.cap.max(1), operations.collect()));
        } else if self.waits.windows.is_empty() && self.waits.clause.is_none() {
            return None;
        }
        if !self.waits.windows.is_empty() {
            for halves in
                layers.iter().find_map(|layer| layer.halves.as_ref()).into_iter().flatten()
            {
                let row = (halves.operand, self.class(halves.low), self.class(halves.high));
                self.waits.halves.push(row);
            }
            let half_writers = layers.iter().find_map(|layer| layer.half_writers);
            self.waits.half_writers = self.class(half_writers.unwrap_or_default());
            self.add_singles();
            if let Some(indexed) = layers.iter().find_map(|layer| layer.indexed) {
                self.waits.indexed =
                    [indexed.only_source, indexed.only_result].map(|terms| self.class(terms));
            }
        }
        let shapes = self.waits.counters.iter().flat_map(|counter| &counter.waited_by);
        let waiting = shapes.map(|(shape, _)| (shape.form(), Condition::Always)).collect();
        let waiting = self.classes.number(waiting, "", self.diagnostics);
        let unchecked = layers.iter().find_map(|layer| layer.unchecked.clone()).unwrap_or_default();
        Some(Waits { classes: self.classes.numbered, waiting, unchecked, ..self.waits })
    }

    /// An inherited entry may name a half that the target lacks.
    fn add_singles(&mut self) {
        let isa = self.classes.isa;
        for &(half, line) in self.layers.iter().flat_map(|layer| layer.singles.iter()) {
            let Some(opcode) = isa.opcode(half.0) else { continue };
            match isa.assemble(line, isa.waves[0]) {
                Ok(single) => self.waits.singles.push((opcode, single)),
                Err(error) => _ = self.diagnostics.error(line, error.message),
            }
        }
    }

    fn class(&mut self, terms: &'static str) -> Class {
        self.classes.class(terms, self.diagnostics)
    }

    fn entry<T: Clone>(
        &mut self,
        kind: &str,
        name: &'static str,
        list: impl Fn(&Written) -> &[(Name, T)],
    ) -> Option<T> {
        let entries = || self.layers.iter().flat_map(&list);
        let found = entries().find(|entry| entry.0.0 == name).map(|entry| entry.1.clone());
        if found.is_none() {
            self.diagnostics.unknown(kind, name, entries().map(|entry| entry.0.0));
        }
        found
    }

    fn counter(&mut self, name: &'static str) -> Option<usize> {
        if let Some(index) = self.waits.counters.iter().position(|known| known.name == name) {
            return Some(index);
        }
        let written = self.entry("counter", name, |layer| &layer.counters)?;
        if !(1..=7).contains(&written.bits) || self.waits.counters.len() == MOST_CLOCKS {
            let message = format!("a target has at most {MOST_CLOCKS} counters, of 1 to 7 bits");
            self.diagnostics.error(name, message);
            return None;
        }
        let mut waited_by = Vec::new();
        for &(pattern, count) in written.waited_by.iter() {
            for (shape, scope) in self.classes.shapes(pattern, self.diagnostics) {
                waited_by.push((shape, scope.expression(count, Type::Number, self.diagnostics)?));
            }
        }
        let mut scope = Scope::new(self.classes.isa, false);
        scope.define_local("count", Type::Number);
        self.waits.counters.push(Counter {
            name,
            most: (1 << written.bits) - 1,
            wait: scope.template(written.wait, self.diagnostics),
            waited_by,
            drained_by_calls: written.drained_by_calls,
        });
        Some(self.waits.counters.len() - 1)
    }

    fn queue(&mut self, name: &'static str) -> Option<usize> {
        let written = self.entry("queue", name, |layer| &layer.queues)?;
        let counter = self.counter(written.counter.0)?;
        let (ticks, twice) = (self.class(written.members), self.class(written.twice));
        Some(self.clock(name, ticks, twice, Some(counter)))
    }

    fn clock(
        &mut self,
        at: &'static str,
        ticks: Class,
        twice: Class,
        counter: Option<usize>,
    ) -> usize {
        let (clock, clocks) = (Clock { ticks, twice, counter }, &mut self.waits.clocks);
        clocks.iter().position(|known| *known == clock).unwrap_or_else(|| {
            if clocks.len() == MOST_CLOCKS {
                let message =
                    format!("a target can have at most {MOST_CLOCKS} queues and distances");
                self.diagnostics.error(at, message);
            }
            clocks.push(clock);
            clocks.len() - 1
        })
    }
}
