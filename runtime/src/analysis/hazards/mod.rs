//! What must lie between two instructions: waits on counters, and distances.
//!
//! The spec describes each such need as a *window*. A first instruction opens it on some registers,
//! waits and other instructions close it, and a second instruction must not find it open. One forward
//! dataflow finds every place where that can happen, for `check` to report and the rules to cure.

mod calls;
mod cells;
mod cure;
mod dataflow;
mod find;
mod held;
mod log;
mod masks;
mod patch;
mod reader;
mod split;
mod state;
mod steps;
mod straddle;
mod survey;
mod tracker;

pub use find::Finder;
pub use patch::with_waits;
pub use survey::{Found, Remedy};
