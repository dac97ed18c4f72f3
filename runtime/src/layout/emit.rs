//! Writes the placed code into the output file.

use std::ops::Range;

use gfxpatch_object::{Chunk, Image, LE, Overlays};
use gfxpatch_targets::machine::WORD;
use object::read::elf::SectionHeader;

use super::Layout;
use super::map::{Content, Piece};
use crate::ir::Ending;

impl Layout<'_> {
    /// Where the code at some new addresses lies in the file.
    pub(super) fn offsets_of(&self, code: Range<u64>, segment_offset: u64) -> Range<usize> {
        let start = match code.start.checked_sub(self.segment.start) {
            Some(inside) => segment_offset + inside,
            None => {
                let texts = &self.program.texts;
                let text = &texts[texts.partition_point(|text| text.start <= code.start) - 1];
                text.header.sh_offset(LE) + code.start - text.start
            }
        };
        start as usize..(start + (code.end - code.start)) as usize
    }

    /// `file` holds the old code, and has room for the new segment at `segment_offset`.
    pub fn emit<'a>(&'a self, file: &mut Image<'a>, segment_offset: u64) {
        let offsets_of = |code| self.offsets_of(code, segment_offset);
        let groups = || self.program.groups.iter().zip(&self.bodies);
        let vacated = groups()
            .filter(|(_, body)| body.is_rewritten())
            .map(|(group, _)| group.start..group.end);
        for code in vacated.chain([self.segment.clone()]).filter(|code| !code.is_empty()) {
            file.fill(offsets_of(code), self.program.machine.filler);
        }
        let places = groups().enumerate().filter_map(|(index, (group, body))| {
            let end = if body.is_rewritten() { body.end } else { group.end };
            let code = group.start.wrapping_add(body.map.shift)..end.wrapping_add(body.map.shift);
            let is_changed = body.is_rewritten() || !self.edits[index].list.is_empty();
            is_changed.then(|| (index, offsets_of(code)))
        });
        file.add_overlays(self, places);
        for &(address, ref words) in &self.links.words {
            file.overwrite_words(offsets_of(address..address).start, words);
        }
    }

    fn emit_piece(&self, group: usize, piece: &Piece, offset: usize, chunk: &mut Chunk) {
        let machine = self.program.machine;
        match piece.content {
            Content::Edited(index) | Content::Inserted(index) => {
                chunk.put_words(offset, &self.edits[group].list[index as usize].words)
            }
            Content::Linked | Content::OutOfLine => {}
            Content::Kept => {
                let text = &self.program.texts[self.program.groups[group].text];
                chunk.put(offset, text.bytes(piece.old..piece.old + piece.size));
            }
            Content::Padding(ending) => {
                let word = if ending == Ending::RunsOn { machine.no_op } else { machine.filler };
                chunk.repeat(offset..offset + piece.size as usize, word.to_le_bytes());
                if ending == Ending::Traps && piece.size > 0 {
                    chunk.put_words(offset, &[machine.trap]);
                }
            }
        }
    }
}

/// Each group is an overlay. Offsets here count in its body before that is moved.
impl Overlays for Layout<'_> {
    fn emit_overlay(&self, index: usize, offset: usize, chunk: &mut Chunk) {
        let (program, group, body) =
            (self.program, &self.program.groups[index], &self.bodies[index]);
        let (map, text) = (&body.map, &program.texts[group.text]);
        let offset_of = |address: u64| offset + (address - group.start) as usize;
        let [first, end] = [chunk.range().start, chunk.range().end]
            .map(|edge| group.start + edge.saturating_sub(offset) as u64);
        let first = first - first % WORD;
        let pieces = &map.pieces[map.pieces.partition_point(|it| it.new + it.size <= first)..];
        let mut controls = match pieces.first().filter(|_| body.resized) {
            Some(piece) => {
                let hidden = first.saturating_sub(piece.new).min(piece.old_size);
                program.controls_in(piece.old + hidden..group.end)
            }
            None => &[],
        };
        for piece in pieces.iter().take_while(|piece| piece.new < end) {
            if body.is_rewritten() || piece.is_edit() {
                self.emit_piece(index, piece, offset_of(piece.new), chunk);
            }
            let (old_end, moved) = (piece.old + piece.old_size, piece.new.wrapping_sub(piece.old));
            while let [control, rest @ ..] = controls
                && control.address < old_end
            {
                controls = rest;
                let Some(target) = control.short_target() else { continue };
                let address = control.address.wrapping_add(moved);
                // The first instruction of a piece may have an insertion.
                let moves_along = (piece.old + 1..old_end).contains(&target);
                if piece.content != Content::Kept {
                    continue;
                } else if address >= end {
                    return;
                } else if !moves_along {
                    // Laying the body out relaxed every branch that would not fit.
                    let (from, to) = (address.wrapping_add(map.shift), map.start(target));
                    let refit = |branch| program.machine.refit(branch, from, to);
                    let branch = text.word(control.address).and_then(refit);
                    chunk.put_words(offset_of(address), branch.as_slice());
                }
            }
        }
    }
}
