//! Writes the placed code into the output file.

use object::read::elf::SectionHeader;

use super::Placement;
use super::body::Body;

use super::map::{AddressMap, Content};
use crate::code::{Ending, Unit};
use crate::machine::WORD;
use crate::object::LE;

fn words(file: &mut [u8], offset: usize, size: u64) -> &mut [[u8; 4]] {
    file[offset..offset + size as usize].as_chunks_mut().0
}

fn put(file: &mut [u8], offset: usize, new: &[u32]) {
    let old = words(file, offset, new.len() as u64 * WORD);
    old.iter_mut().zip(new).for_each(|(old, new)| *old = new.to_le_bytes());
}

impl Placement<'_> {
    /// Where the code at a new address lies in the file.
    pub(super) fn offset_of(&self, address: u64, annex_offset: u64) -> usize {
        if let Some(inside) = address.checked_sub(self.annex.start) {
            return (annex_offset + inside) as usize;
        }
        let texts = &self.program.texts;
        let text = &texts[texts.partition_point(|text| text.start <= address) - 1];
        (text.header.sh_offset(LE) + address - text.start) as usize
    }

    /// `file` holds the old code, and has room for the new segment at `annex_offset`.
    pub fn paint(&self, file: &mut [u8], annex_offset: u64) {
        let program = self.program;
        let offset_of = |address| self.offset_of(address, annex_offset);
        let units = || program.units.iter().zip(&self.bodies);
        let vacated =
            units().filter(|(_, body)| body.is_rewritten()).map(|(unit, _)| unit.start..unit.end);
        for range in vacated.chain([self.annex.clone()]).filter(|range| !range.is_empty()) {
            let filler = program.machine.filler.to_le_bytes();
            words(file, offset_of(range.start), range.end - range.start).fill(filler);
        }
        for (unit, body) in units() {
            let start = unit.start.wrapping_add(body.shift);
            let offset = offset_of(start);
            self.paint_body(unit, body, file, |address| offset + (address - start) as usize);
        }
        for (address, words) in &self.links {
            put(file, offset_of(*address), words);
        }
    }

    fn paint_body(
        &self,
        unit: &Unit,
        body: &Body,
        file: &mut [u8],
        offset_of: impl Fn(u64) -> usize,
    ) {
        let (program, machine) = (self.program, self.program.machine);
        let pieces = &self.pieces[body.pieces.clone()];
        for piece in pieces {
            let offset = offset_of(piece.new);
            match piece.content {
                Content::Edited(index) | Content::Lead(index) => {
                    put(file, offset, self.edits.words(&self.edits.list[index]))
                }
                _ if !body.is_rewritten() => {}
                Content::Linked | Content::Detoured => {}
                Content::Kept => {
                    let old = program.texts[unit.text].bytes(piece.old..piece.old + piece.size);
                    file[offset..offset + old.len()].copy_from_slice(old);
                }
                Content::Padding(ending) => {
                    let word =
                        if ending == Ending::RunsOn { machine.no_op } else { machine.filler };
                    let padding = words(file, offset, piece.size);
                    padding.fill(word.to_le_bytes());
                    if let (Ending::Traps, Some(first)) = (ending, padding.first_mut()) {
                        *first = machine.trap.to_le_bytes();
                    }
                }
            }
        }
        if body.resized {
            self.refit_branches(unit, AddressMap(pieces), |at, words| {
                put(file, offset_of(at), words)
            });
        }
    }

    fn refit_branches(&self, unit: &Unit, map: AddressMap, mut put: impl FnMut(u64, &[u32])) {
        let mut pieces = map.0.iter().peekable();
        for function in self.program.members(unit) {
            for control in self.program.controls_in(function.start..function.end) {
                while pieces
                    .next_if(|piece| piece.old + piece.old_size <= control.address)
                    .is_some()
                {}
                let (Some(piece), Some(target)) = (pieces.peek(), control.short_target()) else {
                    continue;
                };
                // The first instruction of a piece may have a lead.
                let moves_along = (piece.old + 1..piece.old + piece.old_size).contains(&target);
                if piece.content != Content::Kept || moves_along {
                    continue;
                }
                let address = piece.new + (control.address - piece.old);
                let branch = self.program.texts[function.text].word(control.address);
                // Laying the body out relaxed every branch that would not fit.
                if let Some(branch) = branch.and_then(|branch| {
                    self.program.machine.refit(branch, address, map.start(target))
                }) {
                    put(address, &[branch]);
                }
            }
        }
    }
}
