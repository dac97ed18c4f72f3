//! What the commands share: reading, writing and printing. This is not a stable interface.

pub mod input;
pub mod links;
pub mod names;
pub mod output;
pub mod terminal;
pub mod walk;

/// It keeps freed memory and uses huge pages, which spares a command most of its page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
