//! Each property panics at a fault, and tells whether the library accepted the input.

pub mod container;
pub mod object;
pub mod text;

use std::fmt::Display;

/// The value, if there is one. An error must be one line that a terminal only shows.
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    let message = match result {
        Ok(value) => return Some(value),
        Err(error) => error.to_string(),
    };
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
    None
}
