//! Reads a code object of any target: its symbols, functions, kernels and instructions.
//!
//! Everything borrows from the file's bytes, and nothing is decoded until it is asked for.
//!
//! ```
//! # let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
//! let object = gfxpatch::read::Object::parse(&bytes)?;
//! for kernel in object.kernels()? {
//!     println!("{}: {:?} waves per SIMD", kernel.name, kernel.occupancy());
//! }
//! for function in object.functions() {
//!     for line in function.instructions() {
//!         if let Some(instruction) = line.instruction {
//!             println!("{:#x}: {instruction}", line.address);
//!         }
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod function;
mod kernel;
mod outline;
mod symbol;

pub use function::{Function, FunctionKind, Instructions, Line};
use gfxpatch_object::CodeObject;
pub use gfxpatch_object::{Metadata, MetadataValue};
pub use kernel::{Argument, Descriptor, Kernel, Limit, Occupancy};
pub use outline::{KernelOutline, Outline};
pub use symbol::{Symbol, SymbolKind};

use crate::{Error, Target};

/// A linked code object.
pub struct Object<'a> {
    file: CodeObject<'a>,
    target: &'static Target,
    symbols: Vec<Symbol<'a>>,
    functions: Vec<Function<'a>>,
}

impl<'a> Object<'a> {
    /// Opens a code object. Its target comes from its header.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (target, file) = (Target::of(bytes)?, CodeObject::parse(bytes)?);
        let symbols = Symbol::find_all(&file)?;
        let functions = Function::find_all(&file, target, &symbols)?;
        Ok(Self { file, target, symbols, functions })
    }

    /// The whole file.
    pub fn bytes(&self) -> &'a [u8] {
        self.file.bytes
    }

    /// The processor that it is built for.
    pub fn target(&self) -> &'static Target {
        self.target
    }

    /// The code object version: 4, 5 or 6.
    pub fn version(&self) -> u8 {
        version_of(&self.file)
    }

    /// The defined symbols of both tables, each once, in address order.
    pub fn symbols(&self) -> &[Symbol<'a>] {
        &self.symbols
    }

    /// In address order. Their [extents](Function::extent) tile the executable sections.
    pub fn functions(&self) -> &[Function<'a>] {
        &self.functions
    }

    /// The function whose [extent](Function::extent) holds `address`.
    pub fn function_at(&self, address: u64) -> Option<&Function<'a>> {
        let after = self.functions.partition_point(|function| function.address <= address);
        self.functions[..after].last().filter(|function| function.extent().contains(&address))
    }

    /// The instruction that holds the byte at `address`. This decodes from the function's start.
    pub fn instruction_at(&self, address: u64) -> Option<Line<'a>> {
        self.function_at(address)?.instructions_and_padding().find(|line| line.end() > address)
    }

    /// One per descriptor symbol, in the order of their entries. This walks the metadata.
    pub fn kernels(&self) -> Result<Vec<Kernel<'a>>, Error> {
        let outlines = KernelOutline::find_all(&self.file)?.into_iter();
        let kernel = |(KernelOutline { name, entry, metadata }, &raw)| {
            let descriptor = Descriptor { raw, target: self.target };
            Kernel { name, entry, descriptor, metadata }
        };
        Ok(outlines.zip(&self.file.descriptors).map(kernel).collect())
    }

    /// The map in each metadata note. Compilers write one, and a linker may gather several.
    pub fn metadata(&self) -> Result<Vec<Metadata<'a>>, Error> {
        metadata_of(&self.file)
    }
}

fn metadata_of<'a>(file: &CodeObject<'a>) -> Result<Vec<Metadata<'a>>, Error> {
    gfxpatch_object::metadata::notes(file)?.into_iter().map(Metadata::parse).collect()
}

fn version_of(file: &CodeObject) -> u8 {
    file.header.e_ident.abi_version + 2
}
