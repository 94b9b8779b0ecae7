//! Descriptions of transfers, and the entries that report on them.

use super::*;

/// The union in [`fi_triggered_context`]. Only its threshold member is served.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fi_trigger {
    pub threshold: fi_trigger_threshold,
    pub reserved: usize,
}

layouts! {
    struct fi_context {
        internal: [*mut c_void; 4],
    }

    struct fi_context2 {
        internal: [*mut c_void; 8],
    }

    struct fi_ioc {
        addr: *mut c_void,
        count: usize,
    }

    struct fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }

    struct fi_rma_ioc {
        addr: u64,
        count: usize,
        key: u64,
    }

    struct fi_msg {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: fi_addr_t,
        context: *mut c_void,
        data: u64,
    }

    struct fi_msg_tagged {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: fi_addr_t,
        tag: u64,
        ignore: u64,
        context: *mut c_void,
        data: u64,
    }

    struct fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: fi_addr_t,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: *mut c_void,
        data: u64,
    }

    struct fi_msg_atomic {
        msg_iov: *const fi_ioc,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: fi_addr_t,
        rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize,
        datatype: u32,
        op: u32,
        context: *mut c_void,
        data: u64,
    }

    struct fi_msg_fetch {
        msg_iov: *mut fi_ioc,
        desc: *mut *mut c_void,
        iov_count: usize,
    }

    struct fi_msg_compare {
        msg_iov: *const fi_ioc,
        desc: *mut *mut c_void,
        iov_count: usize,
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

    struct fi_eq_cm_entry {
        fid: *mut fid,
        info: *mut fi_info,
        data: [u8; 0],
    }

    struct fi_trigger_threshold {
        cntr: *mut fid_cntr,
        threshold: usize,
    }

    struct fi_triggered_context {
        event_type: u32,
        trigger: fi_trigger,
    }

    struct fi_op_msg {
        ep: *mut fid_ep,
        msg: fi_msg,
        flags: u64,
    }

    struct fi_op_tagged {
        ep: *mut fid_ep,
        msg: fi_msg_tagged,
        flags: u64,
    }

    struct fi_op_rma {
        ep: *mut fid_ep,
        msg: fi_msg_rma,
        flags: u64,
    }

    struct fi_op_atomic {
        ep: *mut fid_ep,
        msg: fi_msg_atomic,
        flags: u64,
    }

    struct fi_op_fetch_atomic {
        ep: *mut fid_ep,
        msg: fi_msg_atomic,
        fetch: fi_msg_fetch,
        flags: u64,
    }

    struct fi_op_compare_atomic {
        ep: *mut fid_ep,
        msg: fi_msg_atomic,
        fetch: fi_msg_fetch,
        compare: fi_msg_compare,
        flags: u64,
    }

    struct fi_op_cntr {
        cntr: *mut fid_cntr,
        value: u64,
    }

    struct fi_deferred_work {
        context: fi_context2,
        threshold: u64,
        triggering_cntr: *mut fid_cntr,
        completion_cntr: *mut fid_cntr,
        op_type: u32,
        op: *mut c_void,
    }
}
