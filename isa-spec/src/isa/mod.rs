//! Encodings and opcodes.

use gfxpatch_isa::Isa;

use crate::Diagnostics;
use crate::source::SourceFile;

/// Checks the files of a folder and its ancestors, oldest first, and builds their tables.
pub fn lower(layers: &[Vec<SourceFile>], diagnostics: &mut Diagnostics) -> Option<&'static Isa> {
    let file = layers.iter().flatten().next();
    diagnostics.error(file.map_or("", |file| file.text), "no encoding is defined");
    None
}
