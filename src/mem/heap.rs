//! The provider's allocator: the process's `malloc`, and a reserve for when that fails.
//!
//! Rust aborts when a `Box`, an `Arc` or a log line cannot be allocated. The reserve serves those.
//! Tables and buffers grow by `try_reserve`, and whatever creates objects calls [`check`] first, so
//! the reserve does not run out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use linked_list_allocator::Heap;

use crate::error::{Errno, Result};
use crate::lock::lock;

const RESERVE_SIZE: usize = 4 << 20;
/// The largest request that the reserve serves. Larger ones fail when `malloc` does.
const LARGEST: usize = 256 << 10;

/// Costs no resident memory until it is used.
static mut RESERVE: [MaybeUninit<u8>; RESERVE_SIZE] = [MaybeUninit::uninit(); RESERVE_SIZE];
static RESERVE_HEAP: Mutex<Heap> = Mutex::new(Heap::empty());
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Whether `block` comes from the reserve, and so should not be kept for reuse.
#[inline]
pub fn is_reserve<T>(block: *const T) -> bool {
    block.addr().wrapping_sub((&raw const RESERVE).addr()) < RESERVE_SIZE
}

#[cold]
fn with_reserve<T>(work: impl FnOnce(&mut Heap) -> T) -> T {
    let mut heap = lock(&RESERVE_HEAP);
    if heap.size() == 0 {
        // SAFETY: this happens once, and nothing else uses the array.
        unsafe { heap.init((&raw mut RESERVE).cast(), RESERVE_SIZE) };
    }
    let result = work(&mut heap);
    RESERVE_USED.store(heap.used(), Ordering::Relaxed);
    result
}

// SAFETY: each block comes from one of two allocators, and its address tells which.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if !block.is_null() || layout.size() > LARGEST {
            return block;
        }
        with_reserve(|heap| heap.allocate_first_fit(layout)).map_or(block, NonNull::as_ptr)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a block has the size that was asked for.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() {
                block = self.alloc(layout);
                if !block.is_null() {
                    block.write_bytes(0, layout.size());
                }
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block goes back to where it came from, and is not null.
        unsafe {
            if is_reserve(block) {
                with_reserve(|heap| heap.deallocate(NonNull::new_unchecked(block), layout));
            } else {
                System.dealloc(block, layout);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises. The old block stays valid unless a new one is returned.
        unsafe {
            if !is_reserve(block) {
                let moved = System.realloc(block, layout, size);
                if !moved.is_null() {
                    return moved;
                }
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// Call this before starting new work. It gives `FI_ENOMEM` while the process is out of memory and
/// a quarter of the reserve is in use.
#[inline]
pub fn check() -> Result<()> {
    check_below(RESERVE_SIZE / 4)
}

/// Like [`check`], for completing work that is under way, which may use three quarters of the
/// reserve. The last quarter is kept for closing objects.
pub fn check_to_finish() -> Result<()> {
    check_below(RESERVE_SIZE / 4 * 3)
}

#[inline]
fn check_below(limit: usize) -> Result<()> {
    match RESERVE_USED.load(Ordering::Relaxed) < limit {
        true => Ok(()),
        false => probe(),
    }
}

/// Tests whether `malloc` works. Blocks from the reserve may outlive a shortage, so they do not tell.
#[cold]
pub fn probe() -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(LARGEST + 1).or(Err(Errno::NOMEM))?;
    std::hint::black_box(probe);
    Ok(())
}

/// Like `vec![0; len]`, whose pages take no memory until they are used, but it may fail.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(len).or(Err(Errno::NOMEM))
}

/// Returns free pages to the system. glibc would keep all that lie below a block in use.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
