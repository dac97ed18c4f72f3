//! Reads and rebuilds the files that hold code objects: offload bundles, offload binaries, kpack
//! archives, and the host programs and libraries that embed them.
//!
//! This crate is a part of `gfxpatch`, which exports the items that are meant for its users.

#![allow(missing_docs)]

pub mod format;
pub mod limits;
pub mod packing;
mod pieces;
#[cfg_attr(not(feature = "compression"), path = "streams_absent.rs")]
pub mod streams;
mod walk;

pub use pieces::Pieces;
pub use walk::{Bytes, Failure, Object, Objects, find, objects};
