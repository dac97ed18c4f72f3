//! An HSA tool library that rewrites code objects as the runtime loads them.
//!
//! The runtime calls `OnLoad` with its table of functions, some of which are then replaced.
#![cfg(unix)]
#![allow(unsafe_code)]

mod agents;
mod api;
mod buffer;
mod cache;
mod loads;
mod readers;
mod settings;

use std::ffi::{c_char, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use api::{Core, Status};
use settings::{Settings, say};

/// The table in which the hooks stand, as an address.
static HOOKED: Mutex<Option<usize>> = Mutex::new(None);

/// Replaces the functions that make readers and load code objects.
///
/// # Safety
///
/// `table` is the runtime's root table. It stays valid until `OnUnload`, and no thread calls
/// through it during either function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(
    table: *mut c_void,
    _: u64,
    _: u64,
    _: *const *const c_char,
) -> bool {
    guarded(|| {
        if settings::is_disabled() {
            return Ok(());
        }
        // SAFETY: the runtime vouches for its table.
        let core = unsafe { Core::of(table) }.map_err(|reason| {
            say(format_args!("error: {reason}, so no code is rewritten"));
            api::ERROR
        })?;
        Settings::read();
        readers::install(core);
        loads::install(core);
        *lock(&HOOKED) = Some(core.address());
        Ok(())
    }) == api::SUCCESS
}

/// Puts back the functions that `OnLoad` replaced, unless another tool has replaced them since.
#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    guarded(|| {
        if let Some(address) = lock(&HOOKED).take() {
            // SAFETY: `OnLoad` checked this table, which is valid until now.
            let core = unsafe { Core::at(address) };
            readers::remove(core);
            loads::remove(core);
        }
        Ok(())
    });
}

/// No panic may reach the runtime.
fn guarded(work: impl FnOnce() -> Result<(), Status>) -> Status {
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(api::ERROR));
    result.err().unwrap_or(api::SUCCESS)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
