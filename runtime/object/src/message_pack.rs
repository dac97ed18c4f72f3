//! A view of the MessagePack metadata, read in place.

use rmp::decode;

use crate::metadata::{invalid, length_of, notes};
use crate::{CodeObject, Error};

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
    pub fn notes(file: &CodeObject<'a>) -> Result<Vec<Self>, Error> {
        notes(file)?.into_iter().map(Self::parse).collect()
    }

    #[doc(hidden)]
    pub fn parse(mut note: &'a [u8]) -> Result<Self, Error> {
        let map = Self::take(&mut note).filter(|map| map.value() == MetadataValue::Map);
        map.ok_or_else(|| invalid(()))
    }

    #[inline(always)]
    pub(crate) fn take(rest: &mut &'a [u8]) -> Option<Self> {
        rest.split_off(..length_of(rest)?).map(Self)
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
