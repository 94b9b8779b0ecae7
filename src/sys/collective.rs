//! AV sets and collectives.

use super::*;

layouts! {
    struct fi_av_set_attr {
        count: usize,
        start_addr: fi_addr_t,
        end_addr: fi_addr_t,
        stride: u64,
        comm_key_size: usize,
        comm_key: *mut u8,
        flags: u64,
    }

    struct fid_av_set {
        fid: fid,
        ops: *const fi_ops_av_set,
    }

    struct fi_ops_av_set {
        size: usize,
        set_union: unsafe extern "C" fn(*mut fid_av_set, *mut fid_av_set) -> c_int,
        intersect: unsafe extern "C" fn(*mut fid_av_set, *mut fid_av_set) -> c_int,
        diff: unsafe extern "C" fn(*mut fid_av_set, *mut fid_av_set) -> c_int,
        insert: unsafe extern "C" fn(*mut fid_av_set, fi_addr_t) -> c_int,
        remove: unsafe extern "C" fn(*mut fid_av_set, fi_addr_t) -> c_int,
        addr: unsafe extern "C" fn(*mut fid_av_set, *mut fi_addr_t) -> c_int,
    }

    struct fid_mc {
        fid: fid,
        fi_addr: fi_addr_t,
    }

    struct fi_collective_addr {
        set: *mut fid_av_set,
        coll_addr: fi_addr_t,
    }

    struct fi_msg_collective {
        msg_iov: *const fi_ioc,
        desc: *mut *mut c_void,
        iov_count: usize,
        coll_addr: fi_addr_t,
        root_addr: fi_addr_t,
        coll: u32,
        datatype: u32,
        op: u32,
        context: *mut c_void,
    }
}
