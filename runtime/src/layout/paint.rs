//! Writes the placed code into the output file.

use std::ops::Range;

use gfxpatch_object::{Drawings, Image, LE, Window};
use gfxpatch_targets::machine::WORD;
use object::read::elf::SectionHeader;

use super::Placement;
use super::map::{Content, Piece};
use crate::ir::{Ending, Unit};

impl Placement<'_> {
    /// Where the code at some new addresses lies in the file.
    pub(super) fn offsets_of(&self, code: Range<u64>, annex_offset: u64) -> Range<usize> {
        let start = match code.start.checked_sub(self.annex.start) {
            Some(inside) => annex_offset + inside,
            None => {
                let texts = &self.program.texts;
                let text = &texts[texts.partition_point(|text| text.start <= code.start) - 1];
                text.header.sh_offset(LE) + code.start - text.start
            }
        };
        start as usize..(start + (code.end - code.start)) as usize
    }

    /// `file` holds the old code, and has room for the new segment at `annex_offset`.
    pub fn paint<'a>(&'a self, file: &mut Image<'a>, annex_offset: u64) {
        let offsets_of = |code| self.offsets_of(code, annex_offset);
        let units = || self.program.units.iter().zip(&self.bodies);
        let vacated =
            units().filter(|(_, body)| body.is_rewritten()).map(|(unit, _)| unit.start..unit.end);
        for code in vacated.chain([self.annex.clone()]).filter(|code| !code.is_empty()) {
            file.fill(offsets_of(code), self.program.machine.filler);
        }
        let changed = units().enumerate().filter(|(_, (_, it))| it.is_rewritten() || it.is_edited);
        let places = changed.map(|(index, (unit, body))| {
            let end = if body.is_rewritten() { body.end } else { unit.end };
            (index, offsets_of(unit.start.wrapping_add(body.shift)..end.wrapping_add(body.shift)))
        });
        file.draw(self, places);
        for &(address, ref words) in &self.links {
            file.overwrite_words(offsets_of(address..address).start, words);
        }
    }

    fn draw_piece(&self, unit: &Unit, piece: &Piece, offset: usize, window: &mut Window) {
        let machine = self.program.machine;
        match piece.content {
            Content::Edited(index) | Content::Lead(index) => {
                window.put_words(offset, self.edits.words(&self.edits.list[index]))
            }
            Content::Linked | Content::Detoured => {}
            Content::Kept => {
                let text = &self.program.texts[unit.text];
                window.put(offset, text.bytes(piece.old..piece.old + piece.size));
            }
            Content::Padding(ending) => {
                let word = if ending == Ending::RunsOn { machine.no_op } else { machine.filler };
                window.repeat(offset..offset + piece.size as usize, word.to_le_bytes());
                if ending == Ending::Traps && piece.size > 0 {
                    window.put_words(offset, &[machine.trap]);
                }
            }
        }
    }
}

/// Each unit is a drawing. Addresses here are those of its body before that is moved.
impl Drawings for Placement<'_> {
    fn draw(&self, index: usize, offset: usize, window: &mut Window) {
        let (program, unit, body) = (self.program, &self.program.units[index], &self.bodies[index]);
        let (map, text) = (body.map(&self.pieces), &program.texts[unit.text]);
        let offset_of = |address: u64| offset + (address - unit.start) as usize;
        let [first, end] = [window.range().start, window.range().end]
            .map(|edge| unit.start + edge.saturating_sub(offset) as u64);
        let first = first - first % WORD;
        let pieces = &map.pieces[map.pieces.partition_point(|it| it.new + it.size <= first)..];
        let mut controls = match pieces.first().filter(|_| body.resized) {
            Some(piece) => {
                let hidden = first.saturating_sub(piece.new).min(piece.old_size);
                program.controls_in(piece.old + hidden..unit.end)
            }
            None => &[],
        };
        for piece in pieces.iter().take_while(|piece| piece.new < end) {
            if body.is_rewritten() || piece.is_edit() {
                self.draw_piece(unit, piece, offset_of(piece.new), window);
            }
            let (old_end, moved) = (piece.old + piece.old_size, piece.new.wrapping_sub(piece.old));
            while let [control, rest @ ..] = controls
                && control.address < old_end
            {
                controls = rest;
                let Some(target) = control.short_target() else { continue };
                let address = control.address.wrapping_add(moved);
                // The first instruction of a piece may have a lead.
                let moves_along = (piece.old + 1..old_end).contains(&target);
                if piece.content != Content::Kept {
                    continue;
                } else if address >= end {
                    return;
                } else if !moves_along {
                    // Laying the body out relaxed every branch that would not fit.
                    let refit = |branch| program.machine.refit(branch, address, map.start(target));
                    let branch = text.word(control.address).and_then(refit);
                    window.put_words(offset_of(address), branch.as_slice());
                }
            }
        }
    }
}
