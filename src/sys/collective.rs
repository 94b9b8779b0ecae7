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

    struct fi_collective_attr {
        op: u32,
        datatype: u32,
        datatype_attr: fi_atomic_attr,
        max_members: usize,
        mode: u64,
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

    struct fi_ops_collective {
        size: usize,
        barrier: unsafe extern "C" fn(*mut fid_ep, fi_addr_t, *mut c_void) -> isize,
        broadcast: unsafe extern "C" fn(
            *mut fid_ep, *mut c_void, usize, *mut c_void, fi_addr_t, fi_addr_t, u32, u64, *mut c_void,
        ) -> isize,
        alltoall: collective!(u32),
        allreduce: collective!(u32, u32),
        allgather: collective!(u32),
        reduce_scatter: collective!(u32, u32),
        reduce: collective!(fi_addr_t, u32, u32),
        scatter: collective!(fi_addr_t, u32),
        gather: collective!(fi_addr_t, u32),
        msg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_collective, *mut fi_ioc, *mut *mut c_void, usize, u64,
        ) -> isize,
        barrier2: unsafe extern "C" fn(*mut fid_ep, fi_addr_t, u64, *mut c_void) -> isize,
    }
}

/// A call with an input and a result, which has these arguments between the group and the flags.
macro_rules! collective {
    ($($own:ty),*) => {
        unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, *mut c_void, *mut c_void, fi_addr_t,
            $($own,)* u64, *mut c_void,
        ) -> isize
    };
}
use collective;
