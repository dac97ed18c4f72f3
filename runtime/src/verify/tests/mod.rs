//! Shows that `gfxpatch-verify` can fail by itself.

mod sabotage;
mod sound_outputs;
mod wrong_outputs;
