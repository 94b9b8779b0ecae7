//! The interface of fi_profile(3).

use super::*;

pub type fi_profile_callback = unsafe extern "C" fn(
    *mut fid_profile,
    *mut fi_profile_desc,
    *mut c_void,
    usize,
    *mut c_void,
) -> c_int;

layouts! {
    #[since(1, 20)]
    struct fid_profile {
        fid: fid,
        ops: *const fi_profile_ops,
    }

    #[since(1, 20)]
    struct fi_profile_ops {
        size: usize,
        reset: unsafe extern "C" fn(*mut fid_profile, u64),
        query_vars: unsafe extern "C" fn(
            *mut fid_profile, *mut fi_profile_desc, *mut usize,
        ) -> isize,
        query_events: unsafe extern "C" fn(
            *mut fid_profile, *mut fi_profile_desc, *mut usize,
        ) -> isize,
        read_var: unsafe extern "C" fn(*mut fid_profile, u32, *mut c_void, *mut usize) -> isize,
        reg_callback: unsafe extern "C" fn(
            *mut fid_profile, u32, Option<fi_profile_callback>, *mut c_void,
        ) -> c_int,
        start_reads: unsafe extern "C" fn(*mut fid_profile, u64),
        end_reads: unsafe extern "C" fn(*mut fid_profile, u64),
    }

    #[since(1, 20)]
    struct fi_profile_desc {
        id: u32,
        datatype_sel: u32,
        datatype: u32,
        flags: u64,
        size: usize,
        name: *const c_char,
        desc: *const c_char,
    }
}
