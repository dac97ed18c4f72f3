//! A new file as a recipe: parts in order, and what is written over them.
//!
//! It is rendered in chunks that stay in the cache, so each byte goes to memory once, and a file
//! can be written without ever being held whole.

use std::borrow::Cow;
use std::ops::Range;

const CHUNK: usize = 1 << 17;

/// Content that is cheaper to make when it is needed than to store.
pub trait Overlays: Sync {
    /// Writes what `chunk` shows of the overlay with this number, which starts at `offset`.
    fn emit_overlay(&self, number: usize, offset: usize, chunk: &mut Chunk);
}

#[derive(Default)]
pub struct Image<'a> {
    /// With their offsets, in order. Zeros lie between them.
    parts: Vec<(usize, Cow<'a, [u8]>)>,
    len: usize,
    chunks: Vec<Changes>,
    stored: Vec<u8>,
    overlays: Option<&'a dyn Overlays>,
}

/// What reaches into one chunk, with the offsets in the file.
#[derive(Default)]
struct Changes {
    /// A word that is repeated in place of the parts.
    fills: Vec<(Range<usize>, u32)>,
    /// What is written over both. Later writes cover earlier ones.
    writes: Vec<(usize, Source)>,
}

#[derive(Clone)]
enum Source {
    Stored(Range<usize>),
    Overlay(usize),
}

impl<'a> Image<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let mut image = Self::default();
        image.push(bytes);
        image
    }

    pub fn size(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, bytes: impl Into<Cow<'a, [u8]>>) {
        let (offset, bytes) = (self.len, bytes.into());
        self.pad_to(offset + bytes.len());
        self.parts.push((offset, bytes));
    }

    pub fn pad_to(&mut self, len: usize) {
        self.len = self.len.max(len);
        self.chunks.resize_with(self.len.div_ceil(CHUNK), Changes::default);
    }

    pub fn overwrite(&mut self, offset: usize, bytes: &[u8]) {
        let first = self.stored.len();
        self.stored.extend_from_slice(bytes);
        self.emit(offset..offset + bytes.len(), Source::Stored(first..self.stored.len()));
    }

    pub fn overwrite_words(&mut self, offset: usize, words: &[u32]) {
        let first = self.stored.len();
        self.stored.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self.emit(offset..offset + size_of_val(words), Source::Stored(first..self.stored.len()));
    }

    /// Replaces bytes of the parts. Whatever is written there shows, even if it came first.
    pub fn fill(&mut self, range: Range<usize>, word: u32) {
        self.chunks_at(&range).iter_mut().for_each(|it| it.fills.push((range.clone(), word)));
    }

    /// Writes each numbered overlay into its range. An image has one source of overlays.
    pub fn add_overlays(
        &mut self,
        overlays: &'a dyn Overlays,
        places: impl Iterator<Item = (usize, Range<usize>)>,
    ) {
        self.overlays = Some(overlays);
        places.for_each(|(number, range)| self.emit(range, Source::Overlay(number)));
    }

    fn emit(&mut self, range: Range<usize>, source: Source) {
        self.chunks_at(&range)
            .iter_mut()
            .for_each(|it| it.writes.push((range.start, source.clone())));
    }

    fn chunks_at(&mut self, range: &Range<usize>) -> &mut [Changes] {
        match range.is_empty() {
            true => &mut [],
            false => &mut self.chunks[range.start / CHUNK..range.end.div_ceil(CHUNK)],
        }
    }

    pub fn chunks(&self) -> Range<usize> {
        0..self.chunks.len()
    }

    fn range_of(&self, chunk: usize) -> Range<usize> {
        chunk * CHUNK..self.len.min((chunk + 1) * CHUNK)
    }

    /// The parts from the first that ends after `offset`.
    fn parts_from(&self, offset: usize) -> &[(usize, Cow<'a, [u8]>)] {
        &self.parts[self.parts.partition_point(|(start, bytes)| start + bytes.len() <= offset)..]
    }

    /// The bytes of a chunk that needs no rendering.
    pub fn plain(&self, chunk: usize) -> Option<&[u8]> {
        let range = self.range_of(chunk);
        let (start, bytes) = self.parts_from(range.start).first()?;
        let bytes = bytes.get(range.start.checked_sub(*start)?..range.end - start);
        let Changes { fills, writes } = &self.chunks[chunk];
        bytes.filter(|_| fills.is_empty() && writes.is_empty())
    }

    fn append_parts(&self, Range { start, end }: Range<usize>, buffer: &mut Vec<u8>) {
        let first = buffer.len();
        for (offset, bytes) in self.parts_from(start).iter().take_while(|part| part.0 < end) {
            buffer.resize(first + offset.saturating_sub(start), 0);
            let shown = start.saturating_sub(*offset)..bytes.len().min(end - offset);
            buffer.extend_from_slice(&bytes[shown]);
        }
        buffer.resize(first + end - start, 0);
    }

    /// Appends the bytes of a chunk to `buffer`.
    pub fn render(&self, chunk: usize, buffer: &mut Vec<u8>) {
        let (Range { start, end }, first) = (self.range_of(chunk), buffer.len());
        buffer.reserve(end - start);
        let Changes { fills, writes } = &self.chunks[chunk];
        let (mut fills, mut done) = (Vec::from_iter(fills), start);
        fills.sort_by_key(|fill| fill.0.start);
        for (range, word) in fills {
            let (from, to) = (range.start.max(done), range.end.clamp(done, end));
            self.append_parts(done..from, buffer);
            let word = word.rotate_right(8 * ((from - range.start) % 4) as u32);
            append_repeated(word, to - from, buffer);
            done = to;
        }
        self.append_parts(done..end, buffer);
        let mut shown = Chunk { start, bytes: &mut buffer[first..] };
        for &(offset, ref source) in writes {
            match *source {
                Source::Stored(ref range) => shown.put(offset, &self.stored[range.clone()]),
                Source::Overlay(number) => self
                    .overlays
                    .iter()
                    .for_each(|all| all.emit_overlay(number, offset, &mut shown)),
            }
        }
    }

    /// Gives the bytes of each range to `read`. The ranges ascend and do not overlap.
    pub fn read<T>(
        &self,
        ranges: impl IntoIterator<Item = (Range<usize>, T)>,
        mut read: impl FnMut(&[u8], T),
    ) {
        let (mut held, mut buffer) = (0..0, Vec::new());
        for (range, item) in ranges {
            let needed = range.start / CHUNK..range.end.div_ceil(CHUNK);
            if needed.start < held.start || needed.end > held.end {
                buffer.clear();
                needed.clone().for_each(|chunk| self.render(chunk, &mut buffer));
                held = needed;
            }
            read(&buffer[range.start - held.start * CHUNK..][..range.len()], item);
        }
    }
}

