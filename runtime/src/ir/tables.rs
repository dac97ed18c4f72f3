//! Tables in data that hold distances to places in the code. The linker leaves no relocation for them.

use std::ops::Range;

use gfxpatch_object::{Descriptor, LE, has_flag};
use gfxpatch_targets::machine::WORD;
use object::elf;
use object::read::elf::SectionHeader;

use super::{Kind, Program, ranges};

impl Program<'_> {
    /// Whether the section that holds an address is read-only, and its bytes from there on.
    pub(super) fn section_at(&self, address: u64) -> Option<(bool, &[u8])> {
        let mut sections = self.object.sections.iter().filter(|it| has_flag(it, elf::SHF_ALLOC));
        let section = sections.find(|it| address.wrapping_sub(it.sh_addr(LE)) < it.sh_size(LE))?;
        let bytes = section.data(LE, self.object.bytes).unwrap_or_default();
        let bytes = bytes.get((address - section.sh_addr(LE)) as usize..).unwrap_or_default();
        Some((!has_flag(section, elf::SHF_WRITE), bytes))
    }

    /// The places in functions that the data from `first` on leads to, if it is read as distances of
    /// 32 or of 64 bits, either from `table` or from each entry.
    pub(super) fn table_targets(&self, table: u64, first: u64) -> impl Iterator<Item = u64> {
        let words = self.words_from(first).enumerate();
        // The high half of a distance is its sign.
        let entries = words.filter(|&(at, word)| at % 2 == 0 || !matches!(word, 0 | -1));
        let read = |is_from_entry| {
            entries.clone().map_while(move |(index, distance)| {
                let base = if is_from_entry { first + index as u64 * WORD } else { table };
                let target = base.wrapping_add_signed(distance.into());
                let function = self.function_at(target)?;
                (function.kind != Kind::Data && target < function.end).then_some(target)
            })
        };
        // A reading that leads into an instruction is wrong, if the other one is as long and does not.
        let starts_one =
            |&at: &u64| self.text_at(at).is_some_and(|it| self.texts[it].starts_instruction(at));
        let fits = |layout| read(layout).all(|target| starts_one(&target));
        let is_refuted = |it: bool| !fits(it) && fits(!it) && read(!it).count() >= read(it).count();
        let layouts = [false, true].map(|layout| (!is_refuted(layout)).then(|| read(layout)));
        layouts.into_iter().flatten().flatten()
    }

    /// The words among the code that those of a table lead to, each with the index of its function.
    /// An entry may have other fields too, so the table ends only after a long run that leads to none.
    pub(super) fn field_targets(&self, table: u64) -> impl Iterator<Item = (usize, u64)> {
        const LONGEST_RUN: usize = 64;
        const MOST_WORDS: usize = 4096;
        let mut words = self.words_from(table).zip(0..).take(MOST_WORDS);
        let targets = move |(distance, index): (i32, u64)| {
            let all = [table, table + index * WORD].map(|base| {
                let target = base.wrapping_add_signed(distance.into());
                Some((self.function_index(target).filter(|_| target.is_multiple_of(WORD))?, target))
            });
            all.iter().any(Option::is_some).then_some(all)
        };
        std::iter::from_fn(move || words.by_ref().take(LONGEST_RUN).find_map(targets))
            .flatten()
            .flatten()
    }

    fn words_from(&self, address: u64) -> impl Iterator<Item = i32> + Clone {
        let bytes = self.section_at(address).map_or(&[][..], |section| section.1);
        #[cfg(test)]
        let bytes = if crate::sabotage::Sabotage::Tables.is_on() { &[] } else { bytes };
        bytes.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word))
    }

    /// The addresses that some word of data leads to, if it is read as a distance from itself or from
    /// any earlier place in its section. A kernel descriptor is no table.
    pub(super) fn targets_of_any_table(&self) -> Vec<Range<u64>> {
        let sections = self.object.sections.iter().filter(|it| it.sh_type(LE) == elf::SHT_PROGBITS);
        let data =
            sections.filter(|it| has_flag(it, elf::SHF_ALLOC) && !has_flag(it, elf::SHF_EXECINSTR));
        let extent =
            |it: &Descriptor| it.address..it.address.saturating_add(Descriptor::SIZE as u64);
        let mut descriptors = Vec::from_iter(self.object.descriptors.iter().map(extent));
        ranges::merge_ranges(&mut descriptors);
        let is_near_code = |it: &Range<u64>| {
            self.texts.iter().any(|text| it.start < text.end() && text.start < it.end)
        };
        let mut targets = Vec::new();
        for section in data {
            let words = section.data(LE, self.object.bytes).unwrap_or_default().as_chunks().0;
            let start = section.sh_addr(LE);
            for (&word, index) in words.iter().zip(0..) {
                let place =
                    start.saturating_add(index * WORD)..start.saturating_add((index + 1) * WORD);
                let distance = i32::from_le_bytes(word).into();
                let own =
                    start.wrapping_add_signed(distance)..place.end.wrapping_add_signed(distance);
                if !own.is_empty() && is_near_code(&own) && !ranges::overlaps(&descriptors, &place)
                {
                    targets.push(own);
                }
            }
        }
        ranges::merge_ranges(&mut targets);
        targets
    }

    /// Whether chance can hardly explain a distance that leads here: a function starts, or no known
    /// path comes to the word.
    pub(super) fn is_likely_target(&self, target: u64) -> bool {
        let Some(function) = self.function_at(target) else { return false };
        target == function.start
            || self.follows_terminator(function, target)
                && self.texts[function.text].word(target) != Some(self.machine.no_op)
    }
}
