//! Spares a short process most of its page faults.

/// To be called first in `main`.
pub fn prepare() {
    keep_freed_memory();
    use_huge_pages();
}

/// glibc gives freed memory back to the kernel unless it has seen a large block freed (see
/// `mallopt(3)`). Each file would then pay again for the page faults of the last.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(24 << 20)));
}

/// A page fault costs as much as printing a hundred instructions, and a huge page spares 511 of
/// them. Many systems give those only on request. This relies on [`keep_freed_memory`].
fn use_huge_pages() {
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        let mut heap = std::hint::black_box(Vec::<u8>::with_capacity(11 * HUGE));
        let skipped = heap.as_ptr().align_offset(HUGE);
        let start = heap.as_mut_ptr().wrapping_add(skipped);
        // SAFETY: the range lies in an allocation of ours, and this advice changes no byte of it.
        #[allow(unsafe_code)]
        unsafe {
            libc::madvise(start.cast(), 10 * HUGE, libc::MADV_HUGEPAGE)
        };
        // What lies before the first huge page is never touched, so it costs nothing to keep.
        heap.shrink_to(skipped);
        std::mem::forget(std::hint::black_box(heap));
    }
}
