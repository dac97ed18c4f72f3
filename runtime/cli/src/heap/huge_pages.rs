//! Asks Linux for huge pages.

use std::alloc::{GlobalAlloc, Layout, System};

const PAGE: usize = 4 << 10;
const HUGE: usize = 2 << 20;
/// From this size on, glibc maps a block on its own, and grows it without a copy.
const MAPPED: usize = 32 << 20;

/// Makes small blocks come from a part of the heap that a large one has held. This relies on
/// [`keep_freed_memory`](super::keep_freed_memory).
pub fn start_in_them() {
    let mut heap = std::hint::black_box(Vec::<u8>::with_capacity(11 * HUGE));
    // What lies before the first huge page is never touched, so it costs nothing to keep.
    heap.shrink_to(heap.as_ptr().align_offset(HUGE));
    std::mem::forget(std::hint::black_box(heap));
}

/// The system's allocator, with huge pages for large blocks. A page fault costs as much as printing
/// a hundred instructions, and a huge page spares 511 of them. Many systems give those only on
/// request.
struct HugePages;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

#[allow(unsafe_code)]
fn advised(block: *mut u8, size: usize) -> *mut u8 {
    if size >= HUGE && !block.is_null() {
        // Whole pages, since a mapping that is advised only in part can no longer grow in place.
        let before = block.addr() % PAGE;
        // SAFETY: this advice changes no byte and no access right.
        unsafe {
            libc::madvise(block.wrapping_sub(before).cast(), before + size, libc::MADV_HUGEPAGE)
        };
    }
    block
}

// SAFETY: every block is `System`'s, with the caller's layout. Only a block that grows is copied.
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if size < HUGE.max(layout.size()) || layout.size() >= MAPPED {
            return advised(unsafe { System.realloc(block, layout, size) }, size);
        }
        // The system would mostly copy too, and before it could be advised.
        let new = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if !new.is_null() {
            unsafe {
                new.copy_from_nonoverlapping(block, layout.size());
                System.dealloc(block, layout);
            }
        }
        new
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
