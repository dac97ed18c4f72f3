//! What must hold for any input, and the sound inputs from which damaged ones are made.
//!
//! libFuzzer drives these through `targets/`, and `cargo test` with seeded damage.

mod property;
#[cfg(test)]
mod seeded;
mod seeds;

use property::{container, object, text};

/// One kind of input.
pub struct Fuzzer {
    /// The name of its cargo-fuzz target.
    pub name: &'static str,
    /// Sound inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics at a fault, and tells whether the library accepted the input.
    property: fn(&[u8]) -> bool,
    /// The heap that any input may take, and how much more each of its bytes may.
    memory: (u64, u64),
}

/// Room for the tables of a target, and for a few copies and analyses of the input.
const PLAIN: (u64, u64) = (16 << 20, 1 << 10);
/// zstd can make 32 KiB of each byte, and the library holds the content before and after.
const COMPRESSED: (u64, u64) = (64 << 20, 1 << 16);
/// `.fill` may ask for 256 MiB, which is copied as the words grow.
const FILLED: (u64, u64) = (1 << 30, 1 << 10);

impl Fuzzer {
    /// Panics if the input shows a fault, and tells whether the library accepted it.
    pub fn check(&self, input: &[u8]) -> bool {
        let mut is_accepted = false;
        let used = allocation_counter::measure(|| is_accepted = (self.property)(input)).bytes_max;
        let allowed = self.memory.0 + self.memory.1 * input.len() as u64;
        assert!(used <= allowed, "{} bytes of input take {used} bytes of memory", input.len());
        is_accepted
    }
}

macro_rules! fuzzers {
    ($($(#[$doc:meta])+ $constant:ident: $name:literal, $seeds:expr, $property:expr, $memory:expr;)+) => {
        $($(#[$doc])+ pub const $constant: Fuzzer =
            Fuzzer { name: $name, seeds: $seeds, property: $property, memory: $memory };)+

        /// Every fuzzer.
        pub const ALL: &[Fuzzer] = &[$($constant),+];
    };
}

fuzzers! {
    /// A code object, for the reader and `check`.
    ELF: "elf", seeds::objects, object::read, PLAIN;
    /// The metadata note of a sound object.
    METADATA: "metadata", seeds::notes, object::metadata, PLAIN;
    /// A code object, for the rewriter.
    REWRITE: "rewrite", seeds::objects, object::rewrite, PLAIN;
    /// The instructions of a sound object.
    PROGRAM: "program", seeds::programs, object::program, PLAIN;
    /// The bytes of an instruction.
    DECODER: "decoder", seeds::instructions, text::decode, PLAIN;
    /// Assembly.
    ASSEMBLER: "assembler", seeds::assembly, text::assemble, FILLED;
    /// A compiler's listing with async marks.
    LISTING: "listing", seeds::listings, text::lower, PLAIN;
    /// clang's bundles, plain and compressed.
    BUNDLE: "bundle", seeds::bundles, container::rewrite, COMPRESSED;
    /// LLVM's offload binaries.
    OFFLOAD: "offload", seeds::offload_binaries, container::rewrite, COMPRESSED;
    /// kpack archives.
    KPACK: "kpack", seeds::kpacks, container::rewrite, COMPRESSED;
    /// Host programs, libraries and object files.
    HOST: "host", seeds::host_files, container::rewrite, COMPRESSED;
    /// The files that are read but not rewritten.
    ARCHIVE: "archive", seeds::archives, container::rewrite, COMPRESSED;
}
