//! Takes the place of `streams.rs` in a build without the `compression` feature.

use gfxpatch_object::Error;

use super::limits::Allowance;
use super::packing::{Codec, Packing};

fn absent<T>() -> Result<T, Error> {
    Err(Error::Limit("compressed data needs the cargo feature `compression`".into()))
}

pub fn probe(_: Codec, _: &[u8]) -> Result<Vec<u8>, Error> {
    absent()
}

pub fn unpack(packing: Packing, _: &[u8], limit: &Allowance, _: &mut Vec<u8>) -> Result<(), Error> {
    limit.unpack(packing.size.unwrap_or_else(|| limit.room())).and(absent())
}

pub fn length(_: Codec, _: &[u8], _: u64) -> Result<usize, Error> {
    absent()
}

pub fn pack(_: Codec, _: &[u8]) -> Result<Vec<u8>, Error> {
    absent()
}

pub fn md5(_: &[u8]) -> Result<[u8; 16], Error> {
    absent()
}
