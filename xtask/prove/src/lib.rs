//! Runs gfx1250 code before and after a rewrite in a wave interpreter, and compares the results.
//!
//! `docs/proof.md` gives the method, and says what is modelled and what is inferred.

mod case;
mod compare;
mod draft;
mod program;
pub mod programs;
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

/// Runs `work` once on each core, until all are done.
pub fn on_every_core(work: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(&work);
        }
    });
}
