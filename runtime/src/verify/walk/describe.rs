//! Says what the walk found, for a diff or for a failure.

use std::ops::Range;

use gfxpatch_targets::machine::size_of;

use super::Walk;
use crate::Error;
use crate::ir::{Edit, slice_in};
use crate::verify::Change;
use crate::verify::jumps::holds;

impl Walk<'_, '_> {
    /// The rules that changed the `old_size` bytes here. A prologue may ride on the instruction
    /// before it.
    fn rules(&self, old_size: u64) -> Vec<&'static str> {
        let (sites, end) = (&self.expansion.log.sites, self.old + old_size);
        let at = |address: u64| {
            slice_in(sites, address..address + 1, |site| site.0).iter().map(|site| site.1)
        };
        let is_prologue = |rules: &u128| rules & self.case.book.at_entry != 0;
        let own = at(self.old).min_by_key(is_prologue).filter(|_| old_size > 0);
        // The instruction there may be a site too.
        let is_spare = at(end).len() > usize::from(self.expansion.edits.touches(end));
        let prologue = at(end).find(is_prologue).filter(|_| is_spare && end <= self.function.end);
        let mask = own.unwrap_or(0) | prologue.unwrap_or(0);
        let all = self.case.book.rules.iter().enumerate();
        all.filter(|(index, _)| mask >> index & 1 == 1).map(|(_, rule)| rule.name).collect()
    }

    pub(super) fn record(&mut self, old_size: u64, new: Range<u64>, note: Option<&str>) {
        if !self.case.records_changes {
            return;
        }
        let (program, mut bytes) = (self.case.old, self.text.bytes(new.clone()));
        let after = std::iter::from_fn(|| {
            let instruction = program.machine.isa.decode(bytes, self.function.wave)?;
            bytes = &bytes[size_of(&instruction) as usize..];
            Some(instruction)
        });
        let change = Change {
            function: program.name(self.function),
            old_address: self.old,
            new_address: new.start,
            rules: if old_size == 0 && note.is_some() { Vec::new() } else { self.rules(old_size) },
            note: note.map(String::from),
            before: program.decode(self.function, self.old).filter(|_| old_size > 0),
            after: after.collect(),
        };
        self.locations.changes.push(change);
    }

    pub(super) fn fault(&self, what: impl Into<String>) -> Error {
        self.case.mismatch(self.old, Some(self.new), what)
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        self.fault(format!("expected {what}, but found {}", self.case.new_code(self.new)))
    }

    pub(super) fn expected_old(&self) -> Error {
        self.expected(&self.case.quote(self.old_text().bytes(self.old..self.function.limit)))
    }

    /// Moves on to the first instruction of the replacement that is not there, and names it.
    pub(super) fn wrong_replacement(&mut self, edit: &Edit, words: &[u32]) -> Error {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let mut rest = &bytes[..];
        while let Some(next) = self.case.book.machine.isa.decode(rest, self.function.wave)
            && holds(self.text, self.new, next.words())
        {
            self.new += size_of(&next);
            rest = &rest[size_of(&next) as usize..];
        }
        let rules = self.rules(edit.old_size()).join("`, `");
        let source = if rules.is_empty() { String::new() } else { format!(" from rule `{rules}`") };
        self.expected(&(self.case.quote(rest) + &source))
    }
}
