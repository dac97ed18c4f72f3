//! Walks the old and the new code of each function in step.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::addresses::{GET_PC, builder, is_same_branch, long_jump, relaxed};
use super::{Function, Object, Tally, sites};
use crate::listing::Line;

/// An old instruction with the address that it reached, and the one that its counterpart reaches.
type Reference<'a> = (&'a Line, u64, u64);

#[derive(Default)]
pub struct Walk<'a> {
    /// For each old instruction, the address of its copy or of the start of its replacement.
    pub map: HashMap<u64, u64>,
    pub tally: Tally,
    branches: Vec<Reference<'a>>,
    builders: Vec<Reference<'a>>,
    /// The old addresses of the builders' additions, with the new ones.
    steps: HashMap<u64, u64>,
}

impl<'a> Walk<'a> {
    pub fn function(&mut self, old: &'a Object, new: &Object, function: &Function) -> Result<()> {
        let (old_lines, mut rest) = (old.lines(function.old), new.lines(function.body));
        for (index, line) in old_lines.iter().enumerate() {
            let first = rest.first().with_context(|| format!("out of step: {line} is missing"))?;
            self.map.insert(line.address, first.address);
            rest = &rest[self.instruction(&old_lines[index..], rest)?..];
        }
        ensure!(rest.is_empty(), "out of step: {} was added", rest[0]);
        let (old_end, new_end) = (function.old.range.end, function.body.range.end);
        self.map.entry(old_end).or_insert(new_end);

        let ends_flow = |line: &Line| {
            matches!(line.mnemonic(), "s_endpgm" | "s_set_pc_i64" | "s_branch" | "s_code_end")
        };
        let traps = |object: &Object, end| object.listing.at(end).is_none_or(|it| it.words == [0]);
        if !old_lines.last().is_none_or(ends_flow) && traps(old, old_end) {
            ensure!(traps(new, new_end), "the trap word at {new_end:#x} is missing");
        }
        if function.body != function.new {
            let jump = new.lines(function.new);
            let target = match jump {
                [short] if short.mnemonic() == "s_branch" => short.branch_target(),
                _ => long_jump(jump).map(|(target, _)| target),
            };
            ensure!(target == Some(function.body.range.start), "its jump misses its body");
            self.tally.forwarded += 1;
        }
        self.tally.functions += 1;
        Ok(())
    }

    /// Matches the first old line, and gives the number of new lines that stand for it.
    fn instruction(&mut self, old: &'a [Line], new: &[Line]) -> Result<usize> {
        let (line, first) = (&old[0], &new[0]);
        if let Some(length) = sites::replacement(line, new)? {
            self.tally.sites += 1;
            return Ok(length);
        }
        let mut is_same = line.words == first.words;
        if let Some(target) = line.branch_target() {
            self.tally.branches += 1;
            let was_long = line.mnemonic() != "s_branch" && relaxed(line, old).is_some();
            if let Some((new_target, length)) = relaxed(line, new).filter(|_| !was_long) {
                self.branches.push((line, target, new_target));
                self.tally.relaxed += 1;
                return Ok(length);
            }
            self.branches
                .extend(first.branch_target().map(|new_target| (line, target, new_target)));
            is_same = is_same_branch(line, first);
        } else if line.mnemonic() == GET_PC && is_same {
            let built = builder(old).zip(builder(new));
            let (before, after) = built.with_context(|| format!("cannot follow {line}"))?;
            self.builders.push((line, before.target, after.target));
            self.steps.extend(before.steps.into_iter().zip(after.steps));
            self.tally.builders += 1;
        } else if let Some(step) = self.steps.remove(&line.address) {
            is_same = step == first.address && line.mnemonic() == first.mnemonic();
        }
        ensure!(is_same, "out of step: {line} became {first}");
        Ok(1)
    }

    pub fn check_branches(&self) -> Result<()> {
        all_arrive("branch", &self.branches, |target| self.map.get(&target).copied())
    }

    pub fn check_builders(&self, pointer: impl Fn(u64) -> Option<u64>) -> Result<()> {
        all_arrive("address", &self.builders, pointer)
    }
}

fn all_arrive(
    kind: &str,
    references: &[Reference],
    moved: impl Fn(u64) -> Option<u64>,
) -> Result<()> {
    for &(line, old, new) in references {
        let expected = moved(old).with_context(|| format!("{line} reaches no instruction"))?;
        ensure!(new == expected, "wrong {kind}: {line} now reaches {new:#x}, not {expected:#x}");
    }
    Ok(())
}
