//! Keeps `pthread_cancel` from unwinding through the provider.
//!
//! A cancelled thread unwinds from the next cancellation point that it reaches. That must not cross
//! the panic guard, or a frame that owns anything. So the linker sends this library's calls of
//! libc's cancellation points to wrappers that disable cancellation, which costs nothing until a
//! system call is due. A thread ends only in [`point`] or in a sleep, both outside the guard.

use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// Room for libc's `struct _pthread_cleanup_buffer`.
type Cleanup = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    // Unlike the macros of <pthread.h>, these need neither `setjmp` nor a landing pad.
    fn _pthread_cleanup_push(
        cleanup: *mut Cleanup,
        handler: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    );
    fn _pthread_cleanup_pop(cleanup: *mut Cleanup, execute: c_int);
}

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

/// Disables cancellation until it is dropped. It holds the state to restore.
struct Disabled(c_int);

impl Disabled {
    #[inline]
    fn new() -> Self {
        let mut before = 0;
        // SAFETY: the call writes one `int`.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before) };
        Self(before)
    }
}

impl Drop for Disabled {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it is a state that libc gave. A deferred request does not act here.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// Runs `body` with cancellation disabled. Calls into libfabric or the application need this.
#[inline]
pub fn put_off<T>(body: impl FnOnce() -> T) -> T {
    let _disabled = Disabled::new();
    body()
}

/// Ends the thread if it has been cancelled.
///
/// # Safety
/// Every frame up to the application's may unwind, catches nothing and has nothing to drop.
#[inline(always)]
pub unsafe fn point() {
    // SAFETY: the caller's promise.
    unsafe { pthread_testcancel() }
}

/// Lends `value` to `body` and then drops it, even if the thread is cancelled meanwhile. A clean-up
/// handler of libc drops it, so no Rust frame has anything to drop while it unwinds.
///
/// # Safety
/// `body` does not panic.
pub unsafe fn holding<T, R>(value: T, body: impl FnOnce(&mut T) -> R + Copy) -> R {
    unsafe extern "C" fn release<T>(value: *mut c_void) {
        // SAFETY: it is the value below. libc calls this once, when `body` no longer runs.
        let release = || unsafe { value.cast::<T>().drop_in_place() };
        // The panic hook has already logged any panic.
        let _ = catch_unwind(AssertUnwindSafe(release));
    }
    let (mut value, mut cleanup) = (ManuallyDrop::new(value), Cleanup::uninit());
    let value: *mut T = &raw mut *value;
    // SAFETY: both stay in place until the handler has been removed, by the pop or by the unwinding.
    unsafe {
        _pthread_cleanup_push(&raw mut cleanup, release::<T>, value.cast());
        let result = ManuallyDrop::new(body(&mut *value));
        _pthread_cleanup_pop(&raw mut cleanup, 1);
        ManuallyDrop::into_inner(result)
    }
}

macro_rules! cancellation_points {
    ($($name:ident)*) => {$(
        // The library exports no wrapper, and a program that links this crate calls none.
        std::arch::global_asm!(
            concat!(".hidden __wrap_", stringify!($name)),
            concat!(".weak __real_", stringify!($name)),
        );

        #[unsafe(export_name = concat!("__wrap_", stringify!($name)))]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            unsafe extern "C" {
                #[link_name = concat!("__real_", stringify!($name))]
                fn real(first: usize, ...) -> usize;
            }
            // A closure could be compiled into another object file, where the name is not weak.
            let _disabled = Disabled::new();
            // SAFETY: the arguments and the result travel in registers, and surplus ones are ignored.
            unsafe { real(a, b, c, d, e, f) }
        }
    )*};
}
include!("cancellation_points.rs");