fn append_repeated(word: u32, size: usize, buffer: &mut Vec<u8>) {
    let (first, seed) = (buffer.len(), [word.to_le_bytes(); 64]);
    buffer.extend_from_slice(&seed.as_flattened()[..size.min(size_of_val(&seed))]);
    while buffer.len() < first + size {
        let done = buffer.len() - first;
        buffer.extend_from_within(first..first + done.min(size - done));
    }
}

/// A part of the file. What is written outside it is lost.
pub struct Chunk<'b> {
    start: usize,
    bytes: &'b mut [u8],
}

impl Chunk<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes.len()
    }

    /// What it shows of `range`, and how many bytes of the range come before that.
    fn clip(&mut self, range: Range<usize>) -> Option<(&mut [u8], usize)> {
        let (start, end) = (range.start.max(self.start), range.end.min(self.range().end));
        (start < end)
            .then(|| (&mut self.bytes[start - self.start..end - self.start], start - range.start))
    }

    #[inline]
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        if let Some((shown, hidden)) = self.clip(offset..offset + bytes.len()) {
            shown.copy_from_slice(&bytes[hidden..hidden + shown.len()]);
        }
    }

    #[inline]
    pub fn put_words(&mut self, offset: usize, words: &[u32]) {
        let from = self.bytes.get_mut(offset.wrapping_sub(self.start)..).unwrap_or_default();
        match from.as_chunks_mut().0.get_mut(..words.len()) {
            Some(places) => {
                places.iter_mut().zip(words).for_each(|(to, word)| *to = word.to_le_bytes())
            }
            None => self.put(offset, &Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()))),
        }
    }

    pub fn repeat(&mut self, range: Range<usize>, mut word: [u8; 4]) {
        if let Some((shown, hidden)) = self.clip(range) {
            word.rotate_left(hidden % 4);
            let (words, rest) = shown.as_chunks_mut();
            words.fill(word);
            rest.copy_from_slice(&word[..rest.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{CHUNK, Chunk, Image, Overlays};

    const WORDS: [u32; 3] = [0x0403_0201, 0x0807_0605, 0x0c0b_0a09];

    struct Counting;

    impl Overlays for Counting {
        fn emit_overlay(&self, number: usize, offset: usize, chunk: &mut Chunk) {
            match number {
                0 => chunk.put_words(offset, &WORDS),
                _ => chunk.repeat(offset..offset + 11, [1, 2, 3, 4]),
            }
        }
    }

    #[test]
    fn the_edges_of_windows_do_not_show() {
        let old = Vec::from_iter((0..5 * CHUNK + 7).map(|at| (at % 251) as u8));
        for back in 0..14 {
            let (mut image, mut expected) = (Image::of(&old), old.clone());
            image.pad_to(7 * CHUNK - back);
            expected.resize(7 * CHUNK - back, 0);
            image.push(vec![9; 9]);
            expected.extend([9; 9]);
            let [filled, stored, drawn] = [1, 2, 3].map(|edge| edge * CHUNK - back);
            image.fill(filled + 8..filled + 20, WORDS[0]);
            image.fill(filled..stored + 3, WORDS[0]);
            (filled..stored + 3).for_each(|at| expected[at] = 1 + ((at - filled) % 4) as u8);
            image.overwrite(stored, b"over the fill");
            expected[stored..][..13].copy_from_slice(b"over the fill");
            image.add_overlays(&Counting, [(0, drawn..drawn + 12)].into_iter());
            (0..12).for_each(|at| expected[drawn + at] = 1 + at as u8);
            let repeated = 6 * CHUNK - back;
            image.add_overlays(&Counting, [(1, repeated..repeated + 11)].into_iter());
            (0..11).for_each(|at| expected[repeated + at] = 1 + at as u8 % 4);

            let mut rendered = Vec::new();
            image.chunks().for_each(|chunk| image.render(chunk, &mut rendered));
            assert!(rendered == expected);
            for (chunk, bytes) in expected.chunks(CHUNK).enumerate() {
                assert!(image.plain(chunk).is_none_or(|plain| plain == bytes));
            }
            assert!(image.plain(4).is_some());
            let ranges = [3..3, filled..filled + 9, stored..drawn + 12];
            image.read(ranges.map(|it| (it.clone(), it)), |bytes, at| {
                assert!(*bytes == expected[at])
            });
        }
    }
}
