//! Builds linked code objects from assembly text, and reads them back as the loader does.
//!
//! It shares only the instruction tables with the library that it tests. Bad input is a mistake in
//! a test, so everything here panics on it.
//!
//! ```
//! use gfxpatch_testkit::{Builder, Loaded, call, kernel};
//!
//! let object = Builder::named("gfx1250")
//!     .with(kernel("main", format!("{}\n s_endpgm", call("leaf"))).vgprs(32))
//!     .function("leaf", "again: s_cbranch_scc1 again\n s_set_pc_i64 s[30:31]")
//!     .build();
//! let loaded = Loaded::new(&object);
//! assert_eq!(loaded.descriptor("main").vgprs, 32);
//! assert_eq!(loaded.body("leaf")[0].branch_target(), Some(object.address("leaf.again")));
//! ```
//!
//! # Assembly
//!
//! | Text | Meaning |
//! |---|---|
//! | `name:` | A label. Other functions know it as `function.name`. |
//! | `s_branch name`, `s_branch $name` | A branch to a label or a symbol. |
//! | `${a - b + 4}` | A 32-bit literal. `.` is the address of this instruction. |
//! | `${wide(a - .)}`, `${low(a - .)}`, `${high(a - .)}` | A 64-bit literal, and its halves. |
//! | `.long 1, 0x2` | Raw words. |
//! | `.fill 8, s_nop 0` | One line, many times. |
//! | `.rept 8` to `.endr` | Several lines, many times. They are assembled once. |
//! | `.align 8` | No-ops up to a multiple of so many bytes from the function's start. |
//!
//! # Whole files
//!
//! [`Builder::from_source`] reads LLVM's syntax instead. It knows `.text`, `.rodata`, `.data`,
//! `.globl`, `.type`, `.size`, `.p2align`, `.rept`, `.long`, `.quad`, the registers and the stack
//! of an `.amdhsa_kernel`, differences of labels, `@rel64` and `@rel32`. Of an `.amdgpu_metadata`
//! block it reads only the workgroup sizes. The label `.Lx` in `f` is the place `f..Lx`.

mod assembly;
mod builder;
mod elf;
mod expression;
pub mod formats;
mod function;
mod host;
mod idioms;
mod kernel;
mod link;
mod listing;
mod loader;
mod random;
mod saved;
mod shapes;
mod source;

pub use assembly::assemble;
pub use builder::{Builder, Padding, Pointer};
pub use elf::{Relocation, Section, Segment, Symbol};
pub use function::{Function, function, kernel};
pub use host::{HostKind, host_file};
pub use idioms::{address_in_halves, address_of, call};
pub use kernel::Descriptor;
pub use link::Object;
pub use listing::{Line, disassemble};
pub use loader::Loaded;
pub use random::Random;
pub use rmpv::Value as Metadata;
pub use saved::saved_forms;
pub use shapes::{SHAPES, Shape};
pub use source::object_of;
