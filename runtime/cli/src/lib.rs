//! What the commands share: reading, writing and printing. This is not a stable interface.

pub mod heap;
pub mod input;
pub mod links;
pub mod names;
pub mod output;
pub mod terminal;
pub mod walk;
