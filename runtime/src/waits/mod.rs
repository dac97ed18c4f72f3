//! What must lie between two instructions: waits on counters, and distances.
//!
//! The spec describes each such need as a *window*. A first instruction opens it on some registers,
//! waits and other instructions close it, and a second instruction must not find it open. One forward
//! dataflow finds every place where that can happen, for `check` to report and the rules to cure.

mod calls;
mod clause;
mod cure;
mod find;
mod held;
mod listing;
mod log;
mod marks;
mod masks;
mod placed;
mod reader;
mod split;
mod state;
mod steps;
mod straddle;
mod survey;
pub(crate) mod timing;
mod tracker;

pub(crate) use find::Finder;
pub use marks::{AsyncMarks, Mark, MarkError};
pub(crate) use placed::Placed;
pub(crate) use survey::{Found, Remedy};
