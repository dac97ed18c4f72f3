//! What became of a range of old code.

use std::cell::Cell;
use std::ops::Range;

use super::{Converted, Unconvertible};
use crate::ir::{Program, slice_in};
use crate::layout::Layout;

/// Entries may share lists and overlap, so the work is not bounded by their size. The budget is in
/// bytes of output, and an attribute that is read counts as one.
const BUDGET_PER_BYTE: u64 = 32;
const BUDGET_PER_PART: u64 = 4096;
const PART_COST: usize = 16;

/// New code, and the old code that it stands for.
#[derive(Clone)]
pub struct Part {
    pub old: Range<u64>,
    pub new: Range<u64>,
    /// A trampoline or a jump, which lies away from the instruction at `old.start`.
    pub is_apart: bool,
}

pub struct Moves<'a> {
    program: &'a Program<'a>,
    layout: &'a Layout<'a>,
    /// The old ranges that are still in one piece. The padding between them is lost.
    runs: Vec<Range<u64>>,
    /// By old address.
    apart: Vec<Part>,
    /// The new ranges that hold only padding.
    gaps: Vec<Range<u64>>,
    allowance: u64,
    budget: Cell<u64>,
}

impl<'a> Moves<'a> {
    pub fn new(program: &'a Program<'a>, layout: &'a Layout<'a>, debug_size: u64) -> Self {
        let mut apart: Vec<_> = (layout.apart())
            .map(|(old, new)| Part { old: old..old + 1, new, is_apart: true })
            .collect();
        apart.sort_by_key(|part| part.old.start);
        let mut taken: Vec<_> = apart.iter().map(|part| part.new.clone()).collect();
        taken.sort_by_key(|range| range.start);
        let mut runs = Vec::new();
        for unit in &program.groups {
            let (mut start, new) = (unit.start, layout.entry(unit.start)..layout.end(unit.end));
            // Trampolines in reserved room take the place of its no-ops.
            for trampoline in slice_in(&taken, new.clone(), |range| range.start) {
                let old = |address| unit.start + (address - new.start);
                runs.push(start..old(trampoline.start));
                start = old(trampoline.end);
            }
            runs.push(start..unit.end);
        }
        runs.retain(|run| !run.is_empty());
        taken.extend(runs.iter().map(|run| layout.entry(run.start)..layout.end(run.end)));
        taken.sort_by_key(|range| range.start);
        let section = |address| {
            let texts = program.texts.partition_point(|text| text.start <= address);
            (texts, address >= layout.segment.start)
        };
        let neighbours =
            taken.windows(2).filter(|pair| section(pair[0].start) == section(pair[1].start));
        let gaps = neighbours.map(|pair| pair[0].end..pair[1].start).collect();
        let allowance = BUDGET_PER_BYTE * debug_size + BUDGET_PER_PART * taken.len() as u64;
        Self { program, layout, runs, apart, gaps, allowance, budget: allowance.into() }
    }

    pub fn renew_budget(&self) {
        self.budget.set(self.allowance);
    }

    pub fn spend(&self, cost: usize) -> Converted {
        self.budget.set(self.budget.get().checked_sub(cost as u64).ok_or(Unconvertible)?);
        Ok(())
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.program.text_at(address).is_some()
    }

    /// Where the code from `old` on starts. Padding counts as the end of the code before it.
    pub fn start(&self, old: u64) -> u64 {
        match self.runs[..self.runs.partition_point(|run| run.start <= old)].last() {
            Some(run) if old < run.end => self.layout.entry(old),
            Some(run) if self.is_code(old) => self.layout.end(run.end),
            _ => old,
        }
    }

    /// Where the code up to `old` ends.
    pub fn end(&self, old: u64) -> u64 {
        match self.runs[..self.runs.partition_point(|run| run.start < old)].last() {
            Some(run) if old <= run.end => self.layout.end(old),
            _ => self.start(old),
        }
    }

    /// The new code for a range, by new address. A range that does not start in code is data, or a
    /// function that the linker discarded, and stays.
    pub fn parts(&self, old: Range<u64>) -> Converted<Vec<Part>> {
        if !self.is_code(old.start) {
            return Ok(vec![Part { new: old.clone(), old, is_apart: false }]);
        }
        let (layout, first) = (self.layout, self.runs.partition_point(|run| run.end <= old.start));
        let runs = self.runs[first..].iter().take_while(|run| run.start < old.end).map(|run| {
            let old = run.start.max(old.start)..run.end.min(old.end);
            Part { new: layout.entry(old.start)..layout.end(old.end), old, is_apart: false }
        });
        let mut parts: Vec<_> = runs.collect();
        if !old.is_empty() {
            parts.extend_from_slice(slice_in(&self.apart, old, |part| part.old.start));
        }
        self.spend(parts.len() * PART_COST)?;
        parts.retain(|part| !part.old.is_empty() && !part.new.is_empty());
        parts.sort_by_key(|part| part.new.start);
        Ok(parts)
    }

    /// Whether nothing but padding lies from `end` to `start`.
    pub fn joins(&self, end: u64, start: u64) -> bool {
        let gap = self.gaps.get(self.gaps.partition_point(|gap| gap.start < end));
        end == start || gap == Some(&(end..start))
    }

    /// The fewest new ranges that cover some old ones, in order.
    pub fn ranges(&self, old: impl IntoIterator<Item = Range<u64>>) -> Converted<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        for range in old {
            ranges.extend(self.parts(range)?.into_iter().map(|part| part.new));
        }
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let joins = self.joins(last.end, next.start);
            last.end = if joins { next.end } else { last.end };
            joins
        });
        Ok(ranges)
    }
}
