//! The instruction engine, on the tables of every target.

mod access;
mod assembler;
mod encoder;
mod legality;
mod random;
mod vectors;

use gfxpatch::Target;
use gfxpatch::isa::{Instruction, Isa, WaveSize};

/// Each instruction set once, under the name of its first processor.
fn instruction_sets() -> Vec<(&'static str, &'static Isa)> {
    let mut sets: Vec<_> = Target::all().map(|target| (target.name(), target.isa())).collect();
    sets.dedup_by(|later, first| std::ptr::eq(later.1, first.1));
    sets
}

fn isa(processor: &str) -> &'static Isa {
    Target::named(processor).expect("the processor is known").isa()
}

/// Assembles for gfx1250.
fn assemble(line: &str) -> Instruction {
    isa("gfx1250")
        .assemble(line, WaveSize::Wave32)
        .unwrap_or_else(|error| panic!("{line}: {error}"))
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
