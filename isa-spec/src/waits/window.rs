//! The `windows` of a rule: hazards between a first instruction and a second one.

use gfxpatch_isa::Isa;
use gfxpatch_isa::WaveSize;
use gfxpatch_isa::vocabulary::{Calls, Place};
use serde::Deserialize;

use super::{Class, Lowering};
use crate::Diagnostics;
use crate::rewriting::expression::{Expression, Scope, Type};
use crate::rewriting::table;
use crate::rewriting::template::Step;
use crate::source::{Name, Pairs};

/// The runtime keeps this many ages for each open window.
const MOST_LIMITS: usize = 4;
/// It keeps a bit for each window in one integer.
const MOST_WINDOWS: usize = 64;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WrittenWindow {
    /// By which another window of the rule can need this one.
    name: Option<Name>,
    #[serde(borrow)]
    table: Option<&'static str>,
    first: Option<&'static str>,
    #[serde(default)]
    at_start: bool,
    #[serde(default)]
    holds: Touch,
    among: Option<&'static str>,
    #[serde(default)]
    in_pairs: bool,
    #[serde(default)]
    by_halves: bool,
    #[serde(default)]
    second: Pairs<&'static str, Touch>,
    #[serde(rename = "if")]
    guard: Option<&'static str>,
    #[serde(default)]
    one_further: &'static str,
    straddled: Option<WrittenStraddle>,
    #[serde(default)]
    queues: Vec<Name>,
    within: Option<&'static str>,
    #[serde(default)]
    drained_by: Vec<Name>,
    #[serde(default)]
    ends: Pairs<&'static str, Touch>,
    ended_by_run: Option<WrittenRun>,
    #[serde(default)]
    released_by: &'static str,
    #[serde(rename = "while")]
    during: Option<Name>,
    only_held_by: Option<Name>,
    #[serde(default)]
    calls: Calls,
    lanes: Option<WaveSize>,
    cure: Option<&'static str>,
    #[serde(default)]
    cure_at: Place,
    #[serde(default)]
    cure_by_split: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStraddle {
    by: &'static str,
    apart: u8,
    ahead: u8,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRun {
    of: &'static str,
    wave32: u8,
    wave64: u8,
}

/// Which of an instruction's registers are meant.
pub type Touch = gfxpatch_isa::vocabulary::Touch<Vec<u8>>;

/// The registers that a window is about.
#[derive(Clone, Copy)]
pub struct Among {
    /// Whether the vector registers count.
    pub vectors: bool,
    /// A bit for each operand code.
    pub scalars: u128,
    /// Whether the condition code counts.
    pub condition: bool,
}

/// A checked window.
pub struct Window {
    /// The index of its rule.
    pub rule: usize,
    /// What opens it. Without one, each second instruction is at fault on its own.
    pub first: Option<Class>,
    /// Whether it is open where a kernel starts.
    pub at_start: bool,
    /// The registers of that instruction which it is then open on.
    pub holds: Touch,
    /// No others count.
    pub among: Among,
    /// Whether a scalar register stands for its aligned pair.
    pub in_pairs: bool,
    /// Whether the 16-bit halves that ALU operands name count apart.
    pub by_halves: bool,
    /// What must not happen while it is open.
    pub second: Vec<(Class, Touch)>,
    /// What else must hold of the second instruction.
    pub guard: Option<Expression>,
    /// Only these second instructions must keep the whole first distance. The others keep one less.
    pub one_further: Class,
    /// The class whose results the second instruction must read from both sides of the first, how
    /// many of that class can lie between those two, and how many after the later one.
    pub straddled: Option<(Class, u8, u8)>,
    /// Each clock that closes it, and at which count.
    pub limits: Vec<(usize, u8)>,
    /// A mask of the counters on which a wait for 0 closes it.
    pub drained_by: u32,
    /// What else closes it, on all registers.
    pub ends: Vec<(Class, Touch)>,
    /// So many of this class in a row close it, in each wave size.
    pub ended_by_run: Option<(Class, [u8; 2])>,
    /// A write by one of these closes it, on the registers that are written.
    pub released_by: Class,
    /// It opens only while this window is open.
    pub during: Option<usize>,
    /// It opens only on registers that this window holds.
    pub only_held_by: Option<usize>,
    /// What calls do to it.
    pub calls: Calls,
    /// The only wave size that has it.
    pub lanes: Option<WaveSize>,
    /// What closes it.
    pub cure: Cure,
    /// Where it goes.
    pub cure_at: Place,
}

/// What closes a window.
pub enum Cure {
    /// Nothing that can be inserted.
    None,
    /// A wait on this counter.
    Wait(usize),
    /// A template that knows `count` and `source`.
    Insert(Vec<Step>),
    /// The halves of a dual instruction, one after the other.
    Split,
}

/// The `clause` of a rule: what a clause may hold.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WrittenClause {
    #[serde(borrow)]
    pub kinds: Vec<&'static str>,
    pub fillers: &'static str,
}

impl Lowering<'_> {
    pub(super) fn add_windows(&mut self, rule: usize, at: &'static str, all: &[WrittenWindow]) {
        let mut rows = Vec::new();
        for written in all {
            for row in table::rows(written.table, self.diagnostics) {
                let mut scope = Scope::new(self.classes.isa, false);
                scope.words.extend(row);
                if self.may_open(written, &scope) {
                    rows.push((written, scope));
                }
            }
        }
        let numbered = rows.iter().zip(self.waits.windows.len()..);
        let names: Vec<_> =
            numbered.filter_map(|((written, _), index)| Some((written.name?.0, index))).collect();
        for (written, scope) in rows {
            let window = self.window(rule, written, scope, &names);
            if window.limits.len() > MOST_LIMITS {
                let message = format!("a window has at most {MOST_LIMITS} queues and distances");
                self.diagnostics.error(at, message);
            }
            self.waits.windows.push(window);
        }
        if self.waits.windows.len() > MOST_WINDOWS {
            self.diagnostics.error(at, format!("a target can have at most {MOST_WINDOWS} windows"));
        }
    }

    /// Targets share a rule, and each leaves out the windows whose first instructions it lacks.
    fn may_open(&mut self, written: &WrittenWindow, scope: &Scope) -> bool {
        written.at_start
            || written.name.is_some()
            || matches!(written.calls, Calls::CalleeWaits | Calls::Unknown)
            || written.first.is_none_or(|terms| self.class(scope.paste(terms)) != 0)
    }

    fn window(
        &mut self,
        rule: usize,
        written: &WrittenWindow,
        mut scope: Scope,
        names: &[(&'static str, usize)],
    ) -> Window {
        let queues: Vec<_> = written.queues.iter().filter_map(|name| self.queue(name.0)).collect();
        let drains: Vec<_> = written.drained_by.iter().filter_map(|c| self.counter(c.0)).collect();
        let counter_of = |queue: usize| self.waits.clocks[queue].counter;
        let own_counter = queues.first().and_then(|&queue| counter_of(queue));
        // The hardware stalls rather than let a counter overflow.
        let full = |queue| counter_of(queue).map_or(0, |at| self.waits.counters[at].most + 1);
        let mut limits: Vec<_> = queues.iter().map(|&queue| (queue, full(queue))).collect();
        for distance in written.within.iter().flat_map(|text| scope.paste(text).split(',')) {
            limits.extend(self.distance(distance.trim()));
        }
        let one_further = self.class(written.one_further);
        if let Some(limit) = limits.first_mut().filter(|_| one_further != 0) {
            limit.1 += 1;
        }
        let mut touches = |list: &[(&'static str, Touch)]| -> Vec<_> {
            list.iter()
                .map(|(terms, touch)| (self.class(scope.paste(terms)), touch.clone()))
                .collect()
        };
        let (second, ends) = (touches(&written.second), touches(&written.ends));
        let [during, only_held_by] = [written.during, written.only_held_by].map(|name| {
            let found = names.iter().find(|known| Some(Name(known.0)) == name);
            if let (Some(name), None) = (name, found) {
                self.diagnostics.unknown("window", name.0, names.iter().map(|one| one.0));
            }
            found.map(|known| known.1)
        });
        let mut of_second = scope.clone();
        of_second.has_place = true;
        let guard = written
            .guard
            .and_then(|text| of_second.expression(text, Type::Condition, self.diagnostics));
        scope.define_local("count", Type::Number);
        scope.define_local("source", Type::Operand);
        let first = written.first.or(written.at_start.then_some(""));
        Window {
            rule,
            first: first.map(|terms| self.class(scope.paste(terms))),
            at_start: written.at_start,
            holds: written.holds.clone(),
            among: Among::lower(written.among, self.classes.isa, self.diagnostics),
            in_pairs: written.in_pairs,
            by_halves: written.by_halves,
            second,
            guard,
            one_further,
            straddled: written.straddled.map(|it| (self.class(it.by), it.apart, it.ahead)),
            limits,
            drained_by: drains.iter().fold(0, |mask, counter| mask | 1 << counter),
            ends,
            ended_by_run: written
                .ended_by_run
                .map(|it| (self.class(it.of), [it.wave32, it.wave64])),
            released_by: self.class(written.released_by),
            during,
            only_held_by,
            calls: written.calls,
            lanes: written.lanes,
            cure_at: written.cure_at,
            cure: match (written.cure, own_counter.or(drains.first().copied())) {
                _ if written.cure_by_split => Cure::Split,
                (Some(text), _) => Cure::Insert(scope.template(text, self.diagnostics)),
                (None, counter) => counter.map_or(Cure::None, Cure::Wait),
            },
        }
    }

    /// `6 vector_alu`: the window closes once that many of the class have run.
    fn distance(&mut self, text: &'static str) -> Option<(usize, u8)> {
        let parts = text.split_once(' ');
        let parts = parts.and_then(|(count, terms)| Some((count.parse().ok()?, terms)));
        let Some((count @ ..=64, terms)) = parts else {
            self.diagnostics.error(text, "a distance is a number up to 64, and a class");
            return None;
        };
        let ticks = self.class(terms);
        Some((self.clock(text, ticks, 0, None), count))
    }
}

impl Among {
    /// `v` stands for the vector registers, a numbered file's prefix for all of it, and any other
    /// word for one register.
    fn lower(text: Option<&'static str>, isa: &Isa, diagnostics: &mut Diagnostics) -> Self {
        let Some(text) = text else {
            return Self { vectors: true, scalars: u128::MAX, condition: true };
        };
        let mut among = Self { vectors: false, scalars: 0, condition: false };
        for word in text.split_whitespace() {
            let named = isa.registers.named.iter().find(|named| named.name == word);
            let numbered = isa.registers.numbered.iter().find_map(|file| {
                match word.strip_prefix(file.prefix)? {
                    "" => Some((file.first, file.count)),
                    number => Some((file.first.checked_add(number.parse().ok()?)?, 1)),
                }
            });
            match named.map(|named| (named.code, named.count)).or(numbered) {
                Some((first @ ..128, count)) => among.scalars |= ((1 << count) - 1) << first,
                _ if word == "v" => among.vectors = true,
                _ => _ = diagnostics.error(word, format!("`{word}` names no register")),
            }
        }
        among
    }
}
