//! C strings.

use std::ffi::{CString, c_char};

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
