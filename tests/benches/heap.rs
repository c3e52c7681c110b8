//! The command's own allocator, with a count that can be off. The crates that count would add a tenth to the times.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use mimalloc::MiMalloc;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

struct Counted;

#[global_allocator]
static HEAP: Counted = Counted;

fn count(change: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(BYTES.fetch_add(change, Relaxed) + change, Relaxed);
    }
}

// SAFETY: each call goes on to mimalloc as it came.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size.cast_signed() - layout.size().cast_signed());
        unsafe { MiMalloc.realloc(pointer, layout, size) }
    }
}

/// The most that `work` adds to the heap at any time.
pub fn peak_megabytes(work: impl FnOnce()) -> f64 {
    [&BYTES, &PEAK].iter().for_each(|counter| counter.store(0, Relaxed));
    IS_COUNTING.store(true, Relaxed);
    work();
    IS_COUNTING.store(false, Relaxed);
    PEAK.load(Relaxed) as f64 / f64::from(1 << 20)
}
