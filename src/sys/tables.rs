//! Address vectors and memory regions.

use super::*;

layouts! {
    struct fid_av {
        fid: fid,
        ops: *const fi_ops_av,
    }

    struct fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(
            *mut fid_av, *const c_void, usize, *mut fi_addr_t, u64, *mut c_void,
        ) -> c_int,
        insertsvc: unsafe extern "C" fn(
            *mut fid_av, *const c_char, *const c_char, *mut fi_addr_t, u64, *mut c_void,
        ) -> c_int,
        insertsym: unsafe extern "C" fn(
            *mut fid_av, *const c_char, usize, *const c_char, usize, *mut fi_addr_t, u64,
            *mut c_void,
        ) -> c_int,
        remove: unsafe extern "C" fn(*mut fid_av, *mut fi_addr_t, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, fi_addr_t, *mut c_void, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(
            *mut fid_av, *const c_void, *mut c_char, *mut usize,
        ) -> *const c_char,
        av_set: unsafe extern "C" fn(
            *mut fid_av, *mut fi_av_set_attr, *mut *mut fid_av_set, *mut c_void,
        ) -> c_int,
        #[since(1, 20)] insert_auth_key: unsafe extern "C" fn(
            *mut fid_av, *const c_void, usize, *mut fi_addr_t, u64,
        ) -> c_int,
        #[since(1, 20)] lookup_auth_key: unsafe extern "C" fn(
            *mut fid_av, fi_addr_t, *mut c_void, *mut usize,
        ) -> c_int,
        #[since(1, 20)] set_user_id: unsafe extern "C" fn(*mut fid_av, fi_addr_t, fi_addr_t, u64) -> c_int,
        #[since(2, 7)] lookup2: unsafe extern "C" fn(
            *mut fid_av, fi_addr_t, *mut c_void, *mut usize, u64, *mut c_void,
        ) -> c_int,
    }

    struct fi_av_attr {
        r#type: u32,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: *const c_char,
        map_addr: *mut c_void,
        flags: u64,
    }

    struct fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }

    struct fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(
            *mut fid, *const c_void, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void,
        ) -> c_int,
        regv: unsafe extern "C" fn(
            *mut fid, *const iovec, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void,
        ) -> c_int,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }

    struct fi_mr_attr {
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: *mut c_void,
        auth_key_size: usize,
        auth_key: *mut u8,
        iface: u32,
        device: u64,
        #[since(1, 19)] hmem_data: *mut c_void,
        #[since(1, 22)] page_size: usize,
        #[since(2, 0)] base_mr: *const fid_mr,
        #[since(2, 0)] sub_mr_cnt: usize,
    }

    struct fi_mr_raw_attr {
        flags: u64,
        base_addr: *mut u64,
        raw_key: *mut u8,
        key_size: *mut usize,
    }

    struct fi_mr_map_raw {
        flags: u64,
        base_addr: u64,
        raw_key: *mut u8,
        key_size: usize,
        key: *mut u64,
    }
}
