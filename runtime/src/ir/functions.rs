//! Divides the executable sections into functions and data.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gfxpatch_isa::WaveSize;
use gfxpatch_isa::scan::Walker;
use gfxpatch_object::{Descriptor, LE, SymbolTable, section_of};
use gfxpatch_targets::machine::{Banks, Machine, WORD};
use object::elf;

use super::{Directory, Program, TextSection, within};
use crate::Error;
use crate::budget::Budget;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreached {
    Code,
    /// They may be run, and they may be loaded.
    CodeOrData,
    /// They may be loaded, and nothing can run them.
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
    /// How many SGPRs hold a kernel's arguments.
    pub user_scalars: u16,
    /// Why its instructions must keep their addresses.
    pub pinned: Option<&'static str>,
    /// What those of its words are that nothing is seen to run.
    pub unreached: Unreached,
    /// Whether something points into the padding after it, which may then be data.
    pub is_padding_used: bool,
    /// Whether code outside its group is seen to call it, or something takes its address.
    pub is_called: bool,
    pub is_address_taken: bool,
    /// Whether other objects can see one of its symbols.
    pub(super) is_exported: bool,
    /// Whether one of them says that it is a function.
    pub(super) has_type: bool,
    /// Whether a jump that cannot be followed may land on any of its instructions.
    pub is_opaque: bool,
    /// Whether a word in it reads as an instruction that would cover the start of a real one.
    pub(super) has_cut_instruction: bool,
    /// Whether a branch lands on its first instruction, or the function before runs on into it.
    pub is_entered_by_code: bool,
    /// Whether a kernel in another section jumps to it, as the prologue of a pinned kernel does.
    pub(super) is_kernel_body: bool,
    /// The index of its group.
    pub(super) group: usize,
    /// Where its parts of the program's lists start.
    pub(super) first_control: usize,
    pub(super) first_role: usize,
    pub(super) first_candidate: usize,
    symbol: Option<(&'a SymbolTable<'a>, u32)>,
    pub(super) shown_name: OnceLock<Arc<str>>,
}

/// What an earlier reading of the code has shown. Each list is in order.
#[derive(Default, Clone, PartialEq)]
pub struct Starts {
    /// Functions that have no symbol.
    pub functions: Vec<u64>,
    /// Instructions that follow data.
    pub instructions: Vec<u64>,
    /// The banks at the entries, and after the calls, where they are not zero.
    pub banks: Vec<(u64, Banks)>,
}

/// Where a function or data starts, by one descriptor, symbol or pointer.
#[derive(Clone, Copy)]
struct Start {
    address: u64,
    declared_end: u64,
    text: usize,
    /// The index of a symbol table, and the place of the name in its strings.
    symbol: Option<(u8, u32)>,
    kind: Kind,
    wave: WaveSize,
    user_scalars: u16,
    is_exported: bool,
    has_type: bool,
}

impl Start {
    fn new(kind: Kind, text: usize, address: u64, wave: WaveSize) -> Self {
        let (declared_end, symbol, user_scalars) = (address, None, 0);
        let (is_exported, has_type) = (false, false);
        Self {
            address,
            declared_end,
            text,
            symbol,
            kind,
            wave,
            user_scalars,
            is_exported,
            has_type,
        }
    }

    /// Takes in another symbol of the same address.
    fn absorb(&mut self, alias: &Self) {
        self.declared_end = self.declared_end.max(alias.declared_end);
        self.symbol = self.symbol.or(alias.symbol);
        self.is_exported |= alias.is_exported;
        self.has_type |= alias.has_type;
    }
}

impl<'a> Function<'a> {
    fn new(start: Start, limit: u64, program: &Program<'a>) -> Self {
        let object = program.object;
        let Start { address, declared_end, text, symbol, kind, wave, user_scalars, .. } = start;
        Self {
            kind,
            text,
            start: address,
            end: address,
            limit,
            declared_end,
            spare_start: address,
            ending: Ending::Terminated,
            wave,
            user_scalars,
            pinned: (kind == Kind::Data).then_some("data lies among its instructions"),
            unreached: Unreached::Code,
            is_padding_used: kind == Kind::Data,
            is_called: false,
            is_address_taken: false,
            is_exported: start.is_exported,
            has_type: start.has_type,
            is_opaque: false,
            has_cut_instruction: false,
            is_entered_by_code: false,
            is_kernel_body: false,
            group: 0,
            first_control: program.controls.len(),
            first_role: program.roles.len(),
            first_candidate: program.candidates.len(),
            symbol: symbol.map(|(table, name)| (&object.symbol_tables[usize::from(table)], name)),
            shown_name: OnceLock::new(),
        }
    }

