//! Sound inputs, which are made here so that none has to be stored.

mod container;
mod object;
mod text;

pub use container::{archives, bundles, host_files, kpacks, offload_binaries};
pub use object::{around_note, around_program, notes, objects, programs};
pub use text::{assembly, instructions, listings, machines};
