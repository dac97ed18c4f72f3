//! The C interface of gfxpatch, in libgfxpatch.
//!
//! Any number of threads may call it at once, and may share a result until one of them frees it.
//! What a result gives out stays valid until then. A null result reads as an empty one.
#![allow(unsafe_code, non_camel_case_types)]

mod outcome;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use outcome::{Failure, Outcome};

/// The output is ready.
pub const GFXPATCH_OK: c_int = 0;
/// Some sites cannot be fixed.
pub const GFXPATCH_REFUSED: c_int = 1;
/// The input is damaged, holds no GPU code, or holds it where it cannot be rewritten.
pub const GFXPATCH_BAD_INPUT: c_int = 2;
/// A pointer is null, or a rule or a flag is unknown.
pub const GFXPATCH_BAD_ARGUMENT: c_int = 3;
/// gfxpatch has a bug.
pub const GFXPATCH_INTERNAL_ERROR: c_int = 4;

/// A flag: no patch may spill registers to private memory, and a site that needs to is refused.
/// Set it if whoever launches the kernels has read their private size from the input, as HIP has
/// when a rewrite happens at load time.
pub const GFXPATCH_NO_SPILLS: c_int = 1;

/// The outcome of a rewrite, whether or not it succeeded.
pub struct gfxpatch_result(Outcome);

/// Rewrites a code object, or a library or another container of them, and returns a status.
///
/// `rules` names rule sets or single rules, with commas between them; null stands for the default
/// sets. `allow` names rules whose refused sites are copied unfixed, and may be null. `threads`
/// counts the caller's; 0 stands for one on each core.
///
/// Unless `result` is null, it receives a result even on failure. Free it with `gfxpatch_free`.
///
/// # Safety
///
/// `input` has `size` bytes, which do not change during the call. The strings end in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gfxpatch_rewrite(
    input: *const c_void,
    size: usize,
    rules: *const c_char,
    allow: *const c_char,
    threads: usize,
    result: *mut *mut gfxpatch_result,
) -> c_int {
    // SAFETY: the caller ensures the same.
    unsafe { gfxpatch_rewrite_with_flags(input, size, rules, allow, threads, 0, result) }
}

/// Like `gfxpatch_rewrite`, with `flags` that are 0 or `GFXPATCH_NO_SPILLS`.
///
/// # Safety
///
/// The same as for `gfxpatch_rewrite`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gfxpatch_rewrite_with_flags(
    input: *const c_void,
    size: usize,
    rules: *const c_char,
    allow: *const c_char,
    threads: usize,
    flags: c_int,
    result: *mut *mut gfxpatch_result,
) -> c_int {
    // A shared library has a panic hook of its own, so this silences no one else.
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| panic::set_hook(Box::new(|_| {})));
    if result.is_null() {
        return GFXPATCH_BAD_ARGUMENT;
    }
    let rewrite = || {
        if input.is_null() || size > isize::MAX as usize {
            return Err(Failure::new(
                GFXPATCH_BAD_ARGUMENT,
                "the input is null, or its size absurd",
            ));
        }
        // SAFETY: the caller vouches for the buffer and the strings.
        let (input, rules, allow) =
            unsafe { (std::slice::from_raw_parts(input.cast(), size), text(rules), text(allow)) };
        Outcome::of(input, rules.as_deref(), allow.as_deref(), threads, flags)
    };
    let outcome = panic::catch_unwind(AssertUnwindSafe(rewrite)).unwrap_or_else(|cause| {
        let cause =
            cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref().copied());
        let message = format!("internal error: {}", cause.unwrap_or_default());
        Err(Failure::new(GFXPATCH_INTERNAL_ERROR, message))
    });
    let status = outcome.as_ref().map_or_else(|failure| failure.status, |_| GFXPATCH_OK);
    let outcome = Box::new(gfxpatch_result(outcome.unwrap_or_else(Outcome::from)));
    // SAFETY: the caller gave this pointer to be written to.
    unsafe { result.write(Box::into_raw(outcome)) };
    status
}

/// The output, or null after a failure. It does not depend on the input's buffer.
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_output(result: Option<&gfxpatch_result>) -> *const c_void {
    let output = result.map(|result| &result.0.output).filter(|output| !output.is_empty());
    output.map_or(std::ptr::null(), |output| output.as_ptr().cast())
}

/// The size of the output.
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_output_size(result: Option<&gfxpatch_result>) -> usize {
    result.map_or(0, |result| result.0.output.len())
}

/// Whether the output differs from the input.
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_changed(result: Option<&gfxpatch_result>) -> bool {
    result.is_some_and(|result| result.0.changed)
}

/// How many sites a rule fixed, or all rules if `rule` is null.
///
/// # Safety
///
/// `rule` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gfxpatch_sites(
    result: Option<&gfxpatch_result>,
    rule: *const c_char,
) -> usize {
    // SAFETY: the caller vouches for the string.
    let rule = unsafe { text(rule) };
    let is_counted = |name| rule.as_ref().is_none_or(|rule| rule.eq_ignore_ascii_case(name));
    let sites = result.iter().flat_map(|result| &result.0.sites);
    sites.filter(|(name, _)| is_counted(name)).map(|(_, count)| count).sum()
}

/// What was done, with a line for each object and for each site that `allow` left unfixed.
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_report(result: Option<&gfxpatch_result>) -> *const c_char {
    result.map_or(c"", |result| &result.0.report).as_ptr()
}

/// Why it failed, with a line for each cause or refused site. It is empty after a success.
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_error(result: Option<&gfxpatch_result>) -> *const c_char {
    result.map_or(c"", |result| &result.0.error).as_ptr()
}

/// Frees a result.
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_free(result: Option<Box<gfxpatch_result>>) {
    result.into_iter().for_each(|result| result.0.free());
}

/// The library's version, as "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn gfxpatch_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller passes null or a string that ends in NUL.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}
