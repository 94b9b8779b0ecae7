//! Event queues, completion queues, counters, and the sets that wait on them.

use super::*;

layouts! {
    struct fid_wait {
        fid: fid,
        ops: *const fi_ops_wait,
    }

    struct fi_ops_wait {
        size: usize,
        wait: unsafe extern "C" fn(*mut fid_wait, c_int) -> c_int,
    }

    struct fi_wait_attr {
        wait_obj: u32,
        flags: u64,
    }

    struct fi_wait_pollfd {
        change_index: u64,
        nfds: usize,
        fd: *mut pollfd,
    }

    struct fid_poll {
        fid: fid,
        ops: *const fi_ops_poll,
    }

    struct fi_ops_poll {
        size: usize,
        poll: unsafe extern "C" fn(*mut fid_poll, *mut *mut c_void, c_int) -> c_int,
        poll_add: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
        poll_del: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
    }

    struct fi_poll_attr {
        flags: u64,
    }

    struct fid_eq {
        fid: fid,
        ops: *const fi_ops_eq,
    }

    struct fi_ops_eq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_eq, *mut u32, *mut c_void, usize, u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_eq, *mut fi_eq_err_entry, u64) -> isize,
        write: unsafe extern "C" fn(*mut fid_eq, u32, *const c_void, usize, u64) -> isize,
        sread: unsafe extern "C" fn(
            *mut fid_eq, *mut u32, *mut c_void, usize, c_int, u64,
        ) -> isize,
        strerror: unsafe extern "C" fn(
            *mut fid_eq, c_int, *const c_void, *mut c_char, usize,
        ) -> *const c_char,
    }

    struct fi_eq_attr {
        size: usize,
        flags: u64,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_set: *mut fid_wait,
    }

    struct fi_eq_entry {
        fid: *mut fid,
        context: *mut c_void,
        data: u64,
    }

    struct fi_eq_err_entry {
        fid: *mut fid,
        context: *mut c_void,
        data: u64,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
    }

    struct fid_cq {
        fid: fid,
        ops: *const fi_ops_cq,
    }

    struct fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *mut fi_addr_t) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(
            *mut fid_cq, *mut c_void, usize, *const c_void, c_int,
        ) -> isize,
        sreadfrom: unsafe extern "C" fn(
            *mut fid_cq, *mut c_void, usize, *mut fi_addr_t, *const c_void, c_int,
        ) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: unsafe extern "C" fn(
            *mut fid_cq, c_int, *const c_void, *mut c_char, usize,
        ) -> *const c_char,
        #[since(2, 7)] export_xpu: Unsupported,
    }

    struct fi_cq_attr {
        size: usize,
        flags: u64,
        format: u32,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_cond: u32,
        wait_set: *mut fid_wait,
    }

    struct fi_cq_entry {
        op_context: *mut c_void,
    }

    struct fi_cq_msg_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
    }

    struct fi_cq_data_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
    }

    struct fi_cq_tagged_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
        tag: u64,
    }

    struct fi_cq_err_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
        #[since(1, 20)] src_addr: fi_addr_t,
    }

    struct fid_cntr {
        fid: fid,
        ops: *const fi_ops_cntr,
    }

    struct fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        #[since(2, 7)] export_xpu: Unsupported,
    }

    struct fi_cntr_attr {
        events: u32,
        wait_obj: u32,
        wait_set: *mut fid_wait,
        flags: u64,
    }
}
