//! Spares a process most of its page faults.

#[cfg(target_os = "linux")]
mod huge_pages;

/// To be called first in `main`.
pub fn prepare() {
    keep_freed_memory();
    #[cfg(target_os = "linux")]
    huge_pages::start_in_them();
}

/// glibc gives freed memory back to the kernel unless it has seen a large block freed (see
/// `mallopt(3)`). Each file would then pay again for the page faults of the last.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(24 << 20)));
}
