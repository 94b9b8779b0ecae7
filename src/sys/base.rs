//! The head that every object starts with, and the operations that all of them have.

use super::*;

layouts! {
    struct fid {
        fclass: usize,
        context: *mut c_void,
        ops: *const fi_ops,
    }

    struct fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
        ops_open: unsafe extern "C" fn(
            *mut fid, *const c_char, u64, *mut *mut c_void, *mut c_void,
        ) -> c_int,
        tostr: unsafe extern "C" fn(*const fid, *mut c_char, usize) -> c_int,
        ops_set: unsafe extern "C" fn(
            *mut fid, *const c_char, u64, *mut c_void, *mut c_void,
        ) -> c_int,
    }

    struct fi_alias {
        fid: *mut *mut fid,
        flags: u64,
    }

    struct fi_context {
        internal: [*mut c_void; 4],
    }

    struct fi_context2 {
        internal: [*mut c_void; 8],
    }
}
