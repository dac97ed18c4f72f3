//! Reads, checks and rewrites compiled AMD GPU code, without LLVM.
//!
//! A [`Rewriter`] takes the bytes of a code object and gives back the patched bytes and a
//! [`Report`]. It either fixes every site or fails with an [`Error`] that lists the ones it could
//! not. Make one and share it: it is `Send + Sync`, and no call affects the result of another.
//!
//! ```
//! # let input = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
//! let rewriter = gfxpatch::Rewriter::new();
//! let output = rewriter.rewrite(&input)?;
//! for (rule, count) in &output.report.sites {
//!     println!("{rule}: {count}");
//! }
//! assert!(output.report.changed);
//! assert!(!rewriter.rewrite(&output.bytes)?.report.changed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Libraries and other files that hold code objects go through [`container`].
//!
//! Each GPU family is a cargo feature, and so is `compression`, which compressed containers need.
//! All are on by default.

mod address_map;
mod analysis;
pub mod assembly;
mod budget;
pub mod check;
pub mod container;
pub mod hotswap;
mod ir;
mod layout;
mod marks;
mod output;
mod passes;
mod pipeline;
pub mod read;
mod report;
mod rewriter;
#[cfg(test)]
mod sabotage;
mod verify;
mod write;

pub use address_map::{AddressMap, Span, SpanKind};
pub use budget::{Budget, Reservation};
pub use gfxpatch_isa as isa;
pub use gfxpatch_object::{Error, Mismatch, Refusal};
pub use gfxpatch_targets::Target;
pub use gfxpatch_targets::rules::{Agents, Example, HotswapRequest, Rule, RuleSet};
pub use marks::{AsyncMarks, Mark, MarkError};
pub use output::Output;
pub use report::{Added, Growth, Patch, Report};
pub use rewriter::{Rewriter, Rewritten};
pub use verify::{Change, Proof, Verifier};
