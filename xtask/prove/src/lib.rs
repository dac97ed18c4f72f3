//! Runs gfx1250 code before and after a rewrite in a wave interpreter, and compares the results.
//!
//! `docs/proof.md` gives the method, and says what is modelled and what is inferred.

mod case;
mod compare;
mod draft;
mod program;
mod proof;
mod sites;
pub mod vectors;
pub mod wave;
pub mod whole;

use gfxpatch::Target;

pub use case::{Case, Verdict};
pub use compare::Nans;
pub use proof::{Tally, prove};
pub use sites::{SUBJECTS, Subject};

/// The processor that the interpreter models.
pub fn target() -> &'static Target {
    Target::named("gfx1250").expect("the library is built with its default features")
}
