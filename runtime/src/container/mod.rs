//! Files that hold code objects: offload bundles, offload binaries, kpack archives, and the host
//! programs and libraries that embed them. Each is told by its content, never by its name.
//!
//! [`objects`] reads them, and [`Rewriter::rewrite_container`] rewrites them. Both also take a bare
//! code object, so a caller need not know what it has.
//!
//! ```
//! # let file = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
//! for object in gfxpatch::container::objects(&file) {
//!     let object = object?;
//!     println!("{}: {} bytes for {}", object.place, object.bytes.len(), object.processor);
//! }
//! let object = gfxpatch::container::find(&file, "gfx1250")?.expect("it has code for this GPU");
//! assert_eq!(*object.bytes, *file);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Rewriter::rewrite_container`]: crate::Rewriter::rewrite_container

mod format;
mod limits;
mod packing;
mod pieces;
mod rewrite;
#[cfg_attr(not(feature = "compression"), path = "streams_absent.rs")]
mod streams;
mod walk;

pub use pieces::Pieces;
pub use rewrite::{Failures, ObjectReport, Rewritten};
pub use walk::{Bytes, Failure, Object, Objects, find, objects};
