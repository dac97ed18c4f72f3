//! Bundles or offload binaries that follow each other, with zeros between them.

use std::ops::Range;

use gfxpatch_object::Error;

use super::{Container, Layout, Member, PAGE, bundle, compressed, is_zero, offload};
use crate::limits::{Allowance, check_count};

/// The container with which `bytes` start, and its length.
pub fn first(bytes: &[u8], allowance: &Allowance) -> Result<(Container, usize), Error> {
    if bytes.starts_with(bundle::MAGIC) {
        bundle::open(bytes)
    } else if bytes.starts_with(compressed::MAGIC) {
        compressed::open(bytes, allowance)
    } else if bytes.starts_with(offload::MAGIC) {
        offload::open(bytes)
    } else {
        Err(Error::BadContainer("unknown data lies where a bundle should start".into()))
    }
}

pub fn open(bytes: &[u8], allowance: &Allowance) -> Result<Container, Error> {
    let (container, length) = first(bytes, allowance)?;
    if is_zero(&bytes[length..]) {
        return Ok(container);
    }
    let mut members = Vec::new();
    add_members(bytes, 0..bytes.len(), allowance, &mut members)?;
    Ok(Container { members, layout: Layout::Series })
}

/// Adds the containers in a part of a file.
pub fn add_members(
    file: &[u8],
    Range { mut start, end }: Range<usize>,
    allowance: &Allowance,
    members: &mut Vec<Member>,
) -> Result<(), Error> {
    while let Some(zeros) = file[start..end].iter().position(|&byte| byte != 0) {
        start += zeros;
        let (_, length) = first(&file[start..end], allowance)?;
        members.push(Member::new(format!("bundle-{}", members.len() + 1), start..start + length));
        check_count(members.len() as u64)?;
        start += length;
    }
    Ok(())
}

/// The alignment of the containers in a series that starts like this.
pub fn alignment(bytes: &[u8]) -> usize {
    if bytes.starts_with(offload::MAGIC) { offload::ALIGNMENT } else { PAGE }
}