    /// Whether a wave starts here, or comes here from its prologue.
    pub fn is_launched(&self) -> bool {
        self.kind == Kind::Kernel || self.is_kernel_body
    }

    /// Whether it is code that others call or jump to, as opposed to a kernel or data.
    pub fn is_callee(&self) -> bool {
        self.kind != Kind::Data && !self.is_launched()
    }

    pub fn is_nameless(&self) -> bool {
        self.kind != Kind::Kernel && self.symbol.is_none()
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.symbol.and_then(|(table, offset)| table.strings().get(offset).ok())
    }
}

impl<'a> Program<'a> {
    pub(super) fn find_functions(&mut self, known: &Starts, budget: &Budget) -> Result<(), Error> {
        let starts = self.find_starts(&known.functions)?;
        // The scan fills our own, while other threads read these.
        let texts: Vec<_> = self.texts.iter().map(TextSection::outline).collect();
        let limit_of = |index: usize| {
            let next = starts.get(index + 1).filter(|next| next.text == starts[index].text);
            next.map_or(texts[starts[index].text].end(), |next| next.address)
        };
        let scan = |program: &mut Self, shard: Range<usize>, first_text: usize| {
            let walker = &mut Walker::new(program.machine.scan);
            for index in shard {
                let start = Start { text: starts[index].text - first_text, ..starts[index] };
                program.add_region(walker, start, limit_of(index), &known.instructions);
            }
        };
        self.functions.reserve(starts.len());
        let (object, machine) = (self.object, self.machine);
        match &budget.shards(starts.len(), |index| starts[index].address)[..] {
            [all] => scan(self, all.clone(), 0),
            shards => budget.in_order(
                shards,
                |shard| {
                    let (first, last) = (starts[shard.start], starts[shard.end - 1]);
                    let range = first.address..limit_of(shard.end - 1);
                    let parts = texts[first.text..=last.text].iter();
                    let parts = parts.map(|text| text.part(range.clone())).collect();
                    let mut part = Self::unread(object, machine, parts);
                    scan(&mut part, shard.clone(), first.text);
                    (part, first.text)
                },
                |(part, first_text)| self.append(part, first_text),
            ),
        }
        Ok(())
    }

    /// One for each address, in order.
    fn find_starts(&self, unnamed: &[u64]) -> Result<Vec<Start>, Error> {
        // Device functions state no wave size. This one stands until their callers are known.
        let wave = self.wave_of(self.object.descriptors.first());
        let mut starts = self.kernels()?;
        self.add_symbols(&mut starts, wave)?;
        let unnamed = unnamed
            .iter()
            .filter_map(|&start| Some(Start::new(Kind::Device, self.text_at(start)?, start, wave)));
        starts.extend(unnamed);
        let sections = self.texts.iter().enumerate().filter(|(_, text)| text.end() > text.start);
        starts.extend(sections.map(|(at, text)| Start::new(Kind::Unnamed, at, text.start, wave)));
        starts.sort_by_key(|start| (start.address, start.kind));
        starts.dedup_by(|alias, kept| {
            let same = alias.address == kept.address;
            if same {
                kept.absorb(alias);
            }
            same
        });
        Ok(starts)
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

    /// A descriptor may lie in an executable section, as data of its own. Else a patch could hit it.
    pub fn check_descriptors_are_data(&self) -> Result<(), Error> {
        let is_apart = |&Descriptor { address, .. }: &Descriptor| {
            let end = address.saturating_add(Descriptor::SIZE as u64);
            let last = self.texts[..self.texts.partition_point(|text| text.start < end)].last();
            last.is_none_or(|text| text.end() <= address)
                || self
                    .function_starting_at(address)
                    .map(|index| &self.functions[index])
                    .is_some_and(|it| it.kind == Kind::Data && it.end >= end)
        };
        match self.object.descriptors.iter().all(is_apart) {
            true => Ok(()),
            false => Err(Error::Malformed("a descriptor overlaps code".into())),
        }
    }

    fn kernels(&self) -> Result<Vec<Start>, Error> {
        let kernel = |descriptor: &Descriptor| {
            let entry = descriptor.entry();
            let Some(text) = self.text_at(entry).filter(|_| entry.is_multiple_of(WORD)) else {
                let name = String::from_utf8_lossy(descriptor.name);
                return Err(Error::Malformed(format!("the descriptor {name:?} points at no code")));
            };
            let user_scalars = descriptor.get(self.machine.descriptor.user_scalars) as u16;
            let wave = self.wave_of(Some(descriptor));
            Ok(Start { user_scalars, ..Start::new(Kind::Kernel, text, entry, wave) })
        };
        // A kernel that can never run may be empty, and then can lie at the very end of its section.
        let is_empty = |entry| {
            self.text_at(entry).is_none()
                && self.texts.binary_search_by_key(&entry, TextSection::end).is_ok()
        };
        self.object
            .descriptors
            .iter()
            .filter(|found| !is_empty(found.entry()))
            .map(kernel)
            .collect()
    }

    /// `starts` holds the kernels, in order. Most symbols are theirs, and so need no sorting.
    fn add_symbols(&self, starts: &mut Vec<Start>, wave: WaveSize) -> Result<(), Error> {
        let kernels = Directory::new(starts.iter().map(|kernel| kernel.address).collect());
        for (table, number) in self.object.symbol_tables.iter().zip(0..) {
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
                let start = Start {
                    declared_end: end.next_multiple_of(WORD),
                    symbol: Some((number, symbol.st_name.get(LE))),
                    is_exported: symbol.st_bind() != elf::STB_LOCAL,
                    has_type: symbol.st_type() == elf::STT_FUNC,
                    ..Start::new(kind, text, address - address % WORD, wave)
                };
                match kernels.last_up_to(address).filter(|&at| starts[at].address == address) {
                    Some(kernel) if kind == Kind::Device => starts[kernel].absorb(&start),
                    _ => starts.push(start),
                }
            }
        }
        Ok(())
    }

