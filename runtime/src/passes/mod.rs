//! Rules as the generator compiles them, and the engine that applies them to a group of code.

mod cures;
mod expand;
mod neighbours;
mod pass;
mod probe;
mod repeats;
mod scratch;
mod settle;
mod site;
mod stream;
mod trial;

pub use expand::{Expander, Expansion};
use gfxpatch_targets::rules::{RuleBook, Verdict};
pub use probe::Probe;
pub use settle::Selection;
use site::Site;
