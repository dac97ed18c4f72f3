//! Bounds the work that one file can ask for. `docs/containers.md` lists these.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gfxpatch_object::Error;

const DEPTH: usize = 8;
const MEMBERS: u64 = 1 << 22;
const STREAM_BYTES: u64 = 32 << 30;
/// Any file may unpack to this much, and to [`RATIO`] times its size on top.
const FREE_BYTES: u64 = 4 << 30;
const RATIO: u64 = 1024;

/// What a file has not yet used up.
pub struct Allowance {
    bytes: AtomicU64,
    members: AtomicU64,
}

impl Allowance {
    pub fn for_file(size: usize) -> Self {
        let bytes = (size as u64).saturating_mul(RATIO).saturating_add(FREE_BYTES);
        Self { bytes: bytes.into(), members: MEMBERS.into() }
    }

    /// Accounts for a container that lies inside `depth` others.
    pub fn enter(&self, depth: usize, members: usize) -> Result<(), Error> {
        if depth >= DEPTH {
            return Err(Error::Limit(format!("containers nest more than {DEPTH} deep")));
        }
        spend(&self.members, members as u64).ok_or_else(too_many_members)
    }

    /// The most that the next stream may unpack to.
    pub fn room(&self) -> u64 {
        self.bytes.load(Relaxed).min(STREAM_BYTES)
    }

    /// Accounts for a stream that unpacks to `size` bytes.
    pub fn unpack(&self, size: u64) -> Result<(), Error> {
        let excess = |what| Error::Limit(format!("a stream unpacks to {size} bytes, {what}"));
        if size > STREAM_BYTES {
            return Err(excess(format!("above {} GiB", STREAM_BYTES >> 30)));
        }
        spend(&self.bytes, size)
            .ok_or_else(|| excess("which is too much for a file of this size".into()))
    }
}

/// Checks a count before a table is built for it.
pub fn check_count(members: u64) -> Result<(), Error> {
    if members > MEMBERS { Err(too_many_members()) } else { Ok(()) }
}

fn too_many_members() -> Error {
    Error::Limit(format!("the file has more than {MEMBERS} entries"))
}

fn spend(account: &AtomicU64, amount: u64) -> Option<()> {
    account.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount)).ok().map(drop)
}

/// Empties a buffer and makes room in it. A size from a file must not abort the process.
pub fn make_room(buffer: &mut Vec<u8>, size: u64) -> Result<(), Error> {
    buffer.clear();
    let reserved = usize::try_from(size).ok().and_then(|size| buffer.try_reserve_exact(size).ok());
    reserved.ok_or_else(|| Error::Limit(format!("there is no memory for {size} bytes")))
}
