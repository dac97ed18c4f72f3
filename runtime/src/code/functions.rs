//! Divides the executable sections into functions and data.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gfxpatch_isa::WaveSize;
use object::elf;
use object::read::StringTable;

use super::{Program, Text};
use crate::Error;
use crate::budget::Budget;
use crate::machine::WORD;
use crate::object::{Descriptor, LE, section_of};

/// In order of precedence, where several symbols name one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Reached through a descriptor, so it may move.
    Kernel,
    /// Its address may be held anywhere, so that address must stay valid.
    Device,
    Data,
    /// Words that no symbol covers and no pointer names.
    Unnamed,
}

/// What happens when execution passes a function's last instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It never does.
    Terminated,
    /// It meets padding that traps, or the end of the section.
    Traps,
    /// It goes on into the next function.
    RunsOn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unreached {
    Code,
    /// Their address is taken or they have no symbol, and they do not end as code does.
    CodeOrData,
    /// Something loads from them.
    Data,
}

#[derive(Clone)]
pub struct Function<'a> {
    pub kind: Kind,
    /// The index of its section in [`Program::texts`].
    pub text: usize,
    pub start: u64,
    /// The end of its last instruction.
    pub end: u64,
    /// The end of the padding after that.
    pub limit: u64,
    /// The end that its symbols state. Equal to `start` if they have no size.
    pub declared_end: u64,
    /// From here to `end` lie no-ops that nothing can reach.
    pub spare_start: u64,
    pub ending: Ending,
    pub wave: WaveSize,
    /// How many scalar registers hold a kernel's arguments.
    pub user_scalars: u16,
    /// Why its instructions must keep their addresses.
    pub pinned: Option<&'static str>,
    /// What those of its words are that nothing is seen to run.
    pub unreached: Unreached,
    /// Whether something points into the padding after it, which may then be data.
    pub is_padding_used: bool,
    /// Its last return or end of the program. Words after that do not end as code does.
    pub(super) last_exit: Option<u64>,
    /// Whether a branch lands on its first instruction.
    pub is_branched_to: bool,
    symbol: Option<(StringTable<'a>, u32)>,
    pub(super) shown_name: OnceLock<Arc<str>>,
}

impl<'a> Function<'a> {
    fn new(kind: Kind, text: usize, start: u64, wave: WaveSize) -> Self {
        Self {
            kind,
            text,
            start,
            end: start,
            limit: start,
            declared_end: start,
            spare_start: start,
            ending: Ending::Terminated,
            wave,
            user_scalars: 0,
            pinned: (kind == Kind::Data).then_some("data lies among its instructions"),
            unreached: Unreached::Code,
            is_padding_used: kind == Kind::Data,
            last_exit: None,
            is_branched_to: false,
            symbol: None,
            shown_name: OnceLock::new(),
        }
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.symbol.and_then(|(strings, offset)| strings.get(offset).ok())
    }

    /// Takes in another symbol of the same address.
    fn absorb(&mut self, alias: &Self) {
        self.declared_end = self.declared_end.max(alias.declared_end);
        self.symbol = self.symbol.or(alias.symbol);
    }
}

impl<'a> Program<'a> {
    pub(super) fn find_functions(&mut self, unnamed: &[u64], budget: &Budget) -> Result<(), Error> {
        // Device functions state no wave size, and run with that of the kernels that call them.
        let wave = self.wave_of(self.object.descriptors.first());
        let mut starts = self.kernels()?;
        self.add_symbols(&mut starts, wave)?;
        let unnamed = unnamed.iter().filter_map(|&start| {
            Some(Function::new(Kind::Device, self.text_at(start)?, start, wave))
        });
        starts.extend(unnamed);
        let sections = self.texts.iter().enumerate().filter(|(_, text)| text.end() > text.start);
        starts
            .extend(sections.map(|(at, text)| Function::new(Kind::Unnamed, at, text.start, wave)));
        starts.sort_by_key(|function| (function.start, function.kind));
        starts.dedup_by(|alias, kept| {
            let same = alias.start == kept.start;
            if same {
                kept.absorb(alias);
            }
            same
        });
        let scan = |program: &mut Self, share: Range<usize>| {
            for index in share {
                let function = starts[index].clone();
                let next = starts.get(index + 1).filter(|next| next.text == function.text);
                let limit = next.map_or(program.texts[function.text].end(), |next| next.start);
                program.add_region(function, limit);
            }
        };
        match &budget.shares(starts.len(), |index| starts[index].start)[..] {
            [all] => scan(self, all.clone()),
            shares => {
                let parts = budget.map(shares, |share| {
                    let mut part = Self::unread(
                        self.object,
                        self.machine,
                        self.texts.iter().map(Text::unread).collect(),
                    );
                    scan(&mut part, share.clone());
                    part
                });
                parts.into_iter().for_each(|part| self.append(part));
            }
        }
        Ok(())
    }

    fn wave_of(&self, descriptor: Option<&Descriptor>) -> WaveSize {
        match self.machine.descriptor.wave32 {
            Some(field) if descriptor.is_none_or(|found| found.get(field) == 1) => WaveSize::Wave32,
            _ => WaveSize::Wave64,
        }
    }

    pub fn text_at(&self, address: u64) -> Option<usize> {
        let index = self.texts.partition_point(|text| text.start <= address).checked_sub(1)?;
        (address < self.texts[index].end()).then_some(index)
    }

