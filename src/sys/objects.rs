//! The public heads of fabric objects, and what opening or controlling one takes.

use super::*;

layouts! {
    struct fid {
        fclass: usize,
        context: *mut c_void,
        ops: *const fi_ops,
    }

    struct fid_fabric {
        fid: fid,
        ops: *const fi_ops_fabric,
        api_version: u32,
    }

    struct fid_domain {
        fid: fid,
        ops: *const fi_ops_domain,
        mr: *const fi_ops_mr,
    }

    struct fid_av {
        fid: fid,
        ops: *const fi_ops_av,
    }

    struct fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }

    struct fid_eq {
        fid: fid,
        ops: *const fi_ops_eq,
    }

    struct fid_cq {
        fid: fid,
        ops: *const fi_ops_cq,
    }

    struct fid_cntr {
        fid: fid,
        ops: *const fi_ops_cntr,
    }

    struct fid_wait {
        fid: fid,
        ops: *const fi_ops_wait,
    }

    struct fid_poll {
        fid: fid,
        ops: *const fi_ops_poll,
    }

    struct fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
        atomic: *const fi_ops_atomic,
        collective: *const fi_ops_collective,
    }

    struct fid_pep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
    }

    struct fid_stx {
        fid: fid,
        ops: *const fi_ops_ep,
    }

    #[since(1, 20)]
    struct fid_profile {
        fid: fid,
        ops: *const fi_profile_ops,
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

    struct fi_eq_attr {
        size: usize,
        flags: u64,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_set: *mut fid_wait,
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

    struct fi_cntr_attr {
        events: u32,
        wait_obj: u32,
        wait_set: *mut fid_wait,
        flags: u64,
    }

    struct fi_wait_attr {
        wait_obj: u32,
        flags: u64,
    }

    struct fi_poll_attr {
        flags: u64,
    }

    struct fi_atomic_attr {
        count: usize,
        size: usize,
    }

    struct fi_wait_pollfd {
        change_index: u64,
        nfds: usize,
        fd: *mut pollfd,
    }

    struct fi_alias {
        fid: *mut *mut fid,
        flags: u64,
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
