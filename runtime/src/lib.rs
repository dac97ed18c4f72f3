//! Reads, checks and rewrites compiled AMD GPU code, without LLVM.

#[rustfmt::skip]
mod generated;
mod target;

pub use gfxpatch_isa as isa;
pub use target::Target;
