//! Tells the library's user where the code went, and how much was added.

use gfxpatch_object::Image;
use gfxpatch_targets::machine::{WORD, size_of};

use super::Layout;
use super::map::Content;
use crate::{Added, AddressMap, Span, SpanKind};

impl Layout<'_> {
    pub fn address_map(&self) -> AddressMap {
        let maps = self.bodies.iter().map(|body| &body.map);
        let pieces = maps.flat_map(|map| map.pieces.iter().map(move |it| (it, map.start_of(it))));
        let inline = pieces.filter_map(|(piece, new)| {
            let kind = match piece.content {
                Content::Padding(_) => return None,
                Content::Kept => SpanKind::Kept,
                _ if piece.old_size == 0 => SpanKind::Inserted,
                _ => SpanKind::Replaced,
            };
            let (old, new) = (piece.old..piece.old + piece.old_size, new..new + piece.size);
            Some(Span { old, new, kind })
        });
        let apart =
            self.apart().map(|(old, new)| Span { old: old..old, new, kind: SpanKind::Apart });
        AddressMap::new(inline.collect(), apart.collect())
    }

    /// `file` is the output, which has the new segment at `segment_offset`.
    pub fn added(&self, map: &AddressMap, file: &Image, segment_offset: u64) -> Added {
        let (program, mut added) = (self.program, Added::default());
        let filler = program.machine.filler.to_le_bytes();
        let spans = map.spans().filter(|span| span.kind != SpanKind::Kept);
        let mut spans = Vec::from_iter(
            spans.map(|span| (self.offsets_of(span.new.clone(), segment_offset), span)),
        );
        spans.sort_unstable_by_key(|(offsets, _)| offsets.start);
        file.read(spans, |new, span| {
            let Some(function) = program.function_at(span.old.start) else { return };
            let old = program.texts[function.text].bytes(span.old.clone());
            for (mut bytes, sign) in [(old, -1), (new, 1)] {
                // A jump may be shorter than the room that was kept for it.
                while !bytes.is_empty() && !bytes.starts_with(&filler) {
                    let found = program.machine.isa.decode(bytes, function.wave);
                    let size = found.map_or(WORD, |instruction| size_of(&instruction));
                    added.instructions += sign;
                    added.bytes += sign * size as i64;
                    bytes = bytes.get(size as usize..).unwrap_or_default();
                }
            }
        });
        added
    }
}
