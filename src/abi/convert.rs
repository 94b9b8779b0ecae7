//! Arguments and results that many calls have in common.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;
use std::{ptr, slice};

use super::host;
use crate::addr;
use crate::error::{Errno, Result};
use crate::info::CM_DATA_SIZE;
use crate::lock::lock;
use crate::sys::FI_VERSION;

/// Defines an operation table. Each slot runs its body under the panic guard.
///
/// The bodies may use their arguments as the call's man page describes them: that is the one reason
/// for the `unsafe` block around each.
///
/// A cancelled thread ends on entering a slot that is `#[cancellable]`, which suits calls that a
/// program may repeat for ever. Even asking would slow down a `#[hot]` one, which so asks only now
/// and then, and when it gives `FI_EAGAIN`. A `#[blocking]` body gives a call for `guard::block`.
macro_rules! operations {
    ($name:ident: $table:ident {
        $($(#[$kind:ident $(($object:ty))?])? fn $slot:ident($($arg:tt: $type:ty),* $(,)?) -> $result:ty $body:block)*
        $(let $field:ident = $value:expr;)*
    }) => {
        pub static $name: $table = $table {
            size: size_of::<$table>(),
            $($slot: {
                #[allow(unused_unsafe)]
                unsafe extern "C-unwind" fn guarded($($arg: $type),*) -> $result {
                    $crate::abi::convert::operations!(@run $($kind $(($object))?)? [$($arg)*] $body)
                }
                // SAFETY: both pass arguments alike, and only the application calls it.
                unsafe {
                    std::mem::transmute::<
                        unsafe extern "C-unwind" fn($($type),*) -> $result,
                        unsafe extern "C" fn($($type),*) -> $result,
                    >(guarded)
                }
            },)*
            $($field: $value,)*
        };
    };
    (@run $args:tt $body:block) => {
        $crate::abi::guard::status(|| {
            // SAFETY: the application keeps to the call's man page.
            let result: $crate::error::Result<_> = unsafe { $body };
            result.map($crate::abi::convert::Success::status)
        })
    };
    (@run cancellable $args:tt $body:block) => {{
        // SAFETY: this is the entry point's own frame, and it owns nothing yet.
        unsafe { $crate::os::process::cancel::point() };
        $crate::abi::convert::operations!(@run $args $body)
    }};
    (@run hot($object:ty) [$handle:ident $($rest:tt)*] $body:block) => {{
        // SAFETY: the handle is open. This is the entry point's own frame, and it owns nothing.
        unsafe {
            if $crate::abi::handle::is_sampled::<$object>($handle) {
                $crate::os::process::cancel::point();
            }
        }
        let status = $crate::abi::convert::operations!(@run [] $body);
        if status == <isize as $crate::abi::guard::Status>::from_errno($crate::error::Errno::AGAIN) {
            // SAFETY: as above. The call has had no effect that the application could miss.
            unsafe { $crate::os::process::cancel::point() };
        }
        status
    }};
    (@run blocking $args:tt $body:block) => {{
        // SAFETY: this is the entry point's own frame, and the application keeps to the man page.
        let result = unsafe { $crate::abi::guard::block(|| $body) };
        result.map_or_else($crate::abi::guard::Status::from_errno, $crate::abi::convert::Success::status)
    }};
}
pub(super) use operations;

/// What a successful call returns.
pub trait Success<T> {
    fn status(self) -> T;
}

impl<T: From<i8>> Success<T> for () {
    fn status(self) -> T {
        0.into()
    }
}

impl Success<isize> for usize {
    fn status(self) -> isize {
        self.try_into().unwrap_or(isize::MAX)
    }
}

impl Success<c_int> for usize {
    fn status(self) -> c_int {
        self.try_into().unwrap_or(c_int::MAX)
    }
}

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

/// Copies as much of `bytes` as fits in `room`, and gives how much that was.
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

/// Reads a socket address of at most `room` bytes, and gives its size too.
///
/// # Safety
/// `address` is null, or readable for `room` bytes or for the size that its family has.
pub unsafe fn sockaddr(address: *const c_void, room: usize) -> Result<(SocketAddr, usize)> {
    // SAFETY: the family comes first, and tells how much follows.
    unsafe {
        array(address.cast::<u8>(), size_of::<u16>(), room)?;
        let len = addr::sockaddr_len(get(address.cast())?)?;
        Ok((addr::from_sockaddr(array(address.cast(), len, room)?)?, len))
    }
}

/// Negative means for ever.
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
