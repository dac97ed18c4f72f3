//! Shows that `gfxpatch-verify` can fail by itself.

mod sabotage;
mod wrong_outputs;

pub use sabotage::Sabotage;