    /// Adds the function at `start`, and whatever lies between its declared end and `limit`.
    fn add_region(&mut self, walker: &mut Walker, start: Start, limit: u64, known: &[u64]) {
        let Start { text, mut address, .. } = start;
        let last_known = known[within(known, address..limit, |&it| it)].last().map_or(0, |&it| it);
        if start.kind != Kind::Unnamed {
            let stop = match start.kind {
                _ if start.declared_end > address => start.declared_end.min(limit),
                Kind::Data => limit,
                _ => self.without_padding(text, address, limit).end.max(last_known),
            };
            address = self.add_function(walker, start, stop, limit, known);
        }
        let mut rest = self.without_padding(text, address, limit);
        if !rest.is_empty() {
            let first_known = known[within(known, address..rest.start, |&it| it)].first();
            rest.start = first_known.map_or(rest.start, |&first| first);
            // No function lies before the no-ops that open a section, and a jump may land on them.
            if start.kind == Kind::Unnamed {
                let before = self.texts[text].words(address..rest.start).rev();
                rest.start -=
                    WORD * before.take_while(|&it| it == self.machine.no_op).count() as u64;
            }
            if let Some(previous) = self.functions.last_mut().filter(|last| last.limit == limit) {
                previous.limit = rest.start;
            }
            let unnamed = Start::new(Kind::Unnamed, text, rest.start, start.wave);
            self.add_function(walker, unnamed, rest.end.max(last_known), limit, known);
        }
    }

    /// Gives the function's end. An instruction starts at each of the `known` addresses.
    fn add_function(
        &mut self,
        walker: &mut Walker,
        start: Start,
        stop: u64,
        limit: u64,
        known: &[u64],
    ) -> u64 {
        let (mut function, mut from) = (Function::new(start, limit, self), start.address);
        let end = match start.kind {
            Kind::Data => stop,
            _ => {
                for &next in &known[within(known, from + WORD..stop + 1, |&address| address)] {
                    self.scan(walker, start.text, from..next, next, start.wave);
                    (from, function.has_cut_instruction) = (next, true);
                }
                match from < stop || !function.has_cut_instruction {
                    true => self.scan(walker, start.text, from..stop, limit, start.wave),
                    false => stop,
                }
            }
        };
        function.end = end;
        self.resolve_own_branches(&mut function);
        self.functions.push(function);
        end
    }

    /// `start..end` less the padding at both sides. Empty, at `start`, if nothing else is there.
    fn without_padding(&self, text: usize, start: u64, end: u64) -> Range<u64> {
        const RUN: usize = 16;
        let Machine { trap, filler, no_op, .. } = *self.machine;
        let is_padding = |word: &[u8; 4]| {
            let word = u32::from_le_bytes(*word);
            (word == trap) | (word == filler) | (word == no_op)
        };
        let words = self.texts[text].bytes(start..end).as_chunks().0;
        // Most of it is a kernel's alignment, which vector instructions can skip.
        let is_all_padding =
            |run: &&[_; RUN]| run.iter().fold(true, |all, it| all & is_padding(it));
        let skipped = RUN * words.as_chunks().0.iter().take_while(is_all_padding).count();
        if words[skipped..].iter().all(is_padding) {
            return start..start;
        }
        let first = skipped + words[skipped..].iter().take_while(|it| is_padding(it)).count();
        let last = words.iter().rev().take_while(|it| is_padding(it)).count();
        start + first as u64 * WORD..end - last as u64 * WORD
    }
}
