//! Divides the executable sections into functions and data.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gfxpatch_isa::WaveSize;
use gfxpatch_isa::scan::Walker;
use gfxpatch_object::{Descriptor, SymbolTable};
use gfxpatch_targets::machine::{Banks, Machine, WORD};

use super::starts::{Kind, Start};
use super::{Program, TextSection, slice_in};
use crate::Error;
use crate::budget::Budget;

/// What happens when execution passes a function's last instruction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    /// It never does.
    #[default]
    Terminated,
    /// It meets padding that traps, or the end of the section.
    Traps,
    /// It goes on into the next function.
    RunsOn,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Unreached {
    #[default]
    Code,
    /// They may be run, and they may be loaded.
    CodeOrData,
    /// They may be loaded, and nothing can run them.
    Data,
}

#[derive(Clone, Default)]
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

impl<'a> Function<'a> {
    fn new(start: Start, limit: u64, program: &Program<'a>) -> Self {
        let object = program.object;
        let Start { address, declared_end, text, symbol, kind, .. } = start;
        let descriptor = start.descriptor.map(|index| &object.descriptors[index as usize]);
        let user_scalars = descriptor
            .filter(|_| kind == Kind::Kernel)
            .map_or(0, |it| it.get(program.machine.descriptor.user_scalars) as u16);
        // Device functions state no wave size. The first kernel's stands until their callers are known.
        let wave = program.wave_of(descriptor.or(object.descriptors.first()));
        Self {
            kind,
            text,
            start: address,
            limit,
            declared_end,
            wave,
            user_scalars,
            pinned: (kind == Kind::Data).then_some("data lies among its instructions"),
            is_padding_used: kind == Kind::Data,
            is_exported: start.is_exported,
            has_type: start.has_type,
            first_control: program.controls.len(),
            first_role: program.roles.len(),
            first_candidate: program.candidates.len(),
            symbol: symbol.map(|(table, name)| (&object.symbol_tables[usize::from(table)], name)),
            ..Self::default()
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
    /// Scans the code of a program that is yet unread.
    pub(super) fn find_functions(&self, known: &Starts, budget: &Budget) -> Result<Self, Error> {
        let starts = self.find_starts(&known.functions)?;
        let (object, machine, texts) = (self.object, self.machine, &self.texts);
        let scan = |shard: &Range<usize>| {
            let (mut part, walker) =
                (Self::unread(object, machine, texts.clone()), &mut Walker::new(machine.scan));
            part.functions.reserve(shard.len());
            // Memory that is never touched costs nothing, while a copy into fresh pages does.
            let likely = (object.bytes.len() / 64).min(1 << 16);
            (part.controls, part.roles) = (Vec::with_capacity(likely), Vec::with_capacity(likely));
            for (index, &start) in shard.clone().zip(&starts[shard.clone()]) {
                let next = starts.get(index + 1).filter(|next| next.text == start.text);
                let limit = next.map_or(texts[start.text].end(), |next| next.address);
                part.add_region(walker, start, limit, &known.instructions);
            }
            part
        };
        let shards = budget.shards(starts.len(), |index| starts[index].address);
        Ok(budget.joined(&shards, scan, Self::append).unwrap_or_else(|| scan(&(0..0))))
    }

    /// Those of the object and the `unnamed` ones, at whole words.
    fn find_starts(&self, unnamed: &[u64]) -> Result<Vec<Start>, Error> {
        self.check_entries()?;
        let mut starts = Start::find_all(self.object, &self.object.sorted_code()?);
        starts.retain(|start| start.address < self.texts[start.text].end());
        for start in &mut starts {
            let (address, end) =
                (start.address, start.declared_end.min(self.texts[start.text].end()));
            if start.kind == Kind::Device && !address.is_multiple_of(WORD) {
                return Err(Error::Malformed(format!("a function starts at {address:#x}")));
            }
            (start.address, start.declared_end) =
                (address - address % WORD, end.next_multiple_of(WORD));
        }
        let start = |&at: &u64| Some(Start::new(Kind::Device, self.text_at(at)?, at));
        starts.extend(unnamed.iter().filter_map(start));
        Start::merge(&mut starts);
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
                    .is_some_and(|it| it.kind == Kind::Data && it.end >= end)
        };
        match self.object.descriptors.iter().all(is_apart) {
            true => Ok(()),
            false => Err(Error::Malformed("a descriptor overlaps code".into())),
        }
    }

    fn check_entries(&self) -> Result<(), Error> {
        let is_code = |entry: u64| match self.text_at(entry) {
            Some(_) => entry.is_multiple_of(WORD),
            // A kernel that can never run may be empty, and then can lie at the very end of its section.
            None => self.texts.binary_search_by_key(&entry, TextSection::end).is_ok(),
        };
        let Some(stray) = self.object.descriptors.iter().find(|it| !is_code(it.entry())) else {
            return Ok(());
        };
        let name = String::from_utf8_lossy(stray.name);
        Err(Error::Malformed(format!("the descriptor {name:?} points at no code")))
    }

    /// Adds the function at `start`, and whatever lies between its declared end and `limit`.
    fn add_region(&mut self, walker: &mut Walker, start: Start, limit: u64, known: &[u64]) {
        let Start { text, mut address, .. } = start;
        let last_known = slice_in(known, address..limit, |&it| it).last().map_or(0, |&it| it);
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
            let first_known = slice_in(known, address..rest.start, |&it| it).first();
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
            let unnamed = Start {
                descriptor: start.descriptor,
                ..Start::new(Kind::Unnamed, text, rest.start)
            };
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
                for &next in slice_in(known, from + WORD..stop + 1, |&address| address) {
                    self.scan(walker, start.text, from..next, next, function.wave);
                    (from, function.has_cut_instruction) = (next, true);
                }
                match from < stop || !function.has_cut_instruction {
                    true => self.scan(walker, start.text, from..stop, limit, function.wave),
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
        let Machine { trap, filler, no_op, .. } = *self.machine;
        let paddings = [trap, filler, no_op].map(u32::to_le_bytes);
        let is_padding = |word: &[u8; 4]| paddings.iter().fold(false, |any, it| any | (it == word));
        let words = self.texts[text].bytes(start..end).as_chunks().0;
        // Most of it is a kernel's alignment, which vector instructions can skip.
        let is_all_padding = |run: &&[_; 16]| run.iter().fold(true, |all, it| all & is_padding(it));
        let skipped = 16 * words.as_chunks().0.iter().take_while(is_all_padding).count();
        let Some(first) = (skipped..words.len()).find(|&at| !is_padding(&words[at])) else {
            return start..start;
        };
        let last = words.iter().rev().take_while(|it| is_padding(it)).count();
        start + first as u64 * WORD..end - last as u64 * WORD
    }
}
