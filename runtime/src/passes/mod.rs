//! The passes that turn a function group into edits. None of them knows a new address.
//!
//! Each site goes through them in this order, and a function's sites go from the last to the first:
//!
//! 1. [`cures`] puts in what the chosen hazard rules ask for, so that guards see it.
//! 2. [`rules`] replaces instructions until no rule matches. A rule gets registers from [`scratch`],
//!    and a replacement that fails [`legality`] is passed over.
//! 3. [`waits`] adds what the patch itself needs in the expert scheduling mode.
//! 4. [`banks`] adds the switches that its VGPRs need.
//!
//! Last, [`clauses`] removes each clause that covers an edit.

mod banks;
mod clauses;
mod cures;
mod expansion;
mod function;
mod legality;
mod manager;
mod origin;
mod repeats;
mod rules;
mod scratch;
mod stream;
mod waits;

pub use expansion::{Expansion, Log, Selection, rules_in};
pub use manager::PassManager;
pub use rules::probe;