    fn kernels(&self) -> Result<Vec<Function<'a>>, Error> {
        let kernel = |descriptor: &Descriptor| {
            let entry = descriptor.entry();
            let Some(text) = self.text_at(entry).filter(|_| entry.is_multiple_of(WORD)) else {
                let name = String::from_utf8_lossy(descriptor.name);
                return Err(Error::Malformed(format!("the descriptor {name:?} points at no code")));
            };
            let user_scalars = descriptor.get(self.machine.descriptor.user_scalars) as u16;
            let wave = self.wave_of(Some(descriptor));
            Ok(Function { user_scalars, ..Function::new(Kind::Kernel, text, entry, wave) })
        };
        // A kernel that can never run may be empty, and then can lie at the very end of its section.
        let is_empty = |entry| {
            self.text_at(entry).is_none() && self.texts.iter().any(|text| text.end() == entry)
        };
        self.object
            .descriptors
            .iter()
            .filter(|found| !is_empty(found.entry()))
            .map(kernel)
            .collect()
    }

    fn add_symbols(&self, starts: &mut Vec<Function<'a>>, wave: WaveSize) -> Result<(), Error> {
        for table in &self.object.symbol_tables {
            for symbol in table.iter() {
                let address = symbol.st_value.get(LE);
                let in_its_section = |&at: &usize| section_of(symbol) == Some(self.texts[at].index);
                let Some(text) = self.text_at(address).filter(in_its_section) else { continue };
                let kind = match symbol.st_type() {
                    elf::STT_FUNC => Kind::Device,
                    elf::STT_OBJECT => Kind::Data,
                    // Assembly often exports a function without stating its type.
                    elf::STT_NOTYPE if symbol.st_bind() != elf::STB_LOCAL => Kind::Device,
                    _ => continue,
                };
                if kind == Kind::Device && !address.is_multiple_of(WORD) {
                    return Err(Error::Malformed(format!("a function starts at {address:#x}")));
                }
                let end =
                    address.saturating_add(symbol.st_size.get(LE)).min(self.texts[text].end());
                let mut function = Function::new(kind, text, address - address % WORD, wave);
                function.declared_end = end.next_multiple_of(WORD);
                function.symbol = Some((table.strings(), symbol.st_name.get(LE)));
                starts.push(function);
            }
        }
        Ok(())
    }

    /// Adds `function`, and whatever lies between its declared end and `limit`.
    fn add_region(&mut self, mut function: Function<'a>, limit: u64) {
        let text = function.text;
        if function.kind != Kind::Unnamed {
            let sized = function.declared_end > function.start;
            let stop = match function.kind {
                _ if sized => function.declared_end.min(limit),
                Kind::Data => limit,
                _ => self.without_padding(text, function.start, limit).end,
            };
            self.add_function(function.clone(), stop, limit);
            function.start = self.functions.last().map_or(limit, |added| added.end);
        }
        let rest = self.without_padding(text, function.start, limit);
        if !rest.is_empty() {
            if let Some(previous) = self.functions.last_mut().filter(|last| last.limit == limit) {
                previous.limit = rest.start;
            }
            let unnamed = Function::new(Kind::Unnamed, text, rest.start, function.wave);
            self.add_function(unnamed, rest.end, limit);
        }
    }

    fn add_function(&mut self, mut function: Function<'a>, stop: u64, limit: u64) {
        function.limit = limit;
        function.end = match function.kind {
            Kind::Data => stop,
            _ => self.scan(function.text, function.start..stop, limit, function.wave),
        };
        self.functions.push(function);
    }

    /// `start..end` less the padding at both sides. Empty, at `start`, if nothing else is there.
    fn without_padding(&self, text: usize, start: u64, end: u64) -> Range<u64> {
        let machine = self.machine;
        let is_padding = |word: &u32| [machine.trap, machine.filler, machine.no_op].contains(word);
        let words = || self.texts[text].words(start..end);
        let first = start + words().take_while(is_padding).count() as u64 * WORD;
        if first == end {
            return start..start;
        }
        first..end - words().rev().take_while(is_padding).count() as u64 * WORD
    }

    /// Needs the labels: a branch into the trailing no-ops makes them reachable.
    pub(super) fn find_endings(&mut self) {
        for index in 0..self.functions.len() {
            let function = &self.functions[index];
            let Function { start, end, limit, .. } = *function;
            let text = &self.texts[function.text];
            let only_no_ops = |range| text.words(range).all(|word| word == self.machine.no_op);
            let next = self.functions.get(index + 1).filter(|next| next.start == limit);
            // A label at the very end belongs to the next function, if one starts there.
            let past_own_labels = if next.is_some() { limit.min(end + WORD) } else { end + WORD };
            let spare = self.controls_in(start..end).last().filter(|last| {
                !last.continues()
                    && only_no_ops(last.end()..end)
                    && text.labels(last.end()..past_own_labels).next().is_none()
            });
            let ending = match next {
                _ if spare.is_some() || function.kind == Kind::Data => Ending::Terminated,
                Some(next) if next.kind != Kind::Data && only_no_ops(end..limit) => Ending::RunsOn,
                _ => Ending::Traps,
            };
            let spare_start = spare.map_or(end, |last| last.end());
            let function = &mut self.functions[index];
            (function.ending, function.spare_start) = (ending, spare_start);
        }
    }
}
