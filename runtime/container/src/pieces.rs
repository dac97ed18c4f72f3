//! Builds a file from parts of the old one, without copying them.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;

use gfxpatch_object::Error;

static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

/// The bytes of a file, as a list of slices. What did not change is borrowed from the input, so a
/// large library can be written out without a second copy in memory.
#[derive(Clone, Default)]
pub struct Pieces<'a> {
    pieces: Vec<Cow<'a, [u8]>>,
    len: usize,
}

/// A range of the old bytes, and what takes its place.
pub(crate) type Edit<'a> = (Range<usize>, Pieces<'a>);

impl<'a> Pieces<'a> {
    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The slices, in order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &**piece)
    }

    /// Writes all of it.
    pub fn write_to(&self, writer: impl Write) -> io::Result<()> {
        let mut writer = io::BufWriter::new(writer);
        self.iter().try_for_each(|piece| writer.write_all(piece))?;
        writer.flush()
    }

    /// All of it in one buffer, with no copy if it is one already.
    pub fn into_vec(mut self) -> Vec<u8> {
        match self.pieces.len() {
            1 => self.pieces.swap_remove(0).into_owned(),
            _ => self.to_vec(),
        }
    }

    /// Copies all of it into one buffer.
    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces.concat()
    }

    pub(super) fn zeros(count: usize) -> Self {
        Self::default().padded_to(count)
    }

    pub(super) fn padded_to(mut self, len: usize) -> Self {
        while self.len < len {
            self.append(&ZEROS[..ZEROS.len().min(len - self.len)]);
        }
        self
    }

    pub(super) fn append(&mut self, other: impl Into<Self>) {
        let other = other.into();
        self.len += other.len;
        self.pieces.extend(other.pieces);
    }

    /// `old` with edits, which may come in any order.
    pub(super) fn splice(old: &'a [u8], mut edits: Vec<Edit<'a>>) -> Result<Self, Error> {
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        edits.push((old.len()..old.len(), Self::default()));
        let (mut new, mut at) = (Self::default(), 0);
        for (range, replacement) in edits {
            let overlap = || Error::BadContainer("two of its parts overlap".into());
            new.append(old.get(at..range.start).ok_or_else(overlap)?);
            new.append(replacement);
            at = range.end;
        }
        Ok(new)
    }
}

/// The edit that stores a little-endian number in a field of `width` bytes.
pub(super) fn set_field<'a>(at: usize, width: usize, value: usize) -> Result<Edit<'a>, Error> {
    let bytes = (value as u64).to_le_bytes();
    if bytes[width..].iter().any(|&byte| byte != 0) {
        return Err(Error::NoRoom(format!("a size of {value} does not fit its field")));
    }
    Ok((at..at + width, bytes[..width].to_vec().into()))
}

impl<'a> From<&'a [u8]> for Pieces<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { len: bytes.len(), pieces: vec![bytes.into()] }
    }
}

impl From<Vec<u8>> for Pieces<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), pieces: vec![bytes.into()] }
    }
}

impl std::fmt::Debug for Pieces<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.len)
    }
}
