//! A view of the MessagePack metadata, read in place.

use rmp::{Marker, decode};

use crate::Error;

/// One value of the metadata: the whole map, a kernel's entry, an argument, a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Metadata<'a>(#[doc(hidden)] pub &'a [u8]);

/// What a [`Metadata`] holds.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum MetadataValue<'a> {
    /// True or false.
    Flag(bool),
    /// An integer of any width and sign.
    Integer(i128),
    /// A string.
    Text(&'a str),
    /// See [`Metadata::items`].
    List,
    /// See [`Metadata::entries`].
    Map,
    /// Nil, or a type that the format does not use.
    Other,
}

impl<'a> Metadata<'a> {
    #[doc(hidden)]
    pub fn parse(mut note: &'a [u8]) -> Result<Self, Error> {
        let map = Self::take(&mut note).filter(|map| map.value() == MetadataValue::Map);
        map.ok_or_else(|| invalid(()))
    }

    #[inline(always)]
    pub(crate) fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let length = match SIZES[usize::from(*rest.first()?)] {
            (size @ 1.., 0) => size.into(),
            _ => length_of(rest)?,
        };
        rest.split_off(..length).map(Self)
    }

    /// Most of a note is lists of arguments, which the kernels of one template repeat. No value is
    /// the start of another, so bytes that start with one of the `recent` lists hold just that.
    #[inline(always)]
    pub(crate) fn take_repeated(rest: &mut &'a [u8], recent: &mut [Option<Self>]) -> Option<Self> {
        if !matches!(Marker::from_u8(*rest.first()?), Marker::FixArray(_) | Marker::Array16) {
            return Self::take(rest);
        }
        let known = recent.iter().position(|list| list.is_some_and(|it| rest.starts_with(it.0)));
        let slot = known.unwrap_or(recent.len() - 1);
        let length =
            known.and(recent[slot]).map(|list| list.0.len()).or_else(|| length_of(rest))?;
        recent[..=slot].rotate_right(1);
        recent[0] = rest.split_off(..length).map(Self);
        recent[0]
    }

    /// Its type, with its content unless it is a list or a map.
    pub fn value(self) -> MetadataValue<'a> {
        let simple = self.text().map(MetadataValue::Text).or_else(|| {
            let integer = decode::read_int(&mut { self.0 }).map(MetadataValue::Integer);
            integer.ok().or(decode::read_bool(&mut { self.0 }).ok().map(MetadataValue::Flag))
        });
        match simple {
            Some(value) => value,
            None if decode::read_array_len(&mut { self.0 }).is_ok() => MetadataValue::List,
            None if decode::read_map_len(&mut { self.0 }).is_ok() => MetadataValue::Map,
            None => MetadataValue::Other,
        }
    }

    /// The string that it is.
    pub fn text(self) -> Option<&'a str> {
        decode::read_str_from_slice(self.0).ok().map(|(text, _)| text)
    }

    /// The same, whether or not it is UTF-8.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        let mut rest = self.0;
        decode::read_str_len(&mut rest).ok().map(|_| rest)
    }

    /// The number that it is, unless that is negative.
    pub fn integer(self) -> Option<u64> {
        decode::read_int(&mut { self.0 }).ok()
    }

    /// The members of a list. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = self.0;
        let count = decode::read_array_len(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| Self::take(&mut rest))
    }

    /// The keys and values of a map, in written order. Any other value has none.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut rest = self.0;
        let count = decode::read_map_len(&mut rest).unwrap_or(0);
        let pairs = (0..count).map_while(move |_| Self::take(&mut rest).zip(Self::take(&mut rest)));
        pairs.filter_map(|(key, value)| Some((key.text()?, value)))
    }

    /// A map's value for a key such as `.vgpr_count`.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().find(|(name, _)| *name == key).map(|(_, value)| value)
    }
}

/// The size of the first value. `rmp` can tell that too, but panics on extension types.
#[inline(always)]
fn length_of(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut values_left) = (0usize, 1usize);
    while values_left > 0 {
        let marker = *bytes.get(at)?;
        let (size, values) = match SIZES[usize::from(marker)] {
            (0, _) => counted(Marker::from_u8(marker), bytes.get(at + 1..)?)?,
            (size, values) => (size.into(), values.into()),
        };
        at = at.checked_add(size)?;
        values_left = (values_left - 1).checked_add(values)?;
    }
    Some(at)
}

/// For each marker that says it all: the size with the marker, and how many values follow as parts.
const SIZES: [(u8, u8); 256] = {
    let (mut sizes, mut marker) = ([(0, 0); 256], 0);
    while marker < sizes.len() {
        sizes[marker] = match Marker::from_u8(marker as u8) {
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
                (1, 0)
            }
            Marker::FixStr(length) => (1 + length, 0),
            Marker::FixArray(count) => (1, count),
            Marker::FixMap(count) => (1, 2 * count),
            Marker::U8 | Marker::I8 => (2, 0),
            Marker::U16 | Marker::I16 | Marker::FixExt1 => (3, 0),
            Marker::FixExt2 => (4, 0),
            Marker::U32 | Marker::I32 | Marker::F32 => (5, 0),
            Marker::FixExt4 => (6, 0),
            Marker::U64 | Marker::I64 | Marker::F64 => (9, 0),
            Marker::FixExt8 => (10, 0),
            Marker::FixExt16 => (18, 0),
            _ => (0, 0),
        };
        marker += 1;
    }
    sizes
};

/// The same for a marker that is followed by a count.
fn counted(marker: Marker, rest: &[u8]) -> Option<(usize, usize)> {
    let width = match marker {
        Marker::Str8 | Marker::Bin8 | Marker::Ext8 => 1,
        Marker::Str16 | Marker::Bin16 | Marker::Ext16 | Marker::Array16 | Marker::Map16 => 2,
        Marker::Reserved => return None,
        _ => 4,
    };
    let count =
        rest.get(..width)?.iter().fold(0usize, |count, &byte| count << 8 | usize::from(byte));
    Some(match marker {
        Marker::Array16 | Marker::Array32 => (1 + width, count),
        Marker::Map16 | Marker::Map32 => (1 + width, count.checked_mul(2)?),
        Marker::Ext8 | Marker::Ext16 | Marker::Ext32 => (count.checked_add(2 + width)?, 0),
        _ => (count.checked_add(1 + width)?, 0),
    })
}

pub fn invalid<E>(_: E) -> Error {
    Error::Malformed("its metadata note is not a MessagePack map with a list of kernels".into())
}
