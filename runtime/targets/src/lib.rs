//! The spec of each GPU as Rust, and the vocabulary in which it is written.
//!
//! `cargo xtask gen` writes the folder `generated`. This crate is a part of `gfxpatch`, which exports
//! the items that are meant for its users.

#![allow(missing_docs)]
// A build without some families leaves parts of the vocabulary idle.
#![cfg_attr(not(feature = "default"), allow(dead_code, unused_imports))]

#[rustfmt::skip]
mod generated;
pub mod machine;
pub mod operands;
pub mod rules;
mod target;
pub mod timing;

pub use target::Target;
