//! Remembers the lines of instructions, since real code repeats most of them.

use gfxpatch::isa::WaveSize;
use gfxpatch_memo::{InContext, Memo};

use super::digits;

const MOST_LINES: usize = 1 << 16;
/// Where llvm-objdump starts its comments.
const COMMENT_COLUMN: usize = 60;
/// Most lines are shorter. A copy of this fixed size, which is then cut back, needs no call.
const SHORT: usize = 112;

/// What a line is, wherever it stands. Its text lies in [`Texts`].
#[derive(Clone, Copy)]
pub struct Shape {
    start: u32,
    /// For a branch that takes a label, how far its target lies from its own start.
    distance: i32,
    /// With its line break.
    length: u16,
    /// The length of its comment and its line break.
    tail: u8,
    /// The banks that hold after it.
    pub banks: u8,
}

impl Shape {
    /// The distance of a line that takes no label. That of a branch is a multiple of four.
    const PLAIN: i32 = 1;

    /// Whether only its address depends on where it stands.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.distance == Self::PLAIN
    }
}

/// It ends with [`SHORT`] bytes that belong to no line.
pub struct Texts(Vec<u8>);

impl Texts {
    /// Adds the line that `print` appends, with a comment if it has `bytes` for one.
    #[inline]
    pub fn add(
        &mut self,
        bytes: Option<&[u8]>,
        distance: Option<i32>,
        print: impl FnOnce(&mut Vec<u8>),
    ) -> Shape {
        let (start, out) = (self.0.len() - SHORT, &mut self.0);
        out.truncate(start);
        out.push(b'\t');
        print(out);
        // A branch is padded when the length of its label is known.
        if bytes.is_some() && distance.is_none() {
            pad(start, out);
        }
        let comment = out.len();
        if let Some(bytes) = bytes {
            out.extend_from_slice(b"// 000000000000:");
            for &word in bytes.as_chunks().0 {
                out.push(b' ');
                out.extend_from_slice(&digits(u32::from_le_bytes(word)));
            }
        }
        out.push(b'\n');
        let (length, tail) = ((out.len() - start) as u16, (out.len() - comment) as u8);
        out.extend_from_slice(&[0; SHORT]);
        let distance = distance.unwrap_or(Shape::PLAIN);
        Shape { start: start as u32, distance, length, tail, banks: 0 }
    }

    /// Drops a line and all later ones.
    pub fn forget_from(&mut self, shape: &Shape) {
        self.0.truncate(shape.start as usize + SHORT);
    }

    #[inline(always)]
    fn copy(&self, start: usize, length: usize, out: &mut Vec<u8>) {
        let end = out.len() + length;
        out.extend_from_slice(&self.0[start..start + SHORT]);
        if length > SHORT {
            out.extend_from_slice(&self.0[start + SHORT..start + length]);
        }
        out.truncate(end);
    }

    /// For a plain line.
    #[inline(always)]
    pub fn write(&self, shape: &Shape, address: u64, out: &mut Vec<u8>) {
        self.copy(shape.start as usize, shape.length.into(), out);
        fill_in_address(shape, address, out);
    }

    /// For any other. `name` gets the text up to its offset, and the address of its target.
    #[inline]
    pub fn write_branch(
        &self,
        shape: &Shape,
        address: u64,
        out: &mut Vec<u8>,
        name: impl FnOnce(u64, &mut Vec<u8>),
    ) {
        let (start, head) = (out.len(), usize::from(shape.length) - usize::from(shape.tail));
        self.copy(shape.start as usize, head, out);
        name(address.wrapping_add_signed(shape.distance.into()), out);
        if shape.tail > 1 {
            pad(start, out);
        }
        self.copy(shape.start as usize + head, shape.tail.into(), out);
        fill_in_address(shape, address, out);
    }
}

/// Brings the line that begins at `start` to the place of its comment.
#[inline]
fn pad(start: usize, out: &mut Vec<u8>) {
    let column = (out.len() + 1).max(start + COMMENT_COLUMN);
    out.extend_from_slice(&[b' '; COMMENT_COLUMN]);
    out.truncate(column);
}

/// Completes the comment that `out` ends with, if it has one.
#[inline(always)]
fn fill_in_address(shape: &Shape, address: u64, out: &mut [u8]) {
    let comment = out.len().wrapping_sub(shape.tail.into());
    if let Some(head) = out.get_mut(comment..).and_then(<[u8]>::first_chunk_mut::<16>) {
        if address >> 32 != 0 {
            head[3..7].copy_from_slice(&digits((address >> 32) as u32)[4..]);
        }
        head[7..15].copy_from_slice(&digits(address as u32));
    }
}

/// For one target and one style.
pub struct Recent {
    shapes: Memo<Shape, InContext>,
    pub texts: Texts,
}

impl Default for Recent {
    fn default() -> Self {
        let mut texts = Vec::with_capacity(MOST_LINES * SHORT);
        texts.resize(SHORT, 0);
        Self { shapes: Memo::new(MOST_LINES), texts: Texts(texts) }
    }
}

impl Recent {
    /// All that the line of the first `dwords` of `code` depends on, unless they are too many.
    #[inline(always)]
    pub fn key(code: &[u8], dwords: usize, wave: WaveSize, banks: u8) -> Option<InContext> {
        let words = code.first_chunk().copied().unwrap_or_else(|| padded(code));
        let context = [wave as u8, banks];
        InContext::cut(u128::from_le_bytes(words), dwords, context)
    }

    #[inline(always)]
    pub fn find(&self, key: InContext) -> Option<Shape> {
        self.shapes.find(key).copied()
    }

    /// The line that is known, or else the one that `add` adds.
    #[inline(always)]
    pub fn get(&mut self, key: InContext, add: impl FnOnce(&mut Texts) -> Shape) -> Option<Shape> {
        if self.shapes.room() == 0 {
            self.shapes.clear();
            self.texts.0.truncate(SHORT);
        }
        self.shapes.get(key, || Some(add(&mut self.texts))).copied()
    }
}

#[cold]
fn padded(code: &[u8]) -> [u8; 16] {
    std::array::from_fn(|at| code.get(at).copied().unwrap_or(0))
}
