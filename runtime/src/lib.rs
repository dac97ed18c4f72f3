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

// The generated rules use much of the engine, so a build without some of them leaves parts idle.
#![cfg_attr(not(feature = "default"), allow(dead_code, unused_imports))]

mod address_map;
mod analysis;
pub mod assembly;
mod budget;
pub mod check;
mod code;
pub mod container;
mod doubts;
mod error;
#[rustfmt::skip]
mod generated;
pub mod hotswap;
mod lines;
mod machine;
mod object;
mod output;
mod pipeline;
mod place;
pub mod read;
mod report;
mod rewriter;
mod rules;
mod source;
mod target;
mod verify;
mod waits;
mod write;

pub use address_map::{AddressMap, Span, SpanKind};
pub use budget::{Budget, Reservation};
// For the command line, which remembers the text of instructions.
#[doc(hidden)]
pub use code::{BATCH, InContext, Memo};
pub use error::{Error, Refusal};
pub use gfxpatch_isa as isa;
pub use output::Output;
pub use report::{Added, Growth, Patch, Report};
pub use rewriter::{Rewriter, Rewritten};
pub use rules::{Agents, Example, HotswapRequest, Rule, RuleSet};
pub use target::Target;
pub use verify::{Change, Mismatch, Proof, Verifier};
pub use waits::{AsyncMarks, Mark, MarkError};
