//! Arguments and results that many calls have in common.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;
use std::{ptr, slice};

use super::host;
use crate::error::{Errno, Result};
use crate::info::CM_DATA_SIZE;
use crate::lock::lock;
use crate::os::sockaddr;
use crate::sys::FI_VERSION;

/// # Safety
/// `pointer` is null or readable.
#[inline]
pub unsafe fn get<T: Copy>(pointer: *const T) -> Result<T> {
    // SAFETY: it is not null.
    (!pointer.is_null())
        .then(|| unsafe { pointer.read_unaligned() })
        .ok_or(Errno::INVAL)
}

/// # Safety
/// `pointer` is null or writable.
pub unsafe fn put<T>(pointer: *mut T, value: T) -> Result<()> {
    // SAFETY: it is not null.
    (!pointer.is_null())
        .then(|| unsafe { pointer.write_unaligned(value) })
        .ok_or(Errno::INVAL)
}

/// # Safety
/// `first` is null or has `count` readable elements for `'a`, unless that is above `limit`.
#[inline]
pub unsafe fn array<'a, T>(first: *const T, count: usize, limit: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() || count > limit.min(isize::MAX as usize / size_of::<T>()) => {
            Err(Errno::INVAL)
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

/// Connection data. What does not fit is cut off, as fi_cm(3) says.
///
/// # Safety
/// As for [`array`].
pub unsafe fn cm_data<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    // SAFETY: at most the caller's length.
    unsafe { array(data.cast(), len.min(CM_DATA_SIZE), CM_DATA_SIZE) }
}

/// Copies as much of `bytes` as fits in `room`, and returns how much that was.
///
/// # Safety
/// `buffer` is null or has `room` writable bytes.
pub unsafe fn put_bytes(buffer: *mut c_void, room: usize, bytes: &[u8]) -> usize {
    if buffer.is_null() {
        return 0;
    }
    let len = room.min(bytes.len());
    // SAFETY: both have `len` bytes, and ours are not the application's.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.cast(), len) };
    len
}

/// Copies as much as `*len` allows, and sets that to the full size.
///
/// # Safety
/// `len` is null or writable, and `buffer` null or that long.
pub unsafe fn put_sized(buffer: *mut c_void, len: *mut usize, bytes: &[u8]) -> Result<()> {
    // SAFETY: the caller's promise.
    let copied = unsafe {
        let copied = put_bytes(buffer, get(len)?, bytes);
        put(len, bytes.len())?;
        copied
    };
    (copied == bytes.len()).then_some(()).ok_or(Errno::TOOSMALL)
}

/// Copies as much of `text` as fits, with a terminator.
///
/// # Safety
/// As for [`put_bytes`].
pub unsafe fn put_text(buffer: *mut c_char, room: usize, text: &[u8]) {
    if !buffer.is_null() && room > 0 {
        // SAFETY: the copy leaves the last byte free.
        unsafe {
            buffer
                .add(put_bytes(buffer.cast(), room - 1, text))
                .write(0)
        };
    }
}

/// Reads a socket address of at most `room` bytes, and returns its size too.
///
/// # Safety
/// `address` is null, or readable for `room` bytes or for the size that its family has.
pub unsafe fn get_sockaddr(address: *const c_void, room: usize) -> Result<(SocketAddr, usize)> {
    // SAFETY: the family comes first, and tells how much follows.
    unsafe {
        array(address.cast::<u8>(), size_of::<u16>(), room)?;
        let len = sockaddr::size(get(address.cast())?)?;
        Ok((
            sockaddr::from_bytes(array(address.cast(), len, room)?)?,
            len,
        ))
    }
}

/// A negative timeout means none.
pub fn timeout(milliseconds: c_int) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

/// Fills the `err_data` of an error entry. Unless the application has brought a buffer, it borrows
/// `keep` until the next read.
///
/// # Safety
/// `data` points into an error entry of API `version`, and `size` to where its next field would be.
pub unsafe fn put_err_data(
    version: u32,
    data: *mut *mut c_void,
    size: *mut usize,
    bytes: &[u8],
    keep: &Mutex<Vec<u8>>,
) {
    let has_size = version >= FI_VERSION(1, 5);
    // SAFETY: `size` is used only if the entry has it, and then describes `*data`.
    unsafe {
        if has_size && *size > 0 && !(*data).is_null() {
            *size = put_bytes(*data, *size, bytes);
            return;
        }
        let mut keep = lock(keep);
        keep.clear();
        // It must never move: an entry that is passed in again names it as a buffer.
        keep.reserve(CM_DATA_SIZE);
        keep.extend_from_slice(bytes);
        *data = if bytes.is_empty() {
            ptr::null_mut()
        } else {
            keep.as_mut_ptr().cast()
        };
        if has_size {
            *size = bytes.len();
        }
    }
}

/// For `fi_cq_strerror` and `fi_eq_strerror`: what an error means for this provider.
///
/// # Safety
/// As for [`put_text`].
pub unsafe extern "C" fn strerror<Queue>(
    _: *mut Queue,
    code: c_int,
    _: *const c_void,
    buffer: *mut c_char,
    room: usize,
) -> *const c_char {
    let text = match Errno(code.saturating_abs()) {
        Errno::CONNREFUSED => c"Connection refused: nobody listens there, or the peer has rejected it (see FI_TCP_CONNECT_TIMEOUT)",
        Errno::TIMEDOUT => c"Connection timed out: the peer's host has not answered (see FI_TCP_CONNECT_TIMEOUT)",
        Errno::HOSTUNREACH => c"No route to host, or it has stopped answering (see FI_TCP_KEEPALIVE_TIMEOUT)",
        Errno::CONNRESET => c"Connection reset: the peer has closed, exited or restarted",
        Errno::CONNABORTED => c"Connection aborted over a frame from the peer (FI_LOG_LEVEL=warn tells why)",
        Errno::ACCES => c"Permission denied: a bad memory key, range or right, or another auth_key (see FI_TCP_AUTH_KEY_FILE)",
        Errno::OPNOTSUPP => c"Operation not supported by the peer: it runs the C provider, or FI_TCP_EXTENSIONS is 0",
        Errno::TRUNC => c"Truncation error: the message is longer than the receive buffer",
        // SAFETY: the host returns a static C string for any code.
        Errno(code) => unsafe { CStr::from_ptr((host::get().fi_strerror)(code)) },
    };
    if buffer.is_null() || room == 0 {
        return text.as_ptr();
    }
    // SAFETY: the caller's promise.
    unsafe { put_text(buffer, room, text.to_bytes()) };
    buffer
}
