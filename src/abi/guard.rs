//! Keeps panics on this side of the C boundary, and the cancellation of threads on the other.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

use crate::error::{Errno, Result};
use crate::os::process::cancel;
use crate::os::wait::{self, Blocking};

/// A C return type that carries errors as negative numbers.
pub trait Status {
    fn from_errno(errno: Errno) -> Self;
}

impl Status for c_int {
    fn from_errno(errno: Errno) -> Self {
        -errno.0
    }
}

impl Status for isize {
    fn from_errno(errno: Errno) -> Self {
        -(errno.0 as isize)
    }
}

/// Runs the body of an entry point. An error becomes its negative code, a panic `-FI_EOTHER`.
#[inline(always)]
pub fn status<T: Status>(body: impl FnOnce() -> Result<T>) -> T {
    catch(body).unwrap_or_else(T::from_errno)
}

#[inline(always)]
fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    or(Err(Errno::OTHER), body)
}

/// Runs an entry point that blocks. Each step is guarded, and the thread can be cancelled between
/// them, before the call has taken anything.
///
/// # Safety
/// As for [`cancel::point`].
#[inline]
pub unsafe fn block<B: Blocking<Output: Copy>>(
    start: impl FnOnce() -> Result<B> + Copy,
) -> Result<B::Output> {
    // SAFETY: the caller's promise. Whatever needs a drop is held, and all that can panic is guarded.
    unsafe {
        cancel::point();
        cancel::holding(catch(start)?, |call| {
            loop {
                if let Some(output) = catch(|| call.advance())? {
                    return Ok(output);
                }
                cancel::point();
                let undisturbed = cancel::holding(catch(|| call.prepare())?, |sleep| match sleep {
                    Some(sleep) => wait::sleep_cancellably(&mut sleep.fds, sleep.timeout),
                    None => true,
                });
                if !undisturbed {
                    call.interrupted()?;
                }
            }
        })
    }
}

/// Like [`status`], for an entry point that returns 0 on success.
#[inline(always)]
pub fn call(body: impl FnOnce() -> Result<()>) -> c_int {
    status(|| body().map(|()| 0))
}

/// Runs the body of an entry point that has no error code, giving `fallback` after a panic.
#[inline(always)]
pub fn or<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    // State that a panic can leave half-changed is behind locks, which it poisons.
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(fallback)
}

/// Sends panic messages to the log. The hook belongs to this library's own copy of `std`.
pub(super) fn log_panics() {
    panic::set_hook(Box::new(|panic| {
        tracing::error!("internal error, please report it: {panic}");
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_and_panics_become_codes() {
        assert_eq!(call(|| Ok(())), 0);
        assert_eq!(call(|| Err(Errno::INVAL)), -libc::EINVAL);
        assert_eq!(status(|| Ok(7isize)), 7);
        assert_eq!(status::<isize>(|| panic!("planted")), -256);
        assert_eq!(or(3, || panic!("planted")), 3);
    }
}
