//! C strings.

use std::ffi::{CString, c_char};
use std::ptr::{self, NonNull};

use crate::error::{Errno, Result};

/// Cuts a text that is too long for any name or path, so that copying it cannot exhaust memory.
///
/// # Safety
/// `text` is null or a C string.
pub unsafe fn read_string(text: *const c_char) -> Option<String> {
    const LONGEST: usize = 2 * libc::PATH_MAX as usize;
    // SAFETY: it is not null, and the bytes come before its end.
    let bytes = (!text.is_null())
        .then(|| unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, LONGEST)) });
    Some(String::from_utf8_lossy(bytes?).into())
}

/// `text` as a C string, with any NUL made visible.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A copy in memory from `malloc`, or null for nothing.
pub fn duplicate<T>(bytes: Option<&[u8]>) -> Result<*mut T> {
    let Some(bytes) = bytes else {
        return Ok(ptr::null_mut());
    };
    // SAFETY: the new block is checked, and has room for the bytes.
    unsafe {
        let copy = NonNull::new(libc::malloc(bytes.len())).ok_or(Errno::NOMEM)?;
        ptr::copy_nonoverlapping(bytes.as_ptr(), copy.as_ptr().cast(), bytes.len());
        Ok(copy.as_ptr().cast())
    }
}

pub fn duplicate_string(text: Option<&str>) -> Result<*mut c_char> {
    duplicate(text.map(c_string).as_ref().map(|c| c.as_bytes_with_nul()))
}
