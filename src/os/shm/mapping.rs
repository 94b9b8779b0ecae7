//! `mmap` and `munmap`, with addresses as integers.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::error::Result;

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Maps `size` bytes, at `hint` if that is free. They are shared with a file from the given offset
/// on, or private if there is none.
pub fn map(hint: u64, size: u64, access: c_int, file: Option<(&File, u64)>) -> Result<u64> {
    let (flags, fd, offset) = match file {
        Some((file, offset)) => (libc::MAP_SHARED, file.as_raw_fd(), offset as i64),
        None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0),
    };
    let hint = hint as *mut c_void;
    // SAFETY: without MAP_FIXED, a new mapping replaces nothing.
    match unsafe { libc::mmap(hint, size as usize, access, flags, fd, offset) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error().into()),
        address => Ok(address as u64),
    }
}

pub fn unmap(address: u64, size: u64) {
    // SAFETY: the files of `shm` pass only what they have mapped, once no reference points there.
    unsafe { libc::munmap(address as *mut c_void, size as usize) };
}

pub fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
