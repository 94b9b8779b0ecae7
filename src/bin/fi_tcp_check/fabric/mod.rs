//! A safe client of libfabric, which is loaded at run time just as a program would find it.

#![allow(unsafe_code)]

mod endpoint;
mod library;

pub use endpoint::{Completion, Endpoint};
pub use library::{Entry, Library, try_provider};

use tcp_fi::for_check::{Errno, Result};

/// A C return value, with a negative one as its error.
fn checked(status: impl TryInto<i64>) -> Result<usize> {
    let status = status.try_into().map_err(|_| Errno::OTHER)?;
    usize::try_from(status).map_err(|_| Errno(-status as i32))
}
