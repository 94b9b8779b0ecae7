//! Stubs for what this provider does not offer.

use crate::error::Errno;

/// Fills any slot of type [`crate::sys::Unsupported`].
pub extern "C" fn enosys() -> isize {
    -(Errno::NOSYS.0 as isize)
}
